"""Local binary patterns on three orthogonal planes (Zhao, Barnard and Pietikäinen 2009)."""

import dataclasses
import itertools
import math
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from dbm_jax.batch import Stream
from dbm_jax.stage import Params, Stage

_NEIGHBOUR_COUNT = 8
BINS = _NEIGHBOUR_COUNT * (_NEIGHBOUR_COUNT - 1) + 3
"""One bin for each length and rotation of a run of ones, plus all 0, all 1, and non-uniform."""

PLANES = ((1, 2), (0, 2), (0, 1))
"""XY, XT and YT, as pairs of the axes (time, row, column)."""

_OFFSET_DECIMALS = 5
"""A neighbour's offset is rounded to these decimals, so that an integer one is not interpolated."""


@dataclasses.dataclass(frozen=True)
class LbpTop(Stage):
    """Computes histograms of uniform patterns: 3 planes x 2x5 blocks x 59 bins = 1,770 per frame.

    Pixels within `radius` of the border serve only as neighbours. The outputs are square roots of
    relative frequencies, which equalises the variance of common and rare patterns.

    Attributes:
        radius: The spatial radius of the circle of eight neighbours, in pixels.
        time_radius: Its temporal radius, in frames.
        blocks: The number of rows and columns in the grid of histograms.
    """

    costly: ClassVar[bool] = True
    radius: int = 3
    time_radius: int = 1
    blocks: tuple[int, int] = (2, 5)

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        chex.assert_rank(video.values, 4)
        padded = video.at(jnp.arange(-self.time_radius, video.values.shape[1] + self.time_radius))
        return video.holding(jax.vmap(self._compute_features)(padded))

    def _compute_features(self, volume: Array) -> Float[Array, "T D"]:
        radii, volume = (self.time_radius, self.radius, self.radius), volume.astype(jnp.float32)
        codes = jnp.stack([compute_codes(volume, plane, radii) for plane in PLANES])
        # The loop stops XLA from fusing the comparisons with the scatter, which is not vectorised.
        histograms = jax.lax.map(self._compute_histograms, codes).swapaxes(0, 1)
        return jnp.sqrt(histograms).reshape(len(histograms), -1)

    def _compute_histograms(self, codes: UInt8[Array, "T H W"]) -> Float[Array, "T blocks bins"]:
        (frame_count, height, width), (rows, columns) = codes.shape, self.blocks
        block_rows = np.arange(height) * rows // height
        block_ids = block_rows[:, None] * columns + np.arange(width) * columns // width
        indices = jnp.asarray(UNIFORM_BINS)[codes] + jnp.asarray(block_ids * BINS, jnp.int32)

        def count_indices(indices: Array) -> Array:
            counts = jnp.zeros(rows * columns * BINS, jnp.int32).at[indices.ravel()]
            return counts.add(1, mode="promise_in_bounds", wrap_negative_indices=False)

        counts = jax.vmap(count_indices)(indices).reshape(frame_count, -1, BINS)
        block_sizes = np.bincount(block_ids.ravel(), minlength=rows * columns)
        return counts / np.maximum(block_sizes, 1)[:, None]


def compute_codes(
    volume: Float[Array, "T H W"], plane: tuple[int, int], radii: tuple[int, int, int]
) -> UInt8[Array, "t h w"]:
    """Computes the LBP code of each voxel: one bit for each neighbour that is at least as bright.

    Args:
        volume: The frames of a clip.
        plane: The two axes of the ellipse of eight neighbours, which are interpolated bilinearly.
        radii: The radius along each axis. A border of this size is omitted from the result.
    """

    def slice_at_offset(dy: int, dx: int) -> Array:
        offsets = dict(zip(plane, (dy, dx), strict=True))
        starts = [radius + offsets.get(axis, 0) for axis, radius in enumerate(radii)]
        return jax.lax.slice(volume, starts, np.add(starts, volume.shape) - 2 * np.array(radii))

    chex.assert_rank(volume, 3)
    center = slice_at_offset(0, 0)
    codes = jnp.zeros(center.shape, jnp.int32)
    for bit in range(_NEIGHBOUR_COUNT):
        angle = bit * math.tau / _NEIGHBOUR_COUNT
        dy, dx = -radii[plane[0]] * math.sin(angle), radii[plane[1]] * math.cos(angle)
        corners = itertools.product(_get_linear_taps(dy), _get_linear_taps(dx))
        # Differences, not values, are interpolated, so that a flat patch ties exactly.
        difference = sum(u * v * (slice_at_offset(y, x) - center) for (y, u), (x, v) in corners)
        codes += jnp.where(difference >= 0, 1 << bit, 0)
    return codes.astype(jnp.uint8)


def _get_linear_taps(offset: float) -> list[tuple[int, float]]:
    """Returns the (integer offset, weight) pairs that interpolate linearly at `offset`."""
    floor, fraction = divmod(round(offset, _OFFSET_DECIMALS), 1)
    taps = (int(floor), 1 - fraction), (int(floor) + 1, fraction)
    return [(tap, weight) for tap, weight in taps if weight]


def _build_uniform_bins() -> np.ndarray:
    all_ones = (1 << _NEIGHBOUR_COUNT) - 1
    bins = np.full(all_ones + 1, BINS - 1, np.int32)
    bins[[0, all_ones]] = 0, BINS - 2
    runs = itertools.product(range(1, _NEIGHBOUR_COUNT), range(_NEIGHBOUR_COUNT))
    for index, (length, rotation) in enumerate(runs, 1):
        run = (1 << length) - 1
        bins[(run >> rotation | run << _NEIGHBOUR_COUNT - rotation) & all_ones] = index
    return bins


UNIFORM_BINS = _build_uniform_bins()
"""The bin of each code. A code with one circular run of ones has its own; others share the last."""
