"""Mel-frequency cepstral coefficients (MFCCs) at 100 Hz, from audio or from an HTK file."""

import functools
import os
import threading
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32

from dbm_jax import storage
from dbm_jax.errors import InputError
from dbm_jax.formats import htk
from dbm_jax.media import cache, files
from dbm_jax.media.audio import SAMPLE_RATE, read_audio
from dbm_jax.media.intervals import WHOLE, Interval

MFCC_RATE = 100
MFCC_COUNT = 13

MFCC_VERSION = 2
"""Part of the cache key. Increment it whenever the same file gives different coefficients."""

_HOP_LENGTH, _WINDOW_LENGTH, _FFT_SIZE, _MEL_COUNT = SAMPLE_RATE // MFCC_RATE, 400, 512, 26
_PREEMPHASIS = np.float32(0.97)
_BLOCK_SIZE = 4096  # Frames transformed at once, which bounds the memory for long audio.

_HTK_MFCC, _HTK_ENERGY, _HTK_NO_ENERGY, _HTK_C0 = 6, 0o100, 0o200, 0o20000
_HTK_DELTA_FLAGS = 0o400, 0o1000, 0o100000

_recording_locks: dict[Path, threading.Lock] = {}


def compute_mfcc(samples: Float[np.ndarray, " samples"]) -> Float32[np.ndarray, "time 13"]:
    """Computes the MFCCs c0 to c12 of 16 kHz audio.

    As in HTK, it uses a pre-emphasis of 0.97, a 25 ms Hamming window and 26 mel bands. It applies
    no mean normalisation. `librosa.feature.mfcc` gives the same values, but rebuilds the filterbank
    on every call, and compiles numba kernels on the first.

    Returns:
        At least one frame. Frame t is centred on (t + 0.5) / 100 seconds.
    """
    import scipy.fft

    window, filterbank = _get_window_and_filterbank()
    frame_count = max(1, round(len(samples) / _HOP_LENGTH))
    margin = (_FFT_SIZE - _HOP_LENGTH) // 2
    padded = np.pad(np.asarray(samples, np.float32), (margin + 1, _FFT_SIZE))
    emphasized = padded[1:] - _PREEMPHASIS * padded[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(emphasized, _FFT_SIZE)[::_HOP_LENGTH]
    blocks = []
    for block in np.split(frames[:frame_count], range(_BLOCK_SIZE, frame_count, _BLOCK_SIZE)):
        power = np.abs(scipy.fft.rfft(block * window)) ** 2
        log_mel = 10 * np.log10(np.einsum("tf,bf->tb", power, filterbank) + np.float32(1e-8))
        blocks.append(scipy.fft.dct(log_mel, norm="ortho")[:, :MFCC_COUNT])
    return np.concatenate(blocks)


def get_mfcc_origin(path: str | os.PathLike) -> str:
    """Returns "htk" if `path` stores MFCCs, or "sound" if they are computed. Scales differ."""
    return "htk" if Path(path).suffix.lower() in htk.SUFFIXES else "sound"


def read_mfcc(path: str | os.PathLike) -> Float32[np.ndarray, "time 13"] | None:
    """Reads the MFCCs of a video, an audio file or an HTK file.

    Returns:
        The coefficients at 100 Hz, or None if the clip has no audio.

    Raises:
        InputError: The file is unreadable or too long.
    """
    if get_mfcc_origin(path) == "htk":
        return _read_htk(storage.expand_path(path))
    samples = read_audio(path)
    return None if samples is None else compute_mfcc(samples)


def cached_mfcc(
    path: str | os.PathLike, interval: Interval = WHOLE
) -> Float32[np.ndarray, "time 13"] | None:
    """Returns `interval` of the result of `read_mfcc`, through the disk cache.

    A recording is decoded once for all of its segments.
    """
    if interval != WHOLE:
        return _load_segment(storage.expand_path(path), interval)

    def read_or_empty() -> np.ndarray:
        mfcc = read_mfcc(path)
        return np.empty((0, MFCC_COUNT), np.float32) if mfcc is None else mfcc

    mfcc = cache.get_or_compute_array(path, f"mfcc {MFCC_VERSION}", read_or_empty)
    return mfcc if len(mfcc) else None


def _load_segment(path: Path, interval: Interval) -> Float32[np.ndarray, "time 13"] | None:
    with _recording_locks.setdefault(path, threading.Lock()):
        mfcc = _load_recording(path, files.get_version(path))
    if mfcc is None:
        return None
    start, end = interval.clamp_to(len(mfcc) / MFCC_RATE, path)
    return mfcc[int(start * MFCC_RATE + 0.5) : int(end * MFCC_RATE + 0.5)].copy()


@functools.lru_cache(4)
def _load_recording(path: Path, version: int) -> Float32[np.ndarray, "time 13"] | None:
    return cached_mfcc(path)


@functools.cache
def _get_window_and_filterbank() -> tuple[np.ndarray, np.ndarray]:
    """Returns the periodic Hamming window, padded to the FFT size, and the mel filterbank."""
    import librosa.filters

    window = np.pad(np.hamming(_WINDOW_LENGTH + 1)[:-1], (_FFT_SIZE - _WINDOW_LENGTH) // 2)
    filterbank = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=_FFT_SIZE, n_mels=_MEL_COUNT, htk=True)
    return window.astype(np.float32), filterbank


def _read_htk(path: Path) -> Float32[np.ndarray, "time 13"]:
    """Reads the static coefficients at 100 Hz, and moves c0 or the energy from last to first."""
    files.check_regular_file(path)
    try:
        values, period, parameter_kind = htk.decode(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    frame_count, dimension = values.shape
    if parameter_kind & htk.BASE_KIND != _HTK_MFCC or parameter_kind & _HTK_NO_ENERGY:
        raise InputError(f"{path}: not an uncompressed HTK MFCC file")
    energy_count = bool(parameter_kind & _HTK_ENERGY) + bool(parameter_kind & _HTK_C0)
    order_count = 1 + sum(bool(parameter_kind & flag) for flag in _HTK_DELTA_FLAGS)
    if not energy_count or dimension != order_count * (MFCC_COUNT - 1 + energy_count):
        raise InputError(
            f"{path}: expected 12 cepstra with c0 or the energy, got {dimension} values per frame"
        )
    files.check_duration(path, frame_count * period)
    statics = np.roll(values[:, :MFCC_COUNT], 1, axis=1)
    if not np.isfinite(statics).all():
        raise InputError(f"{path}: contains values that are not finite")
    input_times = (np.arange(frame_count) + 0.5) * period
    output_times = (np.arange(max(1, round(frame_count * period * MFCC_RATE))) + 0.5) / MFCC_RATE
    columns = [np.interp(output_times, input_times, column) for column in statics.T]
    return np.stack(columns, axis=1, dtype=np.float32)
