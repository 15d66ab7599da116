"""Extraction of greyscale mouth crops from a clip, at the model's frame rate."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from dbm_jax import storage
from dbm_jax.errors import InputError, NoFaceError
from dbm_jax.media import cache, face, files, resampling, tracking
from dbm_jax.media.container import describe_video_selection
from dbm_jax.media.frames import convert_to_frames, read_frames
from dbm_jax.media.geometry import Frame, GreyImage, Pose, Viewport
from dbm_jax.media.intervals import WHOLE, Interval

FACE_PIXELS = 160
"""The scale of a mouth crop, in pixels per face width."""

CROPS_VERSION = 6
"""Part of the cache key. Increment it whenever the same file and `Roi` give different crops."""

_CHUNK_SIZE = 256


@dataclasses.dataclass(frozen=True)
class Roi:
    """The settings for extracting the mouth region of interest. Its `repr` is in the cache key.

    Attributes:
        detector: "haar" tracks the face and crops the mouth, upright, at 160 pixels per face
            width. "none" resizes whole frames, for clips that show only the mouth.
        height: The crop's height in pixels.
        width: The crop's width in pixels.
        fps: The frame rate of the crops, regardless of the clip's own.
        image_fps: The frame rate of a clip that is a directory of images.
    """

    detector: str = "haar"
    height: int = 80
    width: int = 96
    fps: float = 25.0
    image_fps: float = 25.0

    def __post_init__(self) -> None:
        if self.detector not in ("haar", "none"):
            raise InputError(f"roi.detector must be haar or none, got {self.detector!r}")
        for name in ("height", "width", "fps", "image_fps"):
            if not 1 <= (value := getattr(self, name)) <= 1000:
                raise InputError(f"roi.{name} must be in [1, 1000], got {value}")

    @property
    def viewport(self) -> Viewport:
        return Viewport(self.width, self.height, FACE_PIXELS, face.MOUTH)

    def crop_mouth(self, frame: Frame, pose: Pose | None) -> GreyImage | None:
        """Returns the crop of `frame`, or None if the detector needs a `pose` and it is None."""
        if self.detector == "none":
            return frame.resize(self.width, self.height)
        return None if pose is None else frame.warp_to_viewport(pose, self.viewport)


class CroppedFrame(NamedTuple):
    """An input frame, with the speaker's pose and mouth crop if it has them."""

    frame: Frame
    pose: Pose | None
    crop: GreyImage | None


class CropChunk(NamedTuple):
    """Consecutive mouth crops.

    Attributes:
        crops: Greyscale images at `roi.fps`.
        seen: False where no face was detected, and the crop is interpolated or repeated.
    """

    crops: UInt8[np.ndarray, "time height width"]
    seen: Bool[np.ndarray, " time"]

    @classmethod
    def from_frames(cls, frames: Sequence[resampling.OutputFrame], roi: Roi) -> CropChunk:
        """Stacks `frames`, which may be empty, into a chunk."""
        crops = np.array([frame.image for frame in frames], np.uint8)
        seen = np.array([frame.is_observed for frame in frames], bool)
        return cls(crops.reshape(len(frames), roi.height, roi.width), seen)

    def split(self) -> Iterator[CropChunk]:
        """Yields these crops in chunks of the size that `iter_chunks` yields."""
        for start in range(0, max(len(self.crops), 1), _CHUNK_SIZE):
            yield CropChunk._make(array[start : start + _CHUNK_SIZE] for array in self)


def read_crops(path: str | os.PathLike, roi: Roi) -> UInt8[np.ndarray, "time height width"]:
    """Reads the greyscale mouth crops of a clip. The audio is not decoded.

    Example:
        >>> read_crops("three_seconds.mp4", Roi()).shape
        (75, 80, 96)

    Args:
        path: A video file, a directory of numbered images, or an AVLetters `.mat` file.
        roi: The detector, crop size and frame rate.

    Returns:
        The crops. Crop t shows the clip t / `roi.fps` seconds after its first frame.

    Raises:
        InputError: The clip is unreadable, or exceeds a limit.
        NoFaceError: No frame contains a face. It is a subclass of `InputError`.
    """
    return np.concatenate(list(iter_crops(path, roi)))


def iter_crops(
    path: str | os.PathLike, roi: Roi
) -> Iterator[UInt8[np.ndarray, "chunk height width"]]:
    """Yields the result of `read_crops` in chunks, using memory independent of the duration."""
    return (chunk.crops for chunk in iter_chunks(path, roi))


def iter_chunks(
    path: str | os.PathLike, roi: Roi, interval: Interval = WHOLE
) -> Iterator[CropChunk]:
    """Yields the chunks of `iter_crops`, each with the mask of crops where a face was detected."""
    yield from _resample_to_chunks(locate_mouths(storage.expand_path(path), roi, interval), roi)


def crop_pictures(
    pictures: Iterable[UInt8[np.ndarray, "height width *rgb"]], fps: float, roi: Roi
) -> Iterator[CropChunk]:
    """Crops greyscale or RGB images with frame rate `fps`, as `iter_chunks` crops a file."""
    return _resample_to_chunks(_crop_frames(convert_to_frames(pictures, fps), roi, "pictures"), roi)


def cached_crops(path: str | os.PathLike, roi: Roi) -> UInt8[np.ndarray, "time height width"]:
    """Returns the result of `read_crops` through the disk cache."""
    return load_cached_chunk(path, roi).crops


def load_cached_chunk(
    path: str | os.PathLike, roi: Roi, interval: Interval = WHOLE, *, max_seconds: float = math.inf
) -> CropChunk:
    """Returns the crops and face mask of `interval` of a recording, through the disk cache.

    Raises:
        InputError: The clip is unreadable, or is longer than `max_seconds`.
    """
    dtype = np.dtype([("crops", np.uint8, (roi.height, roi.width)), ("seen", bool)])

    def compute_records() -> np.ndarray:
        chunks: list[np.ndarray] = []
        for chunk in iter_chunks(path, roi, interval):
            chunks.append(np.rec.fromarrays(list(chunk), dtype=dtype))
            files.check_clip_duration(
                f"{path}{interval.suffix}", sum(map(len, chunks)) / roi.fps, max_seconds
            )
        return np.concatenate(chunks)

    selection = describe_video_selection(storage.expand_path(path))
    settings = f"masked crops {CROPS_VERSION} {roi}{selection}"
    records = cache.get_or_compute_array(path, settings, compute_records, interval)
    return CropChunk(records["crops"].copy(), records["seen"].copy())


def locate_mouths(path: Path, roi: Roi, interval: Interval = WHOLE) -> Iterator[CroppedFrame]:
    """Yields the frames of the clip at `path` with their poses and crops, before resampling.

    Raises:
        NoFaceError: After the last frame, if no frame had a crop.
    """
    frames = read_frames(path, image_fps=roi.image_fps, interval=interval)
    return _crop_frames(frames, roi, f"{path}{interval.suffix}")


def _crop_frames(frames: Iterable[Frame], roi: Roi, name: object) -> Iterator[CroppedFrame]:
    frames = resampling.drop_unused_frames(frames, roi.fps)
    posed_frames = (
        zip(frames, itertools.repeat(None))
        if roi.detector == "none"
        else tracking.track_face(frames, name)
    )
    has_crop = False
    for frame, pose in posed_frames:
        crop = roi.crop_mouth(frame, pose)
        has_crop |= crop is not None
        yield CroppedFrame(frame, pose, crop)
    if not has_crop:
        raise NoFaceError(
            f"{name}: no face found; if the clip shows only the mouth, train with "
            "--config.roi.detector=none"
        )


def _resample_to_chunks(cropped_frames: Iterable[CroppedFrame], roi: Roi) -> Iterator[CropChunk]:
    timed_crops = ((frame.time, crop) for frame, _, crop in cropped_frames)
    output_frames = resampling.resample_images(timed_crops, roi.fps)
    for batch in itertools.batched(output_frames, _CHUNK_SIZE, strict=False):
        yield CropChunk.from_frames(batch, roi)
