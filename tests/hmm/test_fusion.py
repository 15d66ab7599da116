"""Late fusion of state scores."""

import numpy as np
import pytest

from dbm_jax import pipeline
from dbm_jax.hmm import AudioVisualFusion, WeightedSum

FUSION = AudioVisualFusion(silence_state_count=1, video_scale=1.0)


@pytest.mark.parametrize("state_count", [12, 261, 2000])
def test_chance_agreement_gives_minimum_audio_weight_for_any_state_count(state_count):
    video = 20 * np.eye(state_count, dtype=np.float32)[1:11]
    audio_clips = [2 * video, np.ones_like(video)]
    streams = (pipeline.pad_clips(clips, 10.0, 1.0) for clips in ([video, video], audio_clips))
    fused = FUSION.apply({}, *streams)
    np.testing.assert_allclose((fused.values - video).max(axis=(1, 2)), [40, 0.02], rtol=1e-3)


def test_audio_weight_is_one_for_agreement_and_minimal_for_disagreement():
    one_hot = np.eye(40, dtype=np.float32)
    video, audio = 8 * one_hot[[range(1, 21)] * 2], 40 * one_hot[[range(1, 21), range(20, 40)]]
    fused = FUSION.apply({}, *(pipeline.pad_clips(list(x), 25.0, 0.8) for x in (video, audio)))
    np.testing.assert_allclose((fused.values - video).max(axis=(1, 2)), [40, 0.8], rtol=1e-4)


def test_weighted_sum_applies_each_weight_to_its_stream():
    first, second = np.random.default_rng(0).normal(size=(2, 10, 3)).astype(np.float32)
    streams = (pipeline.pad_clips([scores], 10.0, 1.0) for scores in (first, second))
    fused = WeightedSum((2.0, 0.5)).apply({}, *streams)
    np.testing.assert_allclose(fused.values[0], 2 * first + 0.5 * second, atol=1e-5)
