"""Joint training of a DBM in eager PyTorch, on a GPU if there is one.

It omits work that dbm_jax does: the offset updates, the diagnostics and the validation loss.
"""

import jax
import numpy as np
import torch

from dbm_jax import boltzmann as bm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def to_tensors(tree):
    return jax.tree.map(lambda leaf: torch.tensor(np.array(leaf), device=DEVICE), tree)


class TorchDbm:
    """A PyTorch copy of a `Machine`, with its persistent chains and its optimizer.

    Args:
        machine: The initial parameters.
        make_optimizer: Returns an optimizer for a list of tensors.
        chain_count: The number of chains, which is also the minibatch size.
        sweeps: The maximum number of mean-field sweeps.
        tolerance: If nonzero, mean-field stops when no layer's mean change exceeds it.
        restarts: The probability of restarting a chain from the posterior in each step.
    """

    def __init__(
        self, machine, make_optimizer, *, chain_count, sweeps, tolerance=0.0, restarts=0.0
    ):
        self._machine, self._params = machine, to_tensors(machine)
        self._sweeps, self._tolerance, self._restart_probability = sweeps, tolerance, restarts
        self._chains = to_tensors(bm.start_chains(jax.random.key(0), machine, chain_count))
        trainable = jax.tree.leaves((self._params.weights, self._params.biases))
        self._optimizer = make_optimizer(trainable)

    def get_weights(self):
        return jax.tree.map(lambda tensor: tensor.cpu().numpy(), self._params.weights)

    def check_posterior(self, data):
        """Asserts that the joint layer's posterior given `data` matches `bm.mean_field`."""
        expected = bm.mean_field(self._machine, data, sweeps=self._sweeps)["joint"]
        actual = self._infer_posterior(to_tensors(data))["joint"].cpu().numpy()
        np.testing.assert_allclose(actual, expected, atol=5e-3)

    def train(self, data, step_count):
        """Moves `data` to the device, trains on shuffled minibatches, and returns the weights."""
        data, batch_size = to_tensors(data), len(self._chains["joint"])
        row_count, batches = len(next(iter(data.values()))), []
        for _ in range(step_count):
            if not batches:
                permutation = torch.randperm(row_count, device=DEVICE)
                batches = list(permutation.split(batch_size)[: row_count // batch_size])
            indices = batches.pop()
            self.train_step({name: frames[indices] for name, frames in data.items()})
        return self.get_weights()

    def train_step(self, observed):
        """Applies one PCD update for the visible layers' values in `observed`."""
        params, chains, means = self._params, self._chains, self._infer_posterior(observed)
        batch_size = len(means["joint"])
        if self._restart_probability:
            restart = torch.rand(batch_size, 1, device=DEVICE) < self._restart_probability
            chains |= {name: torch.where(restart, means[name], chains[name]) for name in chains}
        for name in params.sort_topologically():
            preactivation = params.biases[name] + self._sum_inputs(name, chains)
            if name in params.log_scales:  # A Gaussian layer.
                chains[name] = preactivation + torch.randn_like(preactivation)
            else:
                chains[name] = preactivation.sigmoid().bernoulli()
        for name, bias in params.biases.items():
            bias.grad = (chains[name] - means[name]).mean(0)
        for lower, upper in params.links:
            negative, positive = (
                (units[lower] - params.offsets[lower]).T @ (units[upper] - params.offsets[upper])
                for units in (chains, means)
            )
            params.weights[lower][upper].grad = (negative - positive) / batch_size
        self._optimizer.step()

    def _infer_posterior(self, observed):
        params, hidden_layers = self._params, self._machine.sort_by_distance(observed)
        clamped_inputs = {name: self._sum_inputs(name, observed) for name in hidden_layers}
        means = {}
        for sweep in range(1 + self._sweeps):
            previous = dict(means)
            for name in hidden_layers:
                gain = 2 if not sweep and params.get_upper_layers(name) else 1
                inputs = gain * (clamped_inputs[name] + self._sum_inputs(name, means))
                means[name] = torch.sigmoid(params.biases[name] + inputs)
            if sweep and self._tolerance:
                changes = [(means[name] - previous[name]).abs().mean() for name in hidden_layers]
                if torch.stack(changes).max() <= self._tolerance:
                    break
        return observed | means

    def _sum_inputs(self, layer, units):
        """Returns the weighted input to `layer` from those of its neighbors that are in `units`."""
        params, weights = self._params, self._params.weights
        centered = {
            n: units[n] - params.offsets[n] for n in params.get_neighbours(layer) if n in units
        }
        upward = [
            centered[n] @ weights[n][layer] for n in params.get_lower_layers(layer) if n in units
        ]
        downward = [
            centered[n] @ weights[layer][n].T for n in params.get_upper_layers(layer) if n in units
        ]
        return sum(upward + downward)
