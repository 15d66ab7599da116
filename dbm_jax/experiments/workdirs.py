"""A launch's workdir: checks its outputs, and archives those of a run with other inputs."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import filelock
import msgspec
from absl import logging

from dbm_jax import storage
from dbm_jax.errors import ForeignFileError
from dbm_jax.evaluation import hypotheses
from dbm_jax.evaluation.splits import Fold
from dbm_jax.experiments import released_workdirs
from dbm_jax.experiments.sweep import Point
from dbm_jax.recognition import model_directory

_CONFIG, _STATE, _LOCK, _ARCHIVES = "config.json", ".launch.json", ".launch.lock", "earlier"
_SUMMARIES = "results.json", "report.html"
_IGNORED_KEYS = {"checkpoint_seconds", "mesh"}
"""Settings that do not affect the results."""


class _State(msgspec.Struct):
    """What launches have done in a workdir. Paths are relative to it, in POSIX form.

    Attributes:
        input_hashes: The content hash of the last run's corpus and other input files, by name.
        outputs: The files, model directories and TensorBoard directories of runs on those inputs.
        pending_moves: The destination of each output whose archiving has not finished.
    """

    input_hashes: dict[str, str] = {}
    outputs: list[str] = []
    pending_moves: dict[str, str] = {}


def get_fold_path(point: Point, fold: Fold, fold_count: int) -> Path:
    """Returns the subdirectory of `models` and `tensorboard` for one fold of a sweep point."""
    return Path(point.directory_name, fold.name if fold_count > 1 else "")


@contextlib.contextmanager
def claim_workdir(
    workdir: Path,
    points: Sequence[Point],
    folds: Sequence[Sequence[Fold]],
    input_hashes: dict[str, str],
) -> Iterator[None]:
    """Locks `workdir` for a run, and moves the outputs of other settings or inputs to `earlier/N`.

    Args:
        workdir: The output directory.
        points: The run's configs.
        folds: The folds of each point.
        input_hashes: The content hash of each input, by name.

    Raises:
        ForeignFileError: The run would replace or move a file that no launch wrote here.
    """
    settings = json.loads(points[0].config.to_json())
    if swept := points[0].values:
        settings["sweep"] = [{key: point.values[key] for key in swept} for point in points]
    config_text = json.dumps(settings, indent=2, ensure_ascii=False)
    settings, outputs = json.loads(config_text), _list_outputs(points, folds)

    _plan_archive(workdir, settings, input_hashes, outputs)  # A refusal creates no lock file.
    with _lock_workdir(workdir):
        _finish_moves(workdir, _read_state(workdir))
        changed, stale, kept = _plan_archive(workdir, settings, input_hashes, outputs)
        state = _State(input_hashes, sorted({*kept, *outputs}))
        if stale:
            archive = _create_archive(workdir)
            state.pending_moves = {name: f"{archive}/{name}" for name in stale}
            logging.warning(
                "The last run here differed in %s, so its results are now in %s",
                ", ".join(changed),
                workdir / archive,
            )
        storage.write_output(workdir / _STATE, msgspec.json.encode(state))
        storage.write_output(workdir / _CONFIG, config_text)
        _finish_moves(workdir, state)
        yield


def _list_outputs(points: Sequence[Point], folds: Sequence[Sequence[Fold]]) -> list[str]:
    paths = [Path(name) for name in _SUMMARIES]
    for point, point_folds in zip(points, folds, strict=True):
        fold_paths = [get_fold_path(point, fold, len(point_folds)) for fold in point_folds]
        paths += [Path("tensorboard", path) for path in fold_paths]
        for system in point.config.systems:
            paths += hypotheses.list_output_paths(Path("hypotheses", point.directory_name), system)
            paths += [Path("models", path, system) for path in fold_paths]
    return list(dict.fromkeys(path.as_posix() for path in paths))


def _read_state(workdir: Path) -> _State:
    if (workdir / _STATE).exists():
        return msgspec.json.decode((workdir / _STATE).read_bytes(), type=_State)
    outputs = released_workdirs.adopt_outputs(workdir)
    return _State(outputs=[path.relative_to(workdir).as_posix() for path in outputs])


def _plan_archive(
    workdir: Path, settings: dict[str, Any], input_hashes: dict[str, str], outputs: Sequence[str]
) -> tuple[list[str], list[str], list[str]]:
    """Checks every path that a run would replace or move.

    Returns:
        The settings and inputs that changed, the outputs to archive, and those that stay.
    """
    storage.check_writable(workdir)
    storage.check_outputs([workdir / _STATE])
    state, config_path = _read_state(workdir), workdir / _CONFIG
    storage.check_outputs([config_path])
    changed = [_CONFIG]
    if config_path.exists():
        changed = _list_changed_keys(json.loads(config_path.read_bytes()), settings)
    if state.input_hashes:
        inputs = _list_changed_keys(state.input_hashes, input_hashes)
        changed += [f"the content of {name}" for name in inputs if name not in changed]
    else:  # Versions before 0.3.0 recorded no hashes, so the corpus may have differed.
        changed.append("the version of dbm_jax")
    # The other systems' models and hypotheses remain valid if only `systems` changed.
    outdated = _SUMMARIES if changed == ["systems"] else state.outputs if changed else ()
    stale = [name for name in outdated if name in state.outputs and _has_output(workdir, name)]

    launched = {*state.outputs, *state.pending_moves}
    for name in dict.fromkeys([*outputs, *stale]):
        path = workdir / name
        match PurePosixPath(name).parts[0]:
            case "tensorboard":  # Event files have unique names, so none is replaced.
                storage.check_writable(path)
                continue
            case "models":
                model_directory.check_destination(path)
            case _:
                storage.check_outputs([path])
        if name not in launched and _has_output(workdir, name):
            raise ForeignFileError(
                f"{path}: was not written by a launch in {workdir}; "
                "move it, or choose another --workdir"
            )
    for name in [*stale, _ARCHIVES] if stale else ():
        for path in (Path(name), *Path(name).parents[:-1]):
            if (workdir / path).is_symlink():
                raise ForeignFileError(
                    f"{workdir / path}: is a symbolic link, so the last run's results cannot move "
                    f"to {_ARCHIVES}/N; remove the link, or choose another --workdir"
                )
    return changed, stale, [name for name in state.outputs if name not in outdated]


def _list_changed_keys(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Returns the dotted keys whose values differ."""
    keys = []
    for key in sorted({*before, *after} - _IGNORED_KEYS):
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            keys += [f"{key}.{inner}" for inner in _list_changed_keys(old, new)]
        elif old != new:
            keys.append(key)
    return keys


def _list_output_files(workdir: Path, name: str) -> list[Path]:
    """Lists an output's files. Subdirectories are other outputs, or are the user's."""
    path = workdir / name
    if not path.is_dir():
        return [path] if path.exists() else []
    return [file for file in sorted(path.iterdir()) if file.is_file()]


def _has_output(workdir: Path, name: str) -> bool:
    return any(
        storage.is_recorded(file) or released_workdirs.is_event_file(file)
        for file in _list_output_files(workdir, name)
    )


def _create_archive(workdir: Path) -> str:
    """Creates the next `earlier/N` with a copy of the last run's settings, and returns its name."""
    names = (f"{_ARCHIVES}/{number}" for number in itertools.count(1))
    name = next(name for name in names if not os.path.lexists(workdir / name))
    if (workdir / _CONFIG).exists():
        storage.write_output(workdir / name / _CONFIG, (workdir / _CONFIG).read_bytes())
    return name


def _finish_moves(workdir: Path, state: _State) -> None:
    """Carries out `state.pending_moves`. After a crash, calling it again completes them."""
    if not state.pending_moves:
        return
    for name, destination in state.pending_moves.items():
        files = _list_output_files(workdir, name)
        # Event files grow while a run lasts, so they can be hashed only now.
        storage.adopt_files(filter(released_workdirs.is_event_file, files))
        for file in files:
            storage.move_owned(file, workdir / destination / file.relative_to(workdir / name))
        for directory in (Path(name), *Path(name).parents[:-1]):
            storage.remove_empty_directory(workdir / directory)
    finished = msgspec.structs.replace(state, pending_moves={})
    storage.write_output(workdir / _STATE, msgspec.json.encode(finished))


@contextlib.contextmanager
def _lock_workdir(workdir: Path) -> Iterator[None]:
    lock = filelock.FileLock(workdir / _LOCK)
    with storage.report_write_errors(workdir):
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            logging.warning("Waiting for another launch in %s to finish.", workdir)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
