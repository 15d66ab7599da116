"""Small random machines, and their exact distributions, computed independently of the library."""

import functools
import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from dbm_jax.boltzmann import Machine

# ({layer: (upper layer, size)}, the size of the joint layer, the Gaussian layers)
ARCHITECTURES = {
    "binary rbm": ({"x": ("joint", 3)}, 3, ()),
    "gaussian rbm": ({"x": ("joint", 2)}, 3, ("x",)),
    "dbm": ({"x": ("x_1", 3), "x_1": ("joint", 2)}, 2, ()),
    "multimodal": (
        {"a": ("a_1", 2), "a_1": ("joint", 2), "v": ("v_1", 2), "v_1": ("joint", 2)},
        2,
        ("a",),
    ),
}


class ExactDistribution:
    """Enumerates the states of the free Bernoulli layers, and integrates out the Gaussian ones."""

    def __init__(self, machine, observed=None):
        self.machine = machine = jax.tree.map(lambda leaf: np.asarray(leaf, float), machine)
        observed = {name: np.asarray(values, float) for name, values in (observed or {}).items()}
        self.free = [name for name in machine.layers if name not in observed]
        self.binary = [name for name in self.free if name not in machine.log_scales]
        self.gaussian = [name for name in self.free if name in machine.log_scales]
        sizes = [machine.get_size(name) for name in self.binary]
        bits = np.array(list(itertools.product([0.0, 1.0], repeat=sum(sizes))))
        self.states = dict(zip(self.binary, np.split(bits, np.cumsum(sizes)[:-1], 1), strict=True))
        self.states |= {name: np.tile(values, (len(bits), 1)) for name, values in observed.items()}
        # The energy is quadratic in a Gaussian layer, so Laplace's method integrates it exactly.
        log_volume = 0.0
        for name in self.gaussian:
            ((upper, weights),) = machine.weights[name].items()
            top_down = (self.states[upper] - machine.offsets[upper]) @ weights.T
            self.states[name] = machine.biases[name] + self.get_sigma(name) * top_down
            log_volume += np.log(np.sqrt(2 * np.pi) * self.get_sigma(name)).sum()
        self.log_z = logsumexp(-self.compute_energy(self.states)) + log_volume
        self.probabilities = softmax(-self.compute_energy(self.states))

    def get_sigma(self, name):
        return np.exp(self.machine.log_scales.get(name, 0.0))

    def compute_energy(self, units):
        machine, total = self.machine, 0.0
        for name, x in units.items():
            if name in machine.log_scales:
                total += (((x - machine.biases[name]) / self.get_sigma(name)) ** 2).sum(-1) / 2
            else:
                total -= x @ machine.biases[name]
        s = {name: x / self.get_sigma(name) - machine.offsets[name] for name, x in units.items()}
        for lower, upper in machine.links:
            total -= np.einsum("ni,ij,nj->n", s[lower], machine.weights[lower][upper], s[upper])
        return total

    def compute_moments(self):
        """Returns E[x xᵀ] of the free units. A leading 1 in `x` makes it include the means."""
        rows = self._stack_free_units(self.states)
        variances = [
            np.ones(self.machine.get_size(name))
            * self.get_sigma(name) ** 2
            * (name in self.gaussian)
            for name in self.free
        ]
        return (rows.T * self.probabilities) @ rows + np.diag(np.concatenate([[0], *variances]))

    def sample(self, seed, count):
        rng = np.random.default_rng(seed)
        indices = rng.choice(len(self.probabilities), count, p=self.probabilities)
        units = {name: values[indices] for name, values in self.states.items()}
        for name in self.gaussian:
            units[name] += self.get_sigma(name) * rng.standard_normal(units[name].shape)
        return {name: values.astype(np.float32) for name, values in units.items()}

    def compute_max_z_score(self, chains):
        """Returns the largest error in the moments of independent chains, in standard errors."""
        rows = self._stack_free_units(chains)
        moments = rows.T @ rows / len(rows)
        variance = (rows**2).T @ rows**2 / len(rows) - moments**2
        errors = np.abs(moments - self.compute_moments())
        return np.max(errors / np.sqrt((variance + 1e-3) / len(rows)))

    def _stack_free_units(self, units):
        columns = [np.asarray(units[name], float) for name in self.free]
        return np.hstack([np.ones((len(columns[0]), 1)), *columns])


def _make_machine(architecture, seed):
    layers, joint_size, gaussian = ARCHITECTURES[architecture]
    sizes = {name: size for name, (_, size) in layers.items()} | {"joint": joint_size}
    rng = np.random.default_rng(seed)
    machine = Machine(
        weights={
            name: {upper: rng.normal(0, 0.9, (size, sizes[upper]))}
            for name, (upper, size) in layers.items()
        },
        biases={name: rng.normal(0, 0.5, size) for name, size in sizes.items()},
        offsets={name: rng.uniform(0.2, 0.8, size) for name, size in sizes.items()},
        log_scales={name: rng.uniform(-0.5, 0.5, sizes[name]) for name in gaussian},
    )
    return jax.tree.map(np.float32, machine)


@pytest.fixture(scope="module", autouse=True)
def disable_xla_optimization():
    """These programs are tiny, so optimising them would take far longer than running them."""
    options = {"xla_backend_optimization_level": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "jit", functools.partial(jax.jit, compiler_options=options))
        yield


@pytest.fixture(scope="session", params=["binary rbm", "gaussian rbm", "multimodal"])
def architecture(request):
    return request.param


@pytest.fixture(scope="session")
def make_machine():
    return _make_machine


@pytest.fixture(scope="session")
def exact():
    return ExactDistribution
