"""Exports a whole-word GMM-HMM to Kaldi's formats, and decodes and aligns with Kaldi's programs."""

import numpy as np

from benchmarks.peers.kaldi_workspace import KaldiWorkspace, format_key

_SCALE = 0.1
"""Kaldi's default acoustic scale. It also scales the graph weights, to keep the paths' ranking."""
_SILENCE_ID = 1
_PAUSE_WEIGHT = -5


class KaldiDecoder(KaldiWorkspace):
    """Holds a model and the features of `clips`. Each word is one Kaldi phone."""

    def __init__(self, directory, lexicon, params, clips):
        super().__init__(directory)
        self.frame_count = sum(map(len, clips))
        self._words, self._clip_count = lexicon.words, len(clips)
        self._word_ids = {word: word_id for word_id, word in enumerate(lexicon.words, 1)}
        self.write_features("feats", clips)
        self.write_text("topo", _format_topology(lexicon, params["loops"]))
        self.run_program(f"gmm-init-mono --binary=false topo {clips[0].shape[1]} flat tree")
        transition_model = self.read_text("flat").partition("<DIMENSION>")[0]
        self.write_text("text", transition_model + _format_gmms(params))
        self.run_program("gmm-copy text model")
        arcs = "".join(f"0 0 {word_id} {word_id}\n" for word_id in self._word_ids.values())
        self.write_text("l.txt", f"{format_key(0)} \n{arcs}0\n\n")
        self._extract_first_fst("l.txt", "l.fst")

    def compile_graphs(self, grammars):
        """Compiles a graph for each of `grammars`, and returns the CPU seconds."""
        lines = []
        for index, grammar in enumerate(grammars):
            lines += [f"{format_key(index)} ", *self._format_grammar(grammar), ""]
        self.write_text("g.txt", "\n".join(lines) + "\n")
        return self.run_program(
            f"compile-train-graphs-fsts --transition-scale={_SCALE} --self-loop-scale={_SCALE}",
            "tree model l.fst ark:g.txt ark:graphs",
        )

    def compile_decoding_graph(self, grammar):
        self.compile_graphs([grammar])
        self._extract_first_fst("graphs", "hclg.fst")

    def decode(self):
        """Decodes every clip at the customary beam, and returns the CPU seconds and the texts."""
        seconds = self.run_program(
            f"gmm-decode-faster --acoustic-scale={_SCALE} --beam=13",
            "model hclg.fst ark:feats ark,t:out",
        )
        return seconds, [
            " ".join(self._words[word_id - 1] for word_id in word_ids if word_id > _SILENCE_ID)
            for word_ids in self.read_int_vectors("out", self._clip_count)
        ]

    def align(self):
        """Aligns each clip to its compiled graph, and returns the CPU seconds and the states."""
        seconds = self.run_program(
            f"gmm-align-compiled --acoustic-scale={_SCALE} --transition-scale=0",
            "--self-loop-scale=0 --beam=10 --retry-beam=40 model ark:graphs ark:feats ark:ali",
        )
        self.run_program("ali-to-pdf model ark:ali ark,t:out")
        return seconds, self.read_int_vectors("out", self._clip_count)

    def _format_grammar(self, grammar):
        """Yields the lines of `grammar` as a text FST, with optional silence at every node."""
        finals = dict(grammar.finals)
        arcs = [
            (source, self._word_ids[word], target, weight)
            for source, word, target, weight in grammar.arcs
        ]
        for node in range(grammar.node_count):
            is_boundary = node == 0 or node in finals
            arcs.append((node, _SILENCE_ID, node, 0 if is_boundary else _PAUSE_WEIGHT))
        for source, word_id, target, weight in sorted(arcs):
            yield f"{source} {target} {word_id} {word_id} {-_SCALE * weight}"
        for node, weight in finals.items():
            yield f"{node} {-_SCALE * weight}"

    def _extract_first_fst(self, archive, filename):
        self.write_rows("one.scp", [[format_key(0), filename]])
        self.run_program(f"fstcopy ark:{archive} scp:one.scp")


def _format_topology(lexicon, self_loop_probabilities):
    entries = []
    for phone_id, states in enumerate(lexicon.unit_states.values(), 1):
        transitions = "".join(
            f"<State> {index} <PdfClass> {index} <Transition> {index} {probability} "
            f"<Transition> {index + 1} {1 - probability} </State>\n"
            for index, probability in enumerate(self_loop_probabilities[states])
        )
        entries.append(
            f"<TopologyEntry> <ForPhones> {phone_id} </ForPhones>\n{transitions}"
            f"<State> {len(states)} </State> </TopologyEntry>\n"
        )
    return f"<Topology>\n{''.join(entries)}</Topology>\n"


def _format_matrix(matrix):
    return "[\n" + "\n".join(" ".join(map(str, row)) for row in np.atleast_2d(matrix)) + " ]\n"


def _format_gmms(params):
    _, state_count, dims = params["means"].shape
    text = f"<DIMENSION> {dims} <NUMPDFS> {state_count} "
    for state in range(state_count):
        is_active = params["weights"][:, state] > 0
        weights, means, variances = (
            params[key][is_active, state] for key in ("weights", "means", "covariances")
        )
        text += f"<DiagGMM> <WEIGHTS> [ {' '.join(map(str, weights))} ]\n"
        text += f"<MEANS_INVVARS> {_format_matrix(means / variances)}"
        text += f"<INV_VARS> {_format_matrix(1 / variances)}</DiagGMM>\n"
    return text
