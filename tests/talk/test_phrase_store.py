import contextlib
import errno
import os
import stat

import pytest

from dbm_jax import InputError, corpora, storage
from dbm_jax.talk.phrase_store import PhraseStore
from dbm_jax.talk.recordings import NON_SPEECH

UNSAFE_NAMES = [
    *("../x", "a/b?", "CON", "<b>", "头疼", "_model", "talk.json", "train", ".hidden", "x" * 200)
]


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(PhraseStore(tmp_path / "Ann")) as store:
        yield store


def reopen_store(store):
    store.close()
    return PhraseStore(store.root)


def raise_disk_full(_):
    raise OSError(errno.ENOSPC, "No space left on device")


def get_corpus_labels(store):
    return sorted(utterance.display_text for utterance in corpora.read(store.root).utterances)


def test_any_phrase_round_trips_through_the_directory_layout(store, tmp_path):
    store.add_phrases([*UNSAFE_NAMES, "never recorded"])
    for phrase in [*UNSAFE_NAMES, NON_SPEECH]:
        store.save_recording(phrase, b"video")
    assert get_corpus_labels(store) == sorted(UNSAFE_NAMES)
    assert len(store.build_corpus().non_speech_videos) == 1
    assert store.build_corpus() == corpora.read(store.root)
    assert list(tmp_path.iterdir()) == [store.root]
    assert reopen_store(store).metadata.phrases == [*UNSAFE_NAMES, "never recorded"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_directory_is_made_private(tmp_path):
    tmp_path.chmod(0o755)
    PhraseStore(tmp_path).close()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700


def test_undo_reverts_each_edit_in_reverse_order(store):
    def get_snapshot():
        return store.metadata.phrases, store.list_recordings(), get_corpus_labels(store)

    store.add_phrases(["one", "two", "a/b"])
    recording = store.save_recording("one", b"1")
    store.save_recording("a/b", b"2")
    renames, snapshots = [], []
    for apply_edit in (
        lambda: store.move_phrase("a/b", 0),
        lambda: store.rename_phrase("a/b", " plain ", lambda *pair: renames.append(pair)),
        lambda: store.delete_recording("one", recording),
        lambda: store.add_phrases(["three"]),
        lambda: store.delete_phrase("two"),
    ):
        snapshots.append(get_snapshot())
        apply_edit()
    assert store.metadata.phrases == ["plain", "one", "three"]
    assert get_corpus_labels(store) == ["plain"]
    for snapshot in reversed(snapshots):
        store.undo()
        assert get_snapshot() == snapshot
    assert renames == [("a/b", "plain"), ("plain", "a/b")]
    store.delete_phrase("one")
    store.undo()
    assert store.get_path("one", recording).read_bytes() == b"1"


def test_trash_survives_restarts_and_follows_a_rename(store):
    store.add_phrases(["one", "a/b", "three"])
    first, second = (store.save_recording("one", video) for video in (b"1", b"2"))
    third = store.save_recording("a/b", b"3")
    store.delete_recording("one", first)
    store.rename_phrase("one", "uno", print)
    store.delete_phrase("a/b")
    assert get_corpus_labels(store) == ["uno"]
    store = reopen_store(reopen_store(store))
    assert [entry.phrase for entry in store.metadata.trash] == ["uno", "a/b"]
    for entry in store.metadata.trash:
        store.restore_deleted(entry.id)
    assert (store.metadata.phrases, store.metadata.trash) == (["uno", "a/b", "three"], [])
    assert store.list_recordings() == {"uno": [first, second], "a/b": [third]}
    assert store.get_path("a/b", third).read_bytes() == b"3"
    assert store.delete_all() == []


def test_restored_recording_lists_its_deleted_phrase_again(store):
    store.add_phrases(["one", "two"])
    recording = store.save_recording("one", b"1")
    store.delete_recording("one", recording)
    store.delete_phrase("one")
    store.restore_deleted(store.metadata.trash[0].id)
    store.undo()
    assert (store.metadata.phrases, store.list_recordings()) == (
        ["two", "one"],
        {"one": [recording]},
    )


def test_undoing_an_older_edit_keeps_a_restored_phrase(store):
    store.add_phrases(["one", "two", "three"])
    store.delete_phrase("one")
    store.move_phrase("three", 0)
    store.restore_deleted(store.metadata.trash[0].id)
    store.undo()
    assert sorted(store.metadata.phrases) == ["one", "three", "two"]
    assert [edit.description for edit in store.undo_stack] == ["Added 3 phrases"]


def test_restoring_on_a_full_disk_keeps_the_trash_entry(store, monkeypatch):
    store.add_phrases(["one"])
    recording = store.save_recording("one", b"1")
    store.delete_phrase("one")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(InputError, match="No space"):
            store.undo()
    store.restore_deleted(store.metadata.trash[0].id)
    assert store.get_path("one", recording).read_bytes() == b"1"


def test_undoing_an_addition_keeps_phrases_recorded_since(store):
    store.add_phrases(["one", "two"])
    store.save_recording("two", b"video")
    store.undo()
    assert store.metadata.phrases == ["two"]


@pytest.mark.parametrize(
    ("phrase", "cause"), [(" ", "Type a phrase"), ("YES", "already"), ("x" * 201, "200 letters")]
)
def test_invalid_phrase_is_refused(store, phrase, cause):
    store.add_phrases(["yes", "no"])
    with pytest.raises(InputError, match=cause):
        store.add_phrases([phrase])
    with pytest.raises(InputError, match=cause):
        store.rename_phrase("no", phrase, print)
    assert store.metadata.phrases == ["yes", "no"]


def test_recording_name_is_not_interpreted_as_a_path(store):
    store.add_phrases(["yes"])
    store.save_recording("yes", b"video")
    with pytest.raises(InputError, match="no longer there"):
        store.get_path("yes", "../talk.json")


def test_full_disk_leaves_a_valid_corpus(store, monkeypatch):
    store.add_phrases(["yes", "no"])
    store.save_recording("yes", b"video")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space"):
        store.save_recording("no", b"video")
    with pytest.raises(InputError, match="No space"):
        store.delete_phrase("yes")
    reopened = reopen_store(store)
    assert (reopened.metadata.phrases, get_corpus_labels(reopened)) == (["yes", "no"], ["yes"])


def test_existing_corpus_is_imported_and_never_deleted(tmp_path, speaker):
    storage.replace_file(tmp_path / "good_morning" / "1.mp4", speaker.encode_video())
    (tmp_path / "later").mkdir()
    store = PhraseStore(tmp_path)
    assert store.metadata.phrases == ["good morning", "later"]
    assert store.list_recordings() == {"good morning": ["1.mp4"]}
    assert store.metadata.settings.mouth_only
    assert store.delete_all() == ["good_morning/1.mp4"]
    assert reopen_store(store).metadata.phrases == []


@pytest.mark.parametrize("name", ["letter.txt", "photos/2020/a.jpg", "train/yes/1.mp4"])
def test_unrelated_directory_is_refused_and_unchanged(tmp_path, name):
    storage.replace_file(tmp_path / name, b"")
    expected_paths = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=r"name a new folder|training folder"):
        PhraseStore(tmp_path)
    assert sorted(tmp_path.rglob("*")) == expected_paths


def test_second_store_on_one_directory_is_refused(store):
    with pytest.raises(InputError, match="has this folder open"):
        PhraseStore(store.root)
