"""The user's phrase list and recordings, with an undo stack and a persistent trash."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from dbm_jax import media, storage
from dbm_jax.corpora import Corpus, Utterance
from dbm_jax.corpora.text import clean_phrase, disambiguate_phrases
from dbm_jax.errors import InputError, NoFaceError
from dbm_jax.media.files import is_ignored_name, natural_sort_key
from dbm_jax.talk.messages import Settings
from dbm_jax.talk.metadata import (
    METADATA_NAME,
    Metadata,
    RecordingNames,
    TrashEntry,
    read_metadata,
    write_metadata,
)
from dbm_jax.talk.recordings import (
    NON_SPEECH,
    RecordingDirectory,
    RecordingPaths,
    is_owned_recording,
)

_MAX_PHRASE_LENGTH = 200
_MAX_PHRASE_COUNT = 200
_PRIVATE_MODE = 0o700
_FACE_CHECK_RECORDING_COUNT = 3


class UndoEntry(NamedTuple):
    """An edit's description for the page, the function that reverts it, and its trash entry."""

    description: str
    revert: Callable[[], object]
    entry_id: str | None = None


class PhraseStore:
    """Exclusive access to one user's directory. Each edit is on disk when its method returns.

    Only the directories of listed phrases are used, so other files never reach training. Errors
    from the editing methods are shown on the page, and use its vocabulary.

    Attributes:
        directory: The directory's paths and file operations.
        metadata: The content of `talk.json`.
        undo_stack: The edits of this session, latest last.
    """

    def __init__(self, root: Path) -> None:
        from filelock import FileLock, Timeout

        self.directory = RecordingDirectory(root)
        self.root = self.directory.root
        self.undo_stack: list[UndoEntry] = []
        storage.check_writable(self.root)
        self.root.mkdir(_PRIVATE_MODE, parents=True, exist_ok=True)
        self.metadata = self._load_metadata()
        self._lock = FileLock(self.root / ".lock-of-talk", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"{root}: another `dbm-jax talk` has this folder open") from None
        self.root.chmod(_PRIVATE_MODE)
        phrases = self.metadata.phrases + self.directory.find_owned_phrases()
        self.metadata.phrases = list(dict.fromkeys(phrases))
        with contextlib.suppress(OSError):  # Recognition must still work on a full disk.
            if self.metadata.format == 1:
                self.directory.adopt_legacy_files(self._labels)
            self.update_metadata(format=2)
        self.directory.remove_temporary_files()

    def close(self) -> None:
        """Deletes the temporary files and releases the lock. The trash is kept."""
        self.directory.remove_temporary_files()
        self._lock.release()

    def update_metadata(self, **changes: object) -> None:
        """Writes `metadata` with the fields in `changes` replaced."""
        metadata = msgspec.structs.replace(self.metadata, **changes)
        write_metadata(self.root / METADATA_NAME, metadata)
        self.metadata = metadata

    def find_recordings(self) -> RecordingPaths:
        """Returns the recordings in use. Phrases with none are omitted."""
        recordings = self.directory.find_recordings(self._labels)
        for paths in recordings.values():
            for name, path in list(paths.items()):
                if self.get_utterance_name(path) in self.metadata.excluded_recordings:
                    del paths[name]
        return {phrase: paths for phrase, paths in recordings.items() if paths}

    def list_recordings(self) -> RecordingNames:
        """Returns the names of the recordings of `find_recordings`."""
        return {phrase: list(paths) for phrase, paths in self.find_recordings().items()}

    def get_path(self, phrase: str, recording: str) -> Path:
        """Returns a recording's path. `recording` is only looked up, never joined to a path."""
        if path := self.find_recordings().get(phrase, {}).get(recording):
            return path
        raise InputError("That take is no longer there.")

    def get_utterance_name(self, path: Path) -> str:
        """Returns the name that the recording at `path` has in a corpus."""
        return path.relative_to(self.root).as_posix()

    def build_corpus(self) -> Corpus:
        """Returns the recordings in use as a training corpus."""
        recordings = self.find_recordings()
        non_speech_paths = tuple(recordings.pop(NON_SPEECH, {}).values())
        utterances = [
            Utterance(self.get_utterance_name(path), path, text="", display_text=phrase)
            for phrase, paths in recordings.items()
            for path in paths.values()
        ]
        utterances.sort(key=lambda utterance: natural_sort_key(utterance.name))
        return Corpus(
            "folders",
            self.root,
            disambiguate_phrases(utterances),
            non_speech_videos=non_speech_paths,
        )

    def check_phrase(self, phrase: str, *, allow_non_speech: bool = True) -> None:
        """Raises `InputError` if `phrase` is not listed."""
        if phrase not in (self._labels if allow_non_speech else self.metadata.phrases):
            raise InputError(f"“{phrase[:_MAX_PHRASE_LENGTH]}” is not in the list.")

    def add_phrases(self, phrases: Iterable[str]) -> None:
        """Appends `phrases`. Duplicates are skipped, unless there is no new phrase at all."""
        previous_phrases = self.metadata.phrases
        candidates = list(dict.fromkeys(filter(None, map(clean_phrase, phrases)))) or [""]
        new_phrases = [p for p in candidates if not self._find_duplicate(p)] or candidates
        _check_phrase_count(len(previous_phrases) + len(new_phrases))
        for phrase in new_phrases:
            self._validate_phrase(phrase)
        self.update_metadata(phrases=previous_phrases + new_phrases)
        subject = f"{len(new_phrases)} phrases" if new_phrases[1:] else f"“{new_phrases[0]}”"
        self._push_undo(f"Added {subject}", lambda: self._remove_unrecorded(new_phrases))

    def move_phrase(self, phrase: str, index: int) -> None:
        """Moves `phrase` to `index`, which is clamped to the list's bounds."""

        def apply_move(target_index: int) -> None:
            self.check_phrase(phrase, allow_non_speech=False)
            phrases = [other for other in self.metadata.phrases if other != phrase]
            phrases.insert(max(target_index, 0), phrase)
            self.update_metadata(phrases=phrases)

        previous_phrases = self.metadata.phrases
        apply_move(min(index, len(previous_phrases)))
        self._push_undo(f"Moved “{phrase}”", lambda: apply_move(previous_phrases.index(phrase)))

    def rename_phrase(
        self, phrase: str, new_phrase: str, on_rename: Callable[[str, str], None]
    ) -> None:
        """Renames `phrase`, and calls `on_rename(old, new)` both now and on undo."""

        def apply_rename(old: str, new: str) -> None:
            self._validate_phrase(new, replaced_phrase=old)
            self.directory.rename_phrase(old, new)
            trained = self.metadata.trained_recordings
            self.update_metadata(
                phrases=[new if other == old else other for other in self.metadata.phrases],
                trained_recordings={new if key == old else key: trained[key] for key in trained},
                trash=[
                    msgspec.structs.replace(entry, phrase=new)
                    if (entry.phrase, entry.index) == (old, None)
                    else entry
                    for entry in self.metadata.trash
                ],
            )
            on_rename(old, new)

        self.check_phrase(phrase, allow_non_speech=False)
        if (new_phrase := clean_phrase(new_phrase)) != phrase:
            apply_rename(phrase, new_phrase)
            self._push_undo(f"Renamed “{phrase}”", lambda: apply_rename(new_phrase, phrase))

    def delete_phrase(self, phrase: str) -> None:
        """Moves `phrase` and its owned recordings to the trash. Foreign recordings stay."""
        self.check_phrase(phrase, allow_non_speech=False)
        phrases, paths = self.metadata.phrases, self.find_recordings().get(phrase, {}).values()
        owned_paths = list(filter(is_owned_recording, paths))
        note = ". Videos that this page did not make stay in the folder"
        self._move_to_trash(
            TrashEntry(phrase=phrase, index=phrases.index(phrase), recording_count=len(paths)),
            owned_paths,
            f"Deleted “{phrase}”" + note * (len(owned_paths) < len(paths)),
            phrases=[other for other in phrases if other != phrase],
        )

    def save_recording(self, phrase: str, video: bytes) -> str:
        """Saves `video` as a recording of the listed `phrase`, and returns its name."""
        self.check_phrase(phrase)
        return self.directory.save_recording(phrase, video)

    def save_correction(self, phrase: str, video: bytes) -> str:
        """Saves a recording as `save_recording` does, and marks it as a correction."""
        recording = self.save_recording(phrase, video)
        self.update_metadata(corrections=[*self.metadata.corrections, recording])
        return recording

    def remove_correction(self, recording: str) -> None:
        """Deletes a correction under any label. It bypasses the trash, as its label is wrong."""
        for paths in self.find_recordings().values():
            if recording in paths:
                self.directory.remove_recording(paths[recording])

    def delete_recording(self, phrase: str, recording: str) -> None:
        """Moves a recording to the trash. A foreign one is excluded, and its file stays."""
        path = self.get_path(phrase, recording)
        description = f"Dropped a take of “{phrase}”" if phrase else "Dropped a take"
        if is_owned_recording(path):
            self._move_to_trash(TrashEntry(phrase=phrase), [path], description)
            return
        name = self.get_utterance_name(path)
        self._move_to_trash(
            TrashEntry(phrase=phrase, excluded_recording=name),
            [],
            f"{description}. Its file stays in the folder, because this page did not make it",
            excluded_recordings=[*self.metadata.excluded_recordings, name],
        )

    def restore_deleted(self, entry_id: str) -> None:
        """Restores a trash entry, and lists its phrase again if that is necessary."""
        metadata = self.metadata
        entry = next((entry for entry in metadata.trash if entry.id == entry_id), None)
        if entry is None:
            raise InputError("That is no longer in “Recently deleted”.")
        phrase, phrases = self._find_duplicate(entry.phrase) or entry.phrase, [*metadata.phrases]
        if phrase not in self._labels:
            _check_phrase_count(len(phrases) + 1)
            phrases.insert(len(phrases) if entry.index is None else entry.index, phrase)
        self.directory.restore_from_trash(entry.id, phrase)
        self.update_metadata(
            phrases=phrases,
            trash=[other for other in metadata.trash if other is not entry],
            excluded_recordings=[
                name for name in metadata.excluded_recordings if name != entry.excluded_recording
            ],
        )
        self.undo_stack = [edit for edit in self.undo_stack if edit.entry_id != entry_id]

    def empty_trash(self) -> None:
        """Permanently deletes the trash's content. Foreign recordings stay excluded."""
        self.directory.empty_trash()
        self.update_metadata(trash=[])
        self.undo_stack = [edit for edit in self.undo_stack if edit.entry_id is None]

    def undo(self) -> None:
        """Reverts the latest edit, if any. One that fails is dropped, so it blocks no other."""
        if self.undo_stack:
            self.undo_stack.pop().revert()

    def delete_all(self) -> list[str]:
        """Deletes the phrases, the trash, the owned files and the cached crops, but not settings.

        Returns:
            A description of each entry that remains in the directory.
        """
        self.undo_stack.clear()
        media.clear_cache(sections=["media"])
        self.directory.remove_temporary_files()
        self.directory.delete_owned_files(self._labels)
        self.metadata = Metadata(settings=self.metadata.settings)
        self.update_metadata()
        return [
            self._describe_entry(path)
            for path in sorted(self.root.iterdir(), key=natural_sort_key)
            if path.name != METADATA_NAME and (path.is_dir() or not is_ignored_name(path.name))
        ]

    @property
    def _labels(self) -> list[str]:
        return [*self.metadata.phrases, NON_SPEECH]

    def _load_metadata(self) -> Metadata:
        if (self.root / METADATA_NAME).exists():
            return read_metadata(self.root / METADATA_NAME)
        phrases = self.directory.import_phrases()
        recordings = self.directory.find_recordings(phrases).values()
        paths = [path for paths in recordings for path in paths.values()]
        mouth_only = bool(paths) and all(map(_has_no_face, paths[:_FACE_CHECK_RECORDING_COUNT]))
        return Metadata(format=1, settings=Settings(mouth_only=mouth_only), phrases=phrases)

    def _describe_entry(self, path: Path) -> str:
        """Returns the relative path of the only file at or below `path`, or else its file count."""
        with contextlib.suppress(OSError):
            match storage.list_files(path):
                case [file]:
                    return self.get_utterance_name(file)
                case files:
                    return f"{path.name} ({len(files)} files)"
        return path.name

    def _move_to_trash(
        self, entry: TrashEntry, paths: Iterable[Path], description: str, **changes: object
    ) -> None:
        """Writes `entry` and `changes` before moving `paths`, so that a crash orphans no file."""
        self.update_metadata(trash=[*self.metadata.trash, entry], **changes)
        edit = UndoEntry(description, lambda: self.restore_deleted(entry.id), entry.id)
        self.undo_stack.append(edit)
        for path in paths:
            self.directory.move_to_trash(path, entry.id)

    def _push_undo(self, description: str, revert: Callable[[], object]) -> None:
        self.undo_stack.append(UndoEntry(description, revert))

    def _find_duplicate(self, phrase: str) -> str | None:
        return next((p for p in self.metadata.phrases if p.casefold() == phrase.casefold()), None)

    def _validate_phrase(self, phrase: str, replaced_phrase: str | None = None) -> None:
        if not phrase:
            raise InputError("Type a phrase first.")
        if len(phrase) > _MAX_PHRASE_LENGTH:
            raise InputError(f"A phrase can have {_MAX_PHRASE_LENGTH} letters at most.")
        if (duplicate := self._find_duplicate(phrase)) not in (None, replaced_phrase):
            raise InputError(f"“{duplicate}” is already in the list.")

    def _remove_unrecorded(self, phrases: Iterable[str]) -> None:
        """Unlists those of `phrases` that have no owned recording."""
        unrecorded = set(phrases).difference(self.directory.find_owned_phrases())
        self.update_metadata(phrases=[p for p in self.metadata.phrases if p not in unrecorded])


def _check_phrase_count(phrase_count: int) -> None:
    if phrase_count > _MAX_PHRASE_COUNT:
        raise InputError(f"The list can hold {_MAX_PHRASE_COUNT} phrases.")


def _has_no_face(path: Path) -> bool:
    try:
        next(media.iter_crops(path, media.Roi()))
    except InputError as error:
        return isinstance(error, NoFaceError)
    return False
