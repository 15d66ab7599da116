"""The two-dimensional discrete cosine transform of each frame."""

import dataclasses
from typing import ClassVar

import chex
import jax.numpy as jnp
import numpy as np

from dbm_jax.batch import Stream
from dbm_jax.stage import Params, Stage


@dataclasses.dataclass(frozen=True)
class Dct(Stage):
    """Computes the lowest-frequency coefficients of the orthonormal 2-D DCT-II, in zigzag order.

    They are divided by the clip's mean brightness, so they are invariant to the exposure.

    Attributes:
        count: The number of coefficients.
        symmetric: Whether to keep only even horizontal frequencies. A mouth is symmetric, so the
            odd ones mostly encode lighting and misalignment (Potamianos and Scanlon 2005).
    """

    costly: ClassVar[bool] = True
    count: int = 64
    symmetric: bool = True

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        chex.assert_rank(video.values, 4)
        clip_count, frame_count, height, width = video.values.shape
        rows, columns = np.mgrid[:height, : width : 2 if self.symmetric else 1].reshape(2, -1)
        kept = np.lexsort((rows, rows + columns))[: self.count]
        vertical = _make_dct_matrix(height)[rows[kept]]
        horizontal = jnp.asarray(_make_dct_matrix(width)[columns[kept]])
        basis = jnp.reshape(vertical[:, :, None] * horizontal[:, None], (len(kept), -1))
        pixels = video.values.reshape(clip_count, frame_count, -1).astype(jnp.float32)
        coefficients = video.holding(jnp.matmul(pixels, basis.T, precision="highest"))
        brightness = coefficients.mean()[:, :1] / np.sqrt(height * width)
        return video.holding(coefficients.values / jnp.maximum(brightness[:, None], 1))


def _make_dct_matrix(size: int) -> np.ndarray:
    """Returns the orthonormal 1-D DCT-II basis, with one frequency in each row."""
    basis = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)
