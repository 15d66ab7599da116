"""Speech detection, flat-start labels and word spans."""

import itertools

import numpy as np
import pytest

from dbm_jax.hmm import Lexicon, segmentation


def test_speech_span_excludes_a_click_and_includes_a_short_gap():
    activity = np.zeros(100)
    activity[[3, *range(30, 48), *range(52, 70)]] = 1
    assert segmentation.find_speech_span(activity) == (30, 70)


def test_speech_span_is_found_in_a_mostly_silent_recording():
    activity = np.random.default_rng(0).normal(0, 0.05, 1000)
    activity[600:630] += 1
    assert segmentation.find_speech_span(activity) == (600, 630)


def test_motion_span_includes_a_pause_and_excludes_long_inactivity():
    speeds = np.abs(np.random.default_rng(0).normal(1, 0.2, 1000))
    speeds[500:530] = speeds[545:560] = 6
    start, end = segmentation.find_motion_span(speeds, min_frames=15, margin_frames=30)
    assert 498 <= start <= 508 and 552 <= end <= 562


def test_uniform_segmentation_labels_gaps_as_silence():
    lexicon = Lexicon.of_words({"a": 2, "b": 1}, silence=1)
    labels = segmentation.segment_uniformly(lexicon, [("a", (0, 4)), ("b", (5, 7))], 9)
    assert labels.tolist() == [1, 1, 2, 2, 0, 3, 3, 0, 0]


def test_tokens_have_the_aligned_pronunciation_and_span():
    lexicon = Lexicon.of_words({"qx": 2}).with_phones({"the": ["DA", "DI"]}, states=2)
    states = lexicon.get_entry_states(lexicon.word_entries["the"][1])
    labels = np.array([0, 1, 2, states[0], *states, *lexicon.states("qx")])
    the, qx = segmentation.find_tokens(lexicon, ["the", "qx"], labels)
    assert (the.entry.phones, the.span, qx.span) == (("D", "I"), (3, 8), (8, 10))
    assert segmentation.find_tokens(lexicon, ["qx", "the"], labels) == []


def test_word_durations_are_recovered_from_sentence_durations():
    expected = {"a": 10, "bb": 20, "ccc": 40}
    sentences = list(itertools.product(expected, repeat=2)) * 10
    durations = [sum(map(expected.get, sentence)) for sentence in sentences]
    estimates = segmentation.estimate_word_durations(sentences, durations)
    assert estimates == pytest.approx(expected, abs=1)
