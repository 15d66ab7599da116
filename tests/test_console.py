"""The commands' flags, errors and interrupts. Nothing here trains."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import dbm_jax
from dbm_jax import cli, config, console, launch
from tests.paths import MODELS, ROOT

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs bash and signals")


@pytest.fixture(autouse=True)
def enable_sigint():
    """Restores the SIGINT handler: a background test run, and its subprocesses, ignore SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize(
    ("argv", "key", "value"),
    [
        (["--config.systems=best,audio"], "systems", ("best", "audio")),
        (["--config.systems=('best', 'audio')"], "systems", ("best", "audio")),
        (["--config.systems", "audio"], "systems", ("audio",)),
        (["--config.systems="], "systems", ()),
        (["--config.synthetic.size=32,40"], "synthetic.size", (32, 40)),
        (["--config.synthetic.sentences=a b, c"], "synthetic.sentences", ("a b", "c")),
        (["--config.title=1, 2 = 3"], "title", "1, 2 = 3"),
        (["--config.data.fps=15"], "data.fps", 15.0),
        (["--config.assess=True"], "assess", True),
        (["--config.data.refit", "false"], "data.refit", False),
        (["--config.assess"], "assess", True),
        (["--noconfig.data.refit"], "data.refit", False),
        (["--config.synthetic.overrides=(('seed', 3),)"], "seed", 3),
        (["--config.seed=4", "--config.synthetic.overrides=(('seed', 3),)"], "seed", 4),
    ],
)
def test_config_flag_syntaxes_set_the_value_and_type(argv, key, value):
    arguments, overrides = launch.build_parser().parse_with_settings([*argv, "--config=grid"])
    result = config.flatten(config.load_launch_config(arguments.config, overrides))[key]
    assert (result, type(result)) == (value, type(value))


def test_settings_can_come_from_a_flag_file(tmp_path):
    (tmp_path / "flags").write_text("--config=grid\n--config.seed=4\n")
    arguments, overrides = launch.build_parser().parse_with_settings(
        [f"--flagfile={tmp_path / 'flags'}"]
    )
    assert config.load_launch_config(arguments.config, overrides).seed == 4


@pytest.mark.parametrize("obstacle", ["under a file", "broken link", "read-only"])
@pytest.mark.parametrize("main", [cli._dispatch_command, launch.main], ids=["train", "launch"])
def test_unwritable_output_is_refused_before_reading_the_corpus(
    main, obstacle, tmp_path, monkeypatch, capsys
):
    out = tmp_path / "parent" / "out"
    if obstacle == "under a file":
        out.parent.touch()
    elif obstacle == "broken link":
        out.parent.symlink_to(tmp_path / "unplugged")
    else:
        denial = PermissionError(errno.EACCES, "Permission denied")
        monkeypatch.setattr(tempfile, "TemporaryFile", mock.Mock(side_effect=denial))
    argv = ["train", "nowhere", f"--out={out}"]
    if main is launch.main:
        argv = ["--config=grid", "--config.data.root=nowhere", f"--workdir={out}"]
    assert console.run(main, argv) == 1
    assert capsys.readouterr().err.startswith(f"error: {out}: cannot write there: ")


def test_os_error_shows_the_filename_and_no_errno(tmp_path, capsys):
    assert console.run(lambda _: (tmp_path / "absent").read_text(), []) == 1
    assert capsys.readouterr().err == f"error: {tmp_path / 'absent'}: No such file or directory\n"


@pytest.mark.parametrize(
    ("videos", "expected"),
    [
        ("yes/1.mp4 no/2.mp4 ./no/2.mp4", "1.npy 2.npy"),
        ("yes/1.mp4 no/1.mp4", "no/1.npy yes/1.npy"),
        ("yes/1.mp4 yes/1.mov", "1.mov.npy 1.mp4.npy"),
    ],
)
def test_features_writes_a_unique_file_for_each_video(videos, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for video in map(Path, videos.split()):
        video.parent.mkdir(exist_ok=True)
        video.write_bytes((MODELS / "clip.mp4").read_bytes())
    assert cli.main(["features", str(MODELS / "format-1/best"), *videos.split(), "--out=o"]) == 0
    assert sorted(Path("o").rglob("*.npy")) == [Path("o", name) for name in expected.split()]


@pytest.mark.parametrize("later_error", [None, ImportError("initialization failed")])
def test_suppressed_keyboard_interrupt_saves_no_model(later_error, tmp_path, monkeypatch, capsys):
    recognizer = mock.Mock()

    def train(*_, **__):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        if later_error:
            raise later_error
        return recognizer

    monkeypatch.setattr(dbm_jax, "train", train)
    status = cli.main(["train", "phrases", f"--out={tmp_path}"])
    assert (status, recognizer.save.called, capsys.readouterr().err) == (130, False, "")


def test_command_that_ignores_sigint_is_terminated():
    script = """if True:
        import signal, threading
        from dbm_jax import console, interrupts
        class Finalised:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)
        def main(argv):
            Finalised()
            threading.Event().wait()
        interrupts._SECONDS_TO_TIDY_UP = 0.1
        console.run(main)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (130, b"")


@posix_only
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_local_launcher_stops_its_processes(signal_number, tmp_path):
    """The mock processes ignore SIGTERM, as JAX's do."""
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\ntrap '' TERM\necho $$\n[ $1 = -c ] || exec sleep 600\n")
    python.chmod(0o755)
    with subprocess.Popen(
        [ROOT / "launch/local.sh", "2"],
        env=os.environ | {"PYTHON": str(python)},
        stdout=subprocess.PIPE,
    ) as launcher:
        pids = [int(launcher.stdout.readline()) for _ in range(2)]
        launcher.send_signal(signal_number)
        assert launcher.wait(timeout=120) == 128 + signal_number
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
