"""Matrices in Kaldi's binary archives. An `.scp` file refers to one as `feats.ark:OFFSET`."""

import math
import os
import struct
from typing import BinaryIO

import numpy as np
from jaxtyping import Float

_BINARY_MARKER = b"\0B"
_SHAPE = struct.Struct("<bibi")  # Each dimension is preceded by its own size in bytes.
_FLOAT_DTYPES = {b"FM": "<f4", b"DM": "<f8"}
_LINEAR_CODE_DTYPES = {b"CM2": "<u2", b"CM3": "u1"}
_QUARTILE_CODES = 0, 64, 192, 255
"""The `CM` codes of a column's 0th, 25th, 75th and 100th percentiles."""


def append_matrix(archive: BinaryIO, key: str, frames: Float[np.ndarray, "T D"]) -> int:
    """Writes `frames` as float32 under `key`, which has no whitespace, and returns its offset."""
    archive.write(f"{key} ".encode())
    offset, (row_count, column_count) = archive.tell(), frames.shape
    archive.write(_BINARY_MARKER + b"FM " + _SHAPE.pack(4, row_count, 4, column_count))
    archive.write(frames.astype(_FLOAT_DTYPES[b"FM"]).tobytes())
    return offset


def read_matrix(archive: BinaryIO, offset: int) -> Float[np.ndarray, "T D"]:
    """Reads the uncompressed or compressed matrix that starts at byte `offset`.

    Raises:
        ValueError: No binary matrix starts at `offset`, or it is truncated.
    """
    archive.seek(offset)
    token = archive.read(len(b"\0BCM2 ")).partition(b" ")[0]
    matrix_type = token.removeprefix(_BINARY_MARKER)
    if matrix_type == token or matrix_type not in (*_FLOAT_DTYPES, *_LINEAR_CODE_DTYPES, b"CM"):
        raise ValueError(f"no binary Kaldi matrix starts at offset {offset}")
    archive.seek(offset + len(token) + 1)
    if matrix_type not in _FLOAT_DTYPES:
        return _read_compressed_matrix(archive, matrix_type)
    _, row_count, _, column_count = _SHAPE.unpack(_read_array(archive, "u1", _SHAPE.size).tobytes())
    return _read_array(archive, _FLOAT_DTYPES[matrix_type], row_count, column_count)


def _read_compressed_matrix(archive: BinaryIO, matrix_type: bytes) -> Float[np.ndarray, "T D"]:
    min_value, value_range = _read_array(archive, "<f4", 2)
    row_count, column_count = _read_array(archive, "<i4", 2).tolist()

    def read_dequantized(dtype: str, *shape: int) -> np.ndarray:
        return min_value + value_range * (_read_array(archive, dtype, *shape) / np.iinfo(dtype).max)

    if matrix_type in _LINEAR_CODE_DTYPES:
        return read_dequantized(_LINEAR_CODE_DTYPES[matrix_type], row_count, column_count)
    quartiles = read_dequantized("<u2", column_count, len(_QUARTILE_CODES))
    columns = zip(_read_array(archive, "u1", column_count, row_count), quartiles, strict=True)
    return np.stack([np.interp(codes, _QUARTILE_CODES, knots) for codes, knots in columns], axis=1)


def _read_array(archive: BinaryIO, dtype: str, *shape: int) -> np.ndarray:
    """Reads the next array. A corrupt `shape` is rejected before any memory is allocated."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if min(shape) < 0 or archive.tell() + byte_count > os.fstat(archive.fileno()).st_size:
        raise ValueError("the file is cut off")
    return np.frombuffer(archive.read(byte_count), dtype).reshape(shape)
