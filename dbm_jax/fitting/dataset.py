"""Reads a training corpus into feature stores, and describes the clips that were read.

Clips are read in parallel and written to disk. Each process reads only its own shard.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from dbm_jax import media, parallel
from dbm_jax.corpora import Corpus, Utterance, identity
from dbm_jax.engine import sharding
from dbm_jax.engine.feature_store import DiskFeatureStore
from dbm_jax.errors import InputError
from dbm_jax.pipeline import Node, Source
from dbm_jax.recognition import inputs

MAX_SKIPPED_FRACTION = 0.2
"""Training stops if more than this fraction of the clips is unusable."""


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """The clips that stages can be fitted on. A clip is identified by its index in `utterances`.

    Attributes:
        utterances: The transcribed utterances, followed by the unlabelled ones.
        stream: "video", "audio" or "features", whichever gave the clips their durations. Video
            is read only if it is this stream.
        seconds: The duration of each clip, or zero if it is unreadable.
        clips: The indices of the readable clips that have a transcript.
        unlabelled: The indices of the readable clips that have none.
        roi: How the mouth was cropped.
        skipped: An error message for each unreadable clip.
        synthetic: Whether the speakers are synthetic.
        is_phrase_list: Whether the transcripts are a closed list of phrases.
        non_speech_videos: Videos in which the user does not speak, for calibrating rejection.
        held_out: Utterances for tuning only. They are not in `utterances`, so no stage sees them.
    """

    utterances: tuple[Utterance, ...]
    stream: str
    seconds: np.ndarray
    clips: np.ndarray
    unlabelled: np.ndarray
    roi: media.Roi
    skipped: tuple[str, ...]
    synthetic: bool
    is_phrase_list: bool
    non_speech_videos: tuple[Path, ...]
    held_out: tuple[Utterance, ...]

    @functools.cached_property
    def fingerprints(self) -> list[str]:
        """The content hash of each clip, with a segment's times. Byte copies have the same one."""
        return compute_fingerprints(self.utterances)

    def add_transcripts(self, texts: dict[int, str]) -> Dataset:
        """Returns a copy in which the unlabelled clips in `texts` have those transcripts."""
        added = np.array(sorted(texts), int)
        utterances = tuple(
            dataclasses.replace(utterance, text=texts.get(clip, utterance.text))
            for clip, utterance in enumerate(self.utterances)
        )
        return dataclasses.replace(
            self,
            utterances=utterances,
            clips=np.union1d(self.clips, added),
            unlabelled=np.setdiff1d(self.unlabelled, added),
        )

    def describe_unaligned(self, labels: Sequence[np.ndarray]) -> list[str]:
        """Returns an error message for each transcribed clip whose `labels` are empty."""
        return [
            f"{self.utterances[clip].location}: {self.seconds[clip]:.2f} s is too short for its "
            "words"
            for clip in self.clips
            if not len(labels[clip])
        ]


def list_streams(corpus: Corpus) -> list[str]:
    """Returns which of "video", "audio" and "features" the corpus's clips have, in that order.

    A stream counts if at most `MAX_SKIPPED_FRACTION` of the clips lack a file that may contain it.
    If none does, the result is the commonest one.
    """
    missing_counts = {
        "video": sum(u.video is None for u in corpus.utterances),
        "audio": sum(u.audio_path is None for u in corpus.utterances),
        "features": sum(u.features is None for u in corpus.utterances),
    }
    limit = max(MAX_SKIPPED_FRACTION * len(corpus.utterances), min(missing_counts.values()))
    return [stream for stream, count in missing_counts.items() if count <= limit]


def read_dataset(
    corpus: Corpus,
    roi: media.Roi,
    unlabelled: Corpus | None,
    held_out: Sequence[Utterance],
    *,
    stream: str,
    feature_rate: float,
) -> tuple[Dataset, DiskFeatureStore]:
    """Reads `stream` of the clips of `corpus` and `unlabelled`.

    Returns:
        The dataset, and its mouth crops, of which there are none unless `stream` is "video".

    Raises:
        InputError: If more than `MAX_SKIPPED_FRACTION` of the clips are unreadable.
    """
    corpora = [corpus, *filter(None, [unlabelled])]
    utterances = tuple(utterance for part in corpora for utterance in part.utterances)
    whole_frame = dataclasses.replace(roi, detector="none")
    rois = [whole_frame if part.cropped else roi for part in corpora for _ in part.utterances]
    empty = np.zeros((0, roi.height, roi.width), np.uint8)
    store = DiskFeatureStore(media.get_cache_directory(), roi.fps, empty)

    def count_frames(clip: int) -> int:
        utterance = utterances[clip]
        if stream == "video":
            store.write(clip, crops := inputs.load_chunk(utterance, rois[clip]).crops)
            return len(crops)
        if stream == "audio":
            source = Source(stream, media.MFCC_RATE, _get_mfcc_origin(utterances))
        else:
            source = Source(stream, feature_rate)
        frames = inputs.load_utterance(Node(source), roi, utterance)[stream]
        if not np.ptp(frames, axis=0).any():
            raise InputError(f"{utterance.location}: every frame of its {stream} is the same")
        return inputs.count_frames(Node(source), {stream: frames}, roi.fps)

    def read_clip(clip: int) -> tuple[float, str]:
        try:
            return count_frames(clip) / roi.fps, ""
        except InputError as error:
            return 0.0, str(error)

    title = "Finding mouths" if stream == "video" else f"Reading {stream}"
    seconds, errors = zip(*map_clips(read_clip, len(utterances), title), strict=True)
    skipped = tuple(filter(None, errors))
    report_skipped(skipped, len(utterances))
    readable = np.flatnonzero(seconds)
    dataset = Dataset(
        utterances=utterances,
        stream=stream,
        seconds=np.array(seconds),
        clips=readable[readable < len(corpus.utterances)],
        unlabelled=readable[readable >= len(corpus.utterances)],
        roi=roi,
        skipped=skipped,
        synthetic=corpus.synthetic,
        is_phrase_list=corpus.layout == "folders",
        non_speech_videos=corpus.non_speech_videos,
        held_out=tuple(held_out),
    )
    return dataset, store


def read_mfccs(
    utterances: Sequence[Utterance], seconds: np.ndarray
) -> tuple[DiskFeatureStore, np.ndarray, str]:
    """Reads the MFCCs of each clip whose duration in `seconds` is nonzero.

    MFCCs from HTK files are on a different scale from ours, so a clip is skipped unless its MFCCs
    have the same origin as the first clip's.

    Returns:
        The store, whether each clip has audio, and the `media.get_mfcc_origin` of the MFCCs.
    """
    empty = np.zeros((0, media.MFCC_COUNT), np.float32)
    store = DiskFeatureStore(media.get_cache_directory(), media.MFCC_RATE, empty)
    origin = _get_mfcc_origin(utterances)

    def read_clip(clip: int) -> bool:
        path = utterances[clip].audio_path
        if not seconds[clip] or path is None or media.get_mfcc_origin(path) != origin:
            return False
        try:
            mfcc = inputs.load_mfcc(utterances[clip])
        except InputError as error:
            logging.warning("Using only the video of %s: %s", utterances[clip].name, error)
            return False
        if mfcc is None or np.ptp(mfcc[:, 0]) == 0:
            return False
        store.write(clip, inputs.slice_frames(mfcc, 0, seconds[clip]))
        return True

    return store, np.array(map_clips(read_clip, len(utterances), "Reading audio")), origin


def _get_mfcc_origin(utterances: Sequence[Utterance]) -> str:
    return media.get_mfcc_origin(next((u.audio_path for u in utterances if u.audio_path), ""))


def read_features(
    utterances: Sequence[Utterance], seconds: np.ndarray, rate: float, roi: media.Roi
) -> tuple[DiskFeatureStore, Source]:
    """Reads the precomputed features of each clip whose duration in `seconds` is nonzero.

    Returns:
        The store, and the source that gives the features' frame rate `rate` and their width.

    Raises:
        InputError: If a clip's features are missing, or differ in width from the first clip's.
    """

    def load_features(clip: int, source: Source) -> np.ndarray:
        return inputs.load_features(utterances[clip], source, roi, seconds[clip])

    sample = load_features(np.flatnonzero(seconds)[0], Source("features", rate))
    source = Source("features", rate, width=sample.shape[1])
    store = DiskFeatureStore(media.get_cache_directory(), rate, sample)

    def read_clip(clip: int) -> str:
        try:
            if seconds[clip]:
                store.write(clip, load_features(clip, source))
        except InputError as error:  # Returned, so that every process raises it.
            return str(error)
        return ""

    if errors := list(filter(None, map_clips(read_clip, len(utterances), "Reading features"))):
        raise InputError(errors[0])
    return store, source


def map_clips(function: Callable[[int], object], clip_count: int, title: str) -> list:
    """Returns `function(clip)` for every clip index, showing a progress bar named `title`.

    Each process computes its own shard and then gathers the rest, so results must be JSON values.
    """
    shard = sharding.get_local_indices(clip_count)
    results = parallel.track_progress(parallel.prefetch_map(function, shard), title, len(shard))
    return sharding.all_gather(list(results))


def report_skipped(errors: Sequence[str], clip_count: int) -> None:
    """Logs each error, and raises `InputError` if they exceed `MAX_SKIPPED_FRACTION` of clips."""
    for error in errors:
        logging.warning("Skipped %s", error)
    if len(errors) > MAX_SKIPPED_FRACTION * clip_count:
        raise InputError(
            f"{len(errors)} of {clip_count} clips cannot be used; the first is {errors[0]}"
        )


def compute_fingerprints(utterances: Sequence[Utterance]) -> list[str]:
    """Returns `identity.compute_fingerprint` of each utterance, computed in parallel."""

    def hash_clip(clip: int) -> str:
        return identity.compute_fingerprint(utterances[clip])

    return map_clips(hash_clip, len(utterances), "Hashing recordings")


def make_roi(config: ConfigDict, corpus: Corpus) -> media.Roi:
    """Returns the crop settings for `corpus`. Only a tracked face has a margin around the mouth."""
    detector = "none" if corpus.cropped else config.roi.detector
    margin = 0 if detector == "none" else config.roi.margin
    return media.Roi(
        detector=detector,
        height=config.roi.height + 2 * margin,
        width=config.roi.width + 2 * margin,
        fps=config.roi.fps,
        image_fps=config.data.fps,
    )
