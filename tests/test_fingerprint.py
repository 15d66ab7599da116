"""An edit to anything that a stage computes invalidates its results, and no other edit does."""

import importlib
import os
import pkgutil
import subprocess
import sys
import types

import numpy as np
import pytest

import dbm_jax
from dbm_jax.engine import executor
from dbm_jax.engine.checkpoints import Checkpoints
from dbm_jax.engine.data_loader import BatchSpec, DataLoader
from dbm_jax.engine.sharding import Mesh
from dbm_jax.engine.train_loop import StageTrainer
from dbm_jax.features import dct
from dbm_jax.fingerprint import compute_fingerprint, hash_objects
from dbm_jax.pipeline import Node, Source
from dbm_jax.stage import Schedule, Stage

STAGE_PACKAGES = "boltzmann", "features", "fitting", "hmm", "hypercolumn", "networks"

HELPER_SOURCE = """
FLOOR = 11
def clip_below(x): return x.clip(FLOOR)
def add_bias(x): return x + 12
def unused(x): return x + 13
"""

USER_SOURCE = '''
import dataclasses, functools
import flax.linen as nn, jax, jax.numpy as jnp, numpy as np, optax
import user_helpers
from dbm_jax.stage import Learner, Schedule, Stage

GAIN = 1
TABLE = np.arange(2000.0)
SETTINGS = {"names": {"a", "b"}, "offset": 21}
OPTIMIZER = optax.sgd(0.22)
UNRELATED = 23

def make_scale(factor): return lambda x: x * factor
scale = make_scale(24)

@jax.jit
def shift(x, amount=25): return x + amount

@jax.custom_jvp
def identity(x): return x
identity.defjvp(lambda x, dx: (x[0], 26 * dx[0]))

@functools.cache
def get_width(): return 27

class Network(nn.Module):
    @nn.compact
    def __call__(self, x): return nn.Dense(28)(x)

class Offset:
    @functools.partial(jax.jit, static_argnums=0)
    def __call__(self, x): return x + 32

class Base(Stage):
    @property
    def margin(self): return 29

@dataclasses.dataclass(frozen=True)
class Everything(Base):
    """First docstring."""
    size: int = 30

    def apply(self, params, stream):
        """Second docstring."""
        from user_helpers import add_bias  # A comment.
        values = [scale(shift(x)) for x in stream.values - TABLE[:get_width()]]
        values = user_helpers.clip_below(add_bias(identity(values)))
        return Network(), Offset(), OPTIMIZER, SETTINGS, self.margin

@dataclasses.dataclass(frozen=True)
class Amplify(Stage):
    per_take = costly = True
    def apply(self, params, stream): return stream.holding(stream.values * GAIN)

@dataclasses.dataclass(frozen=True)
class Total(Learner):
    schedule = Schedule(clips=1)
    def init(self, key, batch, start, plan): return jnp.zeros(())
    def update(self, key, state, batch): return state + batch.streams[0].values.sum(), {}
    def finish(self, state): return {"total": state}
    def apply(self, params, stream): return stream

def recipe(context): return context.fit(Everything(), 31)
'''


@pytest.fixture
def define(monkeypatch):
    """Executes the user's code with `old` replaced by `new`, and returns its globals."""

    def execute_sources(old="", new=""):
        assert old in HELPER_SOURCE + USER_SOURCE
        monkeypatch.setitem(
            sys.modules, "user_helpers", helpers := types.ModuleType("user_helpers")
        )
        exec(HELPER_SOURCE.replace(old, new), vars(helpers))
        exec(USER_SOURCE.replace(old, new), scope := {"__name__": "__main__"})
        return scope

    return execute_sources


def fit_total(scope, directory, checkpoint_seconds=60):
    loader = DataLoader(np.full(3, 0.04), directory, Mesh())
    node = Node(scope["Amplify"](), (loader.add_frames("x", 25, np.ones((3, 1), np.float32)),))
    trainer = StageTrainer(
        loader, checkpoint_directory=directory, seed=0, checkpoint_seconds=checkpoint_seconds
    )
    return trainer.fit(scope["Total"](), [BatchSpec((node,))], np.arange(3), {})["total"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("stream.values - TABLE", "stream.values + TABLE"),
        ("np.arange(2000.0)", "np.arange(2000.0) * (np.arange(2000) != 1000)"),
        ('"b"', '"c"'),
        *((str(constant), "99") for constant in (11, 12, 21, 22, 24, 25, 26, 27, 28, 29, 30, 32)),
    ],
)
def test_editing_reachable_code_changes_the_fingerprint(define, old, new):
    original = compute_fingerprint(define()["Everything"]())
    assert compute_fingerprint(define(old, new)["Everything"]()) != original


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("docstring", "text"),
        ("# A comment.", "\n\n# Two\n# comments."),
        ("GAIN = 1", "\n\nGAIN = 2"),
        *((str(constant), "99") for constant in (13, 23, 31)),
    ],
)
def test_editing_comments_or_unreachable_code_keeps_the_fingerprint(define, old, new):
    original = compute_fingerprint(define()["Everything"]())
    assert compute_fingerprint(define(old, new)["Everything"]()) == original


def test_editing_a_built_in_stage_changes_the_fingerprint(monkeypatch):
    original = compute_fingerprint(dct.Dct())
    monkeypatch.setattr(dct, "np", types.SimpleNamespace())
    assert compute_fingerprint(dct.Dct()) != original


def test_editing_an_upstream_stage_refits_and_recomputes_cached_features(define, tmp_path):
    assert fit_total(define(), tmp_path) == 3
    assert fit_total(define("GAIN = 1", "GAIN = 2"), tmp_path) == 6
    assert fit_total(define("UNRELATED = 23", "UNRELATED = 0"), tmp_path) == 3
    assert len(list(tmp_path.glob("Total-*"))) == 2


def test_a_snapshot_of_an_edited_learner_is_not_resumed(define, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Checkpoints, "save_result", lambda *_: sys.exit())
        fit_total(define(), tmp_path, checkpoint_seconds=0)
    assert list(tmp_path.glob("Total-*/steps/*"))
    assert fit_total(define("state + batch", "state - batch"), tmp_path) == -3


def test_redefining_a_global_in_a_notebook_discards_the_old_trace(define, tmp_path):
    scope = define()
    node = Node(scope["Amplify"](), (Node(Source("x", 25)),))
    assert executor.run_clip(node, {"x": np.ones(1, np.float32)}).values.sum() == 1
    scope["GAIN"] = 5
    assert executor.run_clip(Node(node.stage, node.inputs), {"x": np.ones(1)}).values.sum() == 5
    assert fit_total(scope, tmp_path) == 15
    scope["GAIN"] = 7
    assert fit_total(scope, tmp_path) == 21


def test_a_loader_recomputes_the_stored_output_of_a_redefined_stage(define, tmp_path):
    loader = DataLoader(np.full(1, 0.04), tmp_path, Mesh())
    source = loader.add_frames("x", 25, np.ones((1, 1), np.float32))
    for gain in (1, 2):
        stage = define("GAIN = 1", f"GAIN = {gain}")["Amplify"]()
        specs = [BatchSpec((Node(stage, (source,)),))]
        (batch,) = loader.make_epochs(specs, np.arange(1), Schedule(clips=1))((0,))
        assert batch.streams[0].values.sum() == gain


def print_built_in_fingerprints():
    """Prints the fingerprint of every built-in stage class."""
    lines = set()
    for module in pkgutil.walk_packages(dbm_jax.__path__, "dbm_jax."):
        if module.name.split(".")[1] in STAGE_PACKAGES:
            for value in list(vars(importlib.import_module(module.name)).values()):
                if isinstance(value, type) and issubclass(value, Stage):
                    lines.add(f"{value.__qualname__} {hash_objects(value)}")
    print(*sorted(lines), sep="\n")


def test_built_in_fingerprints_do_not_depend_on_the_process(capsys):
    """This process has other hash seeds, imports, user stages and warm caches than a new one."""
    print_built_in_fingerprints()
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
    assert output.splitlines() == capsys.readouterr().out.splitlines()
    assert len(output.splitlines()) > 30


if __name__ == "__main__":
    print_built_in_fingerprints()
