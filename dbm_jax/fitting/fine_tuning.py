"""Fine-tunes the networks inside a trained scorer by backpropagation from its state scores."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from dbm_jax.batch import Batch, Stream
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.optimization import GradientLearner
from dbm_jax.pipeline import Node
from dbm_jax.stage import Info, Params, Schedule

_LEARNING_RATE = 3e-4
_MAX_UPDATES = 40
"""The number of updates when the clips cover the whole vocabulary."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuning(GradientLearner[Batch]):
    """Minimises the frame-level cross-entropy of a scorer over the parameters of some nodes.

    The other nodes are constants of the loss, so they remain valid for the tuned nodes' outputs.

    Attributes:
        scorer: The node that scores the states.
        scorer_key: `scorer.key`, which identifies it in checkpoints.
        input_keys: The keys of the nodes whose outputs are the batch's streams.
    """

    scorer: Node = dataclasses.field(repr=False, compare=False)
    scorer_key: str
    input_keys: tuple[str, ...]

    def init_params(self, key: PRNGKeyArray, sample: Batch, start: Params) -> Params:
        return start

    def compute_loss(self, params: Params, key: PRNGKeyArray, batch: Batch) -> tuple[Array, Info]:
        scores = self.apply(params, *batch.streams)
        labels = batch._replace(streams=(scores,)).frame_labels()
        losses = optax.softmax_cross_entropy_with_integer_labels(scores.values, labels.clip(0))
        loss = losses.sum(where=labels >= 0) / jnp.maximum(jnp.sum(labels >= 0), 1)
        return loss, {"cross_entropy": loss}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        outputs = dict(zip(self.input_keys, streams, strict=True))

        def compute_output(node: Node) -> Stream:
            if node.key not in outputs:
                inputs = map(compute_output, node.inputs)
                outputs[node.key] = node.stage.apply(_merge_params(node, params), *inputs)
            return outputs[node.key]

        return compute_output(self.scorer)


def fine_tune(
    context: TrainingContext, scorer: Node, networks: list[Node], coverage: float
) -> dict[str, Params]:
    """Returns the fine-tuned parameters of each of `networks`, by node key.

    Args:
        context: The new clips and their alignment.
        scorer: The node that scores the states.
        networks: The nodes of `scorer.lineage` to update.
        coverage: The fraction of the vocabulary in the new clips. The number of updates grows
            with its square, because a network would otherwise favour the words that it saw last.
    """
    keys = {node.key for node in networks}
    downstream = {n.key: n for n in scorer.lineage if any(m.key in keys for m in n.lineage)}
    inputs = {m.key: m for n in downstream.values() for m in n.inputs if m.key not in downstream}
    batch_count = math.ceil(len(context.clips) / Schedule().clips)
    stage = FineTuning(
        scorer=scorer,
        scorer_key=scorer.key,
        input_keys=tuple(inputs),
        passes=math.ceil(_MAX_UPDATES * coverage**2 / batch_count),
        learning_rate=_LEARNING_RATE,
    )
    start = {
        f"{node.key}-{index}": leaf
        for node in networks
        for index, leaf in enumerate(jax.tree.leaves(node.params))
        if jnp.issubdtype(leaf.dtype, jnp.floating)
    }
    tuned = context.fit(stage, *inputs.values(), labels=context.labels, start=start).params
    return {node.key: _merge_params(node, tuned) for node in networks}


def _merge_params(node: Node, tuned: Params) -> Params:
    """Returns `node.params`, with each leaf that `tuned` has as "KEY-INDEX" replaced."""
    leaves, structure = jax.tree.flatten(node.params)
    return jax.tree.unflatten(
        structure,
        (tuned.get(f"{node.key}-{index}", jnp.asarray(leaf)) for index, leaf in enumerate(leaves)),
    )
