"""Decoding of audio to 16 kHz mono, synchronised with the video."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from jaxtyping import Float32

from dbm_jax import storage
from dbm_jax.errors import InputError
from dbm_jax.media import files
from dbm_jax.media.container import (
    get_header_seconds,
    get_slow_motion_factor,
    is_container,
    is_discontinuity,
    open_container,
    read_segments,
    select_audio_stream,
    select_video_stream,
    to_seconds,
)

type _Waveform = Float32[np.ndarray, " samples"]

SAMPLE_RATE = 16_000
_MAX_JITTER_SAMPLES = SAMPLE_RATE // 50  # Timestamps are rounded, so gaps to 20 ms are ignored.
_INVERTED_CORRELATION = -0.5  # A channel that correlates less with the loudest is inverted.


def read_audio(path: str | os.PathLike) -> Float32[np.ndarray, " samples"] | None:
    """Reads the default audio stream of a video or audio file, as 16 kHz mono.

    In a video, sample 0 coincides with the first frame: earlier audio is trimmed, and a late start
    or a dropout is padded with silence.

    Returns:
        The samples, or None if there is no audio stream. A video's audio that is undecodable, or
        was stretched for slow motion, also gives None, because the video is still usable.

    Raises:
        InputError: The file is unreadable or too long, or is an audio file with no valid samples.
    """
    path = storage.expand_path(path)
    if not is_container(path):
        return None
    with open_container(path) as container:
        audio, video = select_audio_stream(container), select_video_stream(container)
        if audio is None or (video is not None and _is_stretched(container, video, audio)):
            return None
        try:
            return _decode_synchronized(path, container, video, audio)
        except (av.FFmpegError, ValueError) as error:
            if video is None:
                raise InputError(f"{path}: the audio is empty, corrupt or truncated") from error
            return None


def _is_stretched(container: InputContainer, video: av.VideoStream, audio: av.AudioStream) -> bool:
    """Returns whether `audio` was slowed with slow-motion `video`, and not left in real time."""
    factor = get_slow_motion_factor(container, video)
    threshold_seconds = get_header_seconds(container) / math.sqrt(factor)
    return factor > 1 and to_seconds(audio.duration, audio) > threshold_seconds


def _decode_synchronized(
    path: Path, container: InputContainer, video: av.VideoStream | None, audio: av.AudioStream
) -> _Waveform:
    """Decodes `audio`, padding or trimming blocks so that their timestamps match `video`'s."""
    origins = itertools.repeat(None) if video is None else _iter_time_origins(path, video)
    blocks, sample_count = [], 0
    origin, previous_time, is_segment_start = next(origins), None, True
    for time, block in _decode_blocks(container, audio):
        step = 0 if time is None or previous_time is None else time - previous_time
        if is_discontinuity(container, step):
            origin, is_segment_start = next(origins, None), True
        previous_time = time
        if origin is not None and time is not None:
            files.check_duration(path, time - origin)
            gap = round((time - origin) * SAMPLE_RATE) - sample_count
            if abs(gap) > _MAX_JITTER_SAMPLES or is_segment_start:
                block = np.pad(block, (gap, 0)) if gap > 0 else block[-gap:]
        blocks.append(block)
        sample_count += len(block)
        is_segment_start &= not len(block)
        files.check_duration(path, sample_count / SAMPLE_RATE)
    if sample_count == 0:
        raise ValueError("no samples")
    return np.nan_to_num(np.concatenate(blocks), posinf=0, neginf=0)


def _iter_time_origins(path: Path, video: av.VideoStream) -> Iterator[float]:
    """Yields, for each recording concatenated in the file, the timestamp that maps to sample 0."""
    yield to_seconds(video.start_time, video)
    elapsed_seconds = 0.0
    for previous, segment in itertools.pairwise(read_segments(path)):
        elapsed_seconds += previous.end - previous.start
        yield segment.start - elapsed_seconds


def _decode_blocks(
    container: InputContainer, stream: av.AudioStream
) -> Iterator[tuple[float | None, _Waveform]]:
    """Yields (timestamp, mono samples). The format may change between concatenated recordings."""
    groups = itertools.groupby(
        container.decode(stream), lambda frame: (frame.rate, frame.layout.name, frame.format.name)
    )
    for _, input_frames in groups:
        resampler, downmixer = av.AudioResampler("flt", rate=SAMPLE_RATE), _Downmixer()
        for input_frame in itertools.chain(input_frames, [None]):  # None flushes the resampler.
            for frame in resampler.resample(input_frame):
                yield frame.time, downmixer.downmix(frame.to_ndarray().reshape(frame.samples, -1))


class _Downmixer:
    """Averages channels, after inverting those in opposite phase, which would cancel the speech.

    Polarity follows the channels' covariance over all the samples so far.
    """

    def __init__(self) -> None:
        self._covariance = np.zeros(())

    def downmix(self, samples: Float32[np.ndarray, "samples channels"]) -> _Waveform:
        if samples.shape[1] == 1:
            return samples[:, 0]
        centered = np.nan_to_num(samples, posinf=0, neginf=0).astype(np.float64)
        centered -= centered.mean(axis=0)
        self._covariance = self._covariance + centered.T @ centered
        deviations = np.sqrt(np.diag(self._covariance))
        loudest = deviations.argmax()
        threshold = _INVERTED_CORRELATION * deviations * deviations[loudest]
        is_inverted = self._covariance[loudest] < threshold
        return np.where(is_inverted != is_inverted[0], -samples, samples).mean(axis=1)
