"""Vocabulary pruning, the first pass of a two-pass search through a large grammar.

The first pass runs the forward recursion over the whole grammar, without storing a trellis. Only
the words whose last states come closest to the best state are kept for the n-best search.
"""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dbm_jax.batch import Stream
from dbm_jax.hmm.grammars import BACK_OFF, Arc, Grammar
from dbm_jax.hmm.graphs import LOG_ZERO, Graph, compile_graph
from dbm_jax.hmm.inference import TROPICAL_SEMIRING, ForwardState, forward_step
from dbm_jax.hmm.lexicon import SILENCE, Lexicon

_WORDS_PER_SECOND, _MIN_WORD_COUNT = 40, 250


def should_prune(grammar: Grammar) -> bool:
    """Returns whether pruning saves time. A closed grammar is never pruned."""
    return grammar.is_open and len(grammar.words) > 2 * _MIN_WORD_COUNT


class VocabularyPruner:
    """Selects, for each clip, the part of a grammar that the second pass searches.

    Args:
        grammar: The full grammar.
        lexicon: The states of each word.
        self_loop_probabilities: One for each state of `lexicon`.
        **scaling: Arguments of `Grammar.scale_weights`, which apply to the first pass only.
    """

    def __init__(
        self,
        grammar: Grammar,
        lexicon: Lexicon,
        self_loop_probabilities: np.ndarray,
        **scaling: float,
    ) -> None:
        self._grammar = grammar
        self._arcs_by_word = collections.defaultdict(list)
        for arc in grammar.arcs:
            self._arcs_by_word[arc.word].append(arc)
        graph = compile_graph(grammar.scale_weights(**scaling), lexicon)
        entry_indices = graph.entry_indices[graph.chain_indices[graph.outgoing_arcs.sources]]
        self._outgoing_words = np.array([lexicon.entries[index][0] for index in entry_indices])
        self._graph = jax.device_put(graph.with_loops(self_loop_probabilities))

    def prune(self, scores: Stream) -> Grammar:
        """Returns the grammar restricted to the most probable words of a batch of one clip."""
        gaps = np.asarray(_compute_min_score_gaps(self._graph, scores))
        count = max(int(_WORDS_PER_SECOND * int(scores.lengths[0]) / scores.rate), _MIN_WORD_COUNT)
        ranked_words = dict.fromkeys(self._outgoing_words[np.argsort(gaps)].tolist())
        words = sorted({SILENCE, BACK_OFF, *itertools.islice(ranked_words, count)})
        arcs = [arc for word in words for arc in self._arcs_by_word[word]]
        return _remove_unreachable_nodes(self._grammar._replace(arcs=arcs))


@jax.jit
def _compute_min_score_gaps(graph: Graph, scores: Stream) -> Float[Array, " L"]:
    """Returns, for each outgoing arc, its source state's smallest gap to any frame's best state."""
    type Carry = tuple[ForwardState, Array]
    last_states = graph.outgoing_arcs.sources

    def step(time: Array, carry: Carry) -> Carry:
        alpha, gaps = carry
        alpha = forward_step(graph, alpha, scores.values[0, time][graph.emits], TROPICAL_SEMIRING)
        return alpha, jnp.minimum(gaps, alpha.states.max() - alpha.states[last_states])

    initial = ForwardState.initialize(graph), jnp.full(len(last_states), -LOG_ZERO)
    return jax.lax.fori_loop(0, scores.lengths[0], step, initial)[1]


def _remove_unreachable_nodes(grammar: Grammar) -> Grammar:
    """Keeps the nodes that are reachable from node 0, renumbered in breadth-first order."""
    arcs_by_source = collections.defaultdict(list)
    for arc in grammar.arcs:
        arcs_by_source[arc.source].append(arc)
    new_indices, queue, arcs = {0: 0}, [0], []
    for node in queue:
        for source, word, target, weight in arcs_by_source[node]:
            if target not in new_indices:
                new_indices[target] = len(new_indices)
                queue.append(target)
            arcs.append(Arc(new_indices[source], word, new_indices[target], weight))
    finals = [(new_indices[node], weight) for node, weight in grammar.finals if node in new_indices]
    return Grammar(grammar.kind, arcs, finals)
