"""CREMA-D (Cao et al. 2014): 91 actors who each speak twelve sentences in six emotions."""

import re
from collections.abc import Sequence
from pathlib import Path

from dbm_jax.corpora.corpus import Corpus, Utterance
from dbm_jax.corpora.layouts import register_layout
from dbm_jax.corpora.text import normalise
from dbm_jax.errors import InputError
from dbm_jax.media.files import is_video

SENTENCES = {
    "DFA": "Don't forget a jacket",
    "IEO": "It's eleven o'clock",
    "IOM": "I'm on my way to the meeting",
    "ITH": "I think I have a doctor's appointment",
    "ITS": "I think I've seen this before",
    "IWL": "I would like a new alarm clock",
    "IWW": "I wonder what this is about",
    "MTI": "Maybe tomorrow it will be cold",
    "TAI": "The airplane is almost full",
    "TIE": "That is exactly what happened",
    "TSI": "The surface is slick",
    "WSI": "We'll stop in a couple of minutes",
}
"""The transcript of each sentence code."""

_TRAIN_ACTORS = """
    1001 1003 1005 1006 1010 1012 1013 1014 1017 1023 1024 1026 1027 1028 1030 1032 1033 1034
    1036 1037 1038 1041 1042 1043 1044 1045 1049 1050 1052 1053 1058 1061 1062 1063 1064 1065
    1066 1068 1069 1072 1073 1074 1075 1077 1078 1080 1081 1082 1084 1087 1088 1089 1090
"""
_DEV_ACTORS = "1002 1007 1018 1035 1047 1048 1054 1055 1057 1070 1091"
_SPLITS = dict.fromkeys(_TRAIN_ACTORS.split(), "train") | dict.fromkeys(_DEV_ACTORS.split(), "dev")

# `clip` ends at the level's first letter, so that a file whose level is `X` pairs with `XX`.
_STEM = re.compile(
    rf"(?P<clip>(?P<actor>10\d\d)_(?P<sentence>{'|'.join(SENTENCES)})"
    r"_(?P<emotion>[A-Z]{3})_(?P<intensity>[LMHX]))[A-Z]?"
)
_INTENSITIES = {"L": "LO", "M": "MD", "H": "HI", "X": "XX"}
_LFS_POINTER_PREFIX = b"version https://git-lfs"


def get_split(actor: str) -> str:
    """Returns "train", "dev" or "test" for an actor's number, such as "1001"."""
    return _SPLITS.get(actor, "test")


@register_layout("crema")
def read(root: Path, files: Sequence[Path]) -> Corpus:
    """Reads `VideoFlash/STEM.flv` with `AudioWAV/STEM.wav`, split by actor.

    Videos directly in `root` match too. An `.flv` file takes precedence over its re-encoded copy.

    Raises:
        InputError: A file is a Git LFS pointer, not a recording.
    """
    matches = [(match, file) for file in files if (match := _STEM.fullmatch(file.stem))]
    audio_files = {match["clip"]: file for match, file in matches if file.suffix == ".wav"}
    utterances: dict[str, Utterance] = {}
    for match, file in sorted(matches, key=lambda pair: pair[1].suffix != ".flv"):
        if is_video(file) and (file.parent == root or file.parent.name == "VideoFlash"):
            sentence = SENTENCES[match["sentence"]]
            utterance = Utterance(
                name=file.stem,
                video=file,
                text=normalise(sentence),
                speaker=match["actor"],
                split=get_split(match["actor"]),
                audio=audio_files.get(match["clip"]),
                display_text=sentence,
                metadata={
                    "sentence": match["sentence"],
                    "emotion": match["emotion"],
                    "intensity": _INTENSITIES[match["intensity"]],
                },
            )
            utterances.setdefault(match["clip"], utterance)
    if first := next(iter(utterances.values()), None):
        for file in filter(None, (first.video, first.audio)):
            _check_not_lfs_pointer(file)
    return Corpus("crema", root, tuple(utterances.values()))


def _check_not_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER_PREFIX)) == _LFS_POINTER_PREFIX:
            raise InputError(f"{path}: a Git LFS pointer, not a recording; run `git lfs pull`")
