import numpy as np
import pytest
import scipy.fft

from dbm_jax.features.dct import Dct
from tests.stage_utils import apply_stage, make_images, make_stream


@pytest.mark.parametrize(
    ("symmetric", "frequencies"),
    [(False, [(0, 0), (0, 1), (1, 0), (0, 2)]), (True, [(0, 0), (1, 0), (0, 2), (2, 0)])],
)
def test_dct_matches_scipy_at_any_gain(symmetric, frequencies):
    clip = make_images(3) // 2
    spectra = scipy.fft.dctn(clip / clip.mean(), axes=(1, 2), norm="ortho")
    actual = apply_stage(Dct(4, symmetric), make_stream([clip, 2 * clip]))
    np.testing.assert_allclose(actual, 2 * [spectra[:, *np.transpose(frequencies)]], atol=1e-4)
