import numpy as np
import pytest

from dbm_jax.features.synchrony import Synchrony, detect_matching_audio
from tests.stage_utils import apply_stage, fit_stage, make_stream


@pytest.mark.parametrize("swap_count", [0, 10, 40])
def test_audio_of_another_clip_is_detected(swap_count):
    rng = np.random.default_rng(0)
    latents = rng.normal(size=(80, 60, 4))
    video, audio = (
        np.float32(latents @ rng.normal(size=(4, size)) + rng.normal(size=(80, 60, size)))
        for size in (8, 13)
    )
    swapped = np.arange(swap_count)
    audio[swapped], audio[swapped + 40] = audio[swapped + 40], audio[swapped]
    params = fit_stage(Synchrony(), make_stream(video[:40]), make_stream(audio[:40]))
    test_streams = make_stream(video[40:]), make_stream(audio[40:])
    projections = apply_stage(Synchrony(), *test_streams, params=params)
    matches = detect_matching_audio(projections, np.ones(40))
    assert matches.tolist() == [False] * swap_count + [True] * (40 - swap_count)


@pytest.mark.parametrize("correlation", [0, 0.15])
def test_short_clips_are_tested_as_one_corpus(correlation):
    projections = np.random.default_rng(0).normal(size=(300, 10, 2, 4))
    projections[10:, :, 1] += correlation * projections[10:, :, 0]
    matches = detect_matching_audio(projections, energy_stds=np.repeat([0.1, 1], [10, 290]))
    assert matches.tolist() == [False] * 10 + [correlation > 0] * 290
