"""The default config, and the loading, overriding and validation of configs."""

import ast
import contextlib
import difflib
import numbers
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import flags, logging
from ml_collections import ConfigDict, config_flags

from dbm_jax import storage
from dbm_jax.errors import InputError
from dbm_jax.precision import MATMUL_DTYPES

_config_namespaces: list[dict[str, Any]] = []
"""The globals of each executed config file, which keep its stage classes alive and registered."""


def defaults() -> ConfigDict:
    """Returns the default config, which config files modify. docs/configs.md describes each key."""
    from dbm_jax.systems import registry

    return ConfigDict(
        {
            "title": "Lip reading",
            "systems": ("best",),
            "paper": "",
            "seed": 0,
            "assess": False,
            "score_training": False,
            "show_crops": 0,
            "checkpoint_seconds": 60.0,
            "mesh": {"model": 1},
            "data": {
                "root": "",
                "unlabelled": "",
                "protocol": "listed",
                "folds": 3,
                "dev": False,
                "refit": True,
                "limit": 0,
                "fps": 25.0,
                "feature_rate": 25.0,
                "sound": "auto",
                "dictionary": "",
                "pronunciations": (),
            },
            "synthetic": {
                "sentences": (),
                "speakers": 6,
                "takes": 1,
                "size": (48, 64),
                "seconds": 0.0,
                "overrides": (),
            },
            "roi": {"detector": "haar", "fps": 25.0, "height": 48, "width": 64, "margin": 16},
            "features": {
                "rate": 50.0,
                "dct": 64,
                "lbp_radius": 3,
                "context": 0.08,
                "dims": 40,
                "shrinkage": 0.01,
                "wide_shrinkage": 0.3,
            },
            "hmm": {
                "units": "words",
                "states": 0,
                "state_seconds": 0.04,
                "word_states": 2000,
                "start": "alignment",
                "covariance": "diagonal",
                "components": 4,
                "shrinkage": 30.0,
                "viterbi_passes": 0,
                "passes": 5,
            },
            "strictness": 0.5,
            "pretrain": {"updates": 6000, "talkers": 1200},
            "grammar": {"kind": "auto", "slots": (), "arpa": ""},
            **registry.SETTINGS,
        }
    )


def load(source: str | Path | ConfigDict | None = None) -> ConfigDict:
    """Returns a new copy of a config.

    Args:
        source: A built-in config's name, a Python file with `get_config()`, or a `ConfigDict`.
            None gives `defaults()`.

    Raises:
        InputError: The file is missing, raises an exception, or returns no `ConfigDict`.
    """
    if source is None:
        return defaults()
    if isinstance(source, ConfigDict):
        return source.copy_and_resolve_references()
    path = _resolve_config_path(source)
    try:
        with _extend_sys_path(path.parent):
            _config_namespaces.append(namespace := runpy.run_path(str(path)))
            config = namespace.get("get_config", lambda: None)()
    except Exception as error:  # The file is the user's code, and may raise anything.
        raise InputError(f"{path}: the config failed with {error!r}") from error
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path}: must define a get_config() that returns a ConfigDict")
    return config


def override(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """Modifies `config` in place, and returns it.

    Args:
        config: The config.
        changes: New values by dotted key, such as "hmm.components". A string is parsed as the
            value of `--config.KEY` would be.

    Raises:
        InputError: A key is not in `config`, or its value has the wrong type.
    """
    current = flatten(config)
    for key, value in changes.items():
        if key not in current:
            matches = difflib.get_close_matches(key, current, n=1)
            suggestion = f"; try {matches[0]}" if matches else ""
            raise InputError(f"no setting is named {key}{suggestion}")
        try:
            if isinstance(value, str):
                _set_from_flag(config, key, value, is_tuple=isinstance(current[key], tuple))
            else:
                config.update_from_flattened_dict({key: value})
        except (TypeError, flags.Error) as error:
            raise InputError(
                f"{key} must be a value like {current[key]!r}, got {value!r}"
            ) from error
    return config


def load_launch_config(source: str | None, overrides: Mapping[str, Any]) -> ConfigDict:
    """Loads `source` and applies `overrides`, after `synthetic.overrides` if there is no corpus."""
    config = override(load(source), overrides)
    settings = flatten(config)
    if settings.get("data.root"):
        return config
    return override(config, dict(settings.get("synthetic.overrides", ())) | dict(overrides))


def flatten(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Returns the leaves of `config` by dotted key, each with `prefix` prepended."""
    leaves: dict[str, Any] = {}
    for key, value in config.items():
        is_nested = isinstance(value, ConfigDict)
        leaves |= flatten(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return leaves


# In these tables, a name with no dot matches the key of that name in any section.
_CHOICES = {
    "data.sound": ("auto", "always", "never"),
    "roi.detector": ("haar", "none"),
    "hmm.units": ("words", "phones"),
    "hmm.start": ("alignment", "uniform"),
    "hmm.covariance": ("diagonal", "full"),
    "grammar.kind": ("auto", "sentences", "bigram", "loop", "slots"),
    "products": MATMUL_DTYPES,
}
_FRACTION_KEYS = {
    *("strictness", "features.shrinkage", "wide_shrinkage", "dropout", "smoothing", "restarts"),
}
_POSITIVE_KEYS = {
    *("fps", "feature_rate", "height", "width", "rate", "dct", "lbp_radius", "dims"),
    *("state_seconds", "hmm.components", "hmm.passes", "effort", "pretrain.updates", "talkers"),
    *("batch", "bottleneck", "joint_units", "resolution"),
}
_PAIR_KEYS = {"size", "retina", "dbm.components", "scale_bounds"}
_POSITIVE_TUPLE_KEYS = {*_PAIR_KEYS, "video_units", "audio_units", "output", "sigmas"}

_TYPO_SIMILARITY = 0.75
"""The `difflib` ratio to a built-in key above which a custom key is reported as a likely typo."""


def check(config: ConfigDict) -> None:
    """Validates the built-in keys of `config`. Custom keys are allowed, but typos get a warning.

    Raises:
        InputError: A built-in key is missing, or its value is out of range.
    """
    settings, default_settings = flatten(config), flatten(defaults())
    for key in default_settings:
        if key not in settings:
            raise InputError(f"the config lacks {key}; start it from dbm_jax.config.defaults()")
        if expected := _find_violated_constraint(key, settings[key]):
            raise InputError(f"{key} must be {expected}, got {settings[key]!r}")
    for key in sorted(settings.keys() - default_settings.keys()):
        for match in difflib.get_close_matches(key, default_settings, n=1, cutoff=_TYPO_SIMILARITY):
            logging.warning("dbm_jax reads no setting named %s; did you mean %s?", key, match)


def _find_violated_constraint(key: str, value: Any) -> str | None:
    """Returns a description of the valid values of `key`, or None if `value` is one."""
    names = {key, key.rpartition(".")[2]}
    for name in names & _CHOICES.keys():
        if value not in _CHOICES[name]:
            return f"one of {', '.join(_CHOICES[name])}"
    if names & _FRACTION_KEYS and not 0 <= value <= 1:
        return "in [0, 1]"
    if isinstance(value, int | float) and not (value > 0 if names & _POSITIVE_KEYS else value >= 0):
        return "positive" if names & _POSITIVE_KEYS else "non-negative"
    if names & _POSITIVE_TUPLE_KEYS and not all(map(_is_positive, value or ())):
        return "positive numbers"
    if names & _PAIR_KEYS and value and len(value) != 2:
        return "two numbers"
    if key == "grammar.slots" and any(isinstance(slot, str) for slot in value):
        return "a list for each slot, as in (('turn',), ('on', 'off'))"
    return None


def _is_positive(value: Any) -> bool:
    return isinstance(value, numbers.Real) and float(value) > 0


def _set_from_flag(config: ConfigDict, key: str, text: str, *, is_tuple: bool) -> None:
    """Applies `--config.KEY=TEXT` through `config_flags`, without touching the global flags."""
    argv = ["dbm_jax", f"--config.{key}={_parse_tuple(text) if is_tuple else text}"]
    flag_values = flags.FlagValues()
    config_flags.DEFINE_config_dict(
        "config", config, flag_values=flag_values, lock_config=False, sys_argv=argv
    )
    flag_values(argv)


def _parse_tuple(text: str) -> tuple[Any, ...]:
    """Parses a Python literal, or else comma-separated strings."""
    try:
        value = ast.literal_eval(text)
    except ValueError, SyntaxError:
        return tuple(part.strip() for part in text.split(",") if part.strip())
    return tuple(value) if isinstance(value, tuple | list) else (value,)


@contextlib.contextmanager
def _extend_sys_path(directory: Path) -> Iterator[None]:
    """Lets a config file import the modules in its `directory`, as a script can."""
    sys.path.append(entry := str(directory.absolute()))
    try:
        yield
    finally:
        sys.path.remove(entry)


def _resolve_config_path(source: str | Path) -> Path:
    """Returns the file of `source`. A missing `configs/NAME.py` resolves to the built-in NAME."""
    built_in, path = _list_built_in_configs(), storage.expand_path(source)
    if str(source) in built_in:
        return built_in[str(source)]
    if path.is_file():
        return path
    if path.stem in built_in and path == Path("configs", f"{path.stem}.py"):
        logging.log_first_n(logging.INFO, "%s does not exist; using the built-in config.", 1, path)
        return built_in[path.stem]
    raise InputError(f"{source}: no such config file; the built-in ones are {', '.join(built_in)}")


def _list_built_in_configs() -> dict[str, Path]:
    """Returns the files by name. They are in the installed package, or beside it in a checkout."""
    package = Path(__file__).parent
    parent = package if (package / "configs").is_dir() else package.parent
    return {path.stem: path for path in sorted(parent.glob("configs/[a-z]*.py"))}
