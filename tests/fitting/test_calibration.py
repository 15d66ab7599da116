"""The rejection model and the posterior temperature, fitted on constructed examples."""

import dataclasses
import types

import numpy as np
import pytest
from scipy import special

from dbm_jax.fitting import calibration
from dbm_jax.fitting.calibration import PRIOR_CALIBRATION
from dbm_jax.fitting.calibration_examples import CalibrationExample, ExampleType
from dbm_jax.recognition.confidence import ConfidenceFeatures, DecodeResult


def make_result(margin=1.0, **features):
    """Returns a result in which "yes" outscores "no" by `margin`."""
    hypotheses = [
        types.SimpleNamespace(text="yes", score=margin),
        types.SimpleNamespace(text="no", score=0.0),
    ]
    return DecodeResult(hypotheses, ConfidenceFeatures(**features), None)


@pytest.mark.parametrize("temperature", [2.0, 40.0])
def test_fit_temperature_recovers_the_generating_temperature(temperature):
    rng = np.random.default_rng(0)
    margins = rng.uniform(0, 3 * temperature, 300)
    is_correct = rng.random(300) < special.expit(margins / temperature)
    examples = [
        CalibrationExample(ExampleType.ORIGINAL, make_result(margin), "yes" if correct else "no")
        for margin, correct in zip(margins, is_correct, strict=True)
    ]
    fitted = calibration.fit_temperature(PRIOR_CALIBRATION, examples)
    assert fitted.temperature == pytest.approx(temperature, rel=0.3)


def test_fit_rejection_separates_examples_that_the_prior_accepts():
    positive, negative = make_result(unlisted_margin=2.0), make_result(unlisted_margin=1.0)
    assert PRIOR_CALIBRATION.compute_in_grammar_probability(negative) > 0.9
    examples = [
        CalibrationExample(ExampleType.ORIGINAL, positive, "yes"),
        CalibrationExample(ExampleType.UNLISTED, negative),
    ]
    prior = dataclasses.replace(PRIOR_CALIBRATION, reject_ambiguous=True)
    fitted = calibration.fit_rejection(prior, examples * 50)
    assert fitted.compute_in_grammar_probability(positive) > 0.9
    assert fitted.compute_in_grammar_probability(negative) < 0.1


def test_fit_rejection_keeps_the_prior_without_positives():
    examples = [CalibrationExample(ExampleType.EXTERNAL, make_result())]
    assert calibration.fit_rejection(PRIOR_CALIBRATION, examples) == PRIOR_CALIBRATION
