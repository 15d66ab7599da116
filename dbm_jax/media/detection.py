"""Frontal face detection with OpenCV's Haar cascade."""

import cmath
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dbm_jax.media import illumination
from dbm_jax.media.geometry import FACE_BOX, Frame, GreyImage, Pose, Viewport


class Scan(NamedTuple):
    """The settings of one pass of the cascade over a frame.

    Attributes:
        min_width_fraction: The minimum face width, as a fraction of the frame's shorter side.
        roll_degrees: The roll angle. The cascade tolerates 15° either side of it.
        margin: How far a face may extend beyond the frame, as a fraction of the minimum width.
    """

    min_width_fraction: float
    roll_degrees: float = 0
    margin: float = 0


_ROLL_DEGREES = -20, 20

ALL_SCANS = (
    Scan(0.9, margin=0.3),
    Scan(1 / 3),
    Scan(2 / 3, margin=0.6),
    *(Scan(1 / 3, roll) for roll in _ROLL_DEGREES),
    *(Scan(1 / 7, roll) for roll in (0, *_ROLL_DEGREES)),
    Scan(1 / 12),
)
"""A full search. Scans for large faces are cheap, so they come first."""

UPRIGHT_SCANS = (Scan(0),)
"""A single scan for upright faces, which is fast if `min_width` is large."""

CASCADE_PATH = Path(cv2.__file__).parent / "data" / "haarcascade_frontalface_alt2.xml"

_MIN_FACE_PIXELS = 32  # The lips of a smaller face are not resolved.
_SCAN_FACE_PIXELS = 40  # Twice the cascade's window: from this size, OpenCV tries every position.
_SCALE_FACTOR = 1.2  # The ratio of successive box sizes.
_COMPETITOR_WIDTH_RATIO = 0.7  # A face this wide relative to the speaker's may be the speaker.
_MIN_REFINED_WIDTH_RATIO = 0.7  # The fraction of its detected width that a refined box must keep.
_REFINEMENT_VIEWPORT = Viewport(108, 108, 80)
_CONTRAST_WINDOW_FACE_WIDTHS = 0.6
_MIN_DETECTION_COUNT = 8  # Fewer raw detections are a false positive.

_CONFIDENT_DETECTIONS_PER_IMAGE = 9
"""Contrast-normalised images must give this many, since normalisation adds false positives."""

_thread_state = threading.local()


def detect_faces(
    frame: Frame,
    scans: Sequence[Scan] = ALL_SCANS,
    *,
    min_width: float = 0,
    exclude: Sequence[Pose] = (),
) -> Iterator[Pose]:
    """Lazily yields the approximate poses of candidate faces, largest first within each scan.

    Args:
        frame: The frame to search.
        scans: The passes to run, in order.
        min_width: The width in pixels that a face must exceed.
        exclude: The poses of known faces, which are not yielded.
    """
    min_fraction = max(min_width, _MIN_FACE_PIXELS) / frame.shorter_side
    clamped_scans = (
        scan._replace(min_width_fraction=max(scan.min_width_fraction, min_fraction))
        for scan in scans
    )
    for scan in dict.fromkeys(clamped_scans):
        for box in _run_scan(frame, scan, exclude):
            pose = _refine_box(frame, box)
            if pose is None or pose.width <= min_width or _overlaps_any(pose, exclude):
                continue
            # A whole head can be detected as a face that fills the frame.
            if not scan.margin or pose.width > _MIN_REFINED_WIDTH_RATIO * box.width:
                yield pose


def detect_competing_faces(frame: Frame, known_poses: Sequence[Pose]) -> Iterator[Pose]:
    """Yields other upright faces that are about as wide as `known_poses[0]`, or wider."""
    min_width = _COMPETITOR_WIDTH_RATIO * known_poses[0].width
    return detect_faces(frame, UPRIGHT_SCANS, min_width=min_width, exclude=known_poses)


def average_detections(
    images: Sequence[GreyImage],
    viewport: Viewport,
    *,
    scale_factor: float,
    width_range: tuple[int, int],
) -> Pose | None:
    """Averages the cascade's raw, ungrouped detections in views of one face.

    Local contrast is normalised only if detections are few, because that shifts the boxes slightly.

    Args:
        images: Views of the face through `viewport`.
        viewport: Defines the face coordinates of the result.
        scale_factor: The ratio of successive box sizes.
        width_range: The minimum and maximum box width, in pixels.

    Returns:
        The mean box, or None if there are too few detections for a face.
    """
    min_size, max_size = ((width, width) for width in width_range)

    def detect_boxes(inputs: Iterable[GreyImage]) -> list:
        detect = _get_classifier().detectMultiScale
        return [box for x in inputs for box in detect(x, scale_factor, 0, 0, min_size, max_size)]

    # OpenCV skips windows of low contrast.
    boxes = detect_boxes(map(illumination.stretch_low_contrast, images))
    confident_count = _CONFIDENT_DETECTIONS_PER_IMAGE * len(images)
    if len(boxes) < confident_count:
        retried = detect_boxes(_normalize_contrast(image, viewport.density) for image in images)
        boxes = retried if len(retried) >= confident_count else boxes
    if len(boxes) < _MIN_DETECTION_COUNT:
        return None
    return _box_to_pose(np.mean(boxes, axis=0), viewport)


def _run_scan(frame: Frame, scan: Scan, exclude: Sequence[Pose]) -> list[Pose]:
    """Returns the cascade's boxes, largest first, after masking the faces in `exclude`."""
    density = _SCAN_FACE_PIXELS / (scan.min_width_fraction * frame.shorter_side)
    size = frame.size * density + 2 * scan.margin * _SCAN_FACE_PIXELS * (1 + 1j)
    viewport = Viewport(math.ceil(size.real), math.ceil(size.imag), density)
    rotation = Pose(frame.size / 2, cmath.exp(1j * math.radians(scan.roll_degrees)))
    image = frame.warp_to_viewport(rotation, viewport)
    for pose in exclude:
        corners = FACE_BOX.get_corners(rotation.inverse().compose(pose)) * density
        corners += viewport.width / 2, viewport.height / 2
        cv2.fillConvexPoly(image, corners.astype(np.int32), [int(image.mean())])
    boxes = _get_classifier().detectMultiScale(
        _normalize_contrast(image, _SCAN_FACE_PIXELS),
        _SCALE_FACTOR,
        minNeighbors=1,
        minSize=(_SCAN_FACE_PIXELS, _SCAN_FACE_PIXELS),
    )
    # The cascade's threads return boxes in any order, so ties are broken by position.
    sorted_boxes = sorted(map(tuple, boxes), key=lambda box: (box[2], box), reverse=True)
    return [rotation.compose(_box_to_pose(box, viewport)) for box in sorted_boxes]


def _refine_box(frame: Frame, box: Pose) -> Pose | None:
    """Refines `box`, which may be 50% wider than the face. Returns None for a false positive."""
    viewport = _REFINEMENT_VIEWPORT
    image = frame.warp_to_viewport(box, viewport)
    correction = average_detections(
        [image], viewport, scale_factor=_SCALE_FACTOR, width_range=(40, viewport.width)
    )
    return correction and box.compose(correction)


def _overlaps_any(pose: Pose, others: Sequence[Pose]) -> bool:
    return any(abs(pose.centre - other.centre) < other.width / 2 for other in others)


def _normalize_contrast(image: GreyImage, face_pixels: float) -> GreyImage:
    window_size = round(_CONTRAST_WINDOW_FACE_WIDTHS * face_pixels)
    return illumination.normalize_local_contrast(image, window_size)


def _box_to_pose(box: Iterable[float], viewport: Viewport) -> Pose:
    left, top, width, height = map(float, box)
    return Pose(viewport.to_face(left + width / 2, top + height / 2), width / viewport.density)


def _get_classifier() -> cv2.CascadeClassifier:
    """Returns this thread's classifier, since OpenCV's is not thread-safe."""
    if not hasattr(_thread_state, "classifier"):
        # Python reads the file, because OpenCV on Windows cannot open a non-ASCII path.
        flags = cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY
        storage = cv2.FileStorage(CASCADE_PATH.read_text(encoding="utf-8"), flags)
        classifier = cv2.CascadeClassifier()
        classifier.read(storage.getFirstTopLevelNode())
        _thread_state.classifier = classifier
    return _thread_state.classifier
