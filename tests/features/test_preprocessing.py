"""The invariances of `Stabilize`, `Hog` and `NormalizedDeltas`, on a synthetic mouth."""

import numpy as np
import pytest

from dbm_jax import pipeline
from dbm_jax.features.hog import Hog
from dbm_jax.features.preprocessing import Stabilize, Unmirror
from dbm_jax.features.temporal import NormalizedDeltas
from tests.stage_utils import apply_stage, make_stream

ROWS, COLUMNS = np.mgrid[:48, :64]
TIMES = np.arange(30)[:, None, None]
FRONT_END = Stabilize(), Hog(), NormalizedDeltas()


def render_mouth(dy=0.0, dx=0.0, phase=0.0):
    """Returns frames of a dark ellipse that opens and closes."""
    opening = 4 + 3 * np.sin(TIMES / 2 + phase)
    squared_radius = ((ROWS - 23.5 - dy) / opening) ** 2 + ((COLUMNS - 31.5 - dx) / 14) ** 2
    return 160 - 110 * np.exp(-(squared_radius**2))


def apply_stages(frames, *stages, frame_count=None):
    stream = make_stream([np.uint8(np.round(frames))], frame_count=frame_count)
    for stage in stages:
        stream = stage.apply({}, stream)
    return pipeline.unpad_clips(stream)[0].astype(float)


def compute_similarity(frames, other_frames, *preprocessing):
    stages = *preprocessing, Hog(), NormalizedDeltas()
    features, other_features = apply_stages(frames, *stages), apply_stages(other_frames, *stages)
    return np.sum(features * other_features) / np.sum(features**2)


@pytest.mark.parametrize(
    "gain",
    [
        0.35,
        0.7 + 0.3 * TIMES / 30,
        1 + 0.05 * np.sin(ROWS / 20 + 1.3 * TIMES),
        0.8 + 0.36 * np.tanh((COLUMNS - 32) / 25),
    ],
    ids=["dim", "exposure ramp", "flicker bands", "side light"],
)
def test_features_depend_less_on_illumination_than_on_articulation(gain):
    assert compute_similarity(render_mouth(), render_mouth() * gain) > 0.85
    assert compute_similarity(render_mouth(), render_mouth(phase=2)) < 0.3


def test_hog_is_invariant_to_a_horizontal_flip():
    frames = render_mouth(dx=5)
    expected = apply_stages(frames, Hog())
    np.testing.assert_allclose(apply_stages(frames[..., ::-1], Hog()), expected, atol=1e-4)


def test_stabilize_removes_drift():
    drifting = render_mouth(dy=(TIMES - 15) / 3, dx=(15 - TIMES) / 2)
    assert compute_similarity(render_mouth(), drifting) < 0.7
    assert compute_similarity(render_mouth(), drifting, Stabilize()) > 0.85


def test_black_clip_gives_zero_features():
    assert not apply_stages(0 * render_mouth(), *FRONT_END).round(2).any()


def test_features_are_independent_of_padding():
    padded = apply_stages(render_mouth(dy=3), *FRONT_END, frame_count=50)
    np.testing.assert_allclose(padded, apply_stages(render_mouth(dy=3), *FRONT_END), atol=1e-3)


def test_unmirror_flips_only_the_clip_that_opposes_the_template():
    clip = np.uint8(render_mouth(dx=5))
    asymmetry = clip.mean(0) - clip.mean(0)[:, ::-1]
    params = {"template": np.float32(asymmetry / np.linalg.norm(asymmetry))}
    outputs = apply_stage(Unmirror(), make_stream([clip, clip[..., ::-1]]), params=params)
    np.testing.assert_array_equal(outputs, [clip, clip])
