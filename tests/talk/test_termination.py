"""Tests of what the server and its training subprocess do when they are signalled."""

import contextlib
import os
import select
import signal
import subprocess
import sys

import pytest

from benchmarks import browser
from dbm_jax import interrupts, storage
from dbm_jax.talk.recordings import RecordingDirectory

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
TIMEOUT_SECONDS = 300

# Unpickling the corpus mocks `dbm_jax.train`, which holds a FIFO open until its process exits.
MOCK_TRAIN_SCRIPT = """
import dbm_jax, time
def train(*_, **__):
    with open(fifo_path, "wb", buffering=0) as fifo:
        fifo.write(b"started")
        time.sleep(600)
dbm_jax.train = train
"""
PARENT_SCRIPT = """
import pathlib, sys
from unittest import mock
from dbm_jax.talk.training import TrainingProcess

class MockCorpus:
    utterances = [None]
    def __reduce__(self):
        return exec, (sys.argv[2], {"fifo_path": sys.argv[1]})

store = mock.Mock(build_corpus=MockCorpus)
store.directory.scratch_directory = pathlib.Path(sys.argv[1]).with_name("scratch")
sys.exit(TrainingProcess(store).run())
"""


@contextlib.contextmanager
def set_signal_handler(signal_number, handler):
    previous_handler = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)


@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGTERM"])
def test_signal_removes_temporary_files(tmp_path, signal_name):
    signal_number = signal.Signals[signal_name]
    with (
        set_signal_handler(signal_number, signal.SIG_DFL),  # The test run may be under `nohup`.
        browser.start_server(tmp_path) as (process, _),
    ):
        path = RecordingDirectory(tmp_path).scratch_directory / "recording" / "01.mp4"
        storage.write_output(path, b"video")
        process.send_signal(signal_number)
        process.send_signal(signal_number)  # A closing terminal and its shell both send SIGHUP.
        assert process.wait(TIMEOUT_SECONDS) == -signal_number
    assert not path.exists()


def test_ignored_signal_stays_ignored():
    with set_signal_handler(signal.SIGHUP, signal.SIG_IGN), interrupts.defer_termination(print):
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN


def test_training_exits_when_the_server_is_killed(tmp_path):
    os.mkfifo(fifo_path := tmp_path / "fifo")
    descriptor = os.open(fifo_path, os.O_RDONLY | os.O_NONBLOCK)
    command = [sys.executable, "-c", PARENT_SCRIPT, str(fifo_path), MOCK_TRAIN_SCRIPT]
    with os.fdopen(descriptor, "rb", buffering=0) as fifo, subprocess.Popen(command) as parent:
        try:
            assert select.select([fifo], [], [], TIMEOUT_SECONDS)[0]
            assert fifo.read() == b"started"
        finally:
            parent.kill()
        assert select.select([fifo], [], [], TIMEOUT_SECONDS)[0]
        assert fifo.read() == b""
