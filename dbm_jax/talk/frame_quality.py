"""Checks of a camera frame's lighting and head pose. camera.js has the message for each result."""

import cmath
import math

import cv2
import numpy as np

from dbm_jax import media
from dbm_jax.media import illumination
from dbm_jax.media.geometry import Frame, Viewport

_MIN_BRIGHTNESS, _MAX_BRIGHTNESS = 35, 235  # Mean grey levels.
_MIN_FACE_WIDTH = 80  # Pixels. A narrower face's crop is upscaled more than twofold.
_MAX_ROLL = math.radians(20)
_MIN_SYMMETRY = 0.2
_FACE_VIEWPORT = Viewport(32, 32, 44, 0.1j)  # Covers the eyes, nose and mouth.
_ILLUMINATION_WINDOW = 9  # Viewport pixels over which illumination is assumed constant.
_THUMBNAIL_SIZE = 16  # Each pixel averages enough of the frame to remove sensor noise.
_SHADING_DEGREE = 4  # A polynomial of this degree in x and y fits a lamp's falloff and vignetting.
_MIN_DETAIL = 0.01  # The minimum over all frames of Names, MIRACL-VC1 and AVLetters is 0.015.


def assess_frame(pixels: np.ndarray, cropper: media.LiveCropper) -> str:
    """Returns the name of the first check that a frame fails, or "good".

    Args:
        pixels: The greyscale frame that was last pushed to `cropper`.
        cropper: The source of the frame's face pose and mouth box.
    """
    pose, mouth_box = cropper.pose, cropper.mouth_box
    face = pixels if pose is None else Frame(0, pixels).warp_to_viewport(pose, _FACE_VIEWPORT)
    brightness = cv2.mean(face)[0]
    if not _MIN_BRIGHTNESS < brightness < _MAX_BRIGHTNESS:
        return "dark" if brightness <= _MIN_BRIGHTNESS else "bright"
    if cropper.roi.detector == "none":
        return "good" if _compute_detail(pixels) >= _MIN_DETAIL else "no_mouth"
    if pose is None or mouth_box is None:
        return "no_face"
    if abs(pose.axis) < _MIN_FACE_WIDTH:
        return "far"
    if (mouth_box < 0).any() or (mouth_box > pixels.shape[::-1]).any():
        return "edge"
    if abs(cmath.phase(pose.axis)) > _MAX_ROLL:
        return "tilted"
    return "turned" if _compute_symmetry(face) < _MIN_SYMMETRY else "good"


def _compute_detail(pixels: np.ndarray) -> float:
    """Returns the RMS contrast that smooth shading does not explain, near 0 for a bare wall."""
    size = _THUMBNAIL_SIZE, _THUMBNAIL_SIZE
    thumbnail = cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    basis = np.vander(np.linspace(-1, 1, _THUMBNAIL_SIZE), _SHADING_DEGREE + 1)
    projection = basis @ np.linalg.pinv(basis)
    shading = projection @ thumbnail @ projection
    return float((thumbnail - shading).std() / thumbnail.mean())


def _compute_symmetry(face: np.ndarray) -> float:
    """Returns the correlation of the illumination-normalised `face` with its mirror image."""
    image = illumination.normalize_illumination(face, _ILLUMINATION_WINDOW)
    return float(cv2.matchTemplate(image, cv2.flip(image, 1), cv2.TM_CCOEFF_NORMED)[0, 0])
