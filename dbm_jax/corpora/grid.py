"""GRID (Cooke, Barker, Cunningham and Shao 2006): six-word commands, encoded in the file names."""

import collections
import dataclasses
import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from dbm_jax import storage
from dbm_jax.corpora.corpus import Corpus, Utterance
from dbm_jax.corpora.layouts import register_layout
from dbm_jax.corpora.text import read_lines
from dbm_jax.errors import InputError
from dbm_jax.media.files import is_video

SLOTS = (
    ("bin", "lay", "place", "set"),
    ("blue", "green", "red", "white"),
    ("at", "by", "in", "with"),
    tuple("abcdefghijklmnopqrstuvxyz"),
    ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"),
    ("again", "now", "please", "soon"),
)
"""The grammar: a sentence has one word from each slot."""

_WORDS_BY_CODE = [{word[0]: word for word in slot} for slot in SLOTS]
_WORDS_BY_CODE[4] = dict(zip("z123456789", SLOTS[4], strict=True))
_STEM = re.compile("".join(f"[{''.join(codes)}]" for codes in _WORDS_BY_CODE))
_SPEAKER = re.compile(r"s[0-9]+")
_TICKS_PER_SECOND = 25_000
_SPLITS = ("train", "dev", "test")
_S1_LIST_DIRECTORY = Path(__file__).parent / "grid_s1"


class TimedWord(NamedTuple):
    """A word with its start and end times in seconds."""

    word: str
    start: float
    end: float


def is_clip(path: Path) -> bool:
    """Returns whether `path` is named like a GRID video, such as `bbaf2n.mpg`."""
    return is_video(path) and bool(_STEM.fullmatch(path.stem))


@register_layout("grid")
def read(root: Path, files: Sequence[Path]) -> Corpus:
    """Reads `sN/STEM.mpg` at any depth, or one speaker's directory.

    An `.mpg` file takes precedence over its re-encoded copy. The splits come from `train.txt`,
    `dev.txt` and `test.txt` in `root`, or else from the built-in split of s1.

    Raises:
        InputError: A split list is empty or malformed, or a test clip is also a training clip.
    """
    utterances: dict[str, Utterance] = {}
    videos = list(filter(is_video, files))
    is_speaker_directory = all(video.parent == root for video in videos)
    for file in filter(is_clip, videos):
        speaker = (
            root.resolve().name if is_speaker_directory else _get_speaker(file.relative_to(root))
        )
        name = f"{speaker}/{file.stem}"
        if speaker and (name not in utterances or file.suffix == ".mpg"):
            utterances[name] = Utterance(name, file, _decode_stem(file.stem), speaker)
    splits = _read_splits(root, utterances) if utterances else {}
    assigned = (dataclasses.replace(u, split=splits.get(u.name, "")) for u in utterances.values())
    return Corpus("grid", root, tuple(assigned))


def read_alignment(path: str | Path) -> tuple[TimedWord, ...]:
    """Reads the words of an `.align` file, without silences, as a reference for word timings.

    Raises:
        InputError: A line is not `START END WORD`.
    """
    words = []
    for line_number, line in enumerate(read_lines(storage.expand_path(path)), 1):
        if match := re.fullmatch(r"\s*(\d+)\s+(\d+)\s+(\S+)\s*", line):
            start, end = (int(ticks) / _TICKS_PER_SECOND for ticks in match.group(1, 2))
            words.append(TimedWord(match[3], start, end))
        elif line.strip():
            raise InputError(f"{path}, line {line_number}: expected 'START END WORD'")
    return tuple(word for word in words if word.word not in ("sil", "sp"))


def _decode_stem(stem: str) -> str:
    """Returns the transcript that a stem encodes: `bbaf2n` is "bin blue at f two now"."""
    return " ".join(words[code] for words, code in zip(_WORDS_BY_CODE, stem, strict=True))


def _get_speaker(path: PurePath) -> str:
    """Returns the innermost `sN` component of `path`, or ""."""
    return next(filter(_SPEAKER.fullmatch, reversed(path.parts)), "")


def _read_splits(root: Path, names: Collection[str]) -> dict[str, str]:
    """Returns each clip's split from the lists in `root`, or the default splits if it has none."""
    paths = {split: path for split in _SPLITS if (path := root / f"{split}.txt").is_file()}
    splits: dict[str, str] = {}
    for split, path in paths.items():
        listed_names = _read_split_list(path, names)
        if split == "test" and (overlap := [name for name in listed_names if name in splits]):
            raise InputError(f"{path}: {overlap[0]} is in both training and test")
        splits |= dict.fromkeys(listed_names, split)
    return splits if paths else _assign_default_splits(names)


def _read_split_list(path: Path, names: Collection[str]) -> list[str]:
    """Returns those of `names` that `path` lists as `STEM` or `sN/STEM`, with any suffix."""
    entries = set()
    for line_number, line in enumerate(read_lines(path), 1):
        if text := line.partition("#")[0].strip().strip(",;\"'").lower():
            entry = PureWindowsPath(text)
            if not _STEM.fullmatch(entry.stem):
                raise InputError(f"{path}, line {line_number}: {text!r} is not a name like bbaf2n")
            entries.add(f"{_get_speaker(entry)}/{entry.stem}")
    if not entries:
        raise InputError(f"{path}: the list is empty; name a clip on each line, or remove it")
    aliases = {name: {name, "/" + name.rpartition("/")[2]} for name in names}
    if missing := entries.difference(*aliases.values()):
        message = "%s: %d listed clips do not exist, such as %s"
        logging.getLogger(__name__).warning(message, path, len(missing), min(missing).lstrip("/"))
    return [name for name in names if aliases[name] & entries]


def _assign_default_splits(names: Collection[str]) -> dict[str, str]:
    """Assigns s1 the split of the published results, and other speakers to training.

    Clips of s1 that the built-in lists omit are unused. In a copy that lacks listed clips, and so
    cannot reproduce the results, they are training clips instead.
    """
    s1_splits = {
        f"s1/{stem}": split
        for split in _SPLITS
        for stem in filter(None, read_lines(_S1_LIST_DIRECTORY / f"{split}.txt"))
    }
    if not {"train", "test"} <= {s1_splits.get(name) for name in names}:
        return {}
    is_complete = s1_splits.keys() <= set(names)
    splits = {
        name: s1_splits.get(name, "" if is_complete and name.startswith("s1/") else "train")
        for name in names
    }
    counts = collections.Counter(splits.values())
    logging.getLogger(__name__).info(
        "Using the built-in split of s1: %d clips to train on, %d to test on and %d unused.",
        counts["train"] + counts["dev"],
        counts["test"],
        counts[""],
    )
    return splits
