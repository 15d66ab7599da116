"""Frame-level classification of HMM states, to train a network whose hidden layer is a feature."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.batch import Batch, Stream, map_frames
from dbm_jax.optimization import FrameLearner, Frames, Scalar, TrainState, compute_masked_mse
from dbm_jax.precision import cast_matrices
from dbm_jax.stage import Info, Params, Schedule, Stage

HIDDEN_DROPOUT_DIVISOR = 5
"""The ratio of the dropout rate of a network's input to that of its hidden layers."""

_KEPT_FRACTION = 0.625
"""The fraction of each epoch's frames that is trained on. The skipped ones are mostly silence."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrameClassifier(FrameLearner):
    """Trains a network by cross-entropy on aligned HMM states. Its output is the features.

    A subclass defines `build_module`. This class adds a linear head, stored as "classifier".

    Attributes:
        input_count: The number of input streams. Any further streams are auxiliary targets.
        class_count: The number of HMM states.
        dropout: The dropout rate of the input.
        smoothing: The weight of label smoothing.
        teaching: The weight of the auxiliary loss: the squared error of the predicted targets.
    """

    input_count: ClassVar[int] = 1
    class_count: int
    dropout: float = 0.5
    smoothing: float = 0.1
    teaching: float = 4.0

    @abc.abstractmethod
    def build_module(self, params: Params) -> nn.Module:
        """Returns a module from `(*inputs, dropout)` to `(features, top-layer activations)`.

        Args:
            params: The pretrained parameters from which the module initialises its own.
        """

    @property
    def schedule(self) -> Schedule:
        schedule = super().schedule
        return schedule._replace(updates=round(schedule.updates / _KEPT_FRACTION))

    def select_frames(self, key: PRNGKeyArray, batch: Batch) -> Frames:
        """Subsamples each row's frames, preferring those of rare states."""
        frames = super().select_frames(key, batch)
        assert frames.labels is not None
        counts = jax.nn.one_hot(frames.labels, self.class_count).sum((0, 1))
        noise = jax.random.uniform(key, frames.labels.shape)
        priority = jnp.where(frames.labels < 0, 0, noise / counts[frames.labels])
        indices = jnp.sort(jnp.argsort(-priority)[:, : round(_KEPT_FRACTION * priority.shape[1])])
        return jax.tree.map(lambda x: jax.vmap(lambda row, i: row[i])(x, indices), frames)

    def init_params(self, key: PRNGKeyArray, sample: Frames, start: Params) -> Params:
        inputs, targets = self._split_streams(sample.streams)
        trunk_key, head_key = jax.random.split(key)
        module = self.build_module(start)
        (_, top), variables = module.init_with_output(trunk_key, *inputs, dropout=0.0)
        output_count = self.class_count + sum(target.shape[1] for target in targets)
        head = nn.Dense(output_count, kernel_init=nn.initializers.zeros).init(head_key, top)
        return {"trunk": flax.core.unfreeze(variables["params"]), "head": head["params"]}

    def init_buffers(self, key: PRNGKeyArray, params: Params) -> Params:
        return {"counts": jnp.ones(self.class_count)}

    def train_step(
        self, key: PRNGKeyArray, state: TrainState, batch: Frames
    ) -> tuple[TrainState, Info]:
        assert batch.labels is not None
        counts = state.buffers["counts"] + jax.nn.one_hot(batch.labels, self.class_count).sum(0)
        return super().train_step(key, state._replace(buffers={"counts": counts}), batch)

    def compute_loss(self, params: Params, key: PRNGKeyArray, batch: Frames) -> tuple[Scalar, Info]:
        return self._compute_loss_with_dropout(params, key, batch, self.dropout)

    def compute_validation_loss(self, params: Params, key: PRNGKeyArray, batch: Frames) -> Scalar:
        return self._compute_loss_with_dropout(params, key, batch, 0.0)[1]["cross_entropy"]

    def finish(self, state: TrainState) -> Params:
        return state.params["trunk"] | {"classifier": state.params["head"] | state.buffers}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        def compute_features(inputs: Sequence[Array], frame_indices: Array) -> Array:
            return self._apply_trunk(params, inputs, dropout=0.0)[0]

        inputs = [stream.values for stream in streams]
        return streams[0].holding(map_frames(compute_features, inputs, streams[0].mask))

    def _compute_loss_with_dropout(
        self, params: Params, key: PRNGKeyArray, frames: Frames, dropout: float
    ) -> tuple[Array, Info]:
        assert frames.labels is not None
        inputs, targets = self._split_streams(frames.streams)
        trunk = cast_matrices(params["trunk"], self.products)
        _, top = self._apply_trunk(trunk, inputs, dropout=dropout, rngs={"dropout": key})
        outputs = _apply_head(params["head"], top)
        logits, predictions = jnp.split(outputs, [self.class_count], axis=1)
        labels = optax.smooth_labels(
            jax.nn.one_hot(frames.labels, self.class_count), self.smoothing
        )
        loss = jnp.mean(optax.softmax_cross_entropy(logits, labels) * (frames.labels >= 0))
        metrics = {"cross_entropy": loss, "accuracy": jnp.mean(logits.argmax(1) == frames.labels)}
        if targets:
            metrics["squared_error"] = compute_masked_mse(predictions, jnp.concatenate(targets, 1))
            loss += self.teaching * metrics["squared_error"]
        return loss, metrics

    def _apply_trunk(self, params: Params, inputs: Sequence[Array], **options: Any) -> Any:
        return self.build_module(params).apply({"params": params}, *inputs, **options)

    def _split_streams(self, streams: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
        return streams[: self.input_count], streams[self.input_count :]


@dataclasses.dataclass(frozen=True)
class StateScores(Stage):
    """Computes the scaled log-likelihoods of a hybrid HMM: `log p(state | x) - log p(state)`.

    Its input is the top-layer logits of a `FrameClassifier`, and its parameters are that stage's
    "classifier". The prior is the frequency of each state in the frames that it trained on.
    """

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (logits,), counts = streams, params["counts"]
        outputs = _apply_head(params, centered_sigmoid(logits.values))
        log_posteriors = nn.log_softmax(outputs[..., : len(counts)])
        return logits.holding(log_posteriors - jnp.log(counts / counts.sum()))


def _apply_head(params: Params, activations: Array) -> Array:
    return activations @ params["kernel"] + params["bias"]


def centered_sigmoid(values: Float[Array, "... D"]) -> Float[Array, "... D"]:
    """Returns `4 (sigmoid(x) - 1/2)`, whose value 0 and slope 1 at zero suit an untrained head."""
    return (nn.sigmoid(values) - 0.5) / 0.25
