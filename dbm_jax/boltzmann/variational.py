"""Mean-field inference: the factorised posterior, and the lower bound that it maximises."""

import functools
from collections.abc import Callable, Collection

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Bool, Float

from dbm_jax.boltzmann.distribution import compute_layer_input, compute_layer_mean, energy
from dbm_jax.boltzmann.machine import Machine, Units
from dbm_jax.errors import InputError

RowMasks = dict[str, Bool[Array, "..."]]
"""For each stream that only some rows have, a mask of those rows."""

type _Carry = tuple[Units, Array | int, Array | float]
"""The means, the number of sweeps so far, and the change in the last one."""


def compute_clamped_inputs(machine: Machine, clamped: Units) -> Units:
    """Returns the input from the `clamped` layers to each other layer. It is loop-invariant."""
    return {n: compute_layer_input(machine, n, clamped) for n in machine.layers if n not in clamped}


def init_means(machine: Machine, clamped: Units, clamped_inputs: Units) -> Units:
    """Initialises the means of the free layers by one pass outward from the `clamped` layers.

    A layer with input from only some of its neighbours scales it up to stand for all of them, as
    Salakhutdinov and Hinton (2009) double the weights in their bottom-up pass.
    """
    means: Units = {}
    for name in machine.sort_by_distance(clamped):
        neighbours = machine.get_neighbours(name)
        gain = len(neighbours) / sum(other in clamped or other in means for other in neighbours)
        layer_input = clamped_inputs[name] + compute_layer_input(machine, name, means)
        means[name] = compute_layer_mean(machine, name, gain * layer_input)
    return means


def mean_field(
    machine: Machine,
    given: Units,
    *,
    present: RowMasks | None = None,
    sweeps: int = 5,
    tolerance: float = 0.0,
) -> Units:
    """Infers the factorised (mean-field) posterior by coordinate ascent on `bound`.

    Each update sets the mean `μ` of one layer to its conditional mean, which maximises the bound
    over that layer. For a Bernoulli layer:

        μ = sigmoid(b + Σ_neighbours W (μ_neighbour/σ - offset))

    Examples:
        audio = mean_field(machine, {"video": video})["audio"]

    Args:
        machine: The parameters.
        given: The observed layers. Any stream that is omitted is inferred.
        present: For some streams, a mask of the rows that have it. In the other rows it is
            inferred, whatever `given` holds there.
        sweeps: The number of updates of every layer, after the initial outward pass.
        tolerance: If nonzero, `sweeps` is only a limit, and inference stops once no layer's mean
            absolute change in a sweep exceeds this. The result is then not differentiable.

    Returns:
        The mean of every layer, including the observed ones.

    Raises:
        InputError: If no layer is observed in every row, or `given` fails `Machine.check`.

    References:
        Salakhutdinov and Hinton, "Deep Boltzmann machines", 2009.
    """
    present = present or {}
    machine.check_names(present)
    for name, row_mask in present.items():
        chex.assert_is_broadcastable(row_mask.shape, given[name].shape[:-1])
    machine.check(given, present)
    clamped = {name: values for name, values in given.items() if name not in present}
    if not clamped:
        raise InputError(
            f"given must hold at least one layer that has no mask in present, got {sorted(given)}"
        )
    clamped_inputs = compute_clamped_inputs(machine, clamped)

    def clamp_rows(name: str, mean: Array) -> Array:
        return jnp.where(present[name][..., None], given[name], mean) if name in present else mean

    def run_sweep(means: Units) -> Units:
        for name in [*machine.sort_by_distance(given), *sorted(present)]:
            layer_input = clamped_inputs[name] + compute_layer_input(machine, name, means)
            means = means | {name: clamp_rows(name, compute_layer_mean(machine, name, layer_input))}
        return means

    means = init_means(machine, clamped, clamped_inputs)
    if present:  # Rows that have every stream are initialised from all of them.
        masked = {name: clamp_rows(name, means[name]) for name in present}
        inputs = {n: x + compute_layer_input(machine, n, masked) for n, x in clamped_inputs.items()}
        is_complete = functools.reduce(jnp.logical_and, present.values())[..., None]
        from_all = init_means(machine, clamped | masked, inputs)
        means = masked | {n: jnp.where(is_complete, from_all[n], means[n]) for n in from_all}
    if len(means) == 1:  # The initial mean of a single free layer is exact.
        return clamped | means
    return clamped | _iterate_to_fixed_point(run_sweep, means, sweeps, tolerance)


def _iterate_to_fixed_point(
    run_sweep: Callable[[Units], Units], means: Units, max_sweeps: int, tolerance: float
) -> Units:
    if not tolerance:
        return jax.lax.fori_loop(0, max_sweeps, lambda _, means: run_sweep(means), means)

    def step(carry: _Carry) -> _Carry:
        previous, sweep_count, _ = carry
        means = run_sweep(previous)
        changes = [jnp.abs(means[name] - previous[name]).mean() for name in means]
        return means, sweep_count + 1, jnp.stack(changes).max()

    def should_continue(carry: _Carry) -> Array:
        _, sweep_count, change = carry
        return jnp.logical_and(sweep_count < max_sweeps, change > tolerance)

    initial: _Carry = means, 0, jnp.inf
    return jax.lax.while_loop(should_continue, step, initial)[0]


def bound(
    machine: Machine, means: Units, observed: Collection[str], *, present: RowMasks | None = None
) -> Float[Array, "..."]:
    """Computes the variational lower bound on the unnormalised log-likelihood.

    For a factorised posterior `q` with entropy `H`:

        log p(observed) + log Z ≥ H(q) - E_q[energy]

    An inferred Gaussian layer has the variance of its conditional, which is optimal.

    Args:
        machine: The parameters.
        means: The mean of every layer under `q`, as from `mean_field`.
        observed: The names of the observed layers, which contribute no entropy.
        present: For some streams, a mask of the rows in which they are observed.

    Returns:
        The bound for each row, in nats.

    References:
        Salakhutdinov and Hinton, "Deep Boltzmann machines", 2009.
    """
    machine.check_names([*observed, *(present or {})])
    total = -energy(machine, means)
    for name, mean in means.items():
        if name in machine.log_scales:
            entropy = (machine.log_scales[name] + jnp.log(2 * jnp.pi) / 2).sum()
        else:
            entropy = (entr(mean) + entr(1 - mean)).sum(-1)
        total += jnp.where((present or {}).get(name, name in observed), 0, entropy)
    return total
