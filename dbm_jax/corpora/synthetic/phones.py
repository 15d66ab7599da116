"""The visual and acoustic targets of each phone.

Phones of one viseme, such as P, B and M, differ only acoustically.
"""

import unicodedata
import zlib
from collections.abc import Sequence
from typing import NamedTuple


class MouthPose(NamedTuple):
    """The positions of the visible articulators, each roughly in [0, 1]."""

    opening: float
    spreading: float
    rounding: float
    teeth: float
    tongue: float


class Acoustics(NamedTuple):
    """Three formants in Hz, the voicing and frication gains, and the frication's centre in Hz."""

    f1: float
    f2: float
    f3: float
    voicing: float = 1.0
    frication: float = 0.0
    frication_frequency: float = 3000.0


class Phone(NamedTuple):
    """The synthesis targets of one phone.

    Attributes:
        dominance: The weight of `pose` in coarticulation. It is high for P, which needs closure.
        duration: The duration relative to a vowel's.
    """

    pose: MouthPose
    dominance: float
    duration: float
    acoustics: Acoustics


def _make_vowel(pose: MouthPose, *formants: float) -> Phone:
    return Phone(pose, 1.0, 1.0, Acoustics(*formants))


def _make_viseme(pose: MouthPose, dominance: float, **consonants: Acoustics) -> dict[str, Phone]:
    return {name: Phone(pose, dominance, 0.6, acoustics) for name, acoustics in consonants.items()}


SILENCE = Phone(
    MouthPose(0.03, 0.45, 0.1, 0.0, 0.0), 0.7, 1.0, Acoustics(500, 1500, 2500, voicing=0.0)
)

_VOWELS = {
    "AA": _make_vowel(MouthPose(1.00, 0.50, 0.1, 0.3, 0.2), 730, 1100, 2450),
    "AE": _make_vowel(MouthPose(0.85, 0.75, 0.0, 0.5, 0.3), 660, 1700, 2400),
    "AH": _make_vowel(MouthPose(0.65, 0.50, 0.1, 0.3, 0.2), 620, 1250, 2400),
    "AO": _make_vowel(MouthPose(0.65, 0.20, 0.7, 0.1, 0.0), 560, 850, 2400),
    "EH": _make_vowel(MouthPose(0.60, 0.75, 0.0, 0.6, 0.3), 530, 1850, 2500),
    "ER": _make_vowel(MouthPose(0.35, 0.30, 0.5, 0.4, 0.1), 490, 1350, 1700),
    "IH": _make_vowel(MouthPose(0.40, 0.75, 0.0, 0.7, 0.2), 390, 2000, 2550),
    "IY": _make_vowel(MouthPose(0.30, 1.00, 0.0, 0.9, 0.1), 270, 2300, 3000),
    "UH": _make_vowel(MouthPose(0.35, 0.20, 0.7, 0.1, 0.0), 440, 1000, 2250),
    "UW": _make_vowel(MouthPose(0.22, 0.00, 1.0, 0.0, 0.0), 300, 870, 2250),
}
_CONSONANTS = {
    **_make_viseme(
        MouthPose(-0.15, 0.45, 0.1, 0.0, 0.0),
        4.0,
        P=Acoustics(300, 800, 2200, 0.0, 0.15, 1000),
        B=Acoustics(200, 800, 2200, 0.25, 0.05, 1000),
        M=Acoustics(260, 1000, 2200, 0.5),
    ),
    **_make_viseme(
        MouthPose(0.10, 0.60, 0.0, 1.3, 0.0),
        3.0,
        F=Acoustics(340, 1100, 2100, 0.0, 0.15, 6800),
        V=Acoustics(240, 1100, 2100, 0.3, 0.1, 6800),
    ),
    **_make_viseme(
        MouthPose(0.32, 0.60, 0.0, 0.8, 1.0),
        1.5,
        TH=Acoustics(320, 1400, 2600, 0.0, 0.12, 5000),
        DH=Acoustics(270, 1400, 2600, 0.3, 0.08, 5000),
    ),
    **_make_viseme(
        MouthPose(0.30, 0.60, 0.1, 0.8, 0.5),
        0.5,
        T=Acoustics(400, 1700, 2700, 0.0, 0.3, 4000),
        D=Acoustics(200, 1700, 2700, 0.25, 0.12, 4000),
        N=Acoustics(260, 1600, 2700, 0.5),
        L=Acoustics(330, 1050, 2900, 0.7),
    ),
    **_make_viseme(
        MouthPose(0.20, 0.75, 0.0, 1.2, 0.0),
        1.0,
        S=Acoustics(320, 1500, 2600, 0.0, 0.5, 5800),
        Z=Acoustics(240, 1500, 2600, 0.3, 0.3, 5800),
    ),
    **_make_viseme(
        MouthPose(0.30, 0.30, 0.7, 1.2, 0.0),
        1.5,
        SH=Acoustics(300, 1850, 2750, 0.0, 0.55, 2800),
        ZH=Acoustics(260, 1850, 2750, 0.3, 0.3, 2800),
        CH=Acoustics(350, 1800, 2800, 0.0, 0.4, 3400),
        JH=Acoustics(260, 1800, 2800, 0.25, 0.3, 3400),
    ),
    **_make_viseme(
        MouthPose(0.45, 0.55, 0.1, 0.5, 0.1),
        0.3,
        K=Acoustics(300, 2000, 2600, 0.0, 0.3, 1900),
        G=Acoustics(200, 2000, 2600, 0.25, 0.12, 1900),
        NG=Acoustics(260, 2100, 2700, 0.5),
        HH=Acoustics(500, 1500, 2500, 0.0, 0.15, 1400),
        Y=Acoustics(260, 2100, 3000, 0.7),
    ),
    **_make_viseme(MouthPose(0.25, 0.25, 0.6, 0.4, 0.0), 1.0, R=Acoustics(320, 1050, 1400, 0.7)),
    **_make_viseme(MouthPose(0.12, 0.00, 1.0, 0.0, 0.0), 2.5, W=Acoustics(290, 620, 2150, 0.7)),
}
_PHONES = _VOWELS | _CONSONANTS

_EXPANSIONS = {
    **{"AW": "AA UH", "AY": "AA IH", "EY": "EH IY", "OW": "AO UW", "OY": "AO IH"},
    **{"a": "AA", "i": "IY", "u": "UW", "e": "EH", "o": "AO"},
    **{"c": "K", "h": "HH", "j": "JH", "q": "K", "x": "K S"},
}
"""Diphthongs and letters, as sequences of the keys of `_PHONES`."""


def get_phone_targets(symbols: Sequence[str]) -> list[Phone]:
    """Returns the targets of ARPAbet phones, romaji phones, or a word's letters in any script."""
    return [_PHONES[name] for symbol in symbols for name in _expand_symbol(symbol)]


def _expand_symbol(symbol: str) -> list[str]:
    """Maps `symbol` to keys of `_PHONES`. An unknown one is hashed to a consonant and a vowel."""
    for form in (symbol, symbol.upper()):
        if form in _EXPANSIONS or form in _PHONES:
            return _EXPANSIONS.get(form, form).split()
    letters = list(filter(str.isalpha, unicodedata.normalize("NFD", symbol.lower())))
    if letters and letters != [symbol]:
        return [name for letter in letters for name in _expand_symbol(letter)]
    if (kana := unicodedata.name(symbol[0], "")).startswith(("HIRAGANA LET", "KATAKANA LET")):
        return [name for letter in kana.split()[-1].lower() for name in _expand_symbol(letter)]
    consonant_index, vowel_index = divmod(zlib.crc32(symbol.encode()), len(_VOWELS))
    return [list(_CONSONANTS)[consonant_index % len(_CONSONANTS)], list(_VOWELS)[vowel_index]]
