"""Each command replaces its own earlier output, refuses any other file, and expands `~`."""

import shutil
from pathlib import Path
from unittest import mock

import pytest

import dbm_jax
from dbm_jax import cli, config, corpora, media, storage
from dbm_jax.corpora import grid_download, synthetic
from dbm_jax.engine import curves
from dbm_jax.errors import InputError
from dbm_jax.fitting import encoder_files
from dbm_jax.pipeline import Node
from dbm_jax.recognition import model_directory
from tests.paths import MODELS

RELEASE = MODELS / "release-0.2.0"
COMMANDS = {
    "features ~/model ~/2.mp4 --out=~/out": "2.npy",
    "features ~/model ~/2.mp4 --out=~/out --format=htk": "2.htk",
    "features ~/model ~/2.mp4 --out=~/out --format=kaldi": "feats.scp",
    "align ~/model ~/manifest.csv --out=~/out --format=textgrid": "2.TextGrid",
    "align ~/model ~/manifest.csv --out=~/out --format=ctm": "phones.ctm",
    "evaluate ~/model ~/manifest.csv --out=~/out": "reference.trn",
    "language-model ~/text.txt --out=~/out/words.arpa": "words.arpa",
    "preview ~/2.mp4 --out=~/out/2.png --config.roi.detector=none": "2.png",
    "adapt ~/model ~/manifest.csv --out=~/out": "model.json",
}
SLOW_COMMANDS = {
    "train ~/manifest.csv --out=~/out": "model.json",
    "pretrain ~/manifest.csv --out=~/out/encoder.npz": "encoder.npz",
    "download grid --out=~/out": "s1",
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home directory. The test fails if it creates a directory named `~`."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    assert not (tmp_path / "~").exists()


@pytest.fixture
def inputs(home, saved_model, test_utterances):
    shutil.copytree(saved_model, home / "model")
    shutil.copy(test_utterances[0].video, home / "2.mp4")
    (home / "manifest.csv").write_text(f"video,text\n2.mp4,{test_utterances[0].text}\n")
    (home / "text.txt").write_text(test_utterances[0].text)


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_a_command_replaces_its_output_until_it_is_modified(home, inputs, command, name, capsys):
    for _ in range(2):
        assert cli.main(command.split()) == 0
    (home / "out" / name).write_text("modified")
    assert cli.main(command.split()) == 1
    assert f"{name}: was modified" in capsys.readouterr().err
    assert (home / "out" / name).read_text() == "modified"


@pytest.mark.parametrize(("command", "name"), (COMMANDS | SLOW_COMMANDS).items())
def test_a_users_file_is_refused_before_any_work(home, inputs, command, name, capsys, monkeypatch):
    (home / "out").mkdir()
    (home / "out" / name).write_text("user content")
    forbidden = mock.Mock(side_effect=AssertionError)
    monkeypatch.setattr("av.open", forbidden)
    monkeypatch.setattr("dbm_jax.media.cache.compute_fingerprint", forbidden)
    monkeypatch.setattr(grid_download, "_download_speaker", forbidden)
    assert cli.main(command.split()) == 1
    assert f"{name}: exists" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in (home / "out").iterdir()} == {
        name: "user content"
    }


def test_the_python_api_expands_the_home_directory(home, inputs, test_utterances):
    recognizer, text = dbm_jax.load("~/model"), test_utterances[0].text
    recognizer.save("~/saved")
    assert (home / "saved/model.json").exists()
    (home / "words.dict").write_text("morning M AO R N IH NG\n")
    restricted = recognizer.with_phrases([text], dictionary="~/words.dict")
    assert restricted.transcribe("~/2.mp4").text == recognizer.align("~/2.mp4", text).text == text
    assert dbm_jax.evaluate(recognizer, "~/manifest.csv", out="~/out").wer == 0
    assert len(recognizer.features("~/2.mp4")) and len(media.read_crops("~/2.mp4", recognizer.roi))
    assert len(media.read_audio("~/2.mp4")) and len(media.cached_mfcc("~/2.mp4"))
    assert corpora.folders.folder_for("~/phrases", "yes") == home / "phrases/yes"
    (home / "mine.py").write_text("from dbm_jax.config import defaults as get_config\n")
    assert config.load("~/mine.py").seed == 0


def test_the_curves_directory_is_expanded(home):
    with curves.followed_in("~/board"):
        curves.record("stage", 1, {"loss": 1.0})
    assert list((home / "board").iterdir())


def test_a_released_model_is_replaced_or_deleted_whole(recognizer, tmp_path):
    released = RELEASE / "workdir/models/dct_lda"
    replaced, deleted = (Path(shutil.copytree(released, tmp_path / name)) for name in "ab")
    recognizer.save(replaced)
    assert dbm_jax.load(replaced).system == "best" and len(list(replaced.glob("*.npz"))) == 1
    model_directory.adopt_model(deleted)
    assert storage.remove_owned(deleted) == [] and not deleted.exists()


def test_a_released_encoder_is_replaced_but_not_a_modified_one(tmp_path):
    path = Path(shutil.copy(RELEASE / "encoder.npz", tmp_path / "encoder.npz"))
    stage, params = encoder_files.read_encoder(path)
    encoder_files.write_encoder(Node(stage, (), params), path)
    assert storage.is_owned(path)
    storage.write_arrays(path, storage.read_arrays(path) | {"notes": [1]})
    with pytest.raises(InputError, match=r"encoder\.npz: was modified"):
        encoder_files.check_destination(path)


def test_clearing_the_cache_keeps_a_users_file_in_a_generated_corpus(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    directory = synthetic.generate(["six"], speakers=1).root.parent
    (notes := directory / "s1" / "notes.txt").write_text("user content")
    media.clear_cache()
    assert storage.list_files(directory) == [notes]
    assert synthetic.generate(["six"], speakers=1).utterances[0].video.exists() and notes.exists()
