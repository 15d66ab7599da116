"""Late fusion: stages that combine several models' scores of the same HMM states."""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp

from dbm_jax.batch import Stream
from dbm_jax.stage import Params, Stage

_AUDIO_TEMPERATURE = 4.0
"""The softmax temperature that turns the overconfident audio scores into state posteriors."""
_AGREEMENT_FLOOR = 0.26
"""Added to each frame's agreement before the logarithm, as a multiple of chance."""
_LOW_AGREEMENT = 1.3
"""The agreement at or below which the audio has its minimum weight, as a multiple of chance."""
_FULL_WEIGHT_RATIO = 0.434
"""The audio has weight one where its log-agreement is at most this fraction of the low one's."""


@dataclasses.dataclass(frozen=True)
class WeightedSum(Stage):
    """A product of experts: the sum of the input log-scores, at the first input's frame rate.

    Attributes:
        weights: The fixed weight of each input stream.
    """

    weights: tuple[float, ...]

    def apply(self, params: Params, *streams: Stream) -> Stream:
        first = streams[0]
        pairs = zip(self.weights, streams, strict=True)
        terms = (weight * stream.resample_like(first).values for weight, stream in pairs)
        return first.holding(sum(terms, jnp.zeros(())))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AudioVisualFusion(Stage):
    """Adds audio scores to video scores, with a weight per clip that grows with their agreement.

    Agreement is the log-probability that the two streams' posteriors select the same speech state,
    averaged over speech frames. Unlike a signal-to-noise ratio, it is low for a loud competing
    speaker.

    Attributes:
        silence_state_count: The number of leading states that model silence.
        video_scale: The factor that converts video scores to the scale of log-posteriors.
        state_count: The inverse of chance agreement, or zero for the number of scored states.
        min_audio_weight: The weight of audio that agrees no better than chance.
    """

    version: ClassVar[int] = 2
    silence_state_count: int
    video_scale: float
    state_count: int = 0
    min_audio_weight: float = 0.02

    def apply(self, params: Params, *streams: Stream) -> Stream:
        video, audio = streams
        video_scores = self.video_scale * video.values
        audio_scores = audio.resample_like(video).values
        speech_states = slice(self.silence_state_count, None)
        video_posteriors = jax.nn.softmax(video_scores)[..., speech_states] * video.mask[..., None]
        audio_posteriors = jax.nn.softmax(audio_scores / _AUDIO_TEMPERATURE)[..., speech_states]
        speech_probability = video_posteriors.sum(axis=-1) + 1e-9
        agreement = jnp.sum(video_posteriors * audio_posteriors, axis=-1) / speech_probability
        chance = 1 / (self.state_count or video_scores.shape[-1])
        log_agreement = jnp.log(agreement + _AGREEMENT_FLOOR * chance)
        mean_log_agreement = jnp.average(log_agreement, axis=1, weights=speech_probability)
        ratio = mean_log_agreement / math.log(_LOW_AGREEMENT * chance)
        exponent = jnp.clip((ratio - _FULL_WEIGHT_RATIO) / (1 - _FULL_WEIGHT_RATIO), 0, 1)
        audio_weight = self.min_audio_weight**exponent
        return video.holding(video_scores + audio_weight[:, None, None] * audio_scores)
