"""Builds calibration examples: augmented positives, and negatives that a recognizer must reject.

Each example is derived from a held-out utterance, or comes from outside the training corpus.
"""

import dataclasses
import enum
import functools
import itertools
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dbm_jax import media, parallel, pipeline
from dbm_jax.corpora import synthetic
from dbm_jax.engine import executor
from dbm_jax.networks.augmentation import Augment
from dbm_jax.pipeline import Clip, Node, Source
from dbm_jax.recognition import inputs
from dbm_jax.recognition.confidence import DecodeResult
from dbm_jax.recognition.decoding import SearchResult
from dbm_jax.recognition.recognizer import Recognizer

_SYNTHETIC_SPEAKER_COUNT = 12
_WARP_SEGMENT_COUNT = 5
"""The number of linear segments in a random time warp."""
_LOG_SPEED_STD = 0.25
"""The standard deviation of each segment's log speed, in speed perturbation."""
_GAPE_SLOWDOWN = 2.5
"""How many times slower than speech `_simulate_gape` moves the mouth."""
_OCCLUSION_FRAMES = 5
"""The number of frames in which `_occlude_mouth` covers the whole crop."""


class ExampleType(enum.Enum):
    """The origin of a calibration example. The first two are positives."""

    ORIGINAL = "a held-out clip, unchanged"
    AUGMENTED = "the clip with a different pose, illumination and speed"
    UNLISTED = "the clip, decoded with its phrase removed from the grammar"
    CORRUPTED = "the clip reversed, scrambled, slowed or occluded"
    EXTERNAL = "a synthetic unseen speaker, or the user not speaking"


class CalibrationExample(NamedTuple):
    """A decoded clip and its expected output.

    Attributes:
        type: How the clip was made.
        result: Its hypotheses and confidence features.
        reference: The correct text, or "" if the clip must be rejected.
    """

    type: ExampleType
    result: DecodeResult
    reference: str = ""


@dataclasses.dataclass(frozen=True)
class Trial:
    """A held-out clip, loaded on demand, with its transcript and a recognizer not trained on it."""

    recognizer: Recognizer
    load_clip: Callable[[], Clip]
    reference: str

    @functools.cached_property
    def search_result(self) -> SearchResult:
        """The result of decoding the unchanged clip."""
        return self.recognizer.search.run_search(self.load_clip(), cache_features=True)


def decode_originals(trials: Iterable[Trial]) -> list[CalibrationExample]:
    """Returns one `ExampleType.ORIGINAL` for each trial, in order."""

    def decode_trial(trial: Trial) -> CalibrationExample:
        result = trial.recognizer.search.make_decode_result(trial.search_result)
        return CalibrationExample(ExampleType.ORIGINAL, result, trial.reference)

    return list(parallel.prefetch_map(decode_trial, trials))


def make_perturbed_examples(trials: Sequence[Trial], seed: int) -> list[CalibrationExample]:
    """Returns an augmented, a corrupted and, for a phrase list, an unlisted example of each trial.

    The random changes depend only on `seed` and the clip's frames, so the next training run finds
    their features in the cache.
    """

    def perturb_trial(trial: Trial) -> list[CalibrationExample]:
        recognizer, clip = trial.recognizer, trial.load_clip()
        rng = np.random.default_rng([seed, zlib.crc32(_get_primary_frames(clip).tobytes())])
        corruptions = [_reverse_time, _scramble_time, _simulate_gape]
        if inputs.is_video_only(recognizer.scorer):
            corruptions.append(_occlude_mouth)
        corrupted = corruptions[rng.integers(len(corruptions))](clip, rng)
        augmented = _decode_clip(recognizer, _augment_clip(clip, rng))
        negative = _decode_clip(recognizer, _truncate_to_utterance(corrupted, recognizer))
        examples = [
            CalibrationExample(ExampleType.AUGMENTED, augmented, trial.reference),
            CalibrationExample(ExampleType.CORRUPTED, negative),
        ]
        if recognizer.grammar.kind == "sentences":
            unlisted = recognizer.search.make_decode_result(
                trial.search_result, excluded_text=trial.reference
            )
            examples.append(CalibrationExample(ExampleType.UNLISTED, unlisted))
        return examples

    results = parallel.prefetch_map(perturb_trial, trials)
    return list(itertools.chain(*parallel.track_progress(results, "Calibrating", len(trials))))


def make_external_negatives(
    recognizer: Recognizer, non_speech: Sequence[np.ndarray], zoom: float
) -> list[CalibrationExample]:
    """Returns negatives from synthetic speakers and non-speech, cut to the median clip length.

    Args:
        recognizer: The model that decodes them.
        non_speech: The mouth crops of videos in which the user does not speak.
        zoom: The width of the mouth region, as a fraction of the crop's width with its margin.
    """
    roi = dataclasses.replace(recognizer.roi, detector="none")
    size = roi.height + roi.height % 2, roi.width + roi.width % 2
    speakers = synthetic.generate_population(_SYNTHETIC_SPEAKER_COUNT, size=size, zoom=zoom, seed=1)
    videos = [*(media.cached_crops(u.path, roi) for u in speakers.utterances), *non_speech]
    length = max(round(recognizer.durations.median_seconds * roi.fps), 2)
    segments = [
        {"video": crops[start : start + length]}
        for crops in videos
        for start in range(0, max(len(crops) - length, 0) + 1, length)
    ]
    results = parallel.prefetch_map(functools.partial(_decode_clip, recognizer), segments)
    return [CalibrationExample(ExampleType.EXTERNAL, result) for result in results]


def _get_primary_frames(clip: Clip) -> np.ndarray:
    return next(clip[name] for name in inputs.STREAM_NAMES if name in clip)


def _decode_clip(recognizer: Recognizer, clip: Clip) -> DecodeResult:
    search = recognizer.search
    return search.make_decode_result(search.run_search(clip, cache_features=True))


def _truncate_to_utterance(clip: Clip, recognizer: Recognizer) -> Clip:
    """Returns the start of `clip`, up to the longest utterance that `recognizer` decodes whole."""
    fps = recognizer.roi.fps
    frame_count = inputs.count_frames(recognizer.scorer, clip, fps)
    fraction = recognizer.durations.max_utterance_seconds * fps / frame_count
    return {name: frames[: int(fraction * len(frames))] for name, frames in clip.items()}


def _augment_clip(clip: Clip, rng: np.random.Generator) -> Clip:
    """Simulates another recording session: a random pose, illumination and varying speed."""
    if "video" in clip:
        params = {"seed": np.int32(rng.integers(2**31))}
        node = Node(Augment(), (Node(Source("video", 25.0)),), params)
        (video,) = pipeline.unpad_clips(executor.run_clip(node, clip, cache_features=True))
        clip = {**clip, "video": video}
    durations = np.exp(rng.normal(0, _LOG_SPEED_STD, _WARP_SEGMENT_COUNT)) / _WARP_SEGMENT_COUNT
    knots = np.cumsum([0, *durations])
    return _warp_time(
        clip,
        lambda times: np.interp(times * knots[-1], knots, np.linspace(0, 1, len(knots))),
        knots[-1],
    )


def _reverse_time(clip: Clip, rng: np.random.Generator) -> Clip:
    return _warp_time(clip, lambda times: 1 - times)


def _scramble_time(clip: Clip, rng: np.random.Generator) -> Clip:
    """Plays the clip forwards and backwards between random positions."""
    knots = rng.uniform(0.1, 0.9, _WARP_SEGMENT_COUNT + 1)
    return _warp_time(clip, lambda times: np.interp(times, np.linspace(0, 1, len(knots)), knots))


def _simulate_gape(clip: Clip, rng: np.random.Generator) -> Clip:
    """Plays the start of the clip slowly, and then in reverse."""
    fraction = rng.uniform(0.3, 0.5)
    duration_ratio = 2 * fraction * _GAPE_SLOWDOWN
    return _warp_time(clip, lambda times: fraction * (1 - np.abs(2 * times - 1)), duration_ratio)


def _occlude_mouth(clip: Clip, rng: np.random.Generator) -> Clip:
    """Slides a textured occluder up over the mouth, early in the clip."""
    video = clip["video"]
    frame_count, height, width = video.shape
    texture = np.kron(rng.normal(1, 0.1, (4, 4)), np.ones((height, width)))[::4, ::4]
    onset = rng.uniform(0.1, 0.35) * frame_count
    top_rows = height * (1 - (np.arange(frame_count) - onset) / _OCCLUSION_FRAMES)
    is_occluded = np.arange(height)[:, None] > top_rows[:, None, None]
    occluder = np.clip(video.mean() * texture, 0, 255)
    return {"video": np.where(is_occluded, occluder, video).astype(np.uint8)}


def _warp_time(
    clip: Clip, warp: Callable[[np.ndarray], np.ndarray], duration_ratio: float = 1.0
) -> Clip:
    """Resamples every stream. `warp` maps output times to input times, both in [0, 1]."""
    input_length = len(_get_primary_frames(clip))
    output_length = max(round(duration_ratio * input_length), 1)

    def resample_stream(frames: np.ndarray) -> np.ndarray:
        length = max(round(output_length * len(frames) / input_length), 1)
        positions = warp((np.arange(length) + 0.5) / length) * len(frames)
        return frames[np.minimum(positions.astype(int), len(frames) - 1)]

    return {name: resample_stream(frames) for name, frames in clip.items()}
