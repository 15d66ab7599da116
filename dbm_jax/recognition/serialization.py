"""Converts a `Model` to a JSON description and arrays, and back.

Records (dataclasses and named tuples) are stored by field name, and must have exactly the fields
of their class: a field's default is never used in place of a stored value. So any change to a stage
or to a record in `Model` needs a row in `migrations.MIGRATIONS`.
"""

import contextlib
import dataclasses
import functools
import importlib
import re
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import NoneType
from typing import Any

import msgspec
import numpy as np

from dbm_jax import media
from dbm_jax.engine import executor
from dbm_jax.errors import InputError
from dbm_jax.hmm.lexicon import SILENCE
from dbm_jax.pipeline import Node
from dbm_jax.recognition import inputs, migrations, model_directory
from dbm_jax.recognition.migrations import BUILT_IN
from dbm_jax.recognition.model import Model
from dbm_jax.stage import Stage

_MEDIA_VERSIONS = {"crops": media.CROPS_VERSION, "cepstra": media.MFCC_VERSION}
_HEADER_FIELDS = "format", "revision", "media", "stages", "arrays"
_STAGE_ENTRY_FIELDS = "stage", "origin", "version", "settings", "inputs", "params"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def save_model(model: Model, directory: Path) -> None:
    """Saves `model` in the current format, atomically replacing any model in `directory`."""
    nodes = model.scorer.lineage
    indices = {node.key: index for index, node in enumerate(nodes)}
    description = {
        "format": migrations.FORMAT,
        "revision": len(migrations.MIGRATIONS),
        "media": _MEDIA_VERSIONS,
        "stages": [
            {
                "stage": type(node.stage).__name__,
                "origin": BUILT_IN if node.stage.is_built_in() else type(node.stage).__module__,
                "version": node.stage.version,
                "settings": dataclasses.asdict(node.stage),
                "inputs": [indices[parent.key] for parent in node.inputs],
            }
            for node in nodes
        ],
        **_encode(model, Model),
    }
    model_directory.write(
        directory,
        msgspec.to_builtins(description, enc_hook=lambda array: array.tolist()),
        {str(index): node.params for index, node in enumerate(nodes)},
    )


def load_model[ModelT: Model](directory: Path, model_class: type[ModelT]) -> ModelT:
    """Loads a model of any released format as an instance of `model_class`.

    Raises:
        InputError: If the model is missing, damaged or newer than this code, or if it needs a
            user's stage that has not been imported. The message names `directory`.
    """
    with _report_errors(directory):
        params = None
        while params is None:  # A concurrent save may replace the arrays between the two reads.
            description = model_directory.read_description(directory)
            migrations.check_format(description)
            params = model_directory.read_params(directory, description)
        migrations.upgrade_model(description, params, get_stage_classes())
        migrations.check_media_versions(description["media"], _MEDIA_VERSIONS)
        stored = {name: value for name, value in description.items() if name not in _HEADER_FIELDS}
        fields = _decode_fields(stored, _get_field_types(Model), "model")
        model = model_class(scorer=_decode_scorer(description["stages"]), **fields)
        _check_state_count(model)
        _check_grammar(model)
    return model


def get_stage_classes(base: type[Any] = Stage) -> list[type[Stage]]:
    """Returns every subclass of `base` defined so far. Defining a stage is what registers it."""
    return [
        descendant
        for child in base.__subclasses__()
        for descendant in (child, *get_stage_classes(child))
    ]


def find_stage_class(name: str, origin: str) -> type[Stage]:
    """Returns the class of a stored stage. It imports only modules of dbm_jax.

    Args:
        name: The name of the class.
        origin: `BUILT_IN`, or the module that defined a user's class. That class may have moved
            since, such as from a script to a library.

    Raises:
        InputError: If there is no such class, or if several of the user's classes match.
    """
    is_built_in = origin == BUILT_IN
    if is_built_in:
        for module in _index_class_definitions().get(name, ()):
            importlib.import_module(module)
    candidates = {
        stage_class.__module__: stage_class
        for stage_class in get_stage_classes()
        if stage_class.__name__ == name and stage_class.is_built_in() == is_built_in
    }
    if origin in candidates:
        return candidates[origin]
    if len(candidates) == 1:
        return candidates.popitem()[1]
    if candidates:
        raise InputError(f"stage {name} could be that of {' or '.join(candidates)}; import one")
    if is_built_in:
        raise InputError(f"stage {name} needs a newer dbm_jax")
    raise InputError(
        f"stage {name} is not one of dbm_jax's; import it before loading, "
        "or name the config that defines it with --config=FILE"
    )


@functools.cache
def _index_class_definitions() -> dict[str, list[str]]:
    """Maps each top-level class name in dbm_jax to the modules that define it.

    Searching the source text lets a model import only the modules of its own stages, wherever they
    have moved. Importing all of them would add Flax and Optax to the start-up of every model.
    """
    modules: dict[str, list[str]] = {}
    for path in _PACKAGE_DIRECTORY.rglob("[a-z]*.py"):
        for name in re.findall(rb"\nclass (\w+)", path.read_bytes()):
            parts = path.relative_to(_PACKAGE_DIRECTORY).with_suffix("").parts
            modules.setdefault(name.decode(), []).append(".".join((BUILT_IN, *parts)))
    return modules


def _decode_scorer(entries: Sequence[dict[str, Any]]) -> Node:
    nodes: dict[int, Node] = {}  # Not a list, in which a negative index would be valid.
    for index, entry in enumerate(entries):
        _check_field_names(entry, _STAGE_ENTRY_FIELDS, f"model.stages[{index}]")
        inputs = tuple(nodes[parent] for parent in entry["inputs"])
        nodes[index] = Node(_decode_stage(entry), inputs, entry["params"])
    return nodes[len(nodes) - 1]


def _decode_stage(entry: dict[str, Any]) -> Stage:
    name, version, settings = entry["stage"], entry["version"], entry["settings"]
    stage_class = find_stage_class(name, entry["origin"])
    if version > stage_class.version:
        raise InputError(f"stage {name} was saved by newer code, at version {version}")
    if version < stage_class.version:
        raise InputError(
            f"stage {name} has changed from version {version} to {stage_class.version}; "
            "train the model again"
        )
    field_names = [field.name for field in dataclasses.fields(stage_class)]
    _check_field_names(settings, field_names, f"stage {name}")
    return stage_class(**{key: _convert_lists_to_tuples(value) for key, value in settings.items()})


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def _encode(value: Any, annotation: Any) -> Any:
    """Converts `value`, of the type `annotation`, to its stored form.

    A record becomes an object. A sequence of records becomes an object with a list for each field,
    which keeps a large grammar compact. A mapping becomes a list of pairs, since its keys may be
    tuples and its order may number words or states.
    """
    origin, arguments = _split_annotation(annotation)
    if value is None:
        return None
    if NoneType in arguments and len(arguments) == 2:
        return _encode(value, arguments[0])
    if fields := _get_field_types(annotation):
        return {name: _encode(getattr(value, name), fields[name]) for name in fields}
    if origin in (Mapping, dict):
        return [[key, _encode(item, arguments[1])] for key, item in value.items()]
    if origin in (Sequence, list) and (fields := _get_field_types(arguments[0])):
        return {name: [getattr(row, name) for row in value] for name in fields}
    return value


def _decode(stored: Any, annotation: Any, location: str) -> Any:
    """Inverts `_encode` and checks the types. `location` names the value in error messages."""
    origin, arguments = _split_annotation(annotation)
    if NoneType in arguments and len(arguments) == 2:
        return None if stored is None else _decode(stored, arguments[0], location)
    if fields := _get_field_types(annotation):
        return annotation(**_decode_fields(stored, fields, location))
    if origin in (Mapping, dict):
        return {
            _decode(key, arguments[0], location): _decode(item, arguments[1], f"{location}[{key}]")
            for key, item in stored
        }
    if origin in (Sequence, list) and (fields := _get_field_types(arguments[0])):
        column_types = {name: list[fields[name]] for name in fields}  # type: ignore[valid-type]
        columns = _decode_fields(stored, column_types, location)
        return list(map(arguments[0], *columns.values(), strict=True))
    try:
        return msgspec.convert(stored, annotation)
    except msgspec.ValidationError as error:
        raise ValueError(f"{location}: {error}") from error


def _decode_fields(stored: Any, field_types: Mapping[str, Any], location: str) -> dict[str, Any]:
    _check_field_names(stored, field_types, location)
    return {
        name: _decode(stored[name], annotation, f"{location}.{name}")
        for name, annotation in field_types.items()
    }


def _split_annotation(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    annotation = getattr(annotation, "__value__", annotation)  # Resolves a `type` alias.
    return typing.get_origin(annotation), typing.get_args(annotation)


@functools.cache
def _get_field_types(annotation: Any) -> dict[str, Any]:
    """Returns the type of each field of a record class, except `Node`s. Other types have none."""
    names = getattr(annotation, "_fields", ())
    if dataclasses.is_dataclass(annotation):
        names = [field.name for field in dataclasses.fields(annotation)]
    hints = typing.get_type_hints(annotation) if names else {}
    return {name: hints[name] for name in names if hints[name] is not Node}


def _check_field_names(stored: Mapping[str, Any], expected: Collection[str], owner: str) -> None:
    if unknown := sorted(stored.keys() - expected):
        names = ", ".join(expected) or "no fields"
        raise InputError(f"{owner} has the unknown field {unknown[0]!r}; expected {names}")
    if missing := [name for name in expected if name not in stored]:
        raise InputError(f"{owner} has no stored value for the field {missing[0]!r}")


def _check_state_count(model: Model) -> None:
    """Scores one blank frame, which also compiles the programs that most clips will need."""
    frames: dict[str, np.ndarray] = {
        "video": np.zeros((1, model.roi.height, model.roi.width), np.uint8),
        "audio": np.zeros((1, media.MFCC_COUNT), np.float32),
    }
    if source := inputs.get_source(model.scorer, "features"):
        frames[source.name] = np.zeros((1, source.width), np.float32)
    state_count = executor.run_clip(model.scorer, frames).values.shape[-1]
    if not state_count == len(model.scorer.params["loops"]) == model.lexicon.size:
        raise ValueError(
            f"it scores {state_count} states, and its lexicon has {model.lexicon.size}"
        )


def _check_grammar(model: Model) -> None:
    grammar, lexicon = model.grammar, model.lexicon
    if unknown := model.unknown([SILENCE, *grammar.words]):
        raise ValueError(f"its lexicon lacks the word {unknown[0]!r}")
    for _, entry in lexicon.entries:
        lexicon.get_entry_states(entry)  # Raises if a unit is unknown.
    nodes = {arc.source for arc in grammar.arcs} | {node for node, _ in grammar.finals}
    if not grammar.finals or not nodes <= set(range(grammar.node_count)):
        raise ValueError("its grammar has no final node, or a node index out of range")


@contextlib.contextmanager
def _report_errors(directory: Path) -> Iterator[None]:
    """Converts whatever a damaged model raises to a one-line `InputError` naming `directory`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{directory}: cannot be read: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{directory}: {error}") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise InputError(f"{directory}: the model is damaged ({cause})") from error
