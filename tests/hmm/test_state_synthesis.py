"""Synthesized states for out-of-vocabulary words."""

import numpy as np

from dbm_jax import pipeline
from dbm_jax.hmm import Decoder, Lexicon, LexiconEntry, grammars, state_synthesis
from dbm_jax.hmm.design_matrix import build_design_matrix

TRAINED_WORDS = {"ma": ("M", "AA"), "see": ("S", "IY"), "foo": ("F", "UW")}
OOV_WORDS = {"bee": [("B", "IY")], "sue": [("S", "UW")]}
LEXICON = Lexicon.of_words(dict.fromkeys(TRAINED_WORDS, 4)).with_words(
    {word: [LexiconEntry.with_uniform_phones([word], p)] for word, p in TRAINED_WORDS.items()},
    states_per_unit=0,
)


def test_oov_words_are_decoded_without_displacing_trained_words():
    self_loops = np.full(LEXICON.size, 0.5, np.float32)
    extended, params = state_synthesis.synthesize_states(LEXICON, self_loops, OOV_WORDS)
    np.testing.assert_allclose(params["weights"].sum(axis=0), 1, atol=1e-5)

    ma, see, foo = map(LEXICON.states, TRAINED_WORDS)
    labels = np.repeat([*ma[:2], *see[2:], *see, *see[:2], *foo[2:], *ma], 2)
    scores = pipeline.pad_clips([10 * np.eye(LEXICON.size, dtype=np.float32)[labels]], 50.0, 0.8)
    stage = state_synthesis.SynthesizedStates(LEXICON.silence_state_count, score_bonus=0.42)
    self_loops = np.full(extended.size, 0.5, np.float32)
    decoder = Decoder(grammars.loop(extended.words[1:]), extended, self_loops)
    assert decoder.decode(stage.apply(params, scores))[0].text == "bee see sue ma"


def test_phone_of_an_untrained_viseme_is_unsupported():
    pronunciations = {**OOV_WORDS, "she": [("SH", "IY")]}
    assert state_synthesis.find_unsupported_phones(LEXICON, pronunciations) == {"she": ["SH"]}


def test_design_matrix_has_sorted_columns_and_keeps_empty_rows():
    matrix, names = build_design_matrix([{"b": 2, "a": 0.5}, {"c": 1}, {}])
    assert names == ["a", "b", "c"]
    assert matrix.toarray().tolist() == [[0.5, 2, 0], [0, 0, 1], [0, 0, 0]]
