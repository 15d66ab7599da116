"""Recognition, by content, of the outputs in a workdir that has no ledger, as in 0.1.0 and 0.2.0.

A JSON or trn file is recognised only if serialising its data again gives the same bytes, so one
that an editor reformatted stays foreign.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dbm_jax import storage
from dbm_jax.formats import trn
from dbm_jax.recognition import model_directory

_CONFIG_KEYS = {"systems", "seed", "data", "hmm", "roi"}
_RESULT_KEYS = {"system", "synthetic", "wer", "training_seconds"}
_EVENT_FILE = re.compile(r"events\.out\.tfevents\.\d+\..*\.[0-9a-f]{8}")
_REPORT = re.compile(
    rb"\s*<!DOCTYPE html>\n.*?"
    rb"default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    rb".*<table class=\"figures\">.*</body>\n</html>",
    re.DOTALL,
)
_PARSE_ERRORS = OSError, ValueError, LookupError, TypeError, AttributeError


def adopt_outputs(workdir: Path) -> list[Path]:
    """Takes ownership of the files that a launch wrote in `workdir`.

    Returns:
        Those files, except `config.json`. Models and event files are given by their directories.
    """
    config = workdir / "config.json"
    if not _matches_json(config, lambda settings: settings.keys() >= _CONFIG_KEYS):
        return []
    files = []
    if _matches_json(workdir / "results.json", _is_result_table):
        files.append(workdir / "results.json")
    with contextlib.suppress(OSError):
        if _REPORT.fullmatch((workdir / "report.html").read_bytes()):
            files.append(workdir / "report.html")
    for path in storage.list_files(workdir / "hypotheses"):
        if path.suffix == ".jsonl":
            files += _list_hypothesis_files(path)
    storage.adopt_files([config, *files])

    models = [path.parent for path in storage.list_files(workdir / "models") if _is_launched(path)]
    for directory in models:
        model_directory.adopt_model(directory)
    events = filter(is_event_file, storage.list_files(workdir / "tensorboard"))
    return list(dict.fromkeys([*files, *models, *(path.parent for path in events)]))


def is_event_file(path: Path) -> bool:
    """Returns whether `path` is named as our TensorBoard files are, with a random suffix."""
    return bool(_EVENT_FILE.fullmatch(path.name))


def _matches_json(path: Path, is_expected: Callable[[Any], bool]) -> bool:
    with contextlib.suppress(*_PARSE_ERRORS):
        value = json.loads(path.read_bytes())
        text = json.dumps(value, indent=2, ensure_ascii=False)
        return is_expected(value) and _has_content(path, [text])
    return False


def _has_content(path: Path, lines: Iterable[str]) -> bool:
    return path.is_file() and path.read_bytes() == "".join(lines).encode(errors="replace")


def _is_result_table(rows: Any) -> bool:
    return bool(rows) and all(row.keys() >= _RESULT_KEYS for row in rows)


def _list_hypothesis_files(jsonl_path: Path) -> list[Path]:
    """Lists a file of hypotheses, and the trn files beside it that agree with it."""
    with contextlib.suppress(*_PARSE_ERRORS):
        rows = [json.loads(line) for line in jsonl_path.read_bytes().splitlines()]
        contents = {jsonl_path: [json.dumps(row, ensure_ascii=False) + "\n" for row in rows]}
        trn_paths = jsonl_path.with_suffix(".trn"), jsonl_path.with_name("reference.trn")
        for path, key in zip(trn_paths, ("text", "reference"), strict=True):
            # Version 0.1.0 wrote neither ids nor trn files.
            contents[path] = [trn.format_line(row.get("id", row["name"]), row[key]) for row in rows]
        return [path for path, lines in contents.items() if rows and _has_content(path, lines)]
    return []


def _is_launched(path: Path) -> bool:
    """Returns whether `path` describes a model in a directory named for its system."""
    with contextlib.suppress(*_PARSE_ERRORS):
        return (
            path.name == "model.json"
            and model_directory.read_description(path.parent)["system"] == path.parent.name
        )
    return False
