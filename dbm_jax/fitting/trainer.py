"""Trains a system on a corpus and returns a `Recognizer`, for both `launch` and `train`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from dbm_jax.corpora import Corpus, Utterance, untranscribed
from dbm_jax.errors import InputError
from dbm_jax.evaluation.splits import Fold
from dbm_jax.features.temporal import Resample
from dbm_jax.fitting import calibration, evaluation, grammar_building, lexicon_building
from dbm_jax.fitting.alignment import align
from dbm_jax.fitting.context import TrainingContext, create_context
from dbm_jax.fitting.dataset import compute_fingerprints
from dbm_jax.fitting.held_out import Split, Splitter
from dbm_jax.fitting.system import Recipe, System
from dbm_jax.hmm.demiphones import Pronunciations
from dbm_jax.hmm.grammars import Grammar
from dbm_jax.pipeline import Node
from dbm_jax.recognition import confidence, oov
from dbm_jax.recognition.model import DurationStatistics
from dbm_jax.recognition.recognizer import Recognizer
from dbm_jax.stage import Learner

_SMALL_CORPUS_SECONDS = 240.0
"""With less speech than this, even a learner that is `slow_to_fit` is refitted for every fold."""
_SMALL_CORPUS_FOLD_COUNT, _FOLD_COUNT = 5, 10
_DEV_STRIDE = 8
"""Dev clips that share speakers with the others are sampled down to one clip in this many."""
_SELF_LOOP_BOUNDS = 0.1, 0.95
_MAX_DURATION_RATIO = 3.0
"""A clip is an outlier if its duration, in total and per word, is this many times the median."""
_GRAMMAR_DESCRIPTIONS = {
    "sentences": "the list of {sentences} sentences, so it never outputs another",
    "bigram": "a language model of {words} words",
    "loop": "a loop of {words} words",
    "slots": "slots, with {words} words",
}


def prepare(
    config: ConfigDict, corpus: Corpus, fold: Fold, checkpoints: Path, *, stream: str = ""
) -> TrainingContext:
    """Reads a fold's training clips and any unlabelled clips, and returns the context for `fit`.

    Args:
        config: The settings.
        corpus: The corpus that `fold` divides.
        fold: The training, dev and test utterances. No test clip or copy of one is trained on.
        checkpoints: The directory in which fitted stages are stored and looked up.
        stream: The result of `system.select_stream`. By default any video is read.

    Raises:
        InputError: If the grammar or the dictionary is invalid, or too many clips are unreadable.
    """
    train = fold.train
    if 0 < config.data.limit < len(train):
        indices = np.random.default_rng(config.seed).permutation(len(train))[: config.data.limit]
        train = tuple(train[index] for index in sorted(indices))
    _check_grammar_and_dictionary(config, train, is_phrase_list=corpus.layout == "folders")
    held_out: tuple[Utterance, ...] = ()
    if not config.data.refit:
        train, held_out = _split_permanently(train, fold.dev)
    unlabelled = None
    if config.data.unlabelled:
        unlabelled = _read_unlabelled(config.data.unlabelled, corpus, fold, train, held_out)
        unlabelled = untranscribed.split_long_videos(unlabelled, checkpoints / "pieces")
    return create_context(
        config,
        dataclasses.replace(corpus, utterances=train),
        checkpoint_directory=checkpoints,
        aligner=align,
        unlabelled=unlabelled,
        held_out=held_out,
        stream=stream,
    )


def _check_grammar_and_dictionary(
    config: ConfigDict, utterances: Sequence[Utterance], *, is_phrase_list: bool
) -> None:
    """Raises any `InputError` in the grammar or the dictionary before a clip is read."""
    transcripts = [utterance.words for utterance in utterances]
    vocabulary = sorted(set().union(*transcripts))
    grammar = grammar_building.build_grammar(
        config.grammar, transcripts, is_phrase_list=is_phrase_list
    )
    _get_oov_pronunciations(config, grammar, vocabulary)
    lexicon_building.get_pronunciations(config, vocabulary)


def _read_unlabelled(
    path: str, corpus: Corpus, fold: Fold, train: Sequence[Utterance], held_out: Sequence[Utterance]
) -> Corpus:
    """Reads the clips at `path`, without test, held-out or training clips or unseen speakers."""
    trainable = set(fold.train)
    reserved = [u for u in corpus.utterances if u.split == "test" and u not in trainable]
    unseen = {u.speaker for u in (*fold.test, *held_out)} - {u.speaker for u in train} - {""}
    excluded = {*fold.test, *held_out, *reserved, *train}
    return untranscribed.exclude_utterances(untranscribed.read(path), excluded, unseen)


def fit(context: TrainingContext, system: System, dev: Sequence[Utterance] = ()) -> Recognizer:
    """Trains a system, and tunes, calibrates and assesses it on held-out clips if it needs that.

    Args:
        context: The training clips, from `prepare`.
        system: The system, from `registry.system`.
        dev: The training utterances that the corpus lists for tuning.

    Returns:
        The recognizer. It has an `assessment` if any clips were held out.

    Example:
        >>> context = prepare(config, corpus, splits.listed(corpus), checkpoint_directory)
        >>> recognizer = fit(context, registry.system("dct_lda"))
    """
    config = context.config
    grammar, phrases = _build_grammar(context)
    description = _GRAMMAR_DESCRIPTIONS[grammar.kind].format(
        sentences=len(grammar.finals), words=len(grammar.words)
    )
    logging.info("Training %s. Grammar: %s.", system.name, description)
    oov_pronunciations = _get_oov_pronunciations(config, grammar, context.lexicon.words)
    oov.check_synthesizable(context.lexicon, oov_pronunciations)
    if words := list(oov_pronunciations):
        logging.info("Not recorded, so modelled by phones: %s", evaluation.format_word_list(words))
    if words := sorted(set(context.lexicon.words[1:]) - set(grammar.words)):
        logging.warning(
            "Not in the grammar, so never output: %s", evaluation.format_word_list(words)
        )

    def train_recognizer(recipe: Recipe, subset: TrainingContext) -> Recognizer:
        dataset = subset.dataset
        return Recognizer(
            system=system.name,
            roi=dataset.roi,
            scorer=_ensure_self_loops(subset, recipe(subset)),
            lexicon=subset.lexicon,
            grammar=grammar,
            durations=_compute_duration_statistics(subset),
            calibration=confidence.Calibration(is_calibrated=False),
            synthetic=dataset.synthetic,
            phrases=phrases,
            training_fingerprints=tuple(dataset.fingerprints[clip] for clip in dataset.clips),
            oov_pronunciations=oov_pronunciations,
        )

    def calibrate(final: Recognizer, held_out: Sequence[calibration.HeldOut]) -> Recognizer:
        return calibration.calibrate_recognizer(
            final, context, held_out, rejection_enabled=system.rejection_enabled
        )

    def cross_validate(recipe: Recipe, splits: Sequence[Split]) -> Recognizer:
        held_out, warm_start = [], None
        for split in splits:
            recognizer = train_recognizer(recipe, context.select_clips(split.train))
            held_out += [(recognizer, context.utterances[clip]) for clip in split.validation]
            if _runs_one_fold(context, recognizer):
                warm_start = recognizer.scorer
                break
        final = train_recognizer(recipe, dataclasses.replace(context, warm_start=warm_start))
        return calibrate(final, held_out)

    if not (system.rejection_enabled or grammar.is_open or config.assess):
        return train_recognizer(system, context)
    if not config.data.refit:
        final = train_recognizer(system, context)
        return calibrate(final, [(final, utterance) for utterance in context.dataset.held_out])

    fold_count = _SMALL_CORPUS_FOLD_COUNT if _is_small_corpus(context) else _FOLD_COUNT
    folds = context.splitter.make_folds(context.clips, fold_count)
    dev_splits = _split_dev(context, dev)
    final = cross_validate(system, dev_splits or folds)
    if final.assessment is None or not (dev_splits or _runs_one_fold(context, final)):
        return final  # Every clip that can be held out has been.
    learners = _get_learners(final)
    is_slow = any(learner.slow_to_fit or learner.get_warm_start_learner() for learner in learners)
    if (screening_recipe := system.screening_recipe if is_slow else system.recipe) is None:
        return final
    screened = cross_validate(screening_recipe, folds).assessment
    suspects = dict([*(screened.suspects if screened else ()), *final.assessment.suspects])
    assessment = dataclasses.replace(final.assessment, suspects=list(suspects.items()))
    return dataclasses.replace(final, assessment=assessment)


def _get_learners(recognizer: Recognizer) -> list[Learner]:
    return [node.stage for node in recognizer.scorer.lineage if isinstance(node.stage, Learner)]


def _is_small_corpus(context: TrainingContext) -> bool:
    return context.speech_seconds < _SMALL_CORPUS_SECONDS


def _runs_one_fold(context: TrainingContext, recognizer: Recognizer) -> bool:
    """Returns whether cross-validation of this recognizer's recipe runs its first fold only."""
    return any(
        learner.get_warm_start_learner() or (learner.slow_to_fit and not _is_small_corpus(context))
        for learner in _get_learners(recognizer)
    )


def _split_dev(context: TrainingContext, dev: Sequence[Utterance]) -> list[Split]:
    """Returns the split that holds out the corpus's dev clips, or none if folds should be used.

    Dev speakers who have no other clips are held out whole, so that tuning sees unseen speakers.
    """
    dev_set, utterances = set(dev), context.utterances
    clips = [clip for clip in context.clips.tolist() if utterances[clip] in dev_set]
    train_speakers = {utterances[clip].speaker for clip in np.setdiff1d(context.clips, clips)}
    if any(utterances[clip].speaker in train_speakers for clip in clips):
        count = 0 if _is_small_corpus(context) else len(context.clips) // _DEV_STRIDE
        clips = context.splitter.sample(clips, count)
    split = context.splitter.hold_out(context.clips, clips)
    return [split] if len(split.validation) else []


def _split_permanently(
    utterances: Sequence[Utterance], dev: Sequence[Utterance]
) -> tuple[tuple[Utterance, ...], tuple[Utterance, ...]]:
    """Returns the utterances to train on, and those to hold out: `dev`, or else one fold."""
    splitter = Splitter(utterances, compute_fingerprints(utterances))
    clips, dev_set = np.arange(len(utterances)), set(dev)
    split = splitter.hold_out(clips, [clip for clip, u in enumerate(utterances) if u in dev_set])
    if not len(split.validation):
        split = next(iter(splitter.make_folds(clips, _FOLD_COUNT)), split)
    train, held_out = (tuple(utterances[clip] for clip in side) for side in split)
    return train, held_out


def _ensure_self_loops(context: TrainingContext, scorer: Node) -> Node:
    """Returns `scorer` with self-loop probabilities, estimated from the labels if it has none."""
    if "loops" in scorer.params:
        return scorer
    state_count = context.lexicon.size
    (scores,) = context.run(scorer, [context.utterances[context.clips[0]]])
    if scores.shape[1:] != (state_count,):
        raise InputError(
            f"the recipe's last stage, {type(scorer.stage).__name__}, must give one score for "
            f"each of the lexicon's {state_count} states, got frames of shape {scores.shape[1:]}"
        )
    all_labels = context.collect(context.labels)
    labels = [all_labels[clip] for clip in context.clips]
    repeats = [states[1:][states[1:] == states[:-1]] for states in labels]
    counts, loops = (
        np.bincount(np.concatenate(x), minlength=state_count) for x in (labels, repeats)
    )
    probabilities = np.clip(loops / np.maximum(counts, 1), *_SELF_LOOP_BOUNDS).astype(np.float32)
    return Node(Resample(context.config.features.rate), (scorer,), {"loops": probabilities})


def _get_oov_pronunciations(
    config: ConfigDict, grammar: Grammar, vocabulary: Sequence[str]
) -> Pronunciations:
    """Returns the pronunciations of the grammar's words that are not in `vocabulary`."""
    words = sorted(set(grammar.words).difference(vocabulary))
    return lexicon_building.get_pronunciations(config, words, required=True)


def _build_grammar(context: TrainingContext) -> tuple[Grammar, dict[str, str]]:
    """Returns the grammar and, for a phrase list, the display text of each phrase.

    A phrase list also has the held-out phrases whose words are all in the training clips.
    """
    settings = context.config.grammar
    utterances = [context.utterances[clip] for clip in context.clips]
    grammar = grammar_building.build_grammar(
        settings, [u.words for u in utterances], is_phrase_list=context.dataset.is_phrase_list
    )
    if grammar.kind != "sentences":
        return grammar, {}
    vocabulary = set(grammar.words)
    utterances += [u for u in context.dataset.held_out if vocabulary.issuperset(u.words)]
    transcripts = [utterance.words for utterance in utterances]
    grammar = grammar_building.build_grammar(settings, transcripts, is_phrase_list=True)
    # A training clip's display text takes precedence over a dev clip's.
    utterances.sort(key=lambda u: u.split != "dev")
    return grammar, {u.text: u.display_text or u.text for u in utterances}


def _compute_duration_statistics(context: TrainingContext) -> DurationStatistics:
    """Returns the median and maximum clip duration, and the median silence at each end."""
    silences = []
    for labels in context.collect(context.labels):
        if len(speech := np.flatnonzero(labels >= context.lexicon.silence_state_count)):
            silences.append((speech[0], len(labels) - 1 - speech[-1]))
    leading, trailing = (np.median(silences, axis=0) / context.config.features.rate).tolist()
    seconds = context.dataset.seconds[context.clips]
    word_counts = [len(context.utterances[clip].words) for clip in context.clips]
    max_seconds = _compute_max_duration(seconds, word_counts)
    return DurationStatistics(float(np.median(seconds)), max_seconds, leading, trailing)


def _compute_max_duration(seconds: np.ndarray, word_counts: Sequence[int]) -> float:
    """Returns the maximum of `seconds` without outliers, such as a camera left recording."""
    per_word = seconds / word_counts
    ratios = np.minimum(seconds / np.median(seconds), per_word / np.median(per_word))
    return float(seconds[ratios < _MAX_DURATION_RATIO].max())
