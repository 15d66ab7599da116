"""Forced alignment with tagged transcripts, and with grammars that accept silence alone."""

import dataclasses

import pytest

import dbm_jax
from dbm_jax.hmm.grammars import BACK_OFF, Arc, Grammar
from dbm_jax.recognition import inputs
from tests.paths import MODELS

CLIP = MODELS / "clip.mp4"


@pytest.fixture(scope="module")
def recognizer():
    return dbm_jax.load(MODELS / "format-1" / "best")


def test_tags_do_not_change_the_alignment(recognizer):
    text = recognizer.grammar.words[0]
    expected = recognizer.align(CLIP, text, reject=False)
    assert recognizer.align(CLIP, f"[noise] {text} (laughs)", reject=False) == expected


def test_stored_unigram_grammar_aligns_when_silence_is_its_best_path(recognizer):
    text = recognizer.grammar.words[0]
    arcs = [Arc(0, BACK_OFF, 1), *(Arc(1, word, 1, -1e7) for word in recognizer.grammar.words)]
    unigram = dataclasses.replace(recognizer, grammar=Grammar("bigram", arcs, [(1, 0.0)]))
    expected = recognizer.align(CLIP, text, reject=False)
    assert unigram.align(CLIP, text, reject=False).words == expected.words
    assert all(hypothesis.text for hypothesis in unigram.transcribe(CLIP).alternatives)


def test_single_and_batched_forced_alignment_agree(recognizer):
    clip = inputs.load_utterance(recognizer.scorer, recognizer.roi, inputs.make_utterance(CLIP))
    texts = recognizer.grammar.words[:2]
    for text, path in zip(texts, recognizer.decode([clip, clip], texts), strict=True):
        assert path.text == text
        assert path.words == recognizer.align(CLIP, text, reject=False).words
