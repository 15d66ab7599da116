"""Expands `--sweep=KEY=A,B` flags into a grid of configs."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from dbm_jax import config as configs
from dbm_jax import pipeline
from dbm_jax.errors import InputError

MAX_POINTS = 1000

_MAX_NAME_LENGTH = 80
_HASH_DIGITS = 8


class Point(NamedTuple):
    """One config of a sweep, with its value for each swept key. A plain run has no `values`."""

    config: ConfigDict
    values: Mapping[str, Any]

    @property
    def label(self) -> str:
        """The swept values, as "KEY=VALUE, KEY=VALUE"."""
        return ", ".join(f"{key}={value}" for key, value in self.values.items())

    @property
    def directory_name(self) -> str:
        """`label` as a filename. If sanitising changes it, a hash suffix keeps it unique."""
        label = self.label.replace(", ", ",")
        safe = re.sub(r"[^\w.=,+()-]", "_", label)[:_MAX_NAME_LENGTH]
        digest = pipeline.compute_digest(self.label)[:_HASH_DIGITS]
        return safe if safe == label else f"{safe}-{digest}"

    def without_seed(self) -> Point:
        """Returns the point with "seed" removed from its `values`."""
        return self._replace(values={k: v for k, v in self.values.items() if k != "seed"})


def expand_sweep(
    source: str | None, overrides: Mapping[str, Any], sweeps: Sequence[str] = ()
) -> list[Point]:
    """Returns a point for each combination of the swept values.

    Args:
        source: A config's name or file, or None for the default config.
        overrides: The values of `--config.KEY` flags, which apply to every point.
        sweeps: The values of `--sweep` flags, each "KEY=A,B".

    Raises:
        InputError: A sweep is malformed or repeats a key or a value, or there are more than
            `MAX_POINTS` combinations.
    """
    axes: dict[str, list[str]] = {}
    for sweep in sweeps:
        key, _, values = sweep.removeprefix("config.").partition("=")
        if not values:
            raise InputError(f"--sweep={sweep} must be KEY=A,B, as in seed=0,1,2")
        if key in axes or key in overrides:
            raise InputError(f"--sweep={sweep}: another flag sets {key} too")
        axes[key] = _split_values(values)
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"--sweep gives {count} points, but the limit is {MAX_POINTS}")

    points: dict[str, Point] = {}
    for texts in itertools.product(*axes.values()):
        config = configs.load_launch_config(
            source, {**overrides, **dict(zip(axes, texts, strict=True))}
        )
        settings = configs.flatten(config)
        point = Point(config, {key: settings[key] for key in axes})
        if points.setdefault(point.label, point) is not point:
            raise InputError(f"--sweep gives {point.label} twice")
    return list(points.values())


def _split_values(values: str) -> list[str]:
    """Splits `values` at the commas that are outside brackets.

    >>> _split_values("(64, 32), (128,)")
    ['(64, 32)', '(128,)']
    """
    parts, depth = [""], 0
    for character in values:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]
