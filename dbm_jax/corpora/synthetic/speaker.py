"""A synthetic speaker: phone durations, coarticulation and speaker-specific variation."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Float32, UInt8

from dbm_jax.corpora.synthetic import appearance, face, voice
from dbm_jax.corpora.synthetic.phones import SILENCE, Phone

_LIP_TIME_CONSTANT = 0.035  # Seconds over which a phone's weight decays by 1/e.
_VOICE_TIME_CONSTANT = 0.008
_LIP_LEAD_SECONDS = 0.03  # The lips move ahead of the audio.
_BETWEEN_SPEAKER_STD = 0.12  # Of a speaker's mean pose for a phone, around the target.
_WITHIN_SPEAKER_STD = 0.10  # Of each realisation, around the speaker's mean.

_RATE_STREAM, _APPEARANCE_STREAM, _PITCH_STREAM, _POSE_STREAM = range(4)


@dataclasses.dataclass(frozen=True)
class Speaker:
    """A synthetic speaker.

    Attributes:
        seed: Determines the appearance, speaking rate, pitch and pose of each phone.
        is_diverse: Whether the appearance is sampled from the wide distribution.
        zoom: Scales the face within the frame.
    """

    seed: tuple[int, ...]
    is_diverse: bool = False
    zoom: float = 1.0

    def synthesize(
        self,
        words: Sequence[Sequence[Phone]],
        rng: np.random.Generator,
        *,
        fps: float,
        size: tuple[int, int],
        seconds: float | None = None,
    ) -> tuple[UInt8[np.ndarray, "T H W"], Float32[np.ndarray, " samples"]]:
        """Synthesises one utterance, and returns its video frames and audio samples.

        Args:
            words: The phone targets of each word.
            rng: The source of the variation between utterances.
            fps: The video frame rate.
            size: The height and width of a frame.
            seconds: The clip's duration. By default it depends on `words`.
        """
        duration_scale = self._make_rng(_RATE_STREAM).uniform(0.92, 1.15)
        phones, boundaries = _sample_alignment(words, duration_scale, rng, seconds)
        frame_count = round(boundaries[-1] * fps)
        sample = (
            appearance.sample_diverse_appearance
            if self.is_diverse
            else appearance.sample_appearance
        )
        traits = sample(self._make_rng(_APPEARANCE_STREAM))
        traits = traits._replace(scale=self.zoom * traits.scale)

        targets = np.array([self._compute_mean_pose(phone) for phone in phones])
        targets[[0, -1], 0] += traits.rest_opening
        noise_scales = np.array([[_get_noise_scale(phone)] for phone in phones])
        targets += _WITHIN_SPEAKER_STD * noise_scales * rng.standard_normal(targets.shape)
        dominances = np.array([phone.dominance for phone in phones])
        times = (np.arange(frame_count) + 0.5) / fps + _LIP_LEAD_SECONDS
        poses = _compute_blend_weights(times, boundaries, dominances, _LIP_TIME_CONSTANT) @ targets
        frames = face.render_frames(traits, poses, rng, fps=fps, size=size)

        times = np.arange(round(frame_count / fps * voice.FRAME_RATE) + 1) / voice.FRAME_RATE
        weights = _compute_blend_weights(
            times, boundaries, np.ones(len(phones)), _VOICE_TIME_CONSTANT
        )
        trajectory = weights @ np.array([phone.acoustics for phone in phones])
        pitch_level = self._make_rng(_PITCH_STREAM).uniform()
        return frames, voice.synthesize_audio(trajectory, rng, pitch_level=pitch_level)

    def _make_rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, *key])

    def _compute_mean_pose(self, phone: Phone) -> Float[np.ndarray, " articulators"]:
        """Returns this speaker's pose for `phone`. Phones of one viseme get the same offset."""
        rng = self._make_rng(_POSE_STREAM, *(round(100 * abs(value)) for value in phone.pose))
        offset_std = _BETWEEN_SPEAKER_STD * _get_noise_scale(phone)
        return np.add(phone.pose, offset_std * rng.standard_normal(len(phone.pose)))


def _get_noise_scale(phone: Phone) -> float:
    """Returns the scale of pose noise, which is low in silence so that the mouth stays closed."""
    return 0.3 if phone is SILENCE else 1.0


def _sample_alignment(
    words: Sequence[Sequence[Phone]],
    duration_scale: float,
    rng: np.random.Generator,
    seconds: float | None,
) -> tuple[list[Phone], Float[np.ndarray, " phones+1"]]:
    """Returns the phones between two silences, and their boundaries. A digit lasts about 0.4 s."""
    durations_by_word = []
    for word in words:
        weights = np.array([phone.duration for phone in word]) * rng.uniform(0.8, 1.2, len(word))
        mean_duration = max(0.28 + 0.04 * len(word), 0.09 * len(word)) * duration_scale
        durations_by_word.append(mean_duration * rng.uniform(0.94, 1.08) * weights / weights.sum())
    durations = np.concatenate(durations_by_word)
    silences = rng.uniform(0.25, 0.5, 2)
    if seconds is not None:
        durations *= min(1, 0.8 * seconds / durations.sum())
        silences = silences * (seconds - durations.sum()) / silences.sum()
    phones = [SILENCE, *(phone for word in words for phone in word), SILENCE]
    return phones, np.cumsum([0, silences[0], *durations, silences[1]])


def _compute_blend_weights(
    times: Float[np.ndarray, " T"],
    boundaries: Float[np.ndarray, " phones+1"],
    dominances: Float[np.ndarray, " phones"],
    time_constant: float,
) -> Float[np.ndarray, "T phones"]:
    """Returns `dominance * exp(-distance / time_constant)`, normalised over phones at each time."""
    distances = np.maximum(boundaries[:-1] - times[:, None], times[:, None] - boundaries[1:])
    weights = dominances * np.exp(-np.maximum(distances + time_constant / 2, 0) / time_constant)
    return weights / weights.sum(axis=1, keepdims=True)
