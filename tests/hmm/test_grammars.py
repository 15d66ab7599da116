"""Finite-state grammars."""

from dbm_jax.hmm import grammars


def test_competitor_grammar_accepts_any_listed_word_at_each_position():
    prefix_tree = grammars.sentences(["ab", "ca", "cbc"])
    competitors = grammars.make_competitor_grammar(prefix_tree)
    candidates = ["a", "ab", "aa", "cb", "ba", "abc", "cbc", "abca"]
    assert list(filter(prefix_tree.accepts, candidates)) == ["ab", "cbc"]
    assert list(filter(competitors.accepts, candidates)) == ["ab", "aa", "cb", "abc", "cbc"]


def test_competitor_grammar_is_none_if_it_adds_no_sentence():
    assert grammars.make_competitor_grammar(grammars.sentences("abc")) is None
    assert grammars.make_competitor_grammar(grammars.sentences(["aa", "ab"])) is None
