"""Online face tracking and mouth cropping, for frames that arrive from a camera.

Offline tracking refines a face's pose once, on past and future views. Here it is refined every
second on the latest views, and the crop converges exponentially to each new estimate.
"""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from absl import logging
from jaxtyping import Float, UInt8

from dbm_jax.errors import InputError
from dbm_jax.media import active_speaker, detection, face, resampling
from dbm_jax.media.crops import CropChunk, Roi
from dbm_jax.media.frames import convert_to_grey
from dbm_jax.media.geometry import Frame, Pose, smooth_poses
from dbm_jax.media.registration import Template

type _PosedFrame = tuple[Frame, Pose | None]

_BLANK_LEVEL = 128
_MAX_PAUSE_SECONDS = 10.0
_INTERPOLATION_TIMEOUT_SECONDS = 0.05  # How long a crop waits for a lost face to interpolate to.
_LOOKAHEAD_SECONDS = 0.06  # The future context of pose smoothing.
_HISTORY_SECONDS = 0.4  # The past context of pose smoothing.
_VIEW_INTERVAL_SECONDS = 0.15
_REFRESH_INTERVAL_SECONDS = 1.0
_CORRECTION_TIME_CONSTANT_SECONDS = 2.0
_MIN_REDETECTION_SECONDS = 0.1  # A shorter gap triggers no detection.
_TRACK_TIMEOUT_SECONDS = 3.0  # How long the track of an occluded face is kept.
_BACKOFF_SECONDS_PER_FACE = 0.004  # The delay after a scan, per face that would fit in the frame.

_SCAN_SCHEDULE = [scan for other in detection.ALL_SCANS for scan in (detection.Scan(1 / 5), other)]
"""One scan runs at a time. The likeliest alternates with each of the others."""


class LiveCropper:
    """Crops frames one at a time, as `iter_chunks` crops a file of them.

    Crop t shows the scene t / `roi.fps` seconds after the first frame, with a latency of about
    0.1 s. While no face is visible, crops repeat the last one, or are uniform grey before the
    first. Memory is bounded. An instance is not thread-safe.

    Example:
        >>> cropper = LiveCropper(Roi())
        >>> chunk = cropper.push(np.zeros((720, 1280, 3), np.uint8), time=0.0)
        >>> last_chunk = cropper.flush()

    Attributes:
        pose: The face in the latest frame, or None. `centre` is x + iy in pixels, `abs(axis)` is
            the face's width, and the phase of `axis` is its roll angle.
    """

    pose: Pose | None
    _last_frame: Frame | None
    _start_time: float

    def __init__(self, roi: Roi) -> None:
        self.roi = roi
        self._blank_crop = np.full((roi.height, roi.width), _BLANK_LEVEL, np.uint8)
        self._reset()

    @property
    def mouth_box(self) -> Float[np.ndarray, "4 2"] | None:
        """The x and y of the crop's corners in the latest frame, clockwise from the top left."""
        return None if self.pose is None else self.roi.viewport.get_corners(self.pose)

    def push(self, picture: UInt8[np.ndarray, "height width *rgb"], time: float) -> CropChunk:
        """Adds a frame, and returns the crops that are now complete, which may be none.

        Args:
            picture: A greyscale or RGB image.
            time: Its timestamp in seconds, from any origin. A frame that is not later than the
                previous one is dropped, and a pause longer than 10 s is shortened to 10 s.

        Raises:
            InputError: `time` is not finite, or `picture` has another dtype or shape.
        """
        if not math.isfinite(time):
            raise InputError(f"time must be a finite number of seconds, got {time}")
        pixels = convert_to_grey(picture)
        if self._last_frame is None:
            self._start_time = time
        elif time - self._start_time <= self._last_frame.time:
            return CropChunk.from_frames([], self.roi)
        else:
            min_start_time = time - self._last_frame.time - _MAX_PAUSE_SECONDS
            self._start_time = max(self._start_time, min_start_time)
        frame = Frame(time - self._start_time, pixels)
        posed_frames = self._track_face(frame)
        self._last_frame = frame
        return CropChunk.from_frames(list(self._crop_frames(posed_frames)), self.roi)

    def flush(self) -> CropChunk:
        """Returns the buffered crops and ends the clip. The next frame starts a new clip."""
        output_frames = list(self._crop_frames(self._tracker.pop_frames()))
        output_frames += self._resampler.flush(self._blank_crop if self._last_frame else None)
        self._reset()
        return CropChunk.from_frames(output_frames, self.roi)

    def _reset(self) -> None:
        self.pose = self._last_frame = None
        self._tracker, self._resampler = _LiveTracker(), resampling.Resampler(self.roi.fps)

    def _track_face(self, frame: Frame) -> list[_PosedFrame]:
        if self.roi.detector == "none":
            return [(frame, None)]
        posed_frames = []
        if self._last_frame is not None and frame.size != self._last_frame.size:
            posed_frames, self._tracker = self._tracker.pop_frames(), _LiveTracker()
        self.pose = self._tracker.push(frame)
        return posed_frames + self._tracker.pop_frames(frame.time - _LOOKAHEAD_SECONDS)

    def _crop_frames(self, posed_frames: Iterable[_PosedFrame]) -> Iterator[resampling.OutputFrame]:
        for frame, pose in posed_frames:
            yield from self._resampler.push(frame.time, self.roi.crop_mouth(frame, pose))
            expired_time = frame.time - _INTERPOLATION_TIMEOUT_SECONDS
            yield from self._resampler.pad_until(expired_time, self._blank_crop)


class _Track:
    """The recent poses and views of one face.

    Attributes:
        last_time: The time of the last frame in which the face was located.
        views: Its latest aligned views through `face.VIEWPORT`.
    """

    def __init__(self, frame: Frame, pose: Pose, correction: Pose) -> None:
        self._template = Template(frame, pose)
        self._history = {frame.time: pose}
        self._correction = self._target_correction = correction
        self._last_view_time = self.last_time = frame.time
        view = frame.warp_to_viewport(pose, face.VIEWPORT)
        self.views = collections.deque([view], face.VIEW_COUNT)

    @property
    def last_pose(self) -> Pose:
        return self._history[self.last_time].compose(self._correction)

    def get_smoothed_pose(self, time: float) -> Pose | None:
        """Returns the pose in the recent frame at `time`, or None if the face was not located."""
        if time not in self._history:
            return None
        times = list(self._history)
        poses = smooth_poses(times, list(self._history.values()))
        return poses[times.index(time)].compose(self._correction)

    def update(self, frame: Frame) -> None:
        """Extends the track to `frame`, if the face can be located in it."""
        pose = self._template.locate_face(frame, self._history[self.last_time])
        if pose is None:
            return
        weight = -math.expm1((self.last_time - frame.time) / _CORRECTION_TIME_CONSTANT_SECONDS)
        self._correction = self._correction.interpolate(self._target_correction, weight)
        expired_time = self.last_time - _HISTORY_SECONDS
        recent = {time: old for time, old in self._history.items() if time > expired_time}
        self._history, self.last_time = recent | {frame.time: pose}, frame.time
        if frame.time >= self._last_view_time + _VIEW_INTERVAL_SECONDS:
            self.views.append(frame.warp_to_viewport(pose, face.VIEWPORT))
            self._last_view_time = frame.time

    def refresh_correction(self) -> bool:
        """Refines the pose on the latest views, and returns whether they still show a face."""
        correction = face.estimate_pose(self.views)
        self._target_correction = correction or self._target_correction
        return correction is not None


class _LiveTracker:
    """The online counterpart of `tracking.track_face`."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []  # The speaker's is first.
        self._buffer: collections.deque[tuple[Frame, _Track | None]] = collections.deque()
        self._scans = itertools.cycle(_SCAN_SCHEDULE)
        self._next_scan_time = self._next_refresh_time = 0.0
        self._has_warned = False

    def push(self, frame: Frame) -> Pose | None:
        """Buffers the next frame, and returns the speaker's unsmoothed pose in it, or None."""
        for track in self._tracks:
            track.update(frame)
        expired_time = frame.time - _TRACK_TIMEOUT_SECONDS
        self._tracks = [track for track in self._tracks if track.last_time > expired_time]
        is_lost = not self._is_located_since(frame.time - _MIN_REDETECTION_SECONDS)
        if self._is_located_since(frame.time) and frame.time >= self._next_refresh_time:
            self._refresh_tracks(frame)
        elif is_lost and frame.time >= self._next_scan_time:
            self._detect_speaker(frame)
        self._buffer.append((frame, self._tracks[0] if self._tracks else None))
        return self._tracks[0].last_pose if self._is_located_since(frame.time) else None

    def pop_frames(self, end_time: float = math.inf) -> list[_PosedFrame]:
        """Removes and returns the buffered frames up to `end_time`, with their smoothed poses."""
        posed_frames = []
        while self._buffer and self._buffer[0][0].time <= end_time:
            frame, track = self._buffer.popleft()
            posed_frames.append((frame, track.get_smoothed_pose(frame.time) if track else None))
        return posed_frames

    def _is_located_since(self, time: float) -> bool:
        return bool(self._tracks) and self._tracks[0].last_time >= time

    def _detect_speaker(self, frame: Frame) -> None:
        """Runs one scan for a lost speaker, and delays the next in proportion to its cost."""
        scan = next(self._scans)
        self._next_scan_time = frame.time + _BACKOFF_SECONDS_PER_FACE / scan.min_width_fraction**2
        poses = [track.last_pose for track in self._tracks]
        min_width = active_speaker.MIN_WIDTH_RATIO * poses[0].width if poses else 0
        candidates = detection.detect_faces(frame, [scan], min_width=min_width, exclude=poses[1:])
        if track := _track_first_face(frame, candidates):
            self._tracks[:1] = [track]
            self._scans = itertools.cycle(_SCAN_SCHEDULE)
            self._next_refresh_time = frame.time + _REFRESH_INTERVAL_SECONDS

    def _refresh_tracks(self, frame: Frame) -> None:
        """Refines each track's pose, selects the active speaker, and detects a new face."""
        self._next_refresh_time = frame.time + _REFRESH_INTERVAL_SECONDS
        min_width = active_speaker.MIN_WIDTH_RATIO * self._tracks[0].last_pose.width
        self._tracks = [
            track
            for track in self._tracks
            if track.last_pose.width > min_width and track.refresh_correction()
        ]
        if len(self._tracks) > 1:
            speaker_index = active_speaker.select_speaker([track.views for track in self._tracks])
            self._tracks.insert(0, self._tracks.pop(speaker_index))
        if 0 < len(self._tracks) <= active_speaker.MAX_COMPETITOR_COUNT:
            poses = [track.last_pose for track in self._tracks]
            if track := _track_first_face(frame, detection.detect_competing_faces(frame, poses)):
                self._add_track(track)

    def _add_track(self, track: _Track) -> None:
        """Adds a competing face. A much larger one replaces all the others."""
        if active_speaker.MIN_WIDTH_RATIO * track.last_pose.width > self._tracks[0].last_pose.width:
            self._tracks = [track]
            return
        self._tracks.append(track)
        if not self._has_warned:
            logging.warning(active_speaker.MULTIPLE_FACES_WARNING, "camera")
            self._has_warned = True


def _track_first_face(frame: Frame, candidates: Iterable[Pose]) -> _Track | None:
    """Starts a track on the first of `candidates` that proves to be a face."""
    for pose in candidates:
        if correction := face.estimate_pose([frame.warp_to_viewport(pose, face.VIEWPORT)]):
            return _Track(frame, pose, correction)
    return None
