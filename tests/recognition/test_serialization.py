"""Saving and loading models. Stored fixtures are used instead of training."""

import dataclasses
import gc
import importlib.util
import json
import pkgutil
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dbm_jax
from dbm_jax import InputError, media, storage
from dbm_jax.features import temporal
from dbm_jax.pipeline import Node
from dbm_jax.recognition import inputs, migrations, serialization
from dbm_jax.stage import Stage
from tests.paths import MODELS

FORMAT_1 = MODELS / "format-1"
REMOVE_MEAN_INDEX = 4  # Its index among the stages of the stored `best`.


@pytest.fixture(scope="module")
def best():
    return dbm_jax.load(FORMAT_1 / "best")


@pytest.fixture
def model_directory(best, tmp_path):
    best.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def format_1_directory(tmp_path):
    return shutil.copytree(FORMAT_1 / "best", tmp_path / "model")


@pytest.fixture
def define_stage():
    """Defines stages as a user's program would. They are unregistered after the test."""

    def define(name, *settings, module="mine"):
        body = {"apply": lambda self, params, stream: stream, "__module__": module}
        stage_class = dataclasses.make_dataclass(
            name, settings, bases=(Stage,), namespace=body, frozen=True
        )
        stage_class.__module__ = module
        stage_classes.append(stage_class)
        return stage_class

    stage_classes = []
    yield define
    for stage_class in stage_classes:
        stage_class.__name__ = "Retired"
    gc.collect()


def edit_description(model, keys, value):
    """Sets one value in `model.json`, named by a path such as "stages/0/version"."""
    parent = description = json.loads((model / "model.json").read_bytes())
    *parents, last = (int(key) if key.isdigit() else key for key in keys.split("/"))
    for key in parents:
        parent = parent[key]
    parent[last] = value
    (model / "model.json").write_text(json.dumps(description))


def load_stage(model, index):
    return dbm_jax.load(model).scorer.lineage[index].stage


def make_variant(recognizer, index):
    params = recognizer.scorer.params | {"loops": recognizer.scorer.params["loops"] / (index + 2)}
    return dataclasses.replace(
        recognizer, scorer=dataclasses.replace(recognizer.scorer, params=params)
    )


@pytest.mark.parametrize("stored", sorted(MODELS.glob("format-*/*")), ids=lambda path: path.name)
def test_migrated_model_survives_a_save_and_load(stored, tmp_path):
    before = dbm_jax.load(stored)
    before.save(tmp_path)
    after = dbm_jax.load(tmp_path)
    assert json.loads((tmp_path / "model.json").read_bytes())["format"] == migrations.FORMAT
    assert after.scorer.key == before.scorer.key
    for name in {field.name for field in dataclasses.fields(before)} - {"scorer"}:
        assert getattr(after, name) == getattr(before, name)


def test_every_built_in_stage_is_found_by_name():
    for module in pkgutil.walk_packages(dbm_jax.__path__, "dbm_jax."):
        if "Stage" in Path(importlib.util.find_spec(module.name).origin).read_text("utf-8"):
            importlib.import_module(module.name)
    for stage_class in serialization.get_stage_classes():
        if stage_class.is_built_in():
            assert serialization.find_stage_class(stage_class.__name__, "dbm_jax") is stage_class


def test_finding_a_stage_imports_only_its_own_module():
    code = (
        "import sys; from dbm_jax.recognition import serialization;"
        "cls = serialization.find_stage_class('Retina', 'dbm_jax');"
        "print(cls.__name__, {'flax', 'optax', 'dbm_jax.boltzmann'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Retina set()\n"


def find_objects(value):
    """Yields every JSON object in `value`."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_objects(item)


def test_unknown_or_missing_field_raises(tmp_path):
    dbm_jax.load(MODELS / "format-2" / "best").save(tmp_path)
    description = json.loads((tmp_path / "model.json").read_bytes())

    def check_rejected(field):
        (tmp_path / "model.json").write_text(json.dumps(description))
        with pytest.raises(InputError, match=f"'{field}'"):
            dbm_jax.load(tmp_path)

    # Stage entries, and lexicon entries, have the same fields.
    for fields in {tuple(fields): fields for fields in find_objects(description)}.values():
        if fields is not description["media"]:
            fields["typo"] = 1
            check_rejected("typo")
            del fields["typo"]
        for name in list(fields):
            value = fields.pop(name)
            check_rejected(name)
            fields[name] = value


def test_user_stage_is_distinct_from_a_built_in_of_the_same_name(best, define_stage, tmp_path):
    built_in = best.scorer.lineage[REMOVE_MEAN_INDEX]
    stage_class = define_stage("RemoveMean")
    assert Node(stage_class(), built_in.inputs).key != built_in.key
    dataclasses.replace(
        best, scorer=best.scorer.insert_view(Node(stage_class(), (built_in,)))
    ).save(tmp_path)
    assert type(load_stage(tmp_path, REMOVE_MEAN_INDEX)) is temporal.RemoveMean
    assert type(load_stage(tmp_path, REMOVE_MEAN_INDEX + 1)) is stage_class
    stage_class.__name__ = "NotImported"
    with pytest.raises(InputError, match=r"RemoveMean .* import it before loading"):
        dbm_jax.load(tmp_path)


def test_user_stage_may_change_module_unless_ambiguous(model_directory, define_stage):
    edit_description(model_directory, f"stages/{REMOVE_MEAN_INDEX}/origin", "script")
    moved = define_stage("RemoveMean", module="library")
    assert type(load_stage(model_directory, REMOVE_MEAN_INDEX)) is moved
    define_stage("RemoveMean", module="another")
    with pytest.raises(InputError, match="library or another"):
        dbm_jax.load(model_directory)
    original = define_stage("RemoveMean", module="script")
    assert type(load_stage(model_directory, REMOVE_MEAN_INDEX)) is original


def test_loading_imports_no_module_named_in_the_model(model_directory, tmp_path, monkeypatch):
    (tmp_path / "named_in_a_model.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    edit_description(model_directory, f"stages/{REMOVE_MEAN_INDEX}/origin", "named_in_a_model")
    with pytest.raises(InputError, match="import it before loading"):
        dbm_jax.load(model_directory)
    assert "named_in_a_model" not in sys.modules


@pytest.mark.parametrize("name", ["Novel", "Middle", "Window", "Dct"])
def test_format_1_user_stage_requires_an_import(format_1_directory, define_stage, name):
    edit_description(format_1_directory, f"stages/{REMOVE_MEAN_INDEX}/stage", name)
    edit_description(format_1_directory, f"stages/{REMOVE_MEAN_INDEX}/settings", {"count": 2})
    with pytest.raises(InputError, match="import it before loading"):
        dbm_jax.load(format_1_directory)
    stage_class = define_stage(name, "count")
    stages = [node.stage for node in dbm_jax.load(format_1_directory).scorer.lineage]
    assert [stage for stage in stages if not stage.is_built_in()] == [stage_class(2)]


def test_ambiguous_format_1_stage_raises(format_1_directory, define_stage):
    stage_class = define_stage("RemoveMean")
    with pytest.raises(InputError, match="could be dbm_jax's or yours"):
        dbm_jax.load(format_1_directory)
    edit_description(format_1_directory, f"stages/{REMOVE_MEAN_INDEX}/origin", "mine")
    assert type(load_stage(format_1_directory, REMOVE_MEAN_INDEX)) is stage_class


def test_older_stage_version_is_migrated_or_rejected(model_directory, monkeypatch):
    version = temporal.Splice.version
    monkeypatch.setattr(temporal.Splice, "version", version + 1)
    with pytest.raises(InputError, match="Splice has changed"):
        dbm_jax.load(model_directory)
    row = migrations.UpgradeStage("Splice", version, lambda e: e["settings"].update(stride=3))
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, row])
    assert load_stage(model_directory, REMOVE_MEAN_INDEX + 1).stride == 3


def test_migration_is_not_applied_to_a_later_revision(best, tmp_path, monkeypatch):
    row = migrations.DropField("/calibration", "temperature")
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, row])
    best.save(tmp_path)
    assert dbm_jax.load(tmp_path).calibration == best.calibration


@pytest.mark.parametrize(("origin", "other"), [("htk", "a.wav"), ("sound", "a.mfcc")])
def test_mismatched_mfcc_origin_raises(tmp_path, origin, other):
    recognizer = dbm_jax.load(FORMAT_1 / "audiovisual")
    # Format 1 accepts either origin.
    inputs.check_mfcc_origin(recognizer.scorer, inputs.make_utterance(other))
    recognizer.save(tmp_path)
    index = recognizer.scorer.lineage.index(
        next(
            node for node in recognizer.scorer.lineage if getattr(node.stage, "name", "") == "audio"
        )
    )
    edit_description(tmp_path, f"stages/{index}/settings/kind", origin)
    with pytest.raises(InputError, match=f"{other}: the model was trained on"):
        dbm_jax.load(tmp_path).transcribe(FORMAT_1.parent / "clip.mp4", audio=other)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        ("format", 99, "newer dbm_jax"),
        ("revision", 10_000, "newer dbm_jax"),
        ("media/crops", media.CROPS_VERSION + 1, "crops of a newer"),
        ("media/crops", 1, "train it again"),
        ("stages/3/version", 99, "newer code"),
        ("stages/3/stage", "Future", "needs a newer"),
        ("stages/3/settings/count", 7, "damaged"),
        ("stages/3/inputs", [-1], "damaged"),
        ("stages/0/settings/rate", "fast", "damaged"),
        ("roi/height", 8, "damaged"),
        ("durations/median_seconds", "long", "damaged.*model.durations"),
        ("lexicon/unit_sizes/1/1", 9, "50 states, and its lexicon has 51"),
        ("grammar/arcs/word/0", "zebra", "damaged.*zebra"),
        ("grammar/arcs/weight", [0.0], "damaged"),
        ("grammar/finals", [], "damaged"),
        ("grammar/finals/0/0", 99, "damaged"),
    ],
)
def test_inconsistent_description_gives_a_one_line_error(model_directory, keys, value, message):
    edit_description(model_directory, keys, value)
    with pytest.raises(InputError) as caught:
        dbm_jax.load(model_directory)
    assert re.fullmatch(f"{re.escape(str(model_directory))}: .*{message}.*", str(caught.value))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: (path / "model.json").write_text("{"), "damaged"),
        (lambda path: (path / "model.json").write_text('{"format": 1}'), "damaged"),
        (lambda path: (path / "model.json").unlink(), "not a model"),
        (lambda path: next(path.glob("*.npz")).write_bytes(b"PK"), "checksum"),
        (lambda path: next(path.glob("*.npz")).unlink(), "is missing"),
        (shutil.rmtree, "no such model"),
    ],
)
def test_damaged_directory_error_names_the_cause(model_directory, damage, message):
    damage(model_directory)
    with pytest.raises(InputError, match=f"model: .*{message}"):
        dbm_jax.load(model_directory)


@pytest.mark.parametrize("failing", ["arrays", "model.json"])
def test_failed_save_preserves_the_previous_model(best, model_directory, monkeypatch, failing):
    other, write_output = make_variant(best, 0), storage.write_output

    def write_to_full_disk(path, content):
        if path.name.startswith(failing):
            raise OSError(28, "No space left on device")
        write_output(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(storage, "write_output", write_to_full_disk)
        other.save(model_directory)
    assert dbm_jax.load(model_directory).scorer.key == best.scorer.key
    other.save(model_directory)
    assert dbm_jax.load(model_directory).scorer.key == other.scorer.key
    assert len(list(model_directory.glob("*.npz"))) == 1


def test_concurrent_saves_and_loads_are_atomic(best, model_directory):
    recognizers = [make_variant(best, index) for index in range(12)]

    def save_and_load(recognizer):
        recognizer.save(model_directory)
        return dbm_jax.load(model_directory).scorer.key

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, recognizers)) <= {
            recognizer.scorer.key for recognizer in recognizers
        }
    assert len(list(model_directory.glob("*.npz"))) == 1


def test_save_deletes_only_files_that_a_save_wrote(best, model_directory):
    user_files = [
        model_directory / name for name in ("arrays-2026.npz", f"arrays-{'0' * 16}.npz", ".draft-1")
    ]
    for file in user_files:
        file.write_text("user data")
    make_variant(best, 0).save(model_directory)
    assert all(file.read_text() == "user data" for file in user_files)


@pytest.mark.parametrize("names", [["model.json"], ["arrays-2026.npz", "model.json"]])
def test_save_refuses_to_replace_foreign_files(best, tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("user data")
    with pytest.raises(InputError, match=r"model\.json: exists"):
        best.save(tmp_path)
    assert {file.read_text() for file in tmp_path.iterdir()} == {"user data"}
