"""The parameters and architecture of a layered Boltzmann machine, and their initialisation."""

import graphlib
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.errors import InputError

JOINT = "joint"
"""The default name of the top layer."""

_RANGE_TOLERANCE = 1e-5

Units = dict[str, Float[Array, "... _"]]
"""Values by layer name. The last axis indexes units, and leading axes index examples or chains."""


class Machine(NamedTuple):
    """The parameters of a Boltzmann machine: named layers of units, and weights between them.

    The dict keys define the architecture and the leaves are the parameters, so a machine is a
    pytree that `jax.jit`, `jax.grad` and `jax.vmap` accept.

    Attributes:
        weights: `weights[lower][upper]` links two layers. No two Gaussian layers are linked.
        biases: The bias vector of each layer.
        offsets: The centring offsets, subtracted from each layer before the weights apply.
        log_scales: The log standard deviations of the Gaussian layers. The others are Bernoulli.
    """

    weights: dict[str, dict[str, Float[Array, "lower upper"]]]
    biases: Units
    offsets: Units
    log_scales: Units = {}  # noqa: RUF012

    @property
    def layers(self) -> list[str]:
        """The names of all layers, sorted."""
        return sorted(self.biases)

    @property
    def links(self) -> list[tuple[str, str]]:
        """The linked pairs of layers, as (lower, upper)."""
        return sorted((lower, upper) for lower in self.weights for upper in self.weights[lower])

    @property
    def visible(self) -> list[str]:
        """The visible layers, one per stream: those with no layer below them."""
        return [name for name in self.layers if not self.get_lower_layers(name)]

    def get_size(self, name: str) -> int:
        """Returns the number of units in layer `name`."""
        return self.biases[name].shape[-1]

    def get_upper_layers(self, name: str) -> list[str]:
        """Returns the layers directly above layer `name`."""
        return [upper for lower, upper in self.links if lower == name]

    def get_lower_layers(self, name: str) -> list[str]:
        """Returns the layers directly below layer `name`."""
        return [lower for lower, upper in self.links if upper == name]

    def get_neighbours(self, name: str) -> list[str]:
        """Returns the layers linked to layer `name`, the lower ones first."""
        return self.get_lower_layers(name) + self.get_upper_layers(name)

    def sort_topologically(self) -> list[str]:
        """Returns all layers in bottom-up topological order, the visible ones first."""
        graph = {name: self.get_lower_layers(name) for name in self.layers}
        return list(graphlib.TopologicalSorter(graph).static_order())

    def sort_by_distance(self, sources: Iterable[str]) -> list[str]:
        """Returns the layers other than `sources`, in breadth-first order from them."""
        visited = sorted(sources)
        source_count = len(visited)
        for name in visited:
            visited += [other for other in self.get_neighbours(name) if other not in visited]
        return visited[source_count:]

    def check_names(self, names: Iterable[str]) -> None:
        """Raises `InputError` if any of `names` is not a layer of this machine."""
        for name in names:
            if name not in self.biases:
                raise InputError(f"unknown layer {name!r}; expected one of {self.layers}")

    def check_shapes(self, units: Units) -> None:
        """Asserts that the parameter shapes agree, and that `units` match the layer sizes."""
        for lower, upper in self.links:
            chex.assert_shape(
                self.weights[lower][upper], (self.get_size(lower), self.get_size(upper))
            )
        self.check_names(units)
        for name, values in units.items():
            if (size := values.shape[-1]) != self.get_size(name):
                raise InputError(
                    f"layer {name!r} has {self.get_size(name)} units, got {size} values"
                )

    def check(self, units: Units, row_masks: Mapping[str, Any] | None = None) -> None:
        """Validates layer values. Of traced values, only the names and shapes can be checked.

        Args:
            units: Values by layer name.
            row_masks: For some layers, a boolean mask of the rows to check.

        Raises:
            InputError: If a name or size is wrong, or a Bernoulli layer is outside [0, 1].
        """
        self.check_shapes(units)
        for name, values in units.items():
            row_mask = (row_masks or {}).get(name)
            if name in self.log_scales or is_traced((values, row_mask)):
                continue
            with jax.ensure_compile_time_eval():
                invalid = is_outside_unit_interval(values)
                if row_mask is not None:
                    invalid = invalid & row_mask[..., None]
                if invalid.any():
                    raise InputError(
                        f"values of the Bernoulli layer {name!r} must be in [0, 1], got "
                        f"{values[invalid][0]}; rescale them, or use a Gaussian layer"
                    )


def is_traced(tree: Any) -> bool:
    """Returns whether any leaf of `tree` is a tracer, as under `jax.jit` or `jax.vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_outside_unit_interval(values: Array) -> Array:
    """Returns which `values` are outside [0, 1] by more than rounding error. NaN is not."""
    return (values < -_RANGE_TOLERANCE) | (values > 1 + _RANGE_TOLERANCE)


def create(
    key: PRNGKeyArray,
    streams: Mapping[str, Sequence[int]],
    joint: int,
    *,
    binary: Collection[str] = (),
    spread: float = 0.01,
    top: str = JOINT,
) -> Machine:
    """Initialises a Boltzmann machine: a stack of layers for each stream, under one top layer.

    Examples:
        create(key, {"x": [784]}, 500, binary=["x"])                          # an RBM
        create(key, {"x": [784, 500]}, 1000, binary=["x"])                    # a DBM
        create(key, {"video": [1770, 2048, 1024], "audio": [143, 256, 128]}, 256)

    Args:
        key: A PRNG key.
        streams: Each stream's layer sizes from the visible layer up. The layers of stream "x" are
            named "x", "x_1", "x_2" and so on.
        joint: The size of the top layer.
        binary: The streams whose visible units are Bernoulli. The others are Gaussian, and their
            data should be standardised. Hidden units are always Bernoulli.
        spread: The standard deviation of the initial weights.
        top: The name of the top layer.

    Returns:
        A machine with normal weights, zero biases, and offsets at the means that those biases give.

    Raises:
        InputError: If `binary` names an unknown stream, layer names collide, or a size is below 1.
    """
    if not streams.keys() >= set(binary):
        raise InputError(f"binary must list streams from {sorted(streams)}, got {[*binary]}")
    sizes = {top: joint}
    links: list[tuple[str, str]] = []
    for stream, layer_sizes in sorted(streams.items()):
        names = [get_layer_name(stream, depth) for depth in range(len(layer_sizes))]
        if not names or sizes.keys() & names or min(*layer_sizes, joint) < 1:
            raise InputError(
                f"stream {stream!r} must have unique layer names and positive sizes, got "
                f"{[*names, top]} with sizes {[*layer_sizes, joint]}"
            )
        sizes |= dict(zip(names, layer_sizes, strict=True))
        links += itertools.pairwise([*names, top])
    gaussian, keys = streams.keys() - binary, jax.random.split(key, len(links))
    return Machine(
        weights={
            lower: {upper: spread * jax.random.normal(link_key, (sizes[lower], sizes[upper]))}
            for link_key, (lower, upper) in zip(keys, links, strict=True)
        },
        biases={name: jnp.zeros(size) for name, size in sizes.items()},
        offsets={
            name: jnp.zeros(size) if name in gaussian else jnp.full(size, 0.5, jnp.float32)
            for name, size in sizes.items()
        },
        log_scales={name: jnp.zeros(sizes[name]) for name in gaussian},
    )


def get_layer_name(stream: str, depth: int) -> str:
    """Returns the name that `create` gives to layer `depth` of `stream`. Depth 0 is visible."""
    return f"{stream}_{depth}" if depth else stream
