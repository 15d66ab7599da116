"""Feature selection by mutual information with the HMM state: MMI, mRMR and CMI.

The features are modelled as Gaussian, with one covariance for all states `c`. Mutual information
then has a closed form from one epoch, whereas histograms of (feature, feature, state) would be
nearly empty:

    I(x; c)     = ½ log(var(x) / var(x | c))
    I(x; y)     = ½ log(var(x) / var(x | y))
    I(x; c | y) = ½ log(var(x | y) / var(x | y, c))
"""

import dataclasses

import chex
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from dbm_jax.batch import Batch, Stream
from dbm_jax.errors import InputError
from dbm_jax.features.linear import EPSILON, Moments
from dbm_jax.stage import Info, Learner, Params, Plan

type _Covariance = Float[np.ndarray, "D D"]
_CRITERIA = ("mmi", "mrmr", "cmi")

_RELATIVE_RIDGE, _ABSOLUTE_RIDGE = 1e-4, 1e-9
"""Added to each variance, so that constants and copies of selected features score zero."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureSelector(Learner):
    """Selects a subset of the features by greedy forward selection.

    Attributes:
        criterion: The score that the next feature `x` maximises, given the selected features `y`.
            "mmi": `I(x; c)`. "mrmr": `I(x; c) - mean I(x; y)`. "cmi": `min I(x; c | y)`.
        class_count: The number of HMM states.
        dims: The number of features to select.
    """

    criterion: str
    class_count: int
    dims: int = 40

    def __post_init__(self) -> None:
        if self.criterion not in _CRITERIA:
            raise InputError(f"criterion must be one of {_CRITERIA}, got {self.criterion!r}")

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> Moments:
        return Moments.create(batch.streams[0], class_count=self.class_count)

    def update(self, key: PRNGKeyArray, state: Moments, batch: Batch) -> tuple[Moments, Info]:
        return state.add(batch.streams[0].values, batch.frame_labels()), {}

    def finish(self, state: Moments) -> Params:
        _, counts, sums, squares = (np.asarray(field, np.float64) for field in state)
        frame_count, total_sum = max(counts.sum(), 1), sums.sum(axis=0)
        total = (squares - np.outer(total_sum, total_sum) / frame_count) / frame_count
        within = (squares - sums.T @ (sums / np.maximum(counts, 1)[:, None])) / frame_count
        ridge = np.diag(_RELATIVE_RIDGE * total.diagonal() + _ABSOLUTE_RIDGE)
        return {"picked": np.array(self._select_features(total + ridge, within + ridge), np.int32)}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        chex.assert_rank(stream.values, 3)
        return stream.holding(stream.values[..., params["picked"]])

    def _select_features(self, total: _Covariance, within: _Covariance) -> list[int]:
        """Returns the selected indices in order, from the total and within-class covariances."""
        relevance = _compute_information(total.diagonal(), within.diagonal())
        scores, redundancy = relevance.copy(), np.zeros_like(relevance)
        selected: list[int] = []
        for _ in range(min(self.dims, len(total))):
            scores[selected] = -np.inf
            selected.append(index := int(scores.argmax()))
            variances = _compute_conditional_variances(total, index)
            if self.criterion == "mrmr":
                redundancy += _compute_information(total.diagonal(), variances)
                scores = relevance - redundancy / len(selected)
            elif self.criterion == "cmi":
                gain = _compute_information(
                    variances, _compute_conditional_variances(within, index)
                )
                scores = gain if len(selected) == 1 else np.minimum(scores, gain)
        return selected


def _compute_conditional_variances(covariance: _Covariance, index: int) -> Float[np.ndarray, " D"]:
    """Returns each feature's variance given feature `index`, floored so that its own is not 0."""
    explained = covariance[index] ** 2 / covariance[index, index]
    return np.maximum(covariance.diagonal() - explained, EPSILON)


def _compute_information(variances: np.ndarray, conditional_variances: np.ndarray) -> np.ndarray:
    return np.log(variances / conditional_variances) / 2
