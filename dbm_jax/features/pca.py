"""Principal component analysis: dimensionality reduction without labels."""

import dataclasses

import numpy as np
from jaxtyping import PRNGKeyArray

from dbm_jax.batch import Batch, Stream
from dbm_jax.features.linear import EPSILON, VARIANCE_FLOOR, Moments, project_features
from dbm_jax.stage import Info, Learner, Params, Plan


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pca(Learner):
    """Projects features onto their principal components, scaled to a mean variance of one.

    Attributes:
        dims: The number of components.
        whitening: A component of variance `v` gets a variance proportional to `v^(1 - whitening)`.
    """

    dims: int
    whitening: float = 0.5

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> Moments:
        return Moments.create(batch.streams[0], class_count=1)

    def update(self, key: PRNGKeyArray, state: Moments, batch: Batch) -> tuple[Moments, Info]:
        return state.add_unlabelled(*batch.streams), {}

    def finish(self, state: Moments) -> Params:
        origin, (frame_count,), (sums,), squares = (np.asarray(x, np.float64) for x in state)
        mean = sums / max(frame_count, 1)
        variances, axes = np.linalg.eigh(squares / max(frame_count, 1) - np.outer(mean, mean))
        variances, axes = variances[::-1][: self.dims], axes[:, ::-1][:, : self.dims]
        variances = variances.clip(0) + VARIANCE_FLOOR * variances.mean() + EPSILON
        targets = variances ** (1 - self.whitening)
        scales = np.sign(axes.sum(axis=0) + EPSILON) * np.sqrt(targets / targets.mean() / variances)
        return {"mean": np.float32(origin + mean), "projection": np.float32(axes * scales)}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        return project_features(params, *streams)
