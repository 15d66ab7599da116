"""Estimates of the log partition function `log Z`, and the likelihood bound that needs them."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.boltzmann.distribution import (
    compute_base_rate_bias,
    compute_layer_input,
    compute_layer_mean,
    energy,
    get_scale,
    marginalize_layer,
    sample_layer,
)
from dbm_jax.boltzmann.machine import Machine, Units
from dbm_jax.boltzmann.sampling import start_chains
from dbm_jax.boltzmann.variational import bound, mean_field


class Estimate(NamedTuple):
    """An importance-sampling estimate of the log partition function.

    Attributes:
        log_z: The estimate, in nats.
        error: Its standard error, which is reliable only if `effective_runs` is well above 1.
        effective_runs: The effective sample size `(Σw)² / Σw²` of the importance weights `w`.
    """

    log_z: Float[Array, ""]
    error: Float[Array, ""]
    effective_runs: Float[Array, ""]


@functools.partial(jax.jit, static_argnames=("runs", "steps"))
@jax.default_matmul_precision("float32")
def ais(key: PRNGKeyArray, machine: Machine, *, runs: int = 100, steps: int = 1000) -> Estimate:
    """Estimates `log Z` by annealed importance sampling. In expectation it is a lower bound.

    Chains move through unnormalised distributions `p_0, ..., p_K`, from independent units to the
    machine:

        log Z ≈ log Z_0 + log mean_runs Π_k p_k(x_k) / p_(k-1)(x_k)

    The means of `p_0` are the machine's offsets. Centring keeps those at the data's means, so `p_0`
    is the base-rate model.

    Args:
        key: A PRNG key.
        machine: The parameters.
        runs: The number of independent chains.
        steps: The number `K` of equally spaced inverse temperatures.

    Returns:
        The estimate, with its standard error.

    References:
        Neal, "Annealed importance sampling", 2001.
        Salakhutdinov and Murray, "On the quantitative analysis of deep belief networks", 2008.
    """
    chain_key, key = jax.random.split(key)
    chains = start_chains(chain_key, _anneal(machine, 0), runs)
    log_ratio = _estimate_log_ratio(key, machine, chains, jnp.linspace(0, 1, steps + 1))
    return log_ratio._replace(log_z=_compute_base_log_z(machine) + log_ratio.log_z)


def reverse_ais(
    key: PRNGKeyArray, machine: Machine, chains: Units, *, steps: int = 1000
) -> Estimate:
    """Estimates `log Z` along the path of `ais` in reverse. In expectation it is an upper bound.

    The two estimates therefore bracket `log Z`, provided that `chains` are exact samples.

    Args:
        key: A PRNG key.
        machine: The parameters.
        chains: Samples of every layer, one row per run. The best approximation is usually the
            persistent chains of training, after more sweeps of `gibbs`.
        steps: The number of equally spaced inverse temperatures.

    Returns:
        The estimate, with its standard error.

    References:
        Grosse, Ghahramani and Adams, "Sandwiching the marginal likelihood using bidirectional
        Monte Carlo", 2015.
    """
    machine.check(chains)
    return _run_reverse_ais(key, machine, chains, steps)


@functools.partial(jax.jit, static_argnames="steps")
@jax.default_matmul_precision("float32")
def _run_reverse_ais(key: PRNGKeyArray, machine: Machine, chains: Units, steps: int) -> Estimate:
    log_ratio = _estimate_log_ratio(key, machine, chains, jnp.linspace(1, 0, steps + 1))
    return log_ratio._replace(log_z=_compute_base_log_z(machine) - log_ratio.log_z)


def log_likelihood_bound(
    machine: Machine, data: Units, log_z: Float[Array, ""], *, sweeps: int = 20
) -> Float[Array, "..."]:
    """Computes the variational lower bound on the log-likelihood: `bound - log Z`.

    For an RBM with no missing stream, it equals the log-likelihood.

    Args:
        machine: The parameters.
        data: The observed layers. Any stream that is omitted is marginalised.
        log_z: The log partition function, such as `ais(key, machine).log_z`.
        sweeps: The number of mean-field sweeps.

    Returns:
        The bound for each row, in nats.
    """
    chex.assert_size(jnp.asarray(log_z), 1)
    machine.check(data)
    return _compute_bound(machine, data, sweeps) - log_z


@functools.partial(jax.jit, static_argnames="sweeps")
@jax.default_matmul_precision("float32")
def _compute_bound(machine: Machine, data: Units, sweeps: int) -> Float[Array, "..."]:
    return bound(machine, mean_field(machine, data, sweeps=sweeps), data)


def _estimate_log_ratio(
    key: PRNGKeyArray, machine: Machine, chains: Units, betas: Float[Array, " steps"]
) -> Estimate:
    """Estimates `log Z(betas[-1]) - log Z(betas[0])`, with alternate layers marginalised."""
    machine.check({})
    marginalized = _select_independent_layers(machine)
    sampled = [name for name in machine.layers if name not in marginalized]

    def step(units: Units, xs: tuple[PRNGKeyArray, Array, Array]) -> tuple[Units, Array]:
        key, previous_beta, beta = xs
        inputs = {name: compute_layer_input(machine, name, units) for name in marginalized}

        def compute_log_marginal(beta: Array) -> Array:
            annealed = _anneal(machine, beta)
            terms = [marginalize_layer(annealed, n, beta * inputs[n]) for n in marginalized]
            return sum(terms) - energy(annealed, units)

        increment = compute_log_marginal(beta) - compute_log_marginal(previous_beta)
        annealed, keys = _anneal(machine, beta), jax.random.split(key, len(chains))
        for layer_key, name in zip(keys, marginalized + sampled, strict=True):
            layer_input = (
                inputs[name] if name in inputs else compute_layer_input(machine, name, units)
            )
            mean = compute_layer_mean(annealed, name, beta * layer_input)
            units = units | {name: sample_layer(layer_key, machine, name, mean)}
        return {name: units[name] for name in sampled}, increment

    xs = jax.random.split(key, len(betas) - 1), betas[:-1], betas[1:]
    log_weights = jax.lax.scan(step, {name: chains[name] for name in sampled}, xs)[1].sum(0)
    run_count, weights = len(log_weights), jax.nn.softmax(log_weights)
    return Estimate(
        log_z=jax.nn.logsumexp(log_weights) - jnp.log(run_count),
        error=jnp.sqrt(run_count) * weights.std(ddof=1),
        effective_runs=1 / jnp.square(weights).sum(),
    )


def _anneal(machine: Machine, beta: Array | float) -> Machine:
    """Interpolates between the base-rate model at `beta` = 0 and `machine` at `beta` = 1."""
    base = {
        name: compute_base_rate_bias(machine, name, offset * get_scale(machine, name))
        for name, offset in machine.offsets.items()
    }
    biases = {name: base[name] + beta * (machine.biases[name] - base[name]) for name in base}
    weights = jax.tree.map(lambda weights: beta * weights, machine.weights)
    return machine._replace(weights=weights, biases=biases)


def _compute_base_log_z(machine: Machine) -> Float[Array, ""]:
    base = _anneal(machine, 0)
    terms = [marginalize_layer(base, name, jnp.zeros(base.get_size(name))) for name in base.layers]
    return jnp.stack(terms).sum()


def _select_independent_layers(machine: Machine) -> list[str]:
    """Returns a maximal set of layers with no link between any two, chosen largest first."""
    selected: list[str] = []
    for name in sorted(machine.layers, key=machine.get_size, reverse=True):
        if set(machine.get_neighbours(name)).isdisjoint(selected):
            selected.append(name)
    return selected
