"""An emission model for few recordings: a whitened matched filter for each HMM state."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.batch import NO_LABEL, Batch, Stream, sum_by_label
from dbm_jax.hmm.inference import count_self_loops
from dbm_jax.stage import Info, Learner, Params, Plan

_SELF_LOOP_BOUNDS = 0.3, 0.9

_SILENCE_MARGIN_SECONDS = 2.0
"""Silence further than this from speech is ignored, so that one long idle recording cannot
dominate the statistics."""


class SufficientStatistics(NamedTuple):
    """The statistics of a `MatchedFilter`. A model stores them, for incremental training.

    Attributes:
        counts: The frame count of each state.
        self_loop_counts: The number of transitions from each state to itself.
        sums: The sum of each state's frames.
        outer_products: The sum of `xxᵀ` over all speech frames `x`.
    """

    counts: Float[Array, " Q"]
    self_loop_counts: Float[Array, " Q"]
    sums: Float[Array, "Q D"]
    outer_products: Float[Array, "D D"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class MatchedFilter(Learner):
    """Scores each state with a matched filter, estimated from labelled frames in one epoch.

    With `μ` a state's mean and `W` the within-state covariance, the score of a centred frame `x` is
    `μᵀW⁻¹x / √(μᵀW⁻¹μ)`: its projection on the state's direction, in standard deviations. Unlike a
    Gaussian log-density, it preserves the ranking of states under a train-test mismatch that
    worsens the fit of every frame.

    Attributes:
        state_count: The number of HMM states.
        silence_state_count: The number of leading states that model silence.
        shrinkage: The weight of an isotropic prior in `W`, in frames.
        background: The minimum score of silence, as a fraction of the frame's best score. Silence
            then acts as a garbage model for mouth movements before and after the words.
    """

    costly: ClassVar[bool] = False
    scores_states: ClassVar[bool] = True
    state_count: int
    silence_state_count: int
    shrinkage: float = 8000.0
    background: float = 0.6

    def get_adapter(self, coverage: float, clip_count: int) -> Learner:
        """Returns this learner, which adds the new clips to the stored sufficient statistics."""
        return self

    def init(
        self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan
    ) -> SufficientStatistics:
        if start:
            return SufficientStatistics._make(start[name] for name in SufficientStatistics._fields)
        dims = batch.streams[0].values.shape[-1]
        shapes = self.state_count, self.state_count, (self.state_count, dims), (dims, dims)
        return SufficientStatistics._make(np.zeros(shape, np.float32) for shape in shapes)

    def update(
        self, key: PRNGKeyArray, state: SufficientStatistics, batch: Batch
    ) -> tuple[SufficientStatistics, Info]:
        (features,), labels = batch.streams, batch.frame_labels()
        window = 1, 2 * round(_SILENCE_MARGIN_SECONDS * features.rate) + 1
        max_labels = jax.lax.reduce_window(labels, NO_LABEL, jax.lax.max, window, (1, 1), "same")
        labels = jnp.where(max_labels >= self.silence_state_count, labels, NO_LABEL)
        speech = jnp.where(labels[..., None] >= self.silence_state_count, features.values, 0)
        increment = SufficientStatistics(
            counts=sum_by_label(jnp.ones(labels.shape), labels, self.state_count),
            self_loop_counts=count_self_loops(labels, self.state_count),
            sums=sum_by_label(features.values, labels, self.state_count),
            outer_products=jnp.einsum("btd,bte->de", speech, speech, precision="highest"),
        )
        return jax.tree.map(jnp.add, state, increment), {}

    def finish(self, state: SufficientStatistics) -> Params:
        counts, self_loop_counts, sums, outer_products = (np.asarray(x, np.float64) for x in state)
        means = sums / np.maximum(counts, 1)[:, None]
        global_mean = sums.sum(axis=0) / max(counts.sum(), 1)
        speech_states = slice(self.silence_state_count, None)
        frame_count = max(counts[speech_states].sum(), 1)
        scatter = outer_products - sums[speech_states].T @ means[speech_states]
        prior = np.eye(len(scatter)) * (scatter.trace() / frame_count + 1e-3) / len(scatter)
        covariance = (scatter + self.shrinkage * prior) / (frame_count + self.shrinkage)

        directions = (means - global_mean).T * (counts > 0)
        filters = np.linalg.solve(covariance, directions)
        filters /= np.sqrt(np.sum(filters * directions, axis=0) + 1e-9)
        self_loops = np.clip(self_loop_counts / np.maximum(counts, 1), *_SELF_LOOP_BOUNDS)
        params = {"filters": filters, "centre": global_mean, "loops": self_loops}
        return state._asdict() | {name: array.astype(np.float32) for name, array in params.items()}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (features,) = streams
        scores = (features.values - params["centre"]) @ params["filters"]
        floor = self.background * scores.max(axis=-1, keepdims=True)
        is_silence = jnp.arange(self.state_count) < self.silence_state_count
        return features.holding(jnp.where(is_silence, jnp.maximum(scores, floor), scores))
