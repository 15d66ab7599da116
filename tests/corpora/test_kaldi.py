import math

import pytest

import dbm_jax
from dbm_jax import corpora
from dbm_jax.errors import InputError


@pytest.fixture
def write_data_directory(create_files):
    """Writes data directories two levels below the files that they name, as Kaldi's recipes do."""
    root = create_files("my clips/1.mp4", "my clips/2.mp4", "my clips/3.mp4", "1.wav", "feats.ark")

    def write(split, **files):
        directory = root / "data" / split
        directory.mkdir(parents=True)
        for name, content in files.items():
            (directory / name.replace("_", ".")).write_bytes(content.encode())
        return directory

    return write


def test_data_directories_provide_splits_speakers_audio_and_features(
    write_data_directory, tmp_path
):
    write_data_directory(
        "train",
        text="\ufeffann-1 Good morning!\r\n\r\nann-2\tthank  you \r\n",
        video_scp="ann-2 my clips/2.mp4\nann-1 my clips/1.mp4\nunused nowhere.mp4",
        wav_scp="ann-1 1.wav\n",
        utt2spk="ann-1 ann\nann-2 ann\n",
        feats_scp="ann-1 feats.ark:6\n",
    )
    write_data_directory(
        "test", text="bob-3 GOOD MORNING\n", wav_scp=f"bob-3 {tmp_path}/my clips/3.mp4\n"
    )
    clips = {u.name: u for u in corpora.read(tmp_path / "data").utterances}
    assert {name: (u.text, u.video.name, u.speaker, u.split) for name, u in clips.items()} == {
        "ann-1": ("good morning", "1.mp4", "ann", "train"),
        "ann-2": ("thank you", "2.mp4", "ann", "train"),
        "bob-3": ("good morning", "3.mp4", "", "test"),
    }
    first = clips["ann-1"]
    assert (first.audio, first.features) == (tmp_path / "1.wav", tmp_path / "feats.ark:6")
    assert [u.split for u in corpora.read(tmp_path / "data" / "test").utterances] == [""]


def test_segments_select_intervals_of_recordings(write_data_directory, tmp_path):
    directory = write_data_directory(
        "train",
        text="a yes\nb no",
        wav_scp="rec 1.wav",
        segments="a rec 0.5 2\nb rec 2 -1\nunused rec 9 10",
        feats_scp="a feats.ark:6",
    )
    first, second = corpora.read(directory).utterances
    assert (first.video, first.audio, first.interval) == (None, tmp_path / "1.wav", (0.5, 2))
    assert first.has_utterance_features and second.interval == (2, math.inf)


def test_features_alone_are_a_corpus(write_data_directory, tmp_path):
    directory = write_data_directory(
        "train",
        text="a yes",
        wav_scp="rec sph2pipe 1.sph |",
        segments="a rec 0.5 2",
        feats_scp="a feats.ark:6",
    )
    (utterance,) = corpora.read(directory).utterances
    assert (utterance.path, utterance.interval) == (tmp_path / "feats.ark:6", (0, math.inf))


def test_scp_command_is_not_executed(write_data_directory, tmp_path, caplog):
    command = f"a touch {tmp_path}/ran |\n"
    directory = write_data_directory(
        "one", text="a yes", video_scp="a my clips/1.mp4", wav_scp=command
    )
    assert corpora.read(directory).utterances[0].audio is None and "never run" in caplog.text
    with pytest.raises(InputError, match=r"wav\.scp, line 1: this is a command"):
        corpora.read(write_data_directory("two", text="a yes", wav_scp=command))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"text": ""}, "text: no utterances"),
        ({"text": "a\n"}, "text, line 1: a has no words"),
        ({"text": "a yes\nb no"}, "text, line 2: b has no line in wav.scp"),
        ({"text": "a yes\na no"}, "text, line 2: a is listed above"),
        ({"video_scp": "a absent.mp4"}, "video.scp, line 1: 'absent.mp4' does not exist"),
        ({"segments": "a rec 0 1"}, "segments, line 1: rec has no line in wav.scp"),
        ({"segments": "b a 0 1"}, "text, line 1: a has no line in segments"),
        ({"segments": "a a 0"}, "segments, line 1: expected a recording id, a start and an end"),
        ({"segments": "\na a 2 1"}, "segments, line 2: end must be after start"),
    ],
)
def test_error_names_file_and_line(files, cause, write_data_directory):
    with pytest.raises(InputError, match=cause):
        corpora.read(
            write_data_directory(
                "train", **{"text": "a yes", "wav_scp": "a my clips/1.mp4"} | files
            )
        )


def test_features_whose_frame_shift_contradicts_the_feature_rate_are_refused(tmp_path):
    (tmp_path / "text").write_text("u1 yes\nu2 no\n")
    (tmp_path / "feats.scp").write_text("u1 feats.ark:3\nu2 feats.ark:90\n")
    (tmp_path / "frame_shift").write_text("0.01\n")
    with pytest.raises(InputError, match=r"pass --config\.data\.feature_rate=100$"):
        dbm_jax.train(tmp_path)

    (tmp_path / "frame_shift").write_text("10 ms\n")
    with pytest.raises(InputError, match="frame_shift: expected a positive number of seconds"):
        corpora.read(tmp_path)
