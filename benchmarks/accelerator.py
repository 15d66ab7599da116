"""Utilization of JAX's default device while training a DBM phase, the lip network, and by EM.

    python -m benchmarks.accelerator [--only=dbm] [--clips=600] [--batch=128] [--products=bfloat16]

Each workload runs twice through the real train loop, on synthetic 3 s clips. The first run
compiles, and the second is timed from the first batch to the stored result. The bare step is the
learner's compiled `update`, repeated on one batch that is already on the device. Utilization is
the time of as many bare steps, as a fraction of the train loop's time.

--batch is the DBM's minibatch size and chain count, and --products is its matmul dtype. If PyTorch
is installed, it runs the same DBM phase. Neither PyAV, librosa nor any recording is needed.
"""

import functools
import importlib.util
import tempfile
from pathlib import Path

import jax
import numpy as np

from benchmarks import common, workloads
from dbm_jax import boltzmann as bm
from dbm_jax.engine import train_loop
from dbm_jax.engine.sharding import Mesh
from dbm_jax.stage import Plan


def time_blocking(function, *args):
    """Returns `function(*args)` and its `Duration`, including all asynchronous device work."""
    return common.time_call(lambda: jax.block_until_ready(function(*args)))


def time_bare_steps(workload, mesh, batch, update_count):
    """Returns the `Duration` of `update_count` updates on `batch`."""
    stage = workload.stage
    initial = stage.init(jax.random.key(0), mesh.fetch(batch), workload.start, Plan(update_count))

    def run_steps(state, step_count):
        for step in range(step_count):
            counter = train_loop.StepCounter._make(np.uint32([0, 0, step]))
            state, _ = train_loop.train_step(stage, mesh.batch_sharding, counter, state, batch)
        return state

    warm_up_state, state = (mesh.shard_state(stage, initial) for _ in range(2))
    jax.block_until_ready(run_steps(warm_up_state, 2))
    return time_blocking(run_steps, state, update_count)[1]


def report_utilization(title, workload):
    """Prints the throughput of `workload`, and returns its params, update count and `Duration`."""
    mesh, clips, schedule = Mesh(), workload.clips, workload.stage.schedule
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        loader, specs = workload.make_loader(directory, mesh)
        jax.block_until_ready(workload.fit(loader, specs, directory / "warm_up"))
        (params, history), loop = time_blocking(workload.fit, loader, specs, directory / "timed")
        batch_count = loader.count_batches(specs, clips, schedule)
        epoch_count = len(next(iter(history.values())))  # A DBM phase may stop early.
        update_count = epoch_count * train_loop.plan_epochs(schedule, batch_count)[1]
        batch = mesh.make_global_batch(next(loader.make_epochs(specs, clips, schedule)((0, 0))))
        bare = time_bare_steps(workload, mesh, batch, update_count)

    if schedule.frames:
        unit, example_count = "frames", update_count * schedule.frames * schedule.steps
    else:
        unit, example_count = "clips", epoch_count * len(clips)
    print(f"{title}: {update_count} updates in {loop.wall:.2f} s ({loop.cpu:.1f} CPU s)")
    print(f"  Train loop          {example_count / loop.wall:9,.0f} {unit}/s")
    print(f"  Bare step           {example_count / bare.wall:9,.0f} {unit}/s")
    print("  Device utilization  {:9.0%} ({:.0%} by CPU time)".format(*np.divide(bare, loop)))
    return params, update_count, loop


def compare_with_pytorch(workload, params, step_count, our_duration):
    """Prints the throughput of `step_count` DBM steps in PyTorch, and checks its updates."""
    import torch

    from benchmarks.peers.pytorch_dbm import DEVICE, TorchDbm

    stage, machine = workload.stage, bm.Machine(**workload.start)
    data = {
        name: stream.reshape(-1, stream.shape[-1])
        for name, stream in zip(stage.visible, workload.streams, strict=True)
    }
    rmsprop = functools.partial(torch.optim.RMSprop, lr=stage.learning_rate / 2, eps=1e-2)
    settings = {name: getattr(stage, name) for name in ("sweeps", "tolerance", "restarts")}
    warm_up, peer = (
        TorchDbm(machine, rmsprop, chain_count=stage.batch, **settings) for _ in range(2)
    )
    first_batch = {name: frames[: stage.batch] for name, frames in data.items()}
    warm_up.check_posterior(first_batch)
    warm_up.train(first_batch, 2)
    weights, duration = time_blocking(peer.train, data, step_count)
    correlation = workloads.check_update_correlation(machine.weights, params["weights"], weights)
    print(f"  PyTorch, on {DEVICE:7} {step_count * stage.batch / duration.wall:9,.0f} frames/s")
    print("  Speedup {:.2f}x ({:.2f}x by CPU time)".format(*np.divide(duration, our_duration)))
    print(f"  Correlation of the weight updates: {correlation:.2f}")


def main():
    flags = common.parse_flags(
        __doc__, only="dbm,network,em", clips=600, batch=128, products="float32"
    )
    selected = common.select_names(flags.only, ("dbm", "network", "em"))
    print(f"{jax.device_count()} x {jax.devices()[0].device_kind}, synthetic arrays")
    if "dbm" in selected:
        workload = workloads.make_dbm_workload(
            np.random.default_rng(0), flags.clips, batch=flags.batch, products=flags.products
        )
        title = f"DBM phase, {flags.products}"
        params, update_count, duration = report_utilization(title, workload)
        if importlib.util.find_spec("torch"):
            step_count = update_count * workload.stage.schedule.steps
            compare_with_pytorch(workload, params, step_count, duration)
    if "network" in selected:
        workload = workloads.make_network_workload(np.random.default_rng(0), flags.clips)
        report_utilization("Network", workload)
    if "em" in selected:
        report_utilization("EM", workloads.make_em_workload(np.random.default_rng(0), flags.clips))


if __name__ == "__main__":
    main()
