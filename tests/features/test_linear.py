"""The stages that fit an affine transform: `Standardise`, `Lda`, `Pca` and `Ridge`."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import ridge_regression

from dbm_jax.features.linear import Lda, Standardise
from dbm_jax.features.pca import Pca
from dbm_jax.features.regression import Ridge
from tests.stage_utils import (
    AUDIO,
    VIDEO,
    apply_stage,
    compute_unexplained_variance,
    fit_stage,
    make_stream,
)


def test_standardise_maps_a_constant_feature_to_zero():
    frames = np.c_[np.random.default_rng(0).normal(5, 3, 200), np.ones(200)].astype(np.float32)
    stream = make_stream([frames], frame_count=256)
    (actual,) = apply_stage(Standardise(), stream, params=fit_stage(Standardise(), stream))
    np.testing.assert_allclose([actual.mean(0), actual.std(0)], [[0, 0], [1, 0]], atol=1e-3)


def test_lda_matches_scikit_learn_and_ignores_unlabelled_clips():
    rng, labels = np.random.default_rng(0), np.arange(400, dtype=np.int32) % 4
    means = 100 + rng.normal(size=(4, 6))
    frames = np.float32(means[labels] + rng.normal(size=(400, 6)) @ rng.normal(size=(6, 6)))
    stage, stream = Lda(class_count=4, dims=10, shrinkage=0.0), make_stream([frames, frames[::-1]])
    params = fit_stage(stage, stream, labels=make_stream([labels, labels[:0]]))
    actual, _ = apply_stage(stage, stream, params=params)
    expected = LinearDiscriminantAnalysis().fit_transform(frames.astype(float), labels)
    np.testing.assert_allclose(abs(actual), abs(expected), rtol=0.02, atol=0.02)


def test_pca_matches_scikit_learn():
    stage = Pca(dims=3, whitening=1.0)
    actual = np.concatenate(apply_stage(stage, VIDEO, params=fit_stage(stage, VIDEO)))
    expected = PCA(3, whiten=True).fit_transform(VIDEO.values.reshape(-1, 9))
    np.testing.assert_allclose(abs(actual), abs(expected), atol=0.01)


def test_ridge_matches_scikit_learn():
    stage, inputs = Ridge(0.01), VIDEO.values.reshape(-1, 9)
    params = fit_stage(stage, VIDEO, AUDIO)
    alpha = 0.01 * np.square(inputs).sum(0).mean()
    expected = ridge_regression(inputs, AUDIO.values.reshape(-1, 3), alpha)
    np.testing.assert_allclose(params["weights"], expected.T, atol=1e-3)
    assert compute_unexplained_variance(apply_stage(stage, VIDEO, params=params)) < 0.2
