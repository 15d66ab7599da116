"""sclite's `trn` transcripts: one utterance per line, as `WORD... (UTTERANCE_ID)`."""

import re
import unicodedata
import urllib.parse

_LINE = re.compile(r"(?P<words>.*)\((?P<id>[^()]+)\)\s*")
_UNKNOWN_SPEAKER = "all"
_RESERVED = re.compile(r"[\s%(){};@*\x00-\x1f\ud800-\udfff]|^/$")
"""Field separators, sclite's metacharacters, control characters and surrogates."""


def escape_field(text: str) -> str:
    """Percent-encodes `text` as one field of a `trn`, CTM or Kaldi line, which have no quoting.

    >>> escape_field("good morning/1 (copy)")
    'good%20morning/1%20%28copy%29'
    """
    return _RESERVED.sub(lambda match: urllib.parse.quote(match[0], "", errors="replace"), text)


def make_utterance_id(name: str, speaker: str) -> str:
    """Returns `SPEAKER-NAME`. sclite reads the speaker from an id, up to its first hyphen."""
    speaker = speaker or _UNKNOWN_SPEAKER
    return name if name.startswith(f"{speaker}-") else f"{speaker.replace('-', '_')}-{name}"


def get_speaker(utterance_id: str) -> str:
    """Returns the speaker in `utterance_id`, or "" if it has none."""
    speaker, hyphen, _ = utterance_id.partition("-")
    return speaker if hyphen and speaker != _UNKNOWN_SPEAKER else ""


def format_line(utterance_id: str, text: str) -> str:
    """Returns the `trn` line of one utterance, with its newline."""
    return " ".join([*map(escape_field, text.split()), f"({escape_field(utterance_id)})\n"])


def parse_line(line: str) -> tuple[str, str]:
    """Returns the utterance id and the NFC text of a `trn` line.

    Raises:
        ValueError: `line` does not end in an id in parentheses.
    """
    if not (match := _LINE.fullmatch(line)):
        raise ValueError("it does not end in an id, as in: good morning (ann-001)")
    text = " ".join(map(urllib.parse.unquote, match["words"].split()))
    return urllib.parse.unquote(match["id"].strip()), unicodedata.normalize("NFC", text)
