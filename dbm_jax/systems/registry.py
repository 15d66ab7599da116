"""The registry of systems, and of the config sections that they add."""

import dataclasses
from typing import Any

from dbm_jax.corpora import Corpus
from dbm_jax.errors import InputError
from dbm_jax.fitting.dataset import list_streams
from dbm_jax.fitting.system import Recipe, System
from dbm_jax.systems import best, classical, sagheer, sui

_MODULES = (classical, sui, sagheer, best)
SYSTEMS: dict[str, Recipe] = {k: v for module in _MODULES for k, v in module.SYSTEMS.items()}
"""The recipe or `System` of each name. Add an entry to register your own."""

SETTINGS: dict[str, Any] = {k: v for m in _MODULES for k, v in getattr(m, "SETTINGS", {}).items()}
"""The default values of the systems' config sections."""

_BUILT_IN_RECIPES = tuple(SYSTEMS.values())
_DEFAULT_NAMES = {"video": "best", "audio": "audio", "features": "features_lda"}


def get_default_name(corpus: Corpus) -> str:
    """Returns the name of the system for the first of video, audio and features in `corpus`."""
    return _DEFAULT_NAMES[list_streams(corpus)[0]]


def system(name: str) -> System:
    """Returns the system registered as `name`. A plain recipe gets the default declarations.

    A user's plain recipe may read any stream, so it is accepted for a corpus without video.

    Raises:
        InputError: If `name` is not in `SYSTEMS`.
    """
    if name not in SYSTEMS:
        raise InputError(f"no system is named {name!r}; expected one of {', '.join(SYSTEMS)}")
    recipe = SYSTEMS[name]
    if isinstance(recipe, System):
        return dataclasses.replace(recipe, name=name)
    return System(recipe, stream="video" if recipe in _BUILT_IN_RECIPES else "", name=name)
