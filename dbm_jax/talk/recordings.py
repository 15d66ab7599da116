"""The recordings in a user's directory, which has the layout that `dbm-jax train` reads.

Recordings are found by scanning, so no index can disagree with the disk. Any recording is read, but
only those that `storage` records as written here are moved or deleted. A symlinked phrase directory
is read-only.
"""

import contextlib
import datetime
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from dbm_jax import storage
from dbm_jax.corpora import folders
from dbm_jax.corpora.corpus import SPLIT_NAMES
from dbm_jax.corpora.text import normalise
from dbm_jax.errors import InputError
from dbm_jax.media.files import (
    is_ignored_directory,
    is_ignored_name,
    is_numbered_image,
    is_video,
    natural_sort_key,
)
from dbm_jax.recognition import model_directory
from dbm_jax.talk.video_encoding import has_encoder_signature

NON_SPEECH = ""
"""The label of recordings in which nothing is said."""

type RecordingPaths = dict[str, dict[str, Path]]
"""Maps each phrase to its recordings' paths, by name."""

_RECORDING_NAME = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d-\d{6}\.mp4")


class RecordingDirectory:
    """File operations on one user's directory. The caller must hold the directory's lock.

    Attributes:
        root: The absolute path of the directory.
        model_directory: The directory of the current model.
        scratch_directory: A hidden directory for running trainings.
        trash_directory: A hidden directory with a subdirectory for each trash entry.
    """

    def __init__(self, root: Path) -> None:
        self.root = storage.expand_path(root).absolute()
        self.model_directory = self.root / "_model"
        self.scratch_directory = self.root / ".scratch-of-talk"
        self.trash_directory = self.root / ".trash-of-talk"

    def find_recordings(self, phrases: Collection[str]) -> RecordingPaths:
        """Returns the recordings of `phrases`. Directories of other phrases are not read."""
        recordings: RecordingPaths = {}
        for phrase, directory in self._iter_directories(phrases):
            for path in _list_recordings(directory):
                other_path = recordings.setdefault(phrase, {}).setdefault(path.name, path)
                if other_path != path:
                    raise InputError(f"{path}: has the phrase and name of {other_path}; rename it")
        return recordings

    def find_owned_phrases(self) -> list[str]:
        """Returns the phrases that have a recording that was saved here."""
        return [
            phrase
            for phrase, directory in self._iter_directories()
            if phrase != NON_SPEECH and any(map(is_owned_recording, directory.glob("*.mp4")))
        ]

    def import_phrases(self) -> list[str]:
        """Returns the phrases of a directory that is opened for the first time.

        Raises:
            InputError: If the directory has another layout, so was probably named by mistake.
        """
        directories = [
            d for d in folders.list_phrase_directories(self.root) if d != self.model_directory
        ]
        for directory in directories:
            if normalise(directory.name) in SPLIT_NAMES and any(
                folders.list_phrase_directories(directory)
            ):
                raise InputError(f"{self.root}: split into parts; open its training folder instead")
        unrelated = [d for d in directories if not _list_recordings(d) and _list_entries(d)]
        if not any(map(_list_recordings, directories)):
            unrelated += filter(Path.is_file, _list_entries(self.root))
        if unrelated and not self.find_owned_phrases():
            raise InputError(
                f"{self.root}: holds {unrelated[0].name}, which is no phrase's folder of takes; "
                "name a new folder, or one with a folder of videos for each phrase"
            )
        return [folders.phrase_of(d) for d in directories if d not in unrelated]

    def adopt_legacy_files(self, phrases: Collection[str]) -> None:
        """Takes ownership of what version 0.2.0, which kept no ledger, wrote for `phrases`.

        A recording must have the page's timestamp name and its encoder's signature. A phrase file
        must be in a directory whose generated name ends with the hash of that file's phrase.
        """
        scratch_directories = list(self.scratch_directory.glob("*/"))
        phrase_directories = [directory for _, directory in self._iter_directories(phrases)]
        for directory in filter(self._is_writable, [self.model_directory, *scratch_directories]):
            model_directory.adopt_model(directory)
        for directory in filter(self._is_writable, phrase_directories + scratch_directories):
            paths = (path for path in directory.iterdir() if _RECORDING_NAME.fullmatch(path.name))
            storage.adopt_files(filter(has_encoder_signature, paths))
            phrase = folders.phrase_of(directory)
            if directory.name == folders.make_directory_name(phrase, [phrase]):
                storage.adopt_files([directory / folders.PHRASE_FILE])

    def save_recording(self, phrase: str, video: bytes) -> str:
        """Writes `video` as a recording of `phrase`, and returns its name."""
        name = f"{datetime.datetime.now():%Y-%m-%d_%H-%M-%S-%f}.mp4"
        with self._open_directory(phrase) as directory:
            storage.write_output(directory / name, video, private=True)
        return name

    def remove_recording(self, path: Path) -> None:
        """Permanently deletes an owned recording."""
        if is_owned_recording(path):
            storage.remove_owned(path)
            _prune_directory(path.parent)

    def move_to_trash(self, path: Path, entry_id: str) -> None:
        """Moves an owned recording to the trash entry `entry_id`."""
        storage.move_owned(path, self._get_trash_path(entry_id) / path.name)
        _prune_directory(path.parent)

    def restore_from_trash(self, entry_id: str, phrase: str) -> None:
        """Moves the owned recordings of the trash entry `entry_id` to the directory of `phrase`."""
        source = self._get_trash_path(entry_id)
        # Copied, because a failure deletes a new phrase directory with its content.
        for path in filter(is_owned_recording, sorted(source.glob("*.mp4"))):
            with self._open_directory(phrase) as directory:
                storage.write_output(directory / path.name, path.read_bytes(), private=True)
        storage.remove_owned(source)

    def empty_trash(self) -> None:
        """Permanently deletes the owned files in the trash.

        Raises:
            InputError: If an owned file could not be deleted.
        """
        for path in filter(storage.is_owned, storage.remove_owned(self.trash_directory)):
            raise InputError(f"{path} could not be deleted.")

    def rename_phrase(self, old_phrase: str, new_phrase: str) -> None:
        """Relabels the recordings of `old_phrase`.

        The phrase file overrides the directory's name, so it is written first. The directory is
        then renamed only if all of its files are owned.
        """
        directories = [directory for _, directory in self._iter_directories([old_phrase])]
        for directory in itertools.filterfalse(self._is_writable, directories):
            raise InputError(f"“{old_phrase}” cannot be renamed: {directory} is a link.")
        storage.check_outputs(directory / folders.PHRASE_FILE for directory in directories)
        for directory in directories:
            storage.write_output(directory / folders.PHRASE_FILE, new_phrase + "\n")
            if all(map(storage.is_owned, storage.list_files(directory))):
                with storage.report_write_errors(directory):
                    new_directory = directory.rename(self._get_unused_path(new_phrase))
                if new_directory.name == new_phrase:
                    storage.remove_owned(new_directory / folders.PHRASE_FILE)

    def delete_owned_files(self, phrases: Collection[str]) -> None:
        """Deletes the model, the trash, the scratch files and the owned recordings of `phrases`.

        Raises:
            InputError: If an owned file could not be deleted.
        """
        paths = [self.model_directory, self.scratch_directory, self.trash_directory]
        if self._is_writable(self.model_directory):
            model_directory.adopt_model(self.model_directory)
        directories = [(p, d) for p, d in self._iter_directories() if self._is_writable(d)]
        for phrase, directory in directories:
            if phrase in phrases:
                paths += filter(is_owned_recording, directory.iterdir())
            paths.append(directory / folders.PHRASE_FILE)
        remaining_paths = [file for path in paths for file in storage.remove_owned(path)]
        for phrase, directory in directories:
            if phrase in phrases:
                storage.remove_empty_directory(directory)
        for path in filter(storage.is_owned, remaining_paths):
            raise InputError(f"{path} could not be deleted.")

    def remove_temporary_files(self) -> None:
        """Empties the scratch directory, and deletes what interrupted writes left."""
        directories = [self.root, *filter(self._is_writable, self.root.glob("*/"))]
        hidden_paths = [path for directory in directories for path in directory.glob(".*")]
        for path in (self.scratch_directory, *filter(storage.is_temporary, hidden_paths)):
            storage.remove_owned(path)

    def _get_trash_path(self, entry_id: str) -> Path:
        if self.trash_directory.is_symlink() or self.trash_directory.is_junction():
            raise InputError(f"{self.trash_directory} is a link, so nothing is moved.")
        return self.trash_directory / entry_id

    def _is_writable(self, directory: Path) -> bool:
        """Returns whether `directory` exists and is reached from `root` through no link."""
        resolved_path = self.root.resolve() / directory.relative_to(self.root)
        return directory.is_dir() and directory.resolve() == resolved_path

    def _iter_directories(
        self, phrases: Collection[str] | None = None
    ) -> Iterator[tuple[str, Path]]:
        """Yields `(phrase, directory)` for the directories of `phrases`, or of any phrase."""
        for path in sorted(self.root.iterdir(), key=natural_sort_key):
            if (
                path.is_dir()
                and path != self.model_directory
                and not is_ignored_directory(path.name)
            ):
                phrase = (
                    NON_SPEECH if folders.is_non_speech_name(path.name) else folders.phrase_of(path)
                )
                if phrases is None or phrase in phrases:
                    yield phrase, path

    def _get_unused_path(self, phrase: str) -> Path:
        """Returns the path for a new directory of `phrase`."""
        existing_names = {path.name for path in self.root.iterdir()}
        if phrase == NON_SPEECH:
            if folders.NON_SPEECH_NAME in existing_names:
                raise InputError(
                    f"{self.root / folders.NON_SPEECH_NAME} is a link, so nothing is saved."
                )
            return self.root / folders.NON_SPEECH_NAME
        name = folders.make_directory_name(phrase, existing_names)
        candidates = itertools.chain([name], (f"{name}-{index}" for index in itertools.count(2)))
        return self.root / next(c for c in candidates if c not in existing_names)

    @contextlib.contextmanager
    def _open_directory(self, phrase: str) -> Iterator[Path]:
        """Yields a writable directory for `phrase`.

        A new one appears atomically with its content, because `dbm-jax train` refuses an empty one.
        """
        for _, directory in self._iter_directories([phrase]):
            if self._is_writable(directory):
                yield directory
                return
        directory = self._get_unused_path(phrase)
        with storage.create_directory_atomically(directory) as temporary_directory:
            if phrase not in (NON_SPEECH, directory.name):
                storage.write_output(temporary_directory / folders.PHRASE_FILE, phrase + "\n")
            yield temporary_directory


def is_owned_recording(path: Path) -> bool:
    """Returns whether `path` is an unmodified recording of the page, in no linked directory."""
    is_linked = path.parent.is_symlink() or path.parent.is_junction()
    return bool(_RECORDING_NAME.fullmatch(path.name)) and not is_linked and storage.is_owned(path)


def _prune_directory(directory: Path) -> None:
    """Deletes a phrase's directory if nothing but an owned phrase file is left in it."""
    if not _list_entries(directory):
        if storage.list_files(directory) == [directory / folders.PHRASE_FILE]:
            storage.remove_owned(directory / folders.PHRASE_FILE)
        storage.remove_empty_directory(directory)


def _list_entries(directory: Path) -> list[Path]:
    """Lists `directory` in natural order, without the phrase file and hidden or system entries."""
    paths = (path for path in directory.iterdir() if not is_ignored_name(path.name))
    return sorted((p for p in paths if p.name != folders.PHRASE_FILE), key=natural_sort_key)


def _list_recordings(directory: Path) -> list[Path]:
    """Lists the videos and image sequences directly in `directory`."""

    def is_recording(path: Path) -> bool:
        if path.is_dir():
            return sum(map(is_numbered_image, path.iterdir())) > 1
        return is_video(path)

    return list(filter(is_recording, _list_entries(directory)))
