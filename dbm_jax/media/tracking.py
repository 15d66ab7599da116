"""Offline tracking of the speaker's face through a clip.

Frames are processed in segments of a few seconds. The face is detected in a few key frames,
registered in the others, and its pose is refined once, on the mean of its aligned views. It is
detected again only where tracking is lost, so only head motion moves the crop.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from absl import logging

from dbm_jax.media import active_speaker, detection, face
from dbm_jax.media.geometry import Frame, GreyImage, Pose, smooth_poses
from dbm_jax.media.registration import Template

_MAX_SEGMENT_FRAMES, _MAX_SEGMENT_PIXELS = 128, 160_000_000  # These bound the memory.
_MIN_REDETECTION_FRAMES = 5  # A shorter gap is left to interpolation.

type _Poses = list[Pose | None]


class _TrackerState(NamedTuple):
    """The state that continues a track in later frames.

    Attributes:
        template: The reference patch of the face.
        last_pose: The template's pose in the last frame where it was located.
        correction: The refined pose of the face, relative to the template's pose.
    """

    template: Template
    last_pose: Pose
    correction: Pose


class _Track(NamedTuple):
    """One face's pose in each of a sequence of frames, and the tracker's state after them."""

    poses: _Poses
    state: _TrackerState


def track_face(
    frames: Iterable[Frame], name: object = "video"
) -> Iterator[tuple[Frame, Pose | None]]:
    """Yields each frame with the pose of the speaker's face, or None where it is not visible.

    The speaker has the largest face or, among faces of similar size, the most lip motion.

    Args:
        frames: The clip's frames, in time order. A change of size restarts the tracking.
        name: Identifies the clip in the warning about multiple faces.
    """
    has_warned = False
    for _, scene in itertools.groupby(frames, _round_size):
        state, width = None, 0.0
        for segment in _split_into_segments(scene):
            min_width = active_speaker.MIN_WIDTH_RATIO * width
            track = _continue_track(segment, state) or _detect_track(segment, min_width)
            poses: _Poses = [None] * len(segment)
            if track:
                (poses, state), competitors = _select_speaker_track(segment, track)
                state = _fill_gaps(segment, poses, competitors) or state
                if competitors and not has_warned:
                    logging.warning(active_speaker.MULTIPLE_FACES_WARNING, name)
                    has_warned = True
            width = _get_max_width(poses)
            yield from zip(segment, poses, strict=True)
            segment.clear()


def _round_size(frame: Frame) -> tuple[int, int]:
    return round(frame.size.real), round(frame.size.imag)


def _split_into_segments(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    segment, pixel_count = [], 0
    for frame in frames:
        segment.append(frame)
        pixel_count += frame.pixels.size
        if len(segment) == _MAX_SEGMENT_FRAMES or pixel_count >= _MAX_SEGMENT_PIXELS:
            yield segment
            segment, pixel_count = [], 0
    if segment:
        yield segment


def _continue_track(frames: Sequence[Frame], state: _TrackerState | None) -> _Track | None:
    """Tracks the previous segment's face, or a much larger one that has appeared."""
    if state is None or not any(poses := _register_frames(state.template, frames, state.last_pose)):
        return None
    return _prefer_larger_face(frames, _make_track(frames, poses, state), _get_key_indices(frames))


def _detect_track(
    frames: Sequence[Frame], min_width: float, exclude: Sequence[Pose] = ()
) -> _Track | None:
    """Tracks the largest face in the key frames that is wider than `min_width`."""
    key_indices = _get_key_indices(frames)
    for index in key_indices:
        candidates = detection.detect_faces(frames[index], min_width=min_width, exclude=exclude)
        if track := _track_first_face(frames, index, candidates):
            return _prefer_larger_face(frames, track, [i for i in key_indices if i != index])
    return None


def _prefer_larger_face(frames: Sequence[Frame], track: _Track, indices: Sequence[int]) -> _Track:
    """Returns the track of a much larger face in the frames at `indices`, or else `track`."""
    for index in indices:
        candidates = detection.detect_faces(
            frames[index],
            detection.UPRIGHT_SCANS,
            min_width=_get_max_width(track.poses) / active_speaker.MIN_WIDTH_RATIO,
            exclude=[pose] if (pose := track.poses[index]) else [],
        )
        track = _track_first_face(frames, index, candidates) or track
    return track


def _select_speaker_track(frames: Sequence[Frame], track: _Track) -> tuple[_Track, list[Pose]]:
    """Returns the active speaker's track, and the poses of the other faces of similar size."""
    located = [(index, pose) for index, pose in enumerate(track.poses) if pose]
    key_index, key_pose = located[len(located) // 2]
    tracks, key_poses = [track], [key_pose]
    while len(tracks) <= active_speaker.MAX_COMPETITOR_COUNT:
        candidates = detection.detect_competing_faces(frames[key_index], key_poses)
        competitor = _track_first_face(frames, key_index, candidates)
        if not (competitor and (competitor_pose := competitor.poses[key_index])):
            break
        tracks.append(competitor)
        key_poses.append(competitor_pose)
    if len(tracks) == 1:
        return track, []
    speaker_index = active_speaker.select_speaker([_sample_views(frames, t.poses) for t in tracks])
    del key_poses[speaker_index]
    return tracks[speaker_index], key_poses


def _fill_gaps(
    frames: Sequence[Frame], poses: _Poses, exclude: Sequence[Pose]
) -> _TrackerState | None:
    """Fills each run of missing `poses`, in place, with a face of about the speaker's width.

    Returns:
        The state of the new track that ends the segment, if there is one.
    """
    state = None
    gaps = _find_gaps(poses, 0, len(poses))
    while gaps:
        start, end = gaps.pop()
        min_width = active_speaker.MIN_WIDTH_RATIO * _get_max_width(poses)
        if track := _detect_track(frames[start:end], min_width, exclude):
            poses[start:end] = track.poses
            gaps += _find_gaps(poses, start, end)
            state = state if any(poses[end:]) else track.state
    return state


def _find_gaps(poses: _Poses, start: int, end: int) -> list[tuple[int, int]]:
    """Returns the bounds of the runs of None in `poses[start:end]` that justify a new detection."""
    is_missing = np.array([False, *(pose is None for pose in poses[start:end]), False])
    bounds = start + np.flatnonzero(np.diff(is_missing)).reshape(-1, 2)
    return [(low, high) for low, high in bounds.tolist() if high - low >= _MIN_REDETECTION_FRAMES]


def _get_max_width(poses: _Poses) -> float:
    return max((pose.width for pose in poses if pose), default=0)


def _get_key_indices(frames: Sequence[Frame]) -> list[int]:
    """Returns the indices of the frames to search: a middle, an early and a late one."""
    return list(dict.fromkeys(len(frames) * sixths // 6 for sixths in (3, 1, 5)))


def _track_first_face(
    frames: Sequence[Frame], index: int, candidates: Iterable[Pose]
) -> _Track | None:
    """Tracks each candidate in `frames[index]` in both directions, until one proves a face."""
    for candidate in candidates:
        template = Template(frames[index], candidate)
        earlier = _register_frames(template, frames[:index][::-1], candidate)[::-1]
        poses = [*earlier, candidate, *_register_frames(template, frames[index + 1 :], candidate)]
        if correction := face.estimate_pose(_sample_views(frames, poses)):
            return _make_track(frames, poses, _TrackerState(template, candidate, correction))
    return None


def _register_frames(template: Template, frames: Sequence[Frame], initial_pose: Pose) -> _Poses:
    """Locates `template` in each frame, starting from its last known pose."""
    poses = []
    for frame in frames:
        poses.append(template.locate_face(frame, initial_pose))
        initial_pose = poses[-1] or initial_pose
    return poses


def _sample_views(frames: Sequence[Frame], poses: _Poses) -> list[GreyImage]:
    """Returns evenly spaced, aligned views of the face."""
    located = [(frame, pose) for frame, pose in zip(frames, poses, strict=True) if pose]
    stride = max(1, len(located) // face.VIEW_COUNT)
    return [frame.warp_to_viewport(pose, face.VIEWPORT) for frame, pose in located[::stride]]


def _make_track(frames: Sequence[Frame], template_poses: _Poses, state: _TrackerState) -> _Track:
    """Smooths `template_poses`, of which at least one is not None, and applies the correction."""
    located = {index: pose for index, pose in enumerate(template_poses) if pose}
    smoothed = smooth_poses([frames[index].time for index in located], list(located.values()))
    poses: _Poses = [None] * len(frames)
    for index, pose in zip(located, smoothed, strict=True):
        poses[index] = pose.compose(state.correction)
    return _Track(poses, state._replace(last_pose=located[max(located)]))
