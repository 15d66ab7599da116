"""Block Gibbs sampling, with any layers clamped."""

from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from dbm_jax.boltzmann.distribution import (
    NoiseRows,
    compute_layer_input,
    compute_layer_mean,
    sample_layer,
)
from dbm_jax.boltzmann.machine import Machine, Units
from dbm_jax.boltzmann.variational import compute_clamped_inputs, init_means


def start_chains(key: PRNGKeyArray, machine: Machine, count: int) -> Units:
    """Initialises Gibbs chains with exact samples of the machine with zero weights.

    Args:
        key: A PRNG key.
        machine: The parameters.
        count: The number of chains.

    Returns:
        For every layer, an array of shape `(count, layer size)`.
    """
    chains = {}
    keys = jax.random.split(key, len(machine.layers))
    for layer_key, name in zip(keys, machine.layers, strict=True):
        mean = compute_layer_mean(machine, name, jnp.zeros((count, machine.get_size(name))))
        chains[name] = sample_layer(layer_key, machine, name, mean)
    return chains


def run_gibbs_sweep(
    key: PRNGKeyArray,
    machine: Machine,
    samples: Units,
    order: Sequence[str],
    clamped_inputs: Units,
    noise_rows: NoiseRows | None = None,
) -> tuple[Units, Units]:
    """Resamples each layer of `order` in turn, given the other `samples` and `clamped_inputs`.

    Returns:
        The new samples, and the conditional means from which they were drawn.
    """
    samples, means = dict(samples), {}
    for layer_key, name in zip(jax.random.split(key, len(order)), order, strict=True):
        layer_input = clamped_inputs[name] + compute_layer_input(machine, name, samples)
        means[name] = compute_layer_mean(machine, name, layer_input)
        samples[name] = sample_layer(layer_key, machine, name, means[name], noise_rows)
    return samples, means


def gibbs(
    key: PRNGKeyArray,
    machine: Machine,
    chains: Units,
    *,
    clamped: Sequence[str] = (),
    sweeps: int = 1,
) -> Units:
    """Advances chains by block Gibbs sampling.

    A sweep draws each free layer from its `conditional`, in bottom-up order.

    Args:
        key: A PRNG key.
        machine: The parameters.
        chains: The current values of every layer, one row per chain.
        clamped: The layers that keep their values.
        sweeps: The number of sweeps.

    Returns:
        The new values of every layer.

    References:
        Geman and Geman, "Stochastic relaxation, Gibbs distributions, and the Bayesian restoration
        of images", 1984.
    """
    machine.check(chains)
    machine.check_names(clamped)
    observed = {name: chains[name] for name in clamped}
    order = [name for name in machine.sort_topologically() if name not in observed]
    for name in order[1:]:
        chex.assert_shape(chains[name], (*chains[order[0]].shape[:-1], None))
    clamped_inputs = compute_clamped_inputs(machine, observed)

    def step(samples: Units, key: PRNGKeyArray) -> tuple[Units, None]:
        return run_gibbs_sweep(key, machine, samples, order, clamped_inputs)[0], None

    free = {name: chains[name] for name in order}
    return observed | jax.lax.scan(step, free, jax.random.split(key, sweeps))[0]


def gibbs_means(
    key: PRNGKeyArray,
    machine: Machine,
    given: Units,
    *,
    sweeps: int = 10,
    noise_rows: NoiseRows | None = None,
) -> Units:
    """Estimates the posterior mean of every layer by Gibbs sampling.

    Each sweep runs outward from the observed layers: with video alone, up the visual stack and down
    the acoustic one. The estimate averages the conditional means (Rao-Blackwellisation), which has
    less variance than averaging the samples.

    Args:
        key: A PRNG key.
        machine: The parameters.
        given: The observed layers.
        sweeps: The number of sweeps to average.
        noise_rows: Assigns random numbers to rows. By default they follow the row index.

    Returns:
        `given`, and the estimated means of the other layers.

    References:
        Sui, Bennamoun and Togneri, "Listening with your eyes", 2015, Algorithm 1.
    """
    machine.check(given)
    order, clamped_inputs = machine.sort_by_distance(given), compute_clamped_inputs(machine, given)

    def step(carry: tuple[Units, Units], key: PRNGKeyArray) -> tuple[tuple[Units, Units], None]:
        samples, averages = carry
        samples, means = run_gibbs_sweep(key, machine, samples, order, clamped_inputs, noise_rows)
        return (samples, jax.tree.map(lambda total, x: total + x / sweeps, averages, means)), None

    initial = init_means(machine, given, clamped_inputs)
    carry = initial, jax.tree.map(jnp.zeros_like, initial)
    (_, averages), _ = jax.lax.scan(step, carry, jax.random.split(key, sweeps))
    return given | averages
