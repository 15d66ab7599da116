"""Diagnostics of divergence in training, and of the mixing of Gibbs chains."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.boltzmann.distribution import energy
from dbm_jax.boltzmann.machine import Machine, Units
from dbm_jax.boltzmann.sampling import gibbs
from dbm_jax.errors import DivergenceError

_MAX_SPREAD = 10.0
"""The `Health.spread` above which training has diverged."""

_POWER_FLOOR = 0.01
"""Added to the data's mean square, so that a stream of zeros has a finite `Health.spread`."""

_IDLE_VARIANCE = 1e-4
"""A hidden unit is idle if the variance of its mean over a minibatch is below this."""


class Health(NamedTuple):
    """Diagnostics of one training step, cheap enough to compute at every step.

    Attributes:
        spread: The ratio of the RMS of the model's visible values to that of the data, maximised
            over streams. It stays near 1 in stable training.
        gap: The mean absolute difference between a hidden unit's average under the data and under
            the model. It stays large when the chains do not mix.
        activity: The mean activation of the hidden units under the data.
        idle: The fraction of hidden units whose activation does not depend on the data.
    """

    spread: Float[Array, ""]
    gap: Float[Array, ""]
    activity: Float[Array, ""]
    idle: Float[Array, ""]


def compute_health(machine: Machine, positive: Units, negative: Units) -> Health:
    """Returns the `Health` of a step, from every layer's values in its two phases."""
    hidden = machine.sort_by_distance(machine.visible)
    data_means = jnp.concatenate([positive[name].mean(0) for name in hidden])
    model_means = jnp.concatenate([negative[name].mean(0) for name in hidden])
    variances = jnp.concatenate([positive[name].var(0) for name in hidden])
    power_ratios = [
        jnp.mean(negative[name] ** 2) / (jnp.mean(positive[name] ** 2) + _POWER_FLOOR)
        for name in machine.visible
    ]
    return Health(
        spread=jnp.sqrt(jnp.stack(power_ratios).max()),
        gap=jnp.abs(data_means - model_means).mean(),
        activity=data_means.mean(),
        idle=(variances < _IDLE_VARIANCE).mean(),
    )


def check_health(health: Health) -> None:
    """Checks training diagnostics for divergence. It cannot be called under `jax.jit`.

    Raises:
        DivergenceError: If `health.spread` is 10 or more, or it or `health.gap` is not finite.
    """
    if not (health.spread < _MAX_SPREAD and jnp.isfinite(health.gap)):
        raise DivergenceError(
            f"the Boltzmann machine diverged: the RMS of its samples is {health.spread:.3g} times "
            f"that of the data, expected below {_MAX_SPREAD:g}; lower the learning rate, and check "
            "that the data is finite and standardised"
        )


class Mixing(NamedTuple):
    """Convergence diagnostics of Gibbs chains, computed from the trace of their energy.

    Attributes:
        r_hat: The split potential scale reduction. Near 1, the chains agree with each other.
        effective_samples: The effective sample size of all sweeps of all chains together.
    """

    r_hat: Float[Array, ""]
    effective_samples: Float[Array, ""]


def mixing(key: PRNGKeyArray, machine: Machine, chains: Units, *, sweeps: int = 200) -> Mixing:
    """Measures how well Gibbs chains mix, with TensorFlow Probability's MCMC diagnostics.

    Args:
        key: A PRNG key.
        machine: The parameters.
        chains: The initial values of every layer, for at least two chains.
        sweeps: The number of Gibbs sweeps to trace.

    Returns:
        R-hat and the effective sample size of the chains' energy.

    References:
        Gelman and Rubin, "Inference from iterative simulation using multiple sequences", 1992.
    """
    from tensorflow_probability.substrates.jax import mcmc  # It takes seconds to import.

    machine.check(chains)
    chex.assert_rank(list(chains.values()), 2)

    def step(chains: Units, key: PRNGKeyArray) -> tuple[Units, Array]:
        chains = gibbs(key, machine, chains)
        return chains, energy(machine, chains)

    _, trace = jax.lax.scan(step, chains, jax.random.split(key, sweeps))
    return Mixing(
        mcmc.potential_scale_reduction(trace, split_chains=True),
        mcmc.effective_sample_size(trace, cross_chain_dims=1, filter_beyond_positive_pairs=True),
    )
