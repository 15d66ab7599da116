"""Wall time and peak memory of the commands and the Python API, on 1, 30 and all GRID clips.

    python -m benchmarks.speed.commands MODEL GRID

Each command runs in a new process with an empty media cache. The compilation cache is kept from
one command to the next.
"""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import dbm_jax
from benchmarks import common, datasets
from benchmarks.video_variants import write_long_video


def print_usage_row(title, usages):
    """Prints the wall time of each `ProcessUsage`, and the maximum peak memory."""
    times = "".join(f"{usage.wall_seconds:8.1f} s" for usage in usages)
    peak_gigabytes = max(usage.peak_gigabytes for usage in usages)
    print(f"{title:<38}{times:<32}{peak_gigabytes:4.1f} GB", flush=True)


def report_commands(model, subsets, directory):
    def measure(*arguments):
        shutil.rmtree(directory / "dbm_jax" / "media", ignore_errors=True)
        shutil.rmtree(directory / "out", ignore_errors=True)
        return common.measure_cli(*arguments, cache_directory=directory, stderr=subprocess.DEVNULL)

    video_lists = [[utterance.video for utterance in subset] for subset in subsets]
    manifests = [
        datasets.write_manifest(
            directory / f"{len(subset)}.csv", [(u.video.absolute(), u.text) for u in subset]
        )
        for subset in subsets
    ]
    out_flag, first_video = f"--out={directory}/out", video_lists[0][0]
    commands = {
        "--help": [["--help"]],
        "preview": [["preview", first_video, f"--out={directory}/preview.png"]],
        "transcribe, with nothing compiled": [["transcribe", model, first_video]],
        "transcribe": [["transcribe", model, *videos] for videos in video_lists],
        "features": [["features", model, *videos, out_flag] for videos in video_lists],
        "evaluate": [["evaluate", model, path] for path in manifests],
        "align": [["align", model, path, "--format=ctm", out_flag] for path in manifests],
        "adapt": [["adapt", model, path, out_flag] for path in manifests],
        "train dct_lda": [["train", path, "--system=dct_lda", out_flag] for path in manifests],
    }
    for title, argument_lists in commands.items():
        print_usage_row(title, [measure(*arguments) for arguments in argument_lists])
    long_video = write_long_video(video_lists[-1], 10, directory)
    print_usage_row("transcribe 10 minutes of 1080p", [measure("transcribe", model, long_video)])


def report_api(model, subsets):
    recognizer = dbm_jax.load(model)

    def report_times(title, function, batches):
        function(batches[0])
        durations = [common.time_call(function, batch)[1] for batch in batches]
        print(f"{title:<38}" + "".join(f"{wall:8.2f} s" for wall, _ in durations), flush=True)

    def call_on_each(function, items):
        return list(map(function, items))

    video_lists = [[utterance.video for utterance in subset] for subset in subsets]
    transcribe_each = functools.partial(call_on_each, recognizer.transcribe)
    report_times("Python: transcribe, in a loop", transcribe_each, video_lists)
    batches = [[{"video": datasets.load_crops(recognizer, u)} for u in s] for s in subsets]
    read_each = functools.partial(call_on_each, recognizer.read)
    report_times("Python: read crops, in a loop", read_each, batches)
    call_on_each(recognizer.decode, batches)  # Compiles for each batch size.
    report_times("Python: decode crops", recognizer.decode, batches)


def main():
    flags = common.parse_flags(__doc__, "model", "grid")
    utterances = datasets.read_grid(flags.grid)[0].utterances
    subsets = [utterances[:count] for count in (1, 30, len(utterances))]
    print(f"{'Clips':<38}" + "".join(f"{len(subset):8}  " for subset in subsets))
    with tempfile.TemporaryDirectory() as directory:
        report_commands(flags.model, subsets, Path(directory))
    report_api(flags.model, subsets)


if __name__ == "__main__":
    main()
