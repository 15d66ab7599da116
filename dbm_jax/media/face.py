"""Refinement of a detected face's pose, from its mirror symmetry and its lip and eye lines."""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from dbm_jax.media import detection
from dbm_jax.media.geometry import Frame, GreyImage, Pose, Viewport

LIPS = 0.3j
"""The point where the lips meet, in face coordinates."""

MOUTH = 0.32j
"""The centre of a mouth crop, in face coordinates. It is below `LIPS`, since the jaw opens down."""

VIEWPORT = Viewport(144, 144, 80)
"""The viewport of the face views that `estimate_pose` takes."""

VIEW_COUNT = 16
"""The number of views over which noise, blinks and speech average out."""


class _DarkLine(NamedTuple):
    """The prior for a dark horizontal line in a detected face box.

    Attributes:
        y: Its mean vertical position, in face widths.
        y_std: The standard deviation of that position.
        x_offsets: The centres of the strips that sample it, in face widths.
        measurement_width: The width in pixels of the strips that measure its position.
        selection_width: The width in pixels of the strips that select it among candidates. Wider
            strips distinguish it from a shorter shadow.
    """

    y: float
    y_std: float
    x_offsets: tuple[float, ...]
    measurement_width: int
    selection_width: int


_LIP_LINE = _DarkLine(LIPS.imag, 0.06, (0,), measurement_width=24, selection_width=44)
_EYE_LINE = _DarkLine(-0.1, 0.04, (-0.19, 0.19), measurement_width=16, selection_width=16)
_STRIP_HEIGHT, _STRIP_DENSITY = 48, 100
_EYE_TO_LIP_DISTANCE = 0.42  # Defines the face width, as about that of the cascade's box.
_DETECTION_VIEWPORT = Viewport(108, 116, 72)
_LIP_VIEWPORT = Viewport(56, 24, 80, 0.27j)
_INNER_VIEWPORT = Viewport(56, 44, 64, 0.1j)  # Excludes the outline, which yaw makes asymmetric.
_COARSE_ROLLS, _FINE_ROLLS = np.radians(np.arange(-24, 25, 4)), np.radians(np.arange(-3, 4, 1.5))


def estimate_pose(views: Sequence[GreyImage]) -> Pose | None:
    """Estimates the exact pose of a face from the mean of its aligned views.

    The cascade's box jitters by several pixels and has no roll angle, so it is only an initial
    estimate. The axis of mirror symmetry gives the horizontal position and roll, the lip line gives
    the vertical position, and its distance from the eye line gives the scale.

    Args:
        views: Aligned views of one face through `VIEWPORT`.

    Returns:
        The pose in the views' face coordinates, to be composed with the pose of each view, or None
        if the views show no face.
    """
    frame = Frame(0, np.asarray(np.mean(views, axis=0, dtype=np.float32).round(), np.uint8))
    initial_pose = Pose(frame.size / 2, VIEWPORT.density)
    pose = _align_to_symmetry_axis(frame, initial_pose, _COARSE_ROLLS)
    image = frame.warp_to_viewport(pose, _DETECTION_VIEWPORT)
    box = detection.average_detections(
        [image, cv2.flip(image, 1)], _DETECTION_VIEWPORT, scale_factor=1.12, width_range=(52, 100)
    )
    if box is None:
        return None
    pose = pose.compose(Pose(1j * box.centre.imag, box.axis))
    pose = _align_to_symmetry_axis(frame, pose, _FINE_ROLLS)
    lip_y, eye_y = (_locate_dark_line(frame, pose, line) for line in (_LIP_LINE, _EYE_LINE))
    scale = min(max((lip_y - eye_y) / _EYE_TO_LIP_DISTANCE, 0.8), 1.2)
    pose = pose.compose(Pose(1j * (lip_y - scale * _LIP_LINE.y), scale))
    _, x_offset = _measure_symmetry(frame, pose, _LIP_VIEWPORT)
    return initial_pose.inverse().compose(pose.compose(Pose(x_offset, 1)))


def _align_to_symmetry_axis(frame: Frame, pose: Pose, rolls: Float[np.ndarray, " rolls"]) -> Pose:
    """Rotates `pose` within the range of `rolls`, and shifts it onto the axis of symmetry."""
    candidates = [pose.compose(Pose(0, cmath.exp(1j * roll))) for roll in rolls]
    scores = [_measure_symmetry(frame, candidate, _INNER_VIEWPORT)[0] for candidate in candidates]
    roll = np.interp(_interpolate_argmax(np.array(scores)), np.arange(len(rolls)), rolls)
    pose = pose.compose(Pose(0, cmath.exp(1j * roll)))
    _, x_offset = _measure_symmetry(frame, pose, _INNER_VIEWPORT)
    return pose.compose(Pose(x_offset, 1))


def _measure_symmetry(frame: Frame, pose: Pose, viewport: Viewport) -> tuple[float, float]:
    """Returns the best correlation of a view with its mirror image, and that axis's x offset."""
    max_shift = viewport.width // 5
    image = frame.warp_to_viewport(pose, viewport).astype(np.float32)
    # The band-pass filter removes the gradient of side lighting.
    detail = cv2.GaussianBlur(image, (0, 0), 1) - cv2.blur(image, (9, 9))
    template = detail[:, max_shift:-max_shift]
    scores = cv2.matchTemplate(detail[:, ::-1], template, cv2.TM_CCOEFF_NORMED)[0]
    return scores.max(), (max_shift - _interpolate_argmax(scores)) / 2 / viewport.density


def _locate_dark_line(frame: Frame, pose: Pose, line: _DarkLine) -> float:
    """Returns the y of the thin dark line with the highest product of darkness and prior."""
    darkness = _measure_row_darkness(frame, pose, line, line.measurement_width)
    row_ys = line.y + (np.arange(_STRIP_HEIGHT) + 0.5 - _STRIP_HEIGHT / 2) / _STRIP_DENSITY
    prior = np.exp(-0.5 * ((row_ys - line.y) / line.y_std) ** 2)
    scores = _measure_row_darkness(frame, pose, line, line.selection_width) * prior
    is_peak = (darkness[1:-1] > darkness[:-2]) & (darkness[1:-1] >= darkness[2:])
    start = int(np.where(is_peak, scores[1:-1], -np.inf).argmax())
    row = start + _interpolate_argmax(darkness[start : start + 3])
    return float(np.interp(row, range(_STRIP_HEIGHT), row_ys))


def _measure_row_darkness(
    frame: Frame, pose: Pose, line: _DarkLine, width: int
) -> Float[np.ndarray, " rows"]:
    """Returns the difference of Gaussians of the row means of the strips that sample `line`."""
    strips = (
        Viewport(width, _STRIP_HEIGHT, _STRIP_DENSITY, complex(x, line.y)) for x in line.x_offsets
    )
    pixels = np.hstack([frame.warp_to_viewport(pose, strip) for strip in strips])
    means = pixels.mean(axis=1, dtype=np.float32)[None]
    return (cv2.GaussianBlur(means, (0, 1), 4) - cv2.GaussianBlur(means, (0, 1), 1.5))[0]


def _interpolate_argmax(values: Float[np.ndarray, " n"]) -> float:
    """Returns the fractional index of the maximum, by parabolic interpolation."""
    index = int(values.argmax())
    if not 0 < index < len(values) - 1:
        return index
    left, peak, right = values[index - 1 : index + 2].tolist()
    return index + (right - left) / (2 * (2 * peak - left - right))
