"""HTK parameter files: a 12-byte header followed by big-endian frames."""

import struct
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dbm_jax.errors import InputError

SUFFIXES = {".mfcc", ".mfc", ".htk"}
BASE_KIND = 0o77
"""The mask that removes the qualifier bits from HTK's `parmKind`."""

_HEADER = struct.Struct(">iihH")  # nSamples, sampPeriod in ticks, sampSize in bytes, parmKind.
_TICKS_PER_SECOND = 10**7
_USER_KIND = 9
_COMPRESSED_QUALIFIER = 0o2000
_FLOAT_KINDS = {1, 2, 3, 4, 6, 7, 8, _USER_KIND, 11}
_MAX_DIMENSION = (2**15 - 1) // 4


class ParameterFile(NamedTuple):
    """The content of an HTK file: its frames, the frame period in seconds, and its `parmKind`."""

    frames: Float[np.ndarray, "T D"]
    period: float
    parameter_kind: int


def encode(frames: Float[np.ndarray, "T D"], frame_rate: float) -> bytes:
    """Returns an HTK file of kind `USER` that contains `frames`, at `frame_rate` per second.

    Raises:
        InputError: The frame size does not fit in the header's 16-bit field.
    """
    frame_count, dimension = frames.shape
    if dimension > _MAX_DIMENSION:
        raise InputError(f"an HTK frame has at most {_MAX_DIMENSION} values, got {dimension}")
    period_ticks = round(_TICKS_PER_SECOND / frame_rate)
    header = _HEADER.pack(frame_count, period_ticks, 4 * dimension, _USER_KIND)
    return header + frames.astype(">f4").tobytes()


def decode(content: bytes) -> ParameterFile:
    """Parses an uncompressed HTK file of any floating-point parameter kind.

    Raises:
        ValueError: `content` is in another format, or is truncated.
    """
    header = _HEADER.unpack_from(content.ljust(_HEADER.size, b"\0"))
    frame_count, period_ticks, frame_bytes, parameter_kind = header
    if (
        parameter_kind & BASE_KIND not in _FLOAT_KINDS
        or parameter_kind & _COMPRESSED_QUALIFIER
        or min(frame_count, period_ticks, frame_bytes) <= 0
        or frame_bytes % 4
    ):
        raise ValueError("not an uncompressed HTK file")
    if len(content) < _HEADER.size + frame_count * frame_bytes:
        raise ValueError("the file is cut off")
    values = np.frombuffer(content, ">f4", frame_count * frame_bytes // 4, _HEADER.size)
    frames = values.reshape(frame_count, -1).astype(np.float32)
    return ParameterFile(frames, period_ticks / _TICKS_PER_SECOND, parameter_kind)
