"""Builds the tables of scores that commands print and reports show."""

from collections.abc import Iterable, Mapping

from dbm_jax.evaluation.scoring import Score
from dbm_jax.evaluation.tables import Table, format_interval

REJECTION_NOTE = (
    'A rejected clip\'s words count as deletions. "Forced" scores its best hypothesis instead.'
)


def build_word_table(title: str, scores: Mapping[str, Score], *, key: str = "System") -> Table:
    """Returns the word and character error rates of each score, named in the column `key`."""
    columns = key, "WER %", "95% interval", "Word accuracy %", "CER %", "Sub", "Del", "Ins"
    rows = [
        (
            *(name, s.wer, format_interval(*s.interval), s.word_accuracy, s.cer),
            *(s.substitutions, s.deletions, s.insertions, s.rejected, s.forced_wer),
        )
        for name, s in scores.items()
    ]
    notes = [describe_units((name, s.interval_unit) for name, s in scores.items())]
    if any(s.rejected for s in scores.values()):
        notes.append(REJECTION_NOTE)
    if unreadable := max(s.unreadable for s in scores.values()):
        notes.append(f"Unreadable clips, whose words count as deletions: {unreadable}.")
    bars = [(s.wer, *s.interval) for s in scores.values()]
    return Table(title, (*columns, "Rejected", "Forced WER %"), rows, notes, bars)


def build_sentence_table(title: str, scores: Mapping[str, Score], *, key: str = "System") -> Table:
    """Returns each score's sentence accuracy: with rejection, without it, and in the top k."""
    columns = key, "Clips", "Sentences right %", "Rejected", "Forced right %", "Top-3 %", "Top-5 %"
    rows = [
        (name, s.sentences, s.sentence_accuracy, s.rejected, *map(s.get_top_k_accuracy, (1, 3, 5)))
        for name, s in scores.items()
    ]
    return Table(title, columns, rows)


def build_group_tables(score: Score) -> dict[str, Table]:
    """Returns a word table for the speakers and for each other column, if it has several values."""
    return {
        column: build_word_table(f"By {column}", groups, key=column.capitalize())
        for column, groups in {"speaker": score.by_speaker, **score.by_column}.items()
        if len(groups) > 1
    }


def describe_units(row_units: Iterable[tuple[str, str]]) -> str:
    """Returns a sentence on what the intervals resample, given each row's name and unit."""
    pairs = list(row_units)
    exceptions = [name for name, unit in pairs if unit == "sentence"]
    if len(exceptions) == len(pairs):
        return "Intervals resample sentences, so they do not cover other speakers."
    suffix = f", but sentences for {'; '.join(exceptions)}" if exceptions else ""
    return f"Intervals resample speakers{suffix}."
