"""A source-filter synthesiser: a pulse train through three formants, plus band-pass noise."""

import numpy as np
from jaxtyping import Float, Float32

SAMPLE_RATE = 16_000
FRAME_RATE = 100

_HOP_LENGTH = SAMPLE_RATE // FRAME_RATE
_BACKGROUND_NOISE_STD = 0.004


def synthesize_audio(
    trajectory: Float[np.ndarray, "frames parameters"],
    rng: np.random.Generator,
    *,
    pitch_level: float,
) -> Float32[np.ndarray, " samples"]:
    """Synthesises a waveform at `SAMPLE_RATE`.

    Args:
        trajectory: The fields of `Acoustics`, sampled at `FRAME_RATE`.
        rng: The source of the noise, and of the utterance's pitch, formant scale and gain.
        pitch_level: From 0 for a low voice to 1 for a high one. It also scales the formants.
    """
    f1, f2, f3, voicing, frication, frication_frequency = trajectory.astype(np.float32).T[..., None]
    formant_scale = (0.92 + 0.2 * pitch_level) * rng.uniform(0.98, 1.02)
    frequencies = (
        np.fft.rfftfreq(2 * _HOP_LENGTH, 1 / SAMPLE_RATE).astype(np.float32) / formant_scale
    )

    def resonate(center: np.ndarray, bandwidth: float) -> np.ndarray:
        return 1 / (1 + np.square((frequencies - center) / bandwidth))

    sample_count = (len(trajectory) + 1) * _HOP_LENGTH
    f0 = (100 + 120 * pitch_level) * rng.uniform(0.9, 1.1) * np.linspace(1.1, 0.9, sample_count)
    pulses = np.diff(np.floor(np.cumsum(f0 / SAMPLE_RATE)), prepend=0).astype(np.float32)
    turbulence, background = rng.standard_normal((2, sample_count), np.float32)
    envelope = resonate(f1, 80) + 0.6 * resonate(f2, 110) + 0.3 * resonate(f3, 150)
    spectra = 5 * voicing * envelope * _stft(pulses)
    spectra += 0.3 * frication * resonate(frication_frequency, 600) * _stft(turbulence)
    half_windows = np.fft.irfft(spectra).reshape(-1, 2, _HOP_LENGTH)
    samples = (half_windows[:-1, 1] + half_windows[1:, 0]).ravel() * rng.uniform(0.6, 1.2)
    return samples + _BACKGROUND_NOISE_STD * background[: len(samples)]


def _stft(samples: Float32[np.ndarray, " samples"]) -> np.ndarray:
    """Returns the STFT with Hann windows at 50% overlap, which overlap-add inverts exactly."""
    windows = np.lib.stride_tricks.sliding_window_view(samples, 2 * _HOP_LENGTH)[::_HOP_LENGTH]
    return np.fft.rfft(windows * np.hanning(2 * _HOP_LENGTH + 1)[:-1].astype(np.float32))
