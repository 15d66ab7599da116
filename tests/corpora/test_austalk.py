import collections

import av
import pytest

from dbm_jax import corpora, media
from dbm_jax.corpora import austalk
from dbm_jax.corpora.synthetic import recording


def test_last_retake_is_selected_with_its_audio(create_files):
    item = "Spkr1_1308/Spkr1_1308_Session1/Session1_5/1_1308_1_5_002"
    root = create_files(
        *(
            f"{item}{retake}-camera-0-{side}.mp4"
            for retake in ("", "-n")
            for side in ("left", "right")
        ),
        *(f"{item}{retake}-ch6-speaker.wav" for retake in ("", "-n")),
        f"{item}-n-ch1-maptask.wav",
        "1_1308_1_2_002-camera-0-left.mp4",
    )
    (utterance,) = corpora.read(root).utterances
    assert (utterance.speaker, utterance.text) == ("1_1308", "nine four two oh")
    assert utterance.video == root / f"{item}-n-camera-0-left.mp4"
    assert utterance.audio == root / f"{item}-n-ch6-speaker.wav"


def test_each_digit_occurs_at_least_three_times():
    counts = collections.Counter(" ".join(austalk.SENTENCES).split())
    assert (len(counts), counts.total()) == (11, 48)
    assert min(counts.values()) >= 3


def test_synthetic_files_in_austalk_format_are_decoded(tmp_path):
    prompts = recording.build_prompts(austalk.SENTENCES, {})
    spec = recording.CorpusSpec(prompts, 1, 1, 48.04, (60, 80), None, 0)
    for index in range(len(prompts)):
        frames, samples = spec.synthesize_clip(0, index, 0)
        item = f"site/1_101/1/digits/1_101_1_5_{index + 1:03}"
        video, audio = f"video/{item}-camera-0-left.mp4", f"audio/{item}-ch6-speaker16.wav"
        recording.write_video(tmp_path / video, frames=frames, fps=spec.fps)
        recording.write_video(tmp_path / audio, samples=samples)
    corpus = corpora.read(tmp_path)
    assert corpus.layout == "austalk"
    assert tuple(u.text for u in corpus.utterances) == austalk.SENTENCES
    first = corpus.utterances[0]
    with av.open(str(first.video)) as container:
        assert float(container.streams.video[0].average_rate) == pytest.approx(48.04)
        frame_count = len(list(container.decode(video=0)))
    assert media.read_audio(first.video) is None
    seconds = len(media.read_audio(first.audio)) / 16_000
    assert seconds == pytest.approx(frame_count / 48.04, abs=0.01)
