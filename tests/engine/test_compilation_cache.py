"""JAX reads its cache settings once, so each scenario runs in its own process."""

import stat
import subprocess
import sys
from compression import zstd

import jax
import numpy as np
import pytest

from dbm_jax import compilation
from dbm_jax.engine import compilation_cache, executor
from dbm_jax.features import dct
from dbm_jax.media import cache
from dbm_jax.pipeline import Node, Source

TABLE_SCRIPT = """
import sys
import jax, numpy as np
from dbm_jax.engine import executor, runtime
from dbm_jax.pipeline import Node, Source
from dbm_jax.stage import Stage

assert jax.config.jax_compilation_cache_dir is None  # Importing changes no setting.
runtime.initialize()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
TABLE = np.zeros((1, 4096), np.float32)
TABLE[0, 2000] = float(sys.argv[1])

class Project(Stage):
    def apply(self, params, stream):
        return stream.holding(stream.values @ TABLE)

output = executor.run_clip(Node(Project(), (Node(Source("x", 25)),)), {"x": np.ones((1, 1), "f")})
print(np.asarray(output.values).sum(), events.count("/jax/compilation_cache/cache_hits"))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)


def run_with_table_value(value):
    """Returns the output's sum and the number of cache hits."""
    command = [sys.executable, "-W", "error::UserWarning", "-c", TABLE_SCRIPT, str(value)]
    total, hit_count = subprocess.check_output(command).split()
    return float(total), int(hit_count)


def test_a_truncated_entry_is_replaced_and_a_changed_large_constant_changes_the_result():
    assert run_with_table_value(1) == (1, 0)
    (entry,) = cache.get_section_directory("compiled").glob("*apply_stage*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert run_with_table_value(1) == (1, 0)
    assert run_with_table_value(1) == (1, 1)
    assert run_with_table_value(2)[0] == 2


def test_a_stored_trace_is_reused_until_a_built_in_table_changes(tmp_path, monkeypatch):
    exports = []

    def load_or_export(key, export):
        return compilation_cache._load_or_export(
            tmp_path, key, lambda: exports.append(1) or export()
        )

    def compute_dct():
        executor.apply_stage.clear_cache()
        video = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
        node = Node(dct.Dct(), (Node(Source("video", 25.0)),))
        return executor.run_clip(node, {"video": video}).values

    monkeypatch.setattr(compilation, "export_cache", load_or_export)
    expected = compute_dct()
    np.testing.assert_array_equal(compute_dct(), expected)
    assert len(exports) == 1
    (entry,) = tmp_path.glob("export-*")
    entry.write_bytes(entry.read_bytes()[:-1])
    np.testing.assert_array_equal(compute_dct(), expected)
    assert len(exports) == 2
    make_basis = dct._make_dct_matrix
    monkeypatch.setattr(dct, "_make_dct_matrix", lambda size: 2 * make_basis(size))
    np.testing.assert_allclose(compute_dct(), 4 * expected, rtol=1e-5)
    executor.apply_stage.clear_cache()


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x.replace(b"7", b"8")]
)
def test_verification_deletes_only_damaged_entries(tmp_path, damage):
    intact, damaged = (tmp_path / f"jit_f-{digit * 64}-cache" for digit in "01")
    (other := tmp_path / "notes-cache").write_text("not ours")
    for entry in intact, damaged:
        entry.write_bytes(zstd.compress(b"0123456789"))
    compilation_cache.verify_entries(tmp_path)
    damaged.write_bytes(damage(damaged.read_bytes()))
    compilation_cache.verify_entries(tmp_path)
    assert zstd.decompress(intact.read_bytes()) == b"0123456789"
    assert other.exists() and not damaged.exists()


@pytest.mark.parametrize("permission", [stat.S_IWGRP, stat.S_IWOTH])
def test_a_directory_that_others_can_write_is_not_used(permission):
    original = jax.config.jax_compilation_cache_dir
    cache.get_section_directory("compiled").chmod(stat.S_IRWXU | permission)
    compilation_cache.enable_compilation_cache()
    assert jax.config.jax_compilation_cache_dir == original
