"""Streaming recognition and decoder-based endpointing."""

import json

import numpy as np
import pytest

from benchmarks import browser
from dbm_jax import cli, media
from dbm_jax.corpora import synthetic
from dbm_jax.recognition.streaming import CropStream

FPS = 25


def concatenate_utterances(recognizer, utterances):
    """Returns the utterances' crops, with 1 s of a neutral frame after each, and start times."""
    videos = [media.read_crops(utterance.video, recognizer.roi) for utterance in utterances]
    neutral_frame = videos[0][0]
    parts = [
        np.concatenate([browser.add_crossfades(neutral_frame, crops, FPS), [neutral_frame] * FPS])
        for crops in videos
    ]
    return np.concatenate(parts), np.cumsum([0, *map(len, parts)]) / FPS


def test_stream_emits_each_utterance_before_the_next_starts(recognizer, test_utterances):
    frames, starts = concatenate_utterances(recognizer, test_utterances)
    stream, outputs = recognizer.stream(), []
    for index, frame in enumerate(frames):
        transcripts = stream.push(frame, 100 + index / FPS)
        outputs += [(index / FPS, transcript) for transcript in transcripts if transcript.text]
    assert [transcript.text for _, transcript in outputs] == [
        utterance.text for utterance in test_utterances
    ]
    for (time, transcript), start, stop in zip(outputs, starts, starts[1:], strict=False):
        assert start < transcript.span[0] < transcript.span[1] < time < stop
    assert not any(transcript.text for transcript in stream.flush())


def test_flush_emits_the_utterance_in_progress(recognizer, test_utterances):
    crops = media.read_crops(test_utterances[0].video, recognizer.roi)
    stream = recognizer.stream(strictness=0)
    end = round(recognizer.transcribe(test_utterances[0].video).span[1] * FPS)
    assert not any(stream.push(crop, index / FPS) for index, crop in enumerate(crops[:end]))
    assert [transcript.text for transcript in stream.flush()] == [test_utterances[0].text]


def test_drifting_face_gives_no_text_and_the_buffer_stays_bounded(recognizer, test_utterances):
    neutral_frame = media.read_crops(test_utterances[0].video, recognizer.roi)[0]
    stream = CropStream(recognizer)
    shifts = np.random.default_rng(0).integers(-1, 2, 60).cumsum().clip(-3, 3)
    for shift in shifts:
        crops = np.roll(neutral_frame, shift, axis=1)[None].repeat(FPS, axis=0)
        assert not any(
            transcript.text
            for transcript in stream.push(media.CropChunk(crops, np.ones(FPS, bool)))
        )
        assert len(stream._buffer.crops) < 2 * recognizer.durations.max_buffer_seconds * FPS


def test_read_pictures_matches_transcribe(recognizer, test_utterances):
    frames = media.read_crops(test_utterances[0].video, recognizer.roi)[..., None].repeat(
        3, axis=-1
    )
    assert recognizer.read_pictures(frames, FPS) == recognizer.transcribe(test_utterances[0].video)


def test_long_recording_prints_each_utterance_and_reports_rejections(
    recognizer, saved_model, test_utterances, tmp_path, capsys
):
    unknown = synthetic.generate(["six blue sheep"], speakers=1, size=(48, 64), seconds=2.4)
    crops, starts = concatenate_utterances(
        recognizer, [test_utterances[0], *unknown.utterances, test_utterances[1]]
    )
    (video := tmp_path / "long.mp4").write_bytes(browser.encode_frames(crops, FPS))

    def run_transcribe(*flags):
        assert cli.main(["transcribe", str(saved_model), str(video), *flags]) == 0
        return capsys.readouterr()

    text = run_transcribe()
    assert text.out.splitlines() == [test_utterances[0].text, test_utterances[1].text]
    assert "no text from" in text.err
    rejected = json.loads(run_transcribe("--format=json").out)["rejected"]
    assert all(part["reason"] and not part["text"] for part in rejected)
    assert any(starts[1] < part["start"] < part["end"] < starts[2] for part in rejected)


@pytest.mark.parametrize("strictness", [0, None])
def test_adjacent_utterances_do_not_overlap(recognizer, test_utterances, strictness):
    videos = [media.read_crops(utterance.video, recognizer.roi) for utterance in test_utterances]
    spans = [recognizer.read({"video": crops}).span for crops in videos]
    speech_crops = [
        crops[round(start * FPS) : round(end * FPS)]
        for crops, (start, end) in zip(videos, spans, strict=True)
    ]
    sentences = recognizer.read(
        {"video": np.concatenate(speech_crops)}, strictness=strictness
    ).sentences
    times = [round(time, 3) for part in sentences for time in part.span]
    assert len(sentences) > 1 and times == sorted(times)
