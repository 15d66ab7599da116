"""Per-clip features: in a temporary file, in device memory, or in the cache between trainings."""

import functools
import hashlib
import io
import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding
from jaxtyping import Array, Int, Shaped

from dbm_jax import pipeline, storage
from dbm_jax.batch import Stream
from dbm_jax.media import cache
from dbm_jax.pipeline import Clip, Node


class DiskFeatureStore:
    """Frames by clip index in an anonymous file, so that memory does not grow with the corpus.

    Args:
        directory: Where to create the file. It disappears with the store or the process.
        rate: Frames per second.
        like: An array of frames with the dtype and frame shape to store.

    Attributes:
        hashes: The SHA-256 hash of each stored clip's frames, by clip index.
    """

    def __init__(self, directory: Path, rate: float, like: np.ndarray) -> None:
        self.rate = rate
        self.hashes: dict[int, str] = {}
        self._dtype, self._frame_shape = like.dtype, like.shape[1:]
        self._frame_bytes = math.prod(self._frame_shape) * like.itemsize
        self._spans: dict[int, tuple[int, int]] = {}  # Byte offset and frame count.
        self._lock = threading.Lock()
        self._directory = directory
        self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @property
    def nbytes(self) -> int:
        """The total size of the stored frames."""
        return self._frame_bytes * sum(length for _, length in self._spans.values())

    def write(self, index: int, frames: np.ndarray) -> None:
        """Stores the frames of clip `index`. It is thread-safe."""
        content = frames.astype(self._dtype, copy=False).tobytes()
        self.hashes[index] = hashlib.sha256(content).hexdigest()
        with self._lock, storage.report_write_errors(self._directory):
            self._spans[index] = self._file.seek(0, io.SEEK_END), len(frames)
            while content:  # A write to a nearly full disk is partial, and only the next one fails.
                content = content[self._file.write(content) :]

    def discard(self, indices: Iterable[int]) -> None:
        """Removes these clips, which then have no frames."""
        for index in indices:
            self._spans.pop(index, None)
            self.hashes.pop(index, None)

    def read(self, index: int) -> np.ndarray:
        """Returns the frames of clip `index`, or an empty array if it is not stored."""
        offset, length = self._spans.get(index, (0, 0))
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(length * self._frame_bytes)
        return np.frombuffer(content, self._dtype).reshape(length, *self._frame_shape)

    def read_batch(self, indices: Sequence[int], seconds: float) -> Stream:
        """Returns these clips as one stream, padded to `seconds`."""
        return pipeline.pad_clips([self.read(index) for index in indices], self.rate, seconds)


class DeviceFeatureStore:
    """A copy of a `DiskFeatureStore` in device memory, where batches are then gathered."""

    def __init__(self, store: DiskFeatureStore, sharding: Sharding) -> None:
        clips = [store.read(index) for index in store.hashes]
        lengths = [len(frames) for frames in clips]
        spans = zip((np.cumsum(lengths) - lengths).tolist(), lengths, strict=True)
        self._spans, self._rate = dict(zip(store.hashes, spans, strict=True)), store.rate
        self._frames = jax.device_put(np.concatenate(clips), sharding)

    def read_batch(self, indices: Sequence[int], seconds: float) -> Stream:
        """Returns these clips as one stream, padded to `seconds`."""
        spans = np.array([self._spans.get(index, (0, 0)) for index in indices], np.int32)
        frame_count = pipeline.count_frames(seconds, self._rate)
        return _gather_clips(self._frames, *spans.T, frame_count, self._rate)


def load_or_compute(
    node: Node, clip: Clip, seconds: float, compute: Callable[[], Stream]
) -> Stream:
    """Returns the output of `node` for `clip` from the disk cache, calling `compute` on a miss.

    The key covers the clip's frames, and the code, fields and parameters of every stage up to
    `node`. The result is padded to `seconds`.
    """

    def serialize_output() -> bytes:
        stream, buffer = compute(), io.BytesIO()
        np.save(buffer, pipeline.unpad_clips(stream)[0])
        np.save(buffer, stream.rate)
        return buffer.getvalue()

    inputs = [clip[source.name] for source in node.iter_sources()]
    key = pipeline.compute_digest(node.fingerprint, inputs)
    buffer = io.BytesIO(cache.get_or_compute(key, serialize_output))
    return pipeline.pad_clips([np.load(buffer)], float(np.load(buffer)), seconds)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _gather_clips(
    frames: Shaped[Array, "N ..."],
    starts: Int[Array, " B"],
    lengths: Int[Array, " B"],
    frame_count: int,
    rate: float,
) -> Stream:
    offsets = jnp.arange(frame_count)
    indices = jnp.where(offsets < lengths[:, None], starts[:, None] + offsets, len(frames))
    values = frames.at[indices].get(mode="fill", fill_value=0)
    return Stream(values, jnp.minimum(lengths, frame_count), rate)
