import jax
import numpy as np
import pytest
from scipy import stats

from dbm_jax.prng import derive_splitmix_key, sample_uniform


def sample_with_splitmix(key, shape):
    keys = jax.random.split(jax.random.fold_in(derive_splitmix_key(key), 1), shape[0])
    return jax.vmap(lambda key: jax.random.uniform(key, shape[1:]))(keys)


@pytest.fixture(scope="module", params=[sample_uniform, sample_with_splitmix])
def samples(request):
    return np.asarray(request.param(jax.random.key(0), (400, 500)))


def test_samples_are_uniform(samples):
    assert 0 <= samples.min() <= samples.max() < 1
    assert stats.kstest(samples.ravel(), "uniform").pvalue > 0.01


def test_spectral_norm_matches_independent_entries(samples):
    spectral_norm = np.linalg.norm((samples - 0.5) * np.sqrt(12), ord=2)
    assert spectral_norm < 1.03 * (np.sqrt(400) + np.sqrt(500))


def test_entries_of_2x2_blocks_are_jointly_uniform(samples):
    """A generator that combined a row word and a column word linearly would fail this."""
    blocks = (4 * samples).astype(int).reshape(200, 2, 250, 2).transpose(1, 3, 0, 2)
    cells = np.ravel_multi_index(blocks.reshape(4, -1), (4,) * 4)
    assert stats.chisquare(np.bincount(cells, minlength=256)).pvalue > 0.01
