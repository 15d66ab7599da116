"""Back-off n-gram language models."""

import math

import pytest

from dbm_jax.hmm import ngrams

MODEL = ngrams.estimate_bigrams(["ab", "abc", "c", "def"])


def get_probability(previous, word):
    return math.exp(ngrams.get_log_probability(MODEL, (previous,), word))


@pytest.mark.parametrize("previous", [ngrams.START, *"abcdef"])
def test_conditional_probabilities_sum_to_one(previous):
    total = sum(get_probability(previous, word) for word in (*"abcdef", ngrams.END))
    assert total == pytest.approx(1)


def test_bigrams_follow_the_witten_bell_formula():
    unigram = 2 / 13  # Of "b", and of "c". The history "a" occurs twice, with one successor type.
    assert get_probability("a", "b") == pytest.approx((2 + unigram) / 3)
    assert get_probability("a", "c") == pytest.approx(unigram / 3)


def test_arc_count_is_linear_in_the_text():
    model = ngrams.estimate_bigrams([[str(word)] for word in range(1000)])
    assert len(ngrams.build_grammar(model).arcs) == 3001
