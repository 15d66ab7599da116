"""Converts paths through a search graph into word sequences with timings."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dbm_jax.hmm import inference
from dbm_jax.hmm.graphs import Graph
from dbm_jax.hmm.lexicon import SILENCE, Lexicon, LexiconEntry


class Word(NamedTuple):
    """A word or a phone, with its start and end times in seconds."""

    word: str
    start: float
    end: float


class Hypothesis(NamedTuple):
    """A decoded word sequence and its state-level alignment.

    Attributes:
        words: The words in order, without silences.
        score: The log-probability of the hypothesis's best path.
        starts_sentence: Whether each word is the first after the grammar's start node.
        states: The model state at each frame.
        entries: The pronunciation of each word.
        transition_times: The time at which the path enters each state, followed by its end time.
    """

    words: tuple[Word, ...]
    score: float
    starts_sentence: tuple[bool, ...]
    states: np.ndarray
    entries: tuple[LexiconEntry, ...] = ()
    transition_times: np.ndarray = np.zeros(0)

    @property
    def text(self) -> str:
        """The words, separated by spaces."""
        return " ".join([word.word for word in self.words])

    @property
    def phones(self) -> tuple[Word, ...]:
        """The phones and their timings, for the words whose lexicon entries list phones."""
        phones: list[Word] = []
        times = self.transition_times
        for (_, start, end), entry in zip(self.words, self.entries, strict=True):
            state_boundaries = times[(start <= times) & (times <= end)]
            boundaries = entry.get_phone_boundaries(state_boundaries).tolist()
            phones += map(Word, entry.phones, boundaries, boundaries[1:], strict=False)
        return tuple(phones)


def build_hypotheses(
    graph: Graph, lexicon: Lexicon, paths: inference.Path, lengths: np.ndarray, rate: float
) -> Iterator[tuple[int, Hypothesis]]:
    """Yields the clip index and the hypothesis of each path that has a nonzero probability.

    Args:
        graph: One graph for all clips, or a stack with one per clip.
        lexicon: The lexicon from which `graph` was compiled.
        paths: NumPy arrays with leading axes (clip, rank).
        lengths: The frame count of each clip.
        rate: The frame rate in hertz.
    """
    clips, ranks = np.nonzero(inference.is_possible(paths.score))
    states, is_self_loop, scores = (np.asarray(array[clips, ranks]) for array in paths)

    def gather(graph_array: Any, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return graph_array[indices] if graph_array.ndim == 1 else graph_array[clips[rows], indices]

    all_rows = np.arange(len(clips))[:, None]
    model_states = gather(graph.emits, all_rows, states)
    is_transition = ~is_self_loop & (np.arange(states.shape[1]) < lengths[clips, None])

    # Vectorized over the tokens (words and silences) of all paths, concatenated.
    rows, frames = np.nonzero(is_transition & gather(graph.is_chain_start, all_rows, states))
    chains = gather(graph.chain_indices, rows, states[rows, frames])
    entry_indices = gather(graph.entry_indices, rows, chains).tolist()
    start_times = (frames / rate).tolist()
    is_initial_silence = (chains == 0).tolist()  # Chain 0 is the silence at the start node.
    token_ranges = itertools.pairwise(np.searchsorted(rows, np.arange(len(clips) + 1)).tolist())

    for row, (clip, (first, stop)) in enumerate(zip(clips.tolist(), token_ranges, strict=True)):
        length = int(lengths[clip])
        words, starts_sentence, entries = [], [], []
        for index, end_time in enumerate([*start_times[first + 1 : stop], length / rate], first):
            word, entry = lexicon.entries[entry_indices[index]]
            if word != SILENCE:
                words.append(Word(word, start_times[index], end_time))
                starts_sentence.append(index == first or is_initial_silence[index - 1])
                entries.append(entry)
        hypothesis = Hypothesis(
            words=tuple(words),
            score=float(scores[row]),
            starts_sentence=tuple(starts_sentence),
            states=model_states[row, :length],
            entries=tuple(entries),
            transition_times=np.append(np.flatnonzero(is_transition[row]), length) / rate,
        )
        yield clip, hypothesis
