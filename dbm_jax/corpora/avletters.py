"""AVLetters (Matthews, Cootes, Bangham, Cox and Harvey 2002): A to Z, three times per speaker."""

import re
from collections.abc import Sequence
from pathlib import Path

from dbm_jax.corpora.corpus import Corpus, Utterance
from dbm_jax.corpora.layouts import register_layout

_VIDEO = re.compile(r"(?P<name>(?P<letter>[A-Z])(?P<repetition>[123])_(?P<speaker>\w+))-lips\.mat")


@register_layout("avletters")
def read(root: Path, files: Sequence[Path]) -> Corpus:
    """Reads `A1_Anya-lips.mat` with `Clean/A1_Anya.mfcc`. Repetition 3 is the test split."""
    mfcc_files = (file for file in files if file.suffix == ".mfcc")
    audio_files = {file.stem: file for file in mfcc_files if file.parent.name.lower() == "clean"}
    utterances = tuple(
        Utterance(
            name=match["name"],
            video=file,
            text=match["letter"].lower(),
            speaker=match["speaker"],
            split="test" if match["repetition"] == "3" else "train",
            audio=audio_files.get(match["name"]),
        )
        for file in files
        if (match := _VIDEO.fullmatch(file.name))
    )
    return Corpus("avletters", root, utterances, cropped=True)
