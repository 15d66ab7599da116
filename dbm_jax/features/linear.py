"""Affine transforms fitted from first and second moments: standardisation and LDA."""

import dataclasses
from typing import ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.batch import NO_LABEL, Batch, Stream, sum_by_label
from dbm_jax.stage import Info, Learner, Params, Plan

EPSILON = 1e-12
"""Added to variances, to avoid division by zero on constant data."""

VARIANCE_FLOOR = 1e-4
"""The fraction of the mean variance added to each, so that a constant one is not amplified."""

_ROUNDING_RIDGE = 1e-6
"""The fraction of each mean square added to the variance, to outweigh float32 rounding error."""

_MAX_CLASS_WEIGHT = 3
"""The cap on a class's weight in LDA, in median classes. Without it, silence would dominate."""


class Moments(NamedTuple):
    """The sufficient statistics of labelled frames.

    Attributes:
        origin: An approximate mean, subtracted from each frame to keep float32 sums precise.
        counts: The number of frames in each class.
        sums: The sum of the frames in each class.
        squares: The sum over all classes of the frames' outer products, or only its diagonal.
    """

    origin: Float[Array, " D"]
    counts: Float[Array, " Q"]
    sums: Float[Array, "Q D"]
    squares: Float[Array, " D"] | Float[Array, "D D"]

    @classmethod
    def create(cls, stream: Stream, *, class_count: int, full_covariance: bool = True) -> Moments:
        """Returns zero statistics, whose `origin` is the mean of the valid frames of `stream`."""
        chex.assert_rank(stream.values, 3)
        values, lengths = jax.device_get((stream.values, stream.lengths))
        frames = values[np.arange(values.shape[1]) < lengths[:, None]]
        origin = frames.sum(axis=0, dtype=np.float32) / np.float32(max(len(frames), 1))
        size = len(origin)
        shapes = class_count, (class_count, size), (size, size) if full_covariance else size
        return cls._make([origin, *(np.zeros(shape, np.float32) for shape in shapes)])

    def add_unlabelled(self, stream: Stream) -> Moments:
        """Accumulates the valid frames of `stream` into class 0."""
        return self.add(stream.values, jnp.where(stream.mask, 0, NO_LABEL))

    def add(self, values: Float[Array, "B T D"], labels: Array) -> Moments:
        """Accumulates the frames of `values` whose label is not `NO_LABEL`."""
        chex.assert_shape(values, (*labels.shape, len(self.origin)))
        values = jnp.where(labels[..., None] >= 0, values - self.origin, 0)
        rows, is_full = values.reshape(labels.size, -1), self.squares.ndim == 2
        squares = jnp.matmul(rows.T, rows, precision="highest") if is_full else (rows**2).sum(0)
        return self._replace(
            counts=self.counts + sum_by_label(jnp.ones(labels.shape), labels, len(self.counts)),
            sums=self.sums + sum_by_label(values, labels, len(self.counts)),
            squares=self.squares + squares,
        )


@dataclasses.dataclass(frozen=True)
class Standardise(Learner):
    """Scales each feature to zero mean and unit variance over the training frames."""

    costly: ClassVar[bool] = False

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> Moments:
        return Moments.create(batch.streams[0], class_count=1, full_covariance=False)

    def update(self, key: PRNGKeyArray, state: Moments, batch: Batch) -> tuple[Moments, Info]:
        return state.add_unlabelled(*batch.streams), {}

    def finish(self, state: Moments) -> Params:
        frame_count = max(float(state.counts[0]), 1)
        mean = state.sums[0] / frame_count
        variance = np.maximum(state.squares / frame_count - mean**2, 0)
        scale = (variance + VARIANCE_FLOOR * variance.mean() + EPSILON) ** -0.5
        return {"mean": state.origin + mean, "scale": scale}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        chex.assert_shape(stream.values, (None, None, len(params["mean"])))
        return stream.holding((stream.values - params["mean"]) * params["scale"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lda(Learner):
    """Regularised linear discriminant analysis, with HMM states as the classes.

    It keeps the directions that maximise the between-class variance relative to
    `(1 - shrinkage) W + shrinkage * mean(diag W) I`, where `W` is the within-class covariance.

    Attributes:
        class_count: The number of HMM states.
        dims: The output size. It is capped by the input size and by `class_count - 1`.
        shrinkage: The weight of the isotropic covariance, in [0, 1].
    """

    class_count: int
    dims: int = 40
    shrinkage: float = 0.01

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> Moments:
        return Moments.create(batch.streams[0], class_count=self.class_count)

    def update(self, key: PRNGKeyArray, state: Moments, batch: Batch) -> tuple[Moments, Info]:
        return state.add(batch.streams[0].values, batch.frame_labels()), {}

    def finish(self, state: Moments) -> Params:
        from scipy import linalg  # Slow to import, and not needed for recognition.

        origin, counts, sums, squares = (np.asarray(field, np.float64) for field in state)
        frame_count = max(counts.sum(), 1)
        means, mean = sums / np.maximum(counts, 1)[:, None], sums.sum(axis=0) / frame_count
        within = (1 - self.shrinkage) * (squares - sums.T @ means) / frame_count
        ridge = (
            self.shrinkage * (squares.trace() - np.sum(sums * means)) / frame_count / len(within)
        )
        rounding = _ROUNDING_RIDGE * squares.diagonal() / frame_count
        within[np.diag_indices_from(within)] += ridge + rounding + EPSILON

        weights = np.minimum(counts, _MAX_CLASS_WEIGHT * np.median(counts[counts > 0]))
        deviations = np.sqrt(weights)[:, None] * (means - weights @ means / weights.sum())
        cholesky = linalg.cholesky(within, lower=True)
        whitened = linalg.solve_triangular(cholesky, deviations.T, lower=True)
        axes = linalg.svd(whitened, full_matrices=False)[0][:, : min(self.dims, len(counts) - 1)]
        axes *= np.sign(axes.sum(axis=0) + EPSILON)  # The SVD may give an axis either sign.
        projection = linalg.solve_triangular(cholesky.T, axes)
        return {"mean": np.float32(origin + mean), "projection": np.float32(projection)}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        return project_features(params, *streams)


def project_features(params: Params, stream: Stream) -> Stream:
    """Returns `(x - params["mean"]) @ params["projection"]` for each frame `x` of `stream`."""
    chex.assert_shape(stream.values, (None, None, len(params["mean"])))
    centered = stream.values - params["mean"]
    return stream.holding(jnp.matmul(centered, params["projection"], precision="highest"))
