"""Geometric transforms of mouth crops: cropping, similarity warps and translation."""

import dataclasses
import math

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from dbm_jax.batch import Stream
from dbm_jax.stage import Params, Stage

_EDGE_MARGIN = 1.001
"""Coordinates are clipped to the frame size minus this, so that the next pixel is in bounds."""


@dataclasses.dataclass(frozen=True)
class CenterCrop(Stage):
    """Crops the central `height` x `width` pixels of each frame. A smaller frame is not padded."""

    height: int
    width: int

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        chex.assert_rank(video.values, 4)
        height, width = video.values.shape[2:]
        top, left = max(height - self.height, 0) // 2, max(width - self.width, 0) // 2
        return video.holding(video.values[..., top : top + self.height, left : left + self.width])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Warp(Stage):
    """Applies a fixed similarity transform to every frame, to simulate another camera pose.

    Attributes:
        shift: The translation down and to the right, in pixels.
        scale: The magnification.
        angle: The anticlockwise rotation, in degrees.
        mirror: Whether to flip the frames horizontally first.
    """

    shift: tuple[float, float] = (0.0, 0.0)
    scale: float = 1.0
    angle: float = 0.0
    mirror: bool = False

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        pose = jnp.array([*self.shift, math.log(self.scale), math.radians(self.angle)])
        clips = video.values[..., ::-1] if self.mirror else video.values
        return video.holding(jax.vmap(lambda clip: warp(clip, pose, clip.shape[1:]))(clips))


def warp(
    frames: Shaped[Array, "T H W"], pose: Float[Array, " 4"], shape: tuple[int, ...]
) -> Float[Array, "T h w"]:
    """Applies a similarity transform about the centre of `frames`, and crops the centre.

    Args:
        frames: The images. They are sampled by `sample_bilinear`.
        pose: The shift down, the shift right, the log scale, and the angle in radians.
        shape: The height and width of the result.
    """
    chex.assert_rank(frames, 3)
    chex.assert_shape(pose, (4,))
    _, height, width = frames.shape
    shift_down, shift_right, log_scale, angle = pose
    y = (jnp.arange(shape[0]) - (shape[0] - 1) / 2 - shift_down)[:, None]
    x = jnp.arange(shape[1]) - (shape[1] - 1) / 2 - shift_right
    cos, sin = jnp.exp(-log_scale) * jnp.cos(angle), jnp.exp(-log_scale) * jnp.sin(angle)
    rows, columns = cos * y + sin * x + (height - 1) / 2, cos * x - sin * y + (width - 1) / 2
    return sample_bilinear(frames, rows, columns)


def sample_bilinear(
    frames: Shaped[Array, "T H W"], rows: Float[Array, "h w"], columns: Float[Array, "h w"]
) -> Float[Array, "T h w"]:
    """Samples all `frames` bilinearly at the coordinates (`rows`, `columns`), with edge padding."""
    (frame_count, height, width), shape = frames.shape, rows.shape
    rows = jnp.clip(rows, 0, height - _EDGE_MARGIN).ravel()
    columns = jnp.clip(columns, 0, width - _EDGE_MARGIN).ravel()

    # With time as the innermost axis, each gather reads one contiguous row.
    pixels = frames.reshape(frame_count, -1).T
    top_left = rows.astype(jnp.int32) * width + columns.astype(jnp.int32)
    y_fraction, x_fraction = (rows % 1)[:, None], (columns % 1)[:, None]
    top, bottom = (
        (1 - x_fraction) * pixels[left] + x_fraction * pixels[left + 1]
        for left in (top_left, top_left + width)
    )
    return ((1 - y_fraction) * top + y_fraction * bottom).T.reshape(frame_count, *shape)


def translate_images(
    images: Float[Array, "*L H W"], shifts: Float[Array, "*L 2"], *, blur: Array | float = 1.0
) -> Float[Array, "*L H W"]:
    """Translates each image by its own subpixel shift, with edge padding.

    Args:
        images: The images.
        shifts: The translation of each image down and to the right, in pixels.
        blur: The radius of the triangular interpolation kernel, in pixels. 1 is bilinear.
    """

    def make_shift_matrix(size: int, shift: Array) -> Array:
        sources = jnp.clip(jnp.arange(size) - shift[..., None], 0, size - 1)
        weights = jnp.maximum(1 - jnp.abs(sources[..., None] - jnp.arange(size)) / blur, 0)
        return weights / weights.sum(axis=-1, keepdims=True)

    vertical, horizontal = map(
        make_shift_matrix, images.shape[-2:], jnp.unstack(shifts, axis=-1), strict=True
    )
    return vertical @ images @ horizontal.mT
