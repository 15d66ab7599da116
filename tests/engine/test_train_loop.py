import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dbm_jax import DivergenceError, parallel
from dbm_jax.engine import train_loop
from dbm_jax.engine.data_loader import BatchSpec, DataLoader
from dbm_jax.engine.feature_store import DiskFeatureStore
from dbm_jax.engine.sharding import Mesh
from dbm_jax.engine.train_loop import StageTrainer
from dbm_jax.stage import Learner, Schedule

CALLS = []


@dataclasses.dataclass(frozen=True)
class Sum(Learner):
    scale: float = 1.0
    schedule: Schedule = Schedule(passes=3, clips=2, shuffle=True)  # noqa: RUF009

    def init(self, key, batch, start, plan):
        CALLS.append("init")
        return jnp.zeros(100)

    def update(self, key, state, batch):
        CALLS.append("trace")
        (stream,) = batch.streams
        total = state + self.scale * jnp.sum(stream.values, where=stream.mask)
        return total, {"total": total[0]}

    def finish(self, state):
        return {"total": state[0]}

    def apply(self, params, *streams):
        return streams[0]


@dataclasses.dataclass(frozen=True)
class StepCount(Learner):
    """Records its steps and its clips. Its loss falls until step `plateau_step`."""

    plateau_step: int
    schedule = Schedule(passes=100, frames=8, updates=20)

    def init(self, key, batch, start, plan):
        return {"steps": 0.0, "planned_steps": plan.updates, "clips": jnp.zeros(80)}

    def update(self, key, state, batch):
        clips = state["clips"].at[batch.streams[0].values.astype(int)].set(1)
        return state | {"steps": state["steps"] + 1, "clips": clips}, {}

    def measure(self, key, state, batch):
        overlap = state["clips"][batch.streams[0].values.astype(int)].sum()
        return 1 / jnp.minimum(state["steps"], self.plateau_step) + overlap

    def wind_down(self, state, plan):
        return state | {"planned_steps": min(state["planned_steps"], plan.updates)}

    def finish(self, state):
        return state

    def apply(self, params, stream):
        return stream


def make_trainer(directory, clips, mesh=None):
    loader = DataLoader(np.array([len(clip) / 25 for clip in clips]), directory, mesh or Mesh())
    specs = [BatchSpec((loader.add_frames("video", 25, [np.float32(clip) for clip in clips]),))]
    trainer = StageTrainer(loader, checkpoint_directory=directory, seed=0, checkpoint_seconds=60)
    return trainer, specs


def fit_total(directory, clips, stage):
    trainer, specs = make_trainer(directory, clips)
    return trainer.fit(stage, specs, np.arange(len(clips)), {})["total"]


def test_a_fit_is_traced_once_and_reused_only_for_the_same_frames_and_fields(tmp_path):
    CALLS.clear()
    assert fit_total(tmp_path, [[1], [2, 3], [4]], Sum()) == 30
    assert fit_total(tmp_path, [[1], [2, 3], [4]], Sum()) == 30
    assert CALLS == ["init", "trace"]
    assert fit_total(tmp_path, [[1], [2, 3], [5]], Sum()) == 33
    assert fit_total(tmp_path, [[1], [2, 3], [4]], Sum(2.0)) == 60


def test_divergence_stops_training_and_names_the_stage(tmp_path):
    with pytest.raises(DivergenceError, match="Sum diverged"):
        fit_total(tmp_path, [[1], [np.inf]], Sum())


@pytest.mark.parametrize(("plateau_step", "expected_steps"), [(1000, 20), (4, 10)])
def test_training_stops_one_epoch_after_the_validation_loss_plateaus(
    plateau_step, expected_steps, tmp_path
):
    trainer, specs = make_trainer(tmp_path, [[index] * 8 for index in range(80)])
    params = trainer.fit(StepCount(plateau_step), specs, np.arange(76), {}, np.arange(76, 80))
    assert params["steps"] == params["planned_steps"] == expected_steps
    assert params["clips"].sum() == 76
    assert max(trainer.curves["1. StepCount"][train_loop.VALIDATION_LOSS]) < 1  # No overlap.


def test_passes_limit_updates():
    assert train_loop.plan_epochs(Schedule(passes=4, updates=100), 10) == (10, 4)


@pytest.mark.parametrize("frames", [0, 4])
def test_later_epochs_fetch_only_metrics_and_read_no_disk(
    tmp_path, monkeypatch, accelerator_mesh, frames
):
    """JAX's transfer guard ignores CPU arrays, so this records the calls of `device_get`."""
    fetched, fetch, sizes = [], jax.device_get, []
    monkeypatch.setattr(jax, "device_get", lambda x: fetched.extend(jax.tree.leaves(x)) or fetch(x))
    trainer, specs = make_trainer(tmp_path, np.ones((6, 10)), accelerator_mesh)
    monkeypatch.setattr(DiskFeatureStore, "read", None)
    for passes in (1, 4):
        fetched.clear()
        schedule = Schedule(passes, clips=2, shuffle=True, frames=frames, steps=2)
        with jax.transfer_guard_device_to_host("disallow"):
            trainer.fit(Sum(schedule=schedule), specs, np.arange(6), {})
        sizes.append([np.size(array) for array in fetched if np.size(array) > 1])
    assert sizes[0] == sizes[1] and 100 in sizes[0]


def test_piped_progress_is_whole_lines(capsys, monkeypatch):
    monkeypatch.setattr(parallel, "LOG_INTERVAL_SECONDS", 0)
    for index in (progress_bar := parallel.track_progress(range(2), "Work", 2)):
        progress_bar.write(f"result {index}")
    results, errors = capsys.readouterr()
    assert results == "result 0\nresult 1\n"
    assert errors.count("Work: 1 of 2") == 1 and "\r" not in errors
