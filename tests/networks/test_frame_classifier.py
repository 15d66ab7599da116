"""The subclasses of `FrameClassifier`, on clustered synthetic frames."""

import jax
import numpy as np
import pytest

from dbm_jax import boltzmann as bm
from dbm_jax.batch import Batch
from dbm_jax.boltzmann.stages import PosteriorMeans
from dbm_jax.networks.bottleneck import Bottleneck, DenoisingAutoencoder
from dbm_jax.networks.frame_classifier import StateScores
from dbm_jax.networks.mean_field_network import MeanFieldNetwork, augment_windows
from dbm_jax.networks.unrolled import Unrolled, get_extra_layers, unroll
from tests.stage_utils import (
    KEY,
    LABELS,
    PARTIAL_AUDIO,
    VIDEO,
    apply_stage,
    make_stream,
    train_stage,
)

OPTIONS = {"batch": 32, "learning_rate": 0.03}
CLASSIFIER_OPTIONS = {"class_count": 4, "dropout": 0.1, **OPTIONS}


@pytest.fixture(scope="module")
def machine():
    return jax.jit(lambda: bm.create(KEY, {"v": [9, 8, 7], "a": [3, 5]}, 6, spread=0.5))()


def test_unrolled_network_starts_at_the_posterior_and_trains(machine):
    extra_layers, start = get_extra_layers(machine, "v"), unroll(machine)._asdict()
    assert extra_layers == ("joint", "v_2", "a")
    inference = PosteriorMeans(visible=("v",), layers=extra_layers, sweeps=50)
    marginals = make_stream(apply_stage(inference, VIDEO, params=machine._asdict()))
    stage = Unrolled(input_layer="v", extra_layers=extra_layers, **CLASSIFIER_OPTIONS)
    logits = np.stack(apply_stage(stage, VIDEO, marginals, params=start))
    np.testing.assert_allclose(jax.nn.sigmoid(logits), marginals.values[..., :6], atol=1e-4)

    batch = Batch((VIDEO, marginals, PARTIAL_AUDIO), LABELS)
    params, history = train_stage(stage, batch, start=start)
    assert history[-1]["accuracy"] > 0.95
    assert history[-1]["squared_error"] < history[0]["squared_error"] / 2
    jax.tree.map(np.testing.assert_array_equal, params["offsets"], start["offsets"])


@pytest.mark.parametrize("products", ["float32", "bfloat16"])
def test_mean_field_network_gives_scaled_likelihoods(products, machine):
    stage = MeanFieldNetwork(input_layer="v", window=3, products=products, **CLASSIFIER_OPTIONS)
    params, _ = train_stage(stage, Batch((VIDEO, PARTIAL_AUDIO), LABELS), start=machine._asdict())
    logits = make_stream(apply_stage(stage, VIDEO, params=params))
    scores = np.stack(apply_stage(StateScores(), logits, params=params["classifier"]))
    assert (scores.argmax(-1) == LABELS.values).mean() > 0.95
    priors = params["classifier"]["counts"] / params["classifier"]["counts"].sum()
    np.testing.assert_allclose(np.exp(scores) @ priors, 1, atol=1e-4)


def test_augment_windows_rescales_time_about_the_central_frame():
    ramps = np.broadcast_to(np.float32(np.arange(-2, 3))[:, None], (500, 5, 1))
    np.testing.assert_allclose(augment_windows(KEY, ramps, 0.0), ramps)
    slopes = np.diff(np.asarray(augment_windows(KEY, ramps, 1.0))[..., 0])
    np.testing.assert_allclose(slopes[:, 2], slopes[:, 1], atol=1e-5)
    assert 0.15 < slopes[:, 2].std() < 0.3


def test_bottleneck_fine_tunes_a_pretrained_autoencoder():
    autoencoder = DenoisingAutoencoder(units=8, gaussian=True, **OPTIONS)
    encoder, history = train_stage(autoencoder, Batch((VIDEO,)))
    assert history[-1]["reconstruction_error"] < history[0]["reconstruction_error"] / 2
    stage = Bottleneck(units=2, top=8, **CLASSIFIER_OPTIONS)
    params, history = train_stage(
        stage, Batch((VIDEO,), LABELS), start={"encoders": {"0": encoder}}
    )
    assert history[-1]["accuracy"] > 0.95
    assert np.shape(apply_stage(stage, VIDEO, params=params)) == (32, 16, 2)


def test_select_frames_drops_the_most_frequent_state_first():
    labels = np.where(np.arange(16) % 2, np.random.default_rng(0).integers(1, 50, (32, 16)), 0)
    batch = Batch((make_stream(np.float32(labels)[..., None]),), make_stream(labels))
    frames = jax.jit(Bottleneck(class_count=50).select_frames)(KEY, batch)
    np.testing.assert_array_equal(frames.streams[0][..., 0], frames.labels)
    assert frames.labels.shape == (32, 10)
    assert np.count_nonzero(frames.labels) > 0.97 * np.count_nonzero(labels)
