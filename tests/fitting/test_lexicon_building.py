"""The choice of units and of state counts for each word."""

import numpy as np

from dbm_jax import config as configs
from dbm_jax.fitting import lexicon_building
from dbm_jax.hmm.segmentation import Token

PRONUNCIATIONS = {"me": [("m", "iy")], "see": [("s", "iy")]}
DURATIONS = {"me": 0.4, "see": 0.4, "zzz": 0.3}
BOOTSTRAP = lexicon_building.build_bootstrap_lexicon(PRONUNCIATIONS, DURATIONS)


def make_token(lexicon, word, boundaries):
    return Token(word, lexicon.word_entries[word][0], np.array(boundaries))


def build_lexicon(settings):
    """Returns the lexicon after one occurrence of "see" that lasts 0.8 s."""
    settings = {"features.rate": 25.0, "hmm.state_seconds": 0.1} | settings
    tokens = {"me": [], "see": [make_token(BOOTSTRAP, "see", [0, 5, 10, 15, 20])], "zzz": []}
    config = configs.override(configs.defaults(), settings)
    return lexicon_building.build_lexicon(config, PRONUNCIATIONS, DURATIONS, tokens)


def test_the_bootstrap_lexicon_shares_phones_and_sizes_other_words_by_duration():
    assert list(BOOTSTRAP.states("me")[2:]) == list(BOOTSTRAP.states("see")[2:])
    assert [len(BOOTSTRAP.states(word)) for word in DURATIONS] == [4, 4, 6]


def test_state_counts_follow_aligned_durations_or_else_the_estimates():
    lexicon = build_lexicon({})
    assert [len(lexicon.states(word)) for word in DURATIONS] == [4, 8, 3]


def test_the_most_frequent_words_get_the_whole_word_state_budget():
    lexicon = build_lexicon({"hmm.word_states": 8})
    assert [word for word in DURATIONS if lexicon.word_entries[word][0].phones] == ["me"]


def test_phone_boundaries_average_the_alignment_and_a_uniform_prior():
    lexicon = build_lexicon({})
    phone_token = make_token(BOOTSTRAP, "see", [0, 2, 4, 10, 16])
    word_token = make_token(lexicon, "see", range(0, 17, 2))
    annotated = lexicon_building.add_phone_boundaries(lexicon, [(phone_token, word_token)])
    (entry,) = annotated.word_entries["see"]
    assert (entry.phones, entry.phone_ends) == (("s", "iy"), (0.375, 1.0))
