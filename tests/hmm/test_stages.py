"""EM training, MAP adaptation and forced alignment."""

import itertools

import jax
import numpy as np
import pytest

from dbm_jax import pipeline
from dbm_jax.batch import Batch
from dbm_jax.hmm import Lexicon, graphs, segmentation
from dbm_jax.hmm.stages import ForcedAlignment, MapAdaptation, Reestimation, StateGaussians
from dbm_jax.stage import Plan

LEXICON = Lexicon.of_words({}, silence=1).with_phones(
    {"ab": ["AB"], "ba": ["BA"], "c": ["C"], "unobserved": ["U"]}, states=2
)


def sample_batch(offset=0.0):
    """Returns a batch with flat-start labels, and the true labels. No path fits its last clip."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 3, (LEXICON.size, 3))
    transcripts = [rng.choice(["ab", "ba", "c"], 2).tolist() for _ in range(24)]
    sequences = [[0, *LEXICON.states(*words), 0] for words in transcripts]
    labels = [np.repeat(states, rng.integers(2, 7, len(states))) for states in sequences]
    flat_start = [
        segmentation.segment_uniformly(LEXICON, [(words, (4, length - 4))], length)
        for words, length in zip(transcripts, map(len, labels), strict=True)
    ]
    labels[-1], flat_start[-1] = labels[-1][:2], flat_start[-1][:0]
    frames = [np.float32(means[x] + rng.normal(offset, 1, (len(x), 3))) for x in labels]
    features, targets = (pipeline.pad_clips(clips, 1, 64) for clips in (frames, flat_start))
    stacked_graphs = graphs.compile_transcript_graphs(transcripts, LEXICON)
    return Batch((features,), targets, stacked_graphs), labels


def fit_stage(stage, batch, start=None):
    """Returns the trained parameters, and the log-likelihood of each EM iteration."""
    state, scores, update = stage.init(None, batch, start, Plan(1)), [], jax.jit(stage.update)
    for iteration in range(stage.schedule.passes):
        state, metrics = update(None, state, batch)
        state = stage.revise(jax.device_get(state), iteration)
        scores += metrics.values()
    return stage.finish(state), scores


@pytest.mark.parametrize(
    ("full_covariance", "viterbi"), [(False, False), (True, False), (False, True)]
)
def test_em_is_monotonic_and_recovers_the_alignment(full_covariance, viterbi):
    batch, expected = sample_batch()
    initial_stage = StateGaussians(state_count=LEXICON.size, full_covariance=full_covariance)
    initial, _ = fit_stage(initial_stage, batch)
    stage = Reestimation(passes=8, viterbi=viterbi, shrinkage=0.0)
    params, scores = fit_stage(stage, batch, initial)
    assert all(after >= before - 1e-4 for before, after in itertools.pairwise(scores))
    assert scores[-1] > scores[0] + 0.1
    assert all(np.isfinite(array).all() for array in params.values())  # "unobserved" included.

    state_scores = stage.apply(params, *batch.streams)
    alignment = jax.jit(ForcedAlignment().apply)(params, state_scores, batch.graphs)
    *labels, unaligned = pipeline.unpad_clips(alignment)
    assert np.isfinite(state_scores.values).all()
    assert len(unaligned) == 0
    assert np.mean(np.concatenate(labels) == np.concatenate(expected[:-1])) > 0.9


def test_only_states_with_enough_occupancy_are_split():
    batch, _ = sample_batch()
    initial, _ = fit_stage(StateGaussians(state_count=LEXICON.size), batch)
    stage = Reestimation(passes=4, components=3, frames_per_component=10)
    params, _ = fit_stage(stage, batch, initial)
    component_counts = (params["weights"] > 0).sum(axis=0)
    assert component_counts[LEXICON.states("ab")].tolist() == [3] * 4
    assert component_counts[LEXICON.states("unobserved")].tolist() == [1, 1]
    np.testing.assert_allclose(params["weights"].sum(axis=0), 1, atol=1e-5)


def test_map_adaptation_shifts_only_the_means_of_observed_states():
    batch, _ = sample_batch()
    initial, _ = fit_stage(StateGaussians(state_count=LEXICON.size), batch)
    params, _ = fit_stage(Reestimation(passes=6), batch, initial)
    adapted, _ = fit_stage(MapAdaptation(), sample_batch(offset=0.5)[0], params)
    shift = (adapted["means"] - params["means"])[0]
    np.testing.assert_allclose(shift[LEXICON.states("ab")], 0.5, atol=0.15)
    np.testing.assert_allclose(shift[LEXICON.states("unobserved")], 0, atol=1e-6)
