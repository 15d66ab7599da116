"""Guarantees that SIGINT (Ctrl-C) terminates a command, and that other signals allow cleanup.

Python raises `KeyboardInterrupt` at an arbitrary point. It is swallowed inside a finaliser or a
garbage collector callback, and a library that is being imported may catch it.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

STATUS = 130
"""The exit status of an interrupted command, as shells give it."""

_GRACE_PERIOD_SECONDS = 3.0
_TERMINATION_SIGNALS = [s for s in signal.Signals if s.name in ("SIGHUP", "SIGTERM", "SIGBREAK")]
_interrupted = threading.Event()


@contextlib.contextmanager
def enforce_interrupts() -> Iterator[None]:
    """Returns a context that exits the process if it outlives SIGINT by a grace period."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    deadline = threading.Timer(_GRACE_PERIOD_SECONDS, os._exit, [STATUS])
    deadline.daemon = True
    unraisable_hook = sys.unraisablehook

    def handle_sigint(*_: object) -> NoReturn:
        if not _interrupted.is_set():
            _interrupted.set()
            sys.unraisablehook = lambda _: None
            deadline.start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield
    except Exception:
        raise_if_interrupted()  # An interrupted import often ends in some other error.
        raise
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = unraisable_hook
        deadline.cancel()
        _interrupted.clear()


@contextlib.contextmanager
def defer_termination(request_stop: Callable[[], None]) -> Iterator[None]:
    """Returns a context that delays the effect of SIGHUP and SIGTERM until it exits.

    A signal that is ignored, as under `nohup`, stays ignored. Enter it on the main thread.

    Args:
        request_stop: Called for each signal. It must make the body of the context return.
    """
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        request_stop()

    deferred_signals = [s for s in _TERMINATION_SIGNALS if signal.getsignal(s) is signal.SIG_DFL]
    for signal_number in deferred_signals:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        for signal_number in deferred_signals:
            signal.signal(signal_number, signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])


def raise_if_interrupted() -> None:
    """Re-raises a swallowed `KeyboardInterrupt`. Call it before an irreversible step."""
    if _interrupted.is_set():
        raise KeyboardInterrupt
