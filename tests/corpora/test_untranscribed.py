import shutil

import av
import numpy as np
import pytest

from dbm_jax import config as configs
from dbm_jax import media
from dbm_jax.corpora import Corpus, Utterance, untranscribed
from dbm_jax.evaluation.splits import Fold
from dbm_jax.fitting import trainer

ROI = media.Roi(detector="none", height=32, width=32)


@pytest.mark.parametrize("data_directory", [".", "data"])
@pytest.mark.parametrize("has_text", [True, False])
def test_kaldi_test_clips_are_marked(create_files, data_directory, has_text):
    root = create_files("clips/1.mp4", "clips/2.mp4")
    for split, number in {"train": 1, "test": 2}.items():
        (directory := root / data_directory / split).mkdir(parents=True)
        (directory / "video.scp").write_text(f"u{number} clips/{number}.mp4")
        if has_text:
            (directory / "text").write_text(f"u{number} [noise]")
    is_test = {u.video.name: u.split == "test" for u in untranscribed.read(root).utterances}
    assert is_test == {"1.mp4": False, "2.mp4": True}


def test_test_clips_of_a_nested_manifest_are_marked(create_files):
    root = create_files("corpus/1.mp4", "corpus/2.mp4", "other.mp4")
    (root / "corpus/manifest.csv").write_text("video,split\n1.mp4,train\n2.mp4,test")
    assert [u.split for u in untranscribed.read(root).utterances] == ["", "test", ""]


def write_video(path, seconds, initial_intensity=0):
    """Writes a video whose intensity increases from `initial_intensity`, with a sine tone."""
    with av.open(path, "w") as file:
        video_stream = file.add_stream("mpeg4", 25, width=32, height=32, gop_size=25)
        audio_stream = file.add_stream("aac", 8000, layout="mono")
        for frame in range(25 * seconds):
            image = np.full((32, 32), initial_intensity + frame // 5, np.uint8)
            file.mux(video_stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        tone = np.sin(np.arange(8000 * seconds, dtype=np.float32))[None]
        samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
        samples.sample_rate = 8000
        file.mux([*video_stream.encode(), *audio_stream.encode(samples), *audio_stream.encode()])
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_long_video_segments_preserve_frames_and_audio(suffix, tmp_path):
    long, short = (
        write_video(tmp_path / f"long.{suffix}", 32),
        write_video(tmp_path / "short.mp4", 1),
    )
    (tmp_path / "unreadable.mp4").write_bytes(b"not a video")
    corpus = untranscribed.split_long_videos(untranscribed.read(tmp_path), tmp_path / "100%d")
    *segments, unsplit, corrupt = (utterance.video for utterance in corpus.utterances)
    assert (len(segments), unsplit, corrupt.name) == (4, short, "unreadable.mp4")
    intensities = np.concatenate([media.read_crops(segment, ROI) for segment in segments]).mean(
        (1, 2)
    )
    np.testing.assert_allclose(intensities, media.read_crops(long, ROI).mean((1, 2)), atol=2)
    with av.open(segments[2]) as segment:
        assert sum(frame.samples for frame in segment.decode(audio=0)) == pytest.approx(
            64e3, rel=0.1
        )


def test_unlabelled_clips_exclude_train_and_test_clips_and_unseen_speakers(tmp_path):
    names = {
        "train": "ann",
        "test": "ann",
        "unseen": "bob",
        "unlabelled": "ann",
        "unseen_unlabelled": "bob",
    }
    train, test, unseen, *_ = (
        Utterance(name, write_video(tmp_path / f"{name}.mp4", 1, 30 * index), "yes", speaker)
        for index, (name, speaker) in enumerate(names.items())
    )
    shutil.copy(test.video, tmp_path / "copy.mp4")
    rows = [f"{name}.mp4,{speaker}" for name, speaker in (names | {"copy": ""}).items()]
    (tmp_path / "more.csv").write_text("\n".join(["video,speaker", *rows]))
    overrides = {"data.unlabelled": str(tmp_path / "more.csv"), "roi.detector": "none"}
    fold = Fold("", (train,), (), (test, unseen))
    corpus = Corpus("manifest", tmp_path, (train, test, unseen))
    context = trainer.prepare(configs.override(configs.load(), overrides), corpus, fold, tmp_path)
    assert [context.utterances[clip].video.stem for clip in context.dataset.unlabelled] == [
        "unlabelled"
    ]
