"""Devices, processes, kills and full disks, each in real processes running `worker.py`."""

import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from dbm_jax import storage


def start_worker(directory, *, devices=1, checkpoint_seconds=60, environment=(), **options):
    command = [
        sys.executable,
        Path(__file__).with_name("worker.py"),
        directory,
        str(checkpoint_seconds),
    ]
    variables = (
        os.environ
        | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        | dict(environment)
    )
    return subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True, **options)


def wait_for_result(directory, *processes):
    for process in processes:
        errors = process.communicate(timeout=600)[1]
        assert process.returncode == 0, errors
    return storage.read_arrays(directory / "result.npz")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    return wait_for_result(directory, start_worker(directory))


def assert_close(actual, expected):
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=2e-3, atol=2e-3, err_msg=name)


def list_snapshots(directory, stage="*"):
    """Returns the complete snapshots."""
    return {
        path for path in directory.glob(f"checkpoints/{stage}-*/steps/*") if path.name.isdigit()
    }


def kill_at_next_checkpoint(directory, *, stage="*", delay=0.0):
    before, process = (
        list_snapshots(directory, stage),
        start_worker(directory, checkpoint_seconds=0),
    )
    while process.poll() is None and not list_snapshots(directory, stage) - before:
        time.sleep(0.005)
    time.sleep(delay)
    process.kill()
    errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors


def start_cluster(directory, **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    ranks = [
        {"DBM_JAX_CLUSTER": f"{address},2,{rank}", "JAX_COORDINATOR_BIND_ADDRESS": address}
        for rank in (0, 1)
    ]
    return [start_worker(directory, environment=rank, **options) for rank in ranks]


@pytest.mark.parametrize("devices", [2, 8])
def test_several_devices_learn_what_one_does(reference, tmp_path, devices):
    assert_close(wait_for_result(tmp_path, start_worker(tmp_path, devices=devices)), reference)


def test_two_processes_learn_what_one_does(reference, tmp_path):
    assert_close(
        wait_for_result(tmp_path, *start_cluster(tmp_path, checkpoint_seconds=0.2)), reference
    )


def test_two_processes_take_over_from_one_without_skipping_clips(reference, tmp_path):
    kill_at_next_checkpoint(tmp_path, stage="Lda")
    assert list_snapshots(tmp_path, "Lda")
    assert_close(wait_for_result(tmp_path, *start_cluster(tmp_path)), reference)


def test_a_run_killed_again_and_again_ends_the_same(reference, tmp_path):
    rng = random.Random(0)
    for stage in ("JointTraining", "JointTraining", "Lda", "Reestimation", "Reestimation"):
        kill_at_next_checkpoint(tmp_path, stage=stage, delay=rng.uniform(0, 0.02))
    resumed = wait_for_result(tmp_path, start_worker(tmp_path))
    for name, array in reference.items():
        np.testing.assert_array_equal(resumed[name], array, err_msg=name)


def test_a_full_disk_is_one_line_and_the_run_resumes_on_other_devices(reference, tmp_path):
    kill_at_next_checkpoint(tmp_path)
    kept = list_snapshots(tmp_path)
    full = start_worker(
        tmp_path,
        checkpoint_seconds=0,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
    )
    errors = full.communicate()[1]
    assert full.returncode == 1 and "Traceback" not in errors and "too large" in errors, errors
    assert list_snapshots(tmp_path) == kept
    assert_close(wait_for_result(tmp_path, start_worker(tmp_path, devices=2)), reference)


def test_preallocation_is_disabled_before_any_backend_starts(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    script = """if True:
        import jax
        from jaxlib.xla_client import generate_pjrt_gpu_plugin_options
        from dbm_jax.engine import runtime
        jax.config.update("jax_num_cpu_devices", 3)  # It raises once a backend has started.
        runtime.initialize()
        assert generate_pjrt_gpu_plugin_options()["preallocate"] is False
    """
    subprocess.run([sys.executable, "-c", script], check=True)
