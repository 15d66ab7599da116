"""Trains a model in a subprocess, so that training can be cancelled immediately."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from typing import TYPE_CHECKING

import dbm_jax
from dbm_jax import console, storage
from dbm_jax.errors import InputError

if TYPE_CHECKING:
    from dbm_jax.talk.phrase_store import PhraseStore

_NICENESS = 3  # Prioritises the camera stream without starving training on a busy machine.
_PROGRESS_AT_EXPECTED_DURATION = 0.85


class TrainingProcess:
    """A subprocess that trains on the recordings that `store` has at construction.

    Attributes:
        recordings: The names of those recordings.
        model_directory: The directory that the model is saved to.
    """

    def __init__(self, store: PhraseStore) -> None:
        self.recordings, corpus = store.list_recordings(), store.build_corpus()
        if not corpus.utterances:
            raise InputError("Record some phrases first.")
        # Checkpoints stay out of the shared cache, so that they are deleted with the user's data.
        self._work_directory = storage.get_temporary_path(store.directory.scratch_directory)
        self.model_directory = self._work_directory / "model"
        settings = {"roi.detector": "none"} if store.metadata.settings.mouth_only else {}
        self._job = pickle.dumps((corpus, settings, self._work_directory))
        self._start_time, self._expected_seconds = time.monotonic(), store.metadata.training_seconds
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        with contextlib.suppress(AttributeError, OSError):  # Windows has no `setpriority`.
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)

    @property
    def elapsed_seconds(self) -> float:
        """The time since the process started."""
        return time.monotonic() - self._start_time

    @property
    def progress(self) -> float:
        """An estimate in [0, 1), from the duration of the previous training."""
        fraction = self.elapsed_seconds / self._expected_seconds
        if fraction < 1:
            return fraction * _PROGRESS_AT_EXPECTED_DURATION
        return 1 - (1 - _PROGRESS_AT_EXPECTED_DURATION) / fraction

    def run(self) -> str | None:
        """Sends the job and blocks until the process exits. Returns its error message, if any."""
        # Stdin stays open until the subprocess exits, since EOF tells it that the server has died.
        stdin, self._process.stdin = self._process.stdin, None
        assert stdin is not None
        with contextlib.suppress(OSError):  # The subprocess may have been killed already.
            stdin.write(self._job)
            stdin.flush()
        _, stderr = self._process.communicate()
        with contextlib.suppress(OSError):
            stdin.close()
        if not self._process.returncode:
            return None
        last_line = ["It was cut short.", *stderr.decode(errors="replace").splitlines()][-1]
        return last_line.removeprefix("error: ")

    def kill(self) -> None:
        """Kills the process and waits for it to exit."""
        self._process.kill()
        self._process.wait()

    def remove_outputs(self) -> None:
        """Deletes the checkpoints and `model_directory`."""
        storage.remove_owned(self._work_directory)


def _run_job(_: list[str]) -> int:
    """The subprocess's entry point, which reads its job from the parent's pipe."""
    corpus, settings, work_directory = pickle.load(sys.stdin.buffer)
    _exit_on_stdin_eof()
    console.keep_freed_memory()
    checkpoint_directory = work_directory / "checkpoints"
    recognizer = dbm_jax.train(corpus, settings=settings, checkpoint_directory=checkpoint_directory)
    recognizer.save(work_directory / "model")
    return 0


def _exit_on_stdin_eof() -> None:
    """Starts a thread that exits this process when the parent's end of stdin closes."""
    # On Windows, a pending read of descriptor 0 blocks any library that inspects it while loading.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait_for_eof() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait_for_eof, daemon=True).start()


if __name__ == "__main__":
    sys.exit(console.run(_run_job))
