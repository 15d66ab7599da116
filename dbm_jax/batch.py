"""The batch types that stages exchange: padded streams with their lengths and frame rates.

Shape annotations throughout the package use these axis names:

    B  clips in a batch      T  frames, with padding     D  feature dimensions
    H  image height          W  image width              Q  emitting states of a model
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

NO_LABEL = -1
"""The label of padding, and of the frames of a clip that has no labels."""

_FRAMES_PER_CHUNK = 128


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stream:
    """A batch of padded sequences at one frame rate.

    Attributes:
        values: The frames. Frame `t` covers `[t, t + 1) / rate` seconds. Values in the padding are
            finite but arbitrary.
        lengths: The number of valid frames of each clip. It is 0 for a clip that lacks the
            stream, such as the audio of a silent video.
        rate: Frames per second.
    """

    values: Shaped[Array, "B T ..."]
    lengths: Int[Array, " B"]
    rate: float = dataclasses.field(metadata={"static": True})

    @property
    def mask(self) -> Bool[Array, "B T"]:
        """A mask that is true at valid frames and false in the padding."""
        return jnp.arange(self.values.shape[1]) < self.lengths[:, None]

    def holding(self, values: Shaped[Array, "B T ..."]) -> Stream:
        """Returns a stream of `values` with this stream's lengths and frame rate."""
        return Stream(values, self.lengths, self.rate)

    def mean(self) -> Float[Array, "B ..."]:
        """Returns the mean of each clip's valid frames."""
        weights = self.mask / jnp.maximum(self.lengths[:, None], 1)
        return jnp.einsum("bt,bt...->b...", weights, self.values, precision="highest")

    def at(self, frames: Int[Array, " N"]) -> Shaped[Array, "B N ..."]:
        """Gathers the frames at the indices `frames`, clamped to each clip's valid range."""
        indices = jnp.clip(frames, 0, jnp.maximum(self.lengths[:, None] - 1, 0))
        return jax.vmap(lambda values, index: values[index])(self.values, indices)

    def resample_like(self, other: Stream) -> Stream:
        """Resamples to the frame rate and lengths of `other`, by nearest neighbour."""
        frame_centres = (jnp.arange(other.values.shape[1]) + 0.5) * (self.rate / other.rate)
        lengths = jnp.where(self.lengths > 0, other.lengths, 0)
        return Stream(self.at(frame_centres.astype(jnp.int32)), lengths, other.rate)


class Batch(NamedTuple):
    """The data of one training step.

    Attributes:
        streams: The stage's inputs, followed by any auxiliary targets.
        labels: The force-aligned HMM state of each frame, at the alignment's frame rate.
        graphs: The transcript of each clip as an `hmm.graphs.Graph`, stacked along axis 0.
    """

    streams: tuple[Stream, ...]
    labels: Stream | None = None
    graphs: Any = None

    def frame_labels(self) -> Int[Array, "B T"]:
        """Returns `labels` at the first stream's frame rate, with `NO_LABEL` in the padding."""
        assert self.labels is not None
        labels = self.labels.resample_like(self.streams[0])
        return jnp.where(labels.mask, labels.values, NO_LABEL)


def sum_by_label(
    values: Shaped[Array, "B T ..."], labels: Int[Array, "B T"], class_count: int
) -> Shaped[Array, "Q ..."]:
    """Sums `values` by their label in `[0, class_count)`, ignoring `NO_LABEL`."""
    rows = values.reshape(labels.size, *values.shape[2:])
    return jax.ops.segment_sum(rows, labels.ravel(), class_count)


def map_frames[Inputs](
    function: Callable[[Inputs, Int[Array, " N"]], Float[Array, "N D"]],
    inputs: Inputs,
    mask: Bool[Array, "B T"],
) -> Float[Array, "B T D"]:
    """Applies an expensive per-frame function, skipping the padding on a CPU. It is differentiable.

    Args:
        function: Maps N frames of `inputs`, and each one's index in its clip, to N outputs. Each
            output must depend only on its own frame.
        inputs: A pytree of arrays with leading axes (B, T).
        mask: True at the frames whose outputs are needed. Other outputs are arbitrary but finite.
    """
    is_valid, frame_indices = jnp.ravel(mask), jnp.arange(mask.size) % mask.shape[1]
    frames = jax.tree.map(lambda x: x.reshape(mask.size, *x.shape[2:]), inputs), frame_indices
    chunk_count = math.ceil(mask.size / _FRAMES_PER_CHUNK)

    def map_rows(rows: Int[Array, " N"]) -> Array:
        return function(*jax.tree.map(lambda x: jnp.asarray(x)[rows], frames))

    def map_valid_chunks() -> Array:
        order = jnp.argsort(~is_valid)
        chunks = jnp.resize(order, (chunk_count, math.ceil(mask.size / chunk_count)))
        zeros = jnp.zeros_like(jax.eval_shape(map_rows, chunks[0]))
        outputs = jax.lax.map(
            lambda rows: jax.lax.cond(is_valid[rows[0]], map_rows, lambda _: zeros, rows), chunks
        )
        return jax.lax.collapse(outputs, 0, 2)[jnp.argsort(order)]

    if chunk_count <= 1:
        outputs = function(*frames)
    else:  # An accelerator is faster with one large product, and its rows may be sharded.
        outputs = jax.lax.platform_dependent(
            cpu=map_valid_chunks, default=lambda: function(*frames)
        )
    return outputs.reshape(*mask.shape, outputs.shape[-1])
