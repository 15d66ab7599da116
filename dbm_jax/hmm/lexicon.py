"""The pronunciation lexicon, which maps each word to sequences of emitting HMM states."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

SILENCE = "<silence>"


class LexiconEntry(NamedTuple):
    """One pronunciation of a word.

    Attributes:
        units: The names of its HMM units in order: a whole-word model, or shared subword models.
        phones: Its phones, or empty if they are unknown.
        phone_ends: The end of each phone, as a fraction of the entry's states.
    """

    units: tuple[str, ...]
    phones: tuple[str, ...] = ()
    phone_ends: tuple[float, ...] = ()

    @classmethod
    def with_uniform_phones(cls, units: Sequence[str], phones: Sequence[str]) -> LexiconEntry:
        """Returns an entry whose states are divided equally among `phones`."""
        phone_ends = np.linspace(0, 1, len(phones) + 1)[1:].tolist()
        return cls(tuple(units), tuple(phones), tuple(phone_ends))

    def get_phone_boundaries(self, state_boundaries: np.ndarray) -> np.ndarray:
        """Interpolates each phone's start and the last phone's end from those of the states."""
        fractions = np.linspace(0, 1, len(state_boundaries))
        return np.interp([0, *self.phone_ends], fractions, state_boundaries)


@dataclasses.dataclass(frozen=True)
class Lexicon:
    """Maps words to sequences of units, and each unit to a left-to-right run of HMM states.

    Attributes:
        word_entries: The pronunciations of each word, the default one first.
        unit_sizes: The state count of each unit, in the order of state indices. Silence is first.
    """

    word_entries: Mapping[str, Sequence[LexiconEntry]]
    unit_sizes: Mapping[str, int]

    @classmethod
    def of_words(cls, sizes: Mapping[str, int], *, silence: int = 3) -> Lexicon:
        """Builds a lexicon of whole-word models.

        Args:
            sizes: The state count of each word.
            silence: The state count of the silence model.
        """
        unit_sizes = {SILENCE: silence} | dict(sorted(sizes.items()))
        return cls({word: [LexiconEntry((word,))] for word in unit_sizes}, unit_sizes)

    def with_words(
        self, word_entries: Mapping[str, Sequence[LexiconEntry]], *, states_per_unit: int
    ) -> Lexicon:
        """Returns a lexicon with `word_entries` added, replacing those of existing words.

        Each new unit gets `states_per_unit` states, indexed after the existing states.
        """
        entries = itertools.chain.from_iterable(word_entries.values())
        new_units = {unit for entry in entries for unit in entry.units} - self.unit_sizes.keys()
        unit_sizes = {**self.unit_sizes, **dict.fromkeys(sorted(new_units), states_per_unit)}
        return Lexicon({**self.word_entries, **dict(sorted(word_entries.items()))}, unit_sizes)

    def with_phones(
        self, pronunciations: Mapping[str, Sequence[Sequence[str]]], *, states: int = 3
    ) -> Lexicon:
        """Returns a lexicon with more words, built from shared monophones of `states` states."""

        def build_entry(phones: Sequence[str]) -> LexiconEntry:
            return LexiconEntry.with_uniform_phones([f"/{phone}/" for phone in phones], phones)

        entries = {word: [*map(build_entry, variants)] for word, variants in pronunciations.items()}
        return self.with_words(entries, states_per_unit=states)

    @property
    def words(self) -> list[str]:
        """The vocabulary, with `SILENCE` first."""
        return list(self.word_entries)

    @functools.cached_property
    def entries(self) -> list[tuple[str, LexiconEntry]]:
        """All (word, pronunciation) pairs. `Graph.entry_indices` indexes this list."""
        return [(word, entry) for word, entries in self.word_entries.items() for entry in entries]

    @functools.cached_property
    def entry_indices(self) -> dict[str, range]:
        """The indices of each word's pronunciations in `entries`."""
        return _allocate_ranges({word: len(entries) for word, entries in self.word_entries.items()})

    @functools.cached_property
    def size(self) -> int:
        """The number of emitting states, Q."""
        return sum(self.unit_sizes.values())

    @property
    def silence_state_count(self) -> int:
        """The number of silence states. Every state with a higher index models speech."""
        return self.unit_sizes[SILENCE]

    @functools.cached_property
    def unit_states(self) -> dict[str, range]:
        """The state indices of each unit."""
        return _allocate_ranges(self.unit_sizes)

    @functools.cached_property
    def state_units(self) -> list[str]:
        """The unit to which each state belongs."""
        return [unit for unit, size in self.unit_sizes.items() for _ in range(size)]

    def states(self, *words: str) -> list[int]:
        """Returns the state sequence of `words`, each in its default pronunciation."""
        entries = (self.word_entries[word][0] for word in words)
        return [state for entry in entries for state in self.get_entry_states(entry)]

    def get_entry_states(self, entry: LexiconEntry) -> list[int]:
        """Returns the state sequence of one pronunciation."""
        return [state for unit in entry.units for state in self.unit_states[unit]]


def _allocate_ranges(sizes: Mapping[str, int]) -> dict[str, range]:
    """Returns consecutive index ranges of the given `sizes`, starting at zero."""
    ends = zip(sizes, itertools.accumulate(sizes.values()), strict=True)
    return {name: range(end - sizes[name], end) for name, end in ends}
