"""Stages that train a GMM-HMM and compute forced alignments.

A GMM stage's parameters are the fields of a `Gmm` and "loops", the self-loop probability of each
state. Applied to features, it returns the log-density of every state at every frame.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dbm_jax import compilation
from dbm_jax.batch import Batch, Stream, sum_by_label
from dbm_jax.hmm import decoder, gmm, inference
from dbm_jax.hmm.gmm import MIN_OCCUPANCY, Gmm
from dbm_jax.hmm.graphs import DEFAULT_SELF_LOOP_PROBABILITY, Graph
from dbm_jax.stage import Info, Learner, Params, Plan, Schedule, Stage

_SELF_LOOP_BOUNDS = 0.1, 0.95

_MIN_RESPONSIBILITY = 1e-8
"""Smaller responsibilities are set to zero, because arithmetic on denormal numbers is very slow."""


class EmState(NamedTuple):
    """A GMM-HMM, and the sufficient statistics accumulated so far in this EM iteration."""

    model: Gmm
    self_loop_probabilities: Float[Array, " Q"]
    moment_sums: Float[Array, "M Q F"]
    self_loop_counts: Float[Array, " Q"]

    @classmethod
    def initialize(cls, model: Gmm, self_loop_probabilities: Any) -> EmState:
        """Returns the state at the start of an iteration, with zero statistics."""
        moment_count = 1 + model.means.shape[-1] + model.covariances[0, 0].size
        shapes = (*model.weights.shape, moment_count), self_loop_probabilities.shape
        statistics: list[Any] = [np.zeros(shape, np.float32) for shape in shapes]
        return cls(model, self_loop_probabilities.astype(np.float32), *statistics)

    def accumulate(self, moment_sums: Array, self_loop_counts: Array) -> EmState:
        """Returns the state with the statistics of one more batch."""
        return self._replace(
            moment_sums=self.moment_sums + moment_sums,
            self_loop_counts=self.self_loop_counts + self_loop_counts,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gaussians(Learner):
    """The base class of GMM learners, with the M step and the scoring. Subclasses add an E step.

    Attributes:
        shrinkage: The weight of the pooled covariance in each component's covariance, in frames.
    """

    costly: ClassVar[bool] = False
    scores_states: ClassVar[bool] = True
    shrinkage: float = 30.0

    @property
    def subset_scorer(self) -> Callable[[Params, Array, Stream], Stream]:
        return score_graph_states

    def get_adapter(self, coverage: float, clip_count: int) -> Learner:
        """Returns MAP adaptation, weakened at low `coverage` so as not to favour the new words."""
        return MapAdaptation(relevance=MapAdaptation.relevance / coverage**2)

    def revise(self, state: EmState, index: int) -> EmState:
        sums, self_loop_counts = jax.device_get((state.moment_sums, state.self_loop_counts))
        model = gmm.m_step(
            sums,
            dims=state.model.means.shape[-1],
            full_covariance=state.model.full_covariance,
            shrinkage=self.shrinkage,
        )
        occupancy = sums[..., 0].sum(axis=0)
        estimates = self_loop_counts / np.maximum(occupancy, MIN_OCCUPANCY)
        estimates = np.where(occupancy > MIN_OCCUPANCY, estimates, DEFAULT_SELF_LOOP_PROBABILITY)
        model = self._split_components(model, occupancy, index)
        return EmState.initialize(model, np.clip(estimates, *_SELF_LOOP_BOUNDS))

    def _split_components(self, model: Gmm, occupancy: np.ndarray, iteration: int) -> Gmm:
        return model

    def finish(self, state: EmState) -> Params:
        return state.model._asdict() | {"loops": state.self_loop_probabilities}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (features,) = streams
        return features.holding(gmm.log_density(_get_gmm(params), features.values))


@compilation.jit
def score_graph_states(params: Params, emits: Int[Array, "*B S"], features: Stream) -> Stream:
    """Returns `Gaussians.apply` for only the states `emits` of one graph, or of one per clip."""
    log_density = functools.partial(gmm.log_density, _get_gmm(params))
    log_density = jax.vmap(log_density, (0, 0 if emits.ndim == 2 else None))
    return features.holding(log_density(features.values, emits))


@dataclasses.dataclass(frozen=True, kw_only=True)
class StateGaussians(Gaussians):
    """Fits one Gaussian per state to labelled frames, as the initial model for `Reestimation`.

    Attributes:
        state_count: The number of HMM states.
        full_covariance: Whether covariances are full rather than diagonal.
    """

    state_count: int
    full_covariance: bool = False

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> EmState:
        dims = batch.streams[0].values.shape[-1]
        covariance_shape = (dims, dims) if self.full_covariance else (dims,)
        shapes = (), (dims,), covariance_shape
        model = Gmm._make(np.zeros((1, self.state_count, *shape), np.float32) for shape in shapes)
        return EmState.initialize(model, np.zeros(self.state_count))

    def update(self, key: PRNGKeyArray, state: EmState, batch: Batch) -> tuple[EmState, Info]:
        (features,), labels = batch.streams, batch.frame_labels()
        moments = gmm.compute_moments(features.values, full_covariance=self.full_covariance)
        sums = sum_by_label(moments, labels, self.state_count)
        return state.accumulate(sums, inference.count_self_loops(labels, self.state_count)), {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reestimation(Gaussians):
    """Embedded EM training on whole transcripts, starting from an earlier model's parameters.

    Attributes:
        passes: The number of EM iterations.
        viterbi: Whether the E step uses only the best path, rather than Baum-Welch posteriors.
        components: The maximum number of Gaussians per state. It doubles after each iteration.
        frames_per_component: The minimum state occupancy for each Gaussian, in frames.
    """

    passes: int = 4
    viterbi: bool = False
    components: int = 1
    frames_per_component: float = 30.0

    @property
    def schedule(self) -> Schedule:
        return Schedule(passes=self.passes)

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> EmState:
        # All components are allocated now, so that `update` compiles only once.
        model = gmm.pad_components(_get_gmm(start), self.components)
        return EmState.initialize(model, start["loops"])

    def update(self, key: PRNGKeyArray, state: EmState, batch: Batch) -> tuple[EmState, Info]:
        (features,), graphs = batch.streams, batch.graphs
        assert graphs is not None
        natural_parameters = gmm.compute_natural_parameters(state.model)
        infer = inference.compute_viterbi_counts if self.viterbi else inference.forward_backward

        def e_step(graph: Graph, frames: Array, length: Array) -> tuple[Array, Array, Array]:
            moments = gmm.compute_moments(frames, full_covariance=state.model.full_covariance)
            component_scores = gmm.score_components(natural_parameters[:, graph.emits], moments)
            scores = gmm.marginalize_components(component_scores)
            counts = infer(graph.with_loops(state.self_loop_probabilities), scores, length)
            posteriors = jnp.exp(component_scores - scores[:, None]) * counts.occupancy[:, None]
            posteriors = jnp.where(posteriors > _MIN_RESPONSIBILITY, posteriors, 0)
            sums = jnp.einsum("tms,tf->smf", posteriors, moments, precision="highest")
            return counts.score, sums, counts.self_loop_counts

        scores, *statistics = jax.vmap(e_step)(graphs, features.values, features.lengths)
        state_count = len(state.self_loop_counts)
        sums, self_loop_counts = (sum_by_label(x, graphs.emits, state_count) for x in statistics)
        is_aligned = inference.is_possible(scores)
        frame_count = jnp.maximum(features.lengths.sum(where=is_aligned), 1)
        metrics = {"log_likelihood": scores.sum(where=is_aligned) / frame_count}
        return state.accumulate(sums.swapaxes(0, 1), self_loop_counts), metrics

    def _split_components(self, model: Gmm, occupancy: np.ndarray, iteration: int) -> Gmm:
        if iteration == self.passes - 1:
            return model
        max_count = min(2 ** (iteration + 1), len(model.weights))
        target_counts = np.minimum(max_count, occupancy // self.frames_per_component)
        return gmm.split_components(model, target_counts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MapAdaptation(Reestimation):
    """Maximum a posteriori adaptation of a GMM's means to a new speaker (Gauvain and Lee 1994).

    With responsibilities `γ`, each mean becomes `(τ μ + Σ γ x) / (τ + Σ γ)`.

    Attributes:
        relevance: The relevance factor `τ`: the weight of the prior mean, in frames.
    """

    passes: int = 1
    relevance: float = 2.0

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> EmState:
        return EmState.initialize(_get_gmm(start), start["loops"])

    def revise(self, state: EmState, index: int) -> EmState:
        model, sums = state.model, state.moment_sums
        counts, frame_sums = sums[..., :1], sums[..., 1 : 1 + model.means.shape[-1]]
        means = (self.relevance * model.means + frame_sums) / (self.relevance + counts)
        return EmState.initialize(model._replace(means=means), state.self_loop_probabilities)


@dataclasses.dataclass(frozen=True)
class ForcedAlignment(Stage):
    """Maps state scores and transcript graphs to the Viterbi state of each frame.

    Its parameter "loops" holds the self-loop probabilities of the scoring model. A clip that is too
    short for its transcript has length zero in the output.
    """

    costly: ClassVar[bool] = True

    def apply(self, params: Params, *streams: Any) -> Stream:
        scores, graphs = streams
        chex.assert_shape(scores.values, (len(graphs.emits), None, len(params["loops"])))
        graph_scores = decoder.gather_states(graphs.emits, scores)
        paths = decoder.find_paths(1, graphs.with_loops(params["loops"]), graph_scores)
        labels = jax.vmap(lambda emits, states: emits[states])(graphs.emits, paths.states[:, 0])
        lengths = jnp.where(inference.is_possible(paths.score[:, 0]), scores.lengths, 0)
        return Stream(labels, lengths, scores.rate)


def _get_gmm(params: Params) -> Gmm:
    return Gmm._make(params[field] for field in Gmm._fields)
