"""Mean-field, Gibbs and AIS estimates against exact enumeration."""

import jax
import numpy as np
import pytest

from dbm_jax import boltzmann as bm
from dbm_jax.systems import sui

KEY = jax.random.key(0)


def test_mean_field_infers_a_stream_in_rows_that_lack_it(make_machine, exact):
    machine = make_machine("multimodal", 0)
    units = exact(machine).sample(0, 4)
    has_audio = np.array([True, False, True, False])
    partial = {"v": units["v"], "a": np.where(has_audio[:, None], units["a"], np.nan)}

    @jax.jit
    def run_inference(given, present=None):
        means = bm.mean_field(machine, given, present=present, sweeps=40)
        return means["joint"], bm.bound(machine, means, given, present=present)[:, None]

    from_both, from_video = (
        run_inference({"v": units["v"], "a": units["a"]}),
        run_inference({"v": units["v"]}),
    )
    for actual, with_audio, without_audio in zip(
        run_inference(partial, {"a": has_audio}), from_both, from_video, strict=True
    ):
        np.testing.assert_allclose(
            actual, np.where(has_audio[:, None], with_audio, without_audio), atol=1e-4
        )


@pytest.mark.parametrize("sweeps", [0, 1])
def test_mean_field_initialization_uses_masked_streams(sweeps, make_machine, exact):
    machine = make_machine("multimodal", 0)
    given = {name: exact(machine).sample(0, 4)[name] for name in ("v", "a")}
    masked = bm.mean_field(machine, given, present={"a": np.ones(4, bool)}, sweeps=sweeps)
    for name, means in bm.mean_field(machine, given, sweeps=sweeps).items():
        np.testing.assert_allclose(masked[name], means, atol=1e-6)


def test_mean_field_converges_with_the_joint_training_settings():
    machine = bm.create(KEY, {"v": [20, 16, 16], "a": [8, 12, 12]}, 12, spread=0.7)
    given = {"v": jax.random.normal(KEY, (32, 20)), "a": jax.random.normal(KEY, (32, 8))}
    joint = sui.SETTINGS["sui"]["joint"]

    def compute_residual(**limits):
        means = jax.jit(lambda: bm.mean_field(machine, given, **limits))()
        hidden = machine.sort_by_distance(given)
        return max(abs(bm.conditional(machine, n, means) - means[n]).mean() for n in hidden)

    residual = compute_residual(sweeps=joint["sweeps"], tolerance=joint["tolerance"])
    assert residual < joint["tolerance"] < compute_residual(sweeps=2)


def test_ais_and_its_reverse_bracket_log_z(make_machine, exact):
    machine = make_machine("multimodal", 0)
    reference, keys = exact(machine), jax.random.split(KEY, 500)
    pairs = {name: x.reshape(500, 2, -1) for name, x in reference.sample(0, 1000).items()}
    lower = jax.vmap(lambda key: bm.ais(key, machine, runs=2, steps=2).log_z)(keys)
    upper = jax.vmap(lambda key, x: bm.reverse_ais(key, machine, x, steps=2).log_z)(keys, pairs)
    assert lower.mean() < reference.log_z < upper.mean()
    estimate = bm.reverse_ais(KEY, machine, reference.sample(1, 200), steps=300)
    assert abs(estimate.log_z - reference.log_z) < 5 * estimate.error < 0.1


def test_gibbs_means_match_the_exact_posterior(make_machine, exact):
    machine, row = make_machine("multimodal", 1), {"v": np.float32([1, 0])}
    rows = {"v": np.tile(row["v"], (200, 1))}
    means = np.asarray(jax.jit(lambda: bm.gibbs_means(KEY, machine, rows, sweeps=500))()["a"])
    reference = exact(machine, row)
    error = np.abs(means.mean(0) - reference.probabilities @ reference.states["a"])
    assert (error < 5 * means.std(0) / np.sqrt(200) + 2e-3).all()


def test_rbm_likelihood_sums_to_one(make_machine, exact):
    machine = make_machine("binary rbm", 0)
    reference = exact(machine)
    all_states = {"x": np.float32(np.unique(reference.states["x"], axis=0))}
    likelihoods = jax.jit(bm.log_likelihood_bound)(machine, all_states, reference.log_z)
    assert np.exp(likelihoods).sum() == pytest.approx(1, abs=1e-4)


def test_mixing_detects_chains_trapped_in_separate_modes(make_machine):
    mixing_machine = make_machine("binary rbm", 0)
    bimodal_machine = mixing_machine._replace(
        weights={"x": {"joint": np.full((3, 3), 6, np.float32)}},
        biases=jax.tree.map(np.ones_like, mixing_machine.biases),
        offsets=jax.tree.map(lambda offset: np.full_like(offset, 0.5), mixing_machine.offsets),
    )
    chains = dict.fromkeys(
        mixing_machine.layers, np.float32(np.arange(16)[:, None] % 2 * np.ones(3))
    )
    mixed, unmixed = map(
        jax.jit(lambda machine: bm.mixing(KEY, machine, chains)), (mixing_machine, bimodal_machine)
    )
    assert mixed.r_hat < 1.05 < 1.5 < unmixed.r_hat
    assert mixed.effective_samples > 10 * unmixed.effective_samples
