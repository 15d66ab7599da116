"""Process set-up that all commands share: flag parsing, logging and one-line error messages."""

import argparse
import collections
import contextlib
import ctypes
import gc
import io
import logging
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags
from absl import logging as absl_logging
from absl.flags import argparse_flags

from dbm_jax import interrupts
from dbm_jax.errors import DivergenceError, InputError

_THREADING_ENVIRONMENT = {"OPENCV_FOR_THREADS_NUM": "1", "OPENBLAS_THREAD_TIMEOUT": "4"}
"""dbm_jax uses every core itself, so OpenCV starts no threads and idle OpenBLAS threads sleep."""


class Parser(argparse_flags.ArgumentParser):
    """Parses a command's own flags, absl's (such as `--verbosity=1`) and `--config.KEY=VALUE`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        """Exits with status 2 and a one-line message, without the usage text."""
        self.exit(2, f"error: {message}; see {self.prog} --help\n")

    def parse_with_settings(self, argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
        """Parses `argv`, after expanding any `--flagfile`.

        Returns:
            The command's arguments, and the unparsed value of each `--config.KEY` flag by KEY.
            A flag with no value gives "true", and `--noconfig.KEY` gives "false".
        """
        other_tokens, overrides = [], {}
        tokens = collections.deque(flags.FLAGS.read_flags_from_files(argv))
        while tokens:
            token = tokens.popleft()
            if token.startswith("--noconfig."):
                overrides[token.removeprefix("--noconfig.")] = "false"
            elif token.startswith("--config."):
                key, separator, value = token.removeprefix("--config.").partition("=")
                if not separator:
                    is_boolean = not tokens or tokens[0].startswith("--")
                    value = "true" if is_boolean else tokens.popleft()
                overrides[key] = value
            else:
                other_tokens.append(token)
        return self.parse_args(other_tokens), overrides


def run(main: Callable[[list[str]], int], argv: Sequence[str] | None = None) -> int:
    """Runs a command's `main`, as `absl.app.run` does, and returns the exit status.

    An input, divergence, flag or OS error is printed as one line, with no traceback.

    Args:
        main: Takes the arguments and returns the exit status.
        argv: The arguments, without the program name. Defaults to `sys.argv[1:]`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # Subtitles and pipes are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    os.environ.update(_THREADING_ENVIRONMENT | os.environ)
    flags.FLAGS.set_default("verbosity", absl_logging.INFO)
    logger, handler = absl_logging.get_absl_logger(), logging.StreamHandler()
    handler.addFilter(_should_log)
    logger.handlers, logger.propagate = [handler], False
    try:
        with interrupts.enforce_interrupts():
            return main(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # The consumer of stdout, such as `head`, has exited.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, DivergenceError, OSError, flags.Error) as error:
        print(f"error: {_format_error(error)}", file=sys.stderr)
    except KeyboardInterrupt:
        return interrupts.STATUS
    return 1


def _should_log(record: logging.LogRecord) -> bool:
    """Keeps dbm_jax's records, and only errors from libraries: Orbax logs every file it writes."""
    is_ours = record.pathname.startswith(str(Path(__file__).parent))
    return is_ours or record.levelno > logging.WARNING


def _format_error(error: Exception) -> str:
    """Returns the message of `error`. An `OSError` shows its filename and not its errno."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror


@contextlib.contextmanager
def freeze_startup_objects() -> Iterator[None]:
    """Exempts long-lived objects, such as modules and models, from garbage collection.

    The collector is disabled inside the block, and never scans the objects that exist at its end.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Stops glibc from returning each training step's large buffers to the operating system.

    The page faults of reallocating them cost up to half of a step's time on a CPU. The setting is
    process-wide, so the commands apply it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # The M_* constants of <malloc.h>.
        for option, value in ((trim_threshold, 2**29), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
