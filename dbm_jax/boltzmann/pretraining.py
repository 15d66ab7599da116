"""Greedy layer-wise pretraining by contrastive divergence (Sui et al. 2015, section 3.2).

In the full machine a middle layer has input from both sides, but in an RBM from only one. Each RBM
therefore trains with the input to such a layer doubled, and its weights enter the full machine
unscaled (Salakhutdinov and Hinton 2009).
"""

from collections.abc import Collection, Sequence

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from dbm_jax.boltzmann.diagnostics import Health, compute_health
from dbm_jax.boltzmann.distribution import (
    compute_base_rate_bias,
    compute_layer_input,
    compute_layer_mean,
    energy,
    get_scale,
    sample_layer,
)
from dbm_jax.boltzmann.learning import (
    Rule,
    Training,
    compute_weight_gradients,
    update_offsets,
    update_params,
)
from dbm_jax.boltzmann.machine import Machine, Units
from dbm_jax.precision import cast_matrices


def propagate(rbm: Machine, units: Units, doubled: Collection[str]) -> Units:
    """Returns the conditional means of one side of an RBM, given the `units` of the other side.

    The input to each layer in `doubled` is multiplied by two.
    """
    inputs = {name: compute_layer_input(rbm, name, units) for name in rbm.sort_by_distance(units)}
    return {
        name: compute_layer_mean(rbm, name, (2 if name in doubled else 1) * layer_input)
        for name, layer_input in inputs.items()
    }


def init_base_rates(rbm: Machine, data: Units) -> Machine:
    """Sets the biases and offsets of the visible layers to match the means of `data`."""
    rbm.check(data)
    chex.assert_rank(list(data.values()), 2)
    means = {name: jnp.nan_to_num(jnp.nanmean(values, 0)) for name, values in data.items()}
    biases = {name: compute_base_rate_bias(rbm, name, mean) for name, mean in means.items()}
    offsets = {name: mean / get_scale(rbm, name) for name, mean in means.items()}
    return rbm._replace(biases=rbm.biases | biases, offsets=rbm.offsets | offsets)


def start_cd(rbm: Machine, data: Units, rule: Rule) -> Training:
    """Initialises the train state of `cd_step`.

    Args:
        rbm: An untrained RBM.
        data: Examples of the visible layers. NaN values are ignored.
        rule: The hyperparameters.

    Returns:
        The state, with the visible biases and offsets set to match the means of `data`.
    """
    rbm = init_base_rates(rbm, data)
    return Training(rbm, rule.optimiser.init(rbm), {})


def cd_step(
    key: PRNGKeyArray,
    state: Training,
    data: Units,
    rule: Rule,
    *,
    doubled: Collection[str] = (),
    usable: Bool[Array, " N"] | None = None,
) -> tuple[Training, Health]:
    """Takes one step of contrastive divergence (CD-k) on an RBM.

    The negative phase is `k = rule.gibbs_sweeps` Gibbs sweeps from the data:

        ∇ log p ≈ E_k[∇ energy] - E_data[∇ energy]

    Hidden units are sampled. Visible units take their means, unless σ is learned.

    Args:
        key: A PRNG key.
        state: The train state, from `start_cd` or the previous step.
        data: A minibatch of every visible layer.
        rule: The hyperparameters.
        doubled: The layers whose input is doubled: those in the middle of the final DBM.
        usable: A mask of the rows that contribute to the gradient. By default, all do.

    Returns:
        The new state, and the diagnostics of the step.

    References:
        Hinton, "Training products of experts by minimizing contrastive divergence", 2002.
    """
    rbm = cast_matrices(state.machine, rule.products)
    chex.assert_rank(list(data.values()), 2)
    chex.assert_equal_shape_prefix(jax.tree.leaves((data, usable)), 1)
    rbm.check(data)
    (hidden,) = rbm.sort_by_distance(data)
    positive = negative = data | propagate(rbm, data, doubled)
    for keys in jax.random.split(key, (rule.gibbs_sweeps, len(data) + 1)):
        hidden_sample = sample_layer(keys[-1], rbm, hidden, negative[hidden])
        visible = propagate(rbm, {hidden: hidden_sample}, doubled)
        if rule.scale_bounds:
            visible = {n: sample_layer(keys[i], rbm, n, visible[n]) for i, n in enumerate(visible)}
        negative = visible | propagate(rbm, visible, doubled)

    def compute_loss(params: Machine) -> Array:
        contrast = energy(params, positive) - energy(params, negative)
        return jnp.mean(contrast if usable is None else contrast * usable)

    row_weights = 1.0 if usable is None else usable[:, None]
    weights = compute_weight_gradients(rbm, positive, negative, row_weights)
    gradients = jax.grad(compute_loss)(state.machine)._replace(weights=weights)
    state = update_offsets(update_params(state, gradients, rule), positive, rule)
    return state, compute_health(rbm, positive, negative)


def stack(rbms: Sequence[Machine]) -> Machine:
    """Composes pretrained RBMs into one deep Boltzmann machine.

    Args:
        rbms: RBMs trained with their middle layers `doubled`. Equal names denote the same layer.

    Returns:
        A machine with all of their weights. A shared layer has the mean of its biases and offsets.

    References:
        Salakhutdinov and Hinton, "Deep Boltzmann machines", 2009.
    """

    def average_by_name(copies: list[Units]) -> Units:
        names = {name for copy in copies for name in copy}
        return {n: jnp.stack([copy[n] for copy in copies if n in copy]).mean(0) for n in names}

    return Machine(
        weights={name: weights for rbm in rbms for name, weights in rbm.weights.items()},
        biases=average_by_name([rbm.biases for rbm in rbms]),
        offsets=average_by_name([rbm.offsets for rbm in rbms]),
        log_scales=average_by_name([rbm.log_scales for rbm in rbms]),
    )
