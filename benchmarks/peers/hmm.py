"""Decoding and alignment speed against hmmlearn and Kaldi, with one model on real features.

    taskset -c 0 python -m benchmarks.peers.hmm MODEL GRID

MODEL is a `dct_lda` or `lbp_dct_lda` model with GRID's grammar. Kaldi's programs are used if they
are on the PATH: `micromamba create -n kaldi -c conda-forge "kaldi=*=cpu*"`.
"""

import dataclasses
import functools
import importlib.util
import shutil
import tempfile
from pathlib import Path

import numpy as np

import dbm_jax
from benchmarks import common, datasets
from benchmarks.peers.kaldi_decoder import KaldiDecoder
from dbm_jax.hmm import grammars, graphs
from dbm_jax.pipeline import Node, Source

_FEATURE_RATE = 50.0
_VARIANT_COUNT = 4  # Of each utterance, with different amounts of silence.
_REPEAT_COUNT = 5


def extract_clips(recognizer, root):
    """Returns features of unequal length from GRID's test clips, and their transcripts."""
    rng, clips, transcripts = np.random.default_rng(0), [], []
    for utterance in datasets.read_grid(root)[1].test:
        features = recognizer.features(utterance.video)
        words = datasets.read_word_timings(root, utterance)
        spans = rng.uniform([0, words[-1].end], [words[0].start, 3], (_VARIANT_COUNT, 2))
        for start, end in spans * _FEATURE_RATE:
            clips.append(features[max(int(start) - 10, 0) : int(end) + 10])
            transcripts.append(utterance.text)
    return clips, transcripts


def remove_front_end(recognizer):
    """Returns the recognizer's GMM-HMM alone, which takes features as Kaldi's programs do."""
    features = Node(Source("features", _FEATURE_RATE))
    scorer = dataclasses.replace(recognizer.scorer, inputs=(features,))
    return dataclasses.replace(recognizer, scorer=scorer)


def make_hmmlearn_model(graph, params):
    """Returns `graph` as a `GMMHMM` with dense transitions. Its paths may end in any state."""
    from hmmlearn.hmm import GMMHMM

    graph = graph.with_loops(params["loops"])
    state_count, node_count = len(graph.emits), len(graph.final_weights)
    outgoing, incoming = graph.outgoing_arcs, graph.incoming_arcs
    state_to_node = np.zeros((state_count, node_count))
    exit_weights = graph.exit_weights[outgoing.sources] + outgoing.weights
    state_to_node[outgoing.sources, outgoing.targets] = np.exp(exit_weights)
    node_to_state = np.zeros((node_count, state_count))
    chain_starts = np.flatnonzero(graph.is_chain_start)
    node_to_state[incoming.sources, chain_starts[incoming.targets]] = np.exp(incoming.weights)
    self_loops = np.diag(np.exp(graph.self_loop_weights))
    forward = np.diag(np.exp(graph.exit_weights[:-1]) * ~graph.is_chain_start[1:], 1)
    model = GMMHMM(state_count, len(params["weights"]))
    model._check = lambda: None  # The word weights do not sum to one.
    model.startprob_ = node_to_state[0]
    model.transmat_ = self_loops + forward + state_to_node @ node_to_state
    model.weights_, model.means_, model.covars_ = (
        params[key][:, graph.emits].swapaxes(0, 1).astype(float) + 1e-300
        for key in ("weights", "means", "covariances")
    )
    return model


def report_comparison(task, peer_name, our_rate, peer_rate, agreement):
    """Prints both rates in frames per second, and checks the fraction of results that agree."""
    print(
        f"{task}: {our_rate / 1e3:.0f}k frames/s against {peer_name}'s {peer_rate / 1e3:.1f}k, "
        f"{our_rate / peer_rate:.1f}x; {agreement:.1%} agree"
    )
    assert agreement > 0.9, f"agreement with {peer_name} must exceed 90%, got {agreement:.1%}"


def compare_with_hmmlearn(recognizer, clips, hypotheses, our_rate):
    graph = graphs.compile_graph(recognizer.grammar, recognizer.lexicon)
    model = make_hmmlearn_model(graph, recognizer.scorer.params)
    paths, seconds = common.time_best_of(lambda: [model.decode(clip)[1] for clip in clips], 1)
    our_states = np.concatenate([hypothesis.states for hypothesis in hypotheses])
    agreement = np.mean(graph.emits[np.concatenate(paths)] == our_states)
    report_comparison("Decoding", "hmmlearn", our_rate, sum(map(len, clips)) / seconds, agreement)


def compare_kaldi_decoding(kaldi, grammar, hypotheses, our_rate):
    kaldi.compile_decoding_graph(grammar)
    seconds, texts = min(kaldi.decode() for _ in range(_REPEAT_COUNT))
    agreement = np.mean(np.equal([hypothesis.text for hypothesis in hypotheses], texts))
    report_comparison("Decoding", "Kaldi", our_rate, kaldi.frame_count / seconds, agreement)


def compare_kaldi_alignment(kaldi, transcripts, alignments, our_rate):
    sentences = [grammars.sentences([text.split()]) for text in transcripts]
    graph_seconds = min(kaldi.compile_graphs(sentences) for _ in range(_REPEAT_COUNT))
    seconds, state_lists = min(kaldi.align() for _ in range(_REPEAT_COUNT))
    pairs = zip(alignments, state_lists, strict=True)
    agreement = np.mean([np.mean(ours.states == states) if states else 0 for ours, states in pairs])
    peer_rate = kaldi.frame_count / (graph_seconds + seconds)
    report_comparison("Alignment", "Kaldi", our_rate, peer_rate, agreement)
    print(f"  Kaldi with precompiled graphs: {kaldi.frame_count / seconds / 1e3:.0f}k frames/s")


def main():
    flags = common.parse_flags(__doc__, "model", "grid")
    recognizer = dbm_jax.load(flags.model)
    clips, transcripts = extract_clips(recognizer, flags.grid)
    frame_count, params = sum(map(len, clips)), recognizer.scorer.params
    gmm_shape = params["means"].shape
    print(f"{len(clips)} clips, {frame_count} frames, {gmm_shape} components, states, dims")

    inputs = [{"features": clip} for clip in clips]
    decode = functools.partial(remove_front_end(recognizer).decode, inputs)
    hypotheses, decode_seconds = common.time_best_of(decode, _REPEAT_COUNT)
    alignments, align_seconds = common.time_best_of(lambda: decode(transcripts), _REPEAT_COUNT)
    decode_rate, align_rate = frame_count / decode_seconds, frame_count / align_seconds
    print(f"Ours: decoding {decode_rate / 1e3:.0f}k and alignment {align_rate / 1e3:.0f}k frames/s")

    if importlib.util.find_spec("hmmlearn"):
        subset = slice(0, 10 * _VARIANT_COUNT, _VARIANT_COUNT)
        compare_with_hmmlearn(recognizer, clips[subset], hypotheses[subset], decode_rate)
    if shutil.which("gmm-decode-faster"):
        with tempfile.TemporaryDirectory() as directory:
            kaldi = KaldiDecoder(Path(directory), recognizer.lexicon, params, clips)
            compare_kaldi_decoding(kaldi, recognizer.grammar, hypotheses, decode_rate)
            compare_kaldi_alignment(kaldi, transcripts, alignments, align_rate)


if __name__ == "__main__":
    main()
