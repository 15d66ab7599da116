"""Simulated lighting conditions on a face.

Each condition maps `(image, position, frame_index)` to a new image. `image` is in [0, 255],
`position` is each pixel's offset x + iy from the face's center in face widths, and the frame rate
is 25 fps.
"""

import cv2
import numpy as np


def apply_lighting(name, image, pose, frame_index):
    """Returns `image`, whose face is at `pose`, under the condition `name`, as uint8."""
    rows, columns = (np.arange(size, dtype=np.float32) for size in image.shape)
    position = (columns + 1j * rows[:, None] - pose.centre) / pose.axis
    relit = CONDITIONS[name](image.astype(np.float32), position, frame_index)
    return np.clip(relit, 0, 255).round().astype(np.uint8)


def _sample_noise(image, seed, std):
    return std * np.random.default_rng(seed).standard_normal(image.shape, np.float32)


def _simulate_fade_in(image, position, frame_index):
    return image * min(frame_index / 8, 1)


def _simulate_auto_exposure(image, position, frame_index):
    """The exposure converges over 1.5 s."""
    return image * (0.7 + 0.3 * min(frame_index / 37, 1))


def _simulate_mains_bands(image, position, frame_index):
    """A rolling shutter samples a flickering lamp."""
    return image * (1 + 0.05 * np.sin(7.2 * position.imag + 1.3 * frame_index))


def _simulate_side_light(image, position, frame_index):
    return image * (0.8 + 0.36 * np.tanh(position.real / 0.174))


def _simulate_webcam(image, position, frame_index):
    return 0.35 * image + _sample_noise(image, frame_index, 5.4)


def _simulate_dim_light(image, position, frame_index):
    return 0.2 * image + _sample_noise(image, frame_index, 3)


def _simulate_hard_side_light(image, position, frame_index):
    """One cheek receives a fifth of the other's light."""
    gain = 0.6 - 0.4 * np.tanh(position.real / 0.25)
    return image * gain + _sample_noise(image, frame_index, 2)


def _simulate_back_light(image, position, frame_index):
    """A window behind the head shadows the face and adds veiling glare."""
    outline_distance = np.hypot(position.real / 0.55, position.imag / 0.8) - 1
    scene = image * (0.9 + 0.6 * np.tanh(outline_distance / 0.05))
    return scene + 0.1 * cv2.blur(scene, (151, 151)) + _sample_noise(image, frame_index, 2)


CONDITIONS = {
    "fade_in": _simulate_fade_in,
    "exposure": _simulate_auto_exposure,
    "mains_bands": _simulate_mains_bands,
    "side_light": _simulate_side_light,
    "webcam": _simulate_webcam,
    "dim": _simulate_dim_light,
    "hard_side_light": _simulate_hard_side_light,
    "back_light": _simulate_back_light,
}
