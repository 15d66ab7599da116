"""File ownership: dbm_jax replaces, moves and deletes only unmodified files that it wrote.

Each output directory has a hidden ledger, with one line for each file name and SHA-256 hash that
was written directly in it. A regular file is *owned* if the ledger has its name and current hash.
Any other file, and every symbolic link, is *foreign*.

The ledger holds no directory names, so ownership survives moving or copying a directory. It is
append-only, so concurrent writers need no lock. A line is flushed before its file is renamed into
place, so after a crash either the previous or the new file exists, and is owned.
"""

import contextlib
import hashlib
import json
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from dbm_jax.errors import ForeignFileError
from dbm_jax.storage import atomic

LEDGER_NAME = ".dbm_jax-outputs"


def check_outputs(paths: Iterable[Path]) -> None:
    """Checks that each of `paths` can be written. Call it before computing their content.

    Raises:
        ForeignFileError: A path exists and is not owned.
        WriteError: A path's directory cannot be created or written.
    """
    paths = list(paths)
    for directory in dict.fromkeys(path.parent for path in paths):
        atomic.check_writable(directory)
    for path in paths:
        _check_replaceable(path)


@contextlib.contextmanager
def open_output(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Opens a temporary file that atomically becomes the owned file `path` on success.

    Args:
        path: The output file. Missing parent directories are created.
        private: Whether only the current user may read the file.

    Raises:
        ForeignFileError: `path` exists and is not owned when the block ends.
    """
    with atomic.open_atomically(path, private=private) as file:
        yield file
        _check_replaceable(path)
        file.seek(0)
        _append_entry(path, _hash_content(file))


def write_output(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """Writes `content` to the owned file `path`, as `open_output` does. Text is UTF-8."""
    with open_output(path, private=private) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def adopt_files(paths: Iterable[Path]) -> None:
    """Takes ownership of files that the caller has recognised as written without a ledger.

    It skips links, missing files and recorded names, so a modified output stays foreign.
    """
    for path in paths:
        if not is_recorded(path) and (digest := _hash_regular_file(path)):
            with atomic.report_write_errors(path.parent):
                _append_entry(path, digest)


def is_recorded(path: Path) -> bool:
    """Returns whether dbm_jax ever wrote `path`, whatever its current content."""
    return _format_entry(path) in _read_ledger(path.parent)


def is_owned(path: Path) -> bool:
    """Returns whether `path` is a regular file that dbm_jax wrote, and is unmodified."""
    digest = _hash_regular_file(path)
    return digest is not None and _format_entry(path, digest) in _read_ledger(path.parent)


def list_files(path: Path) -> list[Path]:
    """Lists the files and links at or below `path`, except ledgers. It follows no link."""
    if _is_real_directory(path):
        return [file for child in sorted(path.glob("*")) for file in list_files(child)]
    return [path] if os.path.lexists(path) and path.name != LEDGER_NAME else []


def remove_owned(path: Path) -> list[Path]:
    """Deletes the owned and temporary files at or below `path`, and directories left empty.

    It follows no link, and continues past files that it cannot delete.

    Returns:
        The files and links that remain.
    """
    with contextlib.suppress(OSError):
        if atomic.is_temporary(path) or is_owned(path):
            atomic.remove(path)
        elif _is_real_directory(path):
            for child in _list_nonempty_children(path):
                remove_owned(child)
            remove_empty_directory(path)
    return list_files(path)


def move_owned(source: Path, destination: Path) -> None:
    """Moves the owned files at or below `source` to the same relative paths at `destination`.

    Foreign files stay, no link is followed, and directories left empty are deleted.

    Raises:
        ForeignFileError: A file's destination exists and is not owned.
    """
    with atomic.report_write_errors(destination):
        if _is_real_directory(source):
            for child in _list_nonempty_children(source):
                move_owned(child, destination / child.name)
            remove_empty_directory(source)
        elif is_owned(source) and (digest := _hash_regular_file(source)):
            _check_replaceable(destination)
            destination.parent.mkdir(parents=True, exist_ok=True)
            _append_entry(destination, digest)
            source.replace(destination)


def remove_empty_directory(directory: Path) -> None:
    """Deletes `directory` if it is not a link and contains nothing but a ledger."""
    with contextlib.suppress(OSError):
        if _is_real_directory(directory) and all(
            child.name == LEDGER_NAME for child in directory.iterdir()
        ):
            (directory / LEDGER_NAME).unlink(missing_ok=True)
            directory.rmdir()


def _check_replaceable(path: Path) -> None:
    if is_owned(path) or not os.path.lexists(path):
        return
    if path.is_symlink():
        cause = "is a symbolic link"
    elif path.is_dir():
        cause = "is a directory"
    elif is_recorded(path):
        cause = "was modified after dbm_jax wrote it"
    else:
        cause = "exists, and dbm_jax has no record of writing it"
    raise ForeignFileError(f"{path}: {cause}; move or delete it, or choose another output path")


def _is_real_directory(path: Path) -> bool:
    return path.is_dir(follow_symlinks=False) and not path.is_junction()


def _list_nonempty_children(directory: Path) -> list[Path]:
    """Leaves out empty or unreadable subdirectories: they have no ledger, so are the user's."""
    return [
        child
        for child in sorted(directory.iterdir())
        if not _is_real_directory(child) or any(child.glob("*"))
    ]


def _hash_content(file: BinaryIO) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _hash_regular_file(path: Path) -> str | None:
    """Returns None if `path` is not a readable regular file."""
    with contextlib.suppress(OSError):
        if path.is_file(follow_symlinks=False):
            with path.open("rb") as file:
                return _hash_content(file)
    return None


def _format_entry(path: Path, digest: str = "") -> bytes:
    """Returns a ledger line or, without `digest`, the prefix of all lines for `path`.

    The newline comes first, so that a line truncated by a crash cannot corrupt the next one.
    Names are normalised because copying between file systems can change their Unicode form.
    """
    return f"\n{json.dumps(unicodedata.normalize('NFC', path.name))} {digest}".encode()


def _read_ledger(directory: Path) -> bytes:
    try:
        return (directory / LEDGER_NAME).read_bytes()
    except OSError:
        return b""


def _append_entry(path: Path, digest: str) -> None:
    """Writes the line with one `O_APPEND` call, which concurrent writers cannot interleave."""
    entry, ledger = _format_entry(path, digest), path.parent / LEDGER_NAME
    if ledger.is_symlink():
        raise ForeignFileError(f"{ledger}: is a symbolic link; delete it")
    if entry not in _read_ledger(path.parent):
        with ledger.open("ab") as file:
            file.write(entry)
            file.flush()
            os.fsync(file.fileno())
