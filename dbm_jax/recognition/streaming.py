"""Streaming recognition of a camera or a long recording, in bounded memory."""

import dataclasses
import math
from typing import Protocol

import numpy as np
from jaxtyping import UInt8

from dbm_jax import media
from dbm_jax.pipeline import Clip
from dbm_jax.recognition import endpointing, inputs
from dbm_jax.recognition.decoding import Search
from dbm_jax.recognition.transcript import Transcript

LIVE_TIMEOUT_SECONDS = 0.3
"""The default silence after which a complete sentence has ended."""
_DECODE_INTERVAL_SECONDS = 0.08


class UtteranceRecognizer(Protocol):
    """The part of `Recognizer` that a stream uses."""

    @property
    def search(self) -> Search: ...

    def recognize_utterance(self, clip: Clip, *, strictness: float | None = None) -> Transcript: ...


class CropStream:
    """Converts mouth crops to one transcript for each utterance, including rejected ones.

    Times are relative to the first crop. A stream is not thread-safe.

    Args:
        recognizer: The model.
        strictness: As in `Recognizer.transcribe`. The attribute may be changed at any time.
        timeout: The seconds of silence after which a complete sentence has ended. A larger value
            gives the search more context, at the cost of latency.
        streams: The audio and features of the whole recording, if the model requires them.
    """

    def __init__(
        self,
        recognizer: UtteranceRecognizer,
        *,
        strictness: float | None = None,
        timeout: float = LIVE_TIMEOUT_SECONDS,
        streams: Clip | None = None,
    ) -> None:
        self.recognizer, self.strictness = recognizer, strictness
        self._model = model = recognizer.search.model
        self._timeout, self._streams, self._fps = timeout, streams or {}, model.roi.fps
        self._endpointer = endpointing.DecoderEndpointer(recognizer.search, self._get_clip)
        self._buffer = media.CropChunk.from_frames([], model.roi)
        self._buffer_start = self._frame_count = self._decoded_frame_count = 0
        self._previous_stop = 0  # The frame after the words of the previous utterance.

    def push(self, chunk: media.CropChunk) -> list[Transcript]:
        """Adds crops, and returns the transcripts of the utterances that they end."""
        transcripts = []
        step = round(self._model.durations.max_buffer_seconds / 2 * self._fps)
        for start in range(0, len(chunk.crops), step):
            pairs = zip(self._buffer, (array[start : start + step] for array in chunk), strict=True)
            self._buffer = media.CropChunk._make(map(np.concatenate, pairs))
            transcripts += self.advance(min(step, len(chunk.crops) - start))
        return transcripts

    def advance(self, frame_count: int) -> list[Transcript]:
        """Like `push` for a model without video: adds `frame_count` frames at `roi.fps`."""
        self._frame_count += frame_count
        if self._frame_count - self._decoded_frame_count < _DECODE_INTERVAL_SECONDS * self._fps:
            return []
        return self._decode_buffer(self._timeout)

    def flush(self) -> list[Transcript]:
        """Ends the stream, and returns the transcripts of the utterances still in progress."""
        return self._decode_buffer(timeout=None)

    def _decode_buffer(self, timeout: float | None) -> list[Transcript]:
        self._decoded_frame_count = self._frame_count
        segments = self._endpointer.detect_segments(self._frame_count, timeout)
        transcripts = [self._recognize_segment(segment) for segment in segments]
        drop_count = max(self._endpointer.first_required_frame - self._buffer_start, 0)
        self._buffer = media.CropChunk._make(array[drop_count:] for array in self._buffer)
        self._buffer_start += drop_count
        return transcripts

    def _recognize_segment(self, segment: endpointing.Segment) -> Transcript:
        """Recognizes a segment with the median silence around it, excluding adjacent words."""
        durations, fps = self._model.durations, self._fps
        start = segment.start - round(durations.leading_silence * fps)
        start = max(start, self._previous_stop, self._buffer_start)
        stop = min(segment.stop + round(durations.trailing_silence * fps), segment.limit)
        stop = max(stop, start + 1)
        transcript = self.recognizer.recognize_utterance(
            self._get_clip(start, stop), strictness=self.strictness
        ).shift_times(start / fps)
        if transcript.words:
            self._previous_stop = min(math.ceil(transcript.words[-1].end * fps), stop)
            return transcript
        self._previous_stop = segment.stop
        span = segment.start / fps, segment.stop / fps
        return dataclasses.replace(transcript, rejected_span=span)

    def _get_clip(self, start: int, stop: int) -> Clip:
        rows = slice(start - self._buffer_start, stop - self._buffer_start)
        crops, face_detected = (array[rows] for array in self._buffer)
        times = start / self._fps, (stop - start) / self._fps
        streams = inputs.slice_streams(self._model.scorer, self._streams, *times)
        return {"video": crops, "face_detected": face_detected, **streams}


class FrameStream:
    """A `CropStream` that takes whole camera frames. `Recognizer.stream` creates one."""

    def __init__(self, recognizer: UtteranceRecognizer, *, strictness: float | None = None) -> None:
        self._cropper = media.LiveCropper(recognizer.search.model.roi)
        self._crop_stream = CropStream(recognizer, strictness=strictness)

    def push(
        self, picture: UInt8[np.ndarray, "height width *rgb"], time: float
    ) -> list[Transcript]:
        """Adds a frame, and returns the transcripts of the utterances that it ends.

        Args:
            picture: A grey or RGB frame.
            time: Its timestamp in seconds.

        Returns:
            Transcripts with times relative to the first frame. A rejected one has a `reason`.
        """
        return self._crop_stream.push(self._cropper.push(picture, time))

    def flush(self) -> list[Transcript]:
        """Ends the stream, and returns the transcripts of the utterances still in progress."""
        return self._crop_stream.push(self._cropper.flush()) + self._crop_stream.flush()
