"""Compiles a grammar and a lexicon into the sparse search graph that inference scans.

Each word is a chain of consecutive left-to-right states, so nearly all transitions are self-loops
or steps to the next state, which cost two vector additions per frame. Chains are connected only
through the grammar's nodes, which are non-emitting.
"""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dbm_jax.hmm import grammars
from dbm_jax.hmm.grammars import BACK_OFF, Arc, Grammar, Sentence
from dbm_jax.hmm.lexicon import SILENCE, Lexicon

LOG_ZERO = -1e30
"""The log-probability of an impossible event. It is finite, because -inf gives NaN gradients."""

DEFAULT_SELF_LOOP_PROBABILITY = 0.5

_MAX_BUCKET_STEP = 8192
_STATE_FIELDS = "emits", "self_loop_weights", "exit_weights", "chain_indices", "is_chain_start"


class ArcArrays(NamedTuple):
    """Weighted arcs, as parallel arrays."""

    sources: Int[Array, " L"]
    targets: Int[Array, " L"]
    weights: Float[Array, " L"]


class Graph(NamedTuple):
    """An HMM search graph. Weights are log-probabilities, and `LOG_ZERO` in padding.

    Attributes:
        emits: The index of the model state whose emission score each graph state uses.
        self_loop_weights: The weight of each state's transition to itself.
        exit_weights: The weight of leaving each state.
        chain_indices: The chain that contains each state.
        is_chain_start: Whether each state is the first of its chain.
        entry_indices: The index of each chain's pronunciation in `Lexicon.entries`.
        incoming_arcs: Arcs from grammar nodes to chains.
        outgoing_arcs: Arcs from the last states of chains to grammar nodes.
        initial_weights: The weight of starting at each node.
        final_weights: The weight of ending at each node.
    """

    emits: Int[Array, " S"]
    self_loop_weights: Float[Array, " S"]
    exit_weights: Float[Array, " S"]
    chain_indices: Int[Array, " S"]
    is_chain_start: Bool[Array, " S"]
    entry_indices: Int[Array, " C"]
    incoming_arcs: ArcArrays
    outgoing_arcs: ArcArrays
    initial_weights: Float[Array, " N"]
    final_weights: Float[Array, " N"]

    def with_loops(self, probabilities: Float[Array | np.ndarray, " Q"]) -> Graph:
        """Returns the graph with a model's self-loop `probabilities` as its transition weights."""
        chex.assert_rank(probabilities, 1)
        is_on_host = isinstance(self.emits, np.ndarray) and isinstance(probabilities, np.ndarray)
        xp = np if is_on_host else jnp
        by_state = xp.asarray(probabilities, xp.float32)[self.emits]
        return self._replace(self_loop_weights=xp.log(by_state), exit_weights=xp.log1p(-by_state))


def compile_graph(grammar: Grammar, lexicon: Lexicon, *, pause_weight: float = -5.0) -> Graph:
    """Expands the words of a grammar into HMM states, with optional silence at every node.

    Arcs with the same word and target share one chain for each pronunciation. A chain leads to its
    target, and to every node to which that target backs off.

    Args:
        grammar: The allowed word sequences.
        lexicon: The pronunciations of every word of `grammar`.
        pause_weight: The log-weight of a silence between words. Leading and trailing silences have
            log-weight zero.

    Returns:
        A graph of NumPy arrays, with `DEFAULT_SELF_LOOP_PROBABILITY` until `with_loops` is called.
    """
    finals, nodes = dict(grammar.finals), range(grammar.node_count)
    closures = grammar.compute_back_off_closures()
    silences = [Arc(n, SILENCE, n, 0.0 if n == 0 or n in finals else pause_weight) for n in nodes]
    arcs_by_chain = collections.defaultdict(list)
    for arc in (*silences, *grammar.arcs):
        if arc.word != BACK_OFF:
            for entry_index in lexicon.entry_indices[arc.word]:
                arcs_by_chain[entry_index, arc.target].append(arc)

    emits: list[int] = []
    chain_indices: list[int] = []
    incoming, outgoing = [], []
    for chain, ((entry_index, target), arcs) in enumerate(arcs_by_chain.items()):
        states = lexicon.get_entry_states(lexicon.entries[entry_index][1])
        emits += states
        chain_indices += [chain] * len(states)
        incoming += [(arc.source, chain, arc.weight) for arc in arcs]
        outgoing += [(len(emits) - 1, node, weight) for node, weight in closures[target].items()]

    default_weights = np.full(len(emits), math.log(DEFAULT_SELF_LOOP_PROBABILITY), np.float32)
    arrays: dict[str, Any] = {
        "emits": np.array(emits, np.int32),
        "self_loop_weights": default_weights,
        "exit_weights": default_weights,
        "chain_indices": np.array(chain_indices, np.int32),
        "is_chain_start": np.diff(chain_indices, prepend=-1) > 0,
        "entry_indices": np.array([entry_index for entry_index, _ in arcs_by_chain], np.int32),
        "incoming_arcs": _build_arc_arrays(incoming),
        "outgoing_arcs": _build_arc_arrays(outgoing),
        "initial_weights": np.array([closures[0].get(n, LOG_ZERO) for n in nodes], np.float32),
        "final_weights": np.array([finals.get(n, LOG_ZERO) for n in nodes], np.float32),
    }
    return Graph(**arrays)


def compile_transcript_graphs(
    transcripts: Iterable[Sentence], lexicon: Lexicon, *, pause_weight: float = -5.0
) -> Graph:
    """Returns the stacked forced-alignment graphs of `transcripts`, built by `compile_graph`.

    The graph of an empty transcript has no final node, so no path fits it.
    """
    acceptors = (grammars.sentences([words] if words else []) for words in transcripts)
    return stack_graphs([compile_graph(g, lexicon, pause_weight=pause_weight) for g in acceptors])


def stack_graphs(graphs: Sequence[Graph]) -> Graph:
    """Stacks `graphs` along a new batch axis. No path through the padding reaches a final node."""

    def stack_padded(*arrays: np.ndarray) -> np.ndarray:
        lengths = np.array([len(array) for array in arrays])
        stacked = _pad_last_axis(np.zeros((len(arrays), 0), arrays[0].dtype), lengths.max())
        stacked[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(arrays)
        return stacked

    return jax.tree.map(stack_padded, *graphs)


def pad_graph(graph: Graph, *, min_state_count: int) -> Graph:
    """Pads a graph, or a stack of graphs, to bucket sizes, to avoid recompilation for each shape.

    The result has at least `min_state_count` states, and at least a quarter as many chains, nodes
    and arcs.
    """

    def pad_to_bucket(array: np.ndarray, min_size: int = min_state_count // 4) -> np.ndarray:
        return _pad_last_axis(array, get_bucket_size(array.shape[-1], min_size))

    states = {name: pad_to_bucket(getattr(graph, name), min_state_count) for name in _STATE_FIELDS}
    return jax.tree.map(pad_to_bucket, graph)._replace(**states)


def get_bucket_size(size: int, min_size: int) -> int:
    """Rounds `size` up to a power of two or a multiple of 8192, and then to at least `min_size`."""
    power_of_two = 1 << (size - 1).bit_length()
    step_multiple = _MAX_BUCKET_STEP * math.ceil(size / _MAX_BUCKET_STEP)
    return max(min(power_of_two, step_multiple), min_size)


def _pad_last_axis(array: np.ndarray, size: int) -> np.ndarray:
    shape = *array.shape[:-1], size - array.shape[-1]
    padding = np.full(shape, LOG_ZERO if array.dtype.kind == "f" else 0, array.dtype)
    return np.concatenate([array, padding], axis=-1)


def _build_arc_arrays(arcs: Sequence[tuple[int, int, float]]) -> ArcArrays:
    dtypes = np.int32, np.int32, np.float32
    return ArcArrays._make(map(np.array, zip(*arcs, strict=True), dtypes, strict=True))
