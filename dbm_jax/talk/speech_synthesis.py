"""Offline text-to-speech with the eSpeak NG program, for browsers that have no local voice."""

import io
import re
import shutil
import subprocess
import wave
from typing import NamedTuple

from dbm_jax.errors import InputError

MAX_TEXT_LENGTH = 1000
_PROGRAM = "espeak-ng"
_TIMEOUT_SECONDS = 30.0
_MARKUP_CHARACTERS = re.compile(r"[\[\]\x00-\x1f]")
"""eSpeak NG reads `[[...]]` as phoneme codes, and U+0001 as the start of a command."""


class Voice(NamedTuple):
    """An eSpeak NG voice.

    Attributes:
        name: Its display name.
        language: Its language tag, such as "en-us".
        identifier: Its file, relative to eSpeak NG's data directory.
    """

    name: str
    language: str
    identifier: str


def list_voices() -> list[Voice]:
    """Returns eSpeak NG's voices, highest priority first, or none if it is not installed."""
    if not shutil.which(_PROGRAM):
        return []
    rows = [line.split() for line in _run_program("--voices").decode().splitlines()[1:]]
    rows.sort(key=lambda row: int(row[0]))
    return [
        Voice(name.replace("_", " ").strip(), language, identifier)
        for _, language, _, name, identifier, *_ in rows
    ]


def synthesize_speech(text: str, voice_name: str) -> bytes:
    """Returns a WAV file of `text`, which is never interpreted as an option or as markup.

    Args:
        text: Up to `MAX_TEXT_LENGTH` characters.
        voice_name: The name of one of `list_voices()`.

    Raises:
        InputError: If an argument is invalid, or eSpeak NG fails.
    """
    if not 0 < len(text) <= MAX_TEXT_LENGTH:
        raise InputError(f"text must have 1 to {MAX_TEXT_LENGTH} characters, got {len(text)}")
    identifiers = {voice.name: voice.identifier for voice in list_voices()}
    if voice_name not in identifiers:
        raise InputError(f"voice must be an installed eSpeak NG voice, got {voice_name!r}")
    arguments = "--stdin", "--stdout", "-b", "1", "-v", identifiers[voice_name]  # -b 1 is UTF-8.
    output = _run_program(*arguments, stdin=_MARKUP_CHARACTERS.sub(" ", text) + "\n")
    buffer = io.BytesIO()  # The header in `output` has a placeholder length, so it is rewritten.
    with wave.open(io.BytesIO(output)) as reader, wave.open(buffer, "wb") as writer:
        writer.setparams(reader.getparams()._replace(nframes=0))
        writer.writeframes(reader.readframes(len(output)))
    return buffer.getvalue()


def _run_program(*arguments: str, stdin: str = "") -> bytes:
    try:
        return subprocess.run(
            [_PROGRAM, *arguments],
            input=stdin.encode(),
            capture_output=True,
            check=True,
            timeout=_TIMEOUT_SECONDS,
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(f"{_PROGRAM} failed: {error}") from error
