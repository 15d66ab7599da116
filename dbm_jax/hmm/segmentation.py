"""Flat-start labels from speech detection and uniform segmentation, and word spans from labels."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dbm_jax.hmm.design_matrix import build_design_matrix
from dbm_jax.hmm.lexicon import SILENCE, Lexicon, LexiconEntry

type Span = tuple[int, int]
"""A half-open range of frames."""

_TAIL_FRACTION = 0.12
"""The fraction of the motion energy that is excluded from the speech at each end."""
_LEVEL_QUANTILE = 0.1
"""The fraction of a clip's frames below its noise floor, and at most above its speech level."""
_ACTIVITY_THRESHOLD = 0.35
"""The activity above which a frame counts as speech, from 0 (noise floor) to 1 (speech level)."""


class Token(NamedTuple):
    """One occurrence of a word in an alignment.

    Attributes:
        entry: The aligned pronunciation.
        boundaries: The first frame of each state, followed by the end of the last state.
    """

    word: str
    entry: LexiconEntry
    boundaries: np.ndarray

    @property
    def span(self) -> Span:
        """The frames that the word occupies."""
        return int(self.boundaries[0]), int(self.boundaries[-1])

    @property
    def frame_count(self) -> int:
        """The word's duration in frames."""
        return int(self.boundaries[-1] - self.boundaries[0])


def find_speech_span(activity: np.ndarray, *, min_frames: int = 15) -> Span:
    """Returns the span of a clip that maximizes the total activity in excess of a threshold.

    A flat start needs it: with a transcript spread over the whole clip, the last word absorbs the
    trailing silence, and EM does not recover from that.

    Args:
        activity: The audio energy or the motion magnitude of each frame.
        min_frames: The speech level is that of the most active tenth of the frames, or of this many
            if that is fewer, since a long recording may contain little speech.
    """
    frame_count = len(activity)
    quantiles = _LEVEL_QUANTILE, 1 - min(_LEVEL_QUANTILE, min_frames / frame_count)
    noise_floor, speech_level = np.quantile(activity, quantiles)
    normalized = np.clip((activity - noise_floor) / (speech_level - noise_floor + 1e-9), 0, 1)
    prefix_sums = np.concatenate([[0], np.cumsum(normalized - _ACTIVITY_THRESHOLD)])
    end = int(np.argmax(prefix_sums - np.minimum.accumulate(prefix_sums)))
    start = int(np.argmin(prefix_sums[: end + 1]))
    return start, end or frame_count


def find_motion_span(speeds: np.ndarray, *, min_frames: int, margin_frames: int) -> Span:
    """Returns the span with the central three quarters of the motion energy around the speech.

    Lips pause within speech and may start slowly, so `find_speech_span` alone is too short.

    Args:
        speeds: The motion magnitude of each frame.
        min_frames: As in `find_speech_span`.
        margin_frames: The number of frames to consider on each side of the speech span.
    """
    start, end = find_speech_span(speeds, min_frames=min_frames)
    offset = max(start - margin_frames, 0)
    energy = speeds[offset : end + margin_frames] ** 2
    cumulative = np.cumsum(np.maximum(energy - np.quantile(energy, _LEVEL_QUANTILE), 1e-9))
    limits = np.array([_TAIL_FRACTION, 1 - _TAIL_FRACTION]) * cumulative[-1]
    start, end = np.searchsorted(cumulative, limits).tolist()
    return offset + start, offset + end + 1


def segment_uniformly(
    lexicon: Lexicon, segments: Sequence[tuple[Sequence[str], Span]], frame_count: int
) -> np.ndarray:
    """Returns flat-start state labels, in which the states of a segment have equal durations.

    Args:
        lexicon: The states of each word.
        segments: Word sequences and their spans, in order. The gaps are labelled as silence.
        frame_count: The length of the clip.
    """

    def label_frames(words: Sequence[str], length: int) -> np.ndarray:
        states = np.asarray(lexicon.states(*words), np.int32)
        return states[((np.arange(length) + 0.5) * len(states) / max(length, 1)).astype(int)]

    labels, previous_end = [], 0
    for words, (start, end) in segments:
        labels += [label_frames([SILENCE], start - previous_end), label_frames(words, end - start)]
        previous_end = end
    return np.concatenate([*labels, label_frames([SILENCE], frame_count - previous_end)])


def find_tokens(lexicon: Lexicon, words: Sequence[str], labels: np.ndarray) -> list[Token]:
    """Recovers the boundaries and the pronunciation of each of `words` from a forced alignment.

    Returns:
        One token per word, or none if the state sequence of `labels` does not match `words`, as
        when a one-state word is repeated.
    """
    transitions = np.flatnonzero(np.diff(labels, prepend=-1))
    is_speech = labels[transitions] >= lexicon.silence_state_count
    starts, ends = transitions[is_speech], np.append(transitions[1:], len(labels))[is_speech]

    alternatives = [
        {_encode_states(lexicon.get_entry_states(e)): e for e in lexicon.word_entries[word]}
        for word in words
    ]
    pattern = "".join(f"({'|'.join(entries)})" for entries in alternatives)
    if not (match := re.fullmatch(pattern, _encode_states(labels[starts]))):
        return []
    tokens = []
    for group, (word, entries) in enumerate(zip(words, alternatives, strict=True), 1):
        first, stop = match.span(group)
        boundaries = np.append(starts[first:stop], ends[stop - 1])
        tokens.append(Token(word, entries[match[group]], boundaries))
    return tokens


def _encode_states(states: Iterable[int]) -> str:
    """Encodes each state as one character that is not special in a regular expression."""
    return "".join(chr(0x100 + state) for state in states)


def estimate_word_durations(
    transcripts: Sequence[Sequence[str]], durations: np.ndarray
) -> dict[str, float]:
    """Estimates each word's duration from the `durations` of whole `transcripts`.

    The estimate is a ridge regression toward the mean word duration, and at least a third of it.
    """
    from scipy.sparse.linalg import lsqr  # Slow to import, and recognition does not need it.

    counts, words = build_design_matrix([collections.Counter(words) for words in transcripts])
    mean = np.sum(durations) / counts.sum()
    deviations = lsqr(counts, durations - mean * counts.sum(axis=1), damp=1.0)[0]
    return dict(zip(words, np.maximum(mean + deviations, mean / 3), strict=True))
