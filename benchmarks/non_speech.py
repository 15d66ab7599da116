"""Synthetic non-speech clips, each generated from the `[T, H, W]` crops of one recording.

Calibration uses reversed recordings as negatives. It generates none of the other types this way.
"""

import numpy as np


def simulate_chewing(crops):
    return _blend_open_mouth(crops, np.sin(np.linspace(0, 3 * np.pi, 36)) ** 2)


def simulate_yawning(crops):
    return _blend_open_mouth(crops, np.r_[np.linspace(0, 1, 8), np.ones(15), np.linspace(1, 0, 8)])


def occlude_mouth(crops):
    """Returns `crops` with a uniform box over the mouth after the first fifth of the frames."""
    frame_count, height, width = crops.shape
    occluded = crops.copy()
    rows, columns = slice(height // 8, -height // 8), slice(width // 10, -width // 10)
    occluded[frame_count // 5 :, rows, columns] = crops.mean()
    return occluded


def _blend_open_mouth(crops, weights):
    """Blends the first frame by `weights` with the frame whose center is darkest."""
    _, height, width = crops.shape
    centers = crops[:, height // 3 : -height // 3, width // 3 : -width // 3]
    rest_frame, open_frame = crops[0], crops[centers.mean(axis=(1, 2)).argmin()]
    weights = np.pad(weights, 6)[:, None, None]
    noise = np.random.default_rng(0).normal(0, 1, (len(weights), height, width))
    blended = (1 - weights) * rest_frame + weights * open_frame + noise
    return np.clip(blended, 0, 255).astype(np.uint8)


GENERATORS = {
    "chewing": simulate_chewing,
    "yawning": simulate_yawning,
    "occluded": occlude_mouth,
    "reversed": lambda crops: crops[::-1],
}
