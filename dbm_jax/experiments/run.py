"""Runs an experiment: trains and evaluates each system on each fold, and writes the results."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from absl import logging
from ml_collections import ConfigDict

from dbm_jax import config as configs
from dbm_jax import corpora, interrupts, pipeline, storage
from dbm_jax.corpora import Corpus
from dbm_jax.engine import curves, sharding
from dbm_jax.errors import InputError
from dbm_jax.evaluation import report, splits
from dbm_jax.evaluation.splits import Fold
from dbm_jax.evaluation.tables import Table, label_title
from dbm_jax.experiments import input_hashes, reporting, workdirs
from dbm_jax.experiments.results import Results
from dbm_jax.experiments.sweep import Point
from dbm_jax.fitting import evaluation, trainer
from dbm_jax.fitting.system import select_stream
from dbm_jax.recognition import inputs
from dbm_jax.systems import registry


def run_experiment(
    points: Sequence[Point], workdir: Path, *, keep_systems: bool = False
) -> list[Table]:
    """Runs an experiment at each point of a sweep, resuming from any checkpoints.

    Args:
        points: The configs, which share the checkpoints and the report. A plain run has one.
        workdir: The output directory.
        keep_systems: Whether the default value of `systems` stays even for a corpus without video.

    Returns:
        The result tables on process 0, and an empty list on the others.

    Raises:
        InputError: A config or corpus is invalid, or `workdir` cannot be written.
    """
    for point in points:
        _check_config(point.config)
    storage.check_writable(workdir)
    point_corpora = [_load_corpus(point.config) for point in points]
    experiments = list(zip((point.config for point in points), point_corpora, strict=True))
    for config, corpus in experiments:
        if not keep_systems and config.systems == configs.defaults().systems:
            config.systems = (registry.get_default_name(corpus),)
        _select_stream(config, corpus)
    folds = [_make_folds(config, corpus) for config, corpus in experiments]
    with contextlib.ExitStack() as stack:
        if sharding.is_leader():
            hashes = input_hashes.hash_inputs(experiments)
            stack.enter_context(workdirs.claim_workdir(workdir, points, folds, hashes))
        sweep_results = [
            (point, _run_point(point, corpus, point_folds, workdir))
            for point, corpus, point_folds in zip(points, point_corpora, folds, strict=True)
        ]
        interrupts.raise_if_interrupted()
        return reporting.write_results(sweep_results, workdir) if sharding.is_leader() else []


def _check_config(config: ConfigDict) -> None:
    configs.check(config)
    if not config.systems:
        raise InputError("systems must name at least one system, got none")
    for system in config.systems:
        registry.system(system).check_config(config)
        if config.systems.count(system) > 1:
            raise InputError(f"systems names {system} twice")
    if config.paper:
        reporting.import_paper_report(config.paper)


def _select_stream(config: ConfigDict, corpus: Corpus) -> str:
    return select_stream([registry.system(name) for name in config.systems], corpus)


def _load_corpus(config: ConfigDict) -> Corpus:
    """Reads `data.root`, or generates the config's synthetic corpus if that is empty."""
    if config.data.root:
        return corpora.read(config.data.root)
    if not config.synthetic.sentences:
        raise InputError("this config has no synthetic corpus, so it needs --config.data.root")
    from dbm_jax.corpora import synthetic

    logging.info("No data.root was given, so the speakers and all results are SYNTHETIC.")
    settings = config.synthetic
    return synthetic.generate(
        settings.sentences,
        pronunciations=dict(config.data.pronunciations) or None,
        speakers=settings.speakers,
        takes=settings.takes,
        size=settings.size,
        seconds=settings.seconds or None,
        seed=config.seed,
    )


def _make_folds(config: ConfigDict, corpus: Corpus) -> list[Fold]:
    data = config.data
    folds = splits.make_folds(corpus, data.protocol, count=data.folds, seed=config.seed)
    return list(map(_make_dev_fold, folds)) if data.dev else folds


def _make_dev_fold(fold: Fold) -> Fold:
    """Returns a fold that tests on `fold.dev`, and trains on the rest of `fold.train`."""
    if not (dev := set(fold.dev)):
        raise InputError(f"data.dev is set, but the fold {fold.name!r} has no dev clips")
    return Fold(fold.name, tuple(u for u in fold.train if u not in dev), dev=(), test=fold.dev)


def _run_point(point: Point, corpus: Corpus, folds: list[Fold], workdir: Path) -> Results:
    results = Results(point.config, corpus)
    for number, fold in enumerate(folds, 1):
        suffix = point.label and f", with {point.label}"
        logging.info("Fold %d of %d (%s)%s", number, len(folds), fold.name, suffix)
        fold_path = workdirs.get_fold_path(point, fold, len(folds))
        with curves.followed_in(workdir / "tensorboard" / fold_path):
            _run_fold(results, fold, workdir / "checkpoints", workdir / "models" / fold_path)
    return results


def _run_fold(
    results: Results, fold: Fold, checkpoint_directory: Path, model_directory: Path
) -> None:
    """Trains, saves and evaluates every system on `fold`, and appends to `results`."""
    config, start_time = results.config, time.monotonic()
    stream = _select_stream(config, results.corpus)
    context = trainer.prepare(config, results.corpus, fold, checkpoint_directory, stream=stream)
    is_first_fold = not results.test.utterances
    results.split_digests.append(pipeline.compute_digest(context.utterances, fold.test))
    with curves.prefix_curve_names("alignment"):  # Reading the lexicon runs the alignment.
        logging.debug("The lexicon has %d states.", context.lexicon.size)
    results.training_sets.append([context.utterances[clip] for clip in context.clips])
    evaluation_sets = [(results.test, fold.test)]
    if config.score_training:
        evaluation_sets.append((results.trained_on, tuple(results.training_sets[-1])))
    for hypotheses, utterances in evaluation_sets:
        hypotheses.utterances += utterances

    for system in config.systems:
        with curves.prefix_curve_names(system):
            recognizer = trainer.fit(context, registry.system(system), fold.dev)
        interrupts.raise_if_interrupted()
        if sharding.is_leader():
            recognizer.save(model_directory / system)
        seconds = time.monotonic() - start_time
        results.training_seconds[system] = results.training_seconds.get(system, 0) + seconds
        results.model_digests.setdefault(system, []).append(recognizer.scorer.key)
        for hypotheses, utterances in evaluation_sets:
            predictions = evaluation.transcribe_all(recognizer, utterances)
            hypotheses.predictions.setdefault(system, []).extend(predictions)
        predictions = results.test.predictions[system][-len(fold.test) :]
        if is_first_fold and (
            trellis := reporting.compute_trellis(recognizer, fold.test[0], predictions[0].text)
        ):
            results.trellises[system] = trellis
        score = evaluation.score_predictions(fold.test, predictions)
        wer = label_title(f"{score.wer:.1f}% WER", synthetic=results.corpus.synthetic)
        logging.info("%s: %s, %d rejected, trained in %.0f s", system, wer, score.rejected, seconds)
        start_time = time.monotonic()

    skipped = *context.dataset.skipped, *context.alignment.skipped
    results.notes += [f"Skipped {error}" for error in skipped]
    if is_first_fold:
        results.curves = context.trainer.curves
        if config.paper:
            paper_report = reporting.import_paper_report(config.paper)
            results.figures = paper_report.build_figures(context, fold.test)
        for utterance in fold.test[: config.show_crops] if context.crops else ():
            crops = inputs.load_chunk(utterance, context.roi).crops
            results.figures[f"{utterance.name}: {utterance.text}"] = report.plot_filmstrip(crops)
