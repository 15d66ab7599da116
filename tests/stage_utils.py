"""Utilities to fit and apply a single stage without the engine, and clustered synthetic frames."""

import jax
import numpy as np

from dbm_jax import pipeline
from dbm_jax.batch import Batch
from dbm_jax.stage import Plan

KEY = jax.random.key(0)


def make_stream(clips, *, frame_count=None, rate=25.0):
    """Pads `clips` into one stream of `frame_count` frames, by default the longest clip's."""
    return pipeline.pad_clips(list(clips), rate, (frame_count or max(map(len, clips))) / rate)


def make_images(frame_count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (frame_count, 16, 26), np.uint8)


def apply_stage(stage, *streams, params=None):
    """Returns the output of each clip, without padding."""
    return pipeline.unpad_clips(jax.jit(stage.apply)(params, *streams))


def train_stage(stage, batch, *, start=None, update_count=20):
    """Trains repeatedly on `batch`, and returns the parameters and each update's metrics."""
    state = stage.init(KEY, batch, start or {}, Plan(update_count))
    update, history = jax.jit(stage.update), []
    for key in jax.random.split(KEY, update_count):
        state, metrics = update(key, state, batch)
        history.append(metrics)
    stage.check(history[-1])
    return stage.finish(stage.revise(jax.device_get(state), 0)), history


def fit_stage(stage, *streams, labels=None):
    """Returns the parameters of a learner that needs only one update."""
    return train_stage(stage, Batch(streams, labels), update_count=1)[0]


def _make_clustered_frames():
    rng = np.random.default_rng(0)
    labels, centroids = rng.integers(4, size=(32, 16)), rng.normal(size=(4, 12))
    centroids -= centroids.mean(0)
    frames = np.float32(centroids[labels] + 0.2 * rng.normal(size=(32, 16, 12)))
    partial_audio = np.where(np.arange(32)[:, None, None] % 2, frames[..., 9:], np.float32(np.nan))
    return map(make_stream, (labels, frames[..., :9], frames[..., 9:], partial_audio))


# Four classes that both streams encode. PARTIAL_AUDIO is NaN in every other clip.
LABELS, VIDEO, AUDIO, PARTIAL_AUDIO = _make_clustered_frames()


def compute_unexplained_variance(predicted_audio):
    return np.mean((np.asarray(predicted_audio) - AUDIO.values) ** 2) / AUDIO.values.var()
