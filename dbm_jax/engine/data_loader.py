"""Serves the training corpus as batches of any node's output: whole clips or shuffled frames."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from dbm_jax import parallel, pipeline
from dbm_jax.batch import NO_LABEL, Batch, Stream
from dbm_jax.engine import bucketing, executor, sharding
from dbm_jax.engine.bucketing import IndexBatch
from dbm_jax.engine.feature_store import DeviceFeatureStore, DiskFeatureStore
from dbm_jax.fingerprint import hash_objects
from dbm_jax.hmm.graphs import Graph
from dbm_jax.pipeline import Node, Source
from dbm_jax.stage import Schedule

_EXTRACTION_SCHEDULE = Schedule(clips=16)
"""The batching with which a node's output is computed for the whole corpus."""

_EXTRACTION_BUCKET_RATIO = 1.2
"""Finer than for training, whose updates take longer to compile and should mix clip lengths."""

_SHUFFLE_BUFFER_BATCHES = 8
"""The size of the shuffle buffer in batches, when the whole corpus does not fit in it."""

_MIN_SHUFFLE_BUFFER_BYTES = 2**29
"""The shuffle buffer's memory budget on a CPU, where `Mesh.data_budget_bytes` is 0."""

type EpochFactory = Callable[[Sequence[int]], Iterator[Batch]]
"""Maps a seed sequence to the batches of one epoch, in an order that the seed determines."""


class BatchSpec(NamedTuple):
    """The nodes whose outputs fill the fields of a `Batch`."""

    streams: tuple[Node, ...]
    labels: Node | None = None
    graphs: Node | None = None


class DataLoader:
    """Stores sources and the outputs of `costly` stages, and computes other nodes per batch.

    Each process holds only its own shard of the clips.

    Args:
        seconds: The length of each clip of the corpus.
        directory: Where to create temporary files.
        mesh: The devices that receive the batches.
    """

    def __init__(self, seconds: np.ndarray, directory: Path, mesh: sharding.Mesh) -> None:
        self.seconds, self.mesh = seconds, mesh
        self._buckets = bucketing.assign_buckets(seconds)
        self._local_indices = sharding.get_local_indices(len(seconds))
        self._directory = directory
        self._free_device_bytes = mesh.data_budget_bytes
        self._readers: dict[str, Callable[[Sequence[int], float], Any]] = {}  # By `Node.key`.
        self._source_stores: dict[str, DiskFeatureStore] = {}
        self._source_hashes: dict[str, str] = {}

    def add_store(self, name: str, store: DiskFeatureStore, *, kind: str = "") -> Node:
        """Adds a source that reads from `store`, and returns its node."""
        node = Node(Source(name, store.rate, kind))
        self._source_stores[name] = store
        self._register_store(node, store)
        hashes = [store.hashes.get(index, "") for index in self._local_indices]
        self._source_hashes[name] = pipeline.compute_digest(sharding.all_gather(hashes))
        return node

    def add_frames(self, name: str, rate: float, clips: Sequence[np.ndarray]) -> Node:
        """Adds a source from one array per clip, such as labels, and returns its node."""
        store = DiskFeatureStore(self._directory, rate, clips[0])
        for index in self._local_indices:
            store.write(index, clips[index])
        return self.add_store(name, store)

    def add_graphs(self, graphs: Graph, rows: np.ndarray) -> Node:
        """Adds a source that gives clip `i` row `rows[i]` of the stacked `graphs`."""
        node = Node(
            Source(f"graphs-{pipeline.compute_digest(graphs, rows, hash_objects(Graph))}", 0)
        )
        self._readers[node.key] = lambda clips, _: jax.tree.map(lambda x: x[rows[clips]], graphs)
        return node

    def compute_fingerprint(self, node: Node) -> str:
        """Returns a hash of the code and parameters that compute `node`, and of its source data."""
        data_hashes = [self._source_hashes.get(source.name) for source in node.iter_sources()]
        return pipeline.compute_digest(node.fingerprint, data_hashes)

    def collect(self, node: Node) -> list[np.ndarray]:
        """Returns the output of `node` for every clip, in host memory on every process."""
        outputs = {index: frames for index, frames, _ in self._extract_features(node)}
        return sharding.all_gather_arrays([outputs[index] for index in sorted(outputs)])

    def count_batches(
        self, specs: Sequence[BatchSpec], indices: np.ndarray, schedule: Schedule
    ) -> int:
        """Returns the number of batches in one epoch over every spec for the clips `indices`."""
        index_batches = self._make_index_batches(indices, self._buckets, schedule)
        if not schedule.frames:
            return len(specs) * len(index_batches)
        self._materialize(specs[0])
        rate = self._load_batch(specs[0], index_batches[0]).streams[0].rate
        frame_count = len(specs) * self.seconds[indices].sum() * rate
        return max(round(frame_count / (schedule.frames * schedule.steps)), 1)

    def make_epochs(
        self, specs: Sequence[BatchSpec], indices: np.ndarray, schedule: Schedule
    ) -> EpochFactory:
        """Returns a function that iterates over this process's rows of one epoch.

        An epoch covers every spec for the clips `indices`. If `schedule.frames` is set, its
        batches hold shuffled frames and the iterator is infinite.
        """
        self._materialize(specs)

        def iterate_clips(rng: np.random.Generator | None) -> Iterator[Batch]:
            tasks = [
                (spec, index_batch)
                for spec in specs
                for index_batch in self._make_index_batches(indices, self._buckets, schedule, rng)
            ]
            if rng is not None:
                tasks = [tasks[i] for i in rng.permutation(len(tasks))]
            return parallel.prefetch_map(
                lambda task: self._load_batch(*task), tasks, thread_count=1
            )

        if schedule.frames:
            total_seconds = len(specs) * self.seconds[indices].sum()
            return self._make_frame_epochs(iterate_clips, total_seconds, schedule)
        return lambda seed: iterate_clips(np.random.default_rng(seed) if schedule.shuffle else None)

    def _make_frame_epochs(
        self,
        iterate_clips: Callable[[np.random.Generator | None], Iterator[Batch]],
        total_seconds: float,
        schedule: Schedule,
    ) -> EpochFactory:
        """Shuffles all frames in one buffer if they fit, and otherwise refills a smaller one."""
        row_count, shard_count = schedule.frames, self.mesh.local_shard_count
        if jax.process_count() > 1:
            row_count = shard_count * math.ceil(row_count / jax.process_count() / shard_count)
        example = next(iterate_clips(None))
        rate = example.streams[0].rate
        min_size = _SHUFFLE_BUFFER_BATCHES * row_count * schedule.steps
        max_frame_count = total_seconds * rate + len(self.seconds)  # Each clip may round up by 1.
        capacity = min_size * math.ceil(max_frame_count / min_size)
        arrays = [x for x in jax.tree.leaves(example) if x.ndim > 1]
        frame_bytes = sum(x.nbytes // math.prod(x.shape[:2]) for x in arrays)
        fits = capacity * frame_bytes <= max(self._free_device_bytes, _MIN_SHUFFLE_BUFFER_BYTES)
        corpus_buffer = _fill_buffer(iterate_clips(None), capacity) if fits else None
        overshoot = math.ceil(bucketing.get_max_batch_seconds(self._buckets, schedule.clips) * rate)

        def iterate_frames(seed: Sequence[int]) -> Iterator[Batch]:
            clip_rng = np.random.default_rng(seed)
            frame_rng = np.random.default_rng([*seed, 1 + jax.process_index()])
            clips = (batch for _ in itertools.count() for batch in iterate_clips(clip_rng))
            while True:
                buffer = corpus_buffer or _fill_buffer(clips, min_size + overshoot, min_size)
                order = frame_rng.permutation(int(buffer.size)).astype(np.int32)
                batch_count = math.ceil(len(order) / (row_count * schedule.steps))
                for frame_indices in np.resize(order, (batch_count, row_count, schedule.steps)):
                    yield _gather_frames(buffer.frames, frame_indices)

        return iterate_frames

    def _make_index_batches(
        self,
        indices: np.ndarray,
        buckets: np.ndarray,
        schedule: Schedule,
        rng: np.random.Generator | None = None,
    ) -> list[IndexBatch]:
        """Unshuffled batches are enlarged on accelerators, since their size changes no result."""
        return bucketing.make_batches(
            indices,
            buckets,
            batch_size=schedule.clips * (1 if schedule.shuffle else self.mesh.batch_multiplier),
            row_multiple=self.mesh.local_shard_count,
            process_index=jax.process_index(),
            process_count=jax.process_count(),
            rng=rng,
        )

    def _load_batch(self, spec: BatchSpec, index_batch: IndexBatch) -> Batch:
        def lookup(node: Node) -> Any:
            reader = self._readers.get(node.key)
            return reader and self.mesh.shard_local_batch(reader(*index_batch))

        nodes, structure = jax.tree.flatten(spec)
        outputs = executor.execute(nodes, lookup, self.mesh.local_replication)
        return Batch(*jax.tree.unflatten(structure, outputs))

    def _materialize(self, nodes: Any) -> None:
        """Computes and stores the nearest `costly` ancestors of a pytree of nodes."""
        for node in jax.tree.leaves(nodes):
            if node.key in self._readers:
                continue
            if not node.stage.costly:
                self._materialize(node.inputs)
                continue
            store = None
            for index, frames, rate in self._extract_features(node):
                store = store or DiskFeatureStore(self._directory, rate, frames)
                store.write(index, frames)
            assert store is not None
            self._register_store(node, store)

    def _register_store(self, node: Node, store: DiskFeatureStore) -> None:
        """Serves `node` from device memory if `store` fits in the budget, otherwise from disk."""
        if 0 < store.nbytes <= self._free_device_bytes:
            self._free_device_bytes -= store.nbytes
            self._readers[node.key] = DeviceFeatureStore(
                store, self.mesh.local_replication
            ).read_batch
        else:
            self._readers[node.key] = store.read_batch

    def _extract_features(self, node: Node) -> Iterator[tuple[int, np.ndarray, float]]:
        """Yields the index, output frames and frame rate of each of this process's clips."""
        is_stored = node.key in self._readers
        uses_cache = node.stage.per_take and not is_stored
        if not is_stored and not uses_cache:
            self._materialize(node.inputs)

        def compute(batch: IndexBatch) -> list[tuple[int, np.ndarray, float]]:
            if uses_cache:  # One clip at a time, which shares its executables with recognition.
                stores = {s.name: self._source_stores[s.name] for s in node.iter_sources()}
                clip = {name: store.read(*batch.indices) for name, store in stores.items()}
                stream = executor.run_clip(node, clip, cache_features=True)
            else:
                (stream,) = self._load_batch(BatchSpec((node,)), batch).streams
            rows = zip(batch.indices, pipeline.unpad_clips(stream), strict=True)
            return [(i, frames, stream.rate) for i, frames in rows if i != bucketing.PADDING_INDEX]

        if uses_cache:
            batches = [IndexBatch([index], self.seconds[index]) for index in self._local_indices]
            thread_count = 0  # One for each CPU.
        else:
            buckets = bucketing.assign_buckets(self.seconds, _EXTRACTION_BUCKET_RATIO)
            batches = self._make_index_batches(
                np.arange(len(buckets)), buckets, _EXTRACTION_SCHEDULE
            )
            thread_count = 2 if jax.local_device_count() == 1 else 1
        # The first batch runs alone, or every thread would compile the same functions.
        remaining = parallel.prefetch_map(compute, batches[1:], thread_count=thread_count)
        results = itertools.chain(map(compute, batches[:1]), remaining)
        for rows in parallel.track_progress(results, type(node.stage).__name__, len(batches)):
            yield from rows


class _ShuffleBuffer(NamedTuple):
    """Frames of many clips in device memory, resampled to the rate of the first stream.

    Attributes:
        frames: A batch whose streams have values of shape `[capacity, ...]`.
        size: The number of frames in use.
    """

    frames: Batch
    size: Int[Array, ""]


def _fill_buffer(batches: Iterable[Batch], capacity: int, min_size: int = 0) -> _ShuffleBuffer:
    """Buffers `batches` until it holds `min_size` frames, or all of them if `min_size` is 0."""
    buffer = None
    for batch in batches:
        buffer = _append_frames(buffer or _allocate_buffer(batch, capacity), batch)
        if min_size and int(buffer.size) >= min_size:
            break
    assert buffer is not None
    return buffer._replace(size=jax.device_get(buffer.size))


def _map_streams(function: Callable[..., Stream], *batches: Batch) -> Batch:
    return jax.tree.map(function, *batches, is_leaf=lambda x: isinstance(x, Stream))


@functools.partial(jax.jit, static_argnums=1)
def _allocate_buffer(like: Batch, capacity: int) -> _ShuffleBuffer:
    def allocate(stream: Stream) -> Stream:
        values = jnp.zeros((capacity, *stream.values.shape[2:]), stream.values.dtype)
        return Stream(values, jnp.zeros((), jnp.int32), like.streams[0].rate)

    return _ShuffleBuffer(_map_streams(allocate, like), jnp.zeros((), jnp.int32))


@functools.partial(jax.jit, donate_argnums=0)
def _append_frames(buffer: _ShuffleBuffer, batch: Batch) -> _ShuffleBuffer:
    """Appends the unpadded frames of `batch`. Those beyond the buffer's capacity are dropped."""
    reference, capacity = batch.streams[0], len(buffer.frames.streams[0].values)
    is_valid = reference.mask.ravel()
    indices = jnp.where(is_valid, buffer.size + jnp.cumsum(is_valid) - 1, capacity)

    def append(buffered: Stream, stream: Stream) -> Stream:
        values = stream.resample_like(reference).values
        fill_value = jnp.nan if jnp.issubdtype(values.dtype, jnp.floating) else NO_LABEL
        is_missing = jnp.expand_dims(stream.lengths == 0, range(1, values.ndim))
        values = jnp.where(is_missing, fill_value, values).reshape(-1, *values.shape[2:])
        return buffered.holding(buffered.values.at[indices].set(values, mode="drop"))

    size = jnp.minimum(buffer.size + is_valid.sum(), capacity)
    return _ShuffleBuffer(_map_streams(append, buffer.frames, batch), size)


@jax.jit
def _gather_frames(frames: Batch, indices: Int[Array, "rows steps"]) -> Batch:
    lengths = jnp.full(len(indices), indices.shape[1], jnp.int32)
    return _map_streams(lambda stream: Stream(stream.values[indices], lengths, stream.rate), frames)
