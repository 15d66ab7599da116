"""Writes an experiment's results: `results.json`, the hypotheses files and the HTML report."""

import importlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dbm_jax import pipeline, storage
from dbm_jax.corpora import Utterance
from dbm_jax.engine import executor
from dbm_jax.errors import InputError
from dbm_jax.evaluation import hypotheses, report, score_tables
from dbm_jax.evaluation.tables import Table
from dbm_jax.evaluation.trellis import Trellis
from dbm_jax.experiments import aggregation
from dbm_jax.experiments.aggregation import Trial, qualify_name
from dbm_jax.experiments.results import Results
from dbm_jax.experiments.sweep import Point
from dbm_jax.recognition import inputs
from dbm_jax.recognition.recognizer import Recognizer

type SweepResults = Sequence[tuple[Point, Results]]


def import_paper_report(paper: str) -> Any:
    """Returns the module that builds the tables and figures for a config's `paper`."""
    if paper not in ("sui", "sagheer"):
        raise InputError(f"paper must be sui, sagheer or empty, got {paper!r}")
    return importlib.import_module(f"dbm_jax.experiments.{paper}_report")


def compute_trellis(
    recognizer: Recognizer, utterance: Utterance, hypothesis: str
) -> Trellis | None:
    """Returns a clip's state scores and forced alignment, or None if it cannot be aligned."""
    if recognizer.unknown(utterance.words):
        return None
    try:
        clip = inputs.load_utterance(recognizer.scorer, recognizer.roi, utterance)
    except InputError:  # Decoding has reported it.
        return None
    stream = executor.run_clip(recognizer.search.scorer, clip)
    if (alignment := recognizer.search.force_align(stream, utterance.words)) is None:
        return None
    (scores,), states = pipeline.unpad_clips(stream), alignment.states
    is_entered = np.diff(states, prepend=-1) != 0
    return Trellis(
        name=utterance.name,
        hypothesis=hypothesis,
        words=alignment.words,
        duration=len(scores) / stream.rate,
        score_gaps=scores.max(1, keepdims=True) - scores[:, states[is_entered]],
        path=np.cumsum(is_entered) - 1,
    )


def write_results(sweep: SweepResults, workdir: Path) -> list[Table]:
    """Writes the results of every point to `workdir`, and returns the tables to print."""
    trials = [
        Trial(system, point, results, score)
        for point, results in sweep
        for system, score in results.test.scores().items()
    ]
    variants = aggregation.group_trials(trials)
    aggregates = {trial.name: variant.to_json() for variant in variants for trial in variant.trials}
    rows = [_build_row(trial) | aggregates[trial.name] for trial in trials]
    storage.write_output(workdir / "results.json", json.dumps(rows, indent=2, ensure_ascii=False))
    for trial in trials:
        hypotheses.write_records(
            workdir / "hypotheses" / trial.point.directory_name, trial.system, trial.records
        )

    def merge_points(select: Callable[[Results], Mapping[str, Any]]) -> dict[str, Any]:
        return {qualify_name(k, p): v for p, results in sweep for k, v in select(results).items()}

    title, scores = sweep[0][0].config.title, {trial.name: trial.score for trial in trials}
    synthetic = any(results.corpus.synthetic for _, results in sweep)
    test_sets = dict.fromkeys(f"{len(r.test.utterances)} {r.split}" for _, r in sweep)
    tables = [
        score_tables.build_word_table(f"{title}: {' or '.join(test_sets)} clips", scores),
        score_tables.build_sentence_table("Whole sentences", scores),
        *aggregation.build_tables(variants),
    ]
    tables += [
        table._replace(title=qualify_name(table.title, point))
        for point, results in sweep
        if point.config.paper
        for table in import_paper_report(point.config.paper).build_tables(results)
    ]
    tables = [table.with_label(synthetic=synthetic) for table in tables]
    report.write_report(
        workdir / "report.html",
        title=title,
        synthetic=synthetic,
        notes=list(dict.fromkeys(note for _, results in sweep for note in results.notes)),
        scores=scores,
        tables=[_build_setup_table(sweep), *tables],
        trellises=merge_points(lambda results: results.trellises),
        curves=_deduplicate_curves(merge_points(lambda results: results.curves)),
        figures=merge_points(lambda results: results.figures),
    )
    return tables


def _build_row(trial: Trial) -> dict[str, Any]:
    return {
        "system": trial.system,
        "point": trial.point.values,
        "synthetic": trial.results.corpus.synthetic,
        "split": trial.results.split,
        "seed": trial.point.config.seed,
        "training_clips": [len(utterances) for utterances in trial.results.training_sets],
        **trial.score.summary(),
        "training_seconds": round(trial.results.training_seconds[trial.system], 1),
    }


def _build_setup_table(sweep: SweepResults) -> Table:
    """Returns the corpus, split, training size and seed of each point."""
    rows = []
    for point, results in sweep:
        config, fold_count = point.config, len(results.training_sets)
        corpus = (
            f"{config.data.root} ({results.corpus.layout})" if config.data.root else "synthetic"
        )
        split = f"{config.data.protocol}, {results.split} clips"
        training = _describe_size(results.training_sets)
        if fold_count > 1:
            split, training = f"{split} of {fold_count} folds", f"{training} per fold"
        row = corpus, split, training, _describe_size([results.test.utterances]), config.seed
        rows.append((point.label, *row) if point.values else row)
    columns = "Point", "Corpus", "Split", "Trained on", "Scored on", "Seed"
    return Table("Setup", columns[-len(rows[0]) :], rows)


def _describe_size(subsets: Sequence[Sequence[Utterance]]) -> str:
    """Returns the number of clips and of named speakers in the subsets, as ranges if they vary."""
    counts = {
        "clip": [len(utterances) for utterances in subsets],
        "speaker": [len({u.speaker for u in utterances} - {""}) for utterances in subsets],
    }
    return ", ".join(
        " to ".join(map(str, sorted({min(n), max(n)}))) + f" {noun}" + "s" * (max(n) > 1)
        for noun, n in counts.items()
        if max(n)
    )


def _deduplicate_curves(curves: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps the first copy of each curve. Points of a sweep share stages, and so their curves."""
    first: dict[str, str] = {}
    for name, history in curves.items():
        first.setdefault(json.dumps(history), name)
    return {name: curves[name] for name in first.values()}
