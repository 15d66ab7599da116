"""Tracks the mouth in live camera frames and segments utterances."""

import collections
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dbm_jax import media
from dbm_jax.recognition.endpointing import MotionEndpointer
from dbm_jax.recognition.streaming import CropStream
from dbm_jax.talk.frame_quality import assess_frame
from dbm_jax.talk.messages import CameraFrame, SetCapture
from dbm_jax.talk.recording_quality import is_articulated

if TYPE_CHECKING:
    from dbm_jax import Recognizer, Transcript

_MAX_UTTERANCE_SECONDS = 10.0
_TIMED_CAPTURE_SECONDS = 5.0
_BUFFER_SECONDS = _MAX_UTTERANCE_SECONDS + 3.0
_MARGIN_SECONDS = 0.4  # Added on each side of the detected motion.
_PREROLL_SECONDS = 0.3  # Speech may start before the key is pressed.
_MIN_HOLD_SECONDS = 0.35  # A shorter press switches to "endpoint" mode.
_STREAM_TIMEOUT_SECONDS = 3.0  # A longer gap between frames resets the capture.
_MAX_FRAME_GAP_SECONDS = 0.5  # A longer gap inside an utterance may lose a syllable.
_MAX_BUFFERED_FRAMES = round(_BUFFER_SECONDS * 40)  # The page sends at most 40 fps.
_MIN_FACE_FRACTION = 0.8


class CapturedUtterance(NamedTuple):
    """One segmented utterance.

    Attributes:
        phrase: The label to save it under, or None if it is to be recognized.
        frames: Its camera frames.
        chunk: Its mouth crops, at the ROI's frame rate.
        transcript: The recognition result, if segmentation already produced one.
    """

    phrase: str | None
    frames: list[CameraFrame]
    chunk: media.CropChunk
    transcript: Transcript | None = None

    @property
    def quality_error(self) -> str:
        """The page's explanation of why the utterance is unusable for training, or empty."""
        times = [frame.time for frame in self.frames]
        if len(times) < 2 or np.diff(times).max() > _MAX_FRAME_GAP_SECONDS:
            return "The picture froze for a moment."
        if times[-1] - times[0] > _MAX_UTTERANCE_SECONDS:
            return f"The lips did not stop moving within {_MAX_UTTERANCE_SECONDS:.0f} seconds."
        if not self.chunk.seen.size or self.chunk.seen.mean() < _MIN_FACE_FRACTION:
            return "The face was out of sight."
        if self.phrase and not is_articulated(self.chunk.crops):
            return "The lips hardly moved."
        return ""


class UtteranceCapture:
    """Segments utterances from a ring buffer of recent frames. Indices count mouth crops."""

    def __init__(self) -> None:
        self._request, self._crop_count = SetCapture("off"), 0
        self._stream: CropStream | None = None
        self._reset(media.Roi(), start_time=0.0)

    def set_request(self, request: SetCapture) -> None:
        """Sets the capture mode and label, and discards any utterance in progress."""
        self._request, self._request_index, self._stream = request, self._crop_count, None
        self._endpointer.reset()

    def release_hold(self) -> CapturedUtterance | None:
        """Ends a "hold" capture. After a short press, switches to "endpoint" mode instead."""
        if self._request.mode != "hold":
            return None
        if self._elapsed_seconds < _MIN_HOLD_SECONDS:
            self._request = SetCapture("endpoint", self._request.phrase)
            return None
        start = self._request_index - self._count_crops(_PREROLL_SECONDS)
        return self._finish_request(start, self._crop_count)

    def push_frame(
        self, frame: CameraFrame, roi: media.Roi, recognizer: Recognizer | None, strictness: float
    ) -> list[CapturedUtterance]:
        """Buffers `frame`, and returns the utterances that it completes.

        Args:
            frame: The next camera frame.
            roi: The mouth crop's settings. A change resets the capture.
            recognizer: The model that segments and decodes in "continuous" mode.
            strictness: The rejection strictness in "continuous" mode.
        """
        if roi != self._roi or not self._is_contiguous(frame):
            self._reset(roi, frame.time)
        self._frames.append(frame)
        while self._frames[0].time < frame.time - _BUFFER_SECONDS:
            self._frames.popleft()
        chunk = self._cropper.push(frame.pixels, frame.time)
        utterances = []
        for crop, face_detected in zip(*chunk, strict=True):
            self._crops.append((crop, face_detected))
            self._crop_count += 1
            if utterance := self._check_endpoint(self._endpointer.push(crop, face_detected)):
                utterances.append(utterance)
        if self._request.mode == "continuous" and recognizer:
            utterances += self._decode_chunk(chunk, recognizer, strictness)
        return utterances

    def get_frame_status(self) -> dict[str, Any]:
        """Returns the fields of the "frame_status" event for the latest frame."""
        pixels, box = self._frames[-1].pixels, self._cropper.mouth_box
        return {
            "mouth_box": None if box is None else (box / pixels.shape[::-1]).round(4).tolist(),
            "quality": assess_frame(pixels, self._cropper),
            "is_moving": self._endpointer.active_segment is not None,
            "mode": self._request.mode,
            "progress": min(self._elapsed_seconds / _TIMED_CAPTURE_SECONDS, 1),
        }

    @property
    def _elapsed_seconds(self) -> float:
        return (self._crop_count - self._request_index) / self._roi.fps

    def _count_crops(self, seconds: float) -> int:
        return round(seconds * self._roi.fps)

    def _is_contiguous(self, frame: CameraFrame) -> bool:
        """Returns whether `frame` follows the previous frame promptly and has the same size."""
        if not self._frames:
            return False
        previous = self._frames[-1]
        is_prompt = 0 < frame.time - previous.time < _STREAM_TIMEOUT_SECONDS
        return is_prompt and previous.pixels.shape == frame.pixels.shape

    def _reset(self, roi: media.Roi, start_time: float) -> None:
        self._roi, self._start_time = roi, start_time
        self._cropper, self._endpointer = media.LiveCropper(roi), MotionEndpointer(roi.fps)
        self._frames = collections.deque[CameraFrame](maxlen=_MAX_BUFFERED_FRAMES)
        self._crops = collections.deque[tuple[np.ndarray, bool]](
            maxlen=self._count_crops(_BUFFER_SECONDS)
        )
        self._crop_count = self._request_index = 0
        self._stream = None

    def _check_endpoint(self, completed_motion: range | None) -> CapturedUtterance | None:
        """Returns the requested utterance if the latest crop ends it."""
        margin, active_motion = self._count_crops(_MARGIN_SECONDS), self._endpointer.active_segment
        max_length = self._count_crops(_MAX_UTTERANCE_SECONDS)
        match self._request.mode:
            case "timed" if self._elapsed_seconds >= _TIMED_CAPTURE_SECONDS:
                start, stop = self._request_index, self._crop_count
            case "hold" if self._elapsed_seconds >= _MAX_UTTERANCE_SECONDS:
                start, stop = self._request_index, self._crop_count
            case "endpoint" if completed_motion:
                start, stop = completed_motion.start - margin, completed_motion.stop + margin
            case "endpoint" if active_motion and len(active_motion) > max_length:
                start, stop = active_motion.start - margin, active_motion.stop
            case _:
                return None
        return self._finish_request(start, stop)

    def _finish_request(self, start: int, stop: int) -> CapturedUtterance:
        utterance = CapturedUtterance(self._request.phrase, *self._slice_buffers(start, stop))
        self.set_request(SetCapture("off"))
        return utterance

    def _decode_chunk(
        self, chunk: media.CropChunk, recognizer: Recognizer, strictness: float
    ) -> Iterator[CapturedUtterance]:
        """Decodes continuously. A new `recognizer` takes effect only while the lips are still."""
        is_still = self._endpointer.active_segment is None
        if self._stream is None or (self._stream.recognizer is not recognizer and is_still):
            self._stream = CropStream(recognizer)
            self._request_index = self._crop_count - len(chunk.seen)
        self._stream.strictness = strictness
        margin = self._count_crops(_MARGIN_SECONDS)
        for transcript in self._stream.push(chunk):
            start, stop = (self._request_index + self._count_crops(t) for t in transcript.span)
            frames, crops = self._slice_buffers(start - margin, stop + margin)
            yield CapturedUtterance(None, frames, crops, transcript)

    def _slice_buffers(self, start: int, stop: int) -> tuple[list[CameraFrame], media.CropChunk]:
        """Returns the buffered frames and crops between the crop indices `start` and `stop`."""
        offset = self._crop_count - len(self._crops)
        entries = list(self._crops)[max(start - offset, 0) : max(stop - offset, 0)]
        crops = np.array([crop for crop, _ in entries], np.uint8)
        chunk = media.CropChunk(
            crops.reshape(-1, self._roi.height, self._roi.width),
            np.array([face_detected for _, face_detected in entries], bool),
        )
        start_time, end_time = (self._start_time + index / self._roi.fps for index in (start, stop))
        return [frame for frame in self._frames if start_time <= frame.time <= end_time], chunk
