"""Atomic writes: a crash or a full disk leaves the previous content.

Content goes to a hidden temporary file or directory, which is renamed once it is complete.
"""

import contextlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dbm_jax.errors import WriteError

_TEMPORARY_NAME = re.compile(r"\.draft-[0-9a-f]{16}")
_DEFAULT_MODE, _PRIVATE_MODE = 0o666, 0o600  # File permissions, before the umask.


@contextlib.contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Converts an `OSError` in the block, such as a full disk, to a `WriteError` naming `path`."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(f"{path}: cannot write there: {error.strerror or error}") from error


def check_writable(directory: Path) -> None:
    """Raises `WriteError` if `directory` cannot be created or written. It leaves no files."""
    with report_write_errors(directory):
        ancestor = next(
            filter(_entry_exists, (directory, *directory.absolute().parents)), directory
        )
        if not ancestor.is_dir():
            raise NotADirectoryError(f"{ancestor.name} is not a directory")
        tempfile.TemporaryFile(dir=ancestor).close()


def replace_file(path: Path, content: bytes | str, **options: bool) -> None:
    """Atomically writes `content` to `path`. Text is UTF-8. `options` go to `open_atomically`."""
    with open_atomically(path, **options) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


@contextlib.contextmanager
def open_atomically(
    path: Path, *, private: bool = False, durable: bool = True
) -> Iterator[BinaryIO]:
    """Opens a temporary file that is renamed to `path` if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.
        private: Whether only the current user may read the file.
        durable: Whether to sync the file before renaming it, so that it survives a power failure.

    Raises:
        WriteError: The file cannot be written.
    """
    with _use_temporary_sibling(path) as temporary_path:
        temporary_path.touch(_PRIVATE_MODE if private else _DEFAULT_MODE)
        with temporary_path.open("w+b") as file:
            yield file
        if durable:
            _sync_file(temporary_path)
        temporary_path.replace(path)


@contextlib.contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary directory that is renamed to `path` if the block succeeds.

    If `path` is non-empty by then, another process did the same work, and its result is kept.

    Raises:
        WriteError: The directory cannot be written.
    """
    with _use_temporary_sibling(path) as temporary_path:
        temporary_path.mkdir()
        yield temporary_path
        for file in filter(Path.is_file, temporary_path.rglob("*")):
            _sync_file(file)
        with contextlib.suppress(OSError):
            path.rmdir()  # Windows cannot rename over an empty directory.
        try:
            temporary_path.rename(path)
        except OSError:
            if not (path.is_dir() and any(path.iterdir())):
                raise


def get_temporary_path(directory: Path) -> Path:
    """Returns an unused path in `directory`, which `remove_owned` deletes with all its content."""
    return directory / f".draft-{secrets.token_hex(8)}"


def is_temporary(path: Path) -> bool:
    """Returns whether `path` is from `get_temporary_path`: in use, or left by a killed process."""
    return bool(_TEMPORARY_NAME.fullmatch(path.name))


def remove(path: Path) -> None:
    """Deletes a file or a directory tree, ignoring errors. It follows no symbolic link."""
    with contextlib.suppress(OSError):
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@contextlib.contextmanager
def _use_temporary_sibling(path: Path) -> Iterator[Path]:
    """Yields an unused path beside `path`, and deletes whatever is still there on exit."""
    temporary_path = get_temporary_path(path.parent)
    try:
        with report_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
    finally:
        remove(temporary_path)


def _sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _entry_exists(path: Path) -> bool:
    """Like `os.path.lexists`, but propagates other errors, such as a name that is too long."""
    try:
        path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True
