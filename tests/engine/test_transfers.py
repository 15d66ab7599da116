"""What stays on the device while real learners train, and in what precision they multiply."""

import contextlib
import dataclasses
import functools
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import workloads
from dbm_jax.engine import train_loop
from dbm_jax.engine.data_loader import BatchSpec, DataLoader
from dbm_jax.engine.sharding import Mesh
from dbm_jax.engine.train_loop import StageTrainer
from dbm_jax.precision import matmul, use_full_precision
from dbm_jax.stage import Learner, Plan

SMALL = {
    "dbm": functools.partial(
        workloads.make_dbm_workload,
        frame_count=8,
        layer_sizes={"v": [6, 5], "a": [3]},
        joint_size=4,
        batch=4,
        updates=0,
    ),
    "network": functools.partial(
        workloads.make_network_workload, frame_count=12, shape=(32, 32), state_count=5, clips=2
    ),
    "em": functools.partial(
        workloads.make_em_workload, frame_count=20, states_per_word=2, dims=3, components=2
    ),
}


@contextlib.contextmanager
def forbid_host_transfers():
    """JAX's transfer guard, on every thread.

    It ignores CPU arrays, so on a CPU the property that fetches them is patched to raise.
    """
    with contextlib.ExitStack() as stack:
        if jax.default_backend() == "cpu":
            refusal = mock.PropertyMock(side_effect=RuntimeError("Disallowed device-to-host"))
            stack.enter_context(mock.patch.object(type(jnp.zeros(())), "_value", refusal))
        stack.callback(jax.config.update, "jax_transfer_guard_device_to_host", None)
        jax.config.update("jax_transfer_guard_device_to_host", "disallow_explicit")
        yield


@pytest.mark.parametrize("fetch", [float, jax.device_get])
def test_the_guard_refuses_a_fetch_on_any_thread(fetch):
    value = jnp.ones(3).sum()
    with ThreadPoolExecutor(1) as thread, forbid_host_transfers():
        assert "Disallowed" in str(thread.submit(fetch, value).exception())
    assert fetch(value) == 3


@pytest.mark.parametrize("name", SMALL)
def test_an_epoch_transfers_nothing_to_the_host(name, tmp_path, monkeypatch):
    workload, mesh = SMALL[name](np.random.default_rng(0), 20, passes=3), Mesh()
    mesh.data_budget_bytes, mesh.batch_multiplier = 2**24, 1
    loader, specs = workload.make_loader(tmp_path, mesh)
    batches, fetch, guarded, whole_fetches = (
        train_loop.TrainLoop._iterate_batches,
        mesh.fetch,
        [],
        [],
    )

    def guarded_batches(self, index, skip=0):
        """The loop's body runs between the yields. The first pass compiles, and is left alone."""
        with forbid_host_transfers() if index else contextlib.nullcontext():
            for batch in batches(self, index, skip):
                guarded.append(index)
                yield batch

    monkeypatch.setattr(train_loop.TrainLoop, "_iterate_batches", guarded_batches)
    monkeypatch.setattr(mesh, "fetch", lambda x: whole_fetches.append(guarded[-1]) or fetch(x))
    monkeypatch.setattr("dbm_jax.engine.feature_store.DiskFeatureStore.read", None)
    workload.fit(loader, specs, tmp_path)
    assert guarded.count(1) == guarded.count(2) > 1
    assert (1 in whole_fetches) == (name == "em")  # Only its M step needs the state on the host.


@pytest.mark.parametrize("name", SMALL)
def test_every_product_of_an_update_uses_full_precision(name, tmp_path):
    workload, mesh = SMALL[name](np.random.default_rng(0), 4), Mesh()
    stage, (loader, specs) = workload.stage, workload.make_loader(tmp_path, mesh)
    batch = next(loader.make_epochs(specs, workload.clips, stage.schedule)((0,)))
    state = stage.init(jax.random.key(0), mesh.fetch(batch), workload.start, Plan(1))
    counter = train_loop.StepCounter._make(np.uint32([0, 0, 0]))
    program = train_loop.train_step.lower(
        stage, mesh.batch_sharding, counter, state, batch
    ).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert products and all("HIGHEST" in line for line in products)


@dataclasses.dataclass(frozen=True)
class Precisions(Learner):
    """Multiplies in each method, and refuses to do so in less than float32."""

    def init(self, key, batch, start, plan):
        return self.square_matrix(jnp.full((1, 1), 2.0))

    def update(self, key, state, batch):
        return self.square_matrix(state), {}

    def revise(self, state, index):
        return self.square_matrix(state)

    def finish(self, state):
        return {"power": self.square_matrix(state)}

    def apply(self, params, stream):
        return stream

    def square_matrix(self, matrix):
        assert "HIGHEST" in jax.jit(jnp.matmul).lower(matrix, matrix).as_text()
        return jnp.matmul(matrix, matrix)


def test_every_method_of_a_learner_multiplies_in_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    loader = DataLoader(np.ones(1), tmp_path, Mesh())
    specs = [BatchSpec((loader.add_frames("x", 2, [np.ones(2)]),))]
    trainer = StageTrainer(loader, checkpoint_directory=tmp_path, seed=0, checkpoint_seconds=60)
    assert trainer.fit(Precisions(), specs, np.arange(1), {})["power"] == 2**16


def test_float32_keeps_more_digits_than_tf32():
    """TF32 would be wrong by 3e-4."""
    left, right = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    exact = np.float64(left) @ right
    with use_full_precision():
        plain = jnp.matmul(left, right)
    for actual in plain, matmul(left, right):
        assert np.linalg.norm(np.asarray(actual) - exact) < 2e-6 * np.linalg.norm(exact)
