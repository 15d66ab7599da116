"""Aggregates each system's results over seeds, and pairs it with a baseline."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from dbm_jax.evaluation import comparison, hypotheses
from dbm_jax.evaluation.comparison import Comparison
from dbm_jax.evaluation.hypotheses import HypothesisRecord
from dbm_jax.evaluation.scoring import Score
from dbm_jax.evaluation.tables import Table
from dbm_jax.experiments.results import Results
from dbm_jax.experiments.sweep import Point


class Trial(NamedTuple):
    """One system at one point of a sweep."""

    system: str
    point: Point
    results: Results
    score: Score

    @property
    def name(self) -> str:
        """The system's name, followed by the swept values."""
        return qualify_name(self.system, self.point)

    @property
    def records(self) -> list[HypothesisRecord]:
        """The system's hypotheses for the test utterances."""
        test, synthetic = self.results.test, self.results.corpus.synthetic
        predictions = test.predictions[self.system]
        return hypotheses.make_records(test.utterances, predictions, synthetic=synthetic)


@dataclasses.dataclass
class SystemVariant:
    """Trials that differ only in their seed.

    Attributes:
        baseline: The name of an earlier variant with the same test clips, and the comparison.
    """

    name: str
    trials: list[Trial] = dataclasses.field(default_factory=list)
    baseline: tuple[str, Comparison] | None = None

    def summarize_seeds(self) -> dict[str, Any]:
        """Returns statistics of the WER, and whether the seed changed the model or the clips."""
        scores = [trial.score for trial in self.trials]
        wers = [score.wer for score in scores]
        models = {tuple(trial.results.model_digests[trial.system]) for trial in self.trials}
        clips = {tuple(trial.results.split_digests) for trial in self.trials}
        return {
            "seeds": len(wers),
            "mean": statistics.mean(wers),
            "std": statistics.stdev(wers),
            "min": min(wers),
            "max": max(wers),
            "mean_rejected": statistics.fmean(score.rejected for score in scores),
            "mean_forced_wer": statistics.fmean(score.forced_wer or 0 for score in scores),
            "depends_on_seed": len(models) > 1,
            "same_clips": len(clips) == 1,
        }

    def to_json(self) -> dict[str, Any]:
        """Returns the fields that each of its trials' rows has in `results.json`."""
        fields: dict[str, Any] = {"over_seeds": self.summarize_seeds()} if self.trials[1:] else {}
        if self.baseline:
            fields["paired"] = {"against": self.baseline[0], **self.baseline[1]._asdict()}
        return fields


def qualify_name(name: str, point: Point) -> str:
    """Returns `name` followed by the swept values of `point`, if it has any."""
    return f"{name}, {point.label}" if point.values else name


def group_trials(trials: Sequence[Trial]) -> list[SystemVariant]:
    """Groups trials over seeds. Each variant is compared with the first on the same test clips."""
    variants: dict[str, SystemVariant] = {}
    for trial in trials:
        name = qualify_name(trial.system, trial.point.without_seed())
        variants.setdefault(name, SystemVariant(name)).trials.append(trial)
    baselines: dict[str, list[HypothesisRecord]] = {}
    for name, variant in variants.items():
        records = [record for trial in variant.trials for record in trial.records]
        for baseline, baseline_records in baselines.items():
            if comparison.are_paired(records, baseline_records):
                variant.baseline = baseline, comparison.compare(records, baseline_records)
                break
        else:
            baselines[name] = records
    return list(variants.values())


def build_tables(variants: Sequence[SystemVariant]) -> list[Table]:
    """Returns the tables of statistics over seeds and of paired differences, unless empty."""
    columns = {
        **{"seeds": "Seeds", "mean": "Mean", "std": "SD", "min": "Min", "max": "Max"},
        **{"mean_rejected": "Mean rejected", "mean_forced_wer": "Mean forced WER %"},
    }
    summaries = {v.name: v.summarize_seeds() for v in variants if v.trials[1:]}
    rows = [
        (name, *(summary[key] for key in columns), _describe_seed_dependence(summary))
        for name, summary in summaries.items()
    ]
    pairs = {(v.name, v.baseline[0]): v.baseline[1] for v in variants if v.baseline}
    tables = (
        Table("WER % over seeds", ("System", *columns.values(), "Depends on the seed"), rows),
        comparison.build_comparison_table("Paired differences", pairs),
    )
    return [table for table in tables if table.rows]


def _describe_seed_dependence(summary: dict[str, Any]) -> str:
    if not summary["same_clips"]:
        return "the seed selects the clips"
    return "yes" if summary["depends_on_seed"] else "no"
