"""Viterbi decoding of state scores into n-best lists of sentences."""

import functools
from typing import Any

import chex
import jax
import numpy as np
from jax import export
from jaxtyping import Array, Int

from dbm_jax import compilation
from dbm_jax.batch import Stream
from dbm_jax.hmm import graphs, inference, pruning
from dbm_jax.hmm.grammars import Grammar
from dbm_jax.hmm.graphs import Graph
from dbm_jax.hmm.hypotheses import Hypothesis, build_hypotheses
from dbm_jax.hmm.lexicon import Lexicon

export.register_namedtuple_serialization(inference.Path, serialized_name="dbm_jax.Path")

_PATHS_PER_HYPOTHESIS = 4
"""Paths searched for each requested hypothesis, since paths may differ only in their silences."""

_MIN_STATE_COUNT = 512
"""The smallest graph bucket. It holds most phrase lists and most transcripts to align."""


class Decoder:
    """A Viterbi decoder for one grammar. It is exact, except for words that `pruning` drops.

    Args:
        grammar: The allowed word sequences.
        lexicon: The states of each word.
        self_loop_probabilities: One for each state of `lexicon`.
        exact: Whether to disable the pruning of a large vocabulary.

    Attributes:
        graph: The graph for `decode_batch`, or None if each clip gets its own pruned graph.

    Example:
        >>> decoder = Decoder(grammars.loop(["yes", "no"]), lexicon, params["loops"])
        >>> texts = [hypothesis.text for hypothesis in decoder.decode(scores, count=3)]
    """

    def __init__(
        self,
        grammar: Grammar,
        lexicon: Lexicon,
        self_loop_probabilities: np.ndarray,
        *,
        exact: bool = False,
    ) -> None:
        chex.assert_shape(self_loop_probabilities, (lexicon.size,))
        self._lexicon, self._self_loop_probabilities = lexicon, self_loop_probabilities
        self.graph: Graph | None = None
        if not exact and pruning.should_prune(grammar):
            self._pruner = pruning.VocabularyPruner(grammar, lexicon, self_loop_probabilities)
        else:
            self.graph = graphs.compile_graph(grammar, lexicon).with_loops(self_loop_probabilities)

    def decode(self, scores: Stream, *, count: int = 1) -> list[Hypothesis]:
        """Decodes one clip. The graph is padded, so most grammars share one compiled program.

        Args:
            scores: The scores of the lexicon's states, as a batch of one clip.
            count: The maximum number of hypotheses.

        Returns:
            Hypotheses with distinct texts, best first, or none if the clip is too short for any.
        """
        chex.assert_shape(scores.values, (1, None, self._lexicon.size))
        if (graph := self._padded_graph) is None:
            grammar = self._pruner.prune(scores)
            decoder = Decoder(grammar, self._lexicon, self._self_loop_probabilities, exact=True)
            return decoder.decode(scores, count=count)
        graph_scores = gather_graph_scores(graph, scores)
        return decode_batch(graph, self._lexicon, graph_scores, count=count)[0]

    @functools.cached_property
    def _padded_graph(self) -> Graph | None:
        return self.graph and graphs.pad_graph(self.graph, min_state_count=_MIN_STATE_COUNT)


def gather_graph_scores(graph: Graph, scores: Stream) -> Stream:
    """Maps the scores of a model's states to those of a graph's, or of one graph per clip."""
    return _gather_states_jit(graph.emits, scores)


def decode_batch(
    graph: Graph, lexicon: Lexicon, scores: Stream, *, count: int = 1
) -> list[list[Hypothesis]]:
    """Decodes a batch of clips.

    Args:
        graph: A graph on the host with its self-loop probabilities, or a stack with one per clip.
        lexicon: The lexicon from which `graph` was compiled.
        scores: The scores of the graph's states, from `gather_graph_scores`.
        count: The maximum number of hypotheses for each clip.

    Returns:
        For each clip, hypotheses with distinct texts, best first.
    """
    paths = _find_paths_jit(1 if count == 1 else _PATHS_PER_HYPOTHESIS * count, graph, scores)
    paths, lengths = jax.device_get((paths, scores.lengths))
    n_best_lists: list[dict[str, Hypothesis]] = [{} for _ in lengths]
    for clip, hypothesis in build_hypotheses(graph, lexicon, paths, lengths, scores.rate):
        if len(n_best_lists[clip]) < count:
            n_best_lists[clip].setdefault(hypothesis.text, hypothesis)
    return [list(by_text.values()) for by_text in n_best_lists]


def gather_states(states: Int[Array, "*B S"], scores: Stream) -> Stream:
    """Selects the columns `states` of `scores`, for all clips or separately for each."""
    if states.ndim == 1:
        return scores.holding(scores.values[..., states])
    return scores.holding(jax.vmap(lambda clip, columns: clip[:, columns])(scores.values, states))


def find_paths(count: int, graph: Graph, scores: Stream) -> inference.Path:
    """Returns the `count` best paths of each clip, with leading axes (clip, rank).

    The arguments are as in `decode_batch`, but this function can be traced by `jax.jit`.
    """

    def search_clip(*arguments: Any) -> inference.Path:
        if count == 1:
            return jax.tree.map(lambda array: array[None], inference.viterbi(*arguments))
        return inference.n_best_viterbi(*arguments, count=count)

    graph_axis = 0 if graph.emits.ndim == 2 else None
    return jax.vmap(search_clip, (graph_axis, 0, 0))(graph, scores.values, scores.lengths)


_gather_states_jit = compilation.jit(gather_states)
_find_paths_jit = compilation.jit(find_paths, static_count=1)
