"""The train loop for every `Learner`, with checkpoints, early stopping and divergence checks."""

import contextlib
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import logging
from jax.sharding import Sharding

from dbm_jax import parallel, pipeline
from dbm_jax.batch import Batch
from dbm_jax.engine import curves
from dbm_jax.engine.checkpoints import Checkpoints, History, Snapshot
from dbm_jax.engine.data_loader import BatchSpec, DataLoader
from dbm_jax.errors import DivergenceError
from dbm_jax.fingerprint import compute_fingerprint
from dbm_jax.precision import use_full_precision
from dbm_jax.stage import Info, Learner, Params, Plan, Schedule, State

VALIDATION_LOSS = "held-out loss"
"""The name of `Learner.measure` among a stage's metrics."""

_EVALUATION_COUNT = 10
"""The number of epochs, each ending in validation, into which `Schedule.updates` is divided."""

_PATIENCE, _MIN_IMPROVEMENT = 2, 0.002
"""Training stops early once this many epochs have not lowered the loss by this fraction."""

_SYNC_INTERVAL_STEPS = 32
"""Steps between transfers of metrics to the host, and between a cluster's checkpoint checks."""


class StepCounter(NamedTuple):
    """The inputs of a step's PRNG key, so that a resumed run draws the same random numbers."""

    seed: np.uint32
    epoch: np.uint32
    step: np.uint32


@dataclasses.dataclass
class StageTrainer:
    """Fits learners, reusing any result of this or an earlier run that has the same inputs.

    Attributes:
        loader: The corpus and the devices.
        checkpoint_directory: Gets a subdirectory for each fit, named by a hash of the seed, the
            data, and the code, fields and parameters of the stage and of all stages before it.
        seed: The seed of all random numbers.
        checkpoint_seconds: The interval between snapshots during a fit.
        curves: The per-epoch metrics of each fit so far, by its display name.
    """

    loader: DataLoader
    _: dataclasses.KW_ONLY
    checkpoint_directory: Path
    seed: int
    checkpoint_seconds: float
    curves: dict[str, History] = dataclasses.field(default_factory=dict, init=False)
    _results: dict[str, Params] = dataclasses.field(default_factory=dict, init=False)

    def fit(
        self,
        stage: Learner,
        specs: Sequence[BatchSpec],
        train_indices: np.ndarray,
        initial_params: Params,
        validation_indices: Sequence[int] | np.ndarray = (),
    ) -> Params:
        """Trains `stage` and returns its parameters.

        Args:
            stage: The learner.
            specs: The inputs to train on. Each epoch covers all of them.
            train_indices: The clips to train on.
            initial_params: The `start` argument of `stage.init`.
            validation_indices: The clips for early stopping, which needs `Schedule.updates` and
                at least one clip on each process. They are read through the first spec.

        Raises:
            DivergenceError: A metric or parameter is not finite.
        """
        validation = np.asarray(validation_indices, int)
        shard_sizes = np.bincount(validation % jax.process_count(), minlength=jax.process_count())
        if not stage.schedule.updates or not shard_sizes.all():
            validation = validation[:0]
        inputs = jax.tree.map(self.loader.compute_fingerprint, list(specs))
        code = compute_fingerprint(stage)
        key = pipeline.compute_digest(
            self.seed, code, inputs, train_indices, validation, initial_params
        )
        if key not in self._results:
            name, start_time = type(stage).__name__, time.monotonic()
            directory = self.checkpoint_directory / f"{name}-{key}"
            checkpoints = Checkpoints(directory, interval_seconds=self.checkpoint_seconds)
            curve_name = curves.format_name(f"{len(self._results) + 1}. {name}")
            result = checkpoints.load_result()
            if result is None:
                loop = TrainLoop(
                    stage, self.loader, specs, train_indices, validation, self.seed, curve_name
                )
                result = loop.run(initial_params, checkpoints)
                checkpoints.save_result(*result)
            logging.debug("%s took %.1f s", name, time.monotonic() - start_time)
            self._results[key], history = result
            if history:
                self.curves[curve_name] = history
        return self._results[key]


class TrainLoop:
    """One fit of one learner. Its state leaves the devices only to be revised or saved."""

    def __init__(
        self,
        stage: Learner,
        loader: DataLoader,
        specs: Sequence[BatchSpec],
        train_indices: np.ndarray,
        validation_indices: np.ndarray,
        seed: int,
        curve_name: str,
    ) -> None:
        self._stage, self._mesh, self._seed, self._curve_name = stage, loader.mesh, seed, curve_name
        batch_count = loader.count_batches(specs, train_indices, stage.schedule)
        self._epoch_count, self._steps_per_epoch = plan_epochs(stage.schedule, batch_count)
        self._epochs = loader.make_epochs(specs, train_indices, stage.schedule)
        self._validation_batch = None
        if len(validation_indices):
            batches = loader.make_epochs(specs[:1], validation_indices, stage.schedule)((seed,))
            self._validation_batch = self._mesh.make_global_batch(next(batches))

    def run(self, initial_params: Params, checkpoints: Checkpoints) -> tuple[Params, History]:
        """Trains from the latest snapshot, if any, and returns the parameters and metrics."""
        stage, mesh = self._stage, self._mesh
        key, plan = jax.random.key(self._seed), Plan(self._steps_per_epoch * self._epoch_count)
        first_batch = mesh.fetch(next(self._iterate_batches(0)))
        state = _call_uncompiled(stage.init, key, first_batch, initial_params, plan)
        restored = checkpoints.restore_snapshot(state) or Snapshot(state, state, 0, 0, {})
        snapshot = restored._replace(state=mesh.shard_state(stage, restored.state))

        with parallel.track_progress(None, type(stage).__name__, plan.updates) as progress_bar:
            progress_bar.update(restored.epoch * self._steps_per_epoch + restored.step)
            while not self._is_finished(snapshot):
                metrics: list[Info] = []
                for batch in self._iterate_batches(snapshot.epoch, snapshot.step):
                    has_advanced = bool(metrics) or snapshot.epoch > restored.epoch
                    # The timer check blocks all processes, so a cluster makes it less often.
                    can_sync = jax.process_count() == 1 or snapshot.step % _SYNC_INTERVAL_STEPS == 0
                    if has_advanced and can_sync and checkpoints.is_snapshot_due():
                        self._flush_metrics(metrics, snapshot)
                        checkpoints.save_snapshot(self._fetch_snapshot(snapshot))
                    snapshot = self._run_step(snapshot, batch, metrics)
                    progress_bar.update()
                snapshot = self._finish_epoch(snapshot, metrics)
                latest = {name: round(values[-1], 3) for name, values in snapshot.history.items()}
                progress_bar.set_postfix(latest, refresh=False)
                logging.debug("pass %d: %s", snapshot.epoch, latest)

        params = _call_uncompiled(stage.finish, mesh.fetch(snapshot.state))
        params = jax.tree.map(np.asarray, params)
        self._fetch_finite({"parameters": np.array([x.sum() for x in jax.tree.leaves(params)])})
        return params, snapshot.history

    def _iterate_batches(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        batches = self._epochs((self._seed, epoch))
        local_batches = itertools.islice(batches, first_step, self._steps_per_epoch)
        return map(self._mesh.make_global_batch, local_batches)

    def _run_step(self, snapshot: Snapshot, batch: Batch, metrics: list[Info]) -> Snapshot:
        """Trains on `batch`, and appends the step's metrics to `metrics` as device arrays."""
        counter = StepCounter._make(map(np.uint32, (self._seed, snapshot.epoch, snapshot.step)))
        state, info = train_step(
            self._stage, self._mesh.batch_sharding, counter, snapshot.state, batch
        )
        # Waiting only for the previous step keeps the device busy while the host dispatches.
        jax.block_until_ready(metrics[-1:])
        if snapshot.step % _SYNC_INTERVAL_STEPS == 0:
            self._flush_metrics(metrics, snapshot)
        metrics.append(info)
        return snapshot._replace(state=state, step=snapshot.step + 1)

    def _flush_metrics(self, metrics: list[Info], snapshot: Snapshot) -> None:
        """Replaces the device arrays in `metrics` by host values, and logs them."""
        offset = snapshot.epoch * self._steps_per_epoch + snapshot.step - len(metrics)
        pending = {
            index: metrics[index]
            for index in range(len(metrics))[-_SYNC_INTERVAL_STEPS:]
            if any(isinstance(value, jax.Array) for value in metrics[index].values())
        }
        for index, info in jax.device_get(pending).items():
            metrics[index] = self._fetch_finite(info)
            curves.record(self._curve_name, offset + index + 1, info)

    def _finish_epoch(self, snapshot: Snapshot, metrics: list[Info]) -> Snapshot:
        """Validates and revises the state, and returns the snapshot that starts the next epoch."""
        stage, mesh, next_epoch = self._stage, self._mesh, snapshot.epoch + 1
        self._flush_metrics(metrics, snapshot)
        stage.check(metrics[-1])
        history = _append_means(snapshot.history, metrics)
        if self._validation_batch:
            loss = _compute_validation_loss(stage, snapshot.state, self._validation_batch)
            info = self._fetch_finite({VALIDATION_LOSS: loss})
            curves.record(self._curve_name, next_epoch * self._steps_per_epoch, info)
            history |= _append_means(snapshot.history, [info])

        stops_early = _has_plateaued(history.get(VALIDATION_LOSS, []))
        if type(stage).revise is Learner.revise and not stops_early:
            state_copy = _copy_state(snapshot.state) if next_epoch < self._epoch_count else None
            return Snapshot(snapshot.state, state_copy, next_epoch, 0, history)
        state = _call_uncompiled(stage.revise, mesh.fetch(snapshot.state), snapshot.epoch)
        if stops_early:
            epoch_count = min(next_epoch + 1, self._epoch_count)
            state = stage.wind_down(state, Plan(self._steps_per_epoch * epoch_count))
        return Snapshot(mesh.shard_state(stage, state), state, next_epoch, 0, history)

    def _is_finished(self, snapshot: Snapshot) -> bool:
        """One more epoch follows a plateau, in which `Learner.wind_down` takes effect."""
        earlier_losses = snapshot.history.get(VALIDATION_LOSS, [])[:-1]
        return snapshot.epoch == self._epoch_count or _has_plateaued(earlier_losses)

    def _fetch_snapshot(self, snapshot: Snapshot) -> Snapshot:
        state, epoch_start_state = self._mesh.fetch((snapshot.state, snapshot.epoch_start_state))
        return snapshot._replace(state=state, epoch_start_state=epoch_start_state)

    def _fetch_finite(self, info: dict[str, Any]) -> dict[str, Any]:
        """Returns `info` on the host, or raises `DivergenceError` if a value is not finite."""
        info = jax.device_get(info)
        for name, value in info.items():
            if not np.isfinite(value).all():
                raise DivergenceError(
                    f"{type(self._stage).__name__} diverged, with {name} not finite; "
                    "if it has a learning rate, lower that"
                )
        return info


def plan_epochs(schedule: Schedule, batch_count: int) -> tuple[int, int]:
    """Returns the maximum number of epochs, and the steps in each, for `batch_count` batches.

    With `schedule.updates`, an epoch is an evaluation interval rather than a pass over the data.
    """
    if not schedule.updates:
        return schedule.passes, batch_count
    step_count = min(schedule.updates, schedule.passes * batch_count)
    steps_per_epoch = math.ceil(step_count / _EVALUATION_COUNT)
    return step_count // steps_per_epoch, steps_per_epoch


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def train_step(
    stage: Learner, batch_sharding: Sharding, counter: StepCounter, state: State, batch: Batch
) -> tuple[State, Info]:
    """Runs `stage.update`, compiled, on a sharded batch. The buffers of `state` are donated."""
    key = jax.random.fold_in(jax.random.key(counter.seed), counter.epoch)
    key = jax.random.fold_in(key, counter.step)
    with use_full_precision():
        return stage.update(key, state, jax.lax.with_sharding_constraint(batch, batch_sharding))


@functools.partial(jax.jit, static_argnums=0)
def _compute_validation_loss(stage: Learner, state: State, batch: Batch) -> jax.Array:
    with use_full_precision():
        return stage.measure(jax.random.key(0), state, batch)


@jax.jit
def _copy_state(state: State) -> State:
    """Snapshots need the state at the start of the epoch, whose buffers `train_step` donates."""
    return jax.tree.map(jnp.copy, state)


def _call_uncompiled[Result](method: Callable[..., Result], *arguments: Any) -> Result:
    """Calls `method` with matrix products in full precision, which is the default on a CPU."""
    with contextlib.nullcontext() if jax.default_backend() == "cpu" else use_full_precision():
        return method(*arguments)


def _has_plateaued(losses: Sequence[float]) -> bool:
    """Returns whether the early stopping criterion was met after any of these epochs."""
    best = np.minimum.accumulate(losses)
    return bool((best[_PATIENCE:] > (1 - _MIN_IMPROVEMENT) * best[:-_PATIENCE]).any())


def _append_means(history: History, metrics: Sequence[Info]) -> History:
    means = {name: float(np.mean([info[name] for info in metrics])) for name in metrics[0]}
    return {name: [*history.get(name, []), mean] for name, mean in means.items()}
