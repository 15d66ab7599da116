"""The four-digit strings of AusTalk, on which Sui, Bennamoun and Togneri (2015) report."""

import re
from collections.abc import Sequence
from pathlib import Path

from dbm_jax.corpora import grid
from dbm_jax.corpora.corpus import Corpus, Utterance
from dbm_jax.corpora.layouts import register_layout

_WORDS = dict(zip("0123456789o", (*grid.SLOTS[4], "oh"), strict=True))
_PROMPTS = "0123 942o 6785 1230 7856 2o94 2301 49o2 8567 3012 5678 o429"

SENTENCES = tuple(" ".join(_WORDS[digit] for digit in prompt) for prompt in _PROMPTS.split())
"""The transcripts of items 001 to 012."""

_VIDEO = re.compile(
    r"(?P<recording>(?P<item>(?P<speaker>\d+_\d+)_[12]_5_(?P<prompt>00[1-9]|01[012]))"
    r"(?P<retake>(-n)*))-camera-0-(?P<side>left|right)\.mp4"
)


@register_layout("austalk")
def read(root: Path, files: Sequence[Path]) -> Corpus:
    """Reads `ITEM-camera-0-left.mp4` and `ITEM-ch6-speaker16.wav` at any depth.

    Of an item's recordings, the last retake is selected, and then the left camera.
    """
    by_name = {file.name: file for file in files}
    matches = filter(None, map(_VIDEO.fullmatch, by_name))
    by_priority = sorted(matches, key=lambda m: (m["item"], m["retake"], m["side"] == "left"))
    selected = {match["item"]: match for match in by_priority}
    utterances = tuple(
        Utterance(
            name=item,
            video=by_name[match.string],
            text=SENTENCES[int(match["prompt"]) - 1],
            speaker=match["speaker"],
            audio=by_name.get(f"{match['recording']}-ch6-speaker16.wav")
            or by_name.get(f"{match['recording']}-ch6-speaker.wav"),
        )
        for item, match in selected.items()
    )
    return Corpus("austalk", root, utterances)
