"""Reads and writes a model directory: `model.json`, and the one `.npz` file that it names.

The `.npz` file is named by its hash and written first. Replacing `model.json` then switches models
atomically, so a crash or a full disk leaves the previous model intact. A lock serializes writers.
Readers take no lock, so a model can be loaded from a read-only file system.
"""

import contextlib
import hashlib
import io
import json
import re
from pathlib import Path
from typing import Any

from dbm_jax import storage
from dbm_jax.errors import InputError
from dbm_jax.stage import Params

type Description = dict[str, Any]
"""The content of `model.json`."""

_DESCRIPTION_NAME = "model.json"
_LOCK_NAME = ".lock"
_SYSTEM_FILES = {"thumbs.db", "desktop.ini"}
_ARRAYS_PATTERN = re.compile(r"arrays-[0-9a-f]{16}\.npz")


def check_destination(path: Path) -> None:
    """Raises `InputError` if `path` is unwritable, or contains files that are not a model's."""
    storage.check_writable(path)
    adopt_model(path)
    storage.check_outputs(
        [path / _DESCRIPTION_NAME, *filter(storage.is_recorded, path.glob("*.npz"))]
    )
    unrelated_names = [
        file.name
        for file in sorted(path.glob("[!.]*"))
        if not _ARRAYS_PATTERN.fullmatch(file.name) and file.name.lower() not in _SYSTEM_FILES
    ]
    if unrelated_names and not storage.is_recorded(path / _DESCRIPTION_NAME):
        raise InputError(
            f"{path}: contains {unrelated_names[0]} and is not a model; choose another directory"
        )


def adopt_model(path: Path) -> None:
    """Takes ownership of a model that has no ledger, such as one that version 0.2.0 saved.

    A `.npz` file is adopted if its name matches its hash, and `model.json` if it is byte for byte
    as `write` would encode it.
    """
    unrecorded = [file for file in path.glob("arrays-*.npz") if not storage.is_recorded(file)]
    storage.adopt_files(filter(_has_hash_name, unrecorded))
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        content = (path / _DESCRIPTION_NAME).read_bytes()
        with contextlib.suppress(ValueError, LookupError, TypeError):
            description = json.loads(content)
            is_model = description["format"] and _ARRAYS_PATTERN.fullmatch(description["arrays"])
            if is_model and content == _encode_description(description):
                storage.adopt_files([path / _DESCRIPTION_NAME, path / _LOCK_NAME])


def write(path: Path, description: Description, params: Params) -> None:
    """Atomically replaces the model in the directory `path`, and deletes its previous arrays."""
    from filelock import FileLock  # Imported here to keep it out of the start-up time of loading.

    check_destination(path)
    buffer = io.BytesIO()
    storage.write_arrays(buffer, params)
    arrays_path = path / _compute_arrays_name(buffer.getvalue())
    content = _encode_description({**description, "arrays": arrays_path.name})
    with storage.report_write_errors(path), FileLock(path / _LOCK_NAME):
        storage.adopt_files([path / _LOCK_NAME])
        storage.write_output(arrays_path, buffer.getvalue())
        storage.write_output(path / _DESCRIPTION_NAME, content)
        for file in set(path.iterdir()) - {arrays_path}:
            if _ARRAYS_PATTERN.fullmatch(file.name) or storage.is_temporary(file):
                storage.remove_owned(file)


def read_description(path: Path) -> Description:
    """Returns the content of `model.json` in the directory `path`."""
    if not (path / _DESCRIPTION_NAME).is_file():
        raise InputError("no model.json, so not a model" if path.exists() else "no such model")
    return json.loads((path / _DESCRIPTION_NAME).read_bytes())


def read_params(path: Path, description: Description) -> Params | None:
    """Returns the arrays that `description` names, or None if a later save has replaced them."""
    name = description["arrays"]
    try:
        content = (path / Path(name).name).read_bytes()
    except FileNotFoundError:
        if read_description(path)["arrays"] != name or (path / Path(name).name).exists():
            return None
        raise ValueError(f"{name} is missing") from None
    if _compute_arrays_name(content) != name:
        raise ValueError(f"{name} fails its checksum")
    return storage.read_arrays(io.BytesIO(content))


def _compute_arrays_name(arrays: bytes) -> str:
    return f"arrays-{hashlib.sha256(arrays).hexdigest()[:16]}.npz"


def _has_hash_name(file: Path) -> bool:
    with contextlib.suppress(OSError):  # A concurrent save may have deleted it.
        return file.name == _compute_arrays_name(file.read_bytes())
    return False


def _encode_description(description: Description) -> bytes:
    return json.dumps(description, ensure_ascii=False, indent=1).encode(errors="replace")
