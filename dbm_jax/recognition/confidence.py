"""Confidence estimation: features of a decoded path, their calibration, and the rejection rule."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dbm_jax.errors import InputError
from dbm_jax.hmm.hypotheses import Hypothesis, Word
from dbm_jax.recognition.rejection import RejectionReason, VideoStatistics

MIN_ALIGNMENT_CONFIDENCE = 0.1
"""The confidence below which a forced alignment is rejected."""

_SCORE_GAP_TOLERANCE = 0.1
"""How far the score gap of a correct transcript may exceed that of the best hypothesis."""
_SEGMENT_COUNT = 3
"""The number of segments of a path over which `min_state_margin` is the minimum."""
_MIN_BRIGHTNESS = 25.0
"""The mean grey level below which any rejection is reported as `TOO_DARK`."""
_MAX_MISSING_FRACTION = 0.25
"""The maximum fraction of speech frames with no face, or with an occluded mouth."""
_SPEECH_MARGIN_SECONDS = 0.2
"""Frames this close to the words count as speech, since a missing frame may have held speech."""
_MIN_UNAMBIGUOUS_POSTERIOR = 0.8
_MAX_STRICTNESS = 0.99


class ConfidenceFeatures(NamedTuple):
    """The features of a decoded path, or the logistic regression weights of those features.

    Scores are normalised by the score range: the difference between a frame's maximum and median
    state score, averaged over the speech frames. That makes them nearly independent of the type of
    emission model, the illumination and the recording session.

    Attributes:
        score_gap: How far the path's state scores are below each frame's maximum.
        state_margin: The margin of the states of the path's words over the best of all other
            states. Each state counts once, with the highest weight in the middle, since the ends
            of a phrase depend on its context.
        min_state_margin: The same margin, in the worst third of those states.
        unlisted_margin: The path's margin over the best unlisted sentence of known words. An
            out-of-grammar phrase matches some such sentence better, and a listed one rarely does.
        runner_up_margin: The path's margin over the second hypothesis.
        duration_deviation: The absolute log-ratio of the words' duration to its expected value
            under the states' self-loop probabilities.
        log_score_range: The log of the score range, which is low for an unseen speaker.
    """

    score_gap: float = 0.0
    state_margin: float = 0.0
    min_state_margin: float = 0.0
    unlisted_margin: float = 0.0
    runner_up_margin: float = 0.0
    duration_deviation: float = 0.0
    log_score_range: float = 0.0


class DecodeResult(NamedTuple):
    """The inputs of confidence estimation and rejection for one utterance.

    Attributes:
        hypotheses: The n-best list, which is empty if the clip is too short for any sentence.
        features: The confidence features of the best hypothesis.
        video_statistics: Statistics of the crops, or None if the model has a non-video input.
    """

    hypotheses: Sequence[Hypothesis]
    features: ConfidenceFeatures
    video_statistics: VideoStatistics | None

    @property
    def text(self) -> str:
        """The text of the best hypothesis, or "" if there is none."""
        return self.hypotheses[0].text if self.hypotheses else ""


def compute_confidence_features(
    scores: np.ndarray,
    rate: float,
    hypotheses: Sequence[Hypothesis],
    self_loop_probabilities: np.ndarray,
    *,
    unlisted_margin: float = 0.0,
) -> ConfidenceFeatures:
    """Computes the confidence features of `hypotheses[0]`.

    Args:
        scores: State scores, `[T, S]`.
        rate: The frame rate of `scores`.
        hypotheses: A non-empty n-best list.
        self_loop_probabilities: The self-loop probability of each state, `[S]`.
        unlisted_margin: The best path's score minus that of the best unlisted sentence.
    """
    path, runner_up = hypotheses[0], hypotheses[:2][-1]
    speech_frames = np.concatenate(
        [np.arange(round(start * rate), round(end * rate)) for _, start, end in path.words]
    )
    max_scores = scores.max(axis=1)
    gaps = max_scores - scores[np.arange(len(scores)), path.states]
    speech_scores = scores[speech_frames]
    score_range = np.mean(max_scores[speech_frames] - np.median(speech_scores, axis=1)) + 1e-6
    normalizer = score_range * len(speech_frames)

    states = path.states[speech_frames]
    is_entered = np.diff(states, prepend=-1) != 0
    visit_indices = np.cumsum(is_entered) - 1
    competitor_scores = np.delete(speech_scores, states, axis=1).max(axis=1)
    frame_margins = scores[speech_frames, states] - competitor_scores
    margins = np.bincount(visit_indices, frame_margins) / np.bincount(visit_indices) / score_range
    sine_window = np.sin(np.pi * (np.arange(len(margins)) + 0.5) / len(margins))
    segments = np.array_split(margins, min(_SEGMENT_COUNT, len(margins)))
    expected_frame_count = np.sum(1 / (1 - self_loop_probabilities[states[is_entered]]))
    return ConfidenceFeatures(
        score_gap=float(gaps.sum() / normalizer),
        state_margin=float(np.average(margins, weights=sine_window)),
        min_state_margin=float(min(map(np.mean, segments))),
        unlisted_margin=float(unlisted_margin / normalizer),
        runner_up_margin=float((path.score - runner_up.score) / normalizer),
        duration_deviation=float(abs(np.log(len(speech_frames) / expected_frame_count))),
        log_score_range=float(np.log(score_range)),
    )


def compute_alignment_confidence(forced_gap: float, decoded_gap: float) -> float:
    """Computes how well a transcript matches a clip, in [0, 1]. It needs no calibration.

        confidence = max(1 - forced_gap, 0) * 0.1 ** ((forced_gap - min_gap) / (min_gap + 0.1))

    `min_gap` is the smaller of the two arguments. So a model that fits the clip poorly, and is
    unreliable there, tolerates a larger excess over the gap of its own best hypothesis.

    Args:
        forced_gap: The `score_gap` of the forced alignment.
        decoded_gap: The `score_gap` of the best path through the grammar, or infinity if none.
    """
    min_gap = min(forced_gap, decoded_gap)
    excess = (forced_gap - min_gap) / (min_gap + _SCORE_GAP_TOLERANCE)
    return max(1 - forced_gap, 0.0) * MIN_ALIGNMENT_CONFIDENCE**excess


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Maps a `DecodeResult` to probabilities and a rejection decision.

        confidence = P(in grammar) * softmax(path scores / temperature)
        P(in grammar) = sigmoid(weights . features + bias + open_grammar_bias + prior_log_odds)

    With the default values, nothing is rejected.

    Attributes:
        temperature: Divides path scores, which are overconfident since they treat frames as
            independent.
        weights: The logistic regression weight of each confidence feature.
        bias: The logistic regression bias. If None, the model has no rejection classifier, and
            always answers unless a caller passes a strictness.
        open_grammar_bias: Extra log-odds for a grammar that is not a phrase list, whose hypotheses
            are rarely entirely wrong and are costly to reject.
        min_motion: The minimum `VideoStatistics.motion` of speech.
        min_detail: The minimum `VideoStatistics.detail` of a frame with a visible mouth.
        reject_ambiguous: Whether a close runner-up is a reason to reject. That suits a phrase
            list. With an open grammar, an ambiguous hypothesis still has mostly correct words.
        prior_log_odds: The prior log-odds that an utterance is in the grammar. They affect the
            confidence, but not the rejection decision.
        strictness: The default acceptance threshold on the probability, under a uniform prior.
        is_calibrated: Whether these values were estimated on held-out utterances. If not, they
            still decide rejection, but every confidence is 0.
    """

    temperature: float = 30.0
    weights: ConfidenceFeatures = dataclasses.field(default_factory=ConfidenceFeatures)
    bias: float | None = None
    open_grammar_bias: float = 0.0
    min_motion: float = 1e-3
    min_detail: float = 0.0
    reject_ambiguous: bool = False
    prior_log_odds: float = 0.0
    strictness: float = 0.5
    is_calibrated: bool = True

    def compute_confidences(self, result: DecodeResult) -> list[float]:
        """Returns the probability that each hypothesis of `result` is correct."""
        if not self.is_calibrated:
            return [0.0] * len(result.hypotheses)
        in_grammar = self.compute_in_grammar_probability(result, self.prior_log_odds)
        return (in_grammar * self.compute_posteriors(result)).tolist()

    def compute_in_grammar_probability(
        self, result: DecodeResult, prior_log_odds: float = 0.0
    ) -> float:
        """Returns the probability that the utterance is a sentence of the model's grammar."""
        if self.bias is None:
            return 1.0
        logit = np.dot(self.weights, result.features) + self.bias + self.open_grammar_bias
        return float(np.exp(-np.logaddexp(0, -(logit + prior_log_odds))))

    def compute_posteriors(self, result: DecodeResult) -> np.ndarray:
        """Returns the probability of each hypothesis, given that one of them is correct."""
        scores = np.array([hypothesis.score for hypothesis in result.hypotheses])
        odds = np.exp((scores - scores[0]) / self.temperature)
        return odds / odds.sum()

    def resolve_strictness(self, strictness: float | None) -> float:
        """Returns `strictness`, or the model's default if it is None. 0 disables rejection."""
        if strictness is None:
            return 0.0 if self.bias is None else self.strictness
        if not 0 <= strictness <= 1:
            raise InputError(f"strictness must be in [0, 1], got {strictness}")
        return strictness

    def get_rejection_reason(
        self, result: DecodeResult, fps: float, strictness: float | None = None
    ) -> RejectionReason | None:
        """Returns the reason to reject the best hypothesis, or None to accept it.

        Args:
            result: The decoded utterance.
            fps: The frame rate of its crops.
            strictness: The acceptance threshold, as in `resolve_strictness`.
        """
        strictness = self.resolve_strictness(strictness)
        if not result.hypotheses:
            return RejectionReason.TOO_SHORT
        if not strictness:
            return None
        reason = self._check_confidence(result, min(strictness, _MAX_STRICTNESS))
        if (statistics := result.video_statistics) is None:
            return reason
        reason = self._check_video(statistics, result.hypotheses[0].words, fps) or reason
        is_dark = statistics.brightness < _MIN_BRIGHTNESS
        return RejectionReason.TOO_DARK if reason and is_dark else reason

    def _check_video(
        self, statistics: VideoStatistics, words: Sequence[Word], fps: float
    ) -> RejectionReason | None:
        start, end = words[0].start - _SPEECH_MARGIN_SECONDS, words[-1].end + _SPEECH_MARGIN_SECONDS
        speech_frames = slice(max(int(start * fps), 0), int(end * fps) + 1)
        if np.mean(~statistics.face_detected[speech_frames]) > _MAX_MISSING_FRACTION:
            return RejectionReason.NO_FACE
        if np.mean(statistics.detail[speech_frames] < self.min_detail) > _MAX_MISSING_FRACTION:
            return RejectionReason.MOUTH_OCCLUDED
        return RejectionReason.NO_MOTION if statistics.motion < self.min_motion else None

    def _check_confidence(self, result: DecodeResult, threshold: float) -> RejectionReason | None:
        in_grammar = self.compute_in_grammar_probability(result)
        posterior = self.compute_posteriors(result)[0] if self.reject_ambiguous else 1.0
        if in_grammar * posterior >= threshold:
            return None
        is_ambiguous = posterior < _MIN_UNAMBIGUOUS_POSTERIOR and in_grammar > threshold / 2
        return RejectionReason.AMBIGUOUS if is_ambiguous else RejectionReason.OUT_OF_GRAMMAR
