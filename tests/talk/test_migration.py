"""Tests of opening a directory that version 0.2.0 wrote, which has no ownership ledger."""

import datetime
import json
import shutil

import pytest

from dbm_jax import InputError, storage
from dbm_jax.talk.phrase_store import PhraseStore
from tests.paths import MODELS

RELEASE_MODELS = MODELS


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(RELEASE_MODELS / "release-0.2.0" / "talk", tmp_path / "Ann")


def update_json(path, changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def test_renamed_metadata_fields_keep_their_values(directory):
    update_json(directory / "talk.json", {"refreshed": "2020-02-03"})
    expected_recordings = json.loads((directory / "talk.json").read_bytes())["learned"]
    for _ in range(2):  # The first iteration rewrites the file in the current format.
        store = PhraseStore(directory)
        store.close()
        assert store.metadata.trained_recordings == expected_recordings
        assert store.metadata.last_refresh_date == datetime.date(2020, 2, 3)
        assert (store.metadata.training_seconds, store.metadata.format) == (12.5, 2)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"colour": 1}, "colour"),
        ({"settings": {"volume": 1}}, "volume"),
        ({"format": 3}, "format"),
        ({"trash": [{"id": "../a", "phrase": "a"}]}, "trash"),
    ],
)
def test_unknown_field_or_format_is_refused_and_not_overwritten(directory, changes, field):
    update_json(directory / "talk.json", changes)
    expected = (directory / "talk.json").read_bytes()
    with pytest.raises(InputError, match=rf"talk\.json: .*{field}"):
        PhraseStore(directory)
    assert (directory / "talk.json").read_bytes() == expected


def test_every_file_of_the_release_is_adopted(directory):
    trash_directory = directory / ".scratch-of-talk" / ("0" * 16)  # As a killed server leaves it.
    trash_directory.mkdir(parents=True)
    shutil.move(next(directory.glob("Thank you/*.mp4")), trash_directory)
    store = PhraseStore(directory)
    store.rename_phrase("Good morning?", "Good day!", print)
    assert store.delete_all() == []
    assert [path.name for path in directory.rglob("[!.]*")] == ["talk.json"]


def test_lookalike_foreign_files_are_not_adopted(directory, tmp_path):
    recording = next(directory.glob("Thank you/*.mp4"))
    content = recording.read_bytes()
    expected = {
        "Thank you/copy.mp4": content,
        "Thank you/2020-01-01_10-00-00-000000.mp4": content.replace(b"crf=14.0", b"crf=23.0"),
        "Thank you/phrase.txt": b"Thank you\n",
        "Family videos/wedding.mp4": content,  # Version 0.2.0 listed such a directory as a phrase.
        f"Backup/{recording.name}": content,
        f"../originals/{recording.name}": content,
    }
    for name, file_content in expected.items():
        storage.replace_file(directory / name, file_content)
    (directory / "Good thing").symlink_to(tmp_path / "originals")
    phrases = ["Thank you", "Good thing", "Good morning?", "Family videos"]
    update_json(directory / "talk.json", {"phrases": phrases})
    assert PhraseStore(directory).delete_all() == [
        f"Backup/{recording.name}",
        "Family videos/wedding.mp4",
        "Good thing",
        "Thank you (3 files)",
    ]
    assert {name: (directory / name).read_bytes() for name in expected} == expected
    assert [path.name for path in (tmp_path / "originals").iterdir()] == [recording.name]
