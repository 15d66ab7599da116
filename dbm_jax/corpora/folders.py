"""The phrase-directory layout: one directory per phrase, as in `good morning/1.mp4`.

A phrase that is not a valid directory name is stored in its directory's `phrase.txt`.
"""

import collections
import hashlib
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from dbm_jax import storage
from dbm_jax.corpora.corpus import SPLIT_NAMES, Corpus, Utterance
from dbm_jax.corpora.text import clean_phrase, disambiguate_phrases, normalise, read_lines
from dbm_jax.errors import InputError
from dbm_jax.media.files import (
    is_ignored_directory,
    is_numbered_image,
    is_video,
    natural_sort_key,
)

PHRASE_FILE = "phrase.txt"
NON_SPEECH_NAME = "_not speech"
"""The name of the directory of non-speech clips, beside the phrase directories."""

_PORTABLE_NAME = re.compile(r"[^\W_][^\x00-\x1f<>:\"/\\|?*._]{0,49}")
_PREFIX_LENGTH = 30
_DIGEST_LENGTH = 10
_RESERVED_NAME = re.compile(
    rf"con|prn|aux|nul|con(in|out)\$|(com|lpt)[0-9¹²³]|.*-[0-9a-f]{{{_DIGEST_LENGTH}}}",
    re.IGNORECASE,
)
"""Windows device names, and the names that `make_directory_name` generates."""


def read(root: Path, files: Sequence[Path]) -> Corpus:
    """Reads `PHRASE/CLIP` or `SPLIT/PHRASE/CLIP`. A clip is a video or a directory of images.

    Raises:
        InputError: A clip is nested more deeply, or a phrase has no clips.
    """
    splits, non_speech_clips = {}, []
    for clip in _find_clips(root, files):
        parent_names = clip.relative_to(root).parts[:-1]
        if not any(map(is_non_speech_name, parent_names)):
            splits[clip] = _get_clip_split(root, clip)
        elif _parse_split(parent_names[0]) != "test":
            non_speech_clips.append(clip)
    default_split = "train" if any(splits.values()) else ""
    phrases = {directory: phrase_of(directory) for directory in {clip.parent for clip in splits}}
    utterances = [
        Utterance(
            name=clip.relative_to(root).as_posix(),
            video=clip,
            text="",
            split=split or default_split,
            display_text=phrases[clip.parent],
        )
        for clip, split in splits.items()
    ]
    if utterances:
        _check_skipped_directories(root, phrases)
    return Corpus(
        "folders", root, disambiguate_phrases(utterances), non_speech_videos=tuple(non_speech_clips)
    )


def phrase_of(folder: Path) -> str:
    """Returns a directory's phrase: its `phrase.txt`, or else its name with `_` read as a space.

    Raises:
        InputError: The phrase is empty.
    """
    file = folder / PHRASE_FILE
    name = folder.name.replace("_", " ").strip() or folder.name
    if not (phrase := clean_phrase(" ".join(read_lines(file)) if file.is_file() else name)):
        raise InputError(f"{folder}: no phrase; put it in the directory's name or {PHRASE_FILE}")
    return phrase


def make_directory_name(phrase: str, existing_names: Collection[str] = ()) -> str:
    """Returns a portable directory name that differs from `existing_names` by more than case.

    The name is `phrase` itself if possible, and otherwise a prefix of it followed by a digest.
    """
    phrase = clean_phrase(phrase)
    is_unique = phrase.casefold() not in {clean_phrase(name).casefold() for name in existing_names}
    is_portable = _PORTABLE_NAME.fullmatch(phrase) and phrase.isprintable()
    is_reserved = _RESERVED_NAME.fullmatch(phrase) or _parse_split(phrase)
    if is_unique and is_portable and not is_reserved:
        return phrase
    digest = hashlib.sha256(phrase.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{normalise(phrase)[:_PREFIX_LENGTH].strip() or 'phrase'}-{digest}"


def folder_for(root: str | Path, phrase: str) -> Path:
    """Returns the directory of `phrase` in `root`, and creates it if it does not exist.

    Raises:
        InputError: `phrase` is empty.
    """
    if not (phrase := clean_phrase(phrase)):
        raise InputError("phrase must not be empty")
    root = storage.expand_path(root)
    root.mkdir(parents=True, exist_ok=True)
    for directory in list_phrase_directories(root):
        if phrase_of(directory) == phrase:
            return directory
    directory = root / make_directory_name(phrase, [entry.name for entry in root.iterdir()])
    directory.mkdir(exist_ok=True)
    if directory.name != phrase:
        storage.write_output(directory / PHRASE_FILE, phrase + "\n")
    return directory


def list_phrase_directories(root: Path) -> Iterator[Path]:
    """Yields the subdirectories of `root`, except those of tools, models and non-speech clips."""
    for entry in sorted(root.iterdir(), key=natural_sort_key):
        is_reserved = is_ignored_directory(entry.name) or is_non_speech_name(entry.name)
        if entry.is_dir() and not is_reserved and not any(entry.rglob("model.json")):
            yield entry


def is_non_speech_name(name: str) -> bool:
    """Returns whether `name` is that of the directory of non-speech clips."""
    return name.lower() in (NON_SPEECH_NAME, NON_SPEECH_NAME.replace(" ", "_"))


def _find_clips(root: Path, files: Sequence[Path]) -> list[Path]:
    """Returns the videos and image sequences that are inside a subdirectory of `root`."""
    videos = list(filter(is_video, files))
    video_directories = {video.parent for video in videos}
    image_counts = collections.Counter(f.parent for f in files if is_numbered_image(f))
    sequences = [d for d, count in image_counts.items() if count > 1 and d not in video_directories]
    clips = sorted(videos + sequences, key=natural_sort_key)
    return [clip for clip in clips if root not in (clip, clip.parent)]


def _check_skipped_directories(root: Path, phrases: dict[Path, str]) -> None:
    """Raises for a phrase with no clips, and warns of a hidden directory that contains videos."""
    for parent in sorted({root} | {directory.parent for directory in phrases}):
        for directory in list_phrase_directories(parent):
            is_split = parent == root and _parse_split(directory.name)
            if not is_split and phrase_of(directory) not in phrases.values():
                raise InputError(
                    f"{directory}: no recordings of this phrase; add videos or directories of "
                    "numbered images, or remove the directory from the corpus"
                )
        hidden = {file.parent for file in parent.glob(".*/*") if is_video(file)}
        for directory in sorted(hidden - phrases.keys()):
            message = "%s is hidden, so not a phrase. To make it one, rename it and add a %s."
            logging.getLogger(__name__).warning(message, directory, PHRASE_FILE)


def _get_clip_split(root: Path, clip: Path) -> str:
    """Returns the split that the directory above the clip's phrase directory names, or ""."""
    names = clip.relative_to(root).parts[:-2]
    split = _parse_split(" ".join(names))
    if names and not split:
        raise InputError(
            f"{clip}: nested too deeply to tell which directory is the phrase; "
            "expected PHRASE/CLIP or SPLIT/PHRASE/CLIP, or list the clips in a manifest"
        )
    return split


def _parse_split(name: str) -> str:
    return SPLIT_NAMES.get(normalise(name), "")
