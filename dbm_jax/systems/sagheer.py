"""The systems of Sagheer, Tsuruta, Taniguchi and Maeda (2005), and a stronger variant."""

import functools
import itertools
from typing import Any

from ml_collections import ConfigDict

from dbm_jax.errors import InputError
from dbm_jax.features.temporal import Concatenate, RemoveMean
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.fitting.system import System
from dbm_jax.hypercolumn.columns import Layout
from dbm_jax.hypercolumn.stages import BatchSomLayer, Flatten, OnlineSomLayer, Retina, SomLayer
from dbm_jax.pipeline import Node
from dbm_jax.systems import parts

SETTINGS: dict[str, Any] = {
    "maps": {
        "rule": "batch",
        "start": "pca",
        "follow": False,
        "passes": 8,
        "sigmas": (1.5, 0.5),
        "output": (8, 8),
        "resolution": 21,
        "memory": 0,
    },
    "som": {"retina": (17, 22), "softness": 0.0},
    "hcm": {
        "retina": (27, 32),
        "softness": 0.0,
        "first": {
            "field": (12, 16),
            "stride": (4, 4),
            "shifts": (8, 9),
            "lower": (7, 7),
            "upper": (6, 6),
        },
        "second": {
            "field": (2, 1),
            "stride": (1, 1),
            "shifts": (1, 2),
            "lower": (10, 10),
            "upper": (8, 8),
        },
    },
    "hcm_columns": {
        "retina": (19, 24),
        "softness": 1.5,
        "first": {
            "field": (5, 5),
            "stride": (2, 3),
            "shifts": (2, 2),
            "lower": (3, 3, 3),
            "upper": (3, 3, 3),
        },
        "second": {
            "field": (3, 3),
            "stride": (3, 3),
            "shifts": (2, 2),
            "lower": (4, 4, 3),
            "upper": (4, 3, 3),
        },
    },
}
_LAYER_TYPES = {"batch": BatchSomLayer, "online": OnlineSomLayer}
"""The stage for each value of `maps.rule`."""

_COLUMN_DIMS = 48
"""The dimension to which LDA reduces the coordinates of `hcm_columns`, before splicing."""


def som(context: TrainingContext) -> Node:
    """Fits the paper's baseline: a GMM-HMM on the best-matching unit of one whole-mouth SOM."""
    return _fit_gmm_hmm(context, sheets(context, "som")[-1])


def hcm(context: TrainingContext) -> Node:
    """Fits the paper's proposal: a GMM-HMM on the best-matching unit of an HCM's output map."""
    return _fit_gmm_hmm(context, sheets(context, "hcm")[-1])


def hcm_columns(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on the soft coordinates of a finer HCM's lower maps and output map."""
    lower_and_output = sheets(context, "hcm_columns")[::2]
    coordinates = context.fit(Concatenate(), *(context.fit(Flatten(), m) for m in lower_and_output))
    features = parts.lda(context, context.fit(RemoveMean(), coordinates), dims=_COLUMN_DIMS)
    return parts.gmm_hmm(context, parts.spliced_lda(context, features))


def sheets(context: TrainingContext, system: str) -> list[Node]:
    """Trains the self-organising maps of a system, layer by layer and without labels.

    A lower map, and the upper map that takes its best-matching unit as input, form the paper's
    hierarchical SOM unit.

    Args:
        context: The training context.
        system: The config section: "som", "hcm" or "hcm_columns".

    Returns:
        The lower and the upper maps of each layer, followed by the output map.

    Raises:
        InputError: If the settings are invalid.
    """
    maps, model = context.config.maps, context.config[system]
    *hidden_stages, output_stage = _create_som_stages(context.config, system)
    pitch = context.config.roi.width / maps.resolution
    image = context.fit(Retina(size=model.retina, pitch=pitch, memory=maps.memory), context.video)
    nodes = []
    for lower_stage, upper_stage in itertools.batched(hidden_stages, 2, strict=True):
        lower = context.fit(lower_stage, image)
        upper = context.fit(upper_stage, lower)
        image = context.fit(RemoveMean(), upper)
        nodes += [lower, upper]
    return [*nodes, context.fit(output_stage, image)]


def _create_som_stages(config: ConfigDict, system: str) -> list[SomLayer]:
    """Returns the untrained stages of `sheets`, or raises `InputError` for invalid settings."""
    maps, model = config.maps, config[system]
    if maps.rule not in _LAYER_TYPES:
        raise InputError(f"maps.rule must be one of {', '.join(_LAYER_TYPES)}, got {maps.rule!r}")
    options = {key: maps[key] for key in ("start", "follow", "passes", "sigmas")}
    create_stage = functools.partial(_LAYER_TYPES[maps.rule], softness=model.softness, **options)
    stages, size = [], model.retina
    for layer in (model[name] for name in ("first", "second") if name in model):
        layout = Layout(layer.field or size, layer.stride, layer.shifts)
        geometry = {key: layer[key] for key in ("field", "stride", "shifts")}
        stages.append(create_stage(shape=layer.lower, **geometry))
        stages.append(create_stage(shape=layer.upper, field=(1, 1)))
        size = tuple(map(len, layout.get_window_origins(size)))  # Raises if the field is larger.
    return [*stages, create_stage(shape=maps.output)]


def _fit_gmm_hmm(context: TrainingContext, output_map: Node) -> Node:
    return parts.gmm_hmm(context, parts.spliced_lda(context, context.fit(Flatten(), output_map)))


SYSTEMS = {
    name: System(recipe, check_config=functools.partial(_create_som_stages, system=name))
    for name, recipe in {"som": som, "hcm": hcm, "hcm_columns": hcm_columns}.items()
}
