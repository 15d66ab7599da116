"""Reads a Kaldi data directory, or a directory of those named `train`, `dev` and `test`.

Kaldi allows an `.scp` entry to be a shell command. This module never executes one.
"""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dbm_jax.corpora import segments
from dbm_jax.corpora.corpus import SPLIT_NAMES, Corpus, Utterance
from dbm_jax.corpora.manifest import finalize_utterances
from dbm_jax.corpora.text import clean_phrase, normalise, read_lines
from dbm_jax.errors import InputError
from dbm_jax.formats.features import split_specifier
from dbm_jax.media.files import is_video
from dbm_jax.media.intervals import WHOLE, Interval


class _Entry(NamedTuple):
    """The text after an utterance id in a Kaldi table, with its file and line for messages."""

    value: str
    location: str

    @property
    def is_command(self) -> bool:
        return self.value.endswith("|") or self.value.startswith("|")

    @contextlib.contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Prefixes `location` to an `InputError` from the block."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.location}: {error}") from None


def find_data_directories(root: Path, *, transcribed: bool = True) -> dict[Path, str]:
    """Returns the split of each data directory in `root`, or an empty dict for another layout."""
    if _is_data_directory(root, transcribed):
        return {root: ""}
    return {
        entry: split
        for entry in sorted(root.iterdir())
        if (split := SPLIT_NAMES.get(entry.name.lower())) and _is_data_directory(entry, transcribed)
    }


def read(root: Path, *, transcribed: bool = True) -> Corpus:
    """Reads `text`, any of `video.scp`, `wav.scp` and `feats.scp`, `segments` and `utt2spk`.

    Args:
        root: A data directory, or the parent of one per split.
        transcribed: Whether `text` is required. If not, every listed clip is read.

    Raises:
        InputError: A table is inconsistent or names a missing file, or an id is in two splits.
    """
    by_name: dict[str, Utterance] = {}
    directories = find_data_directories(root, transcribed=transcribed)
    for directory, split in directories.items():
        for utterance in _read_utterances(directory, split, transcribed):
            if (first := by_name.setdefault(utterance.name, utterance)) is not utterance:
                raise InputError(f"{root}: {first.name} is in {first.split} and {split}")
    utterances = finalize_utterances(list(by_name.values()), root, transcribed=transcribed)
    feature_rate = next(filter(None, map(_read_feature_rate, directories)), None)
    return Corpus("kaldi", root, utterances, feature_rate=feature_rate)


def _read_feature_rate(directory: Path) -> float | None:
    """Returns the frames per second that `frame_shift` states, or None without that file."""
    if not (path := directory / "frame_shift").exists():
        return None
    text = " ".join(read_lines(path)).strip()
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return 1 / float(text)
    raise InputError(f"{path}: expected a positive number of seconds, got {text!r}")


def _is_data_directory(directory: Path, transcribed: bool) -> bool:
    if not transcribed and any((directory / n).is_file() for n in ("video.scp", "wav.scp")):
        return True
    return (directory / "text").is_file() and any(directory.glob("*.scp"))


def _read_utterances(directory: Path, split: str, transcribed: bool) -> Iterator[Utterance]:
    if not (texts := _read_table(directory / "text")) and transcribed:
        raise InputError(f"{directory / 'text'}: no utterances are listed")
    videos, wavs, features, segment_table, speakers = (
        _read_table(directory / name)
        for name in ("video.scp", "wav.scp", "feats.scp", "segments", "utt2spk")
    )
    tables = {"video.scp": videos, "wav.scp": wavs, "feats.scp": features}
    if videos or features:
        tables["wav.scp"] = wavs = _drop_commands(wavs)
    table_name = next(filter(tables.get, tables), "wav.scp")
    recordings = tables[table_name]
    if table_name == "feats.scp":  # It lists utterances, so `segments` does not apply.
        segment_table = {}
    if not transcribed:
        entries = (segment_table or recordings).items()
        texts = {name: texts.get(name, entry._replace(value="")) for name, entry in entries}
    for name, text in texts.items():
        if transcribed and not normalise(text.value):
            raise InputError(f"{text.location}: {name} has no words")
        if segment_table and name not in segment_table:
            raise InputError(f"{text.location}: {name} has no line in segments")
        entry = segment_table.get(name, text)
        recording, interval = _parse_segment(entry) if segment_table else (name, WHOLE)
        if recording not in recordings:
            raise InputError(f"{entry.location}: {recording} has no line in {table_name}")
        video, audio = (
            _resolve_path(table[recording], directory) if recording in table else None
            for table in (videos, wavs)
        )
        if video is None and audio and (is_video(audio) or audio.is_dir()):
            video, audio = audio, None
        utterance = Utterance(
            name=name,
            video=video,
            text=normalise(text.value),
            speaker=speakers[name].value if name in speakers else "",
            split=split,
            audio=audio,
            display_text=clean_phrase(text.value),
            # Most systems never open the features, so their files may be missing.
            features=_resolve_path(features[name], directory, must_exist=False)
            if name in features
            else None,
            interval=interval,
            has_utterance_features=name in features and interval != WHOLE,
        )
        with entry.locate_errors():
            segments.check_interval(utterance.path, interval)
        yield utterance


def _parse_segment(entry: _Entry) -> tuple[str, Interval]:
    """Parses `RECORDING START END`."""
    with entry.locate_errors():
        if len(fields := entry.value.split()) != 3:
            raise InputError(f"expected a recording id, a start and an end, got {entry.value!r}")
        recording, start, end = fields
        return recording, segments.parse_interval(start, end)


def _read_table(path: Path) -> dict[str, _Entry]:
    """Returns a table's entries by utterance id, or an empty dict if `path` does not exist."""
    entries: dict[str, _Entry] = {}
    for line_number, line in enumerate(read_lines(path) if path.exists() else [], 1):
        if fields := line.split(maxsplit=1):
            entry = _Entry("".join(fields[1:]).strip(), f"{path}, line {line_number}")
            if entries.setdefault(fields[0], entry).value != entry.value:
                raise InputError(
                    f"{entry.location}: {fields[0]} is listed above with another value"
                )
    return entries


def _drop_commands(entries: dict[str, _Entry]) -> dict[str, _Entry]:
    if commands := [entry for entry in entries.values() if entry.is_command]:
        message = "%s: commands are never run, so %d of its entries are ignored"
        logging.getLogger(__name__).warning(message, commands[0].location, len(commands))
    return {name: entry for name, entry in entries.items() if not entry.is_command}


def _resolve_path(entry: _Entry, directory: Path, *, must_exist: bool = True) -> Path:
    """Resolves a path against the Kaldi recipe's root: `directory`, an ancestor, or the cwd."""
    if entry.is_command and must_exist:
        raise InputError(
            f"{entry.location}: this is a command, which is never run; expected a file"
        )
    name, specifier = split_specifier(entry.value)
    for base in (directory, *directory.parents, Path.cwd()):
        if name and (base / name).exists():
            return base / (name + specifier)
    if must_exist:
        raise InputError(f"{entry.location}: {name!r} does not exist")
    return directory / entry.value
