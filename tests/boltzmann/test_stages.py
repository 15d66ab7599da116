"""The Boltzmann stages, on clustered synthetic frames."""

import jax
import numpy as np
import pytest

from dbm_jax import boltzmann as bm
from dbm_jax.batch import Batch
from dbm_jax.boltzmann.stages import PosteriorMeans, PredictionTraining, Rbm
from dbm_jax.errors import DivergenceError, InputError
from tests.stage_utils import (
    AUDIO,
    KEY,
    PARTIAL_AUDIO,
    VIDEO,
    apply_stage,
    compute_unexplained_variance,
    make_stream,
    train_stage,
)

OPTIONS = {"batch": 32, "learning_rate": 0.03}


@pytest.fixture(scope="module")
def params():
    return jax.jit(lambda: bm.create(KEY, {"v": [9, 8, 7], "a": [3, 5]}, 6, spread=0.5))()._asdict()


@pytest.mark.parametrize("products", ["float32", "bfloat16"])
def test_rbm_trains_on_rows_that_have_every_stream(products):
    stage = Rbm(
        visible=("v", "a"), hidden="h", units=16, gaussian=True, products=products, **OPTIONS
    )
    trained, history = train_stage(stage, Batch((VIDEO, PARTIAL_AUDIO)))
    hidden = np.stack(apply_stage(stage, VIDEO, AUDIO, params=trained))
    reconstruction = bm.conditional(bm.Machine(**trained), "a", {"h": hidden})
    assert compute_unexplained_variance(reconstruction) < 0.3
    assert history[-1]["idle"] < 0.5


def test_rbm_raises_on_divergence():
    stage = Rbm(visible=("v",), hidden="h", units=16, gaussian=True, learning_rate=1e3)
    with pytest.raises(DivergenceError, match="diverged"):
        train_stage(stage, Batch((VIDEO,)), update_count=2)


def test_rbm_rejects_bernoulli_values_outside_unit_interval():
    with pytest.raises(InputError, match=r"'v' must be in \[0, 1\]"):
        train_stage(Rbm(visible=("v",), hidden="h", units=2), Batch((VIDEO,)))


def test_invalid_fields_raise():
    with pytest.raises(InputError, match="products"):
        Rbm(visible=("v",), hidden="h", units=1, products="float8")
    with pytest.raises(InputError, match=r"missing must be .* got 'typo'"):
        PosteriorMeans(visible=("v",), layers=("a",), missing="typo")


def test_prediction_training_infers_the_auxiliary_target(params):
    stage = PredictionTraining(visible=("v", "a"), sweeps=1, **OPTIONS)
    trained, _ = train_stage(stage, Batch((VIDEO, PARTIAL_AUDIO)), start=params)
    inference = PosteriorMeans(visible=("v",), layers=("a",), sweeps=1)
    assert compute_unexplained_variance(apply_stage(inference, VIDEO, params=trained)) < 0.2


def test_gibbs_inference_is_independent_of_padding_and_batch(params):
    stage = PosteriorMeans(visible=("v",), layers=("a", "joint"), missing="gibbs", sweeps=1)
    batched = apply_stage(stage, VIDEO, params=params)
    (single,) = apply_stage(stage, make_stream(VIDEO.values[5:6, :9]), params=params)
    np.testing.assert_allclose(single, batched[5][:9], atol=1e-5)


def test_missing_zero_equals_observing_zeros(params):
    zero_filled = PosteriorMeans(visible=("v",), layers=("joint",), missing="zero")
    fully_observed = PosteriorMeans(visible=("v", "a"), layers=("joint",))
    expected = apply_stage(fully_observed, VIDEO, make_stream(0 * AUDIO.values), params=params)
    np.testing.assert_allclose(apply_stage(zero_filled, VIDEO, params=params), expected, atol=1e-6)
