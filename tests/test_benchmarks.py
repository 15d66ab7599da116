"""The benchmarks import, and the manual names only those that exist."""

import importlib
import pkgutil
import re
import subprocess
import sys

import pytest

import benchmarks
from benchmarks import workloads
from dbm_jax.systems import sui
from tests.paths import ROOT

MODULE_NAMES = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
OPTIONAL_PACKAGES = {"psutil", "torch"}


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_module_imports(module_name):
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_PACKAGES:
            raise
        pytest.skip(f"{error.name} is not installed")
    documented_commands = re.findall(r"python -m ([\w.]+)", module.__doc__)
    assert set(documented_commands) <= {module_name.removesuffix(".__main__")}
    assert bool(documented_commands) == hasattr(module, "main")


def test_manual_names_only_existing_benchmarks():
    pages = ROOT / "README.md", *(ROOT / "docs").glob("*.md")
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    mentioned = set(re.findall(r"benchmarks(?:\.\w+)+", text))
    assert mentioned and mentioned <= set(MODULE_NAMES)


def test_accelerator_benchmark_imports_no_media_library():
    script = "import sys, benchmarks.accelerator; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "benchmarks.workloads" in imported
    assert not {"av", "cv2", "librosa"}.intersection(imported)


def test_dbm_workload_has_the_settings_of_the_sui_system():
    expected = sui.SETTINGS["sui"]["joint"]
    assert expected == workloads.JOINT_PHASE_SETTINGS | {"scale_bounds": ()}
