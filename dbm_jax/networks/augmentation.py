"""Data augmentation for mouth crops: segment sampling, and changes of pose, lighting and camera."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from dbm_jax import prng
from dbm_jax.batch import Stream
from dbm_jax.features import geometry, preprocessing
from dbm_jax.stage import Params, Stage

type Video = Float[Array, "T H W"]

_SEGMENT_FRAME_COUNT = 24
_SILENCE_SAMPLING_WEIGHT = 0.08
"""The weight of a silent frame as a segment's centre, relative to a speech frame."""

# Magnitudes at a strength of 1. Distances are in half-resolution pixels, and scales are logarithms.
_SHIFT_STD, _SCALE_STD, _ASPECT_STD = 1.0, 0.1, 0.12
_ROTATION_STD, _SHEAR_STD, _ELASTIC_STD = 0.06, 0.04, 0.55
_GAMMA_STD, _DRIFT_STD, _JITTER_STD = 0.35, 0.12, 0.15
_MAX_LOG_SPEED, _MAX_STRETCH, _MAX_BLUR, _MAX_NOISE = 0.35, 0.55, 2.0, 0.05
_ELASTIC_GRID = 4, 5
_MAX_TEXTURE_STD_BY_GRID = {(3, 4): 0.15, (8, 7): 0.07, (16, 20): 0.05}
"""Multiplicative noise from coarse to fine: illumination, shadows and hair, and skin texture."""

_LOW_LIGHT_PROBABILITY, _MAX_LOW_LIGHT_NOISE, _MAX_EXPOSURE_FRAMES = 0.08, 0.15, 3.0


class Segments(NamedTuple):
    """One speed-perturbed segment from each clip of a batch.

    Attributes:
        frames: Half-resolution frames, with one context frame at each end.
        mask: True for the frames that are inside the clip.
        output_times: The time in the clip of each network output, in seconds.
    """

    frames: Float[Array, "B T+2 H W"]
    mask: Bool[Array, "B T"]
    output_times: Float[Array, "B N"]

    def augment(self, key: PRNGKeyArray, shape: tuple[int, ...], strength: float) -> Array:
        """Applies `augment_frames` to each segment with an independent key."""
        keys = jax.random.split(key, len(self.mask))
        return jax.vmap(lambda k, x: augment_frames(k, x, shape, strength))(keys, self.frames)

    def gather_targets(self, stream: Stream) -> tuple[Array, Bool[Array, "B N"]]:
        """Returns the value of `stream` at each output time, and a mask of the valid ones."""
        indices = (self.output_times * stream.rate).astype(jnp.int32)
        values = jax.vmap(lambda clip, index: clip[index])(stream.values, indices)
        return values, indices < stream.lengths[:, None]


def sample_segments(
    key: PRNGKeyArray, video: Stream, is_speech: Stream, strength: float, outputs_per_frame: int
) -> Segments:
    """Samples a segment of each clip at a random speed, usually centred where `is_speech`."""
    output_count = outputs_per_frame * _SEGMENT_FRAME_COUNT

    def sample_segment(key: PRNGKeyArray, clip: Stream, weights: Array) -> Segments:
        frame_key, phase_key, speed_key = jax.random.split(key, 3)
        centre = jax.random.categorical(frame_key, jnp.log(weights + 1e-9))
        centre += jax.random.uniform(phase_key)
        speed = jnp.exp(strength * _MAX_LOG_SPEED * jax.random.uniform(speed_key, minval=-1))
        span = speed * _SEGMENT_FRAME_COUNT
        start = centre * clip.rate / is_speech.rate - span / 2
        start = jnp.clip(start, 0, jnp.maximum(clip.lengths - span, 0))
        positions = start + speed * (jnp.arange(-1, _SEGMENT_FRAME_COUNT + 1) + 0.5)
        output_positions = start + speed * ((jnp.arange(output_count) + 0.5) / outputs_per_frame)
        frames = preprocessing.downsample_by_two(_interpolate_frames(clip, positions - 0.5))
        return Segments(frames, positions[1:-1] < clip.lengths, output_positions / clip.rate)

    weights = jnp.where(is_speech.values, 1.0, _SILENCE_SAMPLING_WEIGHT) * is_speech.mask
    return jax.vmap(sample_segment)(jax.random.split(key, len(weights)), video, weights)


@dataclasses.dataclass(frozen=True)
class Augment(Stage):
    """Applies `augment_frames` to whole clips. The parameter `seed` selects the transform."""

    costly: ClassVar[bool] = True
    per_take: ClassVar[bool] = True
    strength: float = 1.0

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,), key = streams, prng.derive_splitmix_key(jax.random.key(params["seed"]))
        clips = video.at(jnp.arange(video.values.shape[1])).astype(jnp.float32)
        clips = jax.vmap(lambda x: augment_frames(key, x, x.shape[1:], self.strength))(clips)
        return video.holding(jnp.clip(clips, 0, 255).astype(jnp.uint8))


def augment_frames(
    key: PRNGKeyArray, frames: Video, shape: tuple[int, ...], strength: float
) -> Float[Array, "T h w"]:
    """Crops the centre of `frames` to `shape`, with random geometry, lighting and camera noise.

    `strength` scales every perturbation except the horizontal flip, which has probability 0.5.
    """
    geometry_key, lighting_key, camera_key = jax.random.split(key, 3)
    coordinates = _sample_coordinates(geometry_key, frames.shape[1:], shape, strength)
    frames = _perturb_lighting(
        lighting_key, geometry.sample_bilinear(frames, *coordinates), strength
    )
    return _add_camera_noise(camera_key, frames, strength)


def simulate_low_light(key: PRNGKeyArray, frames: Video) -> Video:
    """With a small probability, lowers the frame rate and adds motion blur and sensor noise."""
    selection_key, magnitude_key, noise_key = jax.random.split(key, 3)
    slowdown, phase, noise_level = jax.random.uniform(magnitude_key, (3,))
    period, times = 1 + (_MAX_EXPOSURE_FRAMES - 1) * jnp.sqrt(slowdown), jnp.arange(len(frames))
    exposure_indices = jnp.floor(times / period + phase)
    centres = (exposure_indices + 0.5 - phase) * period - 0.5
    blurred = jnp.tensordot(jax.nn.softmax(-jnp.square(times - centres[:, None])), frames, 1)
    noise = jax.random.uniform(noise_key, frames.shape, minval=-1)[exposure_indices.astype(int)]
    degraded = jnp.maximum(blurred + _MAX_LOW_LIGHT_NOISE * noise_level * frames.mean() * noise, 0)
    return jnp.where(jax.random.bernoulli(selection_key, _LOW_LIGHT_PROBABILITY), degraded, frames)


def _interpolate_frames(clip: Stream, positions: Float[Array, " T"]) -> Video:
    index = jnp.floor(positions).astype(jnp.int32)
    before, after = (clip.values[jnp.clip(i, 0, clip.lengths - 1)] for i in (index, index + 1))
    fraction = (positions - index)[:, None, None]
    return (1 - fraction) * before + fraction * after


def _sample_coordinates(
    key: PRNGKeyArray, source_shape: tuple[int, ...], shape: tuple[int, ...], strength: float
) -> tuple[Array, Array]:
    """Returns each output pixel's source row and column under a random affine and elastic warp."""
    affine_key, flip_key, stretch_key, elastic_key = jax.random.split(key, 4)
    dy, dx, scale, aspect, rotation, shear = strength * jax.random.normal(affine_key, (6,))
    stretch = (
        strength * _MAX_STRETCH * jax.random.uniform(stretch_key)
    )  # Mouth-only clips are wide.
    y = jnp.arange(shape[0])[:, None] - (shape[0] - 1) / 2 - _SHIFT_STD * dy
    x = jnp.arange(shape[1]) - (shape[1] - 1) / 2 - _SHIFT_STD * dx
    y *= jnp.exp(_SCALE_STD * scale + _ASPECT_STD * aspect - stretch)
    x *= jnp.exp(_SCALE_STD * scale + stretch / 4) * jax.random.rademacher(flip_key, ())
    elastic = (
        strength * _ELASTIC_STD * _sample_smooth_noise(elastic_key, (2, *_ELASTIC_GRID), shape)
    )
    rows = y + _ROTATION_STD * rotation * x + elastic[0]
    columns = x - (_ROTATION_STD * rotation + _SHEAR_STD * shear) * y + elastic[1]
    return rows + (source_shape[0] - 1) / 2, columns + (source_shape[1] - 1) / 2


def _perturb_lighting(key: PRNGKeyArray, frames: Video, strength: float) -> Video:
    """Applies a random gamma and multiplicative textures that are constant over time."""
    textures = _MAX_TEXTURE_STD_BY_GRID.items()
    gamma_key, level_key, *texture_keys = jax.random.split(key, 2 + len(textures))
    gamma = jnp.exp(strength * _GAMMA_STD * jax.random.normal(gamma_key))
    levels = strength * jax.random.uniform(level_key, (len(textures),))
    log_gain = sum(
        level * max_std * _sample_smooth_noise(texture_key, grid, frames.shape[1:])
        for level, texture_key, (grid, max_std) in zip(levels, texture_keys, textures, strict=True)
    )
    mean = frames.mean() + 1
    return mean * jnp.exp(gamma * jnp.log((frames + 1) / mean) + log_gain)


def _add_camera_noise(key: PRNGKeyArray, frames: Video, strength: float) -> Video:
    """Adds drift, jitter, blur and pixel noise. Blur and noise are skewed toward zero."""
    motion_key, shift_key, level_key, noise_key = jax.random.split(key, 4)
    drift_level, jitter_level = strength * jax.random.normal(motion_key, (2,))
    steps, jitter = jax.random.normal(shift_key, (2, len(frames), 2))
    drift = steps.cumsum(axis=0)
    drift -= drift.mean(axis=0)
    shifts = _DRIFT_STD * drift_level * drift + _JITTER_STD * jitter_level * jitter
    blur_level, noise_level = strength * jax.random.uniform(level_key, (2,)) ** jnp.array([3, 2])
    frames = geometry.translate_images(frames, shifts, blur=1 + _MAX_BLUR * blur_level)
    noise = jax.random.uniform(noise_key, frames.shape, minval=-1)
    return jnp.maximum(frames + _MAX_NOISE * noise_level * frames.mean() * noise, 0)


def _sample_smooth_noise(key: PRNGKeyArray, grid: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Samples Gaussian noise on a coarse `grid`, and upsamples it to `shape` at unit variance."""

    def build_upsampler(input_size: int, output_size: int) -> np.ndarray:
        positions = np.linspace(0, input_size - 1, output_size)
        weights = np.exp(-np.square(positions[:, None] - np.arange(input_size)))
        return weights / np.linalg.norm(weights, axis=1, keepdims=True)

    vertical, horizontal = map(build_upsampler, grid[-2:], shape, strict=True)
    return jnp.einsum("yh,...hw,xw->...yx", vertical, jax.random.normal(key, grid), horizontal)
