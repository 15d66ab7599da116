"""Reads and writes hypothesis files, as JSON lines and in sclite's trn format."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from dbm_jax import storage
from dbm_jax.corpora.corpus import Utterance
from dbm_jax.corpora.text import read_lines
from dbm_jax.errors import InputError
from dbm_jax.evaluation.scoring import Prediction
from dbm_jax.formats import trn

REFERENCE_FILENAME = "reference.trn"


@dataclasses.dataclass(frozen=True)
class HypothesisRecord:
    """One line of a `.jsonl` file, whose keys are these fields' names.

    Attributes:
        name: The utterance's name in its corpus.
        reference: Its normalised transcript.
        text: The hypothesis. It, `reason` and `nbest` are the fields of a `Prediction`.
        synthetic: Whether the model or the corpus is synthetic.
        id: The utterance's id in trn files.
    """

    name: str
    reference: str
    text: str
    synthetic: bool = False
    id: str = ""
    speaker: str = ""
    reason: str = ""
    nbest: tuple[str, ...] = ()

    @property
    def prediction(self) -> Prediction:
        """The recognizer's output for this utterance."""
        return Prediction(self.text, self.nbest, self.reason)


def make_records(
    utterances: Sequence[Utterance], predictions: Sequence[Prediction], *, synthetic: bool
) -> list[HypothesisRecord]:
    """Returns a record for each utterance and its prediction."""
    return [
        HypothesisRecord(
            name=utterance.name,
            reference=utterance.text,
            text=text,
            synthetic=synthetic,
            id=trn.make_utterance_id(utterance.name, utterance.speaker),
            speaker=utterance.speaker,
            reason=reason,
            nbest=tuple(nbest),
        )
        for utterance, (text, nbest, reason) in zip(utterances, predictions, strict=True)
    ]


def list_output_paths(directory: Path, system: str) -> list[Path]:
    """Returns the paths that `write_records` writes."""
    return [directory / name for name in (f"{system}.jsonl", f"{system}.trn", REFERENCE_FILENAME)]


def write_records(directory: Path, system: str, records: Sequence[HypothesisRecord]) -> None:
    """Writes `SYSTEM.jsonl`, `SYSTEM.trn` and `reference.trn` in `directory`."""
    contents = (
        (json.dumps(vars(record), ensure_ascii=False) + "\n" for record in records),
        (trn.format_line(record.id, record.text) for record in records),
        (trn.format_line(record.id, record.reference) for record in records),
    )
    for path, lines in zip(list_output_paths(directory, system), contents, strict=True):
        storage.write_output(path, "".join(lines))


def read_pair(a: Path, b: Path, reference_path: Path | None = None) -> list[list[HypothesisRecord]]:
    """Reads two hypothesis files for the same utterances. If one is trn, case is ignored.

    Args:
        a: System A's `.jsonl` or trn file.
        b: System B's `.jsonl` or trn file.
        reference_path: The references of a trn file. Defaults to the `reference.trn` beside it.

    Returns:
        The records of `a`, and those of `b`.

    Raises:
        InputError: A file is malformed, or the two differ in their utterances or references.
    """
    pair = [
        _read_records(path, reference_path or path.parent / REFERENCE_FILENAME) for path in (a, b)
    ]
    if not (_is_jsonl(a) and _is_jsonl(b)):
        pair = [list(map(_normalize_for_trn, records)) for records in pair]
    words_a, words_b = ({r.name: r.reference.split() for r in records} for records in pair)
    for name in words_a | words_b:
        if name not in words_a or name not in words_b:
            incomplete, other = (b, a) if name in words_a else (a, b)
            raise InputError(f"{incomplete}: no line for the clip {name!r}, which {other} has")
        if words_a[name] != words_b[name]:
            raise InputError(f"{b}: the clip {name!r} has a different reference in {a}")
        if not words_a[name]:
            raise InputError(f"{a}: the reference of the clip {name!r} has no words")
    return pair


def _is_jsonl(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".json")


def _normalize_for_trn(record: HypothesisRecord) -> HypothesisRecord:
    """Names `record` by its trn id, and lower-cases its text, since sclite ignores case."""
    name = record.id or record.name
    return dataclasses.replace(
        record,
        name=name,
        reference=record.reference.lower(),
        text=record.text.lower(),
        speaker=record.speaker or trn.get_speaker(name),
        nbest=tuple(text.lower() for text in record.nbest),
    )


def _read_records(path: Path, reference_path: Path) -> list[HypothesisRecord]:
    if _is_jsonl(path):
        return list(_parse_file(path, _parse_json_line).values())
    records = _parse_file(path, _parse_trn_line)
    if not reference_path.exists():
        raise InputError(f"{reference_path}: no such file; pass the references as --reference=FILE")
    references = _parse_file(reference_path, _parse_trn_line)
    if missing := [name for name in records if name not in references]:
        raise InputError(f"{reference_path}: no line for the clip {missing[0]!r}, which {path} has")
    return [HypothesisRecord(name, references[name].text, r.text) for name, r in records.items()]


def _parse_file(
    path: Path, parse_line: Callable[[str], HypothesisRecord]
) -> dict[str, HypothesisRecord]:
    """Returns a file's records by name. Blank lines and sclite's `;;` comments are skipped."""
    records: dict[str, HypothesisRecord] = {}
    for line_number, line in enumerate(read_lines(path), 1):
        if not line.strip() or line.startswith(";;"):
            continue
        location = f"{path}, line {line_number}"
        try:
            record = parse_line(line)
        except (ValueError, msgspec.MsgspecError) as error:
            raise InputError(f"{location}: {error}") from error
        if records.setdefault(record.name, record) is not record:
            raise InputError(f"{location}: the clip {record.name!r} is listed twice")
    if not records:
        raise InputError(f"{path}: no clips are listed")
    return records


def _parse_trn_line(line: str) -> HypothesisRecord:
    name, text = trn.parse_line(line)
    return HypothesisRecord(name, "", text)


def _parse_json_line(line: str) -> HypothesisRecord:
    record = msgspec.json.decode(line, type=HypothesisRecord)
    return dataclasses.replace(record, speaker=record.speaker or trn.get_speaker(record.id))
