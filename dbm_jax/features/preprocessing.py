"""Preprocessing of mouth crops: contrast normalisation, stabilisation and mirror correction.

Contrast is normalised in each frame separately, so the illumination may change within a clip.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from dbm_jax.batch import Stream
from dbm_jax.features.geometry import translate_images
from dbm_jax.features.temporal import smooth_gaussian
from dbm_jax.stage import Params, Stage

_BLACK_LEVEL = 4.0
"""Grey levels added to the local mean. Detail on a darker background is mostly noise."""

_CONTRAST_FLOOR = 0.02
"""The RMS contrast below which an image counts as blank, and is not amplified."""

_ILLUMINATION_SIGMA = 3.0
"""The standard deviation of the local mean that is divided out, in half-resolution pixels."""

_DARKNESS_SIGMA = 4.0
"""That of the local mean against which `Stabilize` measures darkness: 1/4 of a mouth's width."""

_MEAN_SHIFT_STEP_COUNT = 4

_MIRRORED_THRESHOLD = -0.25
"""The correlation with the asymmetry template below which `Unmirror` flips a clip."""


def downsample_by_two(images: Shaped[Array, "*L H W"]) -> Float[Array, "*L h w"]:
    """Halves the height and width of `images` by 2x2 average pooling."""
    height, width = (size // 2 * 2 for size in images.shape[-2:])
    corners = (
        images[..., y:height:2, x:width:2].astype(jnp.float32) for y in (0, 1) for x in (0, 1)
    )
    return jnp.divide(sum(corners), 4)


def make_blur_matrix(size: int, sigma: float) -> Float[np.ndarray, "size size"]:
    """Returns the matrix of a 1-D Gaussian blur of `sigma` pixels. Each row sums to one."""
    weights = np.exp(-0.5 * ((np.arange(size)[:, None] - np.arange(size)) / sigma) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def compute_local_contrast(
    images: Float[Array, "*L H W"], sigma: float = _ILLUMINATION_SIGMA
) -> Float[Array, "*L H W"]:
    """Returns the Weber contrast `(x - m) / m` of each pixel `x` against its local mean `m`.

    Illumination that varies slowly over the face, such as a lamp to one side, cancels in the ratio.

    Args:
        images: Grey levels in [0, 255].
        sigma: The standard deviation of the Gaussian window of the local mean, in pixels.
    """
    row_blur, column_blur = (make_blur_matrix(size, sigma) for size in images.shape[-2:])
    local_mean = jnp.einsum(
        "yh,...hw,xw->...yx", row_blur, images, column_blur, precision="highest"
    )
    return (images - local_mean) / (local_mean + _BLACK_LEVEL)


def normalize_contrast(images: Float[Array, "*L H W"]) -> Float[Array, "*L H W"]:
    """Returns the local contrast of half-resolution `images`, each scaled to unit mean square."""
    contrast = compute_local_contrast(images)
    power = jnp.mean(contrast**2, axis=(-2, -1), keepdims=True)
    return contrast * jax.lax.rsqrt(power + _CONTRAST_FLOOR**2)


@dataclasses.dataclass(frozen=True)
class Stabilize(Stage):
    """Translates each frame so that the dark line or opening between the lips is at its centre.

    Mean shift (Comaniciu and Meer 2002) moves a Gaussian window from the centre of the frame to a
    mode of the darkness. The mode need not be the true centre of the mouth: it only has to move
    with the mouth, and be the same point of it in every recording.

    Attributes:
        window_sigma: The vertical and horizontal standard deviations of the window, in pixels.
        smoothing_seconds: The standard deviation of the temporal smoothing of the mode.
    """

    costly: ClassVar[bool] = True
    per_take: ClassVar[bool] = True
    window_sigma: tuple[float, float] = (11.0, 24.0)
    smoothing_seconds: float = 0.06

    @property
    def looks_nearby(self) -> bool:
        return True

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        contrast = compute_local_contrast(downsample_by_two(video.values), _DARKNESS_SIGMA)
        modes = video.holding(self._find_modes(jnp.maximum(-contrast, 0)))
        offsets = smooth_gaussian(modes, self.smoothing_seconds).values
        translated = translate_images(video.values.astype(jnp.float32), -offsets)
        return video.holding(jnp.round(translated).astype(jnp.uint8))

    def _find_modes(self, darkness: Float[Array, "B T h w"]) -> Float[Array, "B T 2"]:
        """Returns each frame's mode as (y, x) from the centre, in full-resolution pixels."""
        ys, xs = (2 * jnp.arange(size) - (size - 1) for size in darkness.shape[2:])
        y = x = jnp.zeros((*darkness.shape[:2], 1))
        for _ in range(_MEAN_SHIFT_STEP_COUNT):
            row_weights = jnp.exp(-0.5 * ((ys - y) / self.window_sigma[0]) ** 2)
            column_weights = jnp.exp(-0.5 * ((xs - x) / self.window_sigma[1]) ** 2)
            weights = darkness * row_weights[..., None] * column_weights[..., None, :]
            total = weights.sum(axis=(2, 3))[..., None] + 1e-3
            y = jnp.sum(weights.sum(axis=3) * ys, axis=-1, keepdims=True) / total
            x = jnp.sum(weights.sum(axis=2) * xs, axis=-1, keepdims=True) / total
        return jnp.concatenate([y, x], axis=-1)


@dataclasses.dataclass(frozen=True)
class Unmirror(Stage):
    """Flips a clip horizontally if its asymmetry is anticorrelated with `params["template"]`.

    The asymmetry is the part of the mean frame that a flip negates, at unit norm. Only models in
    format 1 contain this stage; later ones are invariant to mirroring.
    """

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        mean_frame = Stream(video.values[:, ::8], (video.lengths + 7) // 8, video.rate / 8).mean()
        asymmetry = mean_frame - mean_frame[..., ::-1]
        asymmetry /= jnp.linalg.norm(asymmetry, axis=(1, 2), keepdims=True) + 1e-6
        correlation = jnp.sum(asymmetry * params["template"], axis=(1, 2))
        is_mirrored = correlation[:, None, None, None] < _MIRRORED_THRESHOLD
        return video.holding(jnp.where(is_mirrored, video.values[..., ::-1], video.values))
