"""Simulated devices must exist before JAX starts, so the test runs this file as a script."""

import os
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest

from dbm_jax import boltzmann as bm
from dbm_jax.batch import Batch, Stream
from dbm_jax.boltzmann.stages import JointTraining
from dbm_jax.engine import train_loop
from dbm_jax.engine.sharding import Mesh
from dbm_jax.hypercolumn.stages import BatchSomLayer
from dbm_jax.networks.lip_cnn import LipClassifier
from dbm_jax.stage import Plan


@pytest.mark.parametrize("learner", ["dbm", "network", "maps"])
def test_a_step_is_the_same_on_any_mesh(learner):
    quick = "--xla_backend_optimization_level=0"
    devices = {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    environment = os.environ | devices | {"XLA_FLAGS": quick}
    done = subprocess.run(
        [sys.executable, __file__, learner], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def run_step(stage, state, batch, shape):
    """The state after one update on a mesh of (data, model) devices, and the compiled program."""
    data, model = shape
    with mock.patch.object(jax, "devices", return_value=jax.devices()[: data * model]):
        mesh = Mesh(model)
    state, batch = mesh.shard_state(stage, state), mesh.make_global_batch(batch)
    counter = train_loop.StepCounter._make(np.uint32([1, 0, 0]))
    compiled = train_loop.train_step.lower(
        stage, mesh.batch_sharding, counter, state, batch
    ).compile()
    return compiled(counter, state, batch)[0], compiled.as_text()


def check_dbm():
    random, key = np.random.default_rng(0), jax.random.key(0)
    machine = jax.jit(lambda: bm.create(key, {"v": [6], "a": [3]}, 1024))()
    values = [np.float32(random.normal(size=(12, 2, size))) for size in (6, 3)]
    values[1][::3] = np.nan
    batch = Batch(tuple(Stream(part, np.full(12, 2), 25.0) for part in values))
    stage = JointTraining(visible=("v", "a"), batch=12, sweeps=1)
    state = jax.device_get(stage.init(key, batch, machine._asdict(), Plan(1)))

    unsharded = run_step(stage, state, batch, (1, 1))[0]
    assert not np.allclose(unsharded.params.weights["v"]["joint"], machine.weights["v"]["joint"])
    for shape in [(2, 1), (8, 1), (4, 2)]:  # Twelve rows do not divide among eight devices.
        sharded, program = run_step(stage, state, batch, shape)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), sharded, unsharded)
        if shape == (2, 1):
            assert "all-reduce" in program
            assert not any(op in program for op in ("all-gather", "all-to-all"))
            assert sharded.buffers["v"].addressable_shards[0].data.shape == (6, 6)
    assert sharded.params.weights["v"]["joint"].addressable_shards[0].data.shape == (6, 512)


def check_network():
    """The optimiser's moments hold the gradient, whose rounding the weights would magnify."""
    random, lengths = np.random.default_rng(0), np.arange(5, 13)
    video = Stream(random.integers(0, 255, (8, 12, 32, 32), np.uint8), lengths, 25.0)
    labels = Stream(random.integers(0, 4, (8, 12), np.int32), lengths, 25.0)
    stage = LipClassifier(state_count=4, silence_state_count=1, shape=(32, 32), passes=1)
    assert_same_on_eight_devices(
        stage, Batch((video,), labels), lambda state: state.optimizer_state
    )


def check_maps():
    images = np.float32(np.random.default_rng(0).normal(size=(8, 12, 6, 6, 1)))
    stage = BatchSomLayer(shape=(3, 3), field=(3, 3), stride=(2, 2), shifts=(2, 2))
    assert_same_on_eight_devices(
        stage, Batch((Stream(images, np.arange(5, 13), 25.0),)), lambda s: s.statistics
    )


def assert_same_on_eight_devices(stage, batch, part):
    state = jax.device_get(stage.init(jax.random.key(0), batch, {}, Plan(1)))
    unsharded, sharded = jax.device_get(
        [part(run_step(stage, state, batch, (n, 1))[0]) for n in (1, 8)]
    )
    assert any(np.any(leaf) for leaf in jax.tree.leaves(unsharded) if leaf.ndim)
    for actual, expected in zip(jax.tree.leaves(sharded), jax.tree.leaves(unsharded), strict=True):
        # Rounding may put one activation on the other side of a ReLU, so arrays count as wholes.
        assert np.linalg.norm(np.ravel(actual - expected)) <= 0.02 * np.linalg.norm(
            np.ravel(expected)
        )


if __name__ == "__main__":
    globals()[f"check_{sys.argv[1]}"]()
