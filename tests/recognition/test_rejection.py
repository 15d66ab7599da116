"""Rejection by a trained model, and the reasons that it reports."""

import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

import dbm_jax
from benchmarks import non_speech
from dbm_jax import cli, media
from dbm_jax.corpora import synthetic
from dbm_jax.fitting import calibration_examples
from dbm_jax.recognition.rejection import RejectionReason


@pytest.fixture(scope="module")
def videos(recognizer, test_utterances):
    return [media.read_crops(utterance.video, recognizer.roi) for utterance in test_utterances]


def write_image_directory(crops, directory):
    directory.mkdir(parents=True)
    for index, crop in enumerate(crops):
        Image.fromarray(crop).save(directory / f"{index}.png")
    return directory


@pytest.mark.parametrize("negative_type", non_speech.GENERATORS)
def test_non_speech_is_rejected(recognizer, videos, negative_type):
    transcripts = [
        recognizer.recognize_utterance({"video": non_speech.GENERATORS[negative_type](crops)})
        for crops in videos
    ]
    assert [transcript.text for transcript in transcripts] == [""] * len(videos)
    assert all(transcript.reason.advice for transcript in transcripts)


def test_each_video_defect_gives_its_rejection_reason(recognizer, videos):
    crops = videos[0]
    clips = {
        RejectionReason.NO_MOTION: {"video": crops[[0] * len(crops)]},
        RejectionReason.MOUTH_OCCLUDED: {"video": non_speech.occlude_mouth(crops)},
        RejectionReason.TOO_DARK: {"video": crops[[0] * len(crops)] // 20},
        RejectionReason.NO_FACE: {"video": crops, "face_detected": np.arange(len(crops)) < 10},
        RejectionReason.TOO_SHORT: {"video": crops[:2]},
        None: {"video": crops},
    }
    assert [recognizer.recognize_utterance(clip).reason for clip in clips.values()] == list(clips)


def test_fade_in_and_low_light_are_recognized(recognizer, videos, test_utterances):
    for crops, utterance in zip(videos, test_utterances, strict=True):
        gains = 0.4 * np.minimum(np.arange(len(crops)) / 6, 1)[:, None, None]
        assert (
            recognizer.recognize_utterance({"video": np.uint8(gains * crops)}).text
            == utterance.text
        )


def test_transcribe_command_reports_the_reason_on_stderr_and_in_json(
    saved_model, videos, tmp_path, capsys
):
    still = write_image_directory(videos[0][[0] * 40], tmp_path / "clip")
    assert cli.main(["transcribe", str(saved_model), str(still), "--format=json"]) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["text"], json.loads(out)["reason"]) == ("", "still")
    assert "The lips were still" in err
    assert cli.main(["transcribe", str(saved_model), str(still), "--strictness=0"]) == 0
    assert capsys.readouterr().out.strip()


def test_assessment_has_rejection_rates_and_no_false_suspects(recognizer):
    assert recognizer.assessment.negatives_rejected > 85
    assert recognizer.assessment.unlisted_rejected > 70
    assert (
        "In calibration it rejected" in str(recognizer.assessment)
        and not recognizer.assessment.suspects
    )


def test_training_flags_a_mislabelled_clip_and_calibrates_on_user_negatives(
    corpus, videos, tmp_path, monkeypatch
):
    first, *rest = corpus.utterances
    mislabelled = dataclasses.replace(first, text=rest[-1].text, display_text=rest[-1].display_text)
    chewing = write_image_directory(
        np.concatenate([non_speech.simulate_chewing(videos[0])] * 5), tmp_path / "chewing"
    )
    counts, make_negatives = [], calibration_examples.make_external_negatives

    def count_user_negatives(recognizer, recordings, zoom):
        with_user, without_user = (
            make_negatives(recognizer, sources, zoom) for sources in (recordings, [])
        )
        counts.append(len(with_user) - len(without_user))
        return with_user

    monkeypatch.setattr(calibration_examples, "make_external_negatives", count_user_negatives)
    mixed = dataclasses.replace(
        corpus, utterances=(mislabelled, *rest), non_speech_videos=(chewing,)
    )
    assert dbm_jax.train(mixed).assessment.suspects == [(first.name, f'reads as "{first.text}"')]
    assert counts == [4]


def test_adapting_to_one_clip_preserves_the_other_transcripts(recognizer, corpus, test_utterances):
    (unseen_speaker,) = synthetic.generate(
        [test_utterances[0].text], speakers=1, size=(48, 64), seed=7
    ).utterances
    adapted = dbm_jax.adapt(recognizer, dataclasses.replace(corpus, utterances=(unseen_speaker,)))
    assert adapted.transcribe(unseen_speaker.video).text == unseen_speaker.text
    assert [adapted.transcribe(u.video).text for u in test_utterances] == [
        u.text for u in test_utterances
    ]
