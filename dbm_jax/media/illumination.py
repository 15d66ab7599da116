"""Illumination and contrast normalisation, which make face detection independent of lighting."""

import cv2
import numpy as np
from jaxtyping import Float32

from dbm_jax.media.geometry import GreyImage

_BLACK_OFFSET = 2  # Grey levels added before dividing, so that noise in black stays small.
_CONTRAST_EPSILON = 0.03  # Lower contrast is mostly noise, and is not fully amplified.
_TARGET_MEAN, _TARGET_STD = 128, 40
_LOW_CONTRAST_STD = 25
_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + _BLACK_OFFSET)


def normalize_illumination(
    image: GreyImage, window_size: int
) -> Float32[np.ndarray, "height width"]:
    """Divides each pixel by the mean of the square of side `window_size` around it."""
    pixels = image.astype(np.float32) + _BLACK_OFFSET
    return pixels / cv2.blur(pixels, (window_size | 1, window_size | 1))


def normalize_local_contrast(image: GreyImage, window_size: int) -> GreyImage:
    """Equalises the mean and contrast of every square of side `window_size`.

    Illumination is multiplicative, so this works on log intensities, which restores the contrast
    of dark skin in shadow.
    """
    window = window_size | 1, window_size | 1
    log_image = cv2.LUT(image, _LOG_TABLE)
    detail = log_image - cv2.blur(log_image, window)
    contrast = np.sqrt(np.abs(cv2.blur(detail * detail, window))) + _CONTRAST_EPSILON
    return np.clip(_TARGET_MEAN + _TARGET_STD * detail / contrast, 0, 255).astype(np.uint8)


def stretch_low_contrast(image: GreyImage) -> GreyImage:
    """Stretches the contrast of a low-contrast image linearly, and returns any other unchanged."""
    mean, std = (float(value[0, 0]) for value in cv2.meanStdDev(image))
    if not 0 < std < _LOW_CONTRAST_STD:
        return image
    gain = _TARGET_STD / std
    return cv2.addWeighted(image, gain, image, 0, _TARGET_MEAN - gain * mean)
