"""The base class for a user's flax network."""

import abc
import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.batch import Batch, Stream
from dbm_jax.optimization import GradientLearner, Scalar
from dbm_jax.stage import Info, Params


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlaxNetwork(GradientLearner[Batch]):
    """A stage that trains a flax module on whole clips. A subclass supplies the module and a loss.

    The module maps the first stream's values, `[B, T, ...]` with padding set to zero, to one output
    for each frame. Any further streams are auxiliary targets, which only the loss receives.
    """

    @abc.abstractmethod
    def build_module(self, training: bool) -> nn.Module:
        """Returns the flax module. When `training`, it may draw from the "dropout" RNG stream."""

    @abc.abstractmethod
    def compute_output_loss(self, outputs: Float[Array, "B T ..."], batch: Batch) -> Scalar:
        """Returns the loss of the module's `outputs` on `batch`, excluding padded frames."""

    def init_params(self, key: PRNGKeyArray, sample: Batch, start: Params) -> Params:
        return start or dict(self.build_module(False).init(key, _zero_padding(sample.streams[0])))

    def compute_loss(self, params: Params, key: PRNGKeyArray, batch: Batch) -> tuple[Scalar, Info]:
        inputs = _zero_padding(batch.streams[0])
        outputs = self.build_module(True).apply(params, inputs, rngs={"dropout": key})
        loss = self.compute_output_loss(jnp.asarray(outputs), batch)
        return loss, {"loss": loss}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        outputs = self.build_module(False).apply(params, _zero_padding(streams[0]))
        return streams[0].holding(jnp.asarray(outputs))


def _zero_padding(stream: Stream) -> Array:
    mask = jnp.expand_dims(stream.mask, range(2, stream.values.ndim))
    return jnp.where(mask, stream.values, 0)
