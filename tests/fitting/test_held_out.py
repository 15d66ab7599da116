"""Selection of held-out clips."""

import collections
from pathlib import Path

import numpy as np
import pytest

from dbm_jax.corpora import Utterance
from dbm_jax.fitting.held_out import Splitter, sample_indices


def make_utterances(phrase_count, repetition_count, speaker_count=1):
    """Returns utterances whose names are their repetition indices."""
    return [
        Utterance(str(repetition), Path(), f"phrase{phrase}", speaker=f"speaker{speaker}")
        for speaker in range(speaker_count)
        for phrase in range(phrase_count)
        for repetition in range(repetition_count)
    ]


def make_splitter(utterances, fingerprints=None):
    clips = np.arange(len(utterances))
    return Splitter(utterances, fingerprints or list(map(str, clips))), clips


@pytest.mark.parametrize(("repetition_count", "fold_count"), [(2, 5), (5, 5), (5, 10), (20, 10)])
def test_folds_hold_out_every_recording_once_and_keep_every_phrase(repetition_count, fold_count):
    utterances = make_utterances(60, repetition_count)
    splitter, clips = make_splitter(utterances)
    folds = splitter.make_folds(clips, fold_count)
    assert sorted(np.concatenate([fold.validation for fold in folds])) == list(clips)
    for train, validation in folds:
        assert sorted([*train, *validation]) == list(clips)
        assert len({utterances[clip].text for clip in train}) == 60


def test_a_single_fold_is_stratified_by_phrase_and_repetition():
    utterances = make_utterances(60, 5)
    splitter, clips = make_splitter(utterances)
    held_out = [utterances[clip] for clip in splitter.make_folds(clips, 10)[0].validation]
    assert len({utterance.text for utterance in held_out}) == len(held_out) == 30
    repetitions = collections.Counter(utterance.name for utterance in held_out)
    assert len(repetitions) == 5 and max(repetitions.values()) <= 12


def test_a_sample_is_stratified_by_phrase_speaker_and_repetition():
    utterances = make_utterances(12, 5, speaker_count=10)
    sample = [utterances[index] for index in sample_indices(utterances, 60)]
    assert set(collections.Counter(utterance.text for utterance in sample).values()) == {5}
    assert len({utterance.speaker for utterance in sample}) == 10
    assert len({utterance.name for utterance in sample}) == 5
    assert sample_indices(utterances[:7], 60) == list(range(7))


def test_copies_of_a_recording_are_held_out_together_and_scored_once():
    fingerprints = list("aabc" + "deff")
    splitter, clips = make_splitter(make_utterances(2, 4), fingerprints)
    folds = splitter.make_folds(clips, 5)
    assert sorted(fingerprints[c] for fold in folds for c in fold.validation) == list("abcdef")
    for train, validation in [*folds, splitter.hold_out(clips, [1, 6])]:
        assert {fingerprints[c] for c in train}.isdisjoint(fingerprints[c] for c in validation)


def test_one_recording_and_its_copy_give_no_fold():
    splitter, clips = make_splitter(make_utterances(3, 2), list("aabbcc"))
    assert splitter.make_folds(clips, 5) == []


@pytest.mark.parametrize(
    ("clip_count", "process_count", "expected_count"),
    [(79, 1, 0), (80, 1, 4), (2000, 1, 48), (150, 2, 0), (400, 2, 10)],
)
def test_early_stopping_holds_out_equally_from_each_process(
    clip_count, process_count, expected_count
):
    splitter, clips = make_splitter(make_utterances(clip_count, 1))
    train, validation = splitter.split_for_early_stopping(clips, process_count)
    counts = np.bincount(validation % process_count, minlength=process_count)
    assert counts.tolist() == [expected_count] * process_count
    assert sorted([*train, *validation]) == list(clips)
