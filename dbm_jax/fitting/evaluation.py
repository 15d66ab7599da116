"""Transcribes a corpus with a recognizer, and scores the hypotheses."""

import dataclasses
from collections.abc import Mapping, Sequence

from absl import logging

from dbm_jax.corpora import Corpus, Utterance, identity
from dbm_jax.errors import InputError
from dbm_jax.evaluation import scoring
from dbm_jax.evaluation.scoring import Prediction, Score
from dbm_jax.fitting.dataset import map_clips, report_skipped
from dbm_jax.recognition.recognizer import Recognizer

_MAX_LISTED_WORDS = 5
_MAX_DEFAULT_GROUPS = 20
"""An extra column with more distinct values is scored only when it is named."""

type Columns = Mapping[str, Sequence[str]]


def select_test_clips(recognizer: Recognizer, corpus: Corpus) -> tuple[Utterance, ...]:
    """Returns a corpus's test clips, or all its clips if it has none, in the model's words."""
    test_clips = [utterance for utterance in corpus.utterances if utterance.split == "test"]
    return normalize_transcripts(recognizer, test_clips or corpus.utterances)


def select_columns(utterances: Sequence[Utterance], names: Sequence[str] | None = None) -> Columns:
    """Returns each clip's value in the manifest columns by which to group the results.

    Args:
        utterances: The scored clips.
        names: The columns, in any case. By default, each extra column with 2 to 20 values.

    Raises:
        InputError: If one of `names` is not a column of the corpus.
    """
    extra = dict.fromkeys(name for utterance in utterances for name in utterance.metadata)
    columns = {name: [u.metadata.get(name, "") for u in utterances] for name in extra}
    if names is None:
        return {k: v for k, v in columns.items() if 1 < len(set(v)) <= _MAX_DEFAULT_GROUPS}
    columns |= {k: [getattr(u, k) for u in utterances] for k in ("speaker", "split", "text")}
    by_folded_name = {name.casefold(): name for name in columns}
    for name in names:
        if name.casefold() not in by_folded_name:
            raise InputError(f"by must name a column among {', '.join(columns)}, got {name!r}")
    return {name: columns[name] for name in (by_folded_name[n.casefold()] for n in names)}


def evaluate_predictions(
    recognizer: Recognizer,
    utterances: Sequence[Utterance],
    predictions: Sequence[Prediction],
    columns: Columns,
) -> Score:
    """Scores `predictions`, and warns of training clips and of words that the model lacks."""
    result = score_predictions(utterances, predictions, columns)
    training_clips = identity.OverlapIndex(recognizer.training_fingerprints)
    overlap = sum(identity.compute_fingerprint(u) in training_clips for u in utterances)
    if overlap:
        logging.warning(
            "%d of these %d clips are training clips, so the score overstates the model.",
            overlap,
            len(utterances),
        )
    if unknown := recognizer.unknown(word for utterance in utterances for word in utterance.words):
        logging.warning(
            "%d words are out of vocabulary, and count as errors: %s",
            len(unknown),
            format_word_list(unknown),
        )
    return dataclasses.replace(result, training_takes=overlap, unknown_words=tuple(unknown))


def format_word_list(words: Sequence[str]) -> str:
    """Joins the first `_MAX_LISTED_WORDS` of `words` for a log message, marking any omission."""
    return ", ".join(words[:_MAX_LISTED_WORDS]) + (", ..." if words[_MAX_LISTED_WORDS:] else "")


def describe_adaptation(before: Recognizer, after: Recognizer, corpus: Corpus) -> str:
    """Returns a summary of both models' accuracy on `select_test_clips` of `corpus`."""
    utterances = select_test_clips(before, corpus)

    def describe_accuracy(recognizer: Recognizer) -> str:
        score = score_predictions(utterances, transcribe_all(recognizer, utterances))
        wrong = score.sentences - score.correct_sentences - score.rejected - score.unreadable
        counts = f"{score.correct_sentences} right, {wrong} wrong, {score.rejected} rejected"
        counts += f", {score.unreadable} unreadable" if score.unreadable else ""
        return f"{counts}; {score.forced_sentence_accuracy:.0f}% right when forced to answer"

    title = "The test clips" if utterances[0].split == "test" else "The adaptation clips themselves"
    return f"{title}:\nBefore: {describe_accuracy(before)}.\nAfter: {describe_accuracy(after)}."


def normalize_transcripts(
    recognizer: Recognizer, utterances: Sequence[Utterance]
) -> tuple[Utterance, ...]:
    """Returns `utterances` with each transcript normalised to the recognizer's vocabulary."""
    return tuple(
        dataclasses.replace(u, text=recognizer.normalize_text(u.display_text or u.text) or u.text)
        for u in utterances
    )


def transcribe_all(
    recognizer: Recognizer, utterances: Sequence[Utterance], *, strictness: float | None = None
) -> list[Prediction]:
    """Decodes each clip once, as `Recognizer.transcribe` does. Unreadable clips are reported."""
    strictness = recognizer.calibration.resolve_strictness(strictness)

    def decode_clip(index: int) -> tuple[Prediction, str]:
        try:
            result = recognizer.transcribe_cached(utterances[index], strictness=strictness)
        except InputError as error:
            return Prediction("", reason=scoring.UNREADABLE), str(error)
        return Prediction(result.normalised, result.nbest, str(result.reason or "")), ""

    rows, errors = zip(*map_clips(decode_clip, len(utterances), "Transcribing"), strict=True)
    report_skipped(list(filter(None, errors)), len(utterances))
    return [Prediction(text, tuple(nbest), reason) for text, nbest, reason in rows]


def score_predictions(
    utterances: Sequence[Utterance],
    hypotheses: Sequence[str | Prediction],
    columns: Columns | None = None,
) -> Score:
    """Scores `hypotheses` against the utterances' transcripts, by speaker and by `columns`."""
    references, speakers = [u.text for u in utterances], [u.speaker for u in utterances]
    return scoring.score(references, hypotheses, speakers=speakers, columns=columns)
