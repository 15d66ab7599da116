"""Log-likelihood of an RBM and a DBM on binarized MNIST, and the time to reach a target.

    python -m benchmarks.accuracy.mnist mnist.npz [--products=bfloat16] [--parts=machines,race]

The file holds `train` and `test`, with each row packed by `numpy.packbits`. `machines` trains a
784-500 RBM and a 784-500-1000 DBM, and writes their samples to --picture. `race` times RBM training
against PyTorch and scikit-learn. Times are CPU seconds, so pin the process to one core.
"""

import functools

import jax
import numpy as np
from matplotlib.image import imsave
from skimage.util import montage
from sklearn.neural_network import BernoulliRBM

from benchmarks import common
from dbm_jax import boltzmann as bm
from dbm_jax.precision import MATMUL_DTYPES

_VISIBLE_SIZE, _HIDDEN_SIZE, _TOP_SIZE, _BATCH_SIZE = 784, 500, 1000, 128
_TARGET_LOG_LIKELIHOOD = -95.0
_TIMEOUT_SECONDS = 30.0  # No run is started that is expected to take longer.


def compute_log_likelihood(machine, rows, estimate):
    return float(bm.log_likelihood_bound(machine, {"x": rows}, estimate.log_z).mean())


def evaluate_machines(flags, train, test):
    """Trains both machines, and prints their log-likelihoods by AIS and by reverse AIS."""
    keys = jax.random.split(jax.random.key(flags.seed), 5)
    init_key, train_key, ais_key, gibbs_key, reverse_ais_key = keys
    initial = bm.create(init_key, {"x": [_VISIBLE_SIZE, _HIDDEN_SIZE]}, _TOP_SIZE, binary=["x"])
    grow = functools.partial(bm.grow, updates=flags.updates, products=flags.products)
    states, duration = common.time_call(grow, train_key, initial, {"x": train})
    print(f"Both trained in {duration.cpu:.0f} s")
    montages = []
    for name, (machine, _, chains) in zip(("RBM", "DBM"), states, strict=True):
        chains = jax.jit(functools.partial(bm.gibbs, sweeps=2000))(gibbs_key, machine, chains)
        estimates = {
            "AIS": bm.ais(ais_key, machine, runs=_BATCH_SIZE, steps=flags.steps),
            "reverse AIS": bm.reverse_ais(reverse_ais_key, machine, chains, steps=flags.steps),
        }
        for method, estimate in estimates.items():
            test_score = compute_log_likelihood(machine, test, estimate)
            train_score = compute_log_likelihood(machine, train[::6], estimate)
            print(
                f"{name} by {method}: test {test_score:.2f} ± {estimate.error:.2f}, training "
                f"{train_score:.2f}; {estimate.effective_runs:.0f} effective runs of {_BATCH_SIZE}",
                flush=True,
            )
        samples = np.asarray(bm.conditional(machine, "x", chains))[:48].reshape(-1, 28, 28)
        montages.append(montage(samples, grid_shape=(4, 12)))
    separator = np.full((len(montages[0]), 6), 0.5)
    imsave(flags.picture, np.hstack([montages[0], separator, montages[1]]), cmap="gray_r")


def make_rbm(weights, visible_bias, hidden_bias, visible_offset=0.0, hidden_offset=0.0):
    """Returns a peer's RBM parameters as a `Machine`."""
    offsets = {
        "x": np.zeros(_VISIBLE_SIZE) + visible_offset,
        "joint": np.zeros(_HIDDEN_SIZE) + hidden_offset,
    }
    biases = {"x": visible_bias, "joint": hidden_bias}
    machine = bm.Machine({"x": {"joint": weights}}, biases, offsets)
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), machine)


def train_with_dbm_jax(train, epoch_count, matmul_dtype):
    key, update_count = jax.random.key(0), epoch_count * (len(train) // _BATCH_SIZE)
    initial = bm.create(key, {"x": [_VISIBLE_SIZE]}, _HIDDEN_SIZE, binary=["x"])
    states = bm.grow(
        key, initial, {"x": train}, updates=update_count, gibbs_sweeps=1, products=matmul_dtype
    )
    return jax.block_until_ready(states[0].machine)


def train_with_sklearn(train, epoch_count, learning_rate):
    rbm = BernoulliRBM(
        _HIDDEN_SIZE, learning_rate=learning_rate, batch_size=64, n_iter=epoch_count, random_state=0
    ).fit(train)
    return make_rbm(rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_)


def train_with_pytorch(train, epoch_count, matmul_dtype):
    """Runs our algorithm eagerly: centered PCD, RMSProp, linear decay and an L1 penalty."""
    import torch

    torch.manual_seed(0)
    data, batch_count = torch.from_numpy(train), len(train) // _BATCH_SIZE
    step_count = epoch_count * batch_count
    visible_offset, hidden_offset = data.mean(0), torch.full((_HIDDEN_SIZE,), 0.5)
    weights = 0.01 * torch.randn(_VISIBLE_SIZE, _HIDDEN_SIZE)
    visible_bias, hidden_bias = visible_offset.logit(1e-3), torch.zeros(_HIDDEN_SIZE)
    chains = hidden_offset.expand(_BATCH_SIZE, -1).bernoulli()
    optimizer = torch.optim.RMSprop([weights, visible_bias, hidden_bias], 0.015, eps=5e-3)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(100 * step / step_count, 1 - step / step_count)
    )
    l1_weight = 0.06 / len(data) ** 0.5
    for _ in range(epoch_count):
        for indices in torch.randperm(len(data))[: batch_count * _BATCH_SIZE].view(-1, _BATCH_SIZE):
            with torch.autocast("cpu", torch.bfloat16, enabled=matmul_dtype == "bfloat16"):
                observed = data[indices] - visible_offset
                means = torch.sigmoid(hidden_bias + observed @ weights)
                logits = visible_bias + (chains - hidden_offset) @ weights.T
                sampled = torch.sigmoid(logits).bernoulli()
                sampled -= visible_offset
                chains = torch.sigmoid(hidden_bias + sampled @ weights).bernoulli()
                negative = sampled.T @ (chains - hidden_offset)
                gradient = negative - observed.T @ (means - hidden_offset)
            weights.grad = gradient.float() / _BATCH_SIZE + l1_weight * weights.sign()
            visible_bias.grad = (sampled - observed).mean(0)
            hidden_bias.grad = (chains - means).mean(0)
            optimizer.step()
            scheduler.step()
            offset_step = 0.01 * (means.mean(0) - hidden_offset)
            visible_bias += weights @ offset_step
            hidden_offset += offset_step
    params = weights, visible_bias, hidden_bias, visible_offset, hidden_offset
    return make_rbm(*(tensor.numpy() for tensor in params))


def measure_time_to_target(train, test):
    """Restarts each trainer with twice the epochs until it reaches the target log-likelihood."""
    trainers = {
        f"{name}, {dtype}": functools.partial(train_rbm, matmul_dtype=dtype)
        for name, train_rbm in (("dbm_jax", train_with_dbm_jax), ("PyTorch", train_with_pytorch))
        for dtype in MATMUL_DTYPES
    } | {
        f"scikit-learn, rate {rate}": functools.partial(train_with_sklearn, learning_rate=rate)
        for rate in (0.1, 0.03)
    }
    # Recentering leaves the distribution unchanged, and starts AIS from the data's marginals.
    offsets = {"x": train.mean(0), "joint": np.full(_HIDDEN_SIZE, 0.5)}
    for name, train_rbm in trainers.items():
        epoch_count, score, seconds = 1, -np.inf, 0.0
        while score < _TARGET_LOG_LIKELIHOOD and 2 * seconds < _TIMEOUT_SECONDS:
            epoch_count *= 2
            machine, (_, seconds) = common.time_call(train_rbm, train, epoch_count)
            machine = bm.recentre(machine, offsets)
            estimate = bm.ais(jax.random.key(0), machine, runs=32, steps=3000)
            score = compute_log_likelihood(machine, test, estimate)
            print(f"{name:26} {epoch_count:3} epochs {seconds:6.1f} s {score:8.1f}", flush=True)


def main():
    flags = common.parse_flags(
        __doc__,
        "file",
        products="float32",
        parts="machines,race",
        seed=0,
        updates=48_000,
        steps=15_000,
        picture=common.FIGURE_DIRECTORY / "mnist.png",
    )
    with np.load(flags.file) as arrays:
        train, test = (
            np.unpackbits(arrays[split], axis=1).astype(np.float32) for split in ("train", "test")
        )
    if "machines" in flags.parts:
        evaluate_machines(flags, train, test)
    if "race" in flags.parts:
        measure_time_to_target(train, test)


if __name__ == "__main__":
    main()
