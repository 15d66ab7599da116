"""Re-encodes a GRID clip with the formats, geometries and lighting of real recordings."""

import dataclasses
import functools
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks import lighting
from dbm_jax.media import SAMPLE_RATE, Pose, read_audio

type Planes = list[np.ndarray]  # Y, then U and V at half the width and height.

_SOURCE_FPS = 25
_SUBSAMPLING = (1, 2, 2)  # Of each plane.
_GRID_FACE_POSE = Pose(158 + 177j, 144)  # Of speaker s1.
_LIMITED_RANGE_GAIN = 219 / 255

_CODECS = {
    ".webm": ("libvpx", {"deadline": "realtime", "cpu-used": "8", "b": "2M"}, "libopus"),
    ".mpg": ("mpeg1video", {"qmax": "3", "b": "2M"}, "mp2"),
    ".avi": ("mpeg4", {"qmax": "3", "b": "2M"}, "pcm_s16le"),
}
"""The video codec, its options and the audio codec for each suffix. Others use `_H264`."""
_H264 = ("libx264", {"preset": "ultrafast", "crf": "18"}, "aac")
_B_FRAME_OPTIONS = {"bf": "3", "b_strategy": "0"}


@dataclasses.dataclass(frozen=True)
class Recording:
    """A clip and its encoding settings.

    Attributes:
        times: The timestamp of each frame, in seconds.
        transform: Maps `(frame_index, planes)` to the planes that are encoded.
    """

    frames: list[Planes]
    times: np.ndarray
    audio: np.ndarray | None = None
    fps: int = _SOURCE_FPS
    transform: Callable[[int, Planes], Planes] = lambda _, planes: planes
    suffix: str = ".mp4"
    pixel_format: str = "yuv420p"
    pixel_aspect: Fraction = Fraction(1)
    rotation: int = 0
    mirror_tag: bool = False
    audio_start: float = 0.0
    audio_rate: int = SAMPLE_RATE
    audio_layout: str = "mono"
    b_frames: bool = False
    tags: dict[str, str] = dataclasses.field(default_factory=dict)


def write_recording(recording, path):
    """Encodes `recording` with the codecs for the suffix of `path`, and returns `path`."""
    video_codec, options, audio_codec = _CODECS.get(path.suffix, _H264)
    if recording.b_frames:
        video_codec, options = _H264[0], _H264[1] | _B_FRAME_OPTIONS
    time_base = Fraction(1, recording.fps if path.suffix in (".avi", ".mpg") else 600)
    height, width = recording.transform(0, recording.frames[0])[0].shape
    muxer_options = {"movflags": "use_metadata_tags"} if recording.tags else {}
    with av.open(str(path), "w", container_options=muxer_options) as container:
        container.metadata.update(recording.tags)
        video = container.add_stream(
            video_codec, recording.fps, options, width=width, height=height
        )
        codec = video.codec_context
        codec.pix_fmt, codec.time_base = recording.pixel_format, time_base
        codec.sample_aspect_ratio, codec.thread_count = recording.pixel_aspect, 1
        if recording.rotation or recording.mirror_tag:
            video.set_display_rotation(recording.rotation, hflip=recording.mirror_tag)
        if recording.audio is not None:
            _mux_audio(container, recording, audio_codec)
        for index, (time, planes) in enumerate(zip(recording.times, recording.frames, strict=True)):
            packed = np.concatenate([plane.ravel() for plane in recording.transform(index, planes)])
            frame = av.VideoFrame.from_ndarray(packed.reshape(-1, width), "yuv420p")
            frame.pts, frame.time_base = round(time / time_base), time_base
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def write_variant(name, source, output_directory):
    """Writes variant `name` of `source`, a 25 fps clip with audio, and returns the new path."""
    recording, stem = _read_recording(source), f"{Path(source).stem}-{name}"
    if name == "size_halves":
        return _write_resolution_change(recording, Path(output_directory, f"{stem}.ts"))
    recording = _MODIFIERS[name](recording)
    return write_recording(recording, Path(output_directory, stem + recording.suffix))


def write_long_video(sources, minutes, output_directory):
    """Repeats four of the 3 s `sources` at 1080p for `minutes`, and returns the new path."""
    clips = [write_variant("1080p", source, output_directory) for source in sources[:4]]
    path = output_directory / "long.mp4"
    _concatenate_videos([clips[index % len(clips)] for index in range(round(20 * minutes))], path)
    return path


def _concatenate_videos(sources, path):
    """Remuxes the video streams of `sources`, which have the same encoding, into one file."""
    with av.open(path, "w") as output:
        stream, end = None, 0
        for source in sources:
            with av.open(source) as container:
                stream = stream or output.add_stream_from_template(container.streams.video[0])
                offset = end
                for packet in filter(lambda packet: packet.size, container.demux(video=0)):
                    packet.pts += offset
                    packet.dts += offset
                    packet.stream = stream
                    end = max(end, packet.pts + packet.duration)
                    output.mux(packet)


def _read_recording(path):
    with av.open(str(path)) as container:
        frames = [_split_planes(frame) for frame in container.decode(video=0)]
    return Recording(frames, np.arange(len(frames)) / _SOURCE_FPS, read_audio(path))


def _split_planes(frame):
    packed = frame.to_ndarray(format="yuv420p")
    return [packed[: frame.height], *packed[frame.height :].reshape(2, frame.height // 2, -1)]


def _mux_audio(container, recording, codec):
    # FFmpeg's default AAC coder can hang on digital silence.
    options = {"aac_coder": "twoloop"} if codec == "aac" else {}
    stream = container.add_stream(
        codec, recording.audio_rate, options, layout=recording.audio_layout
    )
    frame = av.AudioFrame.from_ndarray(recording.audio[None], "flt", "mono")
    frame.rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
    frame.pts = round(recording.audio_start * SAMPLE_RATE)
    container.mux([*stream.encode(frame), *stream.encode()])


def _write_resolution_change(recording, path):
    """Concatenates two MPEG-TS files, of which the second has half the resolution."""
    split = len(recording.times) // 2
    first_audio, second_audio = np.split(recording.audio, [split * SAMPLE_RATE // _SOURCE_FPS])
    first = Recording(recording.frames[:split], recording.times[:split], first_audio)
    second = Recording(recording.frames[split:], recording.times[:-split], second_audio)
    parts = first, _map_planes(cv2.pyrDown)(second)
    path.write_bytes(b"".join([write_recording(part, path).read_bytes() for part in parts]))
    return path


# Each of the next six functions returns a modifier, which maps a `Recording` to another.


def _replace_fields(**fields):
    return functools.partial(dataclasses.replace, **fields)


def _map_planes(function, **fields):
    return _replace_fields(transform=lambda _, planes: list(map(function, planes)), **fields)


def _rotate_with_tag(degrees):
    """Rotates the stored pixels, and sets the display rotation that undoes it."""
    return _map_planes(lambda plane: np.rot90(plane, -degrees // 90), rotation=degrees)


def _letterbox(width, height, zoom):
    """Scales the image by `zoom`, and centers it in a black frame of `width` by `height`."""

    def transform(_, planes):
        padded = []
        for plane, factor, black in zip(planes, _SUBSAMPLING, (16, 128, 128), strict=True):
            rows, columns = (round(size * factor * zoom / 4) * 4 // factor for size in plane.shape)
            top, left = (height // factor - rows) // 2, (width // factor - columns) // 2
            scaled = cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_CUBIC)
            padded.append(cv2.copyMakeBorder(scaled, top, top, left, left, 0, value=black))
        return padded

    return _replace_fields(transform=transform)


def _warp_frames(get_motion):
    """Rotates and translates each frame by `get_motion(seconds)`, in degrees and pixels x + iy."""

    def warp_plane(plane, degrees, shift):
        size = plane.shape[::-1]
        matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 1)
        matrix[:, 2] += shift.real, shift.imag
        return cv2.warpAffine(plane, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)

    def transform(index, planes):
        degrees, shift = get_motion(index / _SOURCE_FPS)
        pairs = zip(planes, _SUBSAMPLING, strict=True)
        return [warp_plane(plane, degrees, shift / factor) for plane, factor in pairs]

    return _replace_fields(transform=transform)


def _scale_luma(gain):
    table = np.clip(16 + gain * (np.arange(256) - 16), 16, 235).round().astype(np.uint8)
    return _replace_fields(transform=lambda _, planes: [cv2.LUT(planes[0], table), *planes[1:]])


def _relight_planes(condition, index, planes):
    full_range = (planes[0] - 16.0) / _LIMITED_RANGE_GAIN
    relit = lighting.apply_lighting(condition, full_range, _GRID_FACE_POSE, index)
    return [np.uint8(16.5 + _LIMITED_RANGE_GAIN * relit), *planes[1:]]


def _resample_frames(recording, times, **fields):
    """Selects the nearest frame to each of `times`, as frame rate converters do."""
    frames = [recording.frames[np.abs(recording.times - time).argmin()] for time in times]
    return dataclasses.replace(recording, frames=frames, times=times, **fields)


def _convert_frame_rate(recording, fps):
    frame_count = round(len(recording.times) / _SOURCE_FPS * fps)
    return _resample_frames(recording, np.arange(frame_count) / fps, fps=fps)


def _vary_frame_rate(recording):
    """Uses 50 fps for the first second, and then 25 fps with every tenth frame dropped."""
    later_times = [time for index, time in enumerate(recording.times[25:]) if index % 10 != 5]
    return _resample_frames(recording, np.array([*np.arange(50) / 50, *later_times]))


def _delay_start(recording):
    return dataclasses.replace(recording, times=recording.times + 7, audio_start=7)


def _trim_audio_start(recording):
    audio = recording.audio[SAMPLE_RATE // 4 :]
    return dataclasses.replace(recording, audio=audio, audio_start=0.25)


def _add_second_face(recording):
    """Adds the same clip beside the speaker, at half size and reversed in time."""

    def join_planes(plane, other):
        small = cv2.pyrDown(other)
        return np.hstack([np.pad(small, ((0, len(plane) - len(small)), (0, 0)), "edge"), plane])

    def transform(index, planes):
        return list(map(join_planes, planes, recording.frames[-1 - index], strict=True))

    return dataclasses.replace(recording, transform=transform)


def _add_still_face(recording):
    """Adds the clip's middle frame beside the speaker, at the same size."""
    still = recording.frames[len(recording.frames) // 2]
    frames = [list(map(np.hstack, zip(planes, still, strict=True))) for planes in recording.frames]
    return dataclasses.replace(recording, frames=frames)


def _blank_frames(index, planes):
    """Replaces the first three frames, and two in the middle of the sentence, with gray."""
    is_blank = index in (0, 1, 2, 36, 37)
    return [np.full_like(plane, 128) for plane in planes] if is_blank else planes


def _crop_close_up(_, planes):
    """Crops speaker s1 from the brows to below the chin."""
    return [
        cv2.resize(plane[130 // k : 265 // k, 62 // k : 242 // k], (640 // k, 480 // k))
        for plane, k in zip(planes, _SUBSAMPLING, strict=True)
    ]


def _simulate_dim_webcam(recording):
    """Captures dark, noisy, motion-blurred frames at 10 fps, and stores each three times."""
    pairs = zip(recording.frames[:1] + recording.frames, recording.frames, strict=False)
    blurred = [
        [cv2.addWeighted(previous[0], 0.5, current[0], 0.5, 0), *current[1:]]
        for previous, current in pairs
    ]
    captured = _convert_frame_rate(dataclasses.replace(recording, frames=blurred), 10)
    frames = [planes for planes in captured.frames for _ in range(3)]

    def transform(index, planes):
        return _relight_planes("webcam", index // 3, planes)

    times = np.arange(len(frames)) / 30
    return Recording(frames, times, recording.audio, fps=30, transform=transform)


def _simulate_slow_motion(recording):
    """Captures at 120 fps and plays at 30 fps, as Android's camera does."""
    captured = _convert_frame_rate(recording, 120)
    tags = {"com.android.capture.fps": "120"}
    return dataclasses.replace(captured, times=4 * captured.times, fps=30, tags=tags)


def _pad_with_stillness(recording):
    """Holds the first and the last frame for one second each."""
    frames = recording.frames
    frames = frames[:1] * _SOURCE_FPS + frames + frames[-1:] * _SOURCE_FPS
    audio = np.pad(recording.audio, SAMPLE_RATE)
    return Recording(frames, np.arange(len(frames)) / _SOURCE_FPS, audio)


_MODIFIERS = {
    "plain": _replace_fields(),
    **{f"rotated_{degrees}": _rotate_with_tag(degrees) for degrees in (90, 180, 270)},
    "portrait": _letterbox(360, 640, 1),
    "padded": _letterbox(856, 480, 1),
    "mirrored": _map_planes(np.fliplr),
    "720p": _letterbox(1280, 720, 2.5),
    "1080p": _letterbox(1920, 1080, 3.75),
    "non_square_pixels": _map_planes(
        lambda plane: cv2.resize(plane, None, fx=4 / 3, fy=1, interpolation=cv2.INTER_CUBIC),
        pixel_aspect=Fraction(3, 4),
    ),
    "10_bit": _replace_fields(pixel_format="yuv420p10le"),
    "grey": _replace_fields(pixel_format="gray"),
    **{f"{fps}_fps": functools.partial(_convert_frame_rate, fps=fps) for fps in (24, 30, 50, 60)},
    "variable_rate": _vary_frame_rate,
    "late_start": _delay_start,
    **{name: _replace_fields(suffix=f".{name}") for name in ("mov", "mkv", "webm", "avi")},
    "no_audio": _replace_fields(audio=None),
    "48_khz_stereo": _replace_fields(audio_rate=48_000, audio_layout="stereo"),
    "late_audio": _trim_audio_start,
    "drifting": _warp_frames(
        lambda t: (3 * np.sin(1.5 * t), 30 * np.sin(2 * t) - 12j * np.sin(3 * t))
    ),
    "tilted": _warp_frames(lambda _: (10, 0j)),
    "dimmer": _scale_luma(0.5),
    "brighter": _scale_luma(1.3),
    "second_face": _add_second_face,
    "missing_face": _replace_fields(transform=_blank_frames),
    "stillness": _pad_with_stillness,
    **{
        condition: _replace_fields(transform=functools.partial(_relight_planes, condition))
        for condition in ("fade_in", "exposure", "mains_bands", "side_light")
    },
    "dim_webcam": _simulate_dim_webcam,
    "close_up": _replace_fields(transform=_crop_close_up),
    "still_face": _add_still_face,
    "avi_b_frames": _replace_fields(suffix=".avi", b_frames=True),
    "slow_motion": _simulate_slow_motion,
}

VARIANTS = (*_MODIFIERS, "size_halves")
"""The names that `write_variant` accepts."""
