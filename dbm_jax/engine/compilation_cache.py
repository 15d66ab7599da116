"""Enables JAX's persistent compilation cache in a private directory, and repairs that directory.

JAX writes an entry in place and never overwrites it, so an entry that a kill or a full disk has
truncated would cause a warning and a recompilation in every later process.
"""

import atexit
import contextlib
import functools
import os
import stat
import time
import warnings
from collections.abc import Callable
from compression import zstd
from pathlib import Path

import jax

from dbm_jax import compilation, storage
from dbm_jax.media import cache

_MAX_BYTES = 2**28

_VERIFIED_MTIME_STEP = 3600
"""A verified entry is marked by rounding its modification time down to a multiple of this many
seconds. Any later write removes the mark."""


def enable_compilation_cache() -> None:
    """Points JAX's cache at this user's cache directory, unless another user could write there.

    Entries are machine code, so whoever can write them can run code in this process.
    """
    directory = cache.get_section_directory("compiled").resolve()
    if not (_is_private(directory) and _is_private(directory.parent)):
        return
    cache.evict_entries("compiled", _MAX_BYTES)
    verify_entries(directory)
    atexit.register(verify_entries, directory)
    # JAX compiles the function anyway, so there is nothing for the user to act on.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if jax.device_count() == 1 and jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        compilation.export_cache = functools.partial(_load_or_export, directory)


def verify_entries(directory: Path) -> None:
    """Deletes the new or modified entries of `directory` that are damaged.

    The others are rewritten with a zstd checksum, which JAX then checks on every read.
    """
    for entry in directory.glob(f"*-{'[0-9a-f]' * 64}-cache"):
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime % _VERIFIED_MTIME_STEP:
                try:
                    _write_entry(entry, zstd.decompress(entry.read_bytes()))
                except zstd.ZstdError:
                    entry.unlink()


def _load_or_export(directory: Path, key: str, export: Callable[[], bytes]) -> bytes:
    entry = directory / f"export-{key}-cache"
    with contextlib.suppress(OSError, zstd.ZstdError):
        return zstd.decompress(entry.read_bytes())
    content = export()
    with contextlib.suppress(OSError):
        _write_entry(entry, content)
    return content


def _write_entry(entry: Path, content: bytes) -> None:
    """Writes `content` atomically, compressed and with a checksum, and marks it as verified."""
    content = zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1})
    storage.replace_file(entry, content, private=True, durable=False)
    mtime = time.time() // _VERIFIED_MTIME_STEP * _VERIFIED_MTIME_STEP
    os.utime(entry, (mtime, mtime))


def _is_private(directory: Path) -> bool:
    """Returns whether `directory` exists and only its owner, this user, can write to it."""
    if not directory.is_dir():
        return False
    if os.name != "posix":  # Windows has no mode bits, and a user's cache inherits a private ACL.
        return True
    status = directory.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
