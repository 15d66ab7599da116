"""Selection of the speaker among several faces, by size and then by lip motion."""

from collections.abc import Sequence

import cv2
import numpy as np

from dbm_jax.media import face, illumination
from dbm_jax.media.geometry import Frame, GreyImage, Pose, Viewport

MIN_WIDTH_RATIO = 0.65
"""A face narrower than this fraction of the speaker's width belongs to a bystander."""

MAX_COMPETITOR_COUNT = 3
"""The number of faces, besides the speaker's, that are tracked for comparison."""

MULTIPLE_FACES_WARNING = "%s: more than one face of similar size; tracking the active speaker"

_LIP_VIEWPORT = Viewport(20, 14, 40, face.MOUTH)
_RESTING_MOTION = 0.005  # The lip motion of a silent face. Speech gives three times as much.
_SWITCH_RATIO = 1.5  # Another face needs this multiple of the current speaker's lip motion.


def select_speaker(views_by_face: Sequence[Sequence[GreyImage]]) -> int:
    """Returns the index of the face with the most lip motion, with hysteresis that favours 0.

    Args:
        views_by_face: For each face, its aligned views through `face.VIEWPORT`.
    """
    current, *others = map(_measure_lip_motion, views_by_face)
    return int(np.argmax([_SWITCH_RATIO * max(current, _RESTING_MOTION), *others]))


def _measure_lip_motion(views: Sequence[GreyImage]) -> float:
    """Returns the mean standard deviation of the mouth's pixels, relative to their brightness."""
    mouths = []
    for view in views:
        frame = Frame(0, view)
        mouth = frame.warp_to_viewport(Pose(frame.size / 2, face.VIEWPORT.density), _LIP_VIEWPORT)
        mouths.append(illumination.normalize_illumination(cv2.blur(mouth, (3, 3)), len(mouth)))
    return float(np.std(mouths, axis=0).mean())
