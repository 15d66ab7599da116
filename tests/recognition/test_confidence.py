"""Confidence features, calibration and the rejection rule, on hand-computed examples."""

import dataclasses
import math

import numpy as np
import pytest

from dbm_jax import InputError
from dbm_jax.hmm.hypotheses import Hypothesis, Word
from dbm_jax.recognition import confidence
from dbm_jax.recognition.confidence import Calibration, ConfidenceFeatures, DecodeResult
from dbm_jax.recognition.rejection import RejectionReason, VideoStatistics

FPS = 25
CALIBRATION = Calibration(temperature=1.0, bias=np.log(4), reject_ambiguous=True)


def make_hypothesis(word, score, states=None):
    return Hypothesis((Word(word, 0, 1),), score, (True,), states)


def make_result(margin):
    statistics = VideoStatistics(1.0, 100.0, np.ones(FPS), np.ones(FPS, bool))
    hypotheses = [make_hypothesis("a", margin), make_hypothesis("b", 0)]
    return DecodeResult(hypotheses, ConfidenceFeatures(), statistics)


def test_confidence_features_match_hand_computed_values():
    scores = np.array([[2.0, 0, 0], [0, 1, 3]])  # The score range is 2 in both frames.
    hypotheses = [make_hypothesis("a", 3.0, np.array([0, 1])), make_hypothesis("b", 2.0)]
    actual = confidence.compute_confidence_features(
        scores, 2, hypotheses, np.full(3, 0.75), unlisted_margin=3.0
    )
    expected = ConfidenceFeatures(0.5, 0.0, -1.0, 0.75, 0.25, math.log(4), math.log(2))
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("forced_gap", "decoded_gap", "expected"),
    [(0, 0, 1), (0.2, math.inf, 0.8), (0.2, 0.5, 0.8), (0.3, 0.1, 0.07), (1.5, 1.5, 0)],
)
def test_alignment_confidence_falls_with_the_score_gap(forced_gap, decoded_gap, expected):
    actual = confidence.compute_alignment_confidence(forced_gap, decoded_gap)
    assert actual == pytest.approx(expected)


def test_confidence_is_the_in_grammar_probability_times_the_posterior():
    assert CALIBRATION.compute_confidences(make_result(np.log(3))) == pytest.approx([0.6, 0.2])


@pytest.mark.parametrize("strictness", [0, 0.5, 0.79, 0.81, 1])
def test_strictness_is_a_threshold_on_the_probability(strictness):
    expected = RejectionReason.OUT_OF_GRAMMAR if strictness > 0.8 else None
    assert CALIBRATION.get_rejection_reason(make_result(20), FPS, strictness) == expected


def test_close_runner_up_is_rejected_only_with_reject_ambiguous():
    assert CALIBRATION.get_rejection_reason(make_result(0.1), FPS) == RejectionReason.AMBIGUOUS
    lenient = dataclasses.replace(CALIBRATION, reject_ambiguous=False)
    assert lenient.get_rejection_reason(make_result(0.1), FPS) is None


def test_strictness_out_of_range_raises():
    with pytest.raises(InputError, match=r"strictness must be in \[0, 1\], got 2"):
        CALIBRATION.get_rejection_reason(make_result(1), FPS, 2)
