"""The feed-forward network that a trained DBM initialises (Sui et al., section 3.5, Figure 4).

The network is one bottom-up sweep of mean-field. Each layer's top-down input comes from the
posterior marginals of the layer above, which are an extra input with separate weights. Before
fine-tuning, the network therefore reproduces the DBM's posterior (Salakhutdinov and Hinton 2009).
"""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dbm_jax.boltzmann.distribution import compute_layer_input, compute_layer_mean
from dbm_jax.boltzmann.machine import JOINT, Machine, Units
from dbm_jax.networks.frame_classifier import (
    HIDDEN_DROPOUT_DIVISOR,
    FrameClassifier,
    centered_sigmoid,
)
from dbm_jax.stage import Params

_MARGINAL_PREFIX = "q_"
"""The input layer that holds the marginals of layer `name` is named `_MARGINAL_PREFIX + name`."""


def get_extra_layers(machine: Machine, input_layer: str) -> tuple[str, ...]:
    """Returns the layers whose posterior means the unrolled network needs as extra inputs.

    They are the layers above a hidden layer, top first, then the visible ones but `input_layer`.
    """
    upper = [
        n
        for n in machine.sort_topologically()
        if any(machine.get_lower_layers(m) for m in machine.get_lower_layers(n))
    ]
    return *reversed(upper), *(name for name in machine.visible if name != input_layer)


def unroll(machine: Machine) -> Machine:
    """Returns the feed-forward network of a DBM, as a machine whose links are used only upward."""
    weights, biases, offsets = dict(machine.weights), dict(machine.biases), dict(machine.offsets)
    for lower, upper in machine.links:
        if machine.get_lower_layers(lower):
            name = _MARGINAL_PREFIX + upper
            weights[name] = weights.get(name, {}) | {lower: machine.weights[lower][upper].T}
            biases[name], offsets[name] = machine.biases[upper], machine.offsets[upper]
    return Machine(weights, biases, offsets, machine.log_scales)


def declare_machine_params(module: nn.Module, initial_params: Params) -> Machine:
    """Declares a machine's fields as parameters of `module`. Only weights and biases train."""
    fields = {n: module.param(n, lambda _, x=initial_params[n]: x) for n in Machine._fields}
    frozen = jax.lax.stop_gradient(Machine(**fields))
    return frozen._replace(weights=fields["weights"], biases=fields["biases"])


def compute_joint_outputs(machine: Machine, units: Units) -> tuple[Array, Array]:
    """Returns the logits of the joint layer given `units`, and their `centered_sigmoid`."""
    logits = machine.biases[JOINT] + compute_layer_input(machine, JOINT, units)
    return logits, centered_sigmoid(logits)


class _UnrolledModule(nn.Module):
    """The forward pass of an unrolled machine. Its features are the joint layer's logits."""

    initial_params: Params
    input_layer: str
    extra_layers: tuple[str, ...]

    @nn.compact
    def __call__(
        self, values: Float[Array, "... D"], extras: Float[Array, "... E"], *, dropout: float
    ) -> tuple[Array, Array]:
        network = declare_machine_params(self, self.initial_params)

        def apply_centered_dropout(name: str, values: Array, rate: float) -> Array:
            center = 0 if name in network.log_scales else network.offsets[name]
            return center + nn.Dropout(rate, deterministic=not rate)(values - center)

        names = [n if n in network.visible else _MARGINAL_PREFIX + n for n in self.extra_layers]
        parts = jnp.split(
            extras, np.cumsum([network.get_size(name) for name in names])[:-1], axis=-1
        )
        inputs = zip([self.input_layer, *names], [values, *parts], strict=True)
        units = {name: apply_centered_dropout(name, x, dropout) for name, x in inputs}
        for name in network.sort_topologically()[len(units) : -1]:
            means = compute_layer_mean(network, name, compute_layer_input(network, name, units))
            units[name] = apply_centered_dropout(name, means, dropout / HIDDEN_DROPOUT_DIVISOR)
        return compute_joint_outputs(network, units)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Unrolled(FrameClassifier):
    """Fine-tunes the result of `unroll`, given in `start`. Its output is the joint layer's logits.

    Attributes:
        input_layer: The visible layer of the first input stream.
        extra_layers: The layers whose posterior means are concatenated in the second input stream.
    """

    input_count: ClassVar[int] = 2
    input_layer: str
    extra_layers: tuple[str, ...]

    def build_module(self, params: Params) -> nn.Module:
        return _UnrolledModule(params, self.input_layer, self.extra_layers)
