"""Fine-tuning a DBM to classify HMM states, by backpropagation through mean-field inference.

The network of Sui et al. (see `unrolled`) takes the DBM's posterior as a precomputed input. Here
the gradient flows through the sweeps, as in Goodfellow et al. (2013), so the posterior is always
that of the current input. Each minibatch can therefore be augmented independently.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.boltzmann.variational import mean_field
from dbm_jax.networks.frame_classifier import FrameClassifier
from dbm_jax.networks.unrolled import compute_joint_outputs, declare_machine_params
from dbm_jax.optimization import Frames, Scalar, apply_dropout
from dbm_jax.stage import Info, Params

_LOG_SPEED_STD, _LOG_GAIN_STD, _OFFSET_STD = 0.15, 0.15, 0.4
"""The standard deviations of `augment_windows` at a `strength` of one."""


class _MeanFieldModule(nn.Module):
    """Mean-field inference from one stream. Its features are the joint layer's logits."""

    initial_params: Params
    input_layer: str
    sweeps: int

    @nn.compact
    def __call__(self, inputs: Float[Array, "... D"], *, dropout: float) -> tuple[Array, Array]:
        machine = declare_machine_params(self, self.initial_params)
        if dropout:
            inputs = apply_dropout(self.make_rng("dropout"), inputs, dropout)
        means = mean_field(machine, {self.input_layer: inputs}, sweeps=self.sweeps)
        return compute_joint_outputs(machine, means)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeanFieldNetwork(FrameClassifier):
    """Fine-tunes the DBM in `start` to classify states. Its output is the joint layer's logits.

    Attributes:
        input_layer: The visible layer of the input stream.
        sweeps: The number of mean-field sweeps after the initial outward pass.
        window: The number of spliced frames in each input vector.
        disturbance: The `strength` of `augment_windows` in training.
    """

    input_layer: str
    sweeps: int = 0
    window: int = 1
    disturbance: float = 1.0

    def build_module(self, params: Params) -> nn.Module:
        return _MeanFieldModule(params, self.input_layer, self.sweeps)

    def compute_loss(self, params: Params, key: PRNGKeyArray, batch: Frames) -> tuple[Scalar, Info]:
        (inputs, *targets), (augmentation_key, key) = batch.streams, jax.random.split(key)
        windows = inputs.reshape(len(inputs), self.window, -1)
        inputs = augment_windows(augmentation_key, windows, self.disturbance).reshape(inputs.shape)
        return super().compute_loss(params, key, batch._replace(streams=(inputs, *targets)))


def augment_windows(
    key: PRNGKeyArray, windows: Float[Array, "N T D"], strength: float
) -> Float[Array, "N T D"]:
    """Applies a random speed perturbation, gain and feature offset to each window of frames.

    Args:
        key: A PRNG key.
        windows: Features of consecutive frames. Time is rescaled about the central frame, and the
            offset, which simulates another speaker's face, is shared by all frames of a window.
        strength: The factor on the standard deviation of each perturbation.
    """
    window_count, frame_count, feature_count = windows.shape
    speed_key, gain_key, offset_key = jax.random.split(key, 3)
    speed = jnp.exp(strength * _LOG_SPEED_STD * jax.random.normal(speed_key, (window_count, 1)))
    gain = jnp.exp(strength * _LOG_GAIN_STD * jax.random.normal(gain_key, (window_count, 1, 1)))
    offset = (
        strength * _OFFSET_STD * jax.random.normal(offset_key, (window_count, 1, feature_count))
    )
    center, indices = (frame_count - 1) / 2, jnp.arange(frame_count)
    times = jnp.clip(center + speed * (indices - center), 0, frame_count - 1)
    interpolation = jnp.maximum(1 - jnp.abs(times[..., None] - indices), 0)
    return (gain * interpolation) @ windows + offset
