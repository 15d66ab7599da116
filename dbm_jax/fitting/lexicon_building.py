"""Builds lexicons: whole-word models within a state budget, and shared phone units beyond it."""

import collections
import statistics
from collections.abc import Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from dbm_jax.corpora import dictionary
from dbm_jax.hmm import demiphones
from dbm_jax.hmm.demiphones import Pronunciations
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.hmm.segmentation import Token

_BOOTSTRAP_STATE_SECONDS = 0.05
_STATES_PER_PHONE = 3
_MIN_CONTEXT_COUNT = 25
"""A demiphone gets a context-dependent state once it has occurred this often in that context."""


def get_pronunciations(
    config: ConfigDict, words: Sequence[str], *, required: bool = False
) -> Pronunciations:
    """Looks `words` up in the config's dictionaries, omitting those that have no pronunciation.

    Raises:
        InputError: If a dictionary is invalid, or if `required` and a word has no pronunciation.
    """
    look_up = dictionary.pronunciations if required else dictionary.look_up_pronunciations
    return look_up(words, path=config.data.dictionary, extra=dict(config.data.pronunciations))


def build_bootstrap_lexicon(
    pronunciations: Pronunciations, durations: Mapping[str, float]
) -> Lexicon:
    """Returns the lexicon for the first alignment: phone units where possible, else whole words.

    A phone that many words share constrains the boundaries of all of them.

    Args:
        pronunciations: The pronunciations of the words that have any.
        durations: The estimated duration of every word, in seconds.
    """
    state_counts = {
        word: _count_states(seconds, _BOOTSTRAP_STATE_SECONDS)
        for word, seconds in durations.items()
        if word not in pronunciations
    }
    return Lexicon.of_words(state_counts).with_phones(pronunciations, states=2)


def build_lexicon(
    config: ConfigDict,
    pronunciations: Pronunciations,
    durations: Mapping[str, float],
    tokens: Mapping[str, Sequence[Token]],
) -> Lexicon:
    """Returns the model's lexicon, with the units that `hmm.units` selects.

    Unless those are phones, the most frequent words get whole-word models, up to `hmm.word_states`
    states in all, and the remaining words share demiphones.

    Args:
        config: The settings.
        pronunciations: The pronunciations of the words that have any.
        durations: The estimated duration of every word in seconds, used if it has no tokens.
        tokens: Each word's occurrences in the bootstrap alignment.
    """
    hmm, rate = config.hmm, config.features.rate
    pronunciations = {
        word: _put_most_frequent_first(variants, tokens[word])
        for word, variants in pronunciations.items()
    }
    state_counts = {}
    for word, estimate in durations.items():
        seconds = np.median([token.frame_count / rate for token in tokens[word]] or estimate)
        state_counts[word] = hmm.states or _count_states(seconds, max(hmm.state_seconds, 1 / rate))

    def build_word_models(excluded: Pronunciations) -> Lexicon:
        return Lexicon.of_words({w: n for w, n in state_counts.items() if w not in excluded})

    if hmm.units == "phones":
        states = hmm.states or _STATES_PER_PHONE
        return build_word_models(pronunciations).with_phones(pronunciations, states=states)

    by_frequency = sorted(pronunciations, key=lambda word: -len(tokens[word]))
    within_budget = np.cumsum([state_counts[word] for word in by_frequency]) <= hmm.word_states
    tied = {word: pronunciations[word] for word in by_frequency[within_budget.sum() :]}
    occurrences = (token.entry.phones for word in tied for token in tokens[word])
    entries = demiphones.tie_demiphones(tied, occurrences, min_count=_MIN_CONTEXT_COUNT)
    return build_word_models(tied).with_words(entries, states_per_unit=1)


def add_phone_boundaries(lexicon: Lexicon, token_pairs: Sequence[tuple[Token, Token]]) -> Lexicon:
    """Returns `lexicon` with each whole-word model's phones, and their ends among its states.

    Args:
        lexicon: The final lexicon.
        token_pairs: Each word occurrence, as aligned with the bootstrap lexicon and with `lexicon`.
    """
    phone_ends: dict[str, dict[tuple[str, ...], list]] = collections.defaultdict(dict)
    for phone_token, word_token in token_pairs:
        if (phones := phone_token.entry.phones) and not word_token.entry.phones:
            frames = phone_token.entry.get_phone_boundaries(phone_token.boundaries)
            state_fractions = np.linspace(0, 1, len(word_token.boundaries))
            fractions = np.interp(frames[1:-1], word_token.boundaries, state_fractions)
            phone_ends[phone_token.word].setdefault(phones, []).append([*fractions, 1])

    entries = {}
    for word, by_pronunciation in phone_ends.items():
        phones, samples = max(by_pronunciation.items(), key=lambda item: len(item[1]))
        uniform_prior = np.linspace(0, 1, len(phones) + 1)[1:]  # It keeps every phone non-empty.
        mean_ends = tuple(np.mean([*samples, uniform_prior], axis=0).round(3).tolist())
        entries[word] = [
            lexicon.word_entries[word][0]._replace(phones=phones, phone_ends=mean_ends)
        ]
    return lexicon.with_words(entries, states_per_unit=0)


def _put_most_frequent_first(
    variants: Sequence[Sequence[str]], tokens: Sequence[Token]
) -> list[Sequence[str]]:
    most_frequent = statistics.mode([token.entry.phones for token in tokens] or variants[:1])
    return sorted(variants, key=lambda phones: phones != most_frequent)


def _count_states(seconds: float, state_seconds: float) -> int:
    return max(round(seconds / state_seconds), 2)
