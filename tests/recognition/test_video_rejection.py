"""Which models reject a clip for its video, and that every entry point gives one result."""

import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

import dbm_jax
from dbm_jax import InputError, cli, media
from dbm_jax.corpora import Corpus, Utterance
from dbm_jax.recognition import inputs
from dbm_jax.recognition.rejection import RejectionReason
from tests.paths import MODELS

VIDEO_REASONS = (
    RejectionReason.NO_MOTION,
    RejectionReason.MOUTH_OCCLUDED,
    RejectionReason.NO_FACE,
    RejectionReason.TOO_DARK,
)


def load_model_and_clip(name):
    recognizer = dbm_jax.load(MODELS / "format-1" / name)
    utterance = inputs.make_utterance(MODELS / "clip.mp4")
    return recognizer, inputs.load_utterance(recognizer.scorer, recognizer.roi, utterance)


def freeze_video(clip):
    return {**clip, "video": clip["video"][np.zeros(len(clip["video"]), int)]}


def repeat_clip(clip, count):
    return {name: np.concatenate([frames] * count) for name, frames in clip.items()}


def test_evaluate_uses_the_face_mask_that_transcribe_uses(tmp_path):
    recognizer = dbm_jax.load(MODELS / "format-1" / "tracked")
    frames = media.read_crops(MODELS / "face.mp4", media.Roi("none", 240, 240))
    frames[len(frames) // 3 : 2 * len(frames) // 3] = 128
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    expected = recognizer.transcribe(tmp_path)
    assert expected.reason == RejectionReason.NO_FACE
    utterance = Utterance("clip", tmp_path, expected.nbest[0])
    assert (
        recognizer.read(inputs.load_utterance(recognizer.scorer, recognizer.roi, utterance))
        == expected
    )
    corpus = Corpus("manifest", tmp_path, (utterance,))
    score = dbm_jax.evaluate(recognizer, corpus)
    assert (score.wer, score.rejected, score.forced_wer) == (100, 1, 0)
    assert dbm_jax.evaluate(recognizer, corpus, reject=False).wer == 0


def test_evaluate_streams_a_clip_over_the_duration_limit_as_transcribe_does(tmp_path, monkeypatch):
    recognizer, clip = load_model_and_clip("best")
    for index, frame in enumerate(repeat_clip(clip, 3)["video"]):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    monkeypatch.setattr(inputs, "MAX_SECONDS", 1.0)
    expected = recognizer.transcribe(tmp_path, reject=False)
    assert len(expected.sentences) == 3
    utterance = Utterance("clip", tmp_path, expected.normalised)
    assert recognizer.transcribe_cached(utterance, strictness=0) == expected
    score = dbm_jax.evaluate(recognizer, Corpus("manifest", tmp_path, (utterance,)), reject=False)
    assert (score.wer, score.unreadable) == (0, 0)
    with pytest.raises(InputError, match="missing"):
        recognizer.transcribe_cached(Utterance("clip", tmp_path / "missing.mp4", "a"))


def test_the_evaluate_command_reports_rejections_by_manifest_column(tmp_path, capsys):
    model = MODELS / "format-1" / "best"
    recognizer, clip = load_model_and_clip("best")
    (tmp_path / "still").mkdir()
    for index, frame in enumerate(freeze_video(clip)["video"]):
        Image.fromarray(frame).save(tmp_path / "still" / f"{index}.png")
    rows = [
        f"{video},{recognizer.transcribe(video, reject=False).text},{room}"
        for video, room in ((MODELS / "clip.mp4", "ward"), (tmp_path / "still", "home"))
    ]
    (tmp_path / "clips.csv").write_text("\n".join(["video,text,room", *rows]))
    command = ["evaluate", str(model), str(tmp_path / "clips.csv")]

    def run_json(*flags):
        assert cli.main([*command, "--format=json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    result = run_json(f"--out={tmp_path}")
    assert (result["rejected"], result["forced_sentence_accuracy"]) == (1, 100)
    assert [group["wer"] for group in result["by_column"]["room"].values()] == [100, 0]
    line = json.loads((tmp_path / "hypotheses.jsonl").read_text().splitlines()[1])
    assert (line["text"], line["reason"], line["nbest"][0]) == ("", "still", line["reference"])
    for flag in ("--guess", "--strictness=0"):
        assert [run_json(flag)[key] for key in ("wer", "cer", "rejected")] == [0, 0, 0]
    assert cli.main([*command, "--by=Room"]) == 0
    assert "By room" in capsys.readouterr().out
    assert cli.main([*command, "--by=accent"]) == 1
    assert "among room" in capsys.readouterr().err


def test_a_model_with_audio_input_ignores_still_lips_and_a_missing_face():
    audiovisual, clip = load_model_and_clip("audiovisual")
    expected = audiovisual.read(clip).text
    assert (
        audiovisual.read({**clip, "face_detected": ~clip["face_detected"]}).text == expected != ""
    )
    assert audiovisual.read(freeze_video(clip)).reason not in VIDEO_REASONS
    silence = clip["audio"][np.zeros(len(clip["audio"]), int)]
    for count in (1, 3):
        assert not audiovisual.read(
            repeat_clip(freeze_video(clip) | {"audio": silence}, count)
        ).text

    audio_scorer = audiovisual.scorer.inputs[1]
    calibration = dataclasses.replace(audiovisual.calibration, bias=None)
    audio = dataclasses.replace(audiovisual, scorer=audio_scorer, calibration=calibration)
    assert audio.read(freeze_video(clip), strictness=0.5).text == expected
    assert audio.read(repeat_clip(freeze_video(clip), 3)).text == " ".join([expected] * 3)


@pytest.mark.parametrize("count", [1, 3])
def test_a_research_system_answers_unless_a_strictness_is_passed(count):
    recognizer, clip = load_model_and_clip("hcm")
    still = repeat_clip(freeze_video(clip), count)
    rejected = recognizer.read(still, strictness=0.5)
    assert rejected.reason == RejectionReason.NO_MOTION
    assert recognizer.read(still).normalised == rejected.nbest[0] != ""
