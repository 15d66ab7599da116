"""Names the training curves, and streams their metrics to TensorBoard.

with curves.followed_in("runs/board"), curves.headed("my system"):
    dbm_jax.train("phrases")
"""

import contextlib
import contextvars
import math
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dbm_jax import storage
from dbm_jax.engine import sharding

_FLUSH_SECONDS = 2.0


class _EventWriter:
    """A TensorBoard event file, created on the first write.

    tensorboardX's `SummaryWriter` writes on a thread, and deadlocks if a full disk kills that
    thread. So this uses its synchronous `EventsWriter`.
    """

    def __init__(self, directory: Path) -> None:
        self._directory, self._last_flush_time = directory.absolute(), -math.inf
        self._writer: Any = None

    def write(self, curve: str, step: int, info: Mapping[str, Any]) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=step)
        for name, value in info.items():
            event.summary.value.add(tag=f"{curve}/{name}", simple_value=float(np.mean(value)))
        with storage.report_write_errors(self._directory):
            if self._writer is None:
                self._directory.mkdir(parents=True, exist_ok=True)
                suffix = f".{secrets.token_hex(4)}"
                self._writer = EventsWriter(str(self._directory / "events"), suffix)
            self._writer.write_event(event)
            if time.monotonic() - self._last_flush_time > _FLUSH_SECONDS:
                self._writer.flush()
                self._last_flush_time = time.monotonic()

    def close(self) -> None:
        if self._writer is not None:
            with storage.report_write_errors(self._directory):
                self._writer.close()


_event_writer = contextvars.ContextVar[_EventWriter | None]("event_writer", default=None)
_name_prefix = contextvars.ContextVar("name_prefix", default="")


@contextlib.contextmanager
def followed_in(folder: str | os.PathLike | None) -> Iterator[None]:
    """Returns a context in which each step's metrics go to the TensorBoard directory `folder`."""
    if folder is None:
        yield
        return
    storage.check_writable(directory := storage.expand_path(folder))
    with contextlib.closing(_EventWriter(directory)) as writer, _override(_event_writer, writer):
        yield


def prefix_curve_names(heading: str) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which curve names start with `heading`, such as a system's name."""
    return _override(_name_prefix, f"{heading}: ")


def format_name(stage: str) -> str:
    """Returns the name of the curve of `stage`, with the current prefix."""
    return _name_prefix.get() + stage


def record(curve: str, step: int, info: Mapping[str, Any]) -> None:
    """Writes the metrics of one step, if `followed_in` is active."""
    if info and (writer := _event_writer.get()) and sharding.is_leader():
        writer.write(curve, step, info)


@contextlib.contextmanager
def _override(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
