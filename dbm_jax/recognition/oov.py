"""Adds out-of-vocabulary (OOV) words and phrases to a model, from their pronunciations alone."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from absl import logging

from dbm_jax.corpora import dictionary as dictionaries
from dbm_jax.corpora.text import clean_phrase
from dbm_jax.errors import InputError
from dbm_jax.hmm import grammars, state_synthesis
from dbm_jax.hmm.demiphones import Pronunciations
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.recognition.model import Model

MAX_LISTED_WORDS = 10_000
"""The maximum total word count of a phrase list, which is searched without pruning."""

_MAX_WARNINGS = 5


def check_synthesizable(lexicon: Lexicon, pronunciations: Pronunciations) -> None:
    """Warns of the words in `pronunciations` with a phone unlike any trained one in `lexicon`.

    Raises:
        InputError: If no word of `lexicon` has phones from which to synthesize states.
    """
    if pronunciations and not any(entry.phones for _, entry in lexicon.entries):
        raise InputError(
            f"the model cannot add the word {min(pronunciations)!r}, since none of its own words "
            "has a pronunciation; train it again, with a dictionary if they are not English"
        )
    unsupported = state_synthesis.find_unsupported_phones(lexicon, pronunciations)
    for word, (phone, *_) in itertools.islice(unsupported.items(), _MAX_WARNINGS):
        logging.warning("%r will be recognized poorly: no trained phone resembles %s.", word, phone)


def with_words[ModelT: Model](
    model: ModelT, words: Iterable[str], dictionary: Path | None = None
) -> ModelT:
    """Returns `model` with any OOV `words` added, as pronounced in `dictionary` or CMUdict."""
    if not (oov_words := model.unknown(words)):
        return model
    return add_pronunciations(model, dictionaries.pronunciations(oov_words, path=dictionary))


def add_pronunciations[ModelT: Model](model: ModelT, pronunciations: Pronunciations) -> ModelT:
    """Returns a copy of `model` whose vocabulary includes the OOV words of `pronunciations`."""
    model_phones = {phone for _, entry in model.lexicon.entries for phone in entry.phones}
    added = dictionaries.match_phone_case(pronunciations, model_phones)
    check_synthesizable(model.lexicon, added)
    return dataclasses.replace(model, oov_pronunciations={**model.oov_pronunciations, **added})


def with_phrases[ModelT: Model](
    model: ModelT, phrases: Iterable[str], dictionary: Path | None = None
) -> ModelT:
    """Returns a copy of `model` that recognizes exactly `phrases`.

    Blank phrases are ignored. Of several with the same normalised text, the first is kept.

    Raises:
        InputError: If there are no phrases or over `MAX_LISTED_WORDS` words, if a phrase has no
            words, or if a word has no pronunciation in `dictionary` or CMUdict.
    """
    display_texts: dict[str, str] = {}
    for phrase in filter(None, map(clean_phrase, phrases)):
        if not (text := model.normalize_text(phrase)):
            raise InputError(f"the phrase {phrase!r} contains no words")
        display_texts.setdefault(text, phrase)
    if not display_texts:
        raise InputError("there are no phrases; expected at least one")
    if (count := sum(len(text.split()) for text in display_texts)) > MAX_LISTED_WORDS:
        raise InputError(f"the phrases contain {count} words; the limit is {MAX_LISTED_WORDS}")
    return _replace_phrases(model, display_texts, dictionary)


def add_phrases[ModelT: Model](model: ModelT, phrases: Iterable[str]) -> ModelT:
    """Returns a copy of `model` that recognizes `phrases` as well as its own phrase list."""
    display_texts = {model.normalize_text(phrase): phrase for phrase in phrases}
    return _replace_phrases(model, display_texts | dict(model.phrases))


def filter_synthesizable_phrases(model: Model, phrases: Sequence[str]) -> list[str]:
    """Returns the `phrases` whose words are all in `model`, or consist of phones it supports."""
    words = {phrase: model.normalize_text(phrase).split() for phrase in phrases}
    oov_words = model.unknown(itertools.chain(*words.values()))
    pronunciations = dictionaries.look_up_pronunciations(oov_words)
    unsupported = state_synthesis.find_unsupported_phones(model.lexicon, pronunciations)
    excluded = (set(oov_words) - pronunciations.keys()) | unsupported.keys()
    return [phrase for phrase in words if words[phrase] and excluded.isdisjoint(words[phrase])]


def _replace_phrases[ModelT: Model](
    model: ModelT, display_texts: Mapping[str, str], dictionary: Path | None = None
) -> ModelT:
    # A listed phrase is correct or incorrect as a whole, so it gets no `open_grammar_bias`.
    calibration = dataclasses.replace(
        model.calibration,
        reject_ambiguous=model.calibration.bias is not None,
        open_grammar_bias=0.0,
    )
    return dataclasses.replace(
        with_words(model, " ".join(display_texts).split(), dictionary),
        grammar=grammars.sentences(map(str.split, display_texts)),
        phrases=display_texts,
        calibration=calibration,
    )
