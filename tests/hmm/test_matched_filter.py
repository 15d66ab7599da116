"""The matched-filter emission model."""

import functools

import jax
import numpy as np

from dbm_jax import pipeline
from dbm_jax.batch import Batch
from dbm_jax.hmm import MatchedFilter
from dbm_jax.stage import Plan

RNG = np.random.default_rng(0)
MEANS = RNG.normal(size=(5, 12)) * (np.arange(5) > 0)[:, None]
LABELS = np.tile(np.repeat(np.arange(5, dtype=np.int32), 4), (8, 1))
STDS = np.r_[5, np.full(11, 0.3)]  # The first dimension is a nuisance variable.
FRAMES = np.float32(MEANS[LABELS] + STDS * RNG.normal(size=(8, 20, 12)))
make_stage = functools.partial(MatchedFilter, state_count=5, silence_state_count=1)


def make_stream(clips):
    return pipeline.pad_clips(list(clips), 50.0, len(clips[0]) / 40)


def fit_stage(stage, frames, labels, start=None):
    batch, key = Batch((make_stream(frames),), make_stream(labels)), jax.random.key(0)
    state, _ = stage.update(key, stage.init(key, batch, start or {}, Plan(1)), batch)
    return stage.finish(jax.device_get(state))


def score_held_out_speech(shrinkage):
    stage = make_stage(shrinkage=shrinkage)
    scores = stage.apply(fit_stage(stage, FRAMES[:6], LABELS[:6]), make_stream(FRAMES[6:]))
    return np.stack(pipeline.unpad_clips(scores))[:, 4:]


def test_whitening_suppresses_within_state_variation():
    def compute_accuracy(shrinkage):
        return np.mean(score_held_out_speech(shrinkage).argmax(-1) == LABELS[6:, 4:])

    assert compute_accuracy(1.0) == 1 > compute_accuracy(1e9)


def test_silence_score_is_floored_at_a_fraction_of_the_best_score():
    scores = score_held_out_speech(shrinkage=1.0)
    np.testing.assert_allclose(scores[..., 0], 0.6 * scores.max(-1), rtol=1e-5)


def test_incremental_training_matches_training_on_all_clips():
    stage = make_stage()
    start = fit_stage(stage, FRAMES[:7], LABELS[:7])
    incremental = fit_stage(stage, FRAMES[7:], LABELS[7:], start)
    for name, expected in fit_stage(stage, FRAMES, LABELS).items():
        np.testing.assert_allclose(incremental[name], expected, rtol=1e-3, atol=1e-3)


def test_statistics_exclude_silence_far_from_speech():
    labels = np.r_[LABELS[0], np.zeros(980, np.int32)]
    params = fit_stage(make_stage(), [np.resize(FRAMES, (1000, 12))], [labels])
    assert params["counts"].tolist() == [4 + 100, 4, 4, 4, 4]
    assert params["self_loop_counts"].tolist() == [3 + 99, 3, 3, 3, 3]
