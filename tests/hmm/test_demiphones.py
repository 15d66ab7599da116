"""Demiphone tying, and the demiphones of each state."""

import pytest

from dbm_jax.hmm import Lexicon, LexiconEntry, demiphones


def test_rare_contexts_are_tied():
    pronunciations = {word: [word] for word in ("ab", "ac", "ad")}
    entries = demiphones.tie_demiphones(pronunciations, ["ab", "ab", "ac", "ad"], min_count=2)
    assert entries["ab"][0].units == ("# /a/", "/a/ b", "a /b/", "/b/ #")
    assert entries["ac"][0].units[:2] == entries["ad"][0].units[:2] == ("# /a/", "/a/ *")


def test_whole_word_states_get_demiphones_from_phone_boundaries():
    entries = {"ab": [LexiconEntry(("ab",), ("A", "B"), (2 / 3, 1))]}
    lexicon = Lexicon.of_words({"ab": 3}, silence=1).with_words(entries, states_per_unit=0)
    silence, first, _, last = demiphones.compute_state_demiphones(lexicon)
    assert (silence, first) == ({}, {("A", False, "#"): 1})
    assert last == pytest.approx({("B", False, "A"): 0.5, ("B", True, "#"): 0.5})
