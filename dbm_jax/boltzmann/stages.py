"""Boltzmann machines as stages. Their parameters are the fields of a `Machine`."""

import abc
import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from dbm_jax.batch import Batch, Stream, map_frames
from dbm_jax.boltzmann.diagnostics import Health, check_health
from dbm_jax.boltzmann.distribution import NoiseRows, conditional
from dbm_jax.boltzmann.learning import (
    Rule,
    Training,
    build_pcd_optimizer,
    pcd_step,
    update_params,
)
from dbm_jax.boltzmann.machine import JOINT, Machine, Units, create
from dbm_jax.boltzmann.pretraining import cd_step, init_base_rates, propagate
from dbm_jax.boltzmann.sampling import gibbs_means, start_chains
from dbm_jax.boltzmann.variational import mean_field
from dbm_jax.errors import InputError
from dbm_jax.optimization import (
    Duration,
    FrameLearner,
    Frames,
    Scalar,
    TrainState,
    apply_dropout,
    build_cosine_schedule,
    compute_masked_mse,
)
from dbm_jax.precision import cast_matrices
from dbm_jax.stage import Divisible, Info, Params, Plan, Stage

_VALIDATION_TOLERANCE = 1e-3
"""The mean-field `tolerance` of the validation loss."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MachineLearner(FrameLearner):
    """Trains a Boltzmann machine, and runs `check_health` after each epoch.

    Attributes:
        visible: The name of the visible layer of each input stream.
    """

    visible: tuple[str, ...]

    @abc.abstractmethod
    def update_machine(
        self, key: PRNGKeyArray, training: Training, data: Units, rule: Rule
    ) -> tuple[Training, Info]:
        """Takes one step on a minibatch. It replaces the gradient of `compute_loss`."""

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> TrainState:
        state = super().init(key, batch, start, plan)
        state.params.check(self._name_streams(tuple(stream.values for stream in batch.streams)))
        return state

    def train_step(
        self, key: PRNGKeyArray, state: TrainState, batch: Frames
    ) -> tuple[TrainState, Info]:
        training = Training(state.params, state.optimizer_state, state.buffers)
        rule = Rule(self.build_optimizer(state.duration), products=self.products)
        training, metrics = self.update_machine(
            key, training, self._name_streams(batch.streams), rule
        )
        return TrainState(*training, state.duration), metrics

    def check(self, info: Info) -> None:
        if "spread" in info:  # Training by backpropagation draws no samples.
            check_health(Health(**info))

    def finish(self, state: TrainState) -> Params:
        return state.params._asdict()

    def _name_streams(self, values: tuple[Array, ...]) -> Units:
        return dict(zip(self.visible, values, strict=False))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rbm(_MachineLearner):
    """One RBM of greedy pretraining, trained by CD-1. Its output is the hidden units' means.

    Attributes:
        hidden: The name of the hidden layer.
        units: The number of hidden units.
        gaussian: Whether the visible layers are Gaussian rather than Bernoulli.
        doubled: The layers whose input is doubled: those in the middle of the final DBM.
    """

    hidden: str
    units: int
    gaussian: bool = False
    doubled: tuple[str, ...] = ()

    def init_params(self, key: PRNGKeyArray, sample: Frames, start: Params) -> Machine:
        data = self._name_streams(sample.streams)
        sizes = {name: [values.shape[1]] for name, values in data.items()}
        rbm = create(key, sizes, self.units, binary=() if self.gaussian else data, top=self.hidden)
        return init_base_rates(rbm, data)

    def update_machine(
        self, key: PRNGKeyArray, training: Training, data: Units, rule: Rule
    ) -> tuple[Training, Info]:
        offsets = training.machine.offsets
        row_mask = jnp.stack([_is_present(values) for values in data.values()]).all(0)
        data = {name: jnp.where(row_mask[:, None], data[name], offsets[name]) for name in data}
        training, health = cd_step(key, training, data, rule, doubled=self.doubled, usable=row_mask)
        return training, health._asdict()

    def compute_loss(self, rbm: Machine, key: PRNGKeyArray, batch: Frames) -> tuple[Scalar, Info]:
        """Returns the reconstruction error of the visible layers, for early stopping."""
        data = self._name_streams(batch.streams)
        filled = {name: jnp.where(jnp.isnan(x), rbm.offsets[name], x) for name, x in data.items()}
        reconstruction = propagate(rbm, propagate(rbm, filled, self.doubled), self.doubled)
        return _compute_mean_error(reconstruction, data), {}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        data = self._name_streams(
            tuple(stream.resample_like(streams[0]).values for stream in streams)
        )

        def compute_means(frames: Units, frame_indices: Array) -> Array:
            return propagate(Machine(**params), frames, self.doubled)[self.hidden]

        return streams[0].holding(map_frames(compute_means, data, streams[0].mask))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DbmLearner(_MachineLearner):
    """Trains all layers of the DBM in `start`. Its output is the joint layer's posterior means.

    The first stream is its input. Any others are auxiliary targets, which some clips may lack.

    Attributes:
        sweeps: The number of mean-field sweeps.
    """

    sweeps: int = 5

    def init_params(self, key: PRNGKeyArray, sample: Frames, start: Params) -> Machine:
        return Machine(**start)

    def compute_loss(self, dbm: Machine, key: PRNGKeyArray, batch: Frames) -> tuple[Scalar, Info]:
        """Returns the error of the inferred streams or, with none, of the reconstructed input."""
        data, (observed, *missing) = self._name_streams(batch.streams), self.visible
        clamped = {observed: data[observed]}
        means = mean_field(
            cast_matrices(dbm, self.products),
            clamped,
            sweeps=self.sweeps,
            tolerance=_VALIDATION_TOLERANCE,
        )
        predictions = {name: conditional(dbm, name, means) for name in missing or [observed]}
        return _compute_mean_error(predictions, data), {}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        means = mean_field(
            Machine(**params), self._name_streams((streams[0].values,)), sweeps=self.sweeps
        )
        return streams[0].holding(means[JOINT])


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointTraining(_DbmLearner):
    """Joint training by `pcd_step`, with one persistent chain for each frame of a minibatch.

    The fields are those of `Rule`.
    """

    tolerance: float = 0.0
    gibbs_sweeps: int = 1
    restarts: float = 0.05
    scale_bounds: tuple[float, float] | None = None

    def build_optimizer(self, duration: Duration) -> optax.GradientTransformation:
        return build_pcd_optimizer(build_cosine_schedule(self.learning_rate, duration))

    def init_buffers(self, key: PRNGKeyArray, params: Machine) -> Units:
        return start_chains(key, params, self.batch)

    def update_machine(
        self, key: PRNGKeyArray, training: Training, data: Units, rule: Rule
    ) -> tuple[Training, Info]:
        # Sharding may round a minibatch up to more rows than there are chains.
        data = {name: values[: self.batch] for name, values in data.items()}
        rule = dataclasses.replace(
            rule,
            mean_field_sweeps=self.sweeps,
            gibbs_sweeps=self.gibbs_sweeps,
            restarts=self.restarts,
            scale_bounds=self.scale_bounds,
            tolerance=self.tolerance,
        )
        present = {name: _is_present(data[name]) for name in self.visible[1:]}
        training, health = pcd_step(key, training, data, rule, present=present)
        return training, health._asdict()

    def divisible(self, state: TrainState) -> Divisible:
        return super().divisible(state)._replace(rows=state.buffers)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictionTraining(_DbmLearner):
    """Trains mean-field to infer the auxiliary targets, by backpropagation through its sweeps.

    This is multi-prediction training (Goodfellow et al. 2013) with a single prediction: the targets
    from the input. The result is specific to `sweeps`, and is a worse generative model.

    Attributes:
        dropout: The dropout rate of the input.
    """

    dropout: float = 0.2

    def update_machine(
        self, key: PRNGKeyArray, training: Training, data: Units, rule: Rule
    ) -> tuple[Training, Info]:
        observed, *missing = self.visible
        clamped = {observed: apply_dropout(key, data[observed], self.dropout)}

        def compute_error(machine: Machine) -> Scalar:
            means = mean_field(cast_matrices(machine, self.products), clamped, sweeps=self.sweeps)
            return _compute_mean_error({name: means[name] for name in missing}, data)

        error, gradients = jax.value_and_grad(compute_error)(training.machine)
        return update_params(training, gradients, rule), {"squared_error": error}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PosteriorMeans(Stage):
    """Computes mean-field posterior means under the machine in the parameters.

    Attributes:
        visible: The name of the visible layer of each input stream.
        layers: The layers whose means are concatenated in the output.
        missing: The treatment of unobserved visible layers. "mean_field" infers them with the
            hidden layers, "zero" clamps them to zero, and "gibbs" clamps them to `gibbs_means`.
        sweeps: The number of mean-field sweeps.
        gibbs_sweeps: The number of sweeps of `gibbs_means`.
        seed: The seed of `gibbs_means`. A frame's noise depends only on this and its index.
    """

    costly: ClassVar[bool] = True
    visible: tuple[str, ...]
    layers: tuple[str, ...]
    missing: str = "mean_field"
    sweeps: int = 5
    gibbs_sweeps: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.missing not in ("mean_field", "gibbs", "zero"):
            raise InputError(f"missing must be mean_field, gibbs or zero, got {self.missing!r}")

    def apply(self, params: Params, *streams: Stream) -> Stream:
        machine, first = Machine(**params), streams[0]
        aligned = [stream.resample_like(first) for stream in streams]
        values = [jnp.where(stream.mask[..., None], stream.values, 0) for stream in aligned]

        def compute_means(clamped: Units, frame_indices: Array) -> Array:
            noise_rows = NoiseRows(frame_indices, first.values.shape[1])
            clamped = self._fill_missing(machine, clamped, noise_rows)
            means = mean_field(machine, clamped, sweeps=self.sweeps)
            return jnp.concatenate([means[name] for name in self.layers], axis=-1)

        observed = dict(zip(self.visible, values, strict=True))
        return first.holding(map_frames(compute_means, observed, first.mask))

    def _fill_missing(self, machine: Machine, observed: Units, noise_rows: NoiseRows) -> Units:
        if self.missing == "zero":
            row_count = len(noise_rows.indices)
            return {
                n: jnp.zeros((row_count, machine.get_size(n))) for n in machine.visible
            } | observed
        if self.missing == "gibbs":
            key, sweeps = jax.random.key(self.seed), self.gibbs_sweeps
            means = gibbs_means(key, machine, observed, sweeps=sweeps, noise_rows=noise_rows)
            return {name: means[name] for name in machine.visible}
        return observed


def _compute_mean_error(predictions: Units, data: Units) -> Float[Array, ""]:
    return jnp.stack([compute_masked_mse(x, data[name]) for name, x in predictions.items()]).mean()


def _is_present(values: Float[Array, "N D"]) -> Bool[Array, " N"]:
    """Returns which rows of a minibatch have the stream `values`. The others are NaN."""
    return ~jnp.isnan(values[:, 0])
