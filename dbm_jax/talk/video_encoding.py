"""Encodes camera frames as silent H.264 video that browsers and `dbm-jax train` can decode."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av

from dbm_jax import media
from dbm_jax.media.frames import read_frames
from dbm_jax.media.geometry import Frame
from dbm_jax.talk.messages import MAX_PIXEL_COUNT, CameraFrame

_TIME_BASE = Fraction(1, 1000)
_NOMINAL_FPS = 30
_X264_OPTIONS = {"preset": "superfast", "crf": "14", "tune": "zerolatency"}
_X264_SIGNATURE = (b"x264 - core", b" subme=1 ", b" bframes=0 ", b" crf=14.0 ")
"""Parts of the settings string that x264 puts in the first frame, for version 0.2.0's options."""
_SIGNATURE_SEARCH_BYTES = 2048
_MAX_REPLAY_SECONDS = 30.0


def encode_video(frames: Iterable[CameraFrame]) -> bytes:
    """Encodes `frames` as a variable-frame-rate MP4 file that preserves their timestamps."""
    frames, buffer = iter(frames), io.BytesIO()
    first_frame, pts = next(frames), -1
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", _NOMINAL_FPS, options=_X264_OPTIONS)
        codec = stream.codec_context
        codec.height, codec.width, codec.time_base = *first_frame.pixels.shape, _TIME_BASE
        for time, pixels in itertools.chain([first_frame], frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="gray")
            frame = frame.reformat(format="yuv420p", src_color_range="JPEG", dst_color_range="MPEG")
            pts = max(round((time - first_frame.time) / _TIME_BASE), pts + 1)
            frame.pts, frame.time_base = pts, _TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def has_encoder_signature(path: Path) -> bool:
    """Returns whether `path` has exactly one stream, and the settings of `encode_video`."""
    with contextlib.suppress(OSError, av.FFmpegError), path.open("rb") as file:
        header = file.read(_SIGNATURE_SEARCH_BYTES)
        if all(part in header for part in _X264_SIGNATURE):
            file.seek(0)
            with av.open(file, format="mp4") as container:
                return len(container.streams) == 1
    return False


def transcode_for_replay(path: Path) -> bytes:
    """Transcodes the start of a video or image sequence to an MP4 file that browsers can play."""
    frames = read_frames(path, image_fps=media.Roi().image_fps)
    frames = itertools.takewhile(lambda frame: frame.time < _MAX_REPLAY_SECONDS, frames)
    return encode_video(map(_downscale_frame, frames))


def _downscale_frame(frame: Frame) -> CameraFrame:
    """Resizes `frame` to even sides and an area of about `MAX_PIXEL_COUNT` at most."""
    size = frame.size * min(math.sqrt(MAX_PIXEL_COUNT / (frame.size.real * frame.size.imag)), 1)
    width, height = (2 * math.ceil(side / 2) for side in (size.real, size.imag))
    return CameraFrame(frame.time, frame.resize(width, height))
