"""DBM and RBM train steps at the paper's sizes, against their matmuls, PyTorch and scikit-learn.

    python -m benchmarks.peers.boltzmann [--batch=256] [--products=bfloat16] [--steps=4]

--batch is the DBM's minibatch size and chain count, --products is our matmul dtype, and --steps is
the steps in one dispatch. It runs on JAX's default device. PyTorch is optional, and uses its GPU.
"""

import functools
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.neural_network import BernoulliRBM

from benchmarks import common
from benchmarks.workloads import PAPER_LAYER_SIZES, check_update_correlation, sample_low_rank_rows
from dbm_jax import boltzmann as bm
from dbm_jax.precision import cast_matrices, matmul

_SWEEPS, _LEARNING_RATE = 5, 1e-4


def report_step_times(title, runners, step_count):
    """Prints and returns each runner's minimum seconds per step, after one warm-up call.

    A runner takes `step_count` steps. The calls are interleaved, so other load affects all alike.
    """
    times = {name: [] for name in runners}
    for _ in range(5):
        for name, run in runners.items():
            times[name].append(common.time_call(run)[1].wall / step_count)
    min_times = {name: min(values[1:]) for name, values in times.items()}
    print(title)
    for name, seconds in min_times.items():
        print(f"  {name:24} {1e3 * seconds:8.1f} ms  {seconds / min_times['dbm_jax']:5.2f} x ours")
    return min_times


def make_jax_runner(machine, data, rule, step_count):
    """Returns a function that dispatches `step_count` PCD steps and returns the new machine."""
    key = jax.random.key(0)

    def run_steps(state, batches):
        def step(state, inputs):
            step_key, batch = inputs
            return bm.pcd_step(step_key, state, batch, rule)

        return jax.lax.scan(step, state, (jax.random.split(key, step_count), batches))

    batches = {name: jnp.stack([values] * step_count) for name, values in data.items()}
    batch_size = len(next(iter(data.values())))
    state = jax.tree.map(jnp.copy, bm.start_training(key, machine, rule, chains=batch_size))
    compiled = jax.jit(run_steps, donate_argnums=0).lower(state, batches).compile()

    def run():
        nonlocal state
        state, _ = jax.block_until_ready(compiled(state, batches))
        return state.machine

    return run


def make_matmul_runner(machine, flags):
    """Returns a runner of only the matmuls that a step requires, and their FLOP count per step.

    Each link needs one upward to initialize mean-field, one each way for the chains, and two for
    the gradient. A link between hidden layers needs one more each way for each mean-field sweep.
    """
    operands, flop_count = [], 0
    for lower, upper in machine.links:
        weights, sweeps = machine.weights[lower][upper], _SWEEPS * (lower not in machine.visible)
        below, above = (jnp.ones((flags.batch, size)) for size in weights.shape)
        operands += [(below, weights)] * (2 + sweeps) + [(above, weights.T)] * (1 + sweeps)
        operands += [(below.T, above)] * 2
        flop_count += 2 * flags.batch * weights.size * (5 + 2 * sweeps)
    multiply, operands = jax.jit(matmul), cast_matrices(operands, flags.products)

    def run():
        for left, right in operands * flags.steps:
            product = multiply(left, right)
        product.block_until_ready()

    return run, flop_count


def make_pytorch_runner(machine, data, flags):
    """Returns a function that takes `flags.steps` steps and returns the first video weights."""
    import torch

    from benchmarks.peers.pytorch_dbm import TorchDbm, to_tensors

    adam = functools.partial(torch.optim.Adam, lr=_LEARNING_RATE)
    peer = TorchDbm(machine, adam, chain_count=flags.batch, sweeps=_SWEEPS)
    peer.check_posterior(data)
    observed = to_tensors(data)

    def run():
        for _ in range(flags.steps):
            peer.train_step(observed)
        return peer.get_weights()["video"]["video_1"]

    return run


def make_sklearn_runner(machine, data, dtype, step_count):
    """Returns a function that takes `step_count` RBM steps and returns the weights."""
    weights, rows = np.asarray(machine.weights["x"]["joint"]), data.astype(dtype)
    peer = BernoulliRBM(weights.shape[1], learning_rate=_LEARNING_RATE, random_state=0)
    peer.partial_fit(rows)
    peer.components_[:] = weights.T
    expected = bm.mean_field(machine, {"x": data}, sweeps=1)["joint"]
    np.testing.assert_allclose(peer.transform(rows), expected, atol=5e-3)

    def run():
        for _ in range(step_count):
            peer.partial_fit(rows)
        return peer.components_.T

    return run


def compare_dbm(rng, flags):
    machine = bm.create(jax.random.key(0), PAPER_LAYER_SIZES, 256)
    data = {
        name: sample_low_rank_rows(rng, flags.batch, machine.get_size(name))
        for name in machine.visible
    }
    run_matmuls, flop_count = make_matmul_runner(machine, flags)
    rule = bm.Rule(optax.adam(_LEARNING_RATE), mean_field_sweeps=_SWEEPS, products=flags.products)
    runners = {
        "dbm_jax": make_jax_runner(machine, data, rule, flags.steps),
        "matmuls only": run_matmuls,
    }
    if importlib.util.find_spec("torch"):
        runners["PyTorch"] = make_pytorch_runner(machine, data, flags)
        initial, updated = (m.weights["video"]["video_1"] for m in (machine, runners["dbm_jax"]()))
        correlation = check_update_correlation(initial, updated, runners["PyTorch"]())
        print(f"Correlation with PyTorch's updates: {correlation:.2f}")
    title = f"DBM step, batch {flags.batch}, {_SWEEPS} mean-field sweeps"
    step_seconds = report_step_times(title, runners, flags.steps)["dbm_jax"]
    gigaflops = flop_count / 1e9
    print(f"  {gigaflops:.1f} GFLOP per step, {gigaflops / step_seconds:.0f} GFLOP/s")


def compare_rbm(rng, flags):
    machine = bm.create(jax.random.key(0), {"x": [1770]}, 2048, binary=["x"], spread=0.03)
    machine = machine._replace(offsets=jax.tree.map(jnp.zeros_like, machine.offsets))
    data = (sample_low_rank_rows(rng, 128, 1770) > 0).astype(np.float32)
    rule = bm.Rule(optax.sgd(_LEARNING_RATE), centring=0, products=flags.products)
    runners = {"dbm_jax": make_jax_runner(machine, {"x": data}, rule, flags.steps)}
    for dtype in ("float64", "float32"):
        runners[f"scikit-learn, {dtype}"] = make_sklearn_runner(machine, data, dtype, flags.steps)
    initial, updated = (m.weights["x"]["joint"] for m in (machine, runners["dbm_jax"]()))
    correlation = check_update_correlation(initial, updated, runners["scikit-learn, float32"]())
    print(f"Correlation with scikit-learn's updates: {correlation:.2f}")
    report_step_times("RBM step, 1770 x 2048, batch 128", runners, flags.steps)


def main():
    flags = common.parse_flags(__doc__, batch=256, products="float32", steps=4)
    print(f"{jax.devices()[0].device_kind}, {flags.products} matmuls")
    rng = np.random.default_rng(0)
    compare_dbm(rng, flags)
    compare_rbm(rng, flags)


if __name__ == "__main__":
    main()
