"""The `launch` command, which `dbm-jax` and `python -m dbm_jax.launch` share."""

import argparse
import sys
from pathlib import Path

from dbm_jax import storage
from dbm_jax.commands.common import Arguments
from dbm_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `launch_experiment` to `parser`."""
    parser.epilog = "Override any setting with --config.KEY=VALUE. docs/configs.md lists them."
    parser.add_argument(
        "--config",
        metavar="NAME_OR_FILE",
        help="a config file, or a built-in name such as grid; optional with --config.data.root",
    )
    parser.add_argument(
        "--workdir",
        type=storage.expand_path,
        metavar="DIR",
        help="output directory (default: runs/CONFIG, or runs/CORPUS with no --config)",
    )
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="run with each of these values of a setting; may be repeated",
    )


def launch_experiment(arguments: Arguments) -> int:
    """Train and evaluate systems on each fold of a corpus, and write a report."""
    source = arguments.config or arguments.settings.get("data.root")
    if not source:
        raise InputError("launch needs --config=NAME_OR_FILE or --config.data.root=CORPUS")

    from dbm_jax.engine import runtime
    from dbm_jax.experiments import run, sweep

    runtime.initialize()
    name = Path(source).stem or storage.expand_path(source).resolve().name
    workdir = arguments.workdir or Path("runs", name)
    points = sweep.expand_sweep(arguments.config or None, arguments.settings, arguments.sweep)
    names_systems = "systems" in (*arguments.settings, *points[0].values)
    if tables := run.run_experiment(points, workdir, keep_systems=names_systems):
        print(*(table.format_text() for table in tables), sep="\n\n")
        print(f"\nReport: {workdir / 'report.html'}", file=sys.stderr)
    return 0
