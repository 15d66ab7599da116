import numpy as np

from dbm_jax.features.temporal import Deltas, MotionMagnitude, Resample, Splice, smooth_gaussian
from tests.stage_utils import apply_stage, make_stream

RAMP = make_stream([np.arange(12, dtype=np.float32)[:, None]])


def test_deltas_of_a_ramp_are_its_derivatives():
    np.testing.assert_allclose(apply_stage(Deltas(), RAMP)[0][5], [5, 1, 0], atol=1e-6)


def test_splice_repeats_the_edge_frames():
    assert apply_stage(Splice(1), RAMP)[0][[0, 11]].tolist() == [[0, 0, 1], [10, 11, 11]]


def test_resample_interpolates_between_frame_centres():
    assert apply_stage(Resample(50.0), RAMP)[0][:4, 0].tolist() == [0, 0.25, 0.75, 1.25]
    assert apply_stage(Resample(12.5), RAMP)[0][:2, 0].tolist() == [0.5, 2.5]


def test_motion_magnitude_is_the_central_difference():
    np.testing.assert_allclose(apply_stage(MotionMagnitude(), RAMP)[0][3:9], 2, atol=1e-6)


def test_gaussian_filter_recovers_the_value_and_slope_of_a_ramp():
    np.testing.assert_allclose(smooth_gaussian(RAMP, 0.04).values[0, 5], 5, atol=1e-5)
    slopes = smooth_gaussian(RAMP, 0.04, derivative=True).values
    np.testing.assert_allclose(slopes[0, 5], 1, atol=1e-5)
