"""Parses and validates the times of segments, for manifests and Kaldi data directories."""

import re
import unicodedata
from pathlib import Path

from dbm_jax import media
from dbm_jax.errors import InputError
from dbm_jax.media.files import MAX_SECONDS
from dbm_jax.media.intervals import WHOLE, Interval

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):(?=[0-5]\d\b))?(\d*[.,]?\d+(?:[eE][+-]?\d+)?)(?: ?s)?")
_END_OF_RECORDING = re.compile(r"-1([.,]0*)?")
_POSSIBLE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}( ?s)?")


def parse_interval(start: str, end: str, *, has_decimal_comma: bool = False) -> Interval:
    """Parses two times, each in seconds or as `[h:]mm:ss`. If both are empty, it returns `WHOLE`.

    Args:
        start: The start time, such as "62.5", "62,5" or "1:02.5".
        end: The end time, or "-1" for the end of the recording, as in Kaldi.
        has_decimal_comma: Whether "1,250" is known to mean 1.25. Otherwise it is refused.

    Raises:
        InputError: A time is malformed or ambiguous, or `end` is not after `start`.
    """
    if not start and not end:
        return WHOLE
    is_open = _END_OF_RECORDING.fullmatch(end)
    interval = Interval(
        _parse_time("start", start, has_decimal_comma),
        WHOLE.end if is_open else _parse_time("end", end, has_decimal_comma),
    )
    if interval.end <= interval.start:
        raise InputError(f"end must be after start, got start {start!r} and end {end!r}")
    return interval


def check_interval(path: Path, interval: Interval) -> None:
    """Raises `InputError` if the header of `path` shows that `interval` is outside it."""
    if interval != WHOLE and (seconds := media.probe_duration(path)):
        interval.clamp_to(seconds, path)


def _parse_time(name: str, text: str, has_decimal_comma: bool) -> float:
    text = unicodedata.normalize("NFKC", text)
    if not (match := _TIME.fullmatch(text)):
        raise InputError(f"{name} must be a time in seconds, as in 62.5 or 1:02.5, got {text!r}")
    if not has_decimal_comma and _POSSIBLE_THOUSANDS.fullmatch(text):
        raise InputError(f"{name} {text!r} is ambiguous; write it with a decimal point")
    hours, minutes, seconds = (float(field.replace(",", ".")) for field in match.groups("0"))
    if (total := round(3600 * hours + 60 * minutes + seconds, 4)) > MAX_SECONDS:
        raise InputError(f"{name} must be at most {MAX_SECONDS} seconds, got {text!r}")
    return total
