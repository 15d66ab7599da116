"""Media containers: safe opening, stream selection, and repair of unreliable timing metadata."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from dbm_jax.errors import InputError
from dbm_jax.media import files

# Only self-contained formats. Playlists (HLS, DASH, concat, SDP) refer to other files and network
# addresses, and FFmpeg recognises them by content, whatever their file name.
_ALLOWED_FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,mxf,dv,gif,nut,ivf,yuv4mpegpipe,h264,hevc,"
    "wav,w64,flac,mp3,aac,aiff,au,caf,nistsphere"
)
_OPEN_OPTIONS = {"format_whitelist": _ALLOWED_FORMATS, "protocol_whitelist": "file"}
_THUMBNAIL_FRAME_FRACTION = 0.1  # Of the frames in the longest video stream.
_MATROSKA_DURATION = re.compile(r"(\d+):(\d+):(\d+\.?\d*)")

_DEFAULT_FPS = 25
_MAX_FRAME_PERIOD_SECONDS = 0.1  # A longer interval is a gap, and does not predict the next.
_FORMATS_WITHOUT_PTS = ("avi", "asf")  # FFmpeg's estimates of their presentation times are poor.
_FORMATS_WITHOUT_DURATION = ("mp3", "aac", "mpegvideo")  # FFmpeg estimates it from the bit rate.
_AVI_UNKNOWN_FRAME_COUNT = 2**30  # The placeholder in the header of an AVI written to a pipe.
_MIN_STEP_SECONDS, _MAX_STEP_SECONDS = -0.1, 10.0  # Other timestamp steps are discontinuities.

# Clips at normal speed have this tag too, and drop below its rate in low light.
_CAPTURE_FPS_TAG = "com.android.capture.fps"
_MAX_NORMAL_CAPTURE_FPS, _MIN_SLOW_MOTION_FACTOR = 60, 1.5


class Segment(NamedTuple):
    """The span of one of the recordings concatenated in a file, in its own timestamps' seconds."""

    start: float
    end: float


class SeekPoint(NamedTuple):
    """The timestamp to seek to, and that of the video's first frame."""

    timestamp: int
    origin: int


@contextlib.contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Opens a video or audio file so that FFmpeg can read no other file or network address.

    Raises:
        InputError: The file is unreadable or too long, or FFmpeg fails in the caller's block.
    """
    with _open_file(path) as container:
        try:
            seconds = get_header_seconds(container)
            if seconds > files.MAX_SECONDS and _allows_discontinuities(container):
                # FFmpeg's estimate includes the jumps between concatenated recordings.
                seconds = sum(segment.end - segment.start for segment in read_segments(path))
            files.check_duration(path, seconds)
            yield container
        except av.FFmpegError as error:
            raise InputError(f"{path}: corrupt or truncated ({error.strerror})") from error


def is_container(path: Path) -> bool:
    """Returns whether FFmpeg reads the clip: it is not an image directory or an AVLetters file."""
    return not path.is_dir() and path.suffix.lower() != ".mat"


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Selects the default video stream, or else the first. Cover art and thumbnails never count.

    A thumbnail track may be flagged as the default, so it is recognised by its frame count.
    """
    streams = _list_video_streams(container)
    if len(streams) > 1:
        counts = [_estimate_frame_count(stream) for stream in streams]
        threshold = _THUMBNAIL_FRAME_FRACTION * max(counts)
        streams = [s for s, count in zip(streams, counts, strict=True) if not 0 < count < threshold]
    return _select_default(streams)


def select_audio_stream(container: InputContainer) -> av.AudioStream | None:
    """Selects the default audio stream, or else the first."""
    return _select_default(container.streams.audio)


def describe_video_selection(path: Path) -> str:
    """Returns a cache key suffix that names the selected video stream, or "" for the first."""
    if not is_container(path):
        return ""
    with _open_file(path) as container:
        stream = select_video_stream(container)
        if stream is None or stream is _list_video_streams(container)[0]:
            return ""
        return f" stream {stream.index}"


def probe_duration(path: Path) -> float | None:
    """Returns the seconds of a file's video, or else of its audio, without decoding it.

    The result is None if `path` is not a readable container, or does not state its duration.
    """
    with contextlib.suppress(InputError):
        return _probe_duration(path, files.get_version(path)) or None
    return None


def find_seek_point(path: Path, time: float) -> SeekPoint | None:
    """Finds where to start decoding a video to get the frame at `time`, in capture seconds.

    Formats without an index seek inexactly, so each attempt is verified by decoding a key frame.

    Returns:
        The seek point, or None to decode from the start, as when timestamps are not continuous.
    """
    with open_container(path) as container, contextlib.suppress(av.FFmpegError):
        stream = select_video_stream(container)
        if stream is None or stream.codec_context is None or not stream.time_base:
            return None
        if _allows_discontinuities(container) and _read_segments(path, files.get_version(path))[1:]:
            return None

        if (origin := _decode_timestamp(container, stream, container.demux())) is None:
            return None
        ticks_per_second = get_slow_motion_factor(container, stream) / stream.time_base
        margins = (2**exponent - 1 for exponent in itertools.count())
        for margin in itertools.takewhile(lambda margin: margin < time, margins):
            target = origin + int((time - margin) * ticks_per_second)
            packets = seek_packets(container, stream, target)
            timestamp = _decode_timestamp(container, stream, packets)
            if timestamp is not None and timestamp - origin <= time * ticks_per_second:
                return SeekPoint(target, origin)
    return None


def seek_packets(
    container: InputContainer, stream: av.VideoStream, timestamp: int
) -> Iterator[av.Packet]:
    """Seeks to `timestamp`, and yields all streams' packets from a key frame of `stream`."""
    container.seek(timestamp, stream=stream)
    return itertools.dropwhile(
        lambda packet: not (packet.stream is stream and packet.is_keyframe), container.demux()
    )


def assign_frame_times(
    frames: Iterable[av.VideoFrame],
    container: InputContainer,
    stream: av.VideoStream,
    origin: int | None = None,
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yields each frame with its capture time, in seconds since the first frame.

    If a timestamp is missing, decreasing or discontinuous, the previous frame period is repeated.
    After a seek, `origin` is the timestamp of the video's first frame.
    """
    period, slow_motion_factor = (
        _get_frame_period(stream),
        get_slow_motion_factor(container, stream),
    )
    time_base = float(stream.time_base or 0)
    time, previous = -period, None
    for frame in frames:
        timestamp = _get_timestamp(frame, container)
        step = 0.0 if timestamp is None or previous is None else (timestamp - previous) * time_base
        if origin is not None and timestamp is not None:
            step, origin = (timestamp - origin) * time_base - time, None
        elif step <= 0 or is_discontinuity(container, step):
            step = period
        elif step <= _MAX_FRAME_PERIOD_SECONDS:
            period = step
        time, previous = time + step, timestamp
        yield time / slow_motion_factor, frame


def get_slow_motion_factor(container: InputContainer, stream: av.VideoStream) -> float:
    """Returns capture rate / playback rate for Android slow motion, and 1 for any other video."""
    with contextlib.suppress(KeyError, ValueError):
        capture_fps = float(container.metadata[_CAPTURE_FPS_TAG])
        factor = capture_fps * _get_frame_period(stream)
        if _MAX_NORMAL_CAPTURE_FPS < capture_fps < math.inf and factor >= _MIN_SLOW_MOTION_FACTOR:
            return factor
    return 1


def is_discontinuity(container: InputContainer, step_seconds: float) -> bool:
    """Returns whether a timestamp step of `step_seconds` starts a concatenated recording."""
    is_continuous = _MIN_STEP_SECONDS <= step_seconds <= _MAX_STEP_SECONDS
    return not is_continuous and _allows_discontinuities(container)


def read_segments(path: Path) -> list[Segment]:
    """Lists the recordings concatenated in a file, by demuxing its video without decoding it."""
    segments: list[Segment] = []
    with _open_file(path) as container:
        if (stream := select_video_stream(container)) is None:
            return []
        period, previous_dts = _get_frame_period(stream), 0.0
        for packet in container.demux(stream):
            if packet.pts is None or packet.dts is None:
                continue
            pts, dts = to_seconds(packet.pts, packet), to_seconds(packet.dts, packet)
            if not segments or is_discontinuity(container, dts - previous_dts):
                segments.append(Segment(pts, pts))
            elif 0 < dts - previous_dts <= _MAX_FRAME_PERIOD_SECONDS:
                period = dts - previous_dts
            start, end = segments[-1]
            segments[-1] = Segment(min(start, pts), max(end, pts + period))
            previous_dts = dts
    return segments


def get_header_seconds(container: InputContainer) -> float:
    """Returns the duration that the header states or FFmpeg estimates, or 0 if it is unknown."""
    if container.format.name == "avi" and container.streams.video:
        streams = (s for s in container.streams.video if s.frames < _AVI_UNKNOWN_FRAME_COUNT)
        return max((to_seconds(stream.frames, stream) for stream in streams), default=0)
    return (container.duration or 0) / av.time_base


def to_seconds(ticks: int | None, source: Stream | av.Packet) -> float:
    """Converts `ticks` in the time base of `source` to seconds, or to 0 if either is unknown."""
    return float((ticks or 0) * (source.time_base or 0))


@functools.cache
def _read_segments(path: Path, version: int) -> list[Segment]:
    return read_segments(path)


@functools.lru_cache(4096)
def _probe_duration(path: Path, version: int) -> float:
    with open_container(path) as container:
        if container.format.name in _FORMATS_WITHOUT_DURATION:
            return 0
        if (stream := select_video_stream(container)) is None:
            return get_header_seconds(container)
        if _allows_discontinuities(container):
            return sum(end - start for start, end in _read_segments(path, version))
        seconds = 0 if container.format.name == "avi" else _get_stream_seconds(stream)
        factor = get_slow_motion_factor(container, stream)
        return (seconds or get_header_seconds(container)) / factor


def _decode_timestamp(
    container: InputContainer, stream: av.VideoStream, packets: Iterable[av.Packet]
) -> int | None:
    """Returns the timestamp of the first frame of `stream` that `packets` decode to."""
    frames = (f for packet in packets if packet.stream is stream for f in stream.decode(packet))
    return next((_get_timestamp(frame, container) for frame in frames), None)


def _get_timestamp(frame: av.VideoFrame, container: InputContainer) -> int | None:
    return frame.dts if container.format.name in _FORMATS_WITHOUT_PTS else frame.pts


def _open_file(path: Path) -> InputContainer:
    files.check_regular_file(path)
    try:
        return av.open(path, container_options=_OPEN_OPTIONS)
    except av.FFmpegError as error:
        raise InputError(f"{path}: not a video or audio file, or truncated") from error


def _list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    return [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]


def _select_default[S: Stream](streams: Sequence[S]) -> S | None:
    return max(streams, key=lambda s: bool(s.disposition & Disposition.default), default=None)


def _estimate_frame_count(stream: av.VideoStream) -> float:
    """Returns the frame count that the headers state or imply, or 0 if it is unknown."""
    return stream.frames or _get_stream_seconds(stream) * float(stream.guessed_rate or 0)


def _get_stream_seconds(stream: av.VideoStream) -> float:
    """Returns the duration that the stream's header states, or 0 if it is unknown."""
    if tag := _MATROSKA_DURATION.fullmatch(stream.metadata.get("DURATION", "")):
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return to_seconds(stream.duration, stream)


def _allows_discontinuities(container: InputContainer) -> bool:
    """Returns whether files of this format, such as ts or mpg, can be concatenated bytewise."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def _get_frame_period(stream: av.VideoStream) -> float:
    """Returns the nominal interval between frames, in seconds."""
    return 1 / float(stream.guessed_rate or _DEFAULT_FPS)
