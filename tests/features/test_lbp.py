import numpy as np
import pytest
from skimage.feature import local_binary_pattern

from dbm_jax.features import lbp
from tests.stage_utils import apply_stage, make_images, make_stream


@pytest.mark.parametrize("plane", lbp.PLANES)
@pytest.mark.parametrize("radius", [1, 3])
def test_codes_match_scikit_image(plane, radius):
    volume = np.random.default_rng(0).integers(0, 256, (12, 14, 16), np.uint8)
    actual = lbp.UNIFORM_BINS[lbp.compute_codes(volume.astype(np.float32), plane, (radius,) * 3)]
    (axis,) = {0, 1, 2} - set(plane)
    images = np.moveaxis(volume, axis, 0)
    expected = np.stack([local_binary_pattern(x, 8, radius, "nri_uniform") for x in images], axis)
    np.testing.assert_array_equal(actual, expected[(slice(radius, -radius),) * 3])


def test_histograms_are_normalised_and_only_temporal_planes_depend_on_motion():
    clip = make_images(4)
    moving, static = apply_stage(lbp.LbpTop(), make_stream([clip, clip[[1, 1, 1, 1]]]))
    assert moving.shape == (4, 1770)
    np.testing.assert_allclose((moving.reshape(4, 30, 59) ** 2).sum(axis=-1), 1, atol=1e-5)
    np.testing.assert_array_equal(moving[1, :590], static[1, :590])
    assert not np.allclose(moving[1, 590:], static[1, 590:])
    first_block = local_binary_pattern(clip[1], 8, 3, "nri_uniform")[3:8, 3:7].astype(int)
    expected = np.bincount(first_block.ravel(), minlength=59) / first_block.size
    np.testing.assert_allclose(moving[1, :59] ** 2, expected, atol=1e-6)
