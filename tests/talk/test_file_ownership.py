"""Tests that the page moves, replaces and deletes only the files that it wrote."""

import contextlib
import shutil

import pytest

from dbm_jax import InputError, storage
from dbm_jax.media import cache
from dbm_jax.talk.phrase_store import PhraseStore

FOREIGN_NAMES = [
    "Family videos/wedding.mp4",
    "Letters/2020/scan1.jpg",
    "Letters/2020/scan2.jpg",
    "Letters/2020/consent.pdf",
    "Letters/2020/notes.docx",
    "yes/by hand.mp4",
    "yes/2027-01-01_10-00-00-000000.mp4",
    "_not speech/Thumbs.db",
    "_model/notes.txt",
]


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def store(tmp_path):
    """A store with one owned recording for each of "yes", "a/b" and non-speech."""
    with contextlib.closing(PhraseStore(tmp_path / "Ann")) as store:
        store.add_phrases(["yes", "a/b"])
        for phrase in ("yes", "a/b", ""):
            store.save_recording(phrase, b"owned")
        yield store


def write_foreign_files(directory, names):
    for name in names:
        storage.replace_file(directory / name, b"foreign")
    return dict.fromkeys(names, b"foreign")


def read_files(directory):
    """Returns the content of each file below `directory`, except the page's bookkeeping files."""
    paths = (
        p for p in storage.list_files(directory) if p.name not in ("talk.json", ".lock-of-talk")
    )
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def reopen_store(store):
    store.close()
    return PhraseStore(store.root)


def test_delete_all_leaves_nothing_but_the_settings(store):
    store.delete_phrase("yes")
    assert store.delete_all() == []
    assert read_files(store.root) == {}


def test_emptying_the_trash_deletes_only_owned_files(store):
    write_foreign_files(store.root, ["yes/by hand.mp4"])
    store.delete_recording("yes", "by hand.mp4")
    store.delete_phrase("a/b")
    (entry_directory,) = store.directory.trash_directory.glob("*/")
    expected = write_foreign_files(entry_directory, ["notes.txt"])
    store.empty_trash()
    assert (read_files(entry_directory), store.metadata.trash) == (expected, [])
    assert (store.root / "yes" / "by hand.mp4").exists()
    assert "by hand.mp4" not in store.list_recordings()["yes"]
    assert [edit.description for edit in store.undo_stack] == ["Added 2 phrases"]


def test_delete_all_keeps_and_reports_foreign_files(store):
    expected = write_foreign_files(store.root, FOREIGN_NAMES)
    store = reopen_store(store)
    assert store.metadata.phrases == ["yes", "a/b"]
    assert store.delete_all() == [
        "Family videos/wedding.mp4",
        "Letters (4 files)",
        "_model/notes.txt",
        "_not speech/Thumbs.db",
        "yes (2 files)",
    ]
    assert read_files(store.root) == expected
    assert reopen_store(store).list_recordings() == {}


def test_delete_all_keeps_an_edited_recording_and_outputs_of_other_commands(store):
    (edited_path,) = (store.root / "yes").glob("*.mp4")
    shutil.copytree(store.root / "yes", store.root / "Backup" / "yes")
    edited_path.write_bytes(b"trimmed")
    storage.write_output(store.root / "results" / "reference.trn", b"output")
    assert len(store.delete_all()) == 3
    assert sorted(read_files(store.root).values()) == [b"output", b"owned", b"trimmed"]


def test_delete_all_clears_cached_crops_but_no_checkpoints(store):
    crops_path = cache.get_section_directory("media") / f"{'0' * 64}.npy"
    checkpoint_path = cache.get_section_directory("unfinished") / f"{'0' * 24}-0" / "state"
    training_path = storage.get_temporary_path(store.directory.scratch_directory) / "state"
    for path in (crops_path, checkpoint_path, training_path):
        storage.replace_file(path, b"data")
    store.delete_all()
    assert checkpoint_path.exists() and not crops_path.exists() and not training_path.exists()


def test_symlinked_phrase_directory_is_read_but_never_changed(store, tmp_path):
    target = (store.root / "yes").rename(tmp_path / "originals")  # Its ledger moves with it.
    (store.root / "yes").symlink_to(target)
    expected = read_files(target)
    (recording,) = expected
    store.save_recording("yes", b"new")
    assert len(store.list_recordings()["yes"]) == 2
    with pytest.raises(InputError, match="is a link"):
        store.rename_phrase("yes", "no", print)
    store.delete_recording("yes", recording)
    store.delete_phrase("yes")
    store.undo()
    assert store.delete_all() == ["yes"]
    store.close()
    assert read_files(target) == expected


def test_deleting_a_foreign_recording_excludes_it_and_keeps_the_file(store):
    write_foreign_files(store.root, ["yes/by hand.mp4"])
    expected = read_files(store.root)
    store.delete_recording("yes", "by hand.mp4")
    assert "stays in the folder" in store.undo_stack[-1].description
    store.undo()
    assert "by hand.mp4" in store.list_recordings()["yes"]
    store.delete_recording("yes", "by hand.mp4")
    store = reopen_store(store)
    assert {utterance.video.read_bytes() for utterance in store.build_corpus().utterances} == {
        b"owned"
    }
    assert read_files(store.root) == expected


def test_renaming_and_deleting_a_phrase_moves_no_foreign_file(store):
    expected = write_foreign_files(store.root, ["yes/by hand.mp4", "yes/consent.pdf"])
    store.rename_phrase("yes", "no", print)
    assert len(store.list_recordings()["no"]) == 2
    store.delete_phrase("no")
    assert "stay in the folder" in store.undo_stack[-1].description
    store = reopen_store(store)
    assert store.metadata.phrases == ["a/b"]
    assert read_files(store.root).items() >= expected.items()


def test_renaming_refuses_to_replace_a_foreign_phrase_file(store):
    (store.root / "yes" / "phrase.txt").write_text("yes")
    expected = read_files(store.root)
    with pytest.raises(InputError, match=r"phrase\.txt"):
        store.rename_phrase("yes", "no", print)
    assert (store.metadata.phrases, read_files(store.root)) == (["yes", "a/b"], expected)


def test_phrase_is_recorded_again_beside_its_leftover_directory(store):
    (path,) = store.find_recordings()["a/b"].values()
    write_foreign_files(path.parent, ["Thumbs.db"])
    store.delete_all()
    store.add_phrases(["a/b"])
    recording = store.save_recording("a/b", b"new")
    assert [u.display_text for u in store.build_corpus().utterances] == ["a/b"]
    assert store.get_path("a/b", recording).read_bytes() == b"new"


def test_deleting_the_metadata_loses_no_recording(store):
    write_foreign_files(store.root, ["Letters/consent.pdf"])
    expected = store.list_recordings()
    (store.root / "talk.json").unlink()
    assert reopen_store(store).list_recordings() == expected
