"""The energy of a Boltzmann machine, and its conditional distributions.

The weights act on centred values `s = x/σ - offset`, where σ is 1 for a Bernoulli layer. A layer's
input `a` is the weighted sum of its neighbours' centred values: its pre-activation without the
bias `b`. Given `a`, its units are independent: Bernoulli(sigmoid(b + a)) or Normal(b + σa, σ²).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dbm_jax.boltzmann.machine import Machine, Units
from dbm_jax.precision import matmul
from dbm_jax.prng import sample_uniform

Values = Float[Array, "... D"]

_MIN_BASE_RATE = 1e-3
"""The minimum probability of either state of a Bernoulli unit in `compute_base_rate_bias`."""


def get_scale(machine: Machine, name: str) -> Float[Array, " D"] | float:
    """Returns the standard deviation σ of Gaussian layer `name`, or 1 for a Bernoulli layer."""
    return jnp.exp(machine.log_scales[name]) if name in machine.log_scales else 1.0


def center_values(machine: Machine, name: str, values: Values) -> Values:
    """Returns the centred values `x/σ - offset` of layer `name`."""
    return values / get_scale(machine, name) - machine.offsets[name]


def compute_layer_input(machine: Machine, name: str, units: Units) -> Values:
    """Returns the input to layer `name` from those of its neighbours that are in `units`."""
    links = {lower: machine.weights[lower][name] for lower in machine.get_lower_layers(name)}
    links |= {
        upper: machine.weights[name][upper].T
        for upper in machine.get_upper_layers(name)
        if upper in units
    }
    terms = (
        matmul(center_values(machine, other, units[other]), weights)
        for other, weights in links.items()
        if other in units
    )
    return sum(terms, jnp.zeros(machine.get_size(name)))


def compute_layer_mean(machine: Machine, name: str, layer_input: Values) -> Values:
    """Returns the conditional mean of layer `name`, given its input."""
    if name in machine.log_scales:
        return machine.biases[name] + get_scale(machine, name) * layer_input
    return jax.nn.sigmoid(machine.biases[name] + layer_input)


def compute_base_rate_bias(machine: Machine, name: str, mean: Values) -> Values:
    """Returns the bias that gives layer `name` this `mean` at zero input, clipped to be finite."""
    if name in machine.log_scales:
        return mean
    return jax.scipy.special.logit(mean.clip(_MIN_BASE_RATE, 1 - _MIN_BASE_RATE))


class NoiseRows(NamedTuple):
    """Selects rows `indices` of the random numbers that a draw of `row_count` rows would use."""

    indices: Int[Array, " N"]
    row_count: int


def sample_layer(
    key: PRNGKeyArray, machine: Machine, name: str, mean: Values, rows: NoiseRows | None = None
) -> Values:
    """Samples layer `name` given its `mean`. A row's noise does not depend on the sharding."""
    is_gaussian = name in machine.log_scales
    draw = functools.partial(jax.random.normal, dtype=mean.dtype) if is_gaussian else sample_uniform
    if rows is None:
        noise = draw(key, mean.shape)
    else:
        noise = draw(key, (rows.row_count, mean.shape[-1]))[rows.indices]
    return (
        mean + get_scale(machine, name) * noise
        if is_gaussian
        else (noise < mean).astype(mean.dtype)
    )


def marginalize_layer(machine: Machine, name: str, layer_input: Values) -> Float[Array, "..."]:
    """Sums or integrates out layer `name`, given its input `a`.

    Returns:
        `log Σ_x exp(s(x)·a - E_layer(x))`, where `E_layer` is the layer's bias term of the energy.
    """
    bias, sigma = machine.biases[name], get_scale(machine, name)
    if name in machine.log_scales:
        log_volume = jnp.log(sigma * jnp.sqrt(2 * jnp.pi))
        per_unit = layer_input * (bias / sigma + layer_input / 2) + log_volume
    else:
        per_unit = jax.nn.softplus(bias + layer_input)
    return (per_unit - layer_input * machine.offsets[name]).sum(-1)


def energy(machine: Machine, units: Units) -> Float[Array, "..."]:
    """Computes the energy `E` of a Boltzmann machine, whose distribution is `exp(-E) / Z`.

    With biases `b`, weights `W` and centred values `s = x/σ - offset`:

        E = Σ_Gaussian |x - b|²/2σ² - Σ_Bernoulli b·x - Σ_links s_lower · W s_upper

    Args:
        machine: The parameters.
        units: Values by layer name. Terms that involve any other layer are omitted.

    Returns:
        The energy of each row.

    References:
        Sui, Bennamoun and Togneri, "Listening with your eyes", 2015, Eq. 1-5.
    """
    machine.check(units)
    total = jnp.zeros(())
    for name, values in units.items():
        lower_units = {
            lower: units[lower] for lower in machine.get_lower_layers(name) if lower in units
        }
        bottom_up, bias = compute_layer_input(machine, name, lower_units), machine.biases[name]
        if name in machine.log_scales:
            total += jnp.square((values - bias) / get_scale(machine, name)).sum(-1) / 2
        else:
            total -= (values * bias).sum(-1)
        total -= (bottom_up * center_values(machine, name, values)).sum(-1)
    return total


def conditional(machine: Machine, name: str, units: Units) -> Values:
    """Computes the conditional mean of one layer, given its neighbours.

    With `a = Σ_neighbours W s`, it is `sigmoid(b + a)` for a Bernoulli layer, and `b + σa` for a
    Gaussian one.

    Args:
        machine: The parameters.
        name: The layer to infer.
        units: Values by layer name. They must include every neighbour of `name`.

    Returns:
        The mean of each unit: for a Bernoulli layer, P(unit = 1).

    References:
        Sui, Bennamoun and Togneri, "Listening with your eyes", 2015, Eq. 7-9.
    """
    machine.check_names([name])
    machine.check(units)
    neighbours = {other: units[other] for other in machine.get_neighbours(name)}
    return compute_layer_mean(machine, name, compute_layer_input(machine, name, neighbours))


def recentre(machine: Machine, offsets: Units) -> Machine:
    """Reparameterises a machine about new centring offsets, keeping its distribution.

    Each bias absorbs the change: `b += σ Σ_neighbours W (new offset - old offset)`.

    Args:
        machine: The parameters.
        offsets: The new offsets of some or all layers.

    Returns:
        The machine with these offsets and adjusted biases.

    References:
        Montavon and Müller, "Deep Boltzmann machines and the centering trick", 2012.
    """
    machine.check_shapes(offsets)
    centers = {name: offset * get_scale(machine, name) for name, offset in offsets.items()}
    biases = {
        name: bias + get_scale(machine, name) * compute_layer_input(machine, name, centers)
        for name, bias in machine.biases.items()
    }
    return machine._replace(biases=biases, offsets=machine.offsets | offsets)
