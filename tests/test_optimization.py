import dataclasses

import flax.linen as nn
import jax
import numpy as np
import optax

from dbm_jax.batch import Batch, Stream
from dbm_jax.networks.flax_network import FlaxNetwork
from dbm_jax.optimization import Duration, build_cosine_schedule
from dbm_jax.stage import Plan


def test_learning_rate_warms_up_and_follows_cosine_to_zero():
    steps = np.arange(220)
    progress = np.minimum((steps + 1) / 200, 1)
    expected = 0.01 * np.minimum(progress / 0.05, (1 + np.cos(np.pi * progress)) / 2)
    schedule = build_cosine_schedule(0.01, Duration(*np.float32([199, 199, np.inf])))
    np.testing.assert_allclose(schedule(steps), expected, atol=1e-8)


@dataclasses.dataclass(frozen=True)
class Classifier(FlaxNetwork):
    class_count: int

    def build_module(self, training):
        dropout = nn.Dropout(0.1, deterministic=not training)
        return nn.Sequential([dropout, nn.Conv(self.class_count, 3)])

    def compute_output_loss(self, outputs, batch):
        labels = batch.frame_labels()
        targets = jax.nn.one_hot(labels, self.class_count)
        return optax.softmax_cross_entropy(outputs, targets).mean(where=labels >= 0)


def test_flax_network_trains_from_module_and_loss_and_ignores_padding():
    labels = Stream(np.random.default_rng(0).integers(3, size=(4, 10)), np.arange(6, 10), 25.0)
    inputs = labels.holding(np.eye(3, dtype=np.float32)[labels.values])
    stage, batch = Classifier(3, learning_rate=0.2), Batch((inputs,), labels)
    state, update = stage.init(jax.random.key(0), batch, {}, Plan(40)), jax.jit(stage.update)
    for key in jax.random.split(jax.random.key(0), 40):
        state, _ = update(key, state, batch)

    params, mask = stage.finish(state), np.asarray(labels.mask)
    outputs = stage.apply(params, inputs).values
    np.testing.assert_array_equal(outputs.argmax(-1)[mask], labels.values[mask])
    corrupted = inputs.holding(np.where(mask[..., None], inputs.values, 99))
    np.testing.assert_array_equal(stage.apply(params, corrupted).values, outputs)
    restarted = stage.init(jax.random.key(1), batch, params, Plan(1))
    jax.tree.map(np.testing.assert_array_equal, restarted.params, params)
