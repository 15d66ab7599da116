"""Selects held-out clips, for cross-validation, tuning and early stopping.

Every selection follows one deterministic order, stratified by transcript and then by speaker.
Clips with equal fingerprints are one recording, and are never on both sides of a split.
"""

import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dbm_jax.corpora import Utterance

_EARLY_STOPPING_STRIDE = 20
"""Early stopping holds out one clip in this many."""

_MIN_EARLY_STOPPING_CLIPS, _MAX_EARLY_STOPPING_CLIPS = 4, 48
"""The bounds on that count in each process. Below the minimum there is no early stopping."""


class Split(NamedTuple):
    """Sorted clip indices. A copy of a validation clip is on neither side."""

    train: np.ndarray
    validation: np.ndarray


def sample_indices(utterances: Sequence[Utterance], max_count: int) -> list[int]:
    """Returns the sorted indices of a stratified sample of at most `max_count` utterances."""
    order = _sort_stratified(utterances)
    count = min(max_count, len(order))
    return sorted(order[(2 * index + 1) * len(order) // (2 * count)] for index in range(count))


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Splits subsets of a list of clips into training and validation clips.

    Attributes:
        utterances: The utterance of each clip index.
        fingerprints: The content hash of each clip index.
    """

    utterances: Sequence[Utterance]
    fingerprints: Sequence[str]

    def make_folds(self, clips: np.ndarray, fold_count: int) -> list[Split]:
        """Returns the non-empty folds of stratified cross-validation over `clips`."""
        recordings = list({self.fingerprints[clip]: clip for clip in clips}.values())
        order = _sort_stratified([self.utterances[clip] for clip in recordings])
        folds = (
            self.hold_out(clips, [recordings[index] for index in order[fold::fold_count]])
            for fold in range(fold_count)
        )
        return [fold for fold in folds if len(fold.validation)]

    def hold_out(self, clips: np.ndarray, candidates: Iterable[int]) -> Split:
        """Holds out each of `candidates`, unless it is the last recording of one of its words."""
        words: dict[str, set[str]] = collections.defaultdict(set)
        for clip in clips:
            words[self.fingerprints[clip]].update(self.utterances[clip].words)
        remaining = collections.Counter(itertools.chain(*words.values()))
        selected = set()
        for fingerprint in dict.fromkeys(self.fingerprints[clip] for clip in candidates):
            if all(remaining[word] > 1 for word in words[fingerprint]):
                remaining.subtract(words[fingerprint])
                selected.add(fingerprint)
        return self._split(clips, selected)

    def sample(self, clips: Sequence[int], max_count: int) -> list[int]:
        """Returns a stratified sample of at most `max_count` of `clips`."""
        indices = sample_indices([self.utterances[clip] for clip in clips], max_count)
        return [clips[index] for index in indices]

    def split_for_early_stopping(self, clips: np.ndarray, process_count: int) -> Split:
        """Holds out equally many clips from each process, which each fill their rows of a batch."""
        recordings = self._deduplicate(clips)
        shards = [recordings[recordings % process_count == rank] for rank in range(process_count)]
        count = min(min(map(len, shards)) // _EARLY_STOPPING_STRIDE, _MAX_EARLY_STOPPING_CLIPS)
        if count < _MIN_EARLY_STOPPING_CLIPS:
            return Split(clips, clips[:0])
        selected = (clip for shard in shards for clip in self.sample(shard.tolist(), count))
        return self._split(clips, {self.fingerprints[clip] for clip in selected})

    def _split(self, clips: np.ndarray, fingerprints: set[str]) -> Split:
        is_held_out = np.array([self.fingerprints[clip] in fingerprints for clip in clips], bool)
        return Split(clips[~is_held_out], self._deduplicate(clips[is_held_out]))

    def _deduplicate(self, clips: np.ndarray) -> np.ndarray:
        """Keeps the first clip of each recording and transcript, so a mislabelled copy stays."""
        first = {(self.fingerprints[c], self.utterances[c].text): c for c in reversed(clips)}
        return np.array(sorted(first.values()), int)


def _sort_stratified(utterances: Sequence[Utterance]) -> list[int]:
    """Returns indices grouped by transcript, then by speaker, and shuffled at each level.

    The shuffle keeps a stride through the order from always selecting the same speaker or the same
    repetition. It uses hashes, so appending a recording does not reorder the others.
    """
    repetitions: collections.Counter[tuple[str, str]] = collections.Counter()
    keys = []
    for utterance in utterances:
        group = utterance.text, utterance.speaker
        levels = group[:1], group, (*group, repetitions[group])
        keys.append([hashlib.sha256(ascii(level).encode()).digest() for level in levels])
        repetitions[group] += 1
    return sorted(range(len(keys)), key=keys.__getitem__)
