"""Deep bottleneck features from a stacked denoising autoencoder (Gehring et al. 2013).

The autoencoders are pretrained layer by layer. A narrow bottleneck and one more wide layer are
added above their encoders, and the network is fine-tuned to classify HMM states. The activations
of the bottleneck are the features.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.batch import Stream
from dbm_jax.networks.frame_classifier import (
    HIDDEN_DROPOUT_DIVISOR,
    FrameClassifier,
    centered_sigmoid,
)
from dbm_jax.optimization import FrameLearner, Frames, Scalar, TrainState, apply_dropout
from dbm_jax.precision import cast_matrices, matmul
from dbm_jax.stage import Info, Params


def _apply_encoder(params: Params, values: Float[Array, "... D"]) -> Float[Array, "... units"]:
    """Applies a dense sigmoid layer, and subtracts 1/2 to centre the input of the next layer."""
    return nn.sigmoid(matmul(values, params["kernel"]) + params["bias"]) - 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class DenoisingAutoencoder(FrameLearner):
    """A one-layer denoising autoencoder with tied weights. Its output is the hidden code.

    Attributes:
        units: The number of hidden units.
        gaussian: Whether the input is real-valued, with a squared-error loss. Otherwise it is
            the output of another autoencoder, with a cross-entropy loss.
        corruption: The probability that an input value is masked in training.
    """

    units: int
    gaussian: bool = False
    corruption: float = 0.2

    def init_params(self, key: PRNGKeyArray, sample: Frames, start: Params) -> Params:
        (values,) = sample.streams
        encoder = nn.Dense(self.units).init(key, values)["params"]
        return {"encoder": encoder, "decoder_bias": jnp.zeros_like(values[0])}

    def compute_loss(self, params: Params, key: PRNGKeyArray, batch: Frames) -> tuple[Scalar, Info]:
        (values,), params = batch.streams, cast_matrices(params, self.products)
        code = _apply_encoder(params["encoder"], apply_dropout(key, values, self.corruption))
        decoded = matmul(code, params["encoder"]["kernel"].T) + params["decoder_bias"]
        if self.gaussian:
            error = optax.l2_loss(decoded, values).mean()
        else:
            error = optax.sigmoid_binary_cross_entropy(decoded, values + 0.5).mean()
        return error * values.shape[1], {"reconstruction_error": error}

    def finish(self, state: TrainState) -> Params:
        return state.params["encoder"]

    def apply(self, params: Params, *streams: Stream) -> Stream:
        return streams[0].holding(_apply_encoder(params, streams[0].values))


class _BottleneckModule(nn.Module):
    """The pretrained encoders, a linear bottleneck, and a sigmoid layer."""

    initial_encoders: Params
    bottleneck_size: int
    top_size: int

    @nn.compact
    def __call__(self, values: Float[Array, "... D"], *, dropout: float) -> tuple[Array, Array]:
        encoders = self.param("encoders", lambda _: self.initial_encoders)
        for depth in range(len(encoders)):
            rate = dropout / HIDDEN_DROPOUT_DIVISOR if depth else dropout
            values = nn.Dropout(rate, deterministic=not dropout)(values)
            values = _apply_encoder(encoders[str(depth)], values)
        features = nn.Dense(self.bottleneck_size, name="bottleneck")(values)
        return features, centered_sigmoid(nn.Dense(self.top_size, name="top")(features))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bottleneck(FrameClassifier):
    """Fine-tunes stacked autoencoders to classify states. Its output is the bottleneck layer.

    `start["encoders"]` holds the autoencoders' parameters under the keys "0", "1" and so on.

    Attributes:
        units: The width of the bottleneck.
        top: The width of the sigmoid layer above the bottleneck.
    """

    units: int = 42
    top: int = 256

    def build_module(self, params: Params) -> nn.Module:
        return _BottleneckModule(params["encoders"], self.units, self.top)
