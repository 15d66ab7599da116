"""Gradient-based training: the train state, the train step and the learning-rate schedule."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dbm_jax.batch import Batch
from dbm_jax.errors import InputError
from dbm_jax.precision import check_matmul_dtype
from dbm_jax.prng import sample_uniform
from dbm_jax.stage import Divisible, Info, Learner, Params, Plan, Schedule

type Scalar = Float[Array, ""]

_WARMUP_PERCENT = 5

_EARLY_STOP_DECAY_FRACTION = 0.1
"""The fraction of the planned steps over which early stopping decays the learning rate to zero."""

_STEPS_PER_BATCH = 16
"""The number of minibatches of shuffled frames that one compiled update scans over."""


class Duration(NamedTuple):
    """The planned length of training. Its fields are arrays, so a new length does not recompile.

    Attributes:
        step_count: The number of optimizer steps.
        batch_count: The number of calls of `Learner.update`.
        stop_fraction: The fraction of the plan at which training stops early, or infinity.
    """

    step_count: Scalar
    batch_count: Scalar
    stop_fraction: Scalar


class TrainState(NamedTuple):
    """The state of a `GradientLearner`.

    Attributes:
        params: The pytree that the optimizer updates.
        buffers: A pytree that is updated without gradients, such as persistent Gibbs chains.
    """

    params: Any
    optimizer_state: optax.OptState
    buffers: Any
    duration: Duration


class Frames(NamedTuple):
    """A minibatch of shuffled frames. A missing stream is NaN, and a missing label `NO_LABEL`."""

    streams: tuple[Float[Array, "N _"], ...]
    labels: Int[Array, " N"] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class GradientLearner[Minibatch](Learner):
    """A stage that minimizes a loss with an optax optimizer, by default on batches of whole clips.

    A subclass defines `init_params`, `compute_loss` and `apply`.

    Attributes:
        passes: The number of epochs.
        learning_rate: The peak of the learning-rate schedule.
    """

    passes: int = 20
    learning_rate: float = 3e-3

    def __post_init__(self) -> None:
        if self.passes < 1:
            raise InputError(f"{type(self).__name__}: passes must be positive, got {self.passes}")

    @abc.abstractmethod
    def init_params(self, key: PRNGKeyArray, sample: Minibatch, start: Params) -> Any:
        """Returns the initial parameters, given sample data and any warm-start parameters."""

    @abc.abstractmethod
    def compute_loss(self, params: Any, key: PRNGKeyArray, batch: Minibatch) -> tuple[Scalar, Info]:
        """Returns the training loss of one minibatch, and the metrics to log."""

    def compute_validation_loss(self, params: Any, key: PRNGKeyArray, batch: Minibatch) -> Scalar:
        """Returns the positive loss that early stopping monitors on held-out data."""
        return self.compute_loss(params, key, batch)[0]

    def init_buffers(self, key: PRNGKeyArray, params: Any) -> Any:
        """Returns the initial `TrainState.buffers`."""
        return {}

    def build_optimizer(self, duration: Duration) -> optax.GradientTransformation:
        """Returns the optimizer: by default Adam with `build_cosine_schedule`."""
        return optax.adam(build_cosine_schedule(self.learning_rate, duration))

    def train_step(
        self, key: PRNGKeyArray, state: TrainState, batch: Minibatch
    ) -> tuple[TrainState, Info]:
        """Takes one optimizer step on a minibatch, and returns the new state and the metrics."""
        gradients, metrics = jax.grad(self.compute_loss, has_aux=True)(state.params, key, batch)
        params, optimizer_state = apply_gradients(
            self.build_optimizer(state.duration), state.params, state.optimizer_state, gradients
        )
        return state._replace(params=params, optimizer_state=optimizer_state), metrics

    def prepare_batch(self, key: PRNGKeyArray, batch: Batch) -> tuple[Any, int]:
        """Returns all of a batch as one minibatch, and the number of steps `update` takes on it."""
        return batch, 1

    @property
    def schedule(self) -> Schedule:
        return Schedule(passes=self.passes, shuffle=True)

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> TrainState:
        return self._init_state(key, batch, start, plan)

    @functools.partial(jax.jit, static_argnums=0)
    def _init_state(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> TrainState:
        sample, steps_per_batch = self.prepare_batch(key, batch)
        lengths = plan.updates * steps_per_batch, plan.updates, jnp.inf
        duration, params = (
            Duration(*map(jnp.float32, lengths)),
            self.init_params(key, sample, start),
        )
        optimizer_state = self.build_optimizer(duration).init(params)
        return TrainState(params, optimizer_state, self.init_buffers(key, params), duration)

    def update(self, key: PRNGKeyArray, state: TrainState, batch: Batch) -> tuple[TrainState, Info]:
        return self.train_step(key, state, self.prepare_batch(key, batch)[0])

    def measure(self, key: PRNGKeyArray, state: TrainState, batch: Batch) -> Scalar:
        return self.compute_validation_loss(state.params, key, self.prepare_batch(key, batch)[0])

    def wind_down(self, state: TrainState, plan: Plan) -> TrainState:
        stop_fraction = plan.updates / state.duration.batch_count
        return state._replace(duration=state.duration._replace(stop_fraction=stop_fraction))

    def divisible(self, state: TrainState) -> Divisible:
        return Divisible(weights=(state.params, state.optimizer_state))

    def finish(self, state: TrainState) -> Params:
        return state.params


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrameLearner(GradientLearner[Frames]):
    """A `GradientLearner` whose minibatches are frames shuffled across clips.

    Attributes:
        updates: If nonzero, the maximum number of steps. Training stops earlier after `passes`
            epochs, or when the validation loss stops decreasing.
        batch: The number of frames in a minibatch.
        products: The operand dtype of matrix products in training, "float32" or "bfloat16".
            Accumulators and parameters are always float32.
    """

    passes: int = 2
    learning_rate: float = 1e-3
    updates: int = 0
    batch: int = 128
    products: str = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_matmul_dtype(self.products)
        if self.batch < 1:
            raise InputError(f"{type(self).__name__}: batch must be positive, got {self.batch}")

    def select_frames(self, key: PRNGKeyArray, batch: Batch) -> Frames:
        """Returns the frames to train on, with leading axes (minibatch size, step count)."""
        labels = None if batch.labels is None else batch.labels.values
        return Frames(tuple(stream.values for stream in batch.streams), labels)

    def prepare_batch(self, key: PRNGKeyArray, batch: Batch) -> tuple[Frames, int]:
        frames = self.select_frames(key, batch)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), frames), frames.streams[0].shape[1]

    @property
    def schedule(self) -> Schedule:
        return Schedule(
            self.passes,
            shuffle=True,
            frames=self.batch,
            steps=_STEPS_PER_BATCH,
            updates=math.ceil(self.updates / _STEPS_PER_BATCH),
        )

    def update(self, key: PRNGKeyArray, state: TrainState, batch: Batch) -> tuple[TrainState, Info]:
        selection_key, key = jax.random.split(key)
        frames = jax.tree.map(lambda x: x.swapaxes(0, 1), self.select_frames(selection_key, batch))
        return scan_steps(key, self.train_step, state, frames)


def apply_gradients(
    optimizer: optax.GradientTransformation,
    params: Any,
    optimizer_state: optax.OptState,
    gradients: Any,
) -> tuple[Any, optax.OptState]:
    """Returns the parameters and the optimizer state after one step of `optimizer`."""
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return optax.apply_updates(params, updates), optimizer_state


def scan_steps[State, Minibatch, Metrics](
    key: PRNGKeyArray,
    train_step: Callable[[PRNGKeyArray, State, Minibatch], tuple[State, Metrics]],
    state: State,
    minibatches: Minibatch,
) -> tuple[State, Metrics]:
    """Runs `train_step` along the leading axis of `minibatches`, with a new key for each step.

    Returns:
        The final state, and the mean of each metric over the steps.
    """
    keys = jax.random.split(key, len(jax.tree.leaves(minibatches)[0]))
    state, metrics = jax.lax.scan(
        lambda state, inputs: train_step(inputs[0], state, inputs[1]), state, (keys, minibatches)
    )
    return state, jax.tree.map(jnp.mean, metrics)


def build_cosine_schedule(peak_rate: float, duration: Duration) -> optax.Schedule:
    """Returns a cosine decay from `peak_rate` to zero, capped by a linear warmup.

    With a finite `duration.stop_fraction`, the rate also decays linearly to zero at that point.
    Optax schedules have a static length, so these are evaluated at the percentage of steps taken.
    """
    warmup = optax.linear_schedule(0.0, peak_rate, _WARMUP_PERCENT)
    decay = optax.cosine_decay_schedule(peak_rate, 100)

    def compute_rate(step: jax.typing.ArrayLike) -> Array:
        percent = 100 * (step + 1) / (duration.step_count + 1)
        remaining = (duration.stop_fraction - percent / 100) / _EARLY_STOP_DECAY_FRACTION
        return jnp.clip(remaining, 0, 1) * jnp.minimum(warmup(percent), decay(percent))

    return compute_rate


def compute_masked_mse(predictions: Float[Array, "N D"], targets: Float[Array, "N D"]) -> Scalar:
    """Returns the mean squared error, in which a NaN target counts as zero error."""
    return jnp.square(jnp.where(jnp.isnan(targets), 0, predictions - targets)).mean()


def apply_dropout(key: PRNGKeyArray, values: Float[Array, "N D"], rate: float) -> Array:
    """Zeroes each of `values` with probability `rate`, and scales the rest by 1 / (1 - rate)."""
    return values * (sample_uniform(key, values.shape) >= rate) / (1 - rate)
