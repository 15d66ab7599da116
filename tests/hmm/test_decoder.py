"""Word and phone timings, and vocabulary pruning."""

import numpy as np
import pytest

from dbm_jax import pipeline
from dbm_jax.hmm import Decoder, Lexicon, grammars, ngrams, pruning


def decode_labels(lexicon, labels):
    """Decodes one-hot scores of `labels` at 10 Hz, with a word loop."""
    scores = pipeline.pad_clips([50 * np.eye(lexicon.size, dtype=np.float32)[labels]], 10.0, 1.0)
    self_loops = np.full(lexicon.size, 0.5, np.float32)
    (best,) = Decoder(grammars.loop(lexicon.words[1:]), lexicon, self_loops).decode(scores)
    return best


def test_repeated_words_have_separate_timings():
    best = decode_labels(Lexicon.of_words({"a": 2, "c": 2}, silence=1), [0, 0, 1, 2, 2, 1, 2, 0])
    assert best.words == (("a", 0.2, 0.5), ("a", 0.5, 0.7))


def test_second_pronunciation_is_decoded_with_phone_timings():
    lexicon = Lexicon.of_words({"qx": 2}).with_phones({"the": ["DA", "DI"]}, states=2)
    states = lexicon.get_entry_states(lexicon.word_entries["the"][1])
    best = decode_labels(lexicon, [0, 1, 2, states[0], *states, *lexicon.states("qx")])
    assert best.words == (("the", 0.3, 0.8), ("qx", 0.8, 1.0))
    assert best.phones == (("D", 0.3, 0.6), ("I", 0.6, 0.8))


def test_pruned_search_of_a_large_vocabulary_matches_exact_search():
    rng = np.random.default_rng(0)
    words = sorted({"".join(rng.choice(list("abcdefghij"), 4)) for _ in range(700)})
    lexicon = Lexicon.of_words({}).with_phones({word: [word] for word in words}, states=2)
    grammar = ngrams.build_grammar(ngrams.estimate_bigrams(rng.choice(words, (1000, 3)).tolist()))
    self_loops = np.full(lexicon.size, 0.5, np.float32)
    pruned, exact = (Decoder(grammar, lexicon, self_loops, exact=flag) for flag in (False, True))
    assert pruned.graph is None
    for _ in range(3):
        labels = np.repeat(lexicon.states(*rng.choice(grammar.words, 3)), 2)
        one_hot = np.eye(lexicon.size, dtype=np.float32)[labels]
        scores = pipeline.pad_clips([5 * (one_hot - 1)], 50.0, 1.6)
        scores = scores.holding(scores.values + rng.normal(0, 2, scores.values.shape))
        (actual,), (expected,) = pruned.decode(scores), exact.decode(scores)
        assert (actual.words, actual.score) == (expected.words, pytest.approx(expected.score))
    pruner = pruning.VocabularyPruner(grammar, lexicon, self_loops)
    assert len(pruner.prune(scores).words) in (249, 250)
