"""Rejection reasons, and the model-independent video statistics behind some of them."""

import enum
from typing import NamedTuple

import numpy as np

from dbm_jax.pipeline import Clip, Source
from dbm_jax.recognition import inputs

_BLOCK_SIZE = 4
"""The side in pixels of the squares that are averaged to suppress sensor noise."""
_MOTION_LAG_SECONDS = 0.12
_MOTION_PERCENTILE = 90


class RejectionReason(enum.StrEnum):
    """Why a transcript has no text. Each value is the string that appears in JSON output."""

    NO_FACE = "no face"
    TOO_DARK = "too dark"
    MOUTH_OCCLUDED = "mouth hidden"
    NO_MOTION = "still"
    TOO_SHORT = "too short"
    OUT_OF_GRAMMAR = "unlike any phrase"
    AMBIGUOUS = "toss-up"
    TEXT_MISMATCH = "unlike the text"

    @property
    def advice(self) -> str:
        """A message in plain words for the person in front of the camera."""
        return _ADVICE[self]


_ADVICE = {
    RejectionReason.NO_FACE: "The face was out of view. Look at the camera.",
    RejectionReason.TOO_DARK: "The picture is too dark. Put more light on the face.",
    RejectionReason.MOUTH_OCCLUDED: "The mouth was hidden. Keep hands and covers away from it.",
    RejectionReason.NO_MOTION: "The lips were still.",
    RejectionReason.TOO_SHORT: "The clip is too short for any phrase. Start earlier, or end later.",
    RejectionReason.OUT_OF_GRAMMAR: "Say it again, or record more takes.",
    RejectionReason.AMBIGUOUS: "Two phrases fit equally well. Say it again, or reword one of them.",
    RejectionReason.TEXT_MISMATCH: "The text does not fit the lips.",
}


class VideoStatistics(NamedTuple):
    """Statistics of the mouth crops of one utterance.

    Attributes:
        motion: The 90th percentile over frames of `compute_motion`.
        brightness: The mean grey level, in [0, 255].
        detail: For each frame, the standard deviation of the vertical gradient at the centre of
            the crop, relative to its brightness. It is high for lips and low for an occlusion.
        face_detected: For each frame, whether a face was detected.
    """

    motion: float
    brightness: float
    detail: np.ndarray
    face_detected: np.ndarray

    @classmethod
    def from_clip(cls, clip: Clip, fps: float) -> VideoStatistics:
        """Computes the statistics of `clip["video"]`, whose frame rate is `fps`."""
        blocks = _pool_center(clip["video"])
        return cls(
            motion=float(np.percentile(_compute_block_motion(blocks, fps), _MOTION_PERCENTILE)),
            brightness=float(clip["video"].mean()),
            detail=np.diff(blocks, axis=1).std(axis=(1, 2)),
            face_detected=inputs.get_face_mask(clip),
        )


def compute_motion(crops: np.ndarray, fps: float) -> np.ndarray:
    """Computes the mouth's motion in each frame, invariantly to global changes of illumination.

    Args:
        crops: Grey mouth crops, `[T, H, W]`.
        fps: Their frame rate.

    Returns:
        `[T]` RMS differences from the frame 0.12 s earlier or later, whichever differs more, as
        fractions of the mean brightness.
    """
    return _compute_block_motion(_pool_center(crops), fps)


def compute_activity(clip: Clip, source: Source) -> np.ndarray:
    """Computes how fast the stream `source` changes in each frame, as `compute_motion` does."""
    frames = clip[source.name]
    blocks = _pool_center(frames) if source.name == "video" else frames[..., None]
    return _compute_block_motion(blocks, source.rate)


def compute_peak_activity(clip: Clip, source: Source) -> float:
    """Computes the equivalent of `VideoStatistics.motion` for the stream `source`."""
    return float(np.percentile(compute_activity(clip, source), _MOTION_PERCENTILE))


def _compute_block_motion(blocks: np.ndarray, fps: float) -> np.ndarray:
    indices, lag = np.arange(len(blocks)), max(round(_MOTION_LAG_SECONDS * fps), 1)
    neighbors = (blocks[np.clip(indices + offset, 0, len(blocks) - 1)] for offset in (-lag, lag))
    return np.max([(blocks - neighbor).std(axis=(1, 2)) for neighbor in neighbors], axis=0)


def _pool_center(crops: np.ndarray) -> np.ndarray:
    """Average-pools the central 1/2 of the rows and 3/4 of the columns, and divides by the mean."""
    frame_count, height, width = crops.shape
    size = _BLOCK_SIZE
    rows, columns = height // 2 // size, width * 3 // 4 // size
    center = crops[:, height // 4 :, width // 8 :][:, : rows * size, : columns * size]
    strips = center.reshape(frame_count, rows, size, columns * size).sum(axis=2, dtype=np.float32)
    blocks = np.mean([strips[..., column::size] for column in range(size)], axis=0) / size
    return blocks / (blocks.mean(axis=(1, 2), keepdims=True) + 1)
