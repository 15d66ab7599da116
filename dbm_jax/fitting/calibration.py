"""Tunes, calibrates and assesses a trained recognizer on held-out clips.

`calibrate_recognizer` sets the grammar's weights, the rejection model and the posterior
temperature, in that order, and then summarises the result in an `Assessment`.
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
from absl import logging
from scipy import optimize, special

from dbm_jax.corpora import Utterance
from dbm_jax.engine import executor
from dbm_jax.errors import InputError
from dbm_jax.evaluation import scoring
from dbm_jax.fitting import calibration_examples, grammar_building
from dbm_jax.fitting.calibration_examples import CalibrationExample, ExampleType, Trial
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.fitting.held_out import sample_indices
from dbm_jax.pipeline import Node
from dbm_jax.recognition import inputs
from dbm_jax.recognition.assessment import Assessment
from dbm_jax.recognition.confidence import Calibration, ConfidenceFeatures
from dbm_jax.recognition.recognizer import Recognizer
from dbm_jax.recognition.rejection import RejectionReason, VideoStatistics, compute_peak_activity

type HeldOut = tuple[Recognizer, Utterance]
"""An utterance, with a recognizer that was not trained on it."""

_MAX_TUNING_CLIPS, _MAX_AUGMENTED_CLIPS = 200, 100

PRIOR_CALIBRATION = Calibration(
    temperature=12.0,
    weights=ConfidenceFeatures(
        score_gap=-3,
        state_margin=15,
        unlisted_margin=2,
        runner_up_margin=3,
        duration_deviation=-1.5,
    ),
    bias=0.8,
    prior_log_odds=2.2,  # Nine utterances in ten are in the grammar.
)
"""The prior mean of the calibration. It suits most users, and is kept if no clip is held out."""

_SCORE_RANGE_PRIOR_WEIGHT = 4.0
"""The prior mean for `log_score_range`, which is informative only relative to other clips'."""
_WEIGHT_PRIOR_STDS = ConfidenceFeatures(
    score_gap=0.5,
    state_margin=1.5,
    min_state_margin=0.5,
    unlisted_margin=4.0,
    runner_up_margin=1.0,
    duration_deviation=0.5,
    log_score_range=0.5,
)
_BIAS_PRIOR_STD = 3.0
"""The prior standard deviation of the log-odds of the mean positive example."""
_TYPE_WEIGHTS = dict.fromkeys(ExampleType, 1.0) | {ExampleType.EXTERNAL: 0.5}
"""The total weight of each type of example, relative to that of the original clips."""
_MAX_EXAMPLE_WEIGHT = 2
_OPEN_GRAMMAR_BIAS = 4.0
_TEMPERATURES = np.geomspace(0.5, 500, 43).tolist()
_THRESHOLD_PERCENTILE, _THRESHOLD_FRACTION = 10, 0.3
"""A motion or detail threshold is this fraction of this percentile of the training clips."""

_MISLABELLED_CONFIDENCE = 0.9
"""A clip that is recognised as another text with this confidence is probably mislabelled."""
_VIDEO_DEFECTS = {
    RejectionReason.NO_MOTION: "hardly moves",
    RejectionReason.MOUTH_OCCLUDED: "hides the mouth",
}


def calibrate_recognizer(
    recognizer: Recognizer,
    context: TrainingContext,
    held_out: Sequence[HeldOut],
    *,
    rejection_enabled: bool,
) -> Recognizer:
    """Tunes and calibrates a recognizer on a sample of held-out clips, and assesses it on all.

    Args:
        recognizer: The final model.
        context: The context in which it was trained.
        held_out: The clips, each with the model of a fold that excluded it.
        rejection_enabled: Whether to fit the model that rejects out-of-grammar input.

    Returns:
        A copy of `recognizer`. If no held-out clip is usable, it is marked as not calibrated.
    """
    held_out = [(model, u) for model, u in held_out if _is_single_utterance(recognizer, u)]
    calibration = _initialize_calibration(recognizer, context, rejection_enabled=rejection_enabled)
    if not held_out:
        logging.warning(
            "No clip could be held out, so the model's accuracy is unknown and its confidence is "
            "always 0. Record each phrase more than once."
        )
        calibration = dataclasses.replace(calibration, is_calibrated=False)
        return dataclasses.replace(recognizer, calibration=calibration)

    load_clip = functools.partial(inputs.load_utterance, recognizer.scorer, recognizer.roi)
    sample = sample_indices([u for _, u in held_out], _MAX_TUNING_CLIPS)
    tuning_set = [held_out[index] for index in sample]
    if recognizer.grammar.is_open:
        grammar = grammar_building.tune_grammar(
            recognizer.grammar,
            recognizer.search.lexicon,
            recognizer.search.self_loop_probabilities,
            [executor.run_clip(model.search.scorer, load_clip(u)) for model, u in tuning_set],
            [u.text for _, u in tuning_set],
        )
        recognizer = dataclasses.replace(recognizer, grammar=grammar)
    models = {id(model): model for model, _ in held_out}
    models = {key: dataclasses.replace(m, grammar=recognizer.grammar) for key, m in models.items()}

    def create_trial(model: Recognizer, utterance: Utterance) -> Trial:
        return Trial(models[id(model)], functools.partial(load_clip, utterance), utterance.text)

    trials = [create_trial(*pair) for pair in tuning_set]
    examples = calibration_examples.decode_originals(trials)
    if rejection_enabled:
        indices = sample_indices([u for _, u in tuning_set], _MAX_AUGMENTED_CLIPS)
        subset = [trials[index] for index in indices]
        examples += calibration_examples.make_perturbed_examples(subset, context.config.seed)
        if inputs.is_video_only(recognizer.scorer):
            zoom = context.config.roi.width / recognizer.roi.width
            non_speech = _load_non_speech(context)
            examples += calibration_examples.make_external_negatives(recognizer, non_speech, zoom)
        calibration = fit_rejection(calibration, examples)
    recognizer = dataclasses.replace(recognizer, calibration=fit_temperature(calibration, examples))

    # A trial keeps its score table, so those outside the sample are created one at a time.
    others = [held_out[index] for index in np.setdiff1d(np.arange(len(held_out)), sample)]
    examples[:0] = calibration_examples.decode_originals(create_trial(*pair) for pair in others)
    names = [utterance.name for _, utterance in (*others, *tuning_set)]
    assessment = assess_recognizer(recognizer, names, examples)
    return dataclasses.replace(recognizer, assessment=assessment)


def fit_temperature(
    calibration: Calibration, examples: Sequence[CalibrationExample]
) -> Calibration:
    """Returns `calibration` with the temperature that best calibrates the top posterior.

    The loss is the cross-entropy against correctness, with Platt's (1999) smoothed targets, since
    a few clips cannot justify certainty.
    """
    positives = [e for e in examples if e.reference and e.result.hypotheses]
    correct = np.array([e.result.text == e.reference for e in positives], bool)
    targets = np.where(correct, 1 - 1 / (correct.sum() + 2), 1 / ((~correct).sum() + 2))

    def compute_loss(candidate: Calibration) -> float:
        top_posteriors = [candidate.compute_posteriors(e.result)[0] for e in positives]
        clipped = np.clip(top_posteriors, 1e-3, 1 - 1e-3)
        return -np.sum(targets * np.log(clipped) + (1 - targets) * np.log1p(-clipped))

    candidates = (dataclasses.replace(calibration, temperature=t) for t in _TEMPERATURES)
    return min(candidates, key=compute_loss)


def fit_rejection(calibration: Calibration, examples: Sequence[CalibrationExample]) -> Calibration:
    """Returns `calibration` with the weights and bias that predict in-grammar speech.

    They are the MAP estimate of a logistic regression on the confidence features, with a Gaussian
    prior centred on `PRIOR_CALIBRATION`.
    """
    examples = [e for e in examples if e.result.hypotheses]
    if calibration.reject_ambiguous:  # A misrecognised clip is no example of a correct hypothesis.
        examples = [e for e in examples if e.reference in ("", e.result.text)]
    counts, prior = collections.Counter(e.type for e in examples), PRIOR_CALIBRATION
    if not (original_count := counts[ExampleType.ORIGINAL]):
        return dataclasses.replace(calibration, weights=prior.weights, bias=prior.bias)
    features = np.array([e.result.features for e in examples])
    signs = np.array([1 if e.reference else -1 for e in examples])
    balanced = [_TYPE_WEIGHTS[e.type] * original_count / counts[e.type] for e in examples]
    example_weights = np.minimum(balanced, _MAX_EXAMPLE_WEIGHT)

    positive_mean = features[signs > 0].mean(axis=0)
    design = np.column_stack([features - positive_mean, np.ones(len(features))])
    prior_mean = np.array([*prior.weights, prior.bias + np.dot(prior.weights, positive_mean)])
    prior_mean[ConfidenceFeatures._fields.index("log_score_range")] = _SCORE_RANGE_PRIOR_WEIGHT
    prior_std = np.array([*_WEIGHT_PRIOR_STDS, _BIAS_PRIOR_STD])

    def compute_loss(z_scores: np.ndarray) -> float:
        logits = design @ (prior_mean + prior_std * z_scores)
        return -example_weights @ special.log_expit(signs * logits) + z_scores @ z_scores / 2

    z_scores = optimize.minimize(compute_loss, np.zeros(len(prior_mean))).x
    *weights, bias = (prior_mean + prior_std * z_scores).tolist()
    return dataclasses.replace(
        calibration,
        weights=ConfidenceFeatures(*weights),
        bias=float(bias - np.dot(weights, positive_mean)),
        open_grammar_bias=0.0 if calibration.reject_ambiguous else _OPEN_GRAMMAR_BIAS,
    )


def assess_recognizer(
    recognizer: Recognizer, names: Sequence[str], examples: Sequence[CalibrationExample]
) -> Assessment:
    """Returns a recognizer's accuracy, rejection rates, confusable pairs and suspect recordings.

    Args:
        recognizer: The calibrated model.
        names: The names of the held-out clips.
        examples: One `ExampleType.ORIGINAL` for each of `names`, followed by any others.
    """

    def get_rejection_reason(example: CalibrationExample) -> RejectionReason | None:
        return recognizer.calibration.get_rejection_reason(example.result, recognizer.roi.fps)

    def compute_rejection_rate(*types: ExampleType) -> float | None:
        selected = [example for example in examples if example.type in types]
        rejected = [bool(get_rejection_reason(e)) or not e.result.text for e in selected]
        return 100 * sum(rejected) / len(rejected) if rejected else None

    originals, predictions, suspects = examples[: len(names)], [], []
    for name, example in zip(names, originals, strict=True):
        reason, text = get_rejection_reason(example), example.result.text
        nbest = tuple(hypothesis.text for hypothesis in example.result.hypotheses)
        predictions.append(scoring.Prediction("" if reason else text, nbest, reason or ""))
        if reason in _VIDEO_DEFECTS:
            suspects.append((name, _VIDEO_DEFECTS[reason]))
        elif _is_mislabelled(recognizer, example):
            suspects.append((name, f'reads as "{recognizer.get_display_text(text)}"'))
    return Assessment(
        score=scoring.score([example.reference for example in originals], predictions),
        confusable_pairs=_find_confusable_pairs(recognizer, originals),
        suspects=suspects,
        rejected=sum(not prediction.text for prediction in predictions),
        unlisted_rejected=compute_rejection_rate(ExampleType.UNLISTED),
        negatives_rejected=compute_rejection_rate(ExampleType.CORRUPTED, ExampleType.EXTERNAL),
    )


def _initialize_calibration(
    recognizer: Recognizer, context: TrainingContext, *, rejection_enabled: bool
) -> Calibration:
    """Returns the prior calibration, with thresholds from a sample of the training clips."""
    source, roi = inputs.get_primary_source(recognizer.scorer), recognizer.roi
    has_detail = rejection_enabled and inputs.is_video_only(recognizer.scorer)
    motion, detail = [], []
    for index in context.splitter.sample(context.clips.tolist(), _MAX_TUNING_CLIPS):
        clip = inputs.load_utterance(Node(source), roi, context.utterances[index])
        motion.append(compute_peak_activity(clip, source))
        if has_detail:
            detail += list(VideoStatistics.from_clip(clip, roi.fps).detail)

    def compute_threshold(values: list[float]) -> float:
        return float(_THRESHOLD_FRACTION * np.percentile(values, _THRESHOLD_PERCENTILE))

    min_motion = max(compute_threshold(motion), Calibration().min_motion)
    if not rejection_enabled:
        return Calibration(min_motion=min_motion)
    return dataclasses.replace(
        PRIOR_CALIBRATION,
        min_motion=min_motion,
        min_detail=compute_threshold(detail) if has_detail else 0.0,
        reject_ambiguous=recognizer.grammar.kind == "sentences",
        strictness=context.config.strictness,
    )


def _load_non_speech(context: TrainingContext) -> list[np.ndarray]:
    """Returns the crops of each readable video in which the user does not speak."""
    crops = []
    for video in context.dataset.non_speech_videos:
        try:
            crops.append(inputs.load_chunk(inputs.make_utterance(video), context.roi).crops)
        except InputError as error:
            logging.warning("Skipped %s", error)
    return crops


def _is_single_utterance(recognizer: Recognizer, utterance: Utterance) -> bool:
    """Returns whether a clip is readable, and short enough to be decoded without endpointing."""
    try:
        clip = inputs.load_utterance(recognizer.scorer, recognizer.roi, utterance)
    except InputError as error:
        logging.warning("Not used for tuning: %s", error)
        return False
    frame_count = inputs.count_frames(recognizer.scorer, clip, recognizer.roi.fps)
    return frame_count <= recognizer.durations.max_utterance_seconds * recognizer.roi.fps


def _is_mislabelled(recognizer: Recognizer, example: CalibrationExample) -> bool:
    """Returns whether a clip is confidently recognised as something other than its transcript.

    With an open grammar one wrong word is no evidence, so most of the words must differ.
    """
    result, calibration = example.result, recognizer.calibration
    if not result.hypotheses or result.text == example.reference:
        return False
    in_grammar = calibration.compute_in_grammar_probability(result)
    if recognizer.grammar.kind == "sentences":
        return in_grammar * calibration.compute_posteriors(result)[0] > _MISLABELLED_CONFIDENCE
    mostly_wrong = scoring.score([example.reference], [result.text]).wer > 50
    return mostly_wrong and in_grammar > _MISLABELLED_CONFIDENCE


def _find_confusable_pairs(
    recognizer: Recognizer, examples: Sequence[CalibrationExample]
) -> list[tuple[str, str]]:
    """Returns the unordered pairs of phrases or words that were confused, most frequent first."""
    references, hypotheses = [e.reference for e in examples], [e.result.text for e in examples]
    confusions: Mapping[tuple[str, str], int] = (
        collections.Counter(zip(references, hypotheses, strict=True))
        if recognizer.grammar.kind == "sentences"
        else scoring.score(references, hypotheses).confusions
    )
    pairs: collections.Counter[tuple[str, str]] = collections.Counter()
    for (reference, hypothesis), count in confusions.items():
        if reference and hypothesis and reference != hypothesis:
            first, second = map(recognizer.get_display_text, sorted([reference, hypothesis]))
            pairs[first, second] += count
    return [pair for pair, _ in pairs.most_common()]
