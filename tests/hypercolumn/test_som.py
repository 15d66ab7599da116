"""Self-organising maps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dbm_jax.hypercolumn import som

KEY = jax.random.key(0)


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def sample_uniform(*shape):
    return np.random.default_rng(0).uniform(size=shape).astype(np.float32)


@jax.jit
def fit_online(codebook, grid, inputs):
    progress = jnp.linspace(0, 1, len(inputs))
    rates, sigmas = (
        som.exponential_decay((0.5, 0.01), progress),
        som.exponential_decay((2.0, 0.3), progress),
    )
    return som.train_online(codebook, grid, inputs, rates=rates, sigmas=sigmas)[0]


@jax.jit
def fit_batch(codebook, grid, inputs):
    return som.train_batch(codebook, grid, inputs, sigmas=jnp.geomspace(2.0, 0.3, 40))[0]


def test_online_step_implements_equations_1_to_3():
    codebook, sample, rate, sigma = sample_normal(12, 5), sample_normal(5, seed=1), 0.3, 0.8
    coordinates = [(row, column) for row in range(3) for column in range(4)]
    bmu = min(range(12), key=lambda u: np.linalg.norm(sample - codebook[u]))
    expected = codebook.copy()
    for u, coordinate in enumerate(coordinates):
        distance = np.hypot(
            coordinate[0] - coordinates[bmu][0], coordinate[1] - coordinates[bmu][1]
        )
        expected[u] += rate * np.exp(-distance / (2 * sigma**2)) * (sample - codebook[u])

    updated, error = jax.jit(som.online_step)(
        codebook, som.grid((3, 4)), sample, rate=rate, sigma=sigma
    )

    np.testing.assert_allclose(updated, expected, atol=1e-6)
    assert error == pytest.approx(np.sum((sample - codebook[bmu]) ** 2))


def test_batch_step_is_the_fixed_point_of_the_online_update():
    codebook, inputs, grid = sample_normal(6, 3), sample_normal(50, 3, seed=1), som.grid((2, 3))
    updated = jax.jit(som.train_batch)(codebook, grid, inputs, sigmas=np.array([0.7]))[0]
    bmus = np.linalg.norm(inputs[:, None] - codebook, axis=2).argmin(1)
    kernel = np.asarray(jax.jit(som.neighbourhood_kernel)(grid, bmus, 0.7))
    drift = (kernel[..., None] * (inputs[:, None] - np.asarray(updated))).sum(0)
    np.testing.assert_allclose(drift, 0, atol=1e-4)


def test_unit_outside_every_neighbourhood_is_unchanged():
    codebook = np.array([[0.0], [50.0]], np.float32)
    inputs, sigmas = np.ones((4, 1), np.float32), np.array([0.01])
    updated = jax.jit(som.train_batch)(codebook, som.grid((2,)), inputs, sigmas=sigmas)[0]
    np.testing.assert_allclose(updated, [[1], [50]])


@pytest.mark.parametrize("train", [fit_online, fit_batch])
def test_one_dimensional_map_is_ordered_along_an_arc(train):
    angles, grid = np.pi * sample_uniform(3000), som.grid((10,))
    arc = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    x, y = np.asarray(train(som.random_start(KEY, arc, grid), grid, arc)).T
    assert abs(np.sign(np.diff(np.arctan2(y, x))).sum()) == 9
    np.testing.assert_allclose(np.hypot(x, y), 1, atol=0.06)


@pytest.mark.parametrize("train", [fit_online, fit_batch])
@pytest.mark.parametrize("shape", [(6, 6), (3, 3, 3)])
def test_training_reduces_topographic_error_of_a_random_map(train, shape):
    inputs, grid = sample_uniform(4000, len(shape)), som.grid(shape)
    start = inputs[: len(grid)]
    codebook = train(start, grid, inputs)
    topographic_error, quantisation_error = (
        jax.jit(som.topographic_error),
        jax.jit(som.quantisation_error),
    )
    assert topographic_error(start, grid, inputs) > 0.4
    assert topographic_error(codebook, grid, inputs) < 0.1
    assert quantisation_error(codebook, inputs) < 0.7 / shape[0]


def test_pca_start_aligns_the_longest_side_with_the_first_component():
    inputs = sample_normal(2000, 3) * [1, 0.01, 5] + 7
    codebook = np.asarray(jax.jit(som.pca_start)(inputs, som.grid((2, 5)))).reshape(2, 5, 3) - 7
    np.testing.assert_allclose(codebook[0, :, 2], np.linspace(-5, 5, 5), atol=0.3)
    np.testing.assert_allclose(codebook[:, 0, 0], [-1, 1], atol=0.15)
    np.testing.assert_allclose(codebook[..., 1], 0, atol=0.01)


def test_error_measures_match_hand_computed_values():
    codebook, inputs = np.array([[0.0], [10.0], [1.0]]), np.array([[0.25], [9.0]])
    assert jax.jit(som.quantisation_error)(codebook, inputs) == pytest.approx((0.25 + 1) / 2)
    assert jax.jit(som.topographic_error)(codebook, som.grid((3,)), inputs) == 0.5
