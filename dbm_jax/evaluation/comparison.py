"""Paired significance tests between two systems' hypotheses for the same utterances."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from dbm_jax.evaluation import intervals, score_tables, scoring
from dbm_jax.evaluation.hypotheses import HypothesisRecord
from dbm_jax.evaluation.tables import Table, format_cell, format_interval

_MIN_SHOWN_P = 0.001


class Comparison(NamedTuple):
    """The paired comparison of systems A and B. Rates are in percent.

    Attributes:
        difference: A's WER minus B's.
        interval: Its 95% interval, from resampling `interval_unit`s with A and B kept paired.
        interval_unit: What the interval resamples and the test permutes: "sentence" or "speaker".
        p_value: The two-sided p-value under the null hypothesis that A and B are exchangeable.
        clips: The number of distinct utterances.
        better: The number of utterances in which A has fewer errors than B.
        worse: The number in which A has more errors than B.
        rejected_a: The number of A's hypotheses that were rejected, summed over any seeds.
        forced_wer_a: A's WER before rejection, or None if its records have no n-best lists.
    """

    wer_a: float
    wer_b: float
    difference: float
    interval: tuple[float, float]
    p_value: float
    clips: int
    better: int
    worse: int
    interval_unit: str
    rejected_a: int
    rejected_b: int
    forced_wer_a: float | None
    forced_wer_b: float | None


def are_paired(a: Sequence[HypothesisRecord], b: Sequence[HypothesisRecord]) -> bool:
    """Returns whether `a` and `b` cover the same utterances, each equally often."""
    return sorted((r.name, r.reference) for r in a) == sorted((r.name, r.reference) for r in b)


def compare(a: Sequence[HypothesisRecord], b: Sequence[HypothesisRecord]) -> Comparison:
    """Compares paired records. An utterance that was decoded with several seeds counts once."""
    (errors_a, words), (errors_b, _) = _count_by_utterance(a), _count_by_utterance(b)
    differences = errors_a - errors_b
    score_a, score_b = (
        scoring.score([r.reference for r in records], [r.prediction for r in records])
        for records in (a, b)
    )
    speaker_by_name = {r.name: r.speaker for r in (*b, *a) if r.speaker}
    speakers = [speaker_by_name.get(name, "") for name in sorted({r.name for r in a})]
    unit = intervals.select_unit(speakers)
    unit_differences = (
        intervals.sum_by_key(differences, speakers) if unit == "speaker" else differences
    )
    return Comparison(
        wer_a=score_a.wer,
        wer_b=score_b.wer,
        difference=score_a.wer - score_b.wer,
        interval=intervals.estimate_interval(differences, words, speakers),
        p_value=compute_p_value(unit_differences),
        clips=len(differences),
        better=int((differences < 0).sum()),
        worse=int((differences > 0).sum()),
        interval_unit=unit,
        rejected_a=score_a.rejected,
        rejected_b=score_b.rejected,
        forced_wer_a=score_a.forced_wer,
        forced_wer_b=score_b.forced_wer,
    )


def compute_p_value(differences: Int[np.ndarray, " N"]) -> float:
    """Computes the exact two-sided p-value of the paired permutation test.

    Under the null hypothesis, each difference is as likely to be negative as positive. The sum of
    the positive ones is then a sum of scaled_pmf binomials, one for each magnitude, and its
    distribution is their convolution. With one word per utterance, this is McNemar's test.

    Args:
        differences: The difference between the two systems' error counts in each resampling unit.
    """
    from scipy import signal, stats

    pmf = np.ones(1)
    magnitudes = np.abs(differences[differences != 0]).tolist()
    for magnitude, count in collections.Counter(magnitudes).items():
        scaled_pmf = np.zeros(magnitude * count + 1)
        scaled_pmf[::magnitude] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        pmf = signal.convolve(pmf, scaled_pmf)
    smaller_sum = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    return float(np.clip(2 * pmf[: smaller_sum + 1].sum(), 0, 1))


def build_comparison_table(title: str, comparisons: Mapping[tuple[str, str], Comparison]) -> Table:
    """Returns a table with a row for each comparison, which is keyed by the names of A and B."""
    columns = "A", "B", "WER A %", "WER B %", "A - B", "95% interval", "p", "A better", "A worse"
    rows = [
        (
            *names,
            *(c.wer_a, c.wer_b, c.difference),
            format_interval(*c.interval),
            f"{c.p_value:.3f}" if c.p_value >= _MIN_SHOWN_P else f"<{_MIN_SHOWN_P}",
            *(c.better, c.worse),
            f"{c.rejected_a} / {c.rejected_b}",
            " / ".join(map(format_cell, (c.forced_wer_a, c.forced_wer_b))),
        )
        for names, c in comparisons.items()
    ]
    units = ((" - ".join(names), c.interval_unit) for names, c in comparisons.items())
    notes = [score_tables.describe_units(units)]
    if any(c.rejected_a or c.rejected_b for c in comparisons.values()):
        notes.append(score_tables.REJECTION_NOTE)
    return Table(title, (*columns, "Rejected", "Forced WER %"), rows, notes)


def _count_by_utterance(records: Sequence[HypothesisRecord]) -> Int[np.ndarray, "2 N"]:
    """Returns each utterance's error count and word count over all seeds, sorted by name."""
    counts = scoring.count_errors([r.reference for r in records], [r.text for r in records])
    return np.array([intervals.sum_by_key(count, [r.name for r in records]) for count in counts])
