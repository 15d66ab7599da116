"""A system: a recipe, and the declarations that tell the trainer how to treat it."""

import dataclasses
from collections.abc import Callable, Sequence

from ml_collections import ConfigDict

from dbm_jax.corpora import Corpus
from dbm_jax.errors import InputError
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.fitting.dataset import list_streams
from dbm_jax.pipeline import Node

type Recipe = Callable[[TrainingContext], Node]
"""Fits stages, and returns the node that scores every HMM state in every frame."""


@dataclasses.dataclass(frozen=True)
class System:
    """A recipe with declarations. It is callable, so it is a recipe itself.

    Attributes:
        recipe: The function that fits the stages.
        rejection_enabled: Whether the model rejects unknown input, or always gives a hypothesis.
        screening_recipe: A recipe that is quick to refit. When `recipe` is too slow to
            cross-validate, this one checks every recording for a wrong transcript.
        check_config: Raises `InputError` for settings that `recipe` would refuse. It runs before
            any clip is read.
        stream: The stream that a corpus must have. With "audio", training reads no video. With
            "", training aligns with the first of video, audio and features that the corpus has.
        name: The name in the registry, which `registry.system` fills in.
    """

    recipe: Recipe
    _: dataclasses.KW_ONLY
    rejection_enabled: bool = False
    screening_recipe: Recipe | None = None
    check_config: Callable[[ConfigDict], object] = lambda config: None
    stream: str = "video"
    name: str = ""

    def __call__(self, context: TrainingContext) -> Node:
        return self.recipe(context)


def select_stream(systems: Sequence[System], corpus: Corpus) -> str:
    """Returns the stream that training reads first, and that gives each clip its duration.

    Raises:
        InputError: If `corpus` lacks the stream that one of `systems` requires.
    """
    available = list_streams(corpus)
    for system in systems:
        if system.stream and system.stream not in available:
            raise InputError(
                f"{corpus.root}: system {system.name!r} requires {system.stream}, but the corpus "
                f"has only {' and '.join(available)}; omit the system to train one that fits"
            )
    return "audio" if all(system.stream == "audio" for system in systems) else available[0]
