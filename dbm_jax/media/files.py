"""Media files on disk: classification by name, listing, and the input limits."""

import re
import stat
from pathlib import Path

from dbm_jax.errors import InputError

MAX_SECONDS = 4 * 3600
MAX_PIXELS = 8192 * 4320

_VIDEO_SUFFIX = re.compile(
    r"\.(3gp|asf|avi|dv|flv|gif|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts|webm|wmv)"
)
_IMAGE_SUFFIX = re.compile(r"\.(bmp|jpe?g|pgm|png|ppm|tiff?|webp)")
_HIDDEN_DIRECTORY_PREFIX = re.compile(r"\.[^.\d\s]")
_SYSTEM_DIRECTORIES = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}


def is_video(path: Path) -> bool:
    """Returns whether `path` has the suffix of a supported video format."""
    return bool(_VIDEO_SUFFIX.fullmatch(path.suffix.lower()))


def is_numbered_image(path: Path) -> bool:
    """Returns whether `path` has the suffix of a supported image format, and a digit before it."""
    return bool(_IMAGE_SUFFIX.fullmatch(path.suffix.lower()) and re.search(r"\d", path.stem))


def is_ignored_name(name: str) -> bool:
    """Returns whether `name` is hidden, like `.DS_Store` or `._clip.mp4`, or a system directory."""
    return name.startswith(".") or name in _SYSTEM_DIRECTORIES


def is_ignored_directory(name: str) -> bool:
    """Returns whether `name` is a tool's directory, like `.git`, not a phrase, like `.5 mg`."""
    return bool(_HIDDEN_DIRECTORY_PREFIX.match(name)) or name in _SYSTEM_DIRECTORIES


def natural_sort_key(name: object) -> list[str | int]:
    """Returns a sort key that compares digit runs numerically, so `s2` precedes `s10`."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_numbered_images(directory: Path) -> list[Path]:
    """Lists the frames of an image sequence in natural order.

    Raises:
        InputError: `directory` is unreadable or contains no numbered images.
    """
    try:
        images = [
            path
            for path in directory.iterdir()
            if is_numbered_image(path) and not is_ignored_name(path.name) and path.is_file()
        ]
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}") from error
    if not images:
        raise InputError(f"{directory}: no numbered images, such as 1.png, in the directory")
    return sorted(images, key=lambda path: natural_sort_key(path.name))


def get_version(path: Path) -> int:
    """Returns a key for memoization, which changes when a file or a directory's image does.

    Raises:
        InputError: `path` is unreadable.
    """
    try:
        stats = map(Path.stat, list_numbered_images(path) if path.is_dir() else [path])
        return hash(tuple((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def check_regular_file(path: Path) -> None:
    """Raises `InputError` unless `path` is a readable, non-empty regular file.

    Reading any other type of file, such as a pipe, could block forever.
    """
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path}: not a regular file")
        with path.open("rb") as file:
            if not file.read(1):
                raise InputError(f"{path}: the file is empty")
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def check_duration(path: Path, seconds: float) -> None:
    """Raises `InputError` naming `path` if `seconds` exceeds `MAX_SECONDS`."""
    if seconds > MAX_SECONDS:
        raise InputError(
            f"{path}: {seconds / 3600:.1f} hours exceeds the limit of {MAX_SECONDS // 3600} hours"
        )


def check_clip_duration(name: str, seconds: float, max_seconds: float) -> None:
    """Raises `InputError` if the clip `name` is too long to be loaded whole."""
    if seconds > max_seconds:
        raise InputError(
            f"{name}: over {max_seconds:.0f} s long; cut it into sentences, "
            "or list their start and end times in a manifest"
        )


def check_resolution(path: Path, width: int, height: int) -> None:
    """Raises `InputError` naming `path` if `width * height` exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise InputError(f"{path}: {width}x{height} pixels exceeds the limit of 8192x4320")
