"""Self-organising maps (SOMs): Eq. 1-3 of Sagheer et al. (2005), and Kohonen's batch algorithm.

A map is a codebook with a weight vector `W_u` for each unit `u`, and a grid of the units'
coordinates `r_u`. The best matching unit (BMU) `c` of an input `I` is the unit nearest to it.

    N  inputs     U  units     G  grid axes     E  epochs
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dbm_jax.precision import matmul

Codebook = Float[Array, "U D"]
Grid = Float[Array, "U G"]
Inputs = Float[Array, "N D"]
Scalar = Float[Array, ""] | float

_MIN_TOTAL_WEIGHT = 1e-20
"""The batch update leaves a unit unchanged if its neighbourhood weights sum to less than this."""


class SufficientStatistics(NamedTuple):
    """The count and the sum of the inputs assigned to each unit, and their total squared error."""

    counts: Float[Array, "... U"]
    sums: Float[Array, "... U D"]
    squared_error: Float[Array, "..."]


def grid(shape: tuple[int, ...]) -> Grid:
    """Returns the unit coordinates of a rectangular lattice of `shape`, in row-major order."""
    return jnp.asarray(np.indices(shape).reshape(len(shape), -1).T, jnp.float32)


def random_start(key: PRNGKeyArray, inputs: Inputs, grid: Grid) -> Codebook:
    """Initializes a codebook with a random sample of `inputs`, one for each unit of `grid`."""
    chex.assert_rank([inputs, grid], 2)
    return jax.random.choice(key, inputs, (len(grid),), replace=len(inputs) < len(grid))


def pca_start(inputs: Inputs, grid: Grid) -> Codebook:
    """Initializes a codebook linearly along the principal axes of `inputs`.

    The longest side of `grid` lies along the first axis, and each side spans one standard deviation
    in both directions. The map is therefore topologically ordered before training.
    """
    chex.assert_rank([inputs, grid], 2)
    mean = inputs.mean(0)
    _, stds, axes = jnp.linalg.svd((inputs - mean) / len(inputs) ** 0.5, full_matrices=False)
    # The sign of a singular vector is arbitrary, so each is aligned with a fixed ramp vector.
    axes *= jnp.where(axes @ jnp.arange(1, len(mean) + 1) < 0, -1, 1)[:, None]
    extents = grid.max(0)
    coordinates = ((2 * grid - extents) / jnp.maximum(extents, 1))[:, jnp.argsort(-extents)]
    rank = min(grid.shape[1], len(axes))
    return mean + matmul(coordinates[:, :rank] * stds[:rank], axes[:rank])


def compute_relative_distances(codebook: Codebook, inputs: Inputs) -> Float[Array, "U N"]:
    """Returns `|I - W_u|² - |I|²`, which ranks the units as Eq. 1 does, in one matrix product."""
    chex.assert_shape([codebook, inputs], (None, codebook.shape[-1]))
    return (codebook**2).sum(1)[:, None] - 2 * matmul(codebook, inputs.T)


def find_best_matching_units(codebook: Codebook, inputs: Inputs) -> Int[Array, " N"]:
    """Returns the BMU of each input, by Eq. 1: `c = argmin_u |I - W_u|`."""
    return compute_relative_distances(codebook, inputs).argmin(0)


def neighbourhood_kernel(
    grid: Grid, bmu: Int[Array, "..."], sigma: Scalar
) -> Float[Array, "... U"]:
    """Returns Eq. 3 without its learning rate: `exp(-|r_c - r_u| / 2σ²)`.

    The grid distance is not squared, as in the paper.
    """
    return jnp.exp(-jnp.linalg.norm(grid[bmu, None] - grid, axis=-1) / (2 * sigma**2))


def exponential_decay(
    endpoints: tuple[float, ...], progress: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Returns `α(t)` or `σ(t)`, which decays between two `endpoints` as `progress` goes 0 to 1."""
    import optax  # Slow to import, and recognition does not need it.

    initial, final = endpoints
    return jnp.asarray(optax.exponential_decay(initial, 1, final / initial)(progress))


def online_step(
    codebook: Codebook, grid: Grid, sample: Float[Array, " D"], *, rate: Scalar, sigma: Scalar
) -> tuple[Codebook, Float[Array, ""]]:
    """Updates a codebook with one input `sample`, by Eq. 2: `W_u += h_cu (I - W_u)`.

    Returns:
        The new codebook, and the squared distance to the BMU before the update.
    """
    chex.assert_shape(codebook, (len(grid), *sample.shape))
    squared_distances = ((sample - codebook) ** 2).sum(1)
    step_sizes = rate * neighbourhood_kernel(grid, squared_distances.argmin(), sigma)
    return codebook + step_sizes[:, None] * (sample - codebook), squared_distances.min()


def train_online(
    codebook: Codebook,
    grid: Grid,
    inputs: Inputs,
    *,
    rates: Float[Array, " N"],
    sigmas: Float[Array, " N"],
) -> tuple[Codebook, Float[Array, " N"]]:
    """Trains a map with the paper's online algorithm: one `online_step` for each input, in order.

    Args:
        codebook: The initial weight vectors.
        grid: The coordinates of the units.
        inputs: The training vectors.
        rates: The learning rate `α` of each step.
        sigmas: The neighbourhood width `σ` of each step.

    Returns:
        The trained codebook, and the squared error of each input before its update.
    """
    chex.assert_shape([rates, sigmas], (len(inputs),))

    def step(codebook: Codebook, arguments: tuple[Array, Array, Array]) -> tuple[Codebook, Array]:
        sample, rate, sigma = arguments
        return online_step(codebook, grid, sample, rate=rate, sigma=sigma)

    return jax.lax.scan(step, codebook, (inputs, rates, sigmas))


def compute_statistics(
    codebook: Codebook, inputs: Inputs, weights: Float[Array, " N"]
) -> SufficientStatistics:
    """Assigns each input to its BMU. The results of batches add, and padding has `weights` zero."""
    chex.assert_shape(weights, (len(inputs),))
    distances = compute_relative_distances(codebook, inputs)
    bmus = distances.argmin(0)
    return SufficientStatistics(
        counts=jax.ops.segment_sum(weights, bmus, len(codebook)),
        sums=jax.ops.segment_sum(weights[:, None] * inputs, bmus, len(codebook)),
        squared_error=weights @ jnp.maximum(distances.min(0) + (inputs**2).sum(1), 0),
    )


def batch_step(
    codebook: Codebook, grid: Grid, statistics: SufficientStatistics, sigma: Scalar
) -> Codebook:
    """Returns the fixed point of Eq. 2 over all inputs: `W_u = Σ h_cu I / Σ h_cu`.

    A unit outside the neighbourhood of every BMU keeps its weight vector.
    """
    chex.assert_shape([codebook, statistics.sums], (len(grid), codebook.shape[-1]))
    kernel = neighbourhood_kernel(grid, jnp.arange(len(grid)), sigma)
    total_weights = (kernel @ statistics.counts)[:, None]
    means = matmul(kernel, statistics.sums) / jnp.maximum(total_weights, _MIN_TOTAL_WEIGHT)
    return jnp.where(total_weights > _MIN_TOTAL_WEIGHT, means, codebook)


def train_batch(
    codebook: Codebook, grid: Grid, inputs: Inputs, *, sigmas: Float[Array, " E"]
) -> tuple[Codebook, Float[Array, " E"]]:
    """Trains a map with Kohonen's batch algorithm: one `batch_step` for each epoch.

    Args:
        codebook: The initial weight vectors.
        grid: The coordinates of the units.
        inputs: The training vectors.
        sigmas: The neighbourhood width `σ` of each epoch.

    Returns:
        The trained codebook, and the mean squared error before each epoch.

    Example:
        >>> grid = som.grid((8, 8))
        >>> sigmas = jnp.geomspace(1.5, 0.3, 10)
        >>> codebook, _ = som.train_batch(som.pca_start(inputs, grid), grid, inputs, sigmas=sigmas)
    """

    def run_epoch(codebook: Codebook, sigma: Array) -> tuple[Codebook, Array]:
        statistics = compute_statistics(codebook, inputs, jnp.ones(len(inputs)))
        return batch_step(codebook, grid, statistics, sigma), statistics.squared_error / len(inputs)

    return jax.lax.scan(run_epoch, codebook, sigmas)


def quantisation_error(codebook: Codebook, inputs: Inputs) -> Float[Array, ""]:
    """Returns the mean Euclidean distance from each input to its BMU."""
    bmus = find_best_matching_units(codebook, inputs)
    return jnp.linalg.norm(inputs - codebook[bmus], axis=1).mean()


def topographic_error(codebook: Codebook, grid: Grid, inputs: Inputs) -> Float[Array, ""]:
    """Returns the fraction of inputs whose two nearest units are not adjacent, even diagonally."""
    chex.assert_equal_shape_prefix([codebook, grid], 1)
    _, nearest_units = jax.lax.top_k(-compute_relative_distances(codebook, inputs).T, 2)
    first, second = nearest_units.T
    return (jnp.abs(grid[first] - grid[second]).max(-1) > 1).mean()
