"""Back-off n-gram language models, whose size grows with the text rather than the vocabulary."""

import collections
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dbm_jax.hmm.grammars import BACK_OFF, Arc, Grammar, Sentence

START, END = "<s>", "</s>"
IMPOSSIBLE_LOG_PROBABILITY = -99 * math.log(10)
"""The conventional unigram log-probability of `START` in an ARPA file, in nats."""

type History = tuple[str, ...]


class Weights(NamedTuple):
    """The weights of one n-gram, as natural logarithms.

    Attributes:
        log_probability: The probability of its last word, given the preceding words.
        back_off: The weight of shortening it as a history, when the next word has no n-gram.
    """

    log_probability: float
    back_off: float = 0.0


type Ngrams = Mapping[History, Weights]


def estimate_bigrams(sentences: Iterable[Sentence]) -> Ngrams:
    """Estimates a bigram model of `sentences`, with interpolated Witten-Bell smoothing.

    With `n` the count of the history `v` and `k` the number of distinct words that follow it,
    `P(w | v) = (count(v, w) + k P(w)) / (n + k)`.
    """
    successors: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    counts = collections.Counter[str]()
    for sentence in sentences:
        for previous, word in itertools.pairwise([START, *sentence, END]):
            successors[previous][word] += 1
            counts[word] += 1
    token_count = counts.total()
    unigrams = {word: count / token_count for word, count in counts.items()}

    model: dict[History, Weights] = {(END,): Weights(math.log(unigrams[END]))}
    for previous, bigram_counts in sorted(successors.items()):
        type_count = len(bigram_counts)
        total = bigram_counts.total() + type_count
        weight = IMPOSSIBLE_LOG_PROBABILITY if previous == START else math.log(unigrams[previous])
        model[previous,] = Weights(weight, math.log(type_count / total))
        for word, count in sorted(bigram_counts.items()):
            model[previous, word] = Weights(math.log((count + type_count * unigrams[word]) / total))
    return model


def get_log_probability(model: Ngrams, history: History, word: str) -> float:
    """Returns `log P(word | history)`, with back-off. `word` must be in the model's vocabulary."""
    if (*history, word) in model or not history:
        return model[*history, word].log_probability
    return model.get(history, Weights(0)).back_off + get_log_probability(model, history[1:], word)


def build_grammar(model: Ngrams) -> Grammar:
    """Builds an acceptor with a node and a back-off arc per history, and an arc per n-gram.

    Every path has at least one word. A token with spaces becomes a sequence of word arcs.
    """
    order = max(map(len, model))
    if order == 1:  # Backing off from the start to a final node would accept silence alone.
        weights = {token: weight for (token,), (weight, _) in model.items() if token != START}
        final_weight = weights.pop(END)
        arcs = [Arc(node, token, 1, weight) for token, weight in weights.items() for node in (0, 1)]
        return Grammar("bigram", _expand_tokens(arcs, node_count=2), [(1, final_weight)])

    histories = sorted(
        {gram for gram in model if len(gram) < order and gram[-1] != END} - {(START,)}
    )
    nodes = {history: index for index, history in enumerate([(START,), (), *histories])}

    def find_longest_suffix_node(words: History) -> int:
        return next(nodes[words[n:]] for n in range(len(words) + 1) if words[n:] in nodes)

    arcs = [
        Arc(nodes[gram[:-1]], gram[-1], find_longest_suffix_node(gram), log_probability)
        for gram, (log_probability, _) in model.items()
        if gram[-1] not in (START, END) and gram[:-1] in nodes
    ]
    for history, node in nodes.items():
        if history:
            back_off = model.get(history, Weights(0)).back_off
            arcs.append(Arc(node, BACK_OFF, find_longest_suffix_node(history[1:]), back_off))
    finals = [(nodes[history], get_log_probability(model, history, END)) for history in histories]
    return Grammar("bigram", _expand_tokens(arcs, node_count=len(nodes)), finals)


def _expand_tokens(arcs: Iterable[Arc], node_count: int) -> list[Arc]:
    """Replaces each arc of several words by a path through new nodes, from `node_count` up."""
    expanded: list[Arc] = []
    predecessors: dict[tuple[str, int], int] = {}
    for source, token, target, weight in arcs:
        first, *remaining = token.split(" ")
        for word in reversed(remaining):
            if (word, target) not in predecessors:
                predecessors[word, target] = node_count + len(predecessors)
                expanded.append(Arc(predecessors[word, target], word, target))
            target = predecessors[word, target]
        expanded.append(Arc(source, first, target, weight))
    return expanded
