import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dbm_jax.batch import map_frames

VALUES = np.random.default_rng(0).normal(size=(5, 103, 2)).astype(np.float32)


def get_mask(lengths):
    return np.arange(VALUES.shape[1]) < np.array(lengths)[:, None]


@pytest.mark.parametrize("lengths", [[103] * 5, [0, 50, 103, 1, 7], [0] * 5])
def test_map_frames_matches_direct_computation_and_gradient(lengths):
    mask = get_mask(lengths)

    def compute_total(gain):
        outputs = map_frames(lambda x, index: gain * x + index[:, None], VALUES, mask)
        return outputs.sum(where=mask[..., None]), outputs

    gradient, outputs = jax.jit(jax.grad(compute_total, has_aux=True))(2.0)
    expected = 2 * VALUES + np.arange(103)[:, None]
    np.testing.assert_allclose(outputs[mask], expected[mask], atol=1e-4)
    np.testing.assert_allclose(gradient, VALUES[mask].sum(), atol=1e-3)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators compute every frame")
def test_map_frames_skips_chunks_of_padding():
    outputs = map_frames(lambda x, _: jnp.ones_like(x), VALUES, get_mask([30] * 5))
    assert 150 <= np.count_nonzero(outputs[..., 0]) < 150 + 128
