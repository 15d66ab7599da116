"""Grammars: weighted finite-state acceptors of word sequences, whose start node is 0."""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dbm_jax.hmm.lexicon import SILENCE

type Sentence = Sequence[str]

BACK_OFF = ""
"""The label of an epsilon arc. A node has at most one, to a node with a shorter history."""


class Arc(NamedTuple):
    """A transition between two nodes that accepts `word`, with the log-probability `weight`."""

    source: int
    word: str
    target: int
    weight: float = 0.0


class Grammar(NamedTuple):
    """A weighted finite-state acceptor of word sequences.

    Attributes:
        kind: "sentences", "slots", "loop" or "bigram", which stands for n-grams of any order.
        arcs: The transitions.
        finals: Each node at which a sentence may end, with the log-probability of ending there.
    """

    kind: str
    arcs: Sequence[Arc]
    finals: Sequence[tuple[int, float]]

    @property
    def node_count(self) -> int:
        """The number of nodes, including the start node."""
        return 1 + max((max(arc.source, arc.target) for arc in self.arcs), default=0)

    @property
    def is_open(self) -> bool:
        """Whether a sentence may have any number of words."""
        return self.kind in ("loop", "bigram")

    @property
    def words(self) -> list[str]:
        """The sorted vocabulary, without silence."""
        return sorted({arc.word for arc in self.arcs} - {BACK_OFF, SILENCE})

    def compute_back_off_closures(self) -> list[dict[int, float]]:
        """Returns each node's epsilon closure, as the total back-off weight to each member."""
        arcs = {arc.source: arc for arc in self.arcs if arc.word == BACK_OFF}
        closures = []
        for node in range(self.node_count):
            closure = {node: 0.0}
            while (arc := arcs.get(node)) and arc.target not in closure:
                closure[arc.target], node = closure[node] + arc.weight, arc.target
            closures.append(closure)
        return closures

    def accepts(self, sentence: Sentence) -> bool:
        """Returns whether `sentence` is in the grammar's language."""
        if self.is_open:
            return bool(sentence) and {arc.word for arc in self.arcs}.issuperset(sentence)
        nodes = {0}
        for word in sentence:
            nodes = {arc.target for arc in self.arcs if arc.source in nodes and arc.word == word}
        return any(node in nodes for node, _ in self.finals)

    def scale_weights(self, *, weight: float = 1.0, penalty: float = 0.0) -> Grammar:
        """Applies a language model `weight`, and subtracts an insertion `penalty` for each word."""
        arcs = [
            Arc(source, word, target, weight * unscaled - (0 if word == BACK_OFF else penalty))
            for source, word, target, unscaled in self.arcs
        ]
        finals = [(node, weight * unscaled) for node, unscaled in self.finals]
        return Grammar(self.kind, arcs, finals)


def loop(words: Iterable[str]) -> Grammar:
    """Returns a word loop, which accepts one or more of `words` in any order."""
    arcs = [Arc(node, word, 1) for word in sorted(set(words)) for node in (0, 1)]
    return Grammar("loop", arcs, [(1, 0.0)])


def slots(choices: Sequence[Iterable[str]]) -> Grammar:
    """Returns a grammar that accepts one word from each element of `choices`, in order."""
    arcs = [Arc(slot, word, slot + 1) for slot, words in enumerate(choices) for word in words]
    return Grammar("slots", arcs, [(len(choices), 0.0)])


def sentences(transcripts: Iterable[Sentence]) -> Grammar:
    """Returns a prefix tree that accepts exactly `transcripts`, with equal weights."""
    nodes: dict[tuple[str, ...], int] = {(): 0}
    arcs, finals = [], []
    for sentence in sorted(set(map(tuple, transcripts))):
        for index, word in enumerate(sentence):
            if (prefix := sentence[: index + 1]) not in nodes:
                nodes[prefix] = len(nodes)
                arcs.append(Arc(nodes[sentence[:index]], word, nodes[prefix]))
        finals.append((nodes[sentence], 0.0))
    return Grammar("sentences", arcs, finals)


def make_competitor_grammar(prefix_tree: Grammar) -> Grammar | None:
    """Relaxes a `sentences` grammar, so that each position accepts any word that occurs there.

    Returns:
        A slot grammar, or None if it would accept no new sentence, as for a list of single words.
    """
    depths, words_by_position = {0: 0}, collections.defaultdict(set)
    for arc in prefix_tree.arcs:
        depths[arc.target] = depths[arc.source] + 1
        words_by_position[depths[arc.source]].add(arc.word)
    choices = [sorted(words) for _, words in sorted(words_by_position.items())]
    lengths = sorted({depths[node] for node, _ in prefix_tree.finals})
    if sum(math.prod(map(len, choices[:length])) for length in lengths) == len(prefix_tree.finals):
        return None
    return slots(choices)._replace(finals=[(length, 0.0) for length in lengths])
