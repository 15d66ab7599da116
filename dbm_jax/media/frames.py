"""Decoding of a video, an image sequence or an AVLetters file into timestamped greyscale frames."""

import cmath
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import ExifTags, Image, ImageOps

from dbm_jax.errors import InputError
from dbm_jax.media import files
from dbm_jax.media.container import (
    assign_frame_times,
    find_seek_point,
    get_header_seconds,
    is_container,
    open_container,
    seek_packets,
    select_video_stream,
    to_seconds,
)
from dbm_jax.media.geometry import Frame, GreyImage
from dbm_jax.media.intervals import WHOLE, Interval

_AVLETTERS_FPS, _AVLETTERS_SHAPE = 25, (60, 80)
_MAX_HALF_PERIOD_SECONDS = 0.05
_ASPECT_TOLERANCE = 0.01  # Radians between the diagonals of two frames.

_IMAGE_FORMATS = "BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP"
_LEVEL_COUNT = 256
_RANGE_LIMITS = [2**bits for bits in (1, 8, 10, 12, 14, 16, 24, 31, 32)]
_TIFF_SIGNED_FORMAT = (2,)

_PLANAR_LUMA_FORMATS = {"yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj422p", "yuvj444p", "nv12"}
_EXACT_DURATION_FORMATS = "avi", "mov", "matroska"  # FFmpeg only estimates the others' durations.
_MIN_THREADED_PIXELS = 800_000  # Below 720p, one file per core is faster than threaded decoding.
_MAX_CORRUPT_FRACTION = 0.1
_MAX_MISSING_SECONDS = 0.5  # A file that ends earlier than its header states by more is truncated.
_SHORT_CLIP_SECONDS = 10  # A shorter clip with a partial last frame has probably lost speech.


def read_frames(path: Path, *, image_fps: float, interval: Interval = WHOLE) -> Iterator[Frame]:
    """Yields a clip's frames in time order, starting at time 0. The audio is not decoded.

    Args:
        path: A video file, a directory of numbered images, or an AVLetters `.mat` file.
        image_fps: The frame rate of a directory of images.
        interval: The segment to read. Decoding starts at the key frame before it.

    Raises:
        InputError: The clip is unreadable, corrupt or truncated, or exceeds a limit.
    """
    if is_container(path):
        frames = _read_video(path, interval.start)
    elif not path.is_dir():
        frames = _make_frames(_read_avletters(path), _AVLETTERS_FPS)
    else:
        image_paths = files.list_numbered_images(path)
        files.check_duration(path, seconds := len(image_paths) / image_fps)
        start, stop = (round(time * image_fps) for time in interval.clamp_to(seconds, path))
        return _make_frames(_read_images(image_paths[start : max(stop, start + 1)]), image_fps)
    if interval != WHOLE:
        frames = _select_frames(frames, interval, path)
    return _rescale_to_first(frames)


def convert_to_frames(images: Iterable[np.ndarray], fps: float) -> Iterator[Frame]:
    """Converts greyscale or RGB `images` with frame rate `fps` to frames.

    Raises:
        InputError: `fps` is invalid, `images` is empty, or an image has another dtype or shape.
    """
    if not 1 <= fps < math.inf:
        raise InputError(f"fps must be finite and at least 1, got {fps}")
    frames = _make_frames(map(convert_to_grey, images), fps)
    if (first_frame := next(frames, None)) is None:
        raise InputError("expected at least one image, got none")
    return itertools.chain([first_frame], frames)


def convert_to_grey(image: np.ndarray) -> GreyImage:
    """Returns the luma of a greyscale or RGB `image` as a copy, since a camera may reuse buffers.

    Raises:
        InputError: `image` has another dtype or shape.
    """
    image = np.asarray(image)
    has_image_shape = image.ndim >= 2 and image.shape[2:] in ((), (3,)) and image.size > 0
    if not has_image_shape or image.dtype != np.uint8:
        raise InputError(
            "an image must be uint8 [height, width] or [height, width, 3], "
            f"got {image.dtype} {list(image.shape)}"
        )
    return image.copy() if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _select_frames(frames: Iterable[Frame], interval: Interval, path: Path) -> Iterator[Frame]:
    """Yields the frames whose midpoints are in `interval`, timed from the first of them."""
    origin, midpoint, half_period = None, 0.0, 0.0
    for frame, successor in itertools.pairwise(itertools.chain(frames, [None])):
        assert frame is not None
        if successor:
            half_period = min((successor.time - frame.time) / 2, _MAX_HALF_PERIOD_SECONDS)
        if (midpoint := frame.time + half_period) >= interval.end:
            break
        if midpoint >= interval.start:
            origin = frame.time if origin is None else origin
            yield dataclasses.replace(frame, time=frame.time - origin)
    interval.clamp_to(midpoint + half_period, path)
    if origin is None:
        raise InputError(f"{path}{interval.suffix}: the segment contains no frame")


def _make_frames(images: Iterable[GreyImage], fps: float) -> Iterator[Frame]:
    return _rescale_to_first(Frame(index / fps, image) for index, image in enumerate(images))


def _rescale_to_first(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Displays frames of the first one's aspect ratio at its size, for adaptive-bitrate video."""
    first_size = None
    for frame in frames:
        first_size = first_size or frame.size
        ratio = first_size / frame.size
        if ratio != 1 and abs(cmath.phase(ratio)) < _ASPECT_TOLERANCE:
            column_step, row_step = frame.column_step * abs(ratio), frame.row_step * abs(ratio)
            frame = dataclasses.replace(frame, column_step=column_step, row_step=row_step)
        yield frame


def _read_avletters(path: Path) -> np.ndarray:
    import scipy.io

    files.check_regular_file(path)
    try:
        columns = scipy.io.loadmat(path, variable_names=["vid"])["vid"]
        images = columns.reshape(*_AVLETTERS_SHAPE, max(1, columns.shape[1]), order="F")
        return np.ascontiguousarray(images.transpose(2, 0, 1), np.uint8)
    except Exception as error:  # SciPy raises many types of exception for a corrupt file.
        raise InputError(f"{path}: not an AVLetters file with 60x80 frames in `vid`") from error


def _read_images(paths: Sequence[Path]) -> Iterator[GreyImage]:
    """Yields the 8-bit luma of each image, with its EXIF orientation applied.

    An image of over 8 bits does not state its white level, so all images of a clip are scaled by
    the smallest standard range that contains them: [0, 1], or 8, 10, 12, 14, 16, 24, 31 or 32 bits.
    """

    @functools.cache
    def compute_gain() -> float:
        max_value = max(_read_image(path).max() for path in paths)
        limit = next((limit for limit in _RANGE_LIMITS if max_value < limit), max_value)
        return _LEVEL_COUNT if limit == _RANGE_LIMITS[0] else _LEVEL_COUNT / limit

    for values in map(_read_image, paths):
        if values.dtype != np.uint8:
            values = np.clip(values * compute_gain(), 0, _LEVEL_COUNT - 1).astype(np.uint8)
        yield values


def _read_image(path: Path) -> np.ndarray:
    """Returns uint8 luma, or the stored values as floats for an image of over 8 bits."""
    try:
        with Image.open(path, formats=_IMAGE_FORMATS) as image:
            files.check_resolution(path, *image.size)
            sample_format = getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat)
            upright = ImageOps.exif_transpose(image)
            if not upright.mode.startswith(("I", "F")):
                return np.asarray(upright.convert("L"))
            values = np.asarray(upright)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the image exceeds the limit of 8192x4320 pixels") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: not an image, or truncated") from error
    if values.dtype == np.int32 and sample_format != _TIFF_SIGNED_FORMAT:
        values = values.view(np.uint32)  # Pillow has no unsigned 32-bit mode.
    return np.nan_to_num(values.astype(float), posinf=0, neginf=0)


def _read_video(path: Path, start: float) -> Iterator[Frame]:
    """Yields the frames from a key frame no later than the time `start`."""
    seek_point = find_seek_point(path, start) if start else None
    with open_container(path) as container:
        if (stream := select_video_stream(container)) is None:
            raise InputError(f"{path}: no video stream")
        if (codec := stream.codec_context) is None:
            raise InputError(f"{path}: no decoder for the codec of the video stream")
        files.check_resolution(path, codec.width, codec.height)
        codec.thread_type = "AUTO"
        codec.thread_count = 0 if codec.width * codec.height > _MIN_THREADED_PIXELS else 1
        reformatter, display_steps = VideoReformatter(), None
        packets, origin = container.demux(), None
        if seek_point:
            timestamp, origin = seek_point
            packets = seek_packets(container, stream, timestamp)
        decoded_frames = _decode_stream(path, container, stream, packets)
        for time, frame in assign_frame_times(decoded_frames, container, stream, origin):
            files.check_resolution(path, frame.width, frame.height)
            files.check_duration(path, time)
            display_steps = display_steps or _get_display_steps(stream, frame)
            pixels, is_limited_range = _extract_luma(frame, reformatter)
            yield Frame(time, pixels, *display_steps, is_limited_range)
        if display_steps is None:
            raise InputError(f"{path}: corrupt or truncated (no frame could be decoded)")


def _decode_stream(
    path: Path, container: InputContainer, stream: av.VideoStream, packets: Iterable[av.Packet]
) -> Iterator[av.VideoFrame]:
    """Decodes `stream`, skipping corrupt packets. Raises if they are many, or if it is truncated.

    A long recording may end in a partial frame, as when the recorder was stopped while writing.
    """
    end_time, packet_count, corrupt_count, is_last_frame_partial = 0.0, 0, 0, False
    for packet in packets:
        if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end_time = max(end_time, to_seconds(timestamp + (packet.duration or 0), packet))
        if packet.stream is stream:
            packet_count += 1
            try:
                for frame in stream.decode(packet):
                    is_last_frame_partial = frame.is_corrupt
                    yield frame
            except av.InvalidDataError:
                corrupt_count += 1
    header_seconds = get_header_seconds(container)
    is_header_exact = container.format.name.startswith(_EXACT_DURATION_FORMATS)
    if is_header_exact and end_time < header_seconds - _MAX_MISSING_SECONDS:
        raise InputError(f"{path}: truncated after {end_time:.1f} of {header_seconds:.1f} seconds")
    start_time = (container.start_time or 0) / av.time_base
    if is_last_frame_partial and end_time - start_time < _SHORT_CLIP_SECONDS:
        raise InputError(f"{path}: truncated in the middle of a frame")
    if corrupt_count > _MAX_CORRUPT_FRACTION * packet_count:
        raise InputError(f"{path}: corrupt ({corrupt_count} frames cannot be decoded)")


def _get_display_steps(stream: av.VideoStream, frame: av.VideoFrame) -> tuple[complex, complex]:
    """Returns `Frame.column_step` and `row_step`, from the display matrix and pixel aspect."""
    column_step, row_step = 1 + 0j, 1j
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if a * d != b * c:
            column_step = complex(a, b) / abs(complex(a, b))
            row_step = column_step * (1j if a * d > b * c else -1j)
    return column_step * float(stream.sample_aspect_ratio or 1), row_step


def _extract_luma(frame: av.VideoFrame, reformatter: VideoReformatter) -> tuple[GreyImage, bool]:
    """Returns the 8-bit luma, without copying if possible, and whether its range is limited."""
    if frame.format.name not in _PLANAR_LUMA_FORMATS:
        grey = reformatter.reformat(frame, format="gray", dst_color_range=ColorRange.JPEG)
        return grey.to_ndarray(), False
    plane = frame.planes[0]
    rows = np.asarray(plane, np.uint8).reshape(plane.height, plane.line_size)
    return rows[:, : plane.width], frame.color_range != ColorRange.JPEG
