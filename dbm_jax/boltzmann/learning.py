"""Joint training by mean-field and persistent chains, and the update that pretraining shares."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from dbm_jax.boltzmann.diagnostics import Health, compute_health
from dbm_jax.boltzmann.distribution import center_values, energy, get_scale, recentre
from dbm_jax.boltzmann.machine import Machine, Units
from dbm_jax.boltzmann.sampling import gibbs, start_chains
from dbm_jax.boltzmann.variational import RowMasks, bound, mean_field
from dbm_jax.optimization import apply_gradients
from dbm_jax.precision import cast_matrices, check_matmul_dtype, matmul


@dataclasses.dataclass(frozen=True)
class Rule:
    """The hyperparameters of `pcd_step` and `cd_step`.

    Attributes:
        optimiser: Any optax optimizer.
        mean_field_sweeps: The maximum number of mean-field sweeps in the positive phase.
        tolerance: If nonzero, mean-field stops once it converges to this. See `mean_field`.
        gibbs_sweeps: The number of Gibbs sweeps in the negative phase: the k of CD-k.
        restarts: The probability that a step resets a chain to its row's posterior. It helps
            mixing, at the cost of some of the bias of contrastive divergence. If it is nonzero,
            there must be one chain for each row of the minibatch.
        centring: The step size of the offsets' moving average of the data means. 0 fixes them.
        scale_bounds: If set, the σ of Gaussian layers are learned, and clipped to this (min, max).
        products: The operand dtype of matrix products, "float32" or "bfloat16". Accumulators and
            parameters are always float32.
    """

    optimiser: optax.GradientTransformation
    _: dataclasses.KW_ONLY
    mean_field_sweeps: int = 5
    tolerance: float = 0.0
    gibbs_sweeps: int = 1
    restarts: float = 0.0
    centring: float = 0.01
    scale_bounds: tuple[float, float] | None = None
    products: str = "float32"

    def __post_init__(self) -> None:
        check_matmul_dtype(self.products)


def build_pcd_optimizer(
    learning_rate: optax.ScalarOrSchedule, *, gradient_floor: float = 1e-2
) -> optax.GradientTransformation:
    """Returns RMSProp, which suits persistent chains better than Adam does.

    Each update raises the energy of the modes that the chains occupy, and momentum would continue
    to do so after they have left. Gradients below `gradient_floor` are not scaled up to unit size.
    """
    return optax.rmsprop(learning_rate, decay=0.99, eps=gradient_floor**2)


class Training(NamedTuple):
    """The train state of a Boltzmann machine.

    Attributes:
        machine: The current parameters.
        optimiser_state: The state of `Rule.optimiser`.
        chains: The persistent Gibbs chains. Contrastive divergence leaves them empty.
    """

    machine: Machine
    optimiser_state: optax.OptState
    chains: Units


def start_training(key: PRNGKeyArray, machine: Machine, rule: Rule, *, chains: int) -> Training:
    """Initialises the train state of `pcd_step`.

    Args:
        key: A PRNG key.
        machine: The initial parameters.
        rule: The hyperparameters.
        chains: The number of persistent chains.

    Returns:
        The state, with a new optimizer state and chains from `start_chains`.
    """
    return Training(machine, rule.optimiser.init(machine), start_chains(key, machine, chains))


def pcd_step(
    key: PRNGKeyArray, state: Training, data: Units, rule: Rule, *, present: RowMasks | None = None
) -> tuple[Training, Health]:
    """Takes one step of persistent contrastive divergence (stochastic approximation).

    The positive phase is the mean-field posterior `q`, and the negative phase is the chains:

        ∇ bound = E_chains[∇ energy] - E_q[∇ energy]

    Args:
        key: A PRNG key.
        state: The train state, from `start_training` or the previous step.
        data: A minibatch of the observed layers. Any stream that is omitted is inferred.
        rule: The hyperparameters.
        present: For some streams, a mask of the rows that have it. See `mean_field`.

    Returns:
        The new state, and the diagnostics of the step.

    References:
        Tieleman, "Training restricted Boltzmann machines using approximations to the likelihood
        gradient", 2008.
        Sui, Bennamoun and Togneri, "Listening with your eyes", 2015, section 3.3 and Eq. 6.
    """
    chex.assert_rank([*data.values(), *state.chains.values()], 2)
    chex.assert_equal_shape_prefix(list(data.values()), 1)
    state.machine.check(state.chains)
    machine, chains = cast_matrices(state.machine, rule.products), state.chains
    means = mean_field(
        machine, data, present=present, sweeps=rule.mean_field_sweeps, tolerance=rule.tolerance
    )
    if rule.restarts:
        chain_count = len(next(iter(chains.values())))
        key, restart_key = jax.random.split(key)
        should_restart = jax.random.bernoulli(restart_key, rule.restarts, (chain_count, 1))
        chains = {name: jnp.where(should_restart, means[name], chains[name]) for name in chains}
    chains = gibbs(key, machine, chains, sweeps=rule.gibbs_sweeps)

    def compute_loss(params: Machine) -> Array:
        return -bound(params, means, data, present=present).mean() - energy(params, chains).mean()

    gradients = jax.grad(compute_loss)(state.machine)
    gradients = gradients._replace(weights=compute_weight_gradients(machine, means, chains))
    state = update_params(state._replace(chains=chains), gradients, rule)
    return update_offsets(state, means, rule), compute_health(state.machine, means, chains)


def compute_weight_gradients(
    machine: Machine, positive: Units, negative: Units, row_weights: Array | float = 1.0
) -> dict[str, dict[str, Array]]:
    """Returns each link's gradient `E_negative[s sᵀ] - E_positive[s sᵀ]`, of centred values `s`.

    Automatic differentiation gives the same result, but its two transposed matrix products take
    twice as long on a CPU. `row_weights` is a column that weights the rows of both phases.
    """

    def compute_link_gradient(lower: str, upper: str) -> Array:
        left = [center_values(machine, lower, units[lower]).T for units in (negative, positive)]
        right = [
            sign * row_weights / len(units[upper]) * center_values(machine, upper, units[upper])
            for sign, units in ((1, negative), (-1, positive))
        ]
        dtype = machine.weights[lower][upper].dtype
        return matmul(_interleave(*left, axis=1), _interleave(*right, axis=0).astype(dtype))

    return {
        lower: {upper: compute_link_gradient(lower, upper) for upper in uppers}
        for lower, uppers in machine.weights.items()
    }


def _interleave(first: Array, second: Array, *, axis: int) -> Array:
    """Interleaves matrices, so that rows stay on their shards. Unequal ones are concatenated."""
    if first.shape != second.shape:
        return jnp.concatenate([first, second], axis)
    return jax.lax.collapse(jnp.stack([first, second], axis + 1), axis, axis + 2)


def update_params(state: Training, gradients: Machine, rule: Rule) -> Training:
    """Applies `gradients` to the weights and biases, and to log σ if `rule.scale_bounds` is set."""
    frozen = {"offsets": state.machine.offsets}
    if not rule.scale_bounds:
        frozen["log_scales"] = state.machine.log_scales
    gradients = gradients._replace(**optax.tree.zeros_like(frozen))
    machine, optimizer_state = apply_gradients(
        rule.optimiser, state.machine, state.optimiser_state, gradients
    )
    if rule.scale_bounds:
        low, high = jnp.log(jnp.array(rule.scale_bounds))
        log_scales = {name: values.clip(low, high) for name, values in machine.log_scales.items()}
        machine = machine._replace(log_scales=log_scales)
    return Training(machine._replace(**frozen), optimizer_state, state.chains)


def update_offsets(state: Training, means: Units, rule: Rule) -> Training:
    """Moves the centring offsets toward the minibatch average of `means`. See `recentre`."""
    if not rule.centring:
        return state
    targets = {name: mean.mean(0) / get_scale(state.machine, name) for name, mean in means.items()}
    offsets = optax.incremental_update(targets, state.machine.offsets, rule.centring)
    return state._replace(machine=recentre(state.machine, offsets))
