"""Runs the experiment that a config describes. `dbm-jax launch` is the same command.

python -m dbm_jax.launch --config=configs/grid.py [--config.KEY=VALUE] [--sweep=KEY=A,B]
    [--workdir=DIR]
"""

import sys

from dbm_jax import console
from dbm_jax.commands import experiment


def build_parser() -> console.Parser:
    """Returns the parser of `python -m dbm_jax.launch`."""
    description = experiment.launch_experiment.__doc__
    parser = console.Parser(prog="python -m dbm_jax.launch", description=description)
    experiment.add_flags(parser)
    return parser


def main(argv: list[str]) -> int:
    """Runs the experiment that the flags in `argv` describe, and returns the exit status."""
    arguments, overrides = build_parser().parse_with_settings(argv)
    arguments.settings = overrides
    console.keep_freed_memory()
    return experiment.launch_experiment(arguments)


if __name__ == "__main__":
    sys.exit(console.run(main))
