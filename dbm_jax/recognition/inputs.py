"""Loads a recording as a `Clip`: the arrays for the source nodes of a pipeline."""

import math
import os
from pathlib import Path

import numpy as np

from dbm_jax import media, storage
from dbm_jax.corpora import Utterance
from dbm_jax.errors import InputError
from dbm_jax.formats import features as feature_files
from dbm_jax.media import files
from dbm_jax.media.intervals import WHOLE
from dbm_jax.pipeline import Clip, Node, Source

type File = str | os.PathLike

MAX_SECONDS = 120.0
"""The maximum duration of a clip that is loaded whole, as by training, `align` and `features`."""

STREAM_NAMES = "video", "audio", "features"
"""The streams that a clip may have. The first that a model reads sets the clip's duration."""

_DURATION_TOLERANCE_SECONDS = 0.2
"""The maximum difference in duration between precomputed features and their recording."""


def make_utterance(
    recording: File, audio: File | None = None, features: File | None = None
) -> Utterance:
    """Returns an untranscribed utterance for `recording`, a file of video, audio or features."""
    path = storage.expand_path(recording)
    if not features and feature_files.is_feature_file(path):
        features = path
    audio, features = (storage.expand_path(file) if file else None for file in (audio, features))
    return Utterance(str(recording), path, "", audio=audio, features=features)


def load_utterance(node: Node, roi: media.Roi, utterance: Utterance) -> Clip:
    """Loads the input streams of `node`, and for video the mask "face_detected".

    It decodes no stream that `node` does not read. All streams get the duration of the video, or
    else of the audio or features, as a whole number of frames at `roi.fps`.

    Args:
        node: The output node of the pipeline that will process the clip.
        roi: How to crop the mouth.
        utterance: The files, and the segment of them to load.

    Raises:
        InputError: If a required file is unreadable, or the clip is over `MAX_SECONDS` long.
    """
    if not get_source(node, "video"):
        streams = load_streams(node, roi, utterance)
        seconds = count_frames(node, streams, roi.fps) / roi.fps
        files.check_clip_duration(utterance.location, seconds, MAX_SECONDS)
        return slice_streams(node, streams, 0, seconds)
    chunk = load_chunk(utterance, roi)
    seconds = len(chunk.crops) / roi.fps
    streams = slice_streams(node, load_streams(node, roi, utterance, seconds), 0, seconds)
    return {"video": chunk.crops, "face_detected": chunk.seen, **streams}


def load_streams(
    node: Node, roi: media.Roi, utterance: Utterance, seconds: float | None = None
) -> Clip:
    """Loads the audio and features that `node` reads, of any duration. See `load_features`."""
    streams = {}
    if get_source(node, "audio"):
        check_mfcc_origin(node, utterance)
        if (mfcc := load_mfcc(utterance)) is None:
            path = utterance.audio or utterance.path
            raise InputError(f"{path}: no audio stream, but the model requires audio")
        streams["audio"] = mfcc
    if source := get_source(node, "features"):
        streams["features"] = load_features(utterance, source, roi, seconds)
    return streams


def slice_streams(node: Node, streams: Clip, start: float, seconds: float) -> Clip:
    """Applies `slice_frames` to the audio and features in `streams` that `node` reads."""
    return {
        source.name: slice_frames(streams[source.name], start, seconds, source.rate)
        for source in node.iter_sources()
        if source.name != "video"
    }


def count_frames(node: Node, clip: Clip, fps: float) -> int:
    """Returns the duration of the primary stream of `node` in `clip`, in frames at `fps`."""
    source = get_primary_source(node)
    return max(round(len(clip[source.name]) / source.rate * fps), 1)


def get_face_mask(clip: Clip) -> np.ndarray:
    """Returns `clip["face_detected"]`, which defaults to true for every crop."""
    return clip.get("face_detected", np.ones(len(clip["video"]), bool))


def is_video_only(node: Node) -> bool:
    """Returns whether video is the only input of `node`, so that bad video leaves no evidence."""
    return all(source.name == "video" for source in node.iter_sources())


def get_source(node: Node, name: str) -> Source | None:
    """Returns the input of `node` named "video", "audio" or "features", if it has one."""
    return next((source for source in node.iter_sources() if source.name == name), None)


def get_primary_source(node: Node) -> Source:
    """Returns the input that sets a clip's duration: video, or else audio, or else features."""
    return next(filter(None, (get_source(node, name) for name in STREAM_NAMES)))


def load_features(
    utterance: Utterance, source: Source, roi: media.Roi, seconds: float | None = None
) -> np.ndarray:
    """Loads the precomputed features of `utterance`, trimmed or padded to its duration.

    Args:
        utterance: The files, and the segment of them to load.
        source: The expected frame rate and width. A `source.width` of 0 accepts any width.
        roi: Gives the frame rate of a directory of images.
        seconds: The clip's duration. By default it comes from the recording's header, or else
            from the features.

    Raises:
        InputError: If their width differs from that of `source`, or their duration at its frame
            rate differs from the recording's.
    """
    path, interval = resolve_features_path(utterance), utterance.interval
    matrix = feature_files.open_matrix(path)
    if source.width not in (0, width := matrix.shape[1]):
        raise InputError(f"{path}: its frames have {width} dimensions, expected {source.width}")
    feature_seconds = len(matrix) / source.rate
    expected = seconds if seconds and interval == WHOLE else _probe_duration(utterance.path, roi)
    if utterance.has_utterance_features:
        expected = min(interval.end, expected or math.inf) - interval.start
        interval = WHOLE
    if not expected or expected == math.inf:
        expected = feature_seconds
    if abs(feature_seconds - expected) > _DURATION_TOLERANCE_SECONDS:
        raise InputError(
            f"{path}: its {len(matrix)} frames for {expected:.2f} s of recording make "
            f"{len(matrix) / expected:.3g} a second, but data.feature_rate is {source.rate:g}"
        )
    start, end = interval.clamp_to(expected, path)
    frames = slice_frames(matrix, start, seconds or end - start, source.rate)
    return feature_files.convert_frames(frames, path)


def resolve_features_path(utterance: Utterance) -> Path:
    """Returns `utterance.features`, by default the `.npy` file with the recording's stem."""
    return utterance.features or utterance.path.parent / f"{utterance.path.stem}.npy"


def get_video_path(utterance: Utterance) -> Path:
    """Returns `utterance.video`, or raises `InputError` if it has none."""
    if utterance.video is None:
        raise InputError(f"{utterance.location}: no video, but the model requires video")
    return utterance.video


def load_chunk(utterance: Utterance, roi: media.Roi) -> media.CropChunk:
    """Loads the mouth crops of a clip of at most `MAX_SECONDS`, through the disk cache."""
    video = get_video_path(utterance)
    return media.load_cached_chunk(video, roi, utterance.interval, max_seconds=MAX_SECONDS)


def check_mfcc_origin(node: Node, utterance: Utterance) -> None:
    """Raises `InputError` if just one of `utterance` and `node` uses HTK cepstra as audio."""
    source, path = get_source(node, "audio"), utterance.audio_path
    if source and path and source.kind not in ("", media.get_mfcc_origin(path)):
        expected = "HTK cepstra" if source.kind == "htk" else "audio, not HTK cepstra"
        raise InputError(f"{path}: the model was trained on {expected}, and requires the same")


def load_mfcc(utterance: Utterance) -> np.ndarray | None:
    """Loads the MFCCs of `utterance` through the disk cache, or returns None if it has no audio."""
    path = utterance.audio_path
    frames = media.cached_mfcc(path, utterance.interval) if path else None
    return frames if frames is not None and len(frames) else None


def slice_frames(
    frames: np.ndarray, start: float, seconds: float, rate: float = media.MFCC_RATE
) -> np.ndarray:
    """Returns `seconds` of `frames` from time `start`, repeating the last one if they end early."""
    indices = round(start * rate) + np.arange(max(round(seconds * rate), 1))
    return frames[np.minimum(indices, len(frames) - 1)]


def _probe_duration(path: Path, roi: media.Roi) -> float | None:
    if path.is_dir():
        return len(files.list_numbered_images(path)) / roi.image_fps
    return media.probe_duration(path)
