"""One utterance's state scores and forced alignment, rendered for the HTML report."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dbm_jax.formats.timings import Interval

_DARKEST_RGB, _LIGHTEST_RGB = np.array([23, 62, 110]), np.array([247, 249, 252])
_SATURATION_PERCENTILE = 60
"""The colour scale ends at this percentile of `score_gaps`, since systems' scales differ."""


class Trellis(NamedTuple):
    """The scores of the N states that an utterance's forced alignment visits, in that order.

    Attributes:
        name: The utterance's name.
        hypothesis: The system's hypothesis, decoded without the reference.
        words: The aligned words of the reference.
        duration: The utterance's duration in seconds.
        score_gaps: Each frame's best score over all states, minus each of the N states' score.
        path: Each frame's aligned state, as an index into the N states.
    """

    name: str
    hypothesis: str
    words: Sequence[Interval]
    duration: float
    score_gaps: Float[np.ndarray, "T N"]
    path: Int[np.ndarray, " T"]

    def encode_png(self) -> str:
        """Returns `score_gaps` as a base64 PNG, one pixel each, with state 0 at the bottom."""
        from PIL import Image

        max_gap = np.percentile(self.score_gaps, _SATURATION_PERCENTILE) or 1.0
        lightness = np.minimum(self.score_gaps.T[::-1, :, None] / max_gap, 1)
        pixels = _DARKEST_RGB + lightness * (_LIGHTEST_RGB - _DARKEST_RGB)
        buffer = io.BytesIO()
        Image.fromarray(pixels.astype(np.uint8)).save(buffer, "PNG")
        return base64.b64encode(buffer.getvalue()).decode()

    def format_polyline(self) -> str:
        """Returns `path` as SVG polyline points, through the pixel centres of `encode_png`."""
        heights = self.score_gaps.shape[1] - 0.5 - self.path
        return " ".join(f"{frame + 0.5},{height}" for frame, height in enumerate(heights))
