"""Reads precomputed features from NumPy, HTK and Kaldi files."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from dbm_jax.errors import InputError
from dbm_jax.formats import ark, htk

_SPECIFIER = re.compile(r"(:(?P<offset>[0-9]{1,18}))?(\[(?P<ranges>[0-9:, -]*)\])?$")
_RANGE = re.compile(r"\s*(([0-9]{1,9}):([0-9]{1,9})|:)\s*")
_ROW_TOLERANCE = 3
"""Kaldi lets a row range end this far past the matrix, since segment times are rounded."""


def split_specifier(path: str) -> tuple[str, str]:
    """Splits `path` into its file and its Kaldi specifier, such as `:123` or `:123[0:4]`."""
    file = _SPECIFIER.sub("", path)
    return file, path.removeprefix(file)


def is_archive_entry(path: Path) -> bool:
    """Returns whether `path` selects a matrix within a file, as `feats.ark:123` does."""
    return bool(split_specifier(str(path))[1]) and not path.exists()


def is_feature_file(path: Path) -> bool:
    """Returns whether `path` is named like a matrix that `read` accepts."""
    return path.suffix.lower() in (".npy", *htk.SUFFIXES) or is_archive_entry(path)


def read(path: Path) -> Float32[np.ndarray, "T D"]:
    """Reads one clip's feature matrix.

    Args:
        path: `NAME.npy`, an HTK file, or `NAME.ark:OFFSET`. A Kaldi range suffix, `[FIRST:LAST]` or
            `[FIRST:LAST,FIRST:LAST]`, selects rows and columns.

    Raises:
        InputError: The file is unreadable, or is not a non-empty matrix of finite numbers.
    """
    return convert_frames(open_matrix(path), path)


def open_matrix(path: Path) -> np.ndarray:
    """Returns the matrix of `read` with its values unchecked. A NumPy file is memory-mapped."""
    name, specifier = split_specifier(str(path))
    match = _SPECIFIER.match(specifier)
    assert match is not None
    try:
        frames = _load_array(Path(name), match["offset"])
        if frames.ndim == 2 and match["ranges"] is not None:
            frames = _select_ranges(frames, match["ranges"])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: cannot be read as features: {error}") from error
    if frames.ndim != 2 or not frames.size or frames.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: features must be a non-empty numeric matrix with one row per frame, "
            f"got {frames.dtype} of shape {frames.shape}"
        )
    return frames


def convert_frames(frames: np.ndarray, path: Path) -> Float32[np.ndarray, "T D"]:
    """Copies rows of `open_matrix(path)` to float32. Raises `InputError` unless they are finite."""
    if not (np.abs(frames) <= np.finfo(np.float32).max).all():
        raise InputError(f"{path}: contains values that are not finite in float32")
    return np.array(frames, np.float32)


def _select_ranges(matrix: np.ndarray, ranges: str) -> np.ndarray:
    """Applies Kaldi's inclusive row range and optional column range."""
    rows, comma, columns = ranges.partition(",")
    slices = []
    for text, size, tolerance in zip(
        (rows, columns if comma else ":"), matrix.shape, (_ROW_TOLERANCE, 0), strict=True
    ):
        if not (match := _RANGE.fullmatch(text)):
            raise ValueError(f"expected a range such as [0:4] or [0:4,2:3], got [{ranges}]")
        first, last = int(match[2] or 0), int(match[3] or size - 1)
        if not (first <= last < size + tolerance and first < size):
            raise ValueError(f"the range [{ranges}] is outside a matrix of shape {matrix.shape}")
        slices.append(slice(first, last + 1))
    return matrix[tuple(slices)]


def _load_array(file: Path, offset: str | None) -> np.ndarray:
    if not file.is_file():
        raise InputError(f"{file}: no such file of features")
    if offset:
        with file.open("rb") as archive:
            return ark.read_matrix(archive, int(offset))
    if file.suffix.lower() == ".npy":
        return np.lib.format.open_memmap(file, "r")
    if file.suffix.lower() == ".ark":
        raise ValueError("add the clip's offset from the .scp file, as in feats.ark:123")
    return htk.decode(file.read_bytes()).frames
