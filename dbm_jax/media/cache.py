"""The user's private disk cache of crops, features, compiled programs and checkpoints.

The cache directory may be a symbolic link to a directory that also contains other files. Entries
are recognised by their names, and nothing else is ever deleted.
"""

import contextlib
import functools
import hashlib
import io
import itertools
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import platformdirs

from dbm_jax import storage
from dbm_jax.media import files
from dbm_jax.media.intervals import WHOLE, Interval

MAX_BYTES = 20 * 2**30
"""The size limit of the "media" section."""

_EVICTION_INTERVAL_WRITES = 256
_LARGE_ENTRY_FRACTION = 0.001  # Of `MAX_BYTES`. Writing a larger entry triggers eviction.
_CHECKSUM_BYTES = 4
_PRIVATE_MODE = 0o700
_SYNTHETIC_FILE_PATTERN = re.compile(r"s\d+/\d{3,}-\d+\.mp4|dbm-jax-synthetic\.csv")

_ENTRY_PATTERNS = {
    "media": r"[0-9a-f]{64}\.npy",
    "compiled": r".+-[0-9a-f]{64}-cache|xla_gpu_\w+",
    "synthetic": r"[0-9a-f]{16}",
    "unfinished": r"[0-9a-f]{24}(-\d+)?(\.lock)?",
}
"""The pattern of the entries' names in each section, which is a subdirectory of the cache."""

_write_counter = itertools.count()


def get_cache_directory() -> Path:
    """Returns the cache directory, which it creates with access for the current user only.

    If the default directory is not writable, it returns a temporary one that is deleted at exit.
    """
    with contextlib.suppress(OSError):
        if directory := _get_default_directory():
            directory.mkdir(mode=_PRIVATE_MODE, parents=True, exist_ok=True)
            if os.access(directory, os.W_OK):
                if not directory.is_symlink():
                    directory.chmod(_PRIVATE_MODE)
                return directory
    return Path(_get_temporary_directory().name)


def get_section_directory(section: str) -> Path:
    """Returns the cache's subdirectory for `section`, which it creates if possible."""
    directory = get_cache_directory() / section
    with contextlib.suppress(OSError):
        directory.mkdir(mode=_PRIVATE_MODE)
    return directory


def clear_cache(sections: Iterable[str] = tuple(_ENTRY_PATTERNS)) -> int:
    """Deletes cache entries, except the checkpoints of a running training job.

    Args:
        sections: Any of "media", "compiled", "synthetic" and "unfinished" (checkpoints).

    Returns:
        The number of bytes freed.
    """
    removers = {"unfinished": _remove_unlocked_workspace, "synthetic": remove_synthetic_corpus}
    freed_bytes = 0
    for section in sections:
        remove_entry = removers.get(section, storage.remove)
        entries = _list_entries(section)
        for entry in entries:
            initial_bytes = _count_bytes(entry)
            remove_entry(entry)
            freed_bytes += max(initial_bytes - _count_bytes(entry), 0)
        if entries:
            with contextlib.suppress(OSError):
                entries[0].parent.rmdir()  # Fails if it contains anything else.
    return freed_bytes


def remove_synthetic_corpus(directory: Path) -> list[Path]:
    """Deletes a generated corpus, and returns the files that remain.

    Users are given this directory's path, so it may also contain their files. Generated files are
    recognised by name, like all cache entries.
    """
    for file in storage.list_files(directory):
        if _SYNTHETIC_FILE_PATTERN.fullmatch(file.relative_to(directory).as_posix()):
            storage.remove(file)
    if not (remaining := storage.list_files(directory)):
        storage.remove(directory)
    return remaining


def evict_entries(section: str, max_bytes: int) -> None:
    """Deletes the least recently used entries of `section` until the rest fit in `max_bytes`."""
    access_times = {}
    for entry in _list_entries(section):
        with contextlib.suppress(FileNotFoundError):
            access_times[entry] = entry.stat().st_mtime_ns
    total_bytes = 0
    for entry in sorted(access_times, key=access_times.__getitem__, reverse=True):
        total_bytes += _count_bytes(entry)
        if total_bytes > max_bytes:
            storage.remove(entry)


@contextlib.contextmanager
def open_workspace(job_id: str) -> Iterator[Path]:
    """Locks and yields a checkpoint directory for `job_id`, and deletes it if the block succeeds.

    A job that is restarted after a failure gets the same directory. Concurrent jobs with the same
    `job_id` get different ones.
    """
    for index in itertools.count():
        directory = get_section_directory("unfinished") / f"{job_id}-{index}"
        with _try_lock(directory) as is_acquired:
            if is_acquired:
                yield directory
                storage.remove(directory)
                return


def compute_fingerprint(path: str | os.PathLike, *, memoize: bool = False) -> str:
    """Returns the SHA-256 hash of a file's content, or of a directory's images in order.

    Args:
        path: The file or directory.
        memoize: Whether to hash it only once while its size and times are unchanged, as for a long
            recording with many segments.
    """
    path = storage.expand_path(path)
    if memoize:
        return _memoize_fingerprint(path, files.get_version(path))
    if path.is_dir():
        hashes = "".join(compute_fingerprint(image) for image in files.list_numbered_images(path))
        return hashlib.sha256(hashes.encode()).hexdigest()
    files.check_regular_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_or_compute_array(
    path: str | os.PathLike,
    settings: str,
    compute: Callable[[], np.ndarray],
    interval: Interval = WHOLE,
) -> np.ndarray:
    """Returns `compute()`, cached under the content of `path`, `interval` and `settings`."""

    def serialize_result() -> bytes:
        np.save(buffer := io.BytesIO(), compute())
        return buffer.getvalue()

    key = f"{compute_fingerprint(path, memoize=interval != WHOLE)}{interval.suffix} {settings}"
    return np.load(io.BytesIO(get_or_compute(key, serialize_result)))


def get_or_compute(key: str, compute: Callable[[], bytes]) -> bytes:
    """Returns `compute()`, cached under `key`, which must identify everything that it depends on.

    An entry that fails its checksum is recomputed. Errors in reading or writing it are ignored,
    since the cache only saves time.
    """
    entry = get_section_directory("media") / f"{hashlib.sha256(key.encode()).hexdigest()}.npy"
    if content := _read_entry(entry):
        return content
    content = compute()
    with contextlib.suppress(OSError):
        storage.replace_file(entry, content + _compute_crc(content), private=True, durable=False)
    is_large = len(content) > _LARGE_ENTRY_FRACTION * MAX_BYTES
    if next(_write_counter) % _EVICTION_INTERVAL_WRITES == 0 or is_large:
        evict_entries("media", MAX_BYTES)
    return content


@functools.cache
def _memoize_fingerprint(path: Path, version: int) -> str:
    return compute_fingerprint(path)


def _read_entry(entry: Path) -> bytes | None:
    """Returns the content of `entry` and marks it as used, or None if it is missing or corrupt."""
    try:
        data = entry.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    content, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    return content if checksum == _compute_crc(content) else None


def _compute_crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _get_default_directory() -> Path | None:
    if base_directory := os.environ.get("XDG_CACHE_HOME"):
        return storage.expand_path(base_directory).absolute() / "dbm_jax"
    with contextlib.suppress(RuntimeError):
        Path.home()  # Raises if the user has no home directory.
        return platformdirs.user_cache_path("dbm_jax")
    return None


@functools.cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="dbm_jax-", ignore_cleanup_errors=True)


def _list_entries(section: str) -> list[Path]:
    """Lists the entries and temporary files of `section`."""
    return [
        path
        for path in (get_cache_directory() / section).glob("*")
        if re.fullmatch(_ENTRY_PATTERNS[section], path.name) or storage.is_temporary(path)
    ]


@contextlib.contextmanager
def _try_lock(workspace: Path) -> Iterator[bool]:
    """Tries to lock `workspace` without blocking, and yields whether it succeeded."""
    import filelock  # Imported here to keep the start-up of recognition fast.

    lock = filelock.FileLock(workspace.with_suffix(".lock"), timeout=0)
    with storage.report_write_errors(workspace.parent), contextlib.suppress(filelock.Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()


def _remove_unlocked_workspace(workspace: Path) -> None:
    with _try_lock(workspace) as is_acquired:
        if is_acquired:
            storage.remove(workspace)
            storage.remove(workspace.with_suffix(".lock"))


def _count_bytes(entry: Path) -> int:
    """Returns the total size of the files in `entry`, or 0 if another process deletes one."""
    with contextlib.suppress(FileNotFoundError):
        paths = entry.rglob("*") if entry.is_dir() else [entry]
        return sum(path.lstat().st_size for path in paths if path.is_file())
    return 0
