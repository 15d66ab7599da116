"""Detects a corpus's layout from its path, and keeps the registry of file-name layouts."""

import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from dbm_jax import storage
from dbm_jax.corpora import folders, kaldi, manifest
from dbm_jax.corpora.corpus import Corpus
from dbm_jax.errors import InputError
from dbm_jax.media.files import (
    is_ignored_directory,
    is_ignored_name,
    is_video,
    natural_sort_key,
)

type LayoutReader = Callable[[Path, Sequence[Path]], Corpus]

_READERS: dict[str, LayoutReader] = {}
_EXPECTED = "expected a CSV manifest, a directory with a subdirectory per phrase, or a known corpus"


def read(path: str | Path) -> Corpus:
    """Reads the utterances of a corpus in any supported layout, without decoding any clip.

    In a directory, a manifest takes precedence, then Kaldi data directories, then the registered
    layouts, and then phrase directories.

    Example:
        corpus = corpora.read("grid")
        test_utterances = [u for u in corpus.utterances if u.split == "test"]

    Args:
        path: A CSV manifest or a directory.

    Raises:
        InputError: `path` is unreadable, is malformed, or contains no clips.
    """
    root = storage.expand_path(path).absolute()
    try:
        if stat.S_ISDIR(root.stat().st_mode):  # `is_dir` would hide why the path is inaccessible.
            return _read_directory(root)
        if is_video(root):
            raise InputError(f"{path}: one video, not a corpus; {_EXPECTED}")
        return manifest.read(root)
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path}: no such file or directory") from error
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error


def _read_directory(root: Path) -> Corpus:
    for name in (manifest.SYNTHETIC_NAME, manifest.DEFAULT_NAME):
        if (root / name).is_file():
            return manifest.read(root / name)
    if kaldi.find_data_directories(root):
        return kaldi.read(root)
    files = list_files(root)
    corpus = read_registered_layout(root, files) or folders.read(root, files)
    if not corpus.utterances:
        raise InputError(f"{root}: no clips found; {_EXPECTED}")
    return corpus


def register_layout(name: str) -> Callable[[LayoutReader], LayoutReader]:
    """Returns a decorator that adds a layout to those that `corpora.read` recognises.

    The decorated function receives a directory and the files under it, and returns a `Corpus`.
    For a directory in another layout, it returns a corpus with no utterances.

    Args:
        name: Identifies the layout. Registering a name again replaces the earlier function.
    """

    def register(reader: LayoutReader) -> LayoutReader:
        _READERS[name] = reader
        return reader

    return register


def read_registered_layout(root: Path, files: Sequence[Path]) -> Corpus | None:
    """Reads `root` in the layout that matches the most clips, or returns None if none matches.

    A tie goes to the layout that was registered last, so a user's precedes a built-in one.
    """
    corpora = (reader(root, files) for reader in reversed(_READERS.values()))
    matches = (corpus for corpus in corpora if corpus.utterances)
    return max(matches, key=lambda corpus: len(corpus.utterances), default=None)


def list_files(root: Path) -> list[Path]:
    """Lists the files under `root` in natural order, without system and archiver metadata.

    Symbolic links are followed, unless they form a cycle.
    """
    files: list[Path] = []
    for directory, subdirectories, names in root.walk(follow_symlinks=True, on_error=_raise_error):
        subdirectories[:] = [
            name
            for name in subdirectories
            if not is_ignored_directory(name) and not _is_cyclic_link(directory / name)
        ]
        files += (directory / name for name in names if not is_ignored_name(name))
    return sorted(files, key=natural_sort_key)


def _is_cyclic_link(directory: Path) -> bool:
    return directory.is_symlink() and any(map(directory.samefile, directory.parents))


def _raise_error(error: OSError) -> None:
    raise error
