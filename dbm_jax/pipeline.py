"""The graph of fitted stages, from source streams to features and frame scores."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from dbm_jax.batch import Stream
from dbm_jax.fingerprint import compute_fingerprint
from dbm_jax.stage import Params, Stage

type Clip = Mapping[str, np.ndarray]
"""One recording's frames, by the name of their source: "video", and perhaps "audio"."""

CEIL_TOLERANCE = 1e-6
"""Subtracted before `ceil`, so that floating-point error does not round an integer up."""

_DIGEST_DIGITS = 24


@dataclasses.dataclass(frozen=True)
class Source(Stage):
    """An input of the graph: a stream that the caller supplies.

    Attributes:
        kind: The type of cepstra that an "audio" source accepts, or empty for any. It affects
            validation but not the output, so it is excluded from `Node.key`.
        width: The feature dimension of a "features" source. It is also excluded from the key.
    """

    name: str
    rate: float
    kind: str = dataclasses.field(default="", repr=False)
    width: int = dataclasses.field(default=0, repr=False)

    def apply(self, params: Params, *streams: Stream) -> Stream:
        raise LookupError(f"nothing supplies the {self.name} stream")


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """A stage with its parameters and its input nodes."""

    stage: Stage
    inputs: tuple[Node, ...] = ()
    params: Params = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def key(self) -> str:
        """A hash of the class, fields and parameters of this node's stage and its ancestors'.

        It covers the code of a user's stage, which a notebook may redefine under the same name.
        """
        return compute_digest(
            self.stage, self.stage.version, self.params, [n.key for n in self.inputs]
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of `key` and of all stages' code, for results that outlive the process."""
        inputs = [node.fingerprint for node in self.inputs]
        return compute_digest(self.key, compute_fingerprint(self.stage), inputs)

    @functools.cached_property
    def lineage(self) -> list[Node]:
        """This node and its ancestors, without duplicates, in topological order."""
        nodes = [node for parent in self.inputs for node in parent.lineage]
        return list({node.key: node for node in (*nodes, self)}.values())

    def iter_sources(self) -> Iterator[Source]:
        """Yields the `Source` stages among this node and its ancestors."""
        return (node.stage for node in self.lineage if isinstance(node.stage, Source))

    def insert_view(self, view: Node) -> Node:
        """Returns a copy of the graph in which `view` replaces every use of its own input."""
        if self.key == view.inputs[0].key:
            return view
        return Node(self.stage, tuple(node.insert_view(view) for node in self.inputs), self.params)


def get_duration(clip: Clip, node: Node) -> float:
    """Returns the duration of the longest stream that `node` reads from `clip`."""
    return max(len(clip[source.name]) / source.rate for source in node.iter_sources())


def count_frames(seconds: float, rate: float) -> int:
    """Returns the number of frames that cover `seconds` at `rate` frames per second."""
    return math.ceil(seconds * rate - CEIL_TOLERANCE)


def pad_clips(clips: Sequence[np.ndarray], rate: float, seconds: float) -> Stream:
    """Stacks `clips` into one stream on the host, zero-padded or truncated to `seconds`."""
    frame_count = count_frames(seconds, rate)
    values: Any = np.zeros((len(clips), frame_count, *clips[0].shape[1:]), clips[0].dtype)
    for row, clip in zip(values, clips, strict=True):
        row[: len(clip)] = clip[:frame_count]
    lengths: Any = np.array([min(len(clip), frame_count) for clip in clips], np.int32)
    return Stream(values, lengths, rate)


def unpad_clips(stream: Stream) -> list[np.ndarray]:
    """Returns each clip's frames without padding, on the host."""
    values, lengths = jax.device_get((stream.values, stream.lengths))
    return [row[:length] for row, length in zip(values, lengths, strict=True)]


def compute_digest(*values: Any) -> str:
    """Returns a hash of pytrees: arrays by their content, and other leaves by their `repr`."""
    leaves, structure = jax.tree.flatten(values)
    hasher = hashlib.sha256(str(structure).encode())
    for leaf in leaves:
        if isinstance(leaf, np.ndarray | jax.Array):
            hasher.update(repr((leaf.shape, leaf.dtype)).encode())
            hasher.update(np.asarray(leaf).tobytes())
        elif isinstance(leaf, Stage) and not leaf.is_built_in():
            hasher.update(f"{type(leaf).__module__} {compute_fingerprint(leaf)}".encode())
        else:
            hasher.update(repr(leaf).encode())
    return hasher.hexdigest()[:_DIGEST_DIGITS]
