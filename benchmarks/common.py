"""Flag parsing, timers and figure output for all benchmarks."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from dbm_jax import console

REPOSITORY_ROOT = Path(__file__).parents[1]
FIGURE_DIRECTORY = REPOSITORY_ROOT / "docs" / "pictures"


class Duration(NamedTuple):
    """Elapsed time in seconds, as wall time and as this process's CPU time."""

    wall: float
    cpu: float


class ProcessUsage(NamedTuple):
    """The resources that a subprocess used."""

    wall_seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def parse_flags(description, *path_names, **defaults):
    """Parses the command line, and configures the process as `dbm-jax` does.

    Args:
        description: The text of `--help`.
        *path_names: The positional arguments, which are paths. A name that ends in "..." takes
            one or more.
        **defaults: The default of each `--flag`, which also determines its type.
    """
    from dbm_jax.engine import runtime  # Lazy, as JAX would add to a media benchmark's memory.

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in path_names:
        nargs = "+" if name.endswith("...") else None
        parser.add_argument(name.removesuffix("..."), type=Path, nargs=nargs)
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help="%(default)s")
    flags = parser.parse_args()
    console.keep_freed_memory()
    runtime.initialize()
    return flags


def select_names(only, available):
    """Returns the comma-separated names in `only`, and exits if one is not in `available`."""
    names = only.split(",")
    if not set(names) <= set(available):
        sys.exit(f"--only must list some of {', '.join(available)}, got {only!r}")
    return names


def time_call(function, *args):
    """Returns `function(*args)` and its `Duration`. The function must block until it is done."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = function(*args)
    return result, Duration(time.perf_counter() - wall_start, time.process_time() - cpu_start)


def time_best_of(function, repeat_count=3):
    """Returns a warm-up call's result, and the minimum CPU seconds of `repeat_count` more calls."""
    result = function()
    return result, min(time_call(function)[1].cpu for _ in range(repeat_count))


def measure_process(*command, **popen_options):
    """Runs `command`, and returns its `ProcessUsage`. Its standard output is dropped by default."""
    arguments = list(map(str, command))
    start = time.perf_counter()
    process = subprocess.Popen(arguments, **{"stdout": subprocess.DEVNULL} | popen_options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return ProcessUsage(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss / 2**20)


def measure_cli(*arguments, cache_directory=None, **popen_options):
    """Runs `dbm-jax` with `arguments` in a new process, and returns its `ProcessUsage`."""
    if cache_directory:
        popen_options["env"] = os.environ | {"XDG_CACHE_HOME": str(cache_directory)}
    return measure_process(Path(sys.executable).with_name("dbm-jax"), *arguments, **popen_options)


def save_figure(figure, filename):
    """Writes a Matplotlib `figure` among the manual's images."""
    figure.savefig(FIGURE_DIRECTORY / filename, dpi=110)
