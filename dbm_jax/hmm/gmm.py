"""Gaussian mixture emissions, with diagonal or full covariances.

A Gaussian is an exponential family: its log-density is linear in a frame's moments `[1, x, x²]`,
and its sufficient statistics are sums of the same moments. Scoring and accumulating statistics are
therefore one matrix product each.
"""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dbm_jax.hmm.graphs import LOG_ZERO

MIN_OCCUPANCY = 1e-3
"""The expected frame count below which a state is treated as unobserved."""

_RELATIVE_VARIANCE_FLOOR = 0.01
"""The minimum variance of a component, as a fraction of the global variance."""

_ABSOLUTE_VARIANCE_FLOOR = 1e-6
"""Added to the relative floor, which is zero for a constant feature."""

_MIN_COUNT = 1e-10
"""Prevents division by zero for an unused component."""

_SPLIT_OFFSET = 0.2
"""The distance by which splitting moves each of the two means, in standard deviations."""


class Gmm(NamedTuple):
    """A Gaussian mixture for each state. A component of weight zero is unused until a split."""

    weights: Float[Array, "M Q"]
    means: Float[Array, "M Q D"]
    covariances: Float[Array, "M Q D"] | Float[Array, "M Q D D"]

    @property
    def full_covariance(self) -> bool:
        """Whether `covariances` holds matrices rather than diagonals."""
        return self.covariances.ndim == 4


def compute_moments(frames: Float[Array, "*L D"], *, full_covariance: bool) -> Float[Array, "*L F"]:
    """Returns `[1, x, x²]` for each frame `x`, or `[1, x, vec(xxᵀ)]` if `full_covariance`."""
    products = frames[..., :, None] * frames[..., None, :] if full_covariance else frames**2
    second_moments = products.reshape(*frames.shape[:-1], -1)
    return jnp.concatenate([jnp.ones_like(frames[..., :1]), frames, second_moments], axis=-1)


def compute_natural_parameters(gmm: Gmm) -> Float[Array, "M Q F"]:
    """Returns the coefficients of a frame's moments in each component's weighted log-density."""
    chex.assert_shape(gmm.means, (*gmm.weights.shape, None))
    chex.assert_equal_shape_prefix([gmm.means, gmm.covariances], 3)
    if gmm.full_covariance:
        precisions = jnp.linalg.inv(gmm.covariances)
        linear = jnp.sum(precisions * gmm.means[..., None, :], axis=-1)
        log_determinant = jnp.linalg.slogdet(2 * jnp.pi * gmm.covariances).logabsdet
    else:
        precisions = 1 / gmm.covariances
        linear = precisions * gmm.means
        log_determinant = jnp.log(2 * jnp.pi * gmm.covariances).sum(axis=-1)
    constant = jnp.maximum(jnp.log(gmm.weights), LOG_ZERO)
    constant -= (log_determinant + jnp.sum(linear * gmm.means, axis=-1)) / 2
    quadratic = -precisions.reshape(*constant.shape, -1) / 2
    return jnp.concatenate([constant[..., None], linear, quadratic], axis=-1)


def score_components(
    natural_parameters: Float[Array, "M S F"], moments: Float[Array, "*L F"]
) -> Float[Array, "*L M S"]:
    """Returns `log w + log N(x; μ, Σ)` for each frame and each component."""
    chex.assert_shape(natural_parameters, (None, None, moments.shape[-1]))
    # The terms nearly cancel, so an accelerator's default 10-bit mantissa is insufficient.
    return jnp.einsum("...f,msf->...ms", moments, natural_parameters, precision="highest")


def marginalize_components(scores: Float[Array, "*L M S"]) -> Float[Array, "*L S"]:
    """Returns the logsumexp over components, unrolled so that it compiles to one fused loop."""
    components = jnp.unstack(scores, axis=-2)
    maximum = jax.lax.stop_gradient(functools.reduce(jnp.maximum, components))
    if len(components) == 1:
        return maximum
    return maximum + jnp.log(sum(jnp.exp(component - maximum) for component in components))


def log_density(
    gmm: Gmm, frames: Float[Array, "*L D"], states: Int[Array, " S"] | slice = slice(None)
) -> Float[Array, "*L S"]:
    """Returns the log-density of each frame under the mixture of each of `states`, or of all."""
    chex.assert_equal_shape_suffix([frames, gmm.means], 1)
    natural_parameters = compute_natural_parameters(gmm)[:, states]
    moments = compute_moments(frames, full_covariance=gmm.full_covariance)
    return marginalize_components(score_components(natural_parameters, moments))


def m_step(
    moment_sums: Float[Array, "M Q F"], *, dims: int, full_covariance: bool, shrinkage: float
) -> Gmm:
    """Estimates the mixtures from their sufficient statistics, in float64 on the host.

    Each covariance is shrunk toward the pooled covariance, and then floored. An unobserved state
    gets the global mean and covariance.

    Args:
        moment_sums: The sum of `compute_moments` over frames, weighted by responsibility.
        dims: The feature dimension.
        full_covariance: Whether the moments are those of full covariances.
        shrinkage: The weight of the pooled covariance, in frames.
    """
    chex.assert_shape(moment_sums, (None, None, 1 + dims + (dims**2 if full_covariance else dims)))
    sums = np.array(moment_sums, np.float64)
    global_sums = sums.sum(axis=(0, 1))
    is_unobserved = sums[..., 0].sum(axis=0) < MIN_OCCUPANCY
    sums[0, is_unobserved] = MIN_OCCUPANCY * global_sums / global_sums[0]

    def compute_mean_and_scatter(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, first, second = np.split(sums, [1, 1 + dims], axis=-1)
        means = first / np.maximum(counts, _MIN_COUNT)
        outer = first[..., :, None] * means[..., None, :] if full_covariance else first * means
        return means, second - outer.reshape(second.shape)

    counts = sums[..., :1]
    means, scatters = compute_mean_and_scatter(sums)
    pooled = scatters.sum(axis=(0, 1)) / counts.sum()
    covariances = (scatters + shrinkage * pooled) / np.maximum(counts + shrinkage, _MIN_COUNT)
    global_covariance = compute_mean_and_scatter(global_sums)[1] / global_sums[0]
    floor = _RELATIVE_VARIANCE_FLOOR * global_covariance + _ABSOLUTE_VARIANCE_FLOOR
    if full_covariance:
        diagonal = floor.reshape(dims, dims).diagonal()
        covariances = _floor_covariances(covariances.reshape(*means.shape, dims), diagonal)
    else:
        covariances = np.maximum(covariances, floor)
    weights = counts[..., 0] / counts[..., 0].sum(axis=0)
    return _build_float32_gmm(weights, means, covariances)


def pad_components(gmm: Gmm, component_count: int) -> Gmm:
    """Appends components of weight zero, up to `component_count` in each mixture."""
    indices = np.minimum(np.arange(component_count), len(gmm.weights) - 1)
    weights, means, covariances = (np.asarray(array)[indices] for array in gmm)
    weights[len(gmm.weights) :] = 0
    return _build_float32_gmm(weights, means, covariances)


def split_components(gmm: Gmm, target_counts: np.ndarray) -> Gmm:
    """Splits the heaviest component of each state until the state has `target_counts` in use."""
    weights, means, covariances = (np.array(array) for array in gmm)
    variances = np.diagonal(covariances, axis1=-2, axis2=-1) if gmm.full_covariance else covariances
    for _ in weights[1:]:
        (states,) = np.nonzero((weights > 0).sum(axis=0) < np.minimum(target_counts, len(weights)))
        heaviest = weights[:, states].argmax(axis=0), states
        unused = weights[:, states].argmin(axis=0), states
        offset = _SPLIT_OFFSET * np.sqrt(variances[heaviest])
        weights[heaviest] = weights[unused] = weights[heaviest] / 2
        means[heaviest], means[unused] = means[heaviest] - offset, means[heaviest] + offset
        covariances[unused] = covariances[heaviest]
    return _build_float32_gmm(weights, means, covariances)


def _floor_covariances(covariances: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Returns the maximum-likelihood covariances subject to `Σ ⪰ diag(floor)`."""
    scale = np.sqrt(np.outer(floor, floor))
    eigenvalues, eigenvectors = np.linalg.eigh(covariances / scale)
    return (eigenvectors * np.maximum(eigenvalues, 1)[..., None, :]) @ eigenvectors.mT * scale


def _build_float32_gmm(*arrays: Any) -> Gmm:
    return Gmm._make(array.astype(np.float32) for array in arrays)
