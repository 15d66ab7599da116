"""Text normalisation for transcripts and phrases, and the reading of text files."""

import collections
import dataclasses
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from dbm_jax.corpora.corpus import Utterance
from dbm_jax.errors import InputError

MAX_TEXT_BYTES = 256 * 2**20

_APOSTROPHE_TABLE = str.maketrans(dict.fromkeys("’‘ʼ´`", "'"))
_BOUNDARY_APOSTROPHE = re.compile(r"(?<![^\s'])'|'(?![^\s'])")
_JOINERS = "\u200c\u200d"  # Part of the orthography of Persian and of Indic scripts.
_SPOKEN_PUNCTUATION = "#%&@"
_SYMBOL_CATEGORIES = ("Sm", "Sc", "So")  # Not Sk: spacing accents are typed as apostrophes.

_NON_SPEECH_EVENTS = (
    r"laugh(s|ing|ter)?|chuckl(es?|ing)|giggl(es?|ing)|cough(s|ing)?|sigh(s|ing)?|sneez(es?|ing)"
    r"|sniff(s|ing)?|gasp(s|ing)?|yawn(s|ing)?|breath(s|es|ing)?|(in|ex)hal(es?|ing)"
    r"|clear(s|ing) throat|throat clearing|lip[ _-]?smack|(background )?(noise|music)|applause"
    r"|silence|(long |short )?pause|inaudible|unintelligible|indistinct|crosstalk"
)
# A tag is not part of a word. Parentheses also enclose spoken words, as in "Water (cold)", so they
# mark a tag only around a known event.
_TAG = re.compile(
    r"(?<!\w)("
    r"\[[^\W\d][\w '-]{0,40}\]|</?[^\W\d][\w '-]{0,40}/?>|!sil|\+\+\w+\+\+|\{(lg|ns|sl|br|cg|ls)\}"
    rf"|\(+\s*({_NON_SPEECH_EVENTS})\s*\)+|\{{({_NON_SPEECH_EVENTS})\}}|\*({_NON_SPEECH_EVENTS})\*"
    r")(?!\w)",
    re.IGNORECASE,
)


def normalise(text: str) -> str:
    """Returns `text` as lower-case NFKC words, separated by single spaces.

    Punctuation and symbols are removed, except apostrophes inside words.

    >>> normalise("  Don’t STOP, José! ")
    "don't stop josé"
    """
    text = unicodedata.normalize("NFKC", text.translate(_APOSTROPHE_TABLE)).lower()
    filtered = _BOUNDARY_APOSTROPHE.sub(" ", "".join(map(_filter_character, text)))
    words = unicodedata.normalize("NFKC", filtered).split()
    return " ".join(word for word in words if any(map(str.isalnum, word)))


def _filter_character(character: str) -> str:
    """Keeps word characters, deletes invisible format characters, and maps the rest to a space."""
    category = unicodedata.category(character)
    if category[0] in "LMN" or character in "'" + _JOINERS:
        return character
    return "" if category == "Cf" and character != "\u200b" else " "


def is_tag(token: str) -> bool:
    """Returns whether the whole of `token` is a non-speech tag, such as `[noise]` or `<unk>`."""
    return bool(_TAG.fullmatch(token))


def remove_tags(transcript: str) -> str:
    """Returns a transcript without its non-speech tags.

    >>> remove_tags("[noise] Water (cold) <unk> please (laughs)")
    'Water (cold) please'
    """
    return " ".join(_TAG.sub(" ", transcript).split())


def clean_phrase(phrase: str) -> str:
    """Returns the display form of `phrase`: one line of NFC text with single spaces."""
    encodable = phrase.encode(errors="replace").decode()  # File names may contain surrogates.
    return " ".join(unicodedata.normalize("NFC", encodable).split())


def extract_symbols(phrase: str) -> str:
    """Returns the characters that `normalise` removes although they may be spoken, such as `+`."""
    return "".join(
        character
        for character in phrase
        if character in _SPOKEN_PUNCTUATION or unicodedata.category(character) in _SYMBOL_CATEGORIES
    )


def disambiguate_phrases(utterances: Sequence[Utterance]) -> tuple[Utterance, ...]:
    """Sets each utterance's `text` from its `display_text`, so that distinct phrases stay distinct.

    Collisions among training clips are resolved separately from those among dev and test clips, so
    `test/yes` still has the transcript of `train/Yes`.
    """
    texts = _assign_texts(u.display_text for u in utterances if u.split in ("dev", "test"))
    texts |= _assign_texts(u.display_text for u in utterances if u.split in ("", "train"))
    return tuple(dataclasses.replace(u, text=texts[u.display_text]) for u in utterances)


def _assign_texts(phrases: Iterable[str]) -> dict[str, str]:
    """Maps each phrase to its normalised form, or to itself if that form is empty or not unique.

    >>> _assign_texts(["Thank you!", "C++", "C#", "?"])
    {'Thank you!': 'thank you', 'C++': 'C++', 'C#': 'C#', '?': '?'}
    """
    texts = {phrase: normalise(phrase) for phrase in phrases}
    counts = collections.Counter(texts.values())
    return {
        phrase: text if text and counts[text] == 1 else phrase for phrase, text in texts.items()
    }


def read_lines(path: Path) -> list[str]:
    """Returns the lines of a UTF-8 file, without their endings. `NAME.gz` is decompressed.

    Raises:
        InputError: The file is unreadable, is not UTF-8, or is larger than `MAX_TEXT_BYTES`.
    """
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: larger than the {MAX_TEXT_BYTES >> 20} MB limit for text")
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read().split("\n")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a complete gzip file ({error})") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line_number}: not UTF-8 text; save it as UTF-8 (in Excel, CSV UTF-8)"
        ) from error
