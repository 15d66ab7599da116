"""Face poses, video frames, and the warp that gives an upright view at a standard scale.

Points are complex numbers x + iy, with y downward. Image coordinates are displayed pixels from the
top left corner. Face coordinates are face widths from the centre of the face.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

type GreyImage = UInt8[np.ndarray, "height width"]

_FULL_RANGE_TABLE = np.interp(np.arange(256), [16, 235], [0, 255]).round().astype(np.uint8)
_SMOOTHING_SIGMA_SECONDS = 0.06

_MAX_SAMPLING_STEP = 1.7
"""The largest distance between samples, in stored pixels, that interpolation does not alias."""


class Pose(NamedTuple):
    """The similarity transform u -> centre + axis * u, from face to image coordinates.

    Attributes:
        centre: The centre of the face.
        axis: Its magnitude is the width of the face, and its phase is the roll angle.
    """

    centre: complex
    axis: complex

    @property
    def width(self) -> float:
        return abs(self.axis)

    def to_image(self, point: complex) -> complex:
        """Maps `point` from face coordinates to image coordinates."""
        return self.centre + self.axis * point

    def compose(self, inner: Pose) -> Pose:
        """Returns the transform that applies `inner` and then this pose."""
        return Pose(self.to_image(inner.centre), self.axis * inner.axis)

    def inverse(self) -> Pose:
        """Returns the transform from image coordinates to face coordinates."""
        return Pose(-self.centre / self.axis, 1 / self.axis)

    def interpolate(self, other: Pose, weight: float) -> Pose:
        """Interpolates linearly between this pose, at `weight` 0, and `other`, at `weight` 1."""
        return Pose(
            self.centre + weight * (other.centre - self.centre),
            self.axis + weight * (other.axis - self.axis),
        )


def smooth_poses(times: Sequence[float], poses: Sequence[Pose]) -> list[Pose]:
    """Smooths scale and roll, whose noise is amplified at the mouth, with a Gaussian over time.

    Position is not smoothed: a hand-held camera shakes faster than a filter could follow.

    Args:
        times: The time of each pose, in seconds.
        poses: The poses of one face.
    """
    weights = np.exp(-0.5 * (np.subtract.outer(times, times) / _SMOOTHING_SIGMA_SECONDS) ** 2)
    axes = (weights * [pose.axis for pose in poses]).sum(axis=1) / weights.sum(axis=1)
    return [Pose(pose.centre, axis) for pose, axis in zip(poses, axes.tolist(), strict=True)]


class Viewport(NamedTuple):
    """A rectangular pixel grid in face coordinates.

    Attributes:
        width: The number of columns.
        height: The number of rows.
        density: Pixels per face width.
        centre: The centre of the grid, in face coordinates.
    """

    width: int
    height: int
    density: float
    centre: complex = 0j

    def to_face(self, x: float, y: float) -> complex:
        """Maps a position in the viewport, in pixels, to face coordinates."""
        return self.centre + complex(x - self.width / 2, y - self.height / 2) / self.density

    def get_corners(self, pose: Pose) -> Float[np.ndarray, "4 2"]:
        """Returns the image x and y of the corners at `pose`, clockwise from the top left."""
        corners = (0, 0), (self.width, 0), (self.width, self.height), (0, self.height)
        points = np.array([pose.to_image(self.to_face(x, y)) for x, y in corners])
        return np.stack([points.real, points.imag], axis=1)


FACE_BOX = Viewport(1, 1, 1)
"""The bounding box of a face: the unit square in face coordinates."""


@dataclasses.dataclass(frozen=True)
class Frame:
    """A greyscale video frame in its stored orientation, since rotating costs more than cropping.

    Attributes:
        time: Seconds since the clip's first frame.
        pixels: The stored luma.
        column_step: The displacement on the display from one stored column to the next.
        row_step: The same for rows. The two steps are orthogonal, and encode rotation, mirroring
            and the pixel aspect ratio.
        is_limited_range: Whether black and white are stored as 16 and 235.
    """

    time: float
    pixels: GreyImage
    column_step: complex = 1
    row_step: complex = 1j
    is_limited_range: bool = False

    @functools.cached_property
    def size(self) -> complex:
        """The displayed size, as width + i * height."""
        row_count, column_count = self.pixels.shape
        top, side = self.column_step * column_count, self.row_step * row_count
        return complex(abs(top.real) + abs(side.real), abs(top.imag) + abs(side.imag))

    @property
    def shorter_side(self) -> float:
        return min(self.size.real, self.size.imag)

    def warp_to_viewport(self, pose: Pose, viewport: Viewport) -> GreyImage:
        """Samples `viewport` on the face at `pose`, replicating the frame's border beyond it."""
        row_count, column_count = self.pixels.shape
        offset = self._to_stored(pose.to_image(viewport.to_face(0, 0)) - self.size / 2)
        origin = offset + complex(column_count, row_count) / 2
        step = pose.axis / viewport.density
        x_step, y_step = self._to_stored(step), self._to_stored(step * 1j)
        image = _sample_grid(self.pixels, origin, x_step, y_step, viewport.width, viewport.height)
        return self._to_full_range(image)

    def resize(self, width: int, height: int) -> GreyImage:
        """Returns the whole frame in its displayed orientation, resized to `width` x `height`."""
        image, column_step, row_step = self.pixels, self.column_step, self.row_step
        if abs(column_step.imag) > abs(column_step.real):
            image, column_step, row_step = image.T, row_step, column_step
        image = image[:: 1 if row_step.imag > 0 else -1, :: 1 if column_step.real > 0 else -1]
        interpolation = cv2.INTER_AREA if image.size > width * height else cv2.INTER_LINEAR
        return self._to_full_range(cv2.resize(image, (width, height), interpolation=interpolation))

    def _to_stored(self, vector: complex) -> complex:
        """Converts a displacement on the display to stored columns + i * rows."""
        return complex((vector / self.column_step).real, (vector / self.row_step).real)

    def _to_full_range(self, image: GreyImage) -> GreyImage:
        return cv2.LUT(image, _FULL_RANGE_TABLE) if self.is_limited_range else image


def _sample_grid(
    pixels: GreyImage, origin: complex, x_step: complex, y_step: complex, width: int, height: int
) -> GreyImage:
    """Samples at `origin + x * x_step + y * y_step`, after halving `pixels` to prevent aliasing."""
    if min(abs(x_step), abs(y_step)) > _MAX_SAMPLING_STEP:
        pixels, offset = _crop_bounding_box(pixels, origin, x_step * width, y_step * height)
        origin -= offset
    while min(abs(x_step), abs(y_step)) > _MAX_SAMPLING_STEP and min(pixels.shape) > 1:
        row_count, column_count = pixels.shape[0] // 2, pixels.shape[1] // 2
        even_sized = pixels[: 2 * row_count, : 2 * column_count]
        pixels = cv2.resize(even_sized, (column_count, row_count), interpolation=cv2.INTER_AREA)
        origin, x_step, y_step = origin / 2, x_step / 2, y_step / 2
    start = origin + (x_step + y_step) / 2 - (0.5 + 0.5j)  # OpenCV's origin is a pixel's centre.
    basis = np.array([x_step, y_step, start])
    matrix = np.array([basis.real, basis.imag])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        pixels, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def _crop_bounding_box(
    pixels: GreyImage, origin: complex, top: complex, side: complex
) -> tuple[GreyImage, complex]:
    """Returns the region around the parallelogram with edges `top` and `side`, and its offset.

    The offset is a multiple of 16, so halving averages the same pixels however the face moves.
    """
    centre = origin + (top + side) / 2

    def get_slice(middle: float, extent: float, length: int) -> slice:
        start = int(min(max(middle - extent / 2 - 8, 0), max(length - 16, 0))) // 16 * 16
        return slice(start, max(int(middle + extent / 2) + 24, start + 16))

    rows = get_slice(centre.imag, abs(top.imag) + abs(side.imag), pixels.shape[0])
    columns = get_slice(centre.real, abs(top.real) + abs(side.real), pixels.shape[1])
    return pixels[rows, columns], complex(columns.start, rows.start)
