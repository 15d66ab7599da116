"""LRS2 and LRS3 (Afouras et al. 2018): sentences from broadcasts and from TED talks."""

import re
from collections.abc import Sequence
from pathlib import Path

from dbm_jax.corpora.corpus import SPLIT_NAMES, Corpus, Utterance
from dbm_jax.corpora.layouts import register_layout
from dbm_jax.corpora.text import normalise, read_lines, remove_tags
from dbm_jax.errors import InputError

_CLIP = re.compile(r"(?P<subset>main|pretrain|trainval|test)/(?P<id>[\w-]+/\d{5})\.mp4")
_TRANSCRIPT_PREFIX = "Text:"


@register_layout("lrs")
def read(root: Path, files: Sequence[Path]) -> Corpus:
    """Reads `SUBSET/SOURCE/00001.mp4` at any depth, with the `Text:` line of `00001.txt`.

    LRS3's `test` is the test split, and `pretrain` and `trainval` are the training split. LRS2's
    `main` is split by its lists. A clip with no words is skipped.

    Raises:
        InputError: There is a `main` directory without the split lists.
    """
    file_set, utterances = set(files), []
    listed_splits: dict[Path, dict[str, str]] = {}
    for file in files:
        match = _CLIP.fullmatch("/".join(file.parts[-3:]))
        if not match or file.with_suffix(".txt") not in file_set:
            continue
        if not (text := _read_transcript(file.with_suffix(".txt"))):
            continue
        split = "test" if match["subset"] == "test" else "train"
        if match["subset"] == "main":
            if (directory := file.parents[2]) not in listed_splits:
                listed_splits[directory] = _read_split_lists(directory)
            split = listed_splits[directory].get(match["id"], "")
        utterances.append(Utterance(file.relative_to(root).as_posix(), file, text, split=split))
    return Corpus("lrs", root, tuple(utterances))


def _read_transcript(path: Path) -> str:
    """Returns the normalised transcript, or "" if the file is in another format."""
    first_line = read_lines(path)[0]
    if not first_line.startswith(_TRANSCRIPT_PREFIX):
        return ""
    return normalise(remove_tags(first_line.removeprefix(_TRANSCRIPT_PREFIX)))


def _read_split_lists(directory: Path) -> dict[str, str]:
    """Returns the split of each clip id, from the lists in `directory` or in its parent."""
    splits: dict[str, str] = {}
    for name in ("train", "val", "test"):
        candidates = (parent / f"{name}.txt" for parent in (directory, directory.parent))
        if (path := next(filter(Path.is_file, candidates), None)) is None:
            raise InputError(f"{directory}: LRS2's split list {name}.txt is missing; put it here")
        rows = filter(None, map(str.split, read_lines(path)))
        splits |= {row[0]: SPLIT_NAMES[name] for row in rows}
    return splits
