"""Operations along the time axis. Clips are padded by repeating their first and last frames."""

import dataclasses
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dbm_jax.batch import Stream
from dbm_jax.stage import Params, Stage


@dataclasses.dataclass(frozen=True)
class RemoveMean(Stage):
    """Subtracts each clip's mean frame, which holds most of the speaker and channel effects."""

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        return stream.holding(stream.values - stream.mean()[:, None])


@dataclasses.dataclass(frozen=True)
class UnitPower(Stage):
    """Scales each clip to unit mean square, to normalise the speaker's range of articulation."""

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        chex.assert_rank(stream.values, 3)
        power = stream.holding(jnp.mean(stream.values**2, axis=-1)).mean()
        return stream.holding(stream.values / jnp.sqrt(power + 1e-9)[:, None, None])


@dataclasses.dataclass(frozen=True)
class Splice(Stage):
    """Concatenates each frame with `context` frames on each side, `stride` frames apart."""

    context: int
    stride: int = 1

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        offsets = self.stride * np.arange(-self.context, self.context + 1)
        clip_count, frame_count = stream.values.shape[:2]
        windows = stream.at(jnp.ravel(jnp.arange(frame_count)[:, None] + offsets))
        return stream.holding(windows.reshape(clip_count, frame_count, -1))


@dataclasses.dataclass(frozen=True)
class Deltas(Stage):
    """Appends delta features: `d[t] = Σ_k k (x[t + k] - x[t - k]) / (2 Σ_k k²)`.

    Attributes:
        order: The highest derivative. 2 appends deltas and delta-deltas.
        width: The largest `k`, in frames.
    """

    order: int = 2
    width: int = 2

    def apply(self, params: Params, *streams: Stream) -> Stream:
        derivatives = list(streams)
        times, lags = jnp.arange(streams[0].values.shape[1]), range(1, self.width + 1)
        for _ in range(self.order):
            last = derivatives[-1]
            total = sum(lag * (last.at(times + lag) - last.at(times - lag)) for lag in lags)
            derivatives.append(last.holding(jnp.divide(total, 2 * sum(lag**2 for lag in lags))))
        return Concatenate().apply({}, *derivatives)


@dataclasses.dataclass(frozen=True)
class Resample(Stage):
    """Resamples to `rate` frames per second, by linear interpolation between frame centres."""

    rate: float

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        ratio = self.rate / stream.rate
        times = (jnp.arange(round(stream.values.shape[1] * ratio)) + 0.5) / ratio - 0.5
        indices = jnp.floor(times).astype(jnp.int32)
        fractions = jnp.expand_dims(times - indices, range(1, stream.values.ndim - 1))
        values = (1 - fractions) * stream.at(indices) + fractions * stream.at(indices + 1)
        return Stream(values, jnp.round(stream.lengths * ratio).astype(jnp.int32), self.rate)


@dataclasses.dataclass(frozen=True)
class Concatenate(Stage):
    """Concatenates streams along the feature axis, at the frame rate of the first."""

    def apply(self, params: Params, *streams: Stream) -> Stream:
        chex.assert_equal_shape([stream.lengths for stream in streams])
        chex.assert_equal_rank([stream.values for stream in streams])
        first, *others = streams
        values = [first.values, *(other.resample_like(first).values for other in others)]
        return first.holding(jnp.concatenate(values, axis=-1))


@dataclasses.dataclass(frozen=True)
class MotionMagnitude(Stage):
    """Computes the scalar `|x[t + 1] - x[t - 1]|`, averaged over `width` frames on each side."""

    width: int = 2

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        chex.assert_rank(stream.values, 3)
        times = jnp.arange(stream.values.shape[1])
        speed = jnp.linalg.norm(stream.at(times + 1) - stream.at(times - 1), axis=-1, keepdims=True)
        windows = Splice(self.width).apply({}, stream.holding(speed))
        return stream.holding(windows.values.mean(axis=-1, keepdims=True))


@dataclasses.dataclass(frozen=True)
class TruncateFeatures(Stage):
    """Keeps the first `count` features of each frame."""

    count: int

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        return stream.holding(stream.values[..., : self.count])


@dataclasses.dataclass(frozen=True)
class NormalizedDeltas(Stage):
    """Concatenates the features' time derivative and their deviation from the local mean.

    Each half is scaled to unit L2 norm. The output is therefore invariant to static appearance,
    such as a moustache, and to the amplitude of the speaker's articulation.

    Attributes:
        slope_seconds: The standard deviation of the Gaussian window of the derivative.
        mean_seconds: The standard deviation of the Gaussian window of the local mean.
    """

    slope_seconds: float = 0.028
    mean_seconds: float = 0.12

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        deltas = smooth_gaussian(stream, self.slope_seconds, derivative=True).values
        deviations = stream.values - smooth_gaussian(stream, self.mean_seconds).values
        return stream.holding(jnp.concatenate([l2_normalize(deltas), l2_normalize(deviations)], -1))


def smooth_gaussian(stream: Stream, sigma_seconds: float, *, derivative: bool = False) -> Stream:
    """Filters `stream` along time with a Gaussian kernel, truncated at three standard deviations.

    Args:
        stream: The values to filter.
        sigma_seconds: The standard deviation of the kernel.
        derivative: Whether to return the weighted least-squares slope per frame, not the mean.
    """
    sigma, frame_count = sigma_seconds * stream.rate, stream.values.shape[1]
    radius = math.ceil(3 * sigma)
    offsets = np.arange(-radius, radius + 1)
    kernel = np.exp(-0.5 * (offsets / sigma) ** 2)
    kernel = kernel * offsets / (kernel @ offsets**2) if derivative else kernel / kernel.sum()
    padded = stream.at(jnp.arange(-radius, frame_count + radius))
    terms = (weight * padded[:, i : i + frame_count] for i, weight in enumerate(kernel.tolist()))
    return stream.holding(sum(terms, jnp.zeros(())))


def l2_normalize(values: Float[Array, "*L D"]) -> Float[Array, "*L D"]:
    """Scales each vector along the last axis to unit L2 norm. A zero vector stays zero."""
    return values * jax.lax.rsqrt(jnp.sum(values**2, axis=-1, keepdims=True) + 1e-6)
