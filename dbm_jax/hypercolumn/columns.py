"""A layer of hypercolumns: SOMs that each cover one image window, with local shift invariance.

A column matches each unit against its window at several shifts, and selects the best (shift, unit)
pair. A pattern therefore has the same best matching unit (BMU) anywhere in the window.

The distance of Eq. 1 is taken over the whole window, with the unit zero-padded outside its
receptive field. Over the field alone it would favour the shift with the least energy, since blank
patches are the easiest to match. The background of the images should therefore be zero.

    C  columns     S  shifts     K  image channels     P  values in an image
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dbm_jax.errors import InputError
from dbm_jax.hypercolumn import som

Codebooks = Float[Array, "C U D"]
Images = Float[Array, "N H W K"]
Patches = Float[Array, "C N D"]


class Layout(NamedTuple):
    """The geometry of a layer's columns. Each pair is (vertical, horizontal), in input pixels.

    Attributes:
        field: The size of a unit's receptive field.
        stride: The distance between columns. They overlap if it is less than their window.
        shifts: The number of field positions that are searched, one pixel apart.
    """

    field: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    shifts: tuple[int, ...] = (1, 1)

    def get_window_origins(self, image_size: tuple[int, ...]) -> list[np.ndarray]:
        """Returns the top and the left coordinates of all windows that fit, centred on the image.

        Raises:
            InputError: If a window, which spans the field at every shift, exceeds `image_size`.
        """
        window = np.add(self.field, self.shifts) - 1
        margins = np.subtract(image_size, window)
        if margins.min() < 0:
            raise InputError(
                f"hypercolumn settings: {self} does not fit an input of size {image_size}"
            )
        return [
            np.arange(margin % stride // 2, margin + 1, stride)
            for margin, stride in zip(margins, self.stride, strict=True)
        ]


def extract_central_patches(images: Images, layout: Layout) -> Patches:
    """Returns the receptive field of each column at the central shift of its window."""
    pixels, field_indices, _ = _build_gather_indices(images, layout)
    dy, dx = (np.array(layout.shifts) - 1) // 2
    return pixels[field_indices + (dy * images.shape[2] + dx) * images.shape[3]].swapaxes(1, 2)


def extract_best_patches(codebooks: Codebooks, images: Images, layout: Layout) -> Patches:
    """Returns the receptive field of each column at the shift of its best (shift, unit) pair."""
    pixels, field_indices, offsets = _build_gather_indices(images, layout)
    distances = jax.lax.map(
        lambda offset: _match_patches(codebooks, pixels[field_indices + offset]).min(1), offsets
    )
    indices = field_indices[:, None] + offsets[distances.argmin(0), None]
    return jax.vmap(lambda image, index: image[index], in_axes=1, out_axes=1)(pixels, indices)


def compute_distances(
    codebooks: Codebooks, images: Images, layout: Layout
) -> Float[Array, "C U N"]:
    """Returns each unit's squared distance at its best shift, minus the window's energy `|I|²`."""
    pixels, field_indices, offsets = _build_gather_indices(images, layout)

    def update_minimum(minimum: Array, offset: Array) -> tuple[Array, None]:
        return jnp.minimum(minimum, _match_patches(codebooks, pixels[field_indices + offset])), None

    initial = jnp.full((*codebooks.shape[:2], len(images)), jnp.inf)
    return jax.lax.scan(update_minimum, initial, offsets)[0]


def compute_coordinates(
    distances: Float[Array, "C U N"], grid: som.Grid, temperatures: Float[Array, " C"] | None = None
) -> Float[Array, "N C G"]:
    """Returns the grid coordinates of each image on each column's map.

    Args:
        distances: The result of `compute_distances`.
        grid: The coordinates `r_u` of the units.
        temperatures: If None, the result is the BMU's coordinates `r_c`. Otherwise it is the mean
            of `r_u` under `softmax(-distances / temperatures)`, which is continuous in the image.
    """
    chex.assert_shape(distances, (None, len(grid), None))
    if temperatures is None:
        return grid[distances.argmin(1).T]
    weights = jax.nn.softmax(-distances / temperatures[:, None, None], axis=1)
    return jnp.einsum("cun,ug->ncg", weights, grid)


def _build_gather_indices(
    images: Images, layout: Layout
) -> tuple[Float[Array, "P N"], Int[Array, "C D"], Int[Array, " S"]]:
    """Transposes `images`, so that gathering one field from all of them copies whole rows.

    Returns:
        The images with one row per pixel value, the row indices of each column's unshifted field,
        and the offset that each shift adds to those indices.
    """
    chex.assert_rank(images, 4)
    count, height, width, channels = images.shape
    indices = np.arange(height * width * channels).reshape(height, width, channels)
    origins = indices[*np.ix_(*layout.get_window_origins((height, width))), 0].reshape(-1, 1)
    field = indices[: layout.field[0], : layout.field[1]].ravel()
    offsets = indices[: layout.shifts[0], : layout.shifts[1], 0].ravel()
    return images.reshape(count, -1).T, jnp.asarray(origins + field), jnp.asarray(offsets)


def _match_patches(codebooks: Codebooks, patches: Float[Array, "C D N"]) -> Float[Array, "C U N"]:
    chex.assert_shape(codebooks, (len(patches), None, patches.shape[1]))
    return jax.vmap(som.compute_relative_distances)(codebooks, patches.swapaxes(1, 2))
