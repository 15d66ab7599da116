"""A working directory for Kaldi's programs."""

import subprocess

from benchmarks import common
from dbm_jax.formats import ark


def format_key(index):
    """Returns the archive key of clip `index`. Keys sort in index order, as Kaldi requires."""
    return f"{index:06}"


class KaldiWorkspace:
    """Runs Kaldi's programs in `directory`, and reads and writes their files.

    Attributes:
        cpu_seconds: The total of all programs that have run.
    """

    def __init__(self, directory):
        self.directory, self.cpu_seconds = directory, 0.0

    def run_program(self, *parts):
        """Runs the command that `parts` form, split at whitespace, and returns its CPU seconds."""
        command = " ".join(parts).split()
        usage = common.measure_process(*command, cwd=self.directory, stderr=subprocess.DEVNULL)
        self.cpu_seconds += usage.cpu_seconds
        return usage.cpu_seconds

    def write_features(self, filename, clips):
        with (self.directory / filename).open("wb") as archive:
            for index, features in enumerate(clips):
                ark.append_matrix(archive, format_key(index), features)

    def write_text(self, filename, text):
        (self.directory / filename).write_text(text)

    def write_rows(self, filename, rows):
        self.write_text(filename, "".join(" ".join(map(str, row)) + "\n" for row in rows))

    def read_text(self, filename):
        return (self.directory / filename).read_text()

    def read_rows(self, filename):
        return [line.split() for line in self.read_text(filename).splitlines()]

    def read_int_vectors(self, filename, clip_count):
        """Returns each clip's vector from a text archive, or an empty one if it is missing."""
        vectors = {int(key): list(map(int, values)) for key, *values in self.read_rows(filename)}
        return [vectors.get(index, []) for index in range(clip_count)]

    def copy_files(self, **targets_by_source):
        for source, target in targets_by_source.items():
            (self.directory / source).copy(self.directory / target)
