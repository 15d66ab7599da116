"""Endpointing: detects where utterances start and end in a stream of frames.

`DecoderEndpointer` uses a model's state scores, since a mouth often moves between utterances.
`MotionEndpointer` uses motion alone, for recording phrases before any model exists.
"""

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from dbm_jax import pipeline
from dbm_jax.engine import bucketing, executor
from dbm_jax.hmm.grammars import Grammar
from dbm_jax.hmm.hypotheses import Hypothesis, Word
from dbm_jax.recognition import inputs
from dbm_jax.recognition.decoding import Search
from dbm_jax.recognition.rejection import compute_activity, compute_motion

_OPEN_GRAMMAR_TIMEOUT_SECONDS = 0.6  # The silence that ends an utterance of an open grammar.
_INCOMPLETE_TIMEOUT_SECONDS = 1.5  # The silence that ends an incomplete sentence.
_LOOKAHEAD_SECONDS = 1.0  # Uniform scores after the last frame, in which a partial word can end.
_MIN_WINDOW_SECONDS = 0.6
_MIN_BUCKET_SECONDS = 6.4  # Scores are padded to at least this duration, to limit recompilation.

_MOTION_WINDOW_SECONDS = 0.2  # The crops from which one motion value is computed.
_NOISE_HISTORY_SECONDS = 8.0  # The motion values from which the noise floor is estimated.
_MIN_STRONG_MOTION_SECONDS = 0.15  # A segment with less strong motion is discarded.
_MOTION_TIMEOUT_SECONDS = 0.55  # The pause that ends a segment. Gaps between words are shorter.
_NOISE_PERCENTILE = 15
_NOISE_FACTOR = 1.3
_WEAK_MOTION, _STRONG_MOTION = 0.02, 0.04  # Thresholds on `compute_motion` after noise removal.
_MIN_PEAK_FRACTION = 0.15  # Motion below this fraction of a segment's peak does not extend it.


class Segment(NamedTuple):
    """The frame indices of an utterance in a stream.

    Attributes:
        start: The first frame of its words.
        stop: The frame after its words.
        limit: The first frame of the next utterance, or the number of frames received so far.
    """

    start: int
    stop: int
    limit: int


class DecoderEndpointer:
    """Detects endpoints by decoding all the frames since the previous utterance.

    Frames are scored in half-overlapping windows as long as a training clip, since some features
    depend on a clip's mean. Each window supplies the scores of its central half.

    Args:
        search: The model's decoders.
        get_clip: Returns the clip of the frames `[start, stop)`. It is never called with a `start`
            below `first_required_frame`.
    """

    def __init__(self, search: Search, get_clip: Callable[[int, int], pipeline.Clip]) -> None:
        model = search.model
        self._search, self._grammar = search, model.grammar
        self._durations, self._fps = model.durations, model.roi.fps
        self._get_clip = get_clip
        self._window = self._to_frames(max(self._durations.median_seconds, _MIN_WINDOW_SECONDS))
        self._start = self._cached_stop = 0  # The range of frames that `_cached_scores` covers.
        self._cached_scores = np.zeros((0, self._search.lexicon.size), np.float32)
        self._score_rate = self._fps  # Replaced when the first window is scored.
        self._source = inputs.get_primary_source(model.scorer)
        # With several inputs, speech may show in only one of them.
        is_single_input = len(list(model.scorer.iter_sources())) == 1
        self._min_motion = model.calibration.min_motion if is_single_input else 0.0

    @property
    def first_required_frame(self) -> int:
        """The index of the oldest frame that the caller must keep."""
        return max(self._start - self._window, 0)

    def detect_segments(self, frame_count: int, timeout: float | None) -> list[Segment]:
        """Returns the utterances that have ended since the previous call.

        Args:
            frame_count: The number of frames received so far.
            timeout: The seconds of silence after which a complete sentence has ended, or None at
                the end of the stream.
        """
        leading_frames = self._to_frames(self._durations.leading_silence)
        if frame_count <= self._start or self._is_motionless(frame_count):
            self._discard_before(frame_count - leading_frames)
            return []
        utterances = self._decode(self._compute_scores(frame_count), is_final=timeout is None)
        starts = [self._start + self._to_frames(words[0].start) for words in utterances]
        is_full = frame_count - self._start > self._to_frames(self._durations.max_buffer_seconds)
        segments: list[Segment] = []
        next_start = frame_count - self._to_frames(self._durations.max_utterance_seconds)
        for words, start, limit in zip(
            utterances, starts, [*starts[1:], frame_count], strict=False
        ):
            stop = self._start + self._to_frames(words[-1].end)
            is_pending = timeout is not None and (
                frame_count - stop < self._to_frames(self._get_timeout(words, timeout))
            )
            if is_pending and (segments or not is_full):
                next_start = min(next_start, start - leading_frames)
                break
            segments.append(Segment(start, min(stop, frame_count), limit))
        self._discard_before(max([next_start, *(segment.stop for segment in segments)]))
        return segments

    def _is_motionless(self, stop: int) -> bool:
        motion = compute_activity(self._get_clip(self._start, stop), self._source)
        return bool(motion.max() < self._min_motion)

    def _get_timeout(self, words: list[Word], min_timeout: float) -> float:
        """Returns the seconds of silence after `words` that end their utterance."""
        if not self._grammar.accepts([word.word for word in words]):
            return max(min_timeout, _INCOMPLETE_TIMEOUT_SECONDS)
        return max(min_timeout, _OPEN_GRAMMAR_TIMEOUT_SECONDS if self._grammar.is_open else 0.0)

    def _decode(self, scores: np.ndarray, *, is_final: bool) -> list[list[Word]]:
        """Returns the words of each utterance that has started, timed from the first score."""
        rate = self._score_rate
        lookahead = 0 if is_final else round(_LOOKAHEAD_SECONDS * rate)
        extended = np.pad(scores, ((0, lookahead), (0, 0)))
        bucket = bucketing.get_clip_bucket(max(len(extended) / rate, _MIN_BUCKET_SECONDS))
        best = self._search.repeating_decoder.decode(pipeline.pad_clips([extended], rate, bucket))
        return _split_utterances(best[0], self._grammar, len(scores) / rate) if best else []

    def _compute_scores(self, stop: int) -> np.ndarray:
        """Returns the scores up to frame `stop`. Those from complete windows are cached."""
        hop = max(self._window // 2, 1)
        while (start := max(self._cached_stop - hop // 2, 0)) + self._window <= stop:
            scores = self._score_window(start, start + self._window, self._cached_stop + hop)
            self._cached_scores = np.concatenate([self._cached_scores, scores])
            self._cached_stop += hop
        if self._cached_stop >= stop:
            return self._cached_scores
        latest = self._score_window(max(stop - self._window, 0), stop, stop)
        return np.concatenate([self._cached_scores, latest])

    def _score_window(self, start: int, stop: int, output_stop: int) -> np.ndarray:
        """Scores the frames `[start, stop)`, and returns `[self._cached_stop, output_stop)`."""
        clip = self._get_clip(start, stop)
        stream = executor.run_clip(self._search.scorer, clip)
        (scores,), self._score_rate = pipeline.unpad_clips(stream), stream.rate
        rows = np.arange(self._to_row(self._cached_stop), self._to_row(output_stop))
        rows = np.minimum(rows - self._to_row(start), len(scores) - 1)
        motion = compute_activity(clip, self._source)
        motion = motion[rows * len(motion) // len(scores)]
        scores = scores[rows] - scores[rows].max(axis=1, keepdims=True)
        # A motionless window is unlike any training clip, so such frames are forced to silence.
        scores[motion < self._min_motion, : self._search.lexicon.silence_state_count] = 1
        return scores

    def _discard_before(self, frame: int) -> None:
        if frame > self._start:
            row_count = self._to_row(frame) - self._to_row(self._start)
            self._cached_scores = self._cached_scores[row_count:]
            self._start, self._cached_stop = frame, max(self._cached_stop, frame)

    def _to_frames(self, seconds: float) -> int:
        return round(seconds * self._fps)

    def _to_row(self, frame: int) -> int:
        return round(frame * self._score_rate / self._fps)


def _split_utterances(path: Hypothesis, grammar: Grammar, end_time: float) -> list[list[Word]]:
    """Groups by utterance the words of a repeating-grammar path that start before `end_time`."""
    utterances: list[list[Word]] = []
    for word, starts_sentence in zip(path.words, path.starts_sentence, strict=True):
        if word.start >= end_time:
            break
        if (
            not utterances
            or starts_sentence
            or (
                grammar.is_open
                and word.start - utterances[-1][-1].end > _OPEN_GRAMMAR_TIMEOUT_SECONDS
            )
        ):
            utterances.append([])
        utterances[-1].append(word)
    return utterances


class MotionEndpointer:
    """Detects segments of mouth motion in crops that arrive one at a time, `fps` per second.

    It estimates the camera's noise floor from the recent frames with the least motion, so low
    light needs no configuration.
    """

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._crops = collections.deque[np.ndarray](maxlen=self._to_frames(_MOTION_WINDOW_SECONDS))
        self._history = collections.deque[float](maxlen=self._to_frames(_NOISE_HISTORY_SECONDS))
        self._frame_index = -1
        self._segment: range | None = None
        self._strong_frame_count, self._peak_motion = 0, 0.0

    @property
    def active_segment(self) -> range | None:
        """The frames so far of the segment in progress, once it has enough strong motion."""
        min_count = self._to_frames(_MIN_STRONG_MOTION_SECONDS)
        return self._segment if self._strong_frame_count >= min_count else None

    def push(
        self, crop: UInt8[np.ndarray, "height width"], face_detected: bool = True
    ) -> range | None:
        """Adds a crop, and returns the frames of any segment that it ends. The first crop is 0."""
        self._frame_index = index = self._frame_index + 1
        motion = self._update_motion(crop, face_detected)
        if motion > max(_WEAK_MOTION, _MIN_PEAK_FRACTION * self._peak_motion):
            self._segment = range(self._segment.start if self._segment else index, index + 1)
            self._strong_frame_count += motion > _STRONG_MOTION
            self._peak_motion = max(self._peak_motion, motion)
        elif self._segment and index - self._segment[-1] >= self._to_frames(
            _MOTION_TIMEOUT_SECONDS
        ):
            segment = self.active_segment
            self.reset()
            return segment
        return None

    def reset(self) -> None:
        """Discards the segment in progress, so that the next one starts at a later frame."""
        self._segment, self._strong_frame_count, self._peak_motion = None, 0, 0.0

    def _update_motion(self, crop: np.ndarray, face_detected: bool) -> float:
        """Returns the motion at `crop`, with the noise floor subtracted in quadrature."""
        if not face_detected:
            self._crops.clear()
            return 0.0
        self._crops.append(crop)
        if len(self._crops) != self._crops.maxlen:
            return 0.0
        self._history.append(float(compute_motion(np.stack(self._crops), self._fps)[-1]))
        noise = _NOISE_FACTOR * np.percentile(self._history, _NOISE_PERCENTILE)
        return math.sqrt(max(self._history[-1] ** 2 - noise**2, 0))

    def _to_frames(self, seconds: float) -> int:
        return max(round(seconds * self._fps), 2)
