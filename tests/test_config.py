"""Config loading, and validation before any training."""

from unittest import mock

import pytest
from ml_collections import ConfigDict

from dbm_jax import config as configs
from dbm_jax import console, launch
from dbm_jax.errors import InputError


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("systems=dct_lda,dct_lda", "names dct_lda twice"),
        ("dbm.components=96", "must be two numbers, got (96,)"),
        ("dbm.video_units=wide", "must be positive numbers"),
        ("dbm.fine_tuning.dropout=30", "must be in [0, 1], got 30"),
        ("sui.products=float16", "one of float32, bfloat16"),
        ("maps.resolution=0", "must be positive, got 0"),
        ("seed=-1", "seed must be non-negative, got -1"),
        ("grammar.slots=on,off", "a list for each slot"),
    ],
)
def test_invalid_setting_is_refused(flag, cause, tmp_path, capsys):
    flags = ["--config=grid", f"--workdir={tmp_path}", f"--config.{flag}"]
    assert console.run(launch.main, flags) == 1
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "must define a get_config()"),
        ("def get_config(): pass", "returns a ConfigDict"),
        ("def get_config(:", "SyntaxError"),
        ("from ml_collections import ConfigDict as get_config", "start it from"),
    ],
)
def test_invalid_config_file_is_refused(source, cause, tmp_path, capsys):
    (tmp_path / "custom.py").write_text(source)
    flags = [f"--config={tmp_path / 'custom.py'}", f"--workdir={tmp_path / 'run'}"]
    assert console.run(launch.main, flags) == 1
    assert cause in capsys.readouterr().err


def test_missing_config_file_resolves_to_the_built_in_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert configs.load("configs/grid.py").title == "GRID"
    with pytest.raises(InputError, match="no such config"):
        configs.load("mine/grid.py")
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs" / "grid.py").write_text(
        "from dbm_jax.config import defaults as get_config"
    )
    assert configs.load("configs/grid.py").title == "Lip reading"


def test_misspelt_key_warns_and_custom_key_does_not():
    config = configs.defaults()
    config.hmm.componets = 2
    config.network = ConfigDict({"offset": -1, "size": (3,)})
    with mock.patch.object(configs.logging, "warning") as warning:
        configs.check(config)
    assert [call.args[1:] for call in warning.call_args_list] == [
        ("hmm.componets", "hmm.components")
    ]
