import numpy as np
import pytest

from dbm_jax.errors import InputError
from dbm_jax.features.selection import FeatureSelector
from tests.stage_utils import apply_stage, fit_stage, make_stream

LABELS = np.arange(4000) % 4
NOISE = np.random.default_rng(0).normal(size=(4, 4000))


def select_features(criterion, columns, dims):
    stream = make_stream([np.stack(columns, axis=-1, dtype=np.float32)])
    stage = FeatureSelector(criterion=criterion, class_count=4, dims=dims)
    params = fit_stage(stage, stream, labels=make_stream([LABELS]))
    outputs = apply_stage(stage, stream, params=params)
    np.testing.assert_array_equal(outputs, stream.values[..., params["picked"]])
    return list(params["picked"])


@pytest.mark.parametrize(("criterion", "second_index"), [("mmi", 2), ("mrmr", 3), ("cmi", 3)])
def test_only_mmi_prefers_a_redundant_feature(criterion, second_index):
    strong, weak = 3 * (LABELS % 2) + NOISE[0], 2 * (LABELS // 2) + NOISE[1]
    columns = [NOISE[2], strong, strong + 0.3 * NOISE[3], weak, np.ones(4000)]
    assert select_features(criterion, columns, dims=2) == [1, second_index]


@pytest.mark.parametrize(("criterion", "second_index"), [("mrmr", 2), ("cmi", 1)])
def test_only_cmi_selects_a_feature_that_cancels_noise(criterion, second_index):
    columns = [LABELS + NOISE[0], NOISE[0] + 0.2 * NOISE[1], 0.5 * LABELS + NOISE[2]]
    assert select_features(criterion, columns, dims=2) == [0, second_index]


@pytest.mark.parametrize("criterion", ["mmi", "mrmr", "cmi"])
def test_no_feature_is_selected_twice(criterion):
    columns = [NOISE[0], NOISE[0], np.zeros(4000)]
    assert sorted(select_features(criterion, columns, dims=9)) == [0, 1, 2]


def test_unknown_criterion_raises():
    with pytest.raises(InputError, match=r"criterion must be one of .*mmi.* got 'best'"):
        FeatureSelector(criterion="best", class_count=4)
