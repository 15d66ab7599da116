"""Checks the migration rows, and that every name stored by a release still has a migration.

If a schema test fails, add a row to `migrations.MIGRATIONS`. Never edit `stages.json`, which
version 0.2.0 generated from its built-in stage classes.
"""

import dataclasses
import json

import pytest

import dbm_jax
from dbm_jax import InputError
from dbm_jax.recognition import migrations, serialization
from dbm_jax.recognition.migrations import (
    AddField,
    DropField,
    RemoveStage,
    RenameField,
    RenameParam,
    RenameStage,
)
from tests.paths import MODELS

RELEASED_STAGES = json.loads((MODELS / "release-0.2.0" / "stages.json").read_bytes())


def read_description(model):
    return json.loads((MODELS / model / "model.json").read_bytes())


def check_stage_schema(description, entry, field_names):
    """Upgrades one stored stage, which must then match its class's version and fields."""
    entry["settings"] = dict.fromkeys(field_names, 1)
    try:
        migrations.upgrade_model(description | {"stages": [entry]}, {})
    except InputError as error:
        assert "no longer exists" in str(error)
        return
    stage_class = serialization.find_stage_class(entry["stage"], entry["origin"])
    assert entry["version"] == stage_class.version
    assert set(entry["settings"]) == {field.name for field in dataclasses.fields(stage_class)}


@pytest.mark.parametrize("name", RELEASED_STAGES)
def test_format_2_stage_migrates_to_its_current_schema(name):
    entry = {"stage": name, "origin": "dbm_jax", "version": RELEASED_STAGES[name]["version"]}
    check_stage_schema(read_description("format-2/best"), entry, RELEASED_STAGES[name]["fields"])


@pytest.mark.parametrize("name", migrations._FORMAT_1_SETTINGS)
def test_format_1_stage_migrates_to_its_current_schema(name):
    field_names = migrations._FORMAT_1_SETTINGS[name].split()
    entry = {"stage": name, "version": 1}
    check_stage_schema(read_description("format-1/best"), entry, field_names)


def test_format_2_records_migrate_to_their_current_schema():
    """This model holds every type of record, and loading requires their exact fields."""
    stored = read_description("format-2/best")
    recognizer = dbm_jax.load(MODELS / "format-2" / "best")
    assert list(recognizer.calibration.weights) == stored["calibration"]["weights"]
    assert list(map(list, recognizer.grammar.arcs)) == stored["grammar"]["arcs"]
    assert recognizer.assessment.score.words == stored["assessment"]["score"]["words"]


def migrate(monkeypatch, *rows, params=None):
    """Applies only `rows` to a stored model, whose first stage gets `params`."""
    monkeypatch.setattr(migrations, "MIGRATIONS", list(rows))
    description = read_description("format-2/best")
    migrations.upgrade_model(description, {"0": params or {}})
    return description


def test_stage_rows_apply_in_order(monkeypatch):
    description = migrate(
        monkeypatch,
        RenameField("Dct Source", "rate", "hertz"),
        RenameStage("Source", "Input"),
        DropField("Input", "kind"),
        AddField("Input", "depth", 8),
        AddField("Source", "unused", 0),
    )
    entry = description["stages"][0]
    assert entry["stage"] == "Input"
    assert entry["settings"] == {"name": "video", "hertz": 25.0, "width": 0, "depth": 8}


def test_rows_leave_a_users_stage_of_the_same_name_unchanged():
    entry = {"stage": "Edges", "origin": "mine", "settings": {"cell": 1}}
    for row in (DropField("Edges", "cell"), RemoveStage("Edges"), RenameStage("Edges", "Hog")):
        row.migrate({"stages": [entry]})
    assert entry == {"stage": "Edges", "origin": "mine", "settings": {"cell": 1}}


def test_a_removed_stage_is_an_error(monkeypatch):
    with pytest.raises(InputError, match="stage Source no longer exists"):
        migrate(monkeypatch, RemoveStage("Source"))


def test_record_rows_follow_paths(monkeypatch):
    description = migrate(
        monkeypatch,
        RenameField("/", "pace", "durations"),
        RenameField("/durations", "usual", "median"),
        RenameField("/calibration/weights", "misfit", "score_gap"),
        DropField("/lexicon/spellings/*", "ends"),
    )
    assert description["durations"]["median"] == 1.6 and "pace" not in description
    assert description["calibration"]["weights"]["score_gap"] < 0
    entries = dict(description["lexicon"]["spellings"])
    assert entries["you"] == {"units": [["you"]], "phones": [["Y", "UW"]]}


def test_a_row_skips_a_record_that_is_none():
    description = {"stages": [], "assessment": None}
    AddField("/assessment/score", "rejected", 0).migrate(description)
    assert description == {"stages": [], "assessment": None}


def test_parameter_rows_move_leaves_and_subtrees(monkeypatch):
    description = migrate(
        monkeypatch,
        RenameParam("Source", "weights/Conv_0", "weights/stem/conv"),
        RenameParam("Source", "old/bias", "bias"),
        RenameParam("Source", "weights/absent/kernel", "kernel"),
        params={"weights": {"Conv_0": {"kernel": 1}}, "old": {"bias": 2}},
    )
    expected = {"weights": {"stem": {"conv": {"kernel": 1}}}, "bias": 2}
    assert description["stages"][0]["params"] == expected


def test_upgrade_params_starts_at_the_stored_revision(monkeypatch):
    rows = [RenameParam("A", "x", "y"), RenameStage("A", "B"), RenameParam("B", "y", "z")]
    monkeypatch.setattr(migrations, "MIGRATIONS", [DropField("A", "size"), *rows])
    assert migrations.upgrade_params("A", {"x": 1}) == {"z": 1}
    assert migrations.upgrade_params("A", {"x": 1, "y": 2}, revision=3) == {"x": 1, "z": 2}
