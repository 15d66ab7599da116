"""Kaldi's standard GMM recipe for a slot grammar: monophones, triphones, then LDA and MLLT.

It calls Kaldi's programs in the order, and with the iteration counts, of the wsj/s5 recipe. Each
stage's features are written once, whereas that recipe recomputes them in every iteration.
"""

import collections
import math

from benchmarks.peers.kaldi_workspace import KaldiWorkspace, format_key
from dbm_jax.corpora import dictionary

_SILENCE = "sil"
_SCALE_OPTIONS = "--transition-scale=1 --self-loop-scale=0.1"
_MONOPHONE_REALIGN_ITERATIONS = {*range(1, 11), *range(12, 21, 2), *range(23, 39, 3)}
_REALIGN_ITERATIONS, _MLLT_ITERATIONS = {10, 20, 30}, {2, 4, 6, 12}
_LEAF_COUNT, _MONOPHONE_GAUSSIAN_COUNT, _TRIPHONE_GAUSSIAN_COUNT = 272, 500, 3000
_STATIC_DIMS = 20
"""The leading features that the monophones and triphones use, with their deltas."""
_FLAT_START_SILENCE_COUNT = 4
"""The silences at each end of a transcript. The flat start divides the frames equally among the
states, so with only one the trailing silence would be assigned to the last word."""


class KaldiRecipe(KaldiWorkspace):
    """Trains on clips with the given `transcripts`, and decodes with one word from each slot."""

    def __init__(self, directory, slots, transcripts):
        super().__init__(directory)
        self._words = ["<eps>", _SILENCE, *(word for slot in slots for word in slot)]
        self._write_phone_set(self._write_lexicon())
        self._write_grammar([[_SILENCE], *slots, [_SILENCE]])
        self._write_transcripts("flat_text", transcripts, _FLAT_START_SILENCE_COUNT)
        self._write_transcripts("text", transcripts, 1)

    def train_monophones(self, train, test):
        """Trains from a flat start. `train` and `test` hold each clip's features."""
        self._write_splits(train, test)
        self._transform_features(f"add-deltas --truncate={_STATIC_DIMS}")
        self.run_program("subset-feats --n=10 ark:train.x ark:subset")
        options = "--shared-phones=sets --train-feats=ark:subset"
        self.run_program(f"gmm-init-mono {options} topo {3 * _STATIC_DIMS} model tree")
        self._compile_train_graphs("flat_text")
        self.run_program("align-equal-compiled ark:graphs ark:train.x ark:ali")
        self._reestimate("--min-gaussian-occupancy=3")
        self._compile_train_graphs("text")
        for iteration in range(1, 40):
            if iteration in _MONOPHONE_REALIGN_ITERATIONS:
                self._align()
            gaussian_count = _MONOPHONE_GAUSSIAN_COUNT * min(iteration, 30) // 30
            self._reestimate(f"--mix-up={gaussian_count} --power=0.25")

    def train_triphones(self):
        """Trains from the monophones' alignment, on the same features."""
        self._align()
        self._train_tied_states(_TRIPHONE_GAUSSIAN_COUNT)
        self._align()
        self.copy_files(model="triphones", ali="triphones_ali")

    def train_lda_mllt(self, train, test, *, splice, dims, gaussian_count):
        """Trains from the triphones' alignment, on the same features or on others.

        LDA reduces each frame and `splice` frames on either side to `dims` dimensions.
        """
        self._write_splits(train, test)
        self.copy_files(triphones="model", triphones_ali="ali")
        options = f"--left-context={splice} --right-context={splice}"
        for split in "train", "test":
            self.run_program(f"splice-feats {options} ark:{split} ark:{split}.spliced")
        self._accumulate_speech_stats("acc-lda", "train.spliced")
        self.run_program(f"est-lda --dim={dims} matrix stats")
        self._transform_features("transform-feats matrix", ".spliced")
        self._train_tied_states(gaussian_count, _MLLT_ITERATIONS)

    def decode(self):
        """Returns the latest model's hypothesis for each test clip."""
        self.run_program("compile-graph", _SCALE_OPTIONS, "tree model L.fst G.fst HCLG.fst")
        options = "--acoustic-scale=0.083333 --beam=20"
        self.run_program(f"gmm-decode-faster {options} model HCLG.fst ark:test.x ark,t:out")
        return [
            " ".join(word for word in map(self._words.__getitem__, word_ids) if word != _SILENCE)
            for word_ids in self.read_int_vectors("out", self._test_count)
        ]

    def pop_cpu_seconds(self):
        """Returns the CPU seconds of Kaldi's programs since the previous call."""
        seconds, self.cpu_seconds = self.cpu_seconds, 0.0
        return seconds

    def _train_tied_states(self, gaussian_count, mllt_iterations=()):
        self.run_program("acc-tree-stats --ci-phones=1 model ark:train.x ark:ali stats")
        self.run_program("cluster-phones stats sets questions")
        self.write_rows("questions", self.read_rows("questions") + self.read_rows("positions"))
        self.run_program("compile-questions topo questions questions.bin")
        self.run_program(
            f"build-tree --max-leaves={_LEAF_COUNT} stats roots questions.bin topo tree"
        )
        self.copy_files(model="previous", ali="previous.ali")
        self.run_program("gmm-init-model tree stats topo model")
        self.run_program("convert-ali previous model tree ark:previous.ali ark:ali")
        self._compile_train_graphs("text")
        for iteration in range(1, 35):
            if iteration in _REALIGN_ITERATIONS:
                self._align()
            if iteration in mllt_iterations:
                self._update_mllt()
            added_count = (gaussian_count - _LEAF_COUNT) * min(iteration - 1, 25) // 25
            self._reestimate(f"--mix-up={_LEAF_COUNT + added_count} --power=0.25")

    def _update_mllt(self):
        self._accumulate_speech_stats("gmm-acc-mllt", "train.x")
        self.run_program("est-mllt mllt stats")
        self.run_program("gmm-transform-means mllt model model")
        self.run_program("compose-transforms mllt matrix matrix")
        self._transform_features("transform-feats matrix", ".spliced")

    def _align(self):
        options = f"{_SCALE_OPTIONS} --acoustic-scale=0.1 --beam=10 --retry-beam=40"
        self.run_program(f"gmm-align-compiled {options} model ark:graphs ark:train.x ark:ali")

    def _reestimate(self, options):
        self.run_program("gmm-acc-stats-ali model ark:train.x ark:ali stats")
        self.run_program(f"gmm-est {options} model stats model")

    def _accumulate_speech_stats(self, program, features):
        """Accumulates a transform's statistics with `program`, over the non-silence frames."""
        self.run_program("ali-to-post ark:ali ark:all")
        self.run_program("weight-silence-post 0 1 model ark:all ark:speech")
        self.run_program(f"{program} --rand-prune=4 model ark:{features} ark:speech stats")

    def _compile_train_graphs(self, transcripts):
        self.run_program(f"compile-train-graphs tree model L.fst ark:{transcripts} ark:graphs")

    def _transform_features(self, program, input_suffix=""):
        for split in "train", "test":
            self.run_program(f"{program} ark:{split}{input_suffix} ark:{split}.x")

    def _write_transcripts(self, filename, transcripts, silence_count):
        padding = [_SILENCE] * silence_count
        rows = (
            [format_key(index), *map(self._words.index, [*padding, *text.split(), *padding])]
            for index, text in enumerate(transcripts)
        )
        self.write_rows(filename, rows)

    def _write_splits(self, train, test):
        self._test_count = len(test)
        self.write_features("train", train)
        self.write_features("test", test)

    def _write_lexicon(self):
        """Writes L.fst, and returns the ID of each `(phone, word position)`. Silence has ID 1."""
        phone_ids = {(_SILENCE, ""): 1}
        arcs, last_node = [(0, 0, 1, 1)], 0
        for word, pronunciations in dictionary.pronunciations(self._words[2:]).items():
            for phones in pronunciations:
                for index, phone in enumerate(phones):
                    is_first, is_last = position = index == 0, index == len(phones) - 1
                    phone_id = phone_ids.setdefault((phone, position), len(phone_ids) + 1)
                    source = 0 if is_first else last_node
                    target = 0 if is_last else (last_node := last_node + 1)
                    word_id = self._words.index(word) if is_first else 0
                    arcs.append((source, target, phone_id, word_id))
        self._compile_fst("L.fst", [*arcs, [0]], "olabel")
        return phone_ids

    def _write_phone_set(self, phone_ids):
        """Writes the HMM topology, and the phone sets that the decision tree may ask about."""
        by_phone, by_position = collections.defaultdict(list), collections.defaultdict(list)
        for (phone, position), phone_id in phone_ids.items():
            by_phone[phone].append(phone_id)
            by_position[position].append(phone_id)
        self.write_rows("sets", by_phone.values())
        self.write_rows("positions", by_position.values())
        self.write_rows("roots", (["shared split", *ids] for ids in by_phone.values()))
        speech = _format_topology_entry(range(2, len(phone_ids) + 1), [[0, 1], [1, 2], [2, 3]])
        silence = _format_topology_entry([1], [[0, 1, 2, 3], *[[1, 2, 3, 4]] * 3, [4, 5]])
        self.write_rows("topo", [["<Topology>"], *speech, *silence, ["</Topology>"]])

    def _write_grammar(self, slots):
        arcs = [
            (node, node + 1, word_id, word_id, math.log(len(slot)))
            for node, slot in enumerate(slots)
            for word_id in map(self._words.index, slot)
        ]
        self._compile_fst("G.fst", [*arcs, [len(slots)]], "ilabel")

    def _compile_fst(self, filename, rows, sort_type):
        self.write_rows("fst.txt", rows)
        self.run_program("fstcompile fst.txt unsorted.fst")
        self.run_program(f"fstarcsort --sort_type={sort_type} unsorted.fst {filename}")


def _format_topology_entry(phone_ids, targets_by_state):
    """Yields an entry's rows. A state with two targets has a self-loop probability of 0.75."""
    yield "<TopologyEntry> <ForPhones>", *phone_ids, "</ForPhones>"
    for state, targets in enumerate(targets_by_state):
        probabilities = (0.75, 0.25) if len(targets) == 2 else [1 / len(targets)] * len(targets)
        transitions = map("<Transition> {} {}".format, targets, probabilities, strict=True)
        yield f"<State> {state} <PdfClass> {state}", *transitions, "</State>"
    yield (f"<State> {len(targets_by_state)} </State> </TopologyEntry>",)
