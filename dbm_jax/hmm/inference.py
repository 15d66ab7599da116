"""Exact HMM inference over a search graph, for one clip. Use `jax.vmap` for a batch.

The algorithms are independent of the emission model, which may be a GMM, a network or a fusion of
streams. All take the same three arguments:

    graph   A `Graph`, with its self-loop probabilities.
    scores  The emission log-score of each graph state, as in `model_scores[:, graph.emits]`.
    length  The number of valid frames. Later rows of `scores` are padding.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dbm_jax.batch import sum_by_label
from dbm_jax.hmm.graphs import LOG_ZERO, Graph

type Scores = Float[Array, "T S"]
type Length = Int[Array, ""]

_LOG_EPSILON = 1e-30
_MIN_TOTAL_OCCUPANCY = 0.5
"""Separates valid frames, whose occupancies sum to about one, from padding, whose sum to zero."""


class Semiring(NamedTuple):
    """The operation that combines the log-scores of merging paths.

    Attributes:
        add: Combines two arrays elementwise.
        segment_sum: Combines values by segment, with the arguments of `jax.ops.segment_sum`.
    """

    add: Callable[[Array, Array], Array]
    segment_sum: Callable[[Array, Array, int], Array]


def _segment_max(values: Array, segment_ids: Array, segment_count: int) -> Array:
    initial = jnp.full((segment_count, *values.shape[1:]), LOG_ZERO)
    return initial.at[segment_ids].max(values, mode="promise_in_bounds")


def _segment_logsumexp(values: Array, segment_ids: Array, segment_count: int) -> Array:
    maxima = _segment_max(jax.lax.stop_gradient(values), segment_ids, segment_count)
    sums = jax.ops.segment_sum(jnp.exp(values - maxima[segment_ids]), segment_ids, segment_count)
    return maxima + jnp.log(sums + _LOG_EPSILON)


LOG_SEMIRING = Semiring(jnp.logaddexp, _segment_logsumexp)
"""Sums the probabilities of paths, for likelihoods."""
TROPICAL_SEMIRING = Semiring(jnp.maximum, _segment_max)
"""Keeps the best path, for Viterbi decoding."""


class ForwardState(NamedTuple):
    """The forward log-scores (log α) of the emitting states and the grammar nodes at one frame."""

    states: Float[Array, " S"]
    nodes: Float[Array, " N"]

    @classmethod
    def initialize(cls, graph: Graph) -> ForwardState:
        """Returns the forward scores before the first frame."""
        return cls(jnp.full(len(graph.emits), LOG_ZERO, jnp.float32), graph.initial_weights)


class Trellis(NamedTuple):
    """The forward log-scores after each frame, up to a constant per frame, and the total score."""

    states: Float[Array, "T S"]
    nodes: Float[Array, "T N"]
    score: Float[Array, ""]


class ExpectedCounts(NamedTuple):
    """The result of an E step. The counts are zero for a clip that no path fits.

    Attributes:
        score: The log-likelihood of the clip.
        occupancy: The posterior probability γ of each state at each frame.
        self_loop_counts: The expected number of transitions from each state to itself.
    """

    score: Float[Array, ""]
    occupancy: Float[Array, "T S"]
    self_loop_counts: Float[Array, " S"]


class Path(NamedTuple):
    """A state sequence through a graph.

    Attributes:
        states: The graph state at each frame.
        is_self_loop: Whether each frame was reached by a self-loop transition.
        score: The joint log-probability of the path and the frames.
    """

    states: Int[Array, " T"]
    is_self_loop: Bool[Array, " T"]
    score: Float[Array, ""]


class _Backpointers(NamedTuple):
    """The score and the source state of the best transition into each chain after each frame."""

    scores: Float[Array, "C T"]
    source_states: Int[Array, "C T"]


class _Sidetrack(NamedTuple):
    """A deviation from the best path: a word must end in `state` at frame `time`."""

    time: Int[Array, ""]
    state: Int[Array, ""]


def is_possible(score: Array) -> Array:
    """Returns False for the score of a clip that no path fits, e.g. one too short for its words."""
    return score > LOG_ZERO / 2


def forward_step(
    graph: Graph, previous: ForwardState, frame_scores: Float[Array, " S"], semiring: Semiring
) -> ForwardState:
    """Advances the forward recursion by one frame: `α_t(j) = b_j(o_t) Σ_i α_{t-1}(i) a_ij`."""
    incoming, outgoing = graph.incoming_arcs, graph.outgoing_arcs
    arc_scores = previous.nodes[incoming.sources] + incoming.weights
    from_node = semiring.segment_sum(arc_scores, incoming.targets, len(graph.entry_indices))
    from_state = jnp.roll(previous.states + graph.exit_weights, 1)
    entering = jnp.where(graph.is_chain_start, from_node[graph.chain_indices], from_state)
    states = semiring.add(previous.states + graph.self_loop_weights, entering) + frame_scores
    arc_scores = _score_outgoing_arcs(graph, states)
    nodes = semiring.segment_sum(arc_scores, outgoing.targets, len(graph.final_weights))
    return ForwardState(states, nodes)


def forward(
    graph: Graph, scores: Scores, length: Length, semiring: Semiring = LOG_SEMIRING
) -> Trellis:
    """Runs the forward algorithm in `semiring`. The total score is `LOG_ZERO` if no path fits."""
    chex.assert_rank([graph.emits, length], [1, 0])
    chex.assert_shape(scores, (None, len(graph.emits)))

    def step(previous: ForwardState, frame_scores: Array) -> tuple[ForwardState, ForwardState]:
        current = forward_step(graph, previous, frame_scores, semiring)
        return current, current

    # Subtracting each frame's maximum keeps the sums small, which preserves float32 precision.
    offsets = jax.lax.stop_gradient(scores.max(axis=-1))
    _, alphas = jax.lax.scan(step, ForwardState.initialize(graph), scores - offsets[:, None])
    final_scores = alphas.nodes[length - 1] + graph.final_weights
    (score,) = semiring.segment_sum(final_scores, jnp.zeros(len(final_scores), int), 1)
    score += jnp.sum(offsets, where=jnp.arange(len(scores)) < length)
    return Trellis(*alphas, jnp.where((length > 0) & is_possible(score), score, LOG_ZERO))


def log_likelihood(graph: Graph, scores: Scores, length: Length) -> Float[Array, ""]:
    """Returns the marginal log-likelihood of the frames over all paths. It is differentiable."""
    return forward(graph, scores, length).score


def forward_backward(graph: Graph, scores: Scores, length: Length) -> ExpectedCounts:
    """Computes the state posteriors and the expected self-loop counts over all paths.

    These are the gradient of the log-likelihood, so automatic differentiation of the forward scan
    supplies the backward recursion.

    Reference:
        Eisner (2016), "Inside-outside and forward-backward algorithms are just backprop".
    """

    def compute_score(scores: Scores, self_loop_weights: Array) -> Array:
        return log_likelihood(graph._replace(self_loop_weights=self_loop_weights), scores, length)

    compute_gradients = jax.value_and_grad(compute_score, (0, 1))
    score, (occupancy, self_loop_counts) = compute_gradients(scores, graph.self_loop_weights)
    totals = occupancy.sum(axis=-1, keepdims=True)  # One, up to float32 rounding error.
    occupancy /= jnp.maximum(totals, _MIN_TOTAL_OCCUPANCY)
    return ExpectedCounts(score, occupancy, self_loop_counts)


def viterbi(graph: Graph, scores: Scores, length: Length) -> Path:
    """Finds the most probable state sequence with the Viterbi algorithm.

    Args:
        graph: The search graph, with its self-loop probabilities.
        scores: The emission log-score of each graph state at each frame.
        length: The number of valid frames.

    Returns:
        The best path. Its states are meaningless unless `is_possible(path.score)`.

    Example:
        >>> graph = compile_graph(grammar, lexicon).with_loops(self_loop_probabilities)
        >>> path = viterbi(graph, model_scores[:, graph.emits], len(model_scores))
        >>> model_states = graph.emits[path.states]
    """
    graph = jax.tree.map(jnp.asarray, graph)
    trellis = forward(graph, scores, length, TROPICAL_SEMIRING)
    backpointers = _compute_backpointers(graph, trellis)
    return Path(*_backtrace(graph, trellis, backpointers, length), trellis.score)


def compute_viterbi_counts(graph: Graph, scores: Scores, length: Length) -> ExpectedCounts:
    """Returns the hard counts along the best path, the E step of Viterbi training."""
    path = viterbi(graph, scores, length)
    is_valid = (jnp.arange(len(scores)) < length) & is_possible(path.score)
    occupancy = jax.nn.one_hot(path.states, scores.shape[1]) * is_valid[:, None]
    return ExpectedCounts(path.score, occupancy, path.is_self_loop @ occupancy)


def count_self_loops(labels: Int[Array, "B T"], state_count: int) -> Float[Array, " Q"]:
    """Counts, for each state, the frames of an alignment that repeat the previous label."""
    is_self_loop = jnp.zeros(labels.shape).at[:, 1:].set(labels[:, 1:] == labels[:, :-1])
    return sum_by_label(is_self_loop, labels, state_count)


def n_best_viterbi(graph: Graph, scores: Scores, length: Length, *, count: int) -> Path:
    """Finds the best path and its closest competitors, best first, along a new leading axis.

    Each of the `count` paths merges with the best path at a word boundary, after a different word.
    The ranking is exact for a list of sentences. Two paths may differ only in their silences.
    """
    graph = jax.tree.map(jnp.asarray, graph)
    trellis = forward(graph, scores, length, TROPICAL_SEMIRING)
    backpointers = _compute_backpointers(graph, trellis)
    backtrace = functools.partial(_backtrace, graph, trellis, backpointers, length)
    states, is_self_loop = backtrace()
    incoming, last_states = graph.incoming_arcs, graph.outgoing_arcs.sources

    def score_predecessors(previous_scores: Array, state: Array) -> Float[Array, " L"]:
        """Returns the score of entering the chain of `state` through each outgoing arc."""
        enters_chain = incoming.targets == graph.chain_indices[state]
        weights = jnp.where(enters_chain, incoming.weights, -jnp.inf)
        by_node = _segment_max(weights, incoming.sources, len(graph.final_weights))
        return _score_outgoing_arcs(graph, previous_scores) + by_node[graph.outgoing_arcs.targets]

    is_valid = jnp.arange(len(scores)) < length
    is_boundary = (graph.is_chain_start[states] & ~is_self_loop & is_valid)[1:, None]
    gaps = _subtract_max(jax.vmap(score_predecessors)(trellis.states[:-1], states[1:]))
    gaps = jnp.where(is_boundary & (last_states != states[:-1, None]), gaps, LOG_ZERO)
    gaps = jnp.vstack([gaps, jnp.full(len(last_states), LOG_ZERO)])
    gaps = gaps.at[length - 1].set(_subtract_max(_score_final_arcs(graph, trellis, length)))

    gaps, indices = jax.lax.top_k(gaps.ravel(), min(count, gaps.size))
    sidetracks = _Sidetrack(indices // len(last_states), last_states[indices % len(last_states)])
    return Path(*jax.vmap(backtrace)(sidetracks), trellis.score + gaps)


def _compute_backpointers(graph: Graph, trellis: Trellis) -> _Backpointers:
    """Vectorizes over frames, with time innermost, so that the backtrace needs only lookups."""
    incoming, outgoing = graph.incoming_arcs, graph.outgoing_arcs
    arc_scores = jax.vmap(_score_outgoing_arcs, (None, 0), 1)(graph, trellis.states)
    nodes, best_outgoing = _find_best_arcs(arc_scores, outgoing.targets, len(graph.final_weights))
    arc_scores = nodes[incoming.sources] + incoming.weights[:, None]
    scores, best_incoming = _find_best_arcs(arc_scores, incoming.targets, len(graph.entry_indices))
    source_states, source_nodes = outgoing.sources[best_outgoing], incoming.sources[best_incoming]
    return _Backpointers(scores, jnp.take_along_axis(source_states, source_nodes, 0))


def _find_best_arcs(
    scores: Float[Array, "L T"], targets: Int[Array, " L"], target_count: int
) -> tuple[Array, Array]:
    """Returns the maximum arc score of each target, and the index of the first arc that has it."""
    maxima, last_index = _segment_max(scores, targets, target_count), len(targets) - 1
    indices = jnp.where(scores >= maxima[targets], jnp.arange(len(targets))[:, None], last_index)
    initial = jnp.full(maxima.shape, last_index)
    return maxima, initial.at[targets].min(indices, mode="promise_in_bounds")


def _backtrace(
    graph: Graph,
    trellis: Trellis,
    backpointers: _Backpointers,
    length: Length,
    sidetrack: _Sidetrack | None = None,
) -> tuple[Array, Array]:
    """Returns `Path.states` and `Path.is_self_loop` of the best path that takes `sidetrack`."""
    final_state = graph.outgoing_arcs.sources[_score_final_arcs(graph, trellis, length).argmax()]

    def step(state: Array, time: Array) -> tuple[Array, tuple]:
        """Maps the state at `time + 1` to the state at `time`."""
        is_start, chain = graph.is_chain_start[state], graph.chain_indices[state]
        from_state = trellis.states[time, state - 1] + graph.exit_weights[state - 1]
        entering = jnp.where(is_start, backpointers.scores[chain, time], from_state)
        looping = trellis.states[time, state] + graph.self_loop_weights[state]
        is_self_loop = (looping >= entering) | (time >= length - 1)
        predecessor = jnp.where(is_start, backpointers.source_states[chain, time], state - 1)
        previous = jnp.where(is_self_loop, state, predecessor)
        if sidetrack is not None:
            previous = jnp.where(time == sidetrack.time, sidetrack.state, previous)
            is_self_loop &= time != sidetrack.time
        return previous, (previous, is_self_loop)

    times = jnp.arange(len(trellis.states))
    _, (states, precedes_self_loop) = jax.lax.scan(step, final_state, times, reverse=True)
    return states, jnp.roll(precedes_self_loop, 1) & (times > 0)


def _score_outgoing_arcs(graph: Graph, state_scores: Float[Array, " S"]) -> Float[Array, " L"]:
    arcs = graph.outgoing_arcs
    return state_scores[arcs.sources] + arcs.weights + graph.exit_weights[arcs.sources]


def _score_final_arcs(graph: Graph, trellis: Trellis, length: Length) -> Float[Array, " L"]:
    """Returns the score of ending the clip through each outgoing arc."""
    arc_scores = _score_outgoing_arcs(graph, trellis.states[length - 1])
    return arc_scores + graph.final_weights[graph.outgoing_arcs.targets]


def _subtract_max(scores: Array) -> Array:
    return scores - scores.max(axis=-1, keepdims=True)
