"""The retina and the SOM layers."""

import jax
import numpy as np
import pytest

from dbm_jax.batch import Batch, Stream
from dbm_jax.errors import InputError
from dbm_jax.hypercolumn.stages import BatchSomLayer, OnlineSomLayer, Retina
from dbm_jax.stage import Plan

KEY = jax.random.key(0)
apply_stage = jax.jit(lambda stage, params, stream: stage.apply(params, stream), static_argnums=0)


def make_stream(values, lengths=None):
    return Stream(values, np.array(lengths or [values.shape[1]] * len(values)), 25.0)


def fit_stage(stage, *streams):
    batches, update = [Batch((clips,)) for clips in streams], jax.jit(stage.update)
    state = stage.init(KEY, batches[0], {}, Plan(stage.passes * len(batches)))
    for index in range(stage.passes):
        for batch in batches:
            state, _ = update(KEY, state, batch)
        state = stage.revise(state, index)
    return stage.finish(state)


def draw_bars(intensities, left=3):
    """Returns clips of a bright bar on a blank 4x8 image."""
    images = np.zeros((*intensities.shape, 4, 8, 1), np.float32)
    images[:, :, 1:3, left : left + 2] = intensities[..., None, None, None]
    return images


@pytest.mark.parametrize(
    ("layer_type", "start", "follow"),
    [(BatchSomLayer, "pca", False), (OnlineSomLayer, "random", True)],
)
def test_layer_orders_bars_by_intensity_at_any_shift(layer_type, start, follow):
    sizes = {"shape": (5,), "field": (4, 4), "shifts": (1, 5)}
    stage = layer_type(start=start, follow=follow, **sizes)
    params = fit_stage(
        stage, make_stream(draw_bars(np.random.default_rng(0).uniform(1, 3, (8, 32))))
    )
    ramp = np.linspace(1, 3, 20)[None]
    left, middle, right = (
        np.ravel(apply_stage(stage, params, make_stream(draw_bars(ramp, offset))).values)
        for offset in (1, 3, 5)
    )
    assert np.array_equal(left, middle) and np.array_equal(right, middle)
    assert middle.tolist() in (sorted(middle), sorted(middle, reverse=True))
    assert set(middle) == {0, 1, 2, 3, 4}


def test_batch_training_ignores_padding():
    values = np.random.default_rng(0).normal(size=(2, 30, 3, 3, 1)).astype(np.float32)
    corrupted = values.copy()
    corrupted[1, 20:] = 99
    stage = BatchSomLayer(shape=(2, 2), field=(2, 2), passes=2)
    clean, padded = (
        fit_stage(stage, make_stream(clips, [30, 20])) for clips in (values, corrupted)
    )
    jax.tree.map(np.testing.assert_array_equal, clean, padded)


def test_retina_is_invariant_to_illumination_resolution_and_padding():
    small = np.random.default_rng(0).uniform(0, 100, (1, 6, 12, 16))
    small = np.asarray(jax.image.resize(small, (1, 6, 48, 64), "cubic"))
    large = np.asarray(jax.image.resize(small, (1, 6, 120, 160), "cubic"))
    large = np.pad(1.5 * large + 40, ((0, 0), (0, 3), (0, 0), (0, 0)), constant_values=255)

    output = np.asarray(apply_stage(Retina(size=(16, 20), pitch=4), {}, make_stream(small)).values)
    transformed = np.asarray(
        apply_stage(Retina(size=(16, 20), pitch=10), {}, make_stream(large, [6])).values
    )

    np.testing.assert_allclose(transformed[:, :6], output, atol=0.05)
    assert output[:, :, 2:14, 2:18].std() == pytest.approx(1, abs=0.01)
    assert not output[:, :, :2].any() and not output[:, :, :, 18:].any()


def test_retina_does_not_amplify_a_static_clip():
    static = np.full((1, 6, 48, 64), 200, np.uint8)
    assert (
        np.abs(apply_stage(Retina(size=(16, 20), pitch=4), {}, make_stream(static)).values).max()
        < 1e-3
    )


@pytest.mark.parametrize(
    "settings",
    [{"shape": (0, 8)}, {"start": "zeros"}, {"sigmas": (1.0, 0.0)}, {"passes": 0}, {"field": (3,)}],
)
def test_invalid_setting_is_named_in_the_error(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        BatchSomLayer(**settings)


def test_retina_moving_average_removes_drift_and_keeps_transients():
    frames = np.float32(5 * np.arange(20)[None, :, None, None] + np.zeros((1, 20, 4, 4)))
    frames[0, 15] += 50
    output = np.asarray(
        apply_stage(Retina(size=(4, 4), pitch=1.0, memory=2), {}, make_stream(frames)).values
    )
    np.testing.assert_allclose(output[0, 2:13], 0, atol=1e-4)
    assert output[0, 15].min() > 3
