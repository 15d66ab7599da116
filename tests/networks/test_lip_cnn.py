"""The lip CNN, on synthetic clips with one image template for each state."""

import jax
import numpy as np
import pytest

from dbm_jax.batch import Batch
from dbm_jax.fitting import encoder_files
from dbm_jax.networks.lip_cnn import LipClassifier, LipEncoder
from dbm_jax.stage import Plan
from tests.stage_utils import make_stream


def train_network(stage, batch, update_count):
    """Returns the trained parameters and the initial train state."""
    keys, update = jax.random.split(jax.random.key(0), update_count), jax.jit(stage.update)
    initial_state = state = stage.init(keys[0], batch, {}, Plan(update_count))
    for key in keys:
        state, _ = update(key, state, batch)
    return stage.finish(jax.device_get(state)), initial_state


def test_classifier_updates_every_layer_and_generalizes():
    rng = np.random.default_rng(0)
    templates = np.kron(rng.integers(60, 200, (4, 4, 4)), np.ones((8, 8)))
    templates = (templates + templates[..., ::-1]) / 2  # It trains on mirror images too.
    labels = np.repeat(rng.integers(0, 4, (8, 6)), 4, axis=1).astype(np.int32)
    clips = np.uint8(templates[labels] + rng.normal(0, 5, (8, 24, 32, 32)))
    audio = make_stream(np.float32(rng.normal(size=(4, 13))[labels[:4]]))
    stage = LipClassifier(
        state_count=4,
        silence_state_count=1,
        demiphone_ids=(0, 1, 1, 2),
        shape=(32, 32),
        passes=1,
        augmentation_strength=0.2,
    )
    params, initial_state = train_network(
        stage, Batch((make_stream(clips[:4]), audio), make_stream(labels[:4])), update_count=30
    )

    change = jax.tree.map(lambda a, b: abs(a - b).mean(), params["weights"], initial_state.params)
    assert min(jax.tree.leaves(change)) > 5e-4  # Weight decay alone moves them less.
    scores = jax.jit(stage.apply)(params | {"counts": np.ones(4)}, make_stream(clips[4:]))
    assert scores.rate == 50
    assert np.mean(scores.values.argmax(axis=-1)[:, ::2] == labels[4:]) > 0.9


@pytest.mark.parametrize(
    "stage",
    [
        LipEncoder(shape=(32, 32)),
        LipClassifier(shape=(32, 32), state_count=4, silence_state_count=1),
    ],
)
def test_every_layer_has_an_explicit_name(stage):
    weights = jax.eval_shape(lambda: stage.init_params(jax.random.key(0), None, {}))
    names = {entry.key for path, _ in jax.tree.leaves_with_path(weights) for entry in path}
    assert "temporal_conv_3" in names
    assert all(name.islower() for name in names)  # Flax's automatic names are class names.


def test_pretraining_step_reports_each_loss_and_keeps_only_the_trunk():
    video = make_stream(np.zeros((2, 24, 32, 32), np.uint8))
    batch = Batch((video, make_stream(np.zeros((2, 96, 13), np.float32), rate=100.0)))
    stage, key = LipEncoder(shape=(32, 32)), jax.random.key(0)
    state = jax.eval_shape(lambda: stage.init(key, batch, {}, Plan(1)))
    state, losses = jax.eval_shape(stage.update, key, state, batch)
    assert set(losses) == {"mfcc_error", "audio_contrastive", "view_contrastive"}
    _, shipped = encoder_files.read_encoder(encoder_files.BUILT_IN_ENCODER_PATH)
    assert jax.tree.structure(stage.finish(state)) == jax.tree.structure(shipped)
