"""Training on minimal corpora, and on corpora with defective clips."""

import dataclasses
import shutil

import numpy as np
import pytest

import dbm_jax
from dbm_jax import config as configs
from dbm_jax import corpora, media
from dbm_jax.corpora import folders
from dbm_jax.corpora.synthetic import recording
from dbm_jax.evaluation import splits
from dbm_jax.fitting import trainer

DISPLAY_TEXTS = {
    "good morning": "Home?",
    "i have a headache": "Pain is 7.5 & rising",
    "more water please": "Home.",
    "thank you": "👍",
}


def prepare_context(corpus, directory, settings):
    config = configs.override(configs.defaults(), settings)
    return trainer.prepare(config, corpus, splits.listed(corpus), directory)


def test_one_recording_per_phrase_keeps_display_texts_and_has_zero_confidence(
    test_utterances, tmp_path, caplog
):
    for utterance in test_utterances:
        shutil.copy(utterance.video, folders.folder_for(tmp_path, DISPLAY_TEXTS[utterance.text]))
    settings = {"roi.detector": "none"}
    dbm_jax.train(tmp_path, system="dct_lda", settings=settings).save(tmp_path / "model")
    recognizer = dbm_jax.load(tmp_path / "model")
    assert recognizer.grammar.kind == "sentences"
    for utterance in test_utterances:
        transcript = recognizer.transcribe(utterance.video)
        assert (transcript.text, transcript.confidence) == (DISPLAY_TEXTS[utterance.text], 0)
        assert {transcript.text, *dict(transcript.alternatives)} == set(DISPLAY_TEXTS.values())
        assert transcript.text.replace("&", "&amp;") in transcript.to_srt()
        for text in DISPLAY_TEXTS.values():
            assert recognizer.align(utterance.video, text).text == (
                text if text == transcript.text else ""
            )

    score = dbm_jax.evaluate(recognizer, tmp_path)
    assert (score.wer, score.summary()["training_takes"]) == (0, 4)
    assert "4 of these 4 clips are training clips" in caplog.text


def test_phrase_directories_give_a_sentence_grammar_without_repetitions(test_utterances, tmp_path):
    corpus = corpora.Corpus("folders", tmp_path, (), cropped=True)
    utterances = tuple(dataclasses.replace(utterance, split="") for utterance in test_utterances)
    context = prepare_context(dataclasses.replace(corpus, utterances=utterances), tmp_path, {})
    assert trainer._build_grammar(context)[0].kind == "sentences"


@pytest.mark.parametrize("dev", [(0, 6), ()])
def test_held_out_clips_are_not_in_the_dataset_without_refit(corpus, tmp_path, dev):
    train = [u for u in corpus.utterances if u.split != "test"]
    marked = [
        dataclasses.replace(u, split="dev" if i in dev else "train") for i, u in enumerate(train)
    ]
    corpus = dataclasses.replace(corpus, utterances=tuple(marked))
    context = prepare_context(corpus, tmp_path, {"data.refit": False})
    held_out = set(context.dataset.held_out)
    assert len(held_out) == 2 and {marked[index] for index in dev} <= held_out
    assert set(context.utterances) == set(marked) - held_out


def test_an_empty_audio_file_disables_audio_for_its_clip_only(corpus, tmp_path):
    (tmp_path / "empty.wav").touch()
    first, *others = (u for u in corpus.utterances if u.split != "test")
    first = dataclasses.replace(first, audio=tmp_path / "empty.wav")
    corpus = dataclasses.replace(corpus, utterances=(first, *others))
    context = prepare_context(corpus, tmp_path, {"data.sound": "always"})
    assert context.has_audio.tolist() == [False] + [True] * len(others)


def test_an_overlong_clip_is_trained_on_but_not_assessed(corpus, test_utterances, tmp_path):
    *utterances, last = (u for u in corpus.utterances if u.split != "test")
    frames = media.read_crops(last.video, media.Roi("none", 48, 64))
    recording.write_video(tmp_path / "long.mp4", frames=frames[np.r_[:60, [59] * 260]])
    overlong = dataclasses.replace(last, video=tmp_path / "long.mp4")
    recognizer = dbm_jax.train(dataclasses.replace(corpus, utterances=(*utterances, overlong)))
    assert len(recognizer.training_fingerprints) == len(utterances) + 1
    assert recognizer.assessment.score.sentences == len(utterances)
    assert [recognizer.transcribe(u.video).text for u in test_utterances] == [
        u.text for u in test_utterances
    ]


@pytest.mark.parametrize(
    ("seconds", "word_count", "expected"), [(60, 2, 2.5), (9, 10, 9), (4, 2, 4)]
)
def test_the_maximum_duration_ignores_outliers(seconds, word_count, expected):
    durations = np.array([2, 2, 2.5, seconds])
    assert trainer._compute_max_duration(durations, [2, 2, 2, word_count]) == expected
