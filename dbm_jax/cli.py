"""The flags of the `dbm-jax` command. Results go to stdout, and logs and errors to stderr."""

import argparse
from collections.abc import Callable, Sequence

import dbm_jax
from dbm_jax import console
from dbm_jax.commands import experiment, exporting, maintenance, recognition, scoring, training
from dbm_jax.commands.common import Arguments
from dbm_jax.storage import expand_path

_CONFIGURABLE_COMMANDS = "train", "pretrain", "launch", "preview"
"""The commands that accept `--config.KEY=VALUE`."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `dbm-jax` with `argv`, by default `sys.argv[1:]`, and returns the exit status."""
    return console.run(_dispatch_command, argv)


def _dispatch_command(argv: list[str]) -> int:
    parser = _build_parser()
    arguments, overrides = parser.parse_with_settings(argv)
    arguments.settings = overrides
    if overrides and arguments.command_name not in _CONFIGURABLE_COMMANDS:
        parser.error(
            f"{arguments.command_name} does not accept --config.KEY, since a model keeps its own "
            f"settings; only {', '.join(_CONFIGURABLE_COMMANDS)} do"
        )
    if (arguments.audio or arguments.features) and len(arguments.videos) > 1:
        parser.error(f"--audio and --features require one video, got {len(arguments.videos)}")
    console.keep_freed_memory()
    return arguments.command(arguments)


def _build_parser() -> console.Parser:
    parser = console.Parser(prog="dbm-jax", description="Visual speech recognition (lip reading).")
    parser.add_argument("--version", action="version", version=f"dbm-jax {dbm_jax.__version__}")
    parser.set_defaults(audio=None, features=None, format="text", fps=None)
    subparsers = parser.add_subparsers(dest="command_name", required=True, metavar="COMMAND")

    def add_command(
        usage: str, function: Callable[[Arguments], int], *, out: str = "", formats: str = ""
    ) -> console.Parser:
        """Adds a command. `usage` is its name and positionals, and `out` the metavar of --out."""
        name, *positionals = usage.split()
        command = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        command.set_defaults(command=function)
        for positional in positionals:
            if positional.startswith("VIDEO"):
                nargs = "+" if positional.endswith("...") else 1
                command.add_argument("videos", metavar="VIDEO", nargs=nargs)
            else:
                command.add_argument(positional.lower(), metavar=positional)
        if "MODEL" in positionals:
            _add_model_flags(command, has_videos="CORPUS" not in positionals)
        if name in ("transcribe", "align"):
            _add_path_flag(command, "--dictionary", "FILE", "pronunciation dictionary")
        if name in ("train", "pretrain", "adapt"):
            _add_path_flag(command, "--tensorboard", "DIR", "write training curves to DIR")
        if out:
            command.add_argument("--out", type=expand_path, required=True, metavar=out)
        if formats:
            command.add_argument("--format", choices=formats.split(), default=formats.split()[0])
        return command

    experiment.add_flags(add_command("launch", experiment.launch_experiment))

    command = add_command("talk DIRECTORY", recognition.serve_page)
    command.add_argument("--port", type=int, metavar="N", help="0 selects a free port")
    command.add_argument("--no-browser", action="store_true", help="only print the page's URL")

    command = add_command("train CORPUS", training.train_model, out="MODEL")
    command.add_argument(
        "--config", metavar="NAME_OR_FILE", help="override it with --config.KEY=VALUE"
    )
    command.add_argument(
        "--system", metavar="NAME", help="default: best; without video, audio or features_lda"
    )

    command = add_command("pretrain", training.pretrain_encoder, out="ENCODER")
    command.add_argument("corpora", metavar="CORPUS", nargs="+")

    command = add_command(
        "transcribe MODEL VIDEO...", recognition.transcribe_videos, formats="text json srt"
    )
    _add_path_flag(command, "--phrases", "FILE", "phrases to recognize, one per line")
    _add_rejection_flags(command)

    command = add_command("evaluate MODEL CORPUS", scoring.evaluate_model, formats="text json")
    _add_rejection_flags(command)
    command.add_argument(
        "--by", action="append", metavar="COLUMN", help="score each value of a manifest column"
    )
    _add_path_flag(command, "--out", "DIR", "write the hypotheses to DIR, as JSON and trn")

    command = add_command("compare A B", scoring.compare_hypotheses, formats="text json")
    _add_path_flag(command, "--reference", "FILE", "reference transcripts, as trn")

    command = add_command(
        "align MODEL VIDEO", exporting.align_transcripts, formats="text json srt textgrid ctm"
    )
    command.add_argument("text", metavar="TEXT", nargs="?", help="omit it if VIDEO is a corpus")
    _add_path_flag(command, "--out", "DIR", "write a corpus's TextGrid or CTM files to DIR")
    command.add_argument("--phones", action="store_true", help="print phones instead of words")
    command.add_argument("--guess", action="store_true", help="align even a mismatched text")

    add_command("adapt MODEL CORPUS", training.adapt_model, out="MODEL")
    add_command("language-model TEXT", training.estimate_language_model, out="FILE.arpa")
    add_command("preview VIDEO", recognition.preview_crops, out="IMAGE.png")
    add_command(
        "features MODEL VIDEO...", exporting.export_features, out="DIR", formats="npy kaldi htk"
    )

    command = add_command("download", maintenance.download_corpus, out="DIR")
    command.add_argument("corpus", choices=["grid"])
    command.add_argument(
        "--talkers",
        dest="speakers",
        type=_parse_speakers,
        default=[1],
        metavar="1,2,...",
        help="speaker numbers (default: 1)",
    )

    add_command("clear-cache", maintenance.clear_cache)
    return parser


def _add_path_flag(parser: console.Parser, flag: str, metavar: str, help_text: str) -> None:
    parser.add_argument(flag, type=expand_path, metavar=metavar, help=help_text)


def _add_model_flags(parser: console.Parser, *, has_videos: bool) -> None:
    parser.add_argument("--fps", type=float, help="frame rate of image directories")
    parser.add_argument("--config", metavar="FILE", help="the config that defines custom stages")
    if has_videos:
        parser.add_argument("--audio", metavar="FILE", help="the audio, if the video has none")
        parser.add_argument("--features", metavar="FILE", help="precomputed features")


def _add_rejection_flags(parser: console.Parser) -> None:
    parser.add_argument(
        "--guess", action="store_true", help="disable rejection: output the best hypothesis"
    )
    parser.add_argument(
        "--strictness",
        type=_parse_fraction,
        metavar="0..1",
        help="higher rejects more, and 0 is --guess (default: as trained, usually 0.5)",
    )


def _parse_fraction(text: str) -> float:
    try:
        if 0 <= (value := float(text)) <= 1:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number in [0, 1], got {text!r}")


def _parse_speakers(text: str) -> list[int]:
    try:
        return [int(part.strip().removeprefix("s")) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be numbers such as 1,2, got {text!r}") from None
