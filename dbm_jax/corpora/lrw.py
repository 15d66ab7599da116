"""Lip Reading in the Wild (Chung and Zisserman 2016): 500 words from broadcast speech."""

import re
from collections.abc import Sequence
from pathlib import Path

from dbm_jax.corpora.corpus import SPLIT_NAMES, Corpus, Utterance
from dbm_jax.corpora.layouts import register_layout

_CLIP = re.compile(r"(?P<word>[A-Z]+)/(?P<split>train|val|test)/(?P=word)_\d{5}\.mp4")


@register_layout("lrw")
def read(root: Path, files: Sequence[Path]) -> Corpus:
    """Reads `WORD/SPLIT/WORD_00001.mp4` at any depth. A clip's transcript is its target word."""
    utterances = tuple(
        Utterance(
            name=file.relative_to(root).as_posix(),
            video=file,
            text=match["word"].lower(),
            split=SPLIT_NAMES[match["split"]],
        )
        for file in files
        if (match := _CLIP.fullmatch("/".join(file.parts[-3:])))
    )
    return Corpus("lrw", root, utterances)
