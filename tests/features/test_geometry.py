import numpy as np
from skimage.transform import rotate

from dbm_jax.features.geometry import CenterCrop, Warp
from tests.stage_utils import apply_stage, make_images, make_stream

CLIP = make_images(1)


def test_warp_shifts_down_and_right():
    (shifted,) = apply_stage(Warp(shift=(1, 2)), make_stream([CLIP]))
    np.testing.assert_allclose(shifted[:, 1:, 2:], CLIP[:, :-1, :-2], atol=0.01)


def test_warp_rotation_matches_scikit_image():
    ((actual,),) = apply_stage(Warp(angle=10), make_stream([CLIP]))
    expected = rotate(CLIP[0], 10, preserve_range=True)
    np.testing.assert_allclose(actual[4:-4, 4:-4], expected[4:-4, 4:-4], atol=0.05)


def test_center_crop_keeps_an_axis_that_is_too_short():
    (cropped,) = apply_stage(CenterCrop(4, 100), make_stream([CLIP]))
    np.testing.assert_array_equal(cropped, CLIP[:, 6:10])
