"""A launch replaces or archives its own outputs, and no other file."""

import dataclasses
import json
import shutil
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import dbm_jax
from dbm_jax import config as configs
from dbm_jax import console, launch, storage
from dbm_jax.corpora import Corpus, Utterance
from dbm_jax.errors import ForeignFileError
from dbm_jax.evaluation.splits import Fold
from dbm_jax.experiments import input_hashes, sweep, workdirs
from dbm_jax.recognition import model_directory
from tests.paths import MODELS

RELEASE = MODELS / "release-0.2.0"


def claim_workdir(workdir, *sweeps, corpus_hash="a", **changes):
    points = sweep.expand_sweep("grid", {"systems": "dct_lda"} | changes, sweeps)
    folds = [[mock.Mock(Fold)]] * len(points)
    return workdirs.claim_workdir(workdir, points, folds, {"the corpus": corpus_hash})


def simulate_launch(workdir, *sweeps, label="run", **changes):
    """Writes outputs as a launch does, and returns the names that were in the workdir before."""
    with claim_workdir(workdir, *sweeps, **changes):
        names = {path.name for path in workdir.glob("[!.]*")} - {"config.json", "earlier"}
        storage.write_output(workdir / "results.json", label)
        if not sweeps:
            save_model(workdir / "models" / changes.get("systems", "dct_lda"), label)
    return names


def save_model(directory, label):
    model_directory.write(directory, {"format": 2, "label": label}, {"weights": np.zeros(1)})


def read_files(directory):
    files = (path for path in storage.list_files(directory) if not path.name.startswith("."))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def write_file(path, text="user content"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_other_settings_or_another_corpus_archive_the_last_results(tmp_path):
    simulate_launch(tmp_path)
    assert simulate_launch(tmp_path, checkpoint_seconds="5") == {"results.json", "models"}
    assert not (tmp_path / "earlier").exists()
    assert simulate_launch(tmp_path, systems="best") == {"models"}
    assert simulate_launch(tmp_path, seed="1", label="seed 1") == set()
    assert {path.name for path in tmp_path.glob("earlier/2/models/*")} == {"best", "dct_lda"}
    assert simulate_launch(tmp_path, seed="1", corpus_hash="b") == set()
    assert (tmp_path / "earlier/3/results.json").read_text() == "seed 1"
    assert json.loads((tmp_path / "earlier/3/config.json").read_text())["seed"] == 1
    assert simulate_launch(tmp_path, "seed=1,2") == set()


@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "results.json",
        "report.html",
        "hypotheses/seed=1/reference.trn",
        "models/seed=1/dct_lda/model.json",
    ],
)
def test_a_users_file_is_refused_before_anything_is_written(tmp_path, name):
    path = write_file(tmp_path / name, '{"systems": []}')
    with pytest.raises(ForeignFileError, match=name):
        simulate_launch(tmp_path, "seed=0,1")
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


@pytest.mark.parametrize("changes", [{}, {"seed": "1"}, {"systems": "best", "seed": "1"}])
@pytest.mark.parametrize("name", ["config.json", "results.json", "models/dct_lda/model.json"])
def test_a_modified_output_is_neither_replaced_nor_moved(tmp_path, name, changes):
    simulate_launch(tmp_path)
    write_file(tmp_path / name, (tmp_path / name).read_text() + " ")
    before = read_files(tmp_path)
    with pytest.raises(ForeignFileError, match=f"{name}: was modified"):
        simulate_launch(tmp_path, **changes)
    assert read_files(tmp_path) == before


def test_archiving_leaves_users_files_and_the_models_of_other_commands(tmp_path):
    simulate_launch(tmp_path)
    names = "models/resnet.pt", "models/dct_lda/notes.txt", "tensorboard/log.txt", "earlier/1/a"
    for name in names:
        write_file(tmp_path / name)
    save_model(tmp_path / "models/best", "from train")
    simulate_launch(tmp_path, seed="1")
    assert all((tmp_path / name).read_text() == "user content" for name in names)
    assert (tmp_path / "earlier/2/models/dct_lda/model.json").exists()
    with pytest.raises(ForeignFileError, match="models/best: was not written by a launch"):
        simulate_launch(tmp_path, systems="best")
    assert model_directory.read_description(tmp_path / "models/best")["label"] == "from train"


def test_archiving_follows_no_link(tmp_path):
    (workdir := tmp_path / "workdir").mkdir()
    (tmp_path / "disk").mkdir()
    (workdir / "models").symlink_to(tmp_path / "disk")
    simulate_launch(workdir)
    simulate_launch(workdir)
    with pytest.raises(ForeignFileError, match="models: is a symbolic link"):
        simulate_launch(workdir, seed="1")
    assert (tmp_path / "disk/dct_lda/model.json").exists()


@pytest.mark.parametrize("completed_moves", range(4))
def test_an_interrupted_archiving_is_completed_by_the_next_launch(tmp_path, completed_moves):
    simulate_launch(tmp_path, label="first")
    expected, move_owned = read_files(tmp_path), storage.move_owned
    steps = iter([move_owned] * completed_moves + [mock.Mock(side_effect=KeyboardInterrupt)])
    with (
        mock.patch.object(storage, "move_owned", lambda *paths: next(steps)(*paths)),
        pytest.raises(KeyboardInterrupt),
    ):
        simulate_launch(tmp_path, seed="1")
    simulate_launch(tmp_path, seed="2")
    assert read_files(tmp_path / "earlier") == {f"1/{k}": v for k, v in expected.items()}


def test_a_second_launch_waits_for_the_first(tmp_path):
    is_waiting = threading.Event()
    second = threading.Thread(target=simulate_launch, args=[tmp_path], kwargs={"seed": "1"})
    with (
        mock.patch.object(workdirs.logging, "warning", lambda *_: is_waiting.set()),
        claim_workdir(tmp_path),
    ):
        second.start()
        assert is_waiting.wait(60)
        storage.write_output(tmp_path / "results.json", "first")
    second.join()
    assert (tmp_path / "earlier/1/results.json").read_text() == "first"


def test_input_hashes_follow_content(tmp_path):
    video, arpa = write_file(tmp_path / "1.mp4"), write_file(tmp_path / "words.arpa")
    config = configs.override(configs.defaults(), {"grammar.arpa": str(arpa)})
    utterance = Utterance("1", video, "yes")

    def hash_inputs(**changes):
        corpus = Corpus("manifest", tmp_path, (dataclasses.replace(utterance, **changes),))
        return json.dumps(input_hashes.hash_inputs([(config, corpus)]))

    hashes = [hash_inputs(), hash_inputs(text="no"), hash_inputs(split="test")]
    assert hash_inputs(video=Path(shutil.copy(video, tmp_path / "copy.mp4"))) == hashes[0]
    for path in (video, video.with_suffix(".npy"), arpa):
        path.write_text("changed")
        hashes.append(hash_inputs())
    assert len(set(hashes)) == 6


@pytest.fixture
def released_workdir(tmp_path):
    workdir, ignore = tmp_path / "workdir", shutil.ignore_patterns("checkpoints")
    shutil.copytree(RELEASE / "workdir", workdir, ignore=ignore)
    write_file(workdir / "tensorboard/events.out.tfevents.1799576097.host.03174d83", "events")
    return workdir


def test_a_launch_archives_a_released_workdir_whole(released_workdir, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    released_files = read_files(released_workdir)
    flags = [f"--config={RELEASE}/workdir_config.py", "--workdir=~/workdir"]
    flags += ["--config.synthetic.takes=3", "--config.hmm.passes=1"]
    for _ in range(2):
        assert console.run(launch.main, flags) == 0
        assert [path.name for path in released_workdir.glob("earlier/*")] == ["1"]
    assert read_files(released_workdir / "earlier/1") == released_files
    for directory in (released_workdir, released_workdir / "earlier/1"):
        assert dbm_jax.load(directory / "models/dct_lda").system == "dct_lda"

    # Every output of this version is archived too.
    outputs = {k: v for k, v in read_files(released_workdir).items() if "earlier" not in k}
    simulate_launch(released_workdir)
    assert read_files(released_workdir / "earlier/2") == {
        name: content for name, content in outputs.items() if not name.startswith("checkpoints")
    }


def test_hypotheses_in_the_format_of_version_0_1_are_archived(released_workdir):
    shutil.rmtree(released_workdir / "hypotheses")
    line = '{"name": "1", "reference": "yes", "text": "no", "synthetic": false}\n'
    write_file(released_workdir / "hypotheses/dct_lda.jsonl", line)
    assert simulate_launch(released_workdir) == set()
    assert (released_workdir / "earlier/1/hypotheses/dct_lda.jsonl").read_text() == line


@pytest.mark.parametrize(
    "name",
    [
        "results.json",
        "report.html",
        "hypotheses/reference.trn",
        "hypotheses/dct_lda.jsonl",
        "models/dct_lda/model.json",
    ],
)
def test_a_modified_file_in_a_released_workdir_is_refused(released_workdir, name):
    with (released_workdir / name).open("a") as file:
        file.write("\n")
    before = read_files(released_workdir)
    with pytest.raises(ForeignFileError, match=name):
        simulate_launch(released_workdir)
    assert read_files(released_workdir) == before
