"""Demiphones: the left and right halves of a phone, each conditioned on the adjacent phone.

There are far fewer demiphones than triphones, so a small corpus covers more of them.

Reference:
    Mariño, Nogueiras and Bonafonte (1997).
"""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dbm_jax.hmm.lexicon import Lexicon, LexiconEntry

_WORD_BOUNDARY = "#"
"""The context of a word's first and last demiphones."""

_ANY_CONTEXT = "*"
"""The context to which all rare contexts are tied."""

_OVERLAP_TOLERANCE = 1e-3
"""The fraction of a state below which an overlap with a demiphone is a rounding error."""

type Pronunciations = Mapping[str, Sequence[Sequence[str]]]
"""The alternative phone sequences of each word."""

type DemiphoneWeights = dict[Demiphone, float]
"""The fraction of one state that each demiphone occupies."""


class Demiphone(NamedTuple):
    """The left or right half of `phone`, and the adjacent phone on that side, its `context`."""

    phone: str
    is_right: bool
    context: str

    @property
    def unit(self) -> str:
        """The unit name in a lexicon, such as `/N/ AY` for the right half of N before AY."""
        names = f"/{self.phone}/", self.context
        return " ".join(names if self.is_right else reversed(names))


def split_phones(phones: Sequence[str]) -> list[Demiphone]:
    """Returns the demiphones of a word with these `phones`, two for each phone."""
    padded = [_WORD_BOUNDARY, *phones, _WORD_BOUNDARY]
    return [
        demiphone
        for left, phone, right in zip(padded, phones, padded[2:], strict=False)
        for demiphone in (Demiphone(phone, False, left), Demiphone(phone, True, right))
    ]


def tie_demiphones(
    pronunciations: Pronunciations, training_tokens: Iterable[Sequence[str]], *, min_count: int
) -> dict[str, list[LexiconEntry]]:
    """Builds lexicon entries from demiphone units that are shared between words.

    Args:
        pronunciations: The words to build entries for.
        training_tokens: The phones of each word occurrence in the training data.
        min_count: A demiphone that occurs fewer times is tied to a context-independent unit.
    """
    counts = collections.Counter(d for phones in training_tokens for d in split_phones(phones))

    def build_entry(phones: Sequence[str]) -> LexiconEntry:
        tied = (
            demiphone._replace(context=_ANY_CONTEXT) if counts[demiphone] < min_count else demiphone
            for demiphone in split_phones(phones)
        )
        return LexiconEntry.with_uniform_phones([demiphone.unit for demiphone in tied], phones)

    return {word: [*map(build_entry, variants)] for word, variants in pronunciations.items()}


def compute_state_demiphones(lexicon: Lexicon) -> list[DemiphoneWeights]:
    """Returns the demiphone weights of each state. They are empty for a state without phones."""
    overlaps: list[DemiphoneWeights] = [collections.defaultdict(float) for _ in range(lexicon.size)]
    for _, entry in lexicon.entries:
        states = lexicon.get_entry_states(entry)
        phone_bounds = entry.get_phone_boundaries(np.arange(len(states) + 1))
        half_steps = np.arange(2 * len(phone_bounds) - 1) / 2
        bounds = np.interp(half_steps, np.arange(len(phone_bounds)), phone_bounds).tolist()
        spans = zip(split_phones(entry.phones), bounds, bounds[1:], strict=False)
        for demiphone, start, end in spans:
            first, stop = int(start + _OVERLAP_TOLERANCE), math.ceil(end - _OVERLAP_TOLERANCE)
            for index in range(first, stop):
                overlaps[states[index]][demiphone] += min(end, index + 1) - max(start, index)
    return list(map(_normalize_weights, overlaps))


def get_demiphone_ids(lexicon: Lexicon) -> tuple[int, ...]:
    """Returns a class ID for each state: that of its dominant demiphone, ignoring the context.

    The silence states share one ID. Any other state without phones has an ID of its own.
    """
    last_silence_state = lexicon.silence_state_count - 1
    classes = (
        max(weights, key=weights.__getitem__)[:2] if weights else max(state, last_silence_state)
        for state, weights in enumerate(compute_state_demiphones(lexicon))
    )
    ids: dict[object, int] = {}
    return tuple(ids.setdefault(state_class, len(ids)) for state_class in classes)


def _normalize_weights(weights: DemiphoneWeights) -> DemiphoneWeights:
    total = sum(weights.values())
    return {demiphone: weight / total for demiphone, weight in weights.items()}
