"""Histograms of oriented gradients (Dalal and Triggs 2005)."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp

from dbm_jax.batch import Stream
from dbm_jax.features.preprocessing import downsample_by_two, make_blur_matrix, normalize_contrast
from dbm_jax.stage import Params, Stage

_SQRT_OFFSET = 0.02
"""Added before the square root, whose infinite derivative at zero would amplify noise."""


@dataclasses.dataclass(frozen=True)
class Hog(Stage):
    """Pools the rectified image gradients in four directions over a grid of cells.

    Frames are first halved in size and contrast-normalised. Each cell is averaged with its mirror
    cell, so the features are invariant to a horizontal flip.

    Attributes:
        pitch: The distance between cells, in half-resolution pixels. Each cell is a Gaussian
            window whose standard deviation is half of this.
    """

    costly: ClassVar[bool] = True
    per_take: ClassVar[bool] = True
    pitch: int = 3

    @property
    def looks_nearby(self) -> bool:
        return True

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        images = normalize_contrast(downsample_by_two(video.values))
        dy, dx = jnp.gradient(jnp.stack([images, images[..., ::-1]], axis=2), axis=(-2, -1))
        gradients = jnp.maximum(jnp.stack([dy, -dy, dx, -dx], axis=3), 0).mean(axis=2)
        rows, columns = (make_blur_matrix(size, self.pitch / 2) for size in gradients.shape[-2:])
        rows = rows[self.pitch : -1 : self.pitch]
        columns = columns[self.pitch : len(columns) // 2 : self.pitch]
        cells = jnp.einsum("yh,btkhw,xw->btkyx", rows, gradients, columns)
        return video.holding(jnp.sqrt(cells + _SQRT_OFFSET).reshape(*cells.shape[:2], -1))
