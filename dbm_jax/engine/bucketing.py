"""Groups clips into batches with few distinct padded lengths, since each shape is compiled."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dbm_jax.pipeline import CEIL_TOLERANCE

PADDING_INDEX = -1
"""The clip index of a row that only fills up a batch. Its streams have length 0."""

_MIN_CLIP_BUCKET_SECONDS = 3.2

_STEP_SECONDS = 0.16
"""Every bucket length is a multiple of this."""

_SMALL_CORPUS_STEP_SECONDS = 0.8
"""The step for a small corpus, so that adding a recording seldom changes the batch shapes."""

_SINGLE_CLIP_STEP_SECONDS = 4.8
"""The step for a corpus of one clip, such as a correction, which must not wait for compilation."""

_MIN_SAVED_SECONDS = 600
"""The total padding that an additional bucket must save to be worth its compilation."""

_FULL_BATCH_MAX_SECONDS = 8
"""Buckets longer than this get proportionally smaller batches."""


class IndexBatch(NamedTuple):
    """The clip indices of one process's rows of a batch, and their padded length in seconds."""

    indices: Sequence[int]
    seconds: float


def get_clip_bucket(seconds: float) -> float:
    """Returns the padded length of a clip that is run alone: 3.2 s times a power of two."""
    ratio = max(seconds / _MIN_CLIP_BUCKET_SECONDS, 1)
    return _MIN_CLIP_BUCKET_SECONDS * 2 ** math.ceil(math.log2(ratio) - CEIL_TOLERANCE)


def assign_buckets(seconds: np.ndarray, ratio: float = 1.5) -> np.ndarray:
    """Returns the padded length of each clip of a corpus.

    Args:
        seconds: The length of each clip.
        ratio: The ratio between consecutive candidate bucket lengths. A smaller one gives less
            padding and more compilations.
    """
    if len(seconds) == 1:
        step = _SINGLE_CLIP_STEP_SECONDS
        return step * np.maximum(np.ceil(seconds / step - CEIL_TOLERANCE), 1)
    buckets = np.full(len(seconds), np.inf)
    limit = seconds.max()
    step = _SMALL_CORPUS_STEP_SECONDS if seconds.sum() < _MIN_SAVED_SECONDS else _STEP_SECONDS
    while limit >= _STEP_SECONDS or np.isinf(buckets).any():
        fits = seconds <= limit
        length = step * math.ceil(seconds[fits].max(initial=_STEP_SECONDS) / step - CEIL_TOLERANCE)
        if np.sum(buckets[fits] - length) > _MIN_SAVED_SECONDS:
            buckets[fits] = length
        limit /= ratio
    return buckets


def get_max_batch_seconds(buckets: np.ndarray, batch_size: int) -> float:
    """Returns an upper bound on the total length of the clips in a batch from `make_batches`."""
    return max(batch_size * min(buckets.max(), _FULL_BATCH_MAX_SECONDS), buckets.max())


def make_batches(
    indices: np.ndarray,
    buckets: np.ndarray,
    *,
    batch_size: int,
    row_multiple: int = 1,
    process_index: int = 0,
    process_count: int = 1,
    rng: np.random.Generator | None = None,
) -> list[IndexBatch]:
    """Splits one epoch into batches. Every process gets the same sequence of shapes.

    Args:
        indices: The clips of the epoch.
        buckets: The padded length of every clip of the corpus, from `assign_buckets`.
        batch_size: The maximum number of clips in a batch, summed over all processes.
        row_multiple: Each batch is filled with `PADDING_INDEX` up to a multiple of this.
        process_index: This process. It owns clip `i` if `i % process_count == process_index`.
        process_count: The number of processes.
        rng: If given, shuffles the clips and the batches.
    """
    indices = indices if rng is None else rng.permutation(indices)
    batches = []
    for seconds in np.unique(buckets[indices]).tolist():
        members = indices[buckets[indices] == seconds]
        local_members = members[members % process_count == process_index].tolist()
        global_size = int(batch_size * min(1, _FULL_BATCH_MAX_SECONDS / seconds))
        local_size = max(math.ceil(global_size / process_count), 1)
        row_count = row_multiple * math.ceil(local_size / row_multiple)
        for start in range(0, np.bincount(members % process_count).max(), local_size):
            rows = local_members[start : start + local_size]
            batches.append(IndexBatch(rows + [PADDING_INDEX] * (row_count - len(rows)), seconds))
    return batches if rng is None else [batches[i] for i in rng.permutation(len(batches))]
