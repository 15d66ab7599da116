"""Evaluates a graph of fitted nodes on padded batches, for both training and recognition."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from dbm_jax import compilation, parallel
from dbm_jax.batch import Stream
from dbm_jax.engine import bucketing, feature_store
from dbm_jax.pipeline import Clip, Node, Source, count_frames, get_duration, pad_clips
from dbm_jax.precision import use_full_precision
from dbm_jax.stage import LOCAL_CONTEXT_SECONDS, Params, Stage

type Placement = Any
"""A `jax.sharding.Sharding` or a single `jax.Device`."""

_WINDOW_SECONDS = 12.8
"""The window length for long clips. It is a bucket length, so it needs no extra compilation."""

_device_params: weakref.WeakKeyDictionary[Node, dict[Placement, Params]] = (
    weakref.WeakKeyDictionary()
)


def execute(nodes: Sequence[Node], lookup: Callable[[Node], Any], devices: Placement) -> list[Any]:
    """Computes the outputs of `nodes` for one batch, evaluating each ancestor at most once.

    Each stage is compiled separately, so systems with a stage in common share its executable.

    Args:
        nodes: The nodes to evaluate.
        lookup: Returns the output of a source or stored node, or None if it must be computed.
        devices: Where to place the stages' parameters.
    """
    outputs: dict[str, Any] = {}
    return [_evaluate_node(node, lookup, devices, outputs) for node in nodes]


def run_clip(node: Node, clip: Clip, *, cache_features: bool = False) -> Stream:
    """Computes the output of `node` for one clip, as a batch of size 1.

    Args:
        node: The node to evaluate.
        clip: The frames of each of the node's sources.
        cache_features: Whether to keep the outputs of `per_take` stages in the disk cache. Set it
            for a recording that a later training may use again.
    """
    seconds, device = bucketing.get_clip_bucket(get_duration(clip, node)), next(_cycle_devices())

    def lookup(target: Node) -> Stream | None:
        def compute() -> Stream:
            return execute([target], lambda x: None if x is target else lookup(x), device)[0]

        stream: Stream | None
        if cache_features and target.stage.per_take:
            stream = feature_store.load_or_compute(target, clip, seconds, compute)
        else:
            stream = _read_source([clip], seconds, target)
        return jax.device_put(stream, device)

    return execute([node], lookup, device)[0]


def map_clips[Result](
    node: Node,
    clips: Sequence[Clip],
    process_batch: Callable[[list[int], Stream], Sequence[Result]],
    *,
    batch_size: int,
) -> list[Result]:
    """Evaluates `node` on batches of clips of similar length, and returns a result for each clip.

    Args:
        node: The node to evaluate.
        clips: The frames of each of the node's sources, for each clip.
        process_batch: Maps the clip indices of a batch and the node's output to one result per
            row. An incomplete batch is filled by repeating its first clip.
        batch_size: The maximum number of clips in a batch.
    """

    def run_batch(batch: bucketing.IndexBatch) -> Iterator[tuple[int, Result]]:
        indices = [batch.indices[0] if i == bucketing.PADDING_INDEX else i for i in batch.indices]
        lookup = functools.partial(_read_source, [clips[i] for i in indices], batch.seconds)
        (output,) = execute([node], lookup, jax.local_devices()[0])
        return zip(indices, process_batch(indices, output), strict=True)

    if not clips:
        return []
    buckets = bucketing.assign_buckets(np.array([get_duration(clip, node) for clip in clips]))
    batches = bucketing.make_batches(np.arange(len(clips)), buckets, batch_size=batch_size)
    results = dict(itertools.chain.from_iterable(parallel.prefetch_map(run_batch, batches)))
    return [results[index] for index in range(len(clips))]


@functools.partial(compilation.jit, static_count=1)
def apply_stage(stage: Stage, params: Params, *streams: Any) -> Any:
    """Runs `stage.apply`, compiled, with matrix products in full precision."""
    with use_full_precision():
        return stage.apply(params, *streams)


def _evaluate_node(
    node: Node, lookup: Callable[[Node], Any], devices: Placement, outputs: dict[str, Any]
) -> Any:
    if node.key not in outputs:
        output = lookup(node)
        if output is None:
            inputs = [_evaluate_node(parent, lookup, devices, outputs) for parent in node.inputs]
            apply = functools.partial(apply_stage, node.stage, _get_device_params(node, devices))
            is_local = node.stage.looks_nearby
            output = _apply_in_windows(apply, *inputs) if is_local else apply(*inputs)
        outputs[node.key] = output
    return outputs[node.key]


def _read_source(clips: Sequence[Clip], seconds: float, node: Node) -> Stream | None:
    if not isinstance(source := node.stage, Source):
        return None
    return pad_clips([clip[source.name] for clip in clips], source.rate, seconds)


def _get_device_params(node: Node, devices: Placement) -> Params:
    """Returns `node.params` on `devices`. The copy is made once, and lives as long as the node."""
    copies = _device_params.setdefault(node, {})
    if devices not in copies:
        copies[devices] = jax.device_put(node.params, devices)
    return copies[devices]


def _apply_in_windows(apply: Callable[[Stream], Stream], stream: Stream) -> Stream:
    """Bounds memory by calling `apply` on windows with `NEARBY` seconds of context on each side."""
    frame_count = stream.values.shape[1]
    width, margin = (
        count_frames(seconds, stream.rate) for seconds in (_WINDOW_SECONDS, LOCAL_CONTEXT_SECONDS)
    )
    if frame_count <= width:
        return apply(stream)
    values: Any = np.asarray(stream.values)
    lengths: Any = np.asarray(stream.lengths)
    segments, position = [], 0
    while position < frame_count:
        start = min(max(position - margin, 0), frame_count - width)
        stop = frame_count if start + width == frame_count else start + width - margin
        window = values[:, start : start + width], (lengths - start).clip(0, width)
        output = apply(Stream(*window, stream.rate))
        upsampling = output.values.shape[1] // width
        interior = slice(upsampling * (position - start), upsampling * (stop - start))
        segments.append(np.asarray(output.values)[:, interior])
        position = stop
    values = np.concatenate(segments, axis=1)
    return Stream(values, upsampling * stream.lengths, output.rate)


@functools.cache
def _cycle_devices() -> Iterator[Placement]:
    """Returns the iterator that assigns single clips to the local devices, round-robin."""
    return itertools.cycle(jax.local_devices())
