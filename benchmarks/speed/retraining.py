"""Time and peak memory of `dbm-jax train`, from empty caches and as recordings are added.

    python -m benchmarks.speed.retraining PHRASES [--beside=CHECKOUT]

PHRASES holds one directory for each phrase. --beside runs the same steps with another checkout.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np

from benchmarks import common
from dbm_jax.corpora.synthetic import recording

_FPS, _LONG_SECONDS, _LOOPED_FRAME_COUNT = 25, 100, 6


def write_long_recording(source, path):
    """Extends `source` to `_LONG_SECONDS` by looping its last frames backward and forward."""
    with av.open(source) as container:
        frames = np.array([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
    tail = frames[-_LOOPED_FRAME_COUNT:]
    loop = np.concatenate([tail[::-1], tail])
    padding = loop[np.arange(_LONG_SECONDS * _FPS - len(frames)) % len(loop)]
    recording.write_video(path, frames=np.concatenate([frames, padding]), fps=_FPS)


def iterate_steps(source, corpus_directory, long_recording):
    """Copies `source` to `corpus_directory` in steps, and yields the title of each."""
    shutil.copytree(source, corpus_directory)
    first_recording = min(corpus_directory.glob("*/*"))
    first_recording.unlink()
    yield "Empty caches"
    shutil.copy(source / first_recording.relative_to(corpus_directory), first_recording)
    yield "One more recording"
    shutil.copy(long_recording, first_recording.parent)
    shutil.rmtree(corpus_directory.with_name("dbm_jax"))  # The cache.
    yield f"Empty, {_LONG_SECONDS} s more"


def measure_training(checkout, directory):
    """Trains on `directory/phrases`, and returns the `ProcessUsage` and the reported accuracy."""
    env = os.environ | {"XDG_CACHE_HOME": str(directory), "PYTHONPATH": str(checkout.absolute())}
    arguments = "train", directory / "phrases", f"--out={directory}/model"
    command = sys.executable, "-P", "-m", "dbm_jax", *arguments
    with tempfile.TemporaryFile("w+") as stdout:
        usage = common.measure_process(*command, env=env, stdout=stdout, stderr=subprocess.DEVNULL)
        stdout.seek(0)
        return usage, next(line.rstrip() for line in stdout if line.startswith("Accuracy"))


def main():
    flags = common.parse_flags(__doc__, "phrases", beside="")
    for checkout in filter(None, [common.REPOSITORY_ROOT, flags.beside]):
        print(checkout)
        with tempfile.TemporaryDirectory() as name:
            directory, long_recording = Path(name), Path(name, "long.mp4")
            with ProcessPoolExecutor(1) as pool:  # A command would inherit this peak memory.
                source = min(flags.phrases.glob("*/*"))
                pool.submit(write_long_recording, source, long_recording).result()
            for title in iterate_steps(flags.phrases, directory / "phrases", long_recording):
                usage, accuracy = measure_training(Path(checkout), directory)
                print("  {:<22}{:6.1f} s{:7.1f} CPU s{:6.2f} GB ".format(title, *usage), accuracy)


if __name__ == "__main__":
    main()
