"""Conversion of the paths that users pass to commands, settings and the Python API."""

import os
from pathlib import Path


def expand_path(path: str | os.PathLike) -> Path:
    """Returns `path` with a leading `~` or `~user` replaced by that home directory.

    Unlike `Path.expanduser`, it accepts a file name such as `~draft.mp4`, which names no user.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111
