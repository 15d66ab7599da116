"""Shift-invariant matching in a layer of hypercolumns."""

import itertools

import jax
import numpy as np
import pytest

from dbm_jax.errors import InputError
from dbm_jax.hypercolumn import columns, som
from dbm_jax.hypercolumn.columns import Layout

compute_distances = jax.jit(columns.compute_distances, static_argnums=2)
extract_best_patches = jax.jit(columns.extract_best_patches, static_argnums=2)
compute_coordinates = jax.jit(columns.compute_coordinates)


def sample_normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def test_distances_and_patches_match_exhaustive_search():
    layout = Layout(field=(2, 3), stride=(2, 3), shifts=(3, 2))
    images, codebooks = sample_normal(2, 6, 9, 2), sample_normal(4, 5, 12)
    actual = np.asarray(compute_distances(codebooks, images, layout))
    best_patches = np.asarray(extract_best_patches(codebooks, images, layout))
    central_patches = np.asarray(
        jax.jit(columns.extract_central_patches, static_argnums=1)(images, layout)
    )

    for column, (top, left) in enumerate(itertools.product((0, 2), (1, 4))):
        for index, window in enumerate(images[:, top : top + 4, left : left + 4]):
            distances = np.zeros((3, 2, 5))
            for y, x, u in np.ndindex(distances.shape):
                padded_unit = np.zeros_like(window)
                padded_unit[y : y + 2, x : x + 3] = codebooks[column, u].reshape(2, 3, 2)
                distances[y, x, u] = np.sum((window - padded_unit) ** 2) - np.sum(window**2)
            y, x, _ = np.unravel_index(distances.argmin(), distances.shape)
            np.testing.assert_allclose(actual[column, :, index], distances.min((0, 1)), atol=1e-4)
            assert np.array_equal(best_patches[column, index], window[y : y + 2, x : x + 3].ravel())
            assert np.array_equal(central_patches[column, index], window[1:3, :3].ravel())


def test_best_matching_unit_is_invariant_to_shifts_within_the_window():
    codebooks, grid = sample_normal(1, 6, 16), som.grid((2, 3))
    images = np.zeros((6, 3, 4, 6, 7, 1), np.float32)
    for u, y, x in np.ndindex(6, 3, 4):
        images[u, y, x, y : y + 4, x : x + 4, 0] = codebooks[0, u].reshape(4, 4)
    images = images.reshape(-1, 6, 7, 1) + 0.1 * sample_normal(72, 6, 7, 1)

    def compute_bmu_accuracy(layout):
        coordinates = np.asarray(
            compute_coordinates(compute_distances(codebooks, images, layout), grid)
        )
        return np.mean((coordinates[:, 0] == np.repeat(grid, 12, axis=0)).all(1))

    assert compute_bmu_accuracy(Layout((4, 4), shifts=(3, 4))) == 1
    assert compute_bmu_accuracy(Layout((4, 4), stride=(9, 9))) < 0.5


def test_temperature_interpolates_from_best_unit_to_grid_centre():
    distances, grid = sample_normal(2, 12, 5), som.grid((3, 4))
    np.testing.assert_allclose(
        compute_coordinates(distances, grid, np.full(2, 1e-4)), compute_coordinates(distances, grid)
    )
    np.testing.assert_allclose(
        compute_coordinates(distances, grid, np.full(2, 1e6))[0, 0], [1, 1.5], atol=1e-4
    )


def test_window_larger_than_the_image_is_rejected():
    with pytest.raises(InputError, match="does not fit"):
        Layout((4, 4), shifts=(3, 1)).get_window_origins((5, 5))
