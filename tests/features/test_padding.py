"""The contract of `Stage.apply`: a clip's output depends only on its own valid frames."""

import numpy as np
import pytest

from dbm_jax.features.dct import Dct
from dbm_jax.features.geometry import Warp
from dbm_jax.features.lbp import LbpTop
from dbm_jax.features.temporal import (
    Deltas,
    MotionMagnitude,
    RemoveMean,
    Resample,
    Splice,
    UnitPower,
)
from tests.stage_utils import apply_stage, make_images, make_stream

IMAGE_STAGES = [Dct(10), LbpTop(), Warp(angle=5.0)]
VECTOR_STAGES = [
    RemoveMean(),
    UnitPower(),
    Splice(2, 2),
    Deltas(),
    Resample(50.0),
    Resample(10.0),
    MotionMagnitude(),
]


@pytest.mark.parametrize("stage", IMAGE_STAGES + VECTOR_STAGES, ids=repr)
def test_output_is_independent_of_padding_and_batch(stage):
    clip, other = make_images(5), make_images(9, seed=1)
    if stage in VECTOR_STAGES:
        clip, other = (images[:, 0].astype(np.float32) for images in (clip, other))
    batch = make_stream([other, clip, clip[:0]], frame_count=10)
    batch.values[1, 5:] = 77
    (expected,) = apply_stage(stage, make_stream([clip]))
    _, actual, empty = apply_stage(stage, batch)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)
    assert len(empty) == 0
