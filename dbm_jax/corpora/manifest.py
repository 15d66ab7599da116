"""CSV manifests: one row per clip, with `text`, any of `MEDIA_COLUMNS`, and optional columns."""

import collections
import csv
import dataclasses
import itertools
import logging
import re
import statistics
import textwrap
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dbm_jax.corpora import segments
from dbm_jax.corpora.corpus import SPLIT_NAMES, Corpus, Utterance
from dbm_jax.corpora.text import (
    clean_phrase,
    disambiguate_phrases,
    extract_symbols,
    normalise,
    read_lines,
    remove_tags,
)
from dbm_jax.errors import InputError
from dbm_jax.formats.features import split_specifier
from dbm_jax.media.files import is_video
from dbm_jax.media.intervals import Interval

MEDIA_COLUMNS = ("video", "audio", "features")
COLUMNS = ("video", "text", "speaker", "split", "audio", "features", "start", "end")

DEFAULT_NAME = "manifest.csv"
SYNTHETIC_NAME = "dbm-jax-synthetic.csv"
"""The file name that marks a generated corpus as synthetic, wherever it is copied."""

_MAX_HEADER_LINE = 50
_TIME_UNIT = re.compile(r"^(start|end)( time)?( in)? (s|secs?|seconds)$")
_NETWORK_ADDRESS = re.compile(r"[a-z][a-z0-9+.:-]+://|//", re.IGNORECASE)

_logger = logging.getLogger(__name__)


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    columns: list[str]


def read(path: Path, *, transcribed: bool = True) -> Corpus:
    """Reads a manifest. Its paths are relative to it, and a clip that is listed twice counts once.

    Args:
        path: A UTF-8 table, delimited by commas, semicolons, tabs or bars.
        transcribed: Whether the `text` column is required.

    Raises:
        InputError: The header or a row is invalid, or there are no rows.
    """
    by_clip: dict[tuple[Path, Interval], Utterance] = {}
    lines = read_lines(path)
    header = _find_header(path, lines[:_MAX_HEADER_LINE], transcribed)
    for line_number, row in _read_rows(path, lines, header):
        try:
            # Spreadsheets delimit with semicolons in the locales that have a decimal comma.
            interval = segments.parse_interval(
                row.get("start", ""), row.get("end", ""), has_decimal_comma=header.delimiter == ";"
            )
            utterance = _parse_row(row, interval, path.parent, transcribed)
            segments.check_interval(utterance.path, interval)
            key = utterance.path.resolve(), interval
            by_clip[key] = (
                _merge_duplicates(by_clip[key], utterance) if key in by_clip else utterance
            )
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
    if not by_clip:
        raise InputError(f"{path}: no clips are listed under the header")
    utterances = finalize_utterances(list(by_clip.values()), path, transcribed=transcribed)
    is_synthetic = path.name == SYNTHETIC_NAME
    return Corpus(
        "synthetic" if is_synthetic else "manifest", path, utterances, cropped=is_synthetic
    )


def _read_rows(
    path: Path, lines: list[str], header: _Header
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each data row's first line number and its cells by column."""
    header_line, delimiter, columns = header
    reader = csv.reader(
        (line.strip(" ") + "\n" for line in lines[header_line:]),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    line_number = header_line + 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            is_repeated_header = _parse_columns(cells) == columns
            if any(cells) and not is_repeated_header and not cells[0].startswith(("# ", "```")):
                _check_quoting(cells, len(columns), delimiter)
                yield line_number, dict(zip(columns, cells, strict=False))
            line_number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}") from error


def _parse_columns(cells: list[str]) -> list[str]:
    """Normalises column names, and removes the unit from one such as "Start (s)"."""
    return [_TIME_UNIT.sub(r"\1", normalise(cell)) for cell in cells]


def _find_header(path: Path, lines: list[str], transcribed: bool) -> _Header:
    """Finds the first line that names the required columns. Titles may precede it."""
    for (line_number, line), delimiter in itertools.product(enumerate(lines, 1), ",;\t|"):
        names = _parse_columns(line.split(delimiter))
        if set(names) & set(MEDIA_COLUMNS) and ("text" in names or not transcribed):
            if repeated := [name for name in COLUMNS if names.count(name) > 1]:
                raise InputError(
                    f"{path}, line {line_number}: two columns are named {repeated[0]!r}"
                )
            return _Header(line_number, delimiter, names)
    raise InputError(f"{path}, {_describe_missing_columns(lines, transcribed)}")


def _describe_missing_columns(lines: list[str], transcribed: bool) -> str:
    """Names the columns of the likeliest header: the widest line above the first clip."""
    rows = ([cell.strip(' "') for cell in re.split(r"[,;\t|]", line)] for line in lines)
    preamble = itertools.takewhile(lambda cells: not any(map(is_video, map(Path, cells))), rows)
    candidates = [list(filter(None, cells)) for cells in preamble]
    header = max(candidates, key=len, default=[])
    required = "text and " if transcribed else ""
    expected = f"a manifest's columns must include {required}any of {','.join(MEDIA_COLUMNS)}"
    if len(header) < 2 and set(COLUMNS).isdisjoint(map(normalise, header)):
        return f"line 1: no header; {expected}"
    actual = textwrap.shorten(", ".join(header), 200)
    optional = ",".join(column for column in COLUMNS if column not in (*MEDIA_COLUMNS, "text"))
    return (
        f"line {candidates.index(header) + 1}: found the columns {actual}; "
        f"{expected}, and may include {optional}"
    )


def _check_quoting(cells: list[str], column_count: int, delimiter: str) -> None:
    if any(cells[column_count:]):
        raise csv.Error(f"more cells than columns; quote any text that contains {delimiter!r}")
    if any(re.search(r"\n.*\.\w{3,4}\W*" + re.escape(delimiter), cell) for cell in cells):
        raise csv.Error("a quote is not closed, so this row includes the next one")


def _parse_row(
    row: dict[str, str], interval: Interval, directory: Path, transcribed: bool
) -> Utterance:
    text, speaker, split = (row.get(column, "") for column in ("text", "speaker", "split"))
    paths = {}
    for column in filter(row.get, MEDIA_COLUMNS):
        file, specifier = (
            split_specifier(row[column]) if column == "features" else (row[column], "")
        )
        paths[column] = Path(f"{_resolve_path(file, directory)}{specifier}")
    if not paths:
        columns = "/".join(column for column in MEDIA_COLUMNS if column in row) or "file"
        raise InputError(f"the {columns} cell is empty")
    column, path = next(iter(paths.items()))
    if transcribed and not normalise(text):
        raise InputError(f"{row[column]!r} has no words in its text cell")
    if split and normalise(split) not in SPLIT_NAMES:
        raise InputError(f"split must be train, dev or test, got {split!r}")
    name = (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()
    return Utterance(
        name=name + interval.suffix,
        video=paths.get("video"),
        text=normalise(text),
        speaker=" ".join(unicodedata.normalize("NFKC", speaker).split()),
        split=SPLIT_NAMES.get(normalise(split), ""),
        audio=paths.get("audio"),
        display_text=clean_phrase(text),
        features=paths.get("features"),
        metadata={column: cell for column, cell in row.items() if column and column not in COLUMNS},
        interval=interval,
    )


def _resolve_path(cell: str, directory: Path) -> Path:
    """Returns the file that `cell` names, in any Unicode normal form, since macOS may use NFD."""
    name = cell.replace("\\", "/")
    if _NETWORK_ADDRESS.match(name):
        raise InputError(f"{cell!r} is a network address; download the file and give its path")
    for form in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if (directory / form).exists():
            return directory / form
    raise InputError(f"{cell!r} does not exist; paths are relative to the manifest's directory")


def _merge_duplicates(first: Utterance, second: Utterance) -> Utterance:
    """Returns one utterance for two rows with the same clip. The dev split overrides train."""
    if (first.split == "test") != (second.split == "test"):
        raise InputError(f"{second.name} is in both training and test")
    if first.text != second.text:
        raise InputError(f"{second.name} is listed above with another transcript, {first.text!r}")
    _logger.warning("%s is listed twice, and counts once", second.name)
    return second if second.split == "dev" else first


def finalize_utterances(
    utterances: list[Utterance], source: Path, *, transcribed: bool
) -> tuple[Utterance, ...]:
    """Removes non-speech tags, and unifies the spellings of speakers and transcripts.

    Args:
        utterances: As a manifest or a Kaldi data directory lists them.
        source: That file or directory, for messages.
        transcribed: Whether transcripts are required. If so, a clip with only tags is skipped.

    Raises:
        InputError: `transcribed` is true, and every transcript contains only tags.
    """
    untagged = []
    for utterance in utterances:
        text = remove_tags(utterance.display_text)
        untagged.append(dataclasses.replace(utterance, text=normalise(text), display_text=text))
    if transcribed:
        pairs = zip(utterances, untagged, strict=True)
        if tagged := [before.display_text for before, after in pairs if before.text != after.text]:
            message = "%s: removed non-speech tags from %d transcript(s), such as %r"
            _logger.info(message, source, len(tagged), tagged[0])
        if skipped := [u.name for u in untagged if not u.text]:
            if len(skipped) == len(untagged):
                raise InputError(f"{source}: every transcript contains only non-speech tags")
            message = "%s: skipped %d clip(s) with only non-speech tags, such as %s"
            _logger.warning(message, source, len(skipped), skipped[0])
    return disambiguate_phrases([u for u in _unify_labels(untagged) if u.text or not transcribed])


def _unify_labels(utterances: list[Utterance]) -> Iterator[Utterance]:
    """Merges speakers such as "Ann" and "ann", and fills in "train" if other clips have splits.

    Transcripts that differ only in case and punctuation all get their most frequent spelling.
    """
    default_split = "train" if any(u.split for u in utterances) else ""
    speakers: dict[str, str] = {}
    spellings = collections.defaultdict(list)
    for u in utterances:
        spellings[u.text, extract_symbols(u.display_text)].append(u.display_text)
    modes = {key: statistics.mode(variants) for key, variants in spellings.items()}
    for u in utterances:
        yield dataclasses.replace(
            u,
            speaker=speakers.setdefault(u.speaker.casefold().rstrip("."), u.speaker),
            split=u.split or default_split,
            display_text=modes[u.text, extract_symbols(u.display_text)],
        )
