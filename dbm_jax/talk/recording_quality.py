"""Model-independent checks that a recording contains a whole phrase."""

import contextlib
import functools
import statistics
from collections.abc import Mapping
from pathlib import Path

import av
import cv2
import numpy as np
from jaxtyping import UInt8

_BLOCK_GRID = 12, 8  # The width and height that crops are pooled to, which suppresses noise.
_MIN_REVERSAL = 0.015  # A fraction of the mean brightness. Spoken letters and names exceed 0.02.
_MIN_DURATION_RATIO = 0.7
_DURATION_CACHE_SIZE = 16384


def is_articulated(crops: UInt8[np.ndarray, "T height width"]) -> bool:
    """Returns whether the mouth's motion reverses, unlike that of still or merely parting lips."""
    return compute_reversal(crops) >= _MIN_REVERSAL


def compute_reversal(crops: UInt8[np.ndarray, "T height width"]) -> float:
    """Computes the largest decrease in RMS distance from the first, middle or last crop.

    Each distance is followed in time away from its reference crop, so the result is near 0 for
    any motion in one direction. It is a fraction of the mean brightness.
    """
    blocks = np.array(
        [cv2.resize(c, _BLOCK_GRID, interpolation=cv2.INTER_AREA) for c in crops.astype(np.float32)]
    )
    blocks /= blocks.mean(axis=(1, 2), keepdims=True) + 1
    middle = len(blocks) // 2
    sequences = blocks, blocks[::-1], blocks[middle:], blocks[middle::-1]
    distances = ((sequence - sequence[0]).std(axis=(1, 2)) for sequence in sequences)
    return float(max((np.maximum.accumulate(d) - d).max() for d in distances))


def find_short_recordings(paths: Mapping[str, Path]) -> list[str]:
    """Returns the keys of one phrase's recordings that are much shorter than their median."""
    durations = {name: seconds for name, path in paths.items() if (seconds := _read_duration(path))}
    min_seconds = _MIN_DURATION_RATIO * statistics.median_high(durations.values() or [0])
    return [name for name, seconds in durations.items() if seconds < min_seconds]


@functools.lru_cache(_DURATION_CACHE_SIZE)
def _read_duration(path: Path) -> float | None:
    """Returns a video's duration in seconds, or None if its header cannot be read."""
    with (
        contextlib.suppress(av.FFmpegError, OSError),
        path.open("rb") as file,
        av.open(file, "r", format="mp4") as container,
    ):
        return container.duration / av.time_base if container.duration else None
    return None
