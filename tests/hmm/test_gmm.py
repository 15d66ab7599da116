"""Gaussian mixture densities and the M step."""

import numpy as np
import pytest

from dbm_jax.hmm import gmm


@pytest.mark.parametrize("full_covariance", [False, True])
def test_m_step_floors_the_variance_of_a_constant_feature(full_covariance):
    frames = np.c_[np.ones(50), np.arange(50)]
    moments = np.asarray(gmm.compute_moments(frames, full_covariance=full_covariance))
    sums = moments.sum(axis=0)[None, None]
    model = gmm.m_step(sums, dims=2, full_covariance=full_covariance, shrinkage=0)
    variances = model.covariances[0, 0].diagonal() if full_covariance else model.covariances[0, 0]
    np.testing.assert_allclose(model.means[0, 0], frames.mean(axis=0))
    np.testing.assert_allclose(variances, [1e-6, frames[:, 1].var()], rtol=1e-4)
    assert np.isfinite(gmm.log_density(model, frames)).all()


@pytest.mark.parametrize("full_covariance", [False, True])
def test_log_density_matches_tensorflow_probability(full_covariance):
    from tensorflow_probability.substrates.jax import distributions as tfd

    rng = np.random.default_rng(0)
    weights, means = (
        np.float32(rng.dirichlet(np.ones(3), 4)),
        np.float32(rng.normal(size=(4, 3, 2))),
    )
    off_diagonal = np.tril(rng.normal(size=(4, 3, 2, 2)), -1) * full_covariance
    cholesky = np.float32(off_diagonal + np.eye(2) * rng.uniform(0.5, 2, (4, 3, 1, 2)))
    frames = np.float32(rng.normal(size=(7, 2)))
    covariances = cholesky @ cholesky.mT if full_covariance else cholesky.diagonal(0, -2, -1) ** 2
    model = gmm.Gmm(weights.T, means.swapaxes(0, 1), covariances.swapaxes(0, 1))
    reference = tfd.MixtureSameFamily(
        tfd.Categorical(probs=weights), tfd.MultivariateNormalTriL(means, cholesky)
    )
    expected = reference.log_prob(frames[:, None])
    np.testing.assert_allclose(gmm.log_density(model, frames), expected, atol=1e-4)
