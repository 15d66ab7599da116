import shutil

import jax
import numpy as np
import pytest

from dbm_jax.engine.checkpoints import Checkpoints, Snapshot


def make_state(value):
    return {
        "sums": np.full((2, 3), value, np.float32),
        "count": np.int32(value),
        "none": np.ones(0),
    }


def assert_trees_equal(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), actual, expected)


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints = Checkpoints(tmp_path, interval_seconds=0)
    for step in (1, 2):
        checkpoints.save_snapshot(
            Snapshot(make_state(step), make_state(0), 1, step, {"loss": [0.5]})
        )
    return checkpoints


def test_only_the_last_snapshot_is_kept_and_none_once_the_stage_is_done(checkpoints, tmp_path):
    assert len(list(tmp_path.glob("steps/*"))) == 1
    assert_trees_equal(
        checkpoints.restore_snapshot(make_state(9)),
        Snapshot(make_state(2), make_state(0), 1, 2, {"loss": [0.5]}),
    )
    checkpoints.save_result({"mean": np.ones(2)}, {})
    assert [path.name for path in tmp_path.iterdir()] == ["done"]


def test_incomplete_snapshots_are_ignored_and_removed(checkpoints, tmp_path):
    (tmp_path / "steps" / "1" / "arrays").mkdir(parents=True)  # Half removed.
    shutil.copytree(tmp_path / "steps" / "1", tmp_path / "steps" / "3.orbax-checkpoint-tmp")
    snapshot = checkpoints.restore_snapshot(make_state(9))
    assert snapshot.step == 2
    checkpoints.save_snapshot(snapshot)
    assert [path.name for path in tmp_path.glob("steps/*")] == ["3"]


def test_changing_the_process_count_restarts_the_epoch(tmp_path, monkeypatch):
    checkpoints = Checkpoints(tmp_path, interval_seconds=0)
    checkpoints.save_snapshot(Snapshot(make_state(2), make_state(1), 4, 2, {}))
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr("dbm_jax.engine.sharding.all_reduce_and", bool)
    assert_trees_equal(
        checkpoints.restore_snapshot(make_state(9)),
        Snapshot(make_state(1), make_state(1), 4, 0, {}),
    )
