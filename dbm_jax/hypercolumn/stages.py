"""The stages of the Hypercolumn Model: a retina, and the SOM layers that are stacked on it.

Streams hold images of shape `[B, T, H, W, K]`. A layer's output is an image too, with one pixel per
column and one channel per grid axis. One stage therefore implements the paper's lower maps, its
upper maps (a field of one pixel) and its output map (a field of the whole image).
"""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dbm_jax.batch import Batch, Stream
from dbm_jax.errors import InputError
from dbm_jax.hypercolumn import columns, som
from dbm_jax.hypercolumn.columns import Codebooks, Images, Layout, Patches
from dbm_jax.stage import Info, Learner, Params, Plan, Schedule, Stage

_NOISE_FLOOR = 0.5
"""In grey levels. Contrast normalization does not amplify a static clip, which varies less."""

_MIN_TEMPERATURE = 1e-6
"""Keeps soft coordinates finite for a column whose training error is zero."""

_ONLINE_BATCH_SIZE = 32
"""The number of rows in a batch of shuffled frames, which the online algorithm visits in turn."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Retina(Stage):
    """Downsamples each frame, subtracts the clip's mean frame, and normalizes the contrast.

    Frames of any size are centre-cropped or padded with zeros. The mouth is not aligned.

    Attributes:
        size: The output height and width.
        pitch: The downsampling factor: input pixels per output pixel, along each axis.
        memory: If nonzero, the mean is a moving average over this many frames on each side, which
            also removes slow head motion.
    """

    costly: ClassVar[bool] = True

    size: tuple[int, ...]
    pitch: float
    memory: int = 0

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        chex.assert_rank(video.values, 4)
        resize_y, resize_x = map(
            self._build_resizer, video.values.shape[2:], self.size, strict=True
        )
        images = jnp.einsum(
            "yh,bthw,xw->btyx", resize_y, video.values, resize_x, precision="highest"
        )
        residual = images - self._compute_mean(video.holding(images))
        valid_area = jnp.outer(resize_y.sum(1), resize_x.sum(1)).sum()
        power = video.holding((residual**2).sum((2, 3)) / valid_area).mean()
        contrast = jnp.sqrt(power + _NOISE_FLOOR**2)
        return video.holding((residual / contrast[:, None, None, None])[..., None])

    def _compute_mean(self, images: Stream) -> Float[Array, "B #T H W"]:
        if not self.memory:
            return images.mean()[:, None]
        times, offsets = jnp.arange(images.values.shape[1]), range(-self.memory, self.memory + 1)
        return jnp.divide(sum(images.at(times + offset) for offset in offsets), len(offsets))

    def _build_resizer(self, input_size: int, output_size: int) -> Array:
        """Returns the matrix that resamples one axis from `input_size` to `output_size`."""
        scale, offset = jnp.array([[1 / self.pitch], [(output_size - input_size / self.pitch) / 2]])
        return jax.image.scale_and_translate(
            jnp.eye(input_size), (output_size, input_size), [0], scale, offset, "linear"
        )


@dataclasses.dataclass(frozen=True)
class Flatten(Stage):
    """Flattens each frame to a vector."""

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        return stream.holding(stream.values.reshape(*stream.values.shape[:2], -1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SomLayer(Learner):
    """A grid of columns, each of which encodes its window as coordinates on its own SOM.

    Its parameters are "codebooks" and "errors", each column's mean squared error in training.

    Attributes:
        shape: The number of units along each axis of a map.
        field: As in `Layout`, like `stride` and `shifts`. If empty, one column covers the image.
        softness: If zero, the output is the best matching unit's coordinates. Otherwise it is a
            softmax average, at a temperature of `softness` times the column's mean squared error.
        start: The codebook initialization, "pca" or "random".
        follow: Whether a column trains on its best shift, rather than on the central shift.
        sigmas: The initial and the final neighbourhood width `σ` of Eq. 3.
        passes: The number of epochs.
    """

    shape: tuple[int, ...] = (8, 8)
    field: tuple[int, ...] = ()
    stride: tuple[int, ...] = (1, 1)
    shifts: tuple[int, ...] = (1, 1)
    softness: float = 0.0
    start: str = "pca"
    follow: bool = False
    sigmas: tuple[float, ...] = (1.5, 0.5)
    passes: int = 8

    def __post_init__(self) -> None:
        self._check_setting("start", self.start in ("pca", "random"), "pca or random")
        self._check_setting("passes", self.passes > 0, "at least 1")
        self._check_setting("shape", min(self.shape, default=0) > 0, "one or more positive sizes")
        pairs = {"field": self.field or (1, 1), "stride": self.stride, "shifts": self.shifts}
        for name, pair in (pairs | {"sigmas": self.sigmas}).items():
            self._check_setting(name, len(pair) == 2 and min(pair) > 0, "two positive numbers")

    def _check_setting(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            value = getattr(self, name)
            raise InputError(f"hypercolumn settings: {name} must be {expected}, got {value!r}")

    def finish(self, state: BatchState | OnlineState) -> Params:
        return {"codebooks": state.codebooks, "errors": state.errors}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        images = _merge_batch_and_time(stream)
        layout = self._get_layout(images)
        distances = columns.compute_distances(params["codebooks"], images, layout)
        temperatures = (
            self.softness * params["errors"] + _MIN_TEMPERATURE if self.softness else None
        )
        coordinates = columns.compute_coordinates(distances, som.grid(self.shape), temperatures)
        output_size = map(len, layout.get_window_origins(images.shape[1:3]))
        return stream.holding(coordinates.reshape(*stream.values.shape[:2], *output_size, -1))

    def _get_layout(self, images: Images) -> Layout:
        return Layout(self.field or images.shape[1:3], self.stride, self.shifts)

    def _init_codebooks(self, key: PRNGKeyArray, batch: Batch) -> Codebooks:
        (stream,) = batch.streams
        images = np.asarray(stream.values)[np.asarray(stream.mask)]
        extract_patches = jax.jit(columns.extract_central_patches, static_argnums=1)
        patches = extract_patches(images, self._get_layout(images))
        init = som.pca_start if self.start == "pca" else functools.partial(som.random_start, key)
        return jax.jit(jax.vmap(init, (0, None)))(patches, som.grid(self.shape))

    def _extract_patches(self, codebooks: Codebooks, images: Images) -> Patches:
        if self.follow:
            return columns.extract_best_patches(codebooks, images, self._get_layout(images))
        return columns.extract_central_patches(images, self._get_layout(images))


class BatchState(NamedTuple):
    """The codebooks, this epoch's statistics, and each column's mean squared error in the last."""

    codebooks: Codebooks
    statistics: som.SufficientStatistics
    errors: Float[Array, " C"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchSomLayer(SomLayer):
    """A `SomLayer` trained by the batch algorithm, which updates every unit once per epoch."""

    @property
    def schedule(self) -> Schedule:
        return Schedule(passes=self.passes, shuffle=True)

    @property
    def fine_tunable(self) -> bool:
        """False, because the winning unit is not a differentiable function of the codebook."""
        return False

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> BatchState:
        codebooks = self._init_codebooks(key, batch)
        return BatchState(codebooks, _init_statistics(codebooks), jnp.zeros(len(codebooks)))

    def update(self, key: PRNGKeyArray, state: BatchState, batch: Batch) -> tuple[BatchState, Info]:
        (stream,) = batch.streams
        patches = self._extract_patches(state.codebooks, _merge_batch_and_time(stream))
        weights = stream.mask.ravel().astype(jnp.float32)
        increment = jax.vmap(som.compute_statistics, (0, 0, None))(
            state.codebooks, patches, weights
        )
        metrics = {"squared error": increment.squared_error.mean() / jnp.maximum(weights.sum(), 1)}
        return state._replace(
            statistics=jax.tree.map(jnp.add, state.statistics, increment)
        ), metrics

    def revise(self, state: BatchState, index: int) -> BatchState:
        initial, final = self.sigmas
        sigma = np.geomspace(final, initial, self.passes)[::-1][index]  # One epoch uses `final`.
        codebooks = _update_codebooks(
            state.codebooks, som.grid(self.shape), state.statistics, sigma
        )
        errors = state.statistics.squared_error / state.statistics.counts.sum(1)
        return BatchState(codebooks, _init_statistics(codebooks), errors)


class OnlineState(NamedTuple):
    """The codebooks, each column's latest mean squared error, and the step and total step count."""

    codebooks: Codebooks
    errors: Float[Array, " C"]
    step: Int[Array, ""]
    step_count: Int[Array, ""]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineSomLayer(SomLayer):
    """A `SomLayer` trained by the paper's online algorithm, one shuffled frame at a time.

    Attributes:
        rates: The initial and the final learning rate `α` of Eq. 3.
    """

    rates: tuple[float, ...] = (0.3, 0.01)

    @property
    def schedule(self) -> Schedule:
        return Schedule(passes=self.passes, frames=_ONLINE_BATCH_SIZE)

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> OnlineState:
        codebooks = self._init_codebooks(key, batch)
        errors = jnp.zeros(len(codebooks))
        return OnlineState(codebooks, errors, jnp.int32(0), jnp.int32(plan.updates))

    def update(
        self, key: PRNGKeyArray, state: OnlineState, batch: Batch
    ) -> tuple[OnlineState, Info]:
        images, grid = _merge_batch_and_time(batch.streams[0]), som.grid(self.shape)

        def train_on_frame(codebooks: Codebooks, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
            image, progress = inputs
            rate = som.exponential_decay(self.rates, progress)
            sigma = som.exponential_decay(self.sigmas, progress)
            step = functools.partial(som.online_step, rate=rate, sigma=sigma)
            patches = self._extract_patches(codebooks, image[None])[:, 0]
            return jax.vmap(step, (0, None, 0))(codebooks, grid, patches)

        progress = (state.step + jnp.arange(len(images)) / len(images)) / state.step_count
        codebooks, errors = jax.lax.scan(train_on_frame, state.codebooks, (images, progress))
        state = OnlineState(codebooks, errors.mean(0), state.step + 1, state.step_count)
        return state, {"squared error": errors.mean()}


def _merge_batch_and_time(stream: Stream) -> Images:
    chex.assert_rank(stream.values, 5)
    return stream.values.reshape(-1, *stream.values.shape[2:])


def _init_statistics(codebooks: Codebooks) -> som.SufficientStatistics:
    shapes = codebooks.shape[:2], codebooks.shape, len(codebooks)
    return som.SufficientStatistics._make(map(jnp.zeros, shapes))


_update_codebooks = jax.jit(jax.vmap(som.batch_step, (0, None, 0, None)))
