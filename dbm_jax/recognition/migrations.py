"""Upgrades stored models in memory. Their files never change.

Migrations act on the raw JSON description and arrays. Every string in this module is a stored name
as it was at the time, so it must not follow a later rename in the code.

| Format | Release | Change |
|---|---|---|
| 1 | 0.1.0 | |
| 2 | 0.2.0 | Stage origins, media versions, weighted rejection features and pronunciations. |
| 3 | | Nothing is stored by position. `revision` counts the rows of `MIGRATIONS` applied. |
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dbm_jax.errors import InputError
from dbm_jax.recognition.model_directory import Description
from dbm_jax.stage import Params, Stage

FORMAT = 3

BUILT_IN = "dbm_jax"
"""The stored origin of a built-in stage. That of a user's stage is the name of its module."""

_MIN_MEDIA_VERSIONS = {"crops": 4, "cepstra": 1}
"""The oldest versions from which a model can have learned and still work on current input."""


class RenameStage(NamedTuple):
    """Renames a built-in stage class."""

    old: str
    new: str

    def migrate(self, description: Description) -> None:
        for entry in _select_stages(description, self.old):
            entry["stage"] = self.new


class RemoveStage(NamedTuple):
    """Records that built-in stages are gone. Only for those that no released system saved."""

    stages: str

    def migrate(self, description: Description) -> None:
        for entry in _select_stages(description, self.stages):
            raise InputError(f"stage {entry['stage']} no longer exists; train the model again")


class UpgradeStage(NamedTuple):
    """Raises a stage's `version` by one.

    `convert` edits the stage's "settings" and "params" in place, so that the next version computes
    what `old_version` did.
    """

    stage: str
    old_version: int
    convert: Callable[[dict[str, Any]], object]

    def migrate(self, description: Description) -> None:
        for entry in _select_stages(description, self.stage):
            if entry["version"] == self.old_version:
                self.convert(entry)
                entry["version"] += 1


class RenameParam(NamedTuple):
    """Moves a parameter or a subtree, if it is present. A path has "/" between its keys."""

    stages: str
    old: str
    new: str

    def migrate(self, description: Description) -> None:
        for entry in _select_stages(description, self.stages):
            if (value := _pop_param(entry["params"], self.old)) is not None:
                *parents, name = self.new.split("/")
                branch = entry["params"]
                for parent in parents:
                    branch = branch.setdefault(parent, {})
                branch[name] = value


class RenameField(NamedTuple):
    """Renames a field of stages or records."""

    owners: str
    old: str
    new: str

    def migrate(self, description: Description) -> None:
        for fields in _select_fields(description, self.owners):
            fields[self.new] = fields.pop(self.old)


class AddField(NamedTuple):
    """Adds a field, with the JSON value that keeps an earlier model's behaviour."""

    owners: str
    name: str
    value: Any

    def migrate(self, description: Description) -> None:
        for fields in _select_fields(description, self.owners):
            fields[self.name] = self.value


class DropField(NamedTuple):
    """Deletes a field of stages or records."""

    owners: str
    name: str

    def migrate(self, description: Description) -> None:
        for fields in _select_fields(description, self.owners):
            del fields[self.name]


type Migration = (
    RenameStage | RemoveStage | UpgradeStage | RenameParam | RenameField | AddField | DropField
)


def _rename_stages(**new_names: str) -> list[Migration]:
    return [RenameStage(old, new) for old, new in new_names.items()]


def _rename_fields(owners: str, /, **new_names: str) -> list[Migration]:
    return [RenameField(owners, old, new) for old, new in new_names.items()]


MIGRATIONS: list[Migration] = [
    AddField("/assessment/score", "unreadable", 0),
    AddField("/assessment/score", "cer", None),
    AddField("/assessment/score", "forced_wer", None),
    AddField("/assessment/score", "top_k_accuracy", []),
    AddField("/assessment/score", "interval_unit", "sentence"),
    AddField("/assessment/score", "by_column", []),
    *(
        RenameParam("MouthEncoder MouthNetwork", f"weights/{old}", f"weights/{new}")
        for old, new in {
            "Dense_0": "patch_embedding",
            **{f"Conv_{index}": f"spatial_conv_{index}" for index in range(2)},
            "Dense_1": "projection",
            "LayerNorm_0": "projection_norm",
            **{f"LayerNorm_{index + 1}": f"temporal_norm_{index}" for index in range(4)},
            **{f"Dense_{index + 2}": f"temporal_conv_{index}" for index in range(4)},
            "LayerNorm_5": "output_norm",
            "Dense_6": "upsampling",
        }.items()
    ),
    *_rename_stages(
        Adaptation="MapAdaptation",
        BatchSheet="BatchSomLayer",
        Borrowed="SynthesizedStates",
        Disturbed="Augment",
        Edges="Hog",
        Gestures="NormalizedDeltas",
        LayerMeans="PosteriorMeans",
        Leading="TruncateFeatures",
        Listening="AudioVisualFusion",
        Middle="CenterCrop",
        Motion="MotionMagnitude",
        MouthEncoder="LipEncoder",
        MouthNetwork="LipClassifier",
        OnlineSheet="OnlineSomLayer",
        Principal="Pca",
        Select="FeatureSelector",
        Sheet="SomLayer",
        Steady="Stabilize",
        Templates="MatchedFilter",
    ),
    *_rename_fields(
        "AudioVisualFusion LipClassifier MatchedFilter SynthesizedStates",
        silence="silence_state_count",
    ),
    *_rename_fields(
        "AudioVisualFusion LipClassifier MatchedFilter StateGaussians", states="state_count"
    ),
    *_rename_fields(
        "Bottleneck FeatureSelector Lda MeanFieldNetwork Unrolled", classes="class_count"
    ),
    *_rename_fields("AudioVisualFusion", lip_scale="video_scale", least_weight="min_audio_weight"),
    *_rename_fields("LipClassifier", phones="demiphone_ids", evenly_lit="normalize_contrast"),
    *_rename_fields("LipClassifier LipEncoder", strength="augmentation_strength"),
    *_rename_fields("MeanFieldNetwork Unrolled", seen="input_layer"),
    *_rename_fields("Stabilize", reach="window_sigma", seconds="smoothing_seconds"),
    *_rename_fields("StateGaussians", full="full_covariance"),
    *_rename_fields("SynthesizedStates", allowance="score_bonus"),
    *_rename_fields("Unrolled", extras="extra_layers"),
    *_rename_fields(
        "/", pace="durations", takes="training_fingerprints", unrecorded="oov_pronunciations"
    ),
    *_rename_fields(
        "/assessment", lookalikes="confusable_pairs", nonsense_rejected="negatives_rejected"
    ),
    *_rename_fields(
        "/calibration",
        movement="min_motion",
        detail="min_detail",
        all_or_nothing="reject_ambiguous",
        slack="open_grammar_bias",
        measured="is_calibrated",
        prior="prior_log_odds",
    ),
    *_rename_fields(
        "/calibration/weights",
        misfit="score_gap",
        distinctness="state_margin",
        weakest="min_state_margin",
        lead="unlisted_margin",
        margin="runner_up_margin",
        pace="duration_deviation",
        strength="log_score_range",
    ),
    *_rename_fields(
        "/durations",
        usual="median_seconds",
        longest="max_seconds",
        lead="leading_silence",
        trail="trailing_silence",
    ),
    *_rename_fields("/lexicon", spellings="word_entries", sizes="unit_sizes"),
    *_rename_fields("/lexicon/word_entries/*", ends="phone_ends"),
    RenameParam("MatchedFilter", "stays", "self_loop_counts"),
    RenameParam("MatchedFilter", "squares", "outer_products"),
]
"""Every change to a stored name since format 3 began. Append rows; never edit or reorder them.

A row uses the names that hold after the rows above it. `stages` and `owners` may list several, with
spaces between. An owner is a built-in stage's class name, or the path of a record in `model.json`,
in which "*" stands for each value of a mapping:

    RenameStage("Edges", "Hog")
    RenameParam("MouthEncoder MouthNetwork", "weights/Conv_0", "weights/stem")
    RenameField("Rbm Reestimation", "passes", "epochs")
    RenameField("/", "takes", "fingerprints")
    RenameField("/lexicon/spellings/*", "ends", "phone_ends")
    AddField("/assessment/score", "unreadable", 0)

Renaming the class of a record needs no row. A stored mapping is a list of pairs, so `[]` is empty.
"""


def check_format(description: Description) -> None:
    """Raises `InputError` if a newer dbm_jax wrote `description`."""
    stored = description["format"], description.get("revision", 0)
    if stored > (FORMAT, len(MIGRATIONS)):
        raise InputError(
            f"saved by a newer dbm_jax, in format {stored[0]}.{stored[1]}; upgrade to open it"
        )


def check_media_versions(stored: dict[str, int], current: dict[str, int]) -> None:
    """Raises `InputError` if a model learned from crops or cepstra unlike the `current` ones."""
    for name, version in current.items():
        if stored[name] > version:
            raise InputError(f"it learned from the {name} of a newer dbm_jax; upgrade to open it")
        if stored[name] < _MIN_MEDIA_VERSIONS[name]:
            raise InputError(f"it learned from {name} that are no longer made; train it again")


def upgrade_model(
    description: Description, params: Params, stage_classes: Sequence[type[Stage]] = ()
) -> None:
    """Upgrades `description` in place, and attaches each stage's parameters to it as "params".

    Args:
        description: The content of `model.json`.
        params: The stored arrays, by the index of their stage as a string.
        stage_classes: The stages that the program has defined. Format 1 does not record whether a
            stage is built in, so a user's class can make it ambiguous.
    """
    for index, entry in enumerate(description["stages"]):
        entry["params"] = params.get(str(index), {})
    if description["format"] == 1:
        _upgrade_format_1(description, stage_classes)
    if description["format"] == 2:
        _upgrade_format_2(description)
    for migration in MIGRATIONS[description["revision"] :]:
        migration.migrate(description)


def upgrade_params(stage: str, params: Params, revision: int = 0) -> Params:
    """Renames parameters that were stored outside a model, as in an encoder file.

    Args:
        stage: The name that their built-in stage had at revision 0.
        params: The stored parameters, which are changed in place and returned.
        revision: The length of `MIGRATIONS` when they were stored.
    """
    description = {"stages": [{"stage": stage, "origin": BUILT_IN, "params": params}]}
    for index, migration in enumerate(MIGRATIONS):
        is_pending = isinstance(migration, RenameParam) and index >= revision
        if is_pending or isinstance(migration, RenameStage):
            migration.migrate(description)
    return params


def _select_stages(description: Description, names: str) -> list[dict[str, Any]]:
    return [
        entry
        for entry in description["stages"]
        if entry["origin"] == BUILT_IN and entry["stage"] in names.split()
    ]


def _select_fields(description: Description, owners: str) -> Iterator[dict[str, Any]]:
    """Yields the settings of each stage in `owners`, and each record at a path in `owners`."""
    yield from (entry["settings"] for entry in _select_stages(description, owners))
    for path in (owner for owner in owners.split() if owner.startswith("/")):
        records: list[Any] = [description]
        for key in filter(None, path.split("/")):
            if key == "*":
                records = [value for pairs in records for _, value in pairs]
            else:
                records = [record[key] for record in records if record[key] is not None]
        yield from records


def _pop_param(params: Params, path: str) -> Any:
    """Removes and returns the value at `path`, or None. Branches that become empty are removed."""
    name, _, rest = path.partition("/")
    if not rest or name not in params:
        return params.pop(name, None)
    value = _pop_param(params[name], rest)
    if not params[name]:
        del params[name]
    return value


_FORMAT_2_CUES = "misfit distinctness weakest lead margin pace strength"


def _upgrade_format_2(description: Description) -> None:
    """Names the fields that were stored by position, and stores every mapping as pairs."""
    calibration, grammar, lexicon = (
        description[name] for name in ("calibration", "grammar", "lexicon")
    )
    calibration["weights"] = dict(zip(_FORMAT_2_CUES.split(), calibration["weights"], strict=True))
    grammar["arcs"] = _convert_to_columns(grammar["arcs"], "source word target weight")
    lexicon["spellings"] = [
        [word, _convert_to_columns(entries, "units phones ends")]
        for word, entries in lexicon["spellings"]
    ]
    for name in ("phrases", "unrecorded"):
        description[name] = list(description[name].items())
    if description["assessment"]:
        score = description["assessment"]["score"]
        score["confusions"] = [[pair, count] for *pair, count in score["confusions"]]
        score["by_speaker"] = list(score["by_speaker"].items())
        score["rejected"] = description["assessment"]["rejected"]
    description.update(format=3, revision=0)


def _convert_to_columns(rows: Sequence[Sequence[Any]], names: str) -> dict[str, list[Any]]:
    return {name: [row[index] for row in rows] for index, name in enumerate(names.split())}


_DESCENT = "passes batch learning_rate products"
_CLASSIFIER = f"{_DESCENT} classes dropout smoothing teaching"
_REESTIMATION = "shrinkage passes viterbi components frames_per_component"
_SHEET = "shape field stride shifts softness start follow sigmas passes"
_FORMAT_1_SETTINGS = {
    "Adaptation": f"{_REESTIMATION} relevance",
    "BatchSheet": _SHEET,
    "Bottleneck": f"{_CLASSIFIER} units top",
    "Concatenate": "",
    "Dct": "count symmetric",
    "Deltas": "order width",
    "DenoisingAutoencoder": f"{_DESCENT} units gaussian corruption",
    "Flatten": "",
    "ForcedAlignment": "",
    "JointTraining": f"{_DESCENT} visible sweeps gibbs_sweeps restarts scale_bounds",
    "LbpTop": "radius time_radius blocks",
    "Lda": "classes dims shrinkage",
    "Leading": "count",
    "LipNet": "states silence shape passes learning_rate jitter mirror",
    "Listening": "silence lip_scale",
    "Motion": "width",
    "OnlineSheet": f"{_SHEET} rates",
    "Posterior": "visible layers missing sweeps gibbs_sweeps seed",
    "PredictionTraining": f"{_DESCENT} visible sweeps dropout",
    "Rbm": f"{_DESCENT} visible hidden units gaussian doubled",
    "Reestimation": _REESTIMATION,
    "RemoveMean": "",
    "Resample": "rate",
    "Retina": "size pitch",
    "Ridge": "penalty",
    "Select": "criterion classes dims",
    "Source": "name rate",
    "Splice": "context stride",
    "Standardise": "",
    "StateGaussians": "shrinkage states full",
    "Synchrony": "",
    "UnitPower": "",
    "Unmirror": "",
    "Unrolled": f"{_CLASSIFIER} seen extras",
    "Warp": "shift scale angle mirror",
    "WeightedSum": "weights",
    "Window": "height width",
}
"""The field names of each built-in stage of format 1."""

_FORMAT_1_RENAMED = {"Window": "Middle", "Posterior": "LayerMeans", "LipNet": "MouthNetwork"}
_FORMAT_1_MIGRATIONS: list[Migration] = [
    AddField(
        "Bottleneck DenoisingAutoencoder JointTraining PredictionTraining Rbm Unrolled",
        "updates",
        0,
    ),
    AddField("JointTraining", "tolerance", 0.0),
    AddField("Retina", "memory", 0),
    # Format 1 does not record the type of cepstra, so such a model accepts either.
    AddField("Source", "kind", ""),
    AddField("Source", "width", 0),
    # Version 1 normalised agreement for GRID's 261 states, whatever the model's state count.
    UpgradeStage("Listening", 1, lambda e: e["settings"].update(states=261, least_weight=0.1)),
    # Version 1 took frames without contrast normalisation.
    DropField("MouthNetwork", "jitter"),
    UpgradeStage(
        "MouthNetwork",
        1,
        lambda e: e["settings"].update(clips=16, strength=1.0, phones=[], evenly_lit=False),
    ),
    AddField("/", "media", {"crops": 4, "cepstra": 1}),
    AddField("/", "assessment", None),
    AddField("/", "phrases", {}),
    AddField("/", "takes", []),
    AddField("/", "unrecorded", {}),
]


def _upgrade_format_1(description: Description, stage_classes: Sequence[type[Stage]]) -> None:
    for entry in description["stages"]:
        if "origin" not in entry:
            entry.update(_identify_format_1_stage(entry, stage_classes))
    for migration in _FORMAT_1_MIGRATIONS:
        migration.migrate(description)
    lexicon = description["lexicon"]
    lexicon["spellings"] = [[word, [[units, [], []]]] for word, units in lexicon["spellings"]]
    calibration = _convert_format_1_calibration(**description["calibration"])
    if calibration["bias"] is None and description["system"] in ("best", "audiovisual"):
        calibration["bias"] = 40.0  # Probability 1, so that only the video checks reject.
    description.update(format=2, calibration=calibration)


def _identify_format_1_stage(
    entry: dict[str, Any], stage_classes: Sequence[type[Stage]]
) -> dict[str, str]:
    """Distinguishes a built-in stage from a user's of the same name by its field names."""
    name, field_names = entry["stage"], set(entry["settings"])
    if name not in _FORMAT_1_SETTINGS or field_names != set(_FORMAT_1_SETTINGS[name].split()):
        return {"origin": ""}
    if any(
        field_names == {field.name for field in dataclasses.fields(stage_class)}
        for stage_class in stage_classes
        if stage_class.__name__ == name and not stage_class.is_built_in()
    ):
        raise InputError(
            f"stage {name} could be dbm_jax's or yours; rename your class if it is dbm_jax's, "
            'or add "origin": "mine" to that stage in model.json'
        )
    return {"stage": _FORMAT_1_RENAMED.get(name, name), "origin": BUILT_IN}


def _convert_format_1_calibration(
    temperature: float, misfit: float | None, spread: float, movement: float, faces: Any = ()
) -> dict[str, Any]:
    """Expresses format 1's rejection threshold as format 2's logistic regression.

    Format 1 rejected where `misfit - 8 lead` exceeded a threshold, with log-odds that fell by 2 for
    each `spread`. A model of several faces raised the threshold by `2.5 spread` for an unseen face,
    and now does so for every face.
    """
    weights, bias = dict.fromkeys(_FORMAT_2_CUES.split(), 0.0), None
    if misfit is not None:
        slope, threshold = 2 / spread, misfit + (2.5 * spread if faces else 0)
        weights.update(misfit=-slope, lead=8 * slope)
        bias = slope * threshold
    return {
        "temperature": temperature,
        "weights": list(weights.values()),
        "bias": bias,
        "slack": 0.0,
        "movement": movement,
        "detail": 0.0,
        "all_or_nothing": False,
        "prior": 0.0,
        "strictness": 0.5,
        "measured": True,
    }
