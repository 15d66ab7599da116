"""Property tests against exact enumeration, and mutation tests of those properties."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from dbm_jax import boltzmann as bm
from dbm_jax.boltzmann import distribution, learning, partition_function, sampling, variational

seeds = st.integers(0, 2**31 - 1)
CHAIN_COUNT = 2000
MAX_Z_SCORE = 5  # Thousands of moments are compared in all.
SGD_RULE = bm.Rule(optax.sgd(1.0), mean_field_sweeps=40, centring=0, scale_bounds=(1e-3, 1e3))


def compile_functions():
    """Returns newly jitted functions under test, so that any mutation is traced."""

    def jit(function, *static, **options):
        return jax.jit(lambda *a, **k: function(*a, **k, **options), static_argnames=static)

    def trace_bounds(machine, data):
        steps = [bm.mean_field(machine, data, sweeps=sweeps) for sweeps in (0, 1, 2, 30)]
        return jnp.stack([bm.bound(machine, means, data) for means in steps]), steps[-1]

    def compute_conditionals(machine, units):
        means = {name: bm.conditional(machine, name, units) for name in units}
        return bm.energy(machine, units), means

    return types.SimpleNamespace(
        compute_conditionals=jit(compute_conditionals),
        gibbs=jit(bm.gibbs, "clamped"),
        trace_bounds=jit(trace_bounds),
        pcd_step=jit(bm.pcd_step, rule=SGD_RULE),
        ais=jit(bm.ais, runs=100, steps=100),
    )


get_cached_functions = functools.cache(compile_functions)


def sample_row(exact, machine, seed, names):
    units = exact(machine).sample(seed, 1)
    return {name: units[name][0] for name in names}


def compute_exact_conditional(reference, name, units):
    """Returns each unit's mean, from the energy with that unit set to -1, 0 and 1."""
    size = reference.machine.get_size(name)

    def compute_energies(value):
        changed = (np.where(np.arange(size) == unit, value, units[name]) for unit in range(size))
        return np.stack(
            [reference.compute_energy(units | {name: values}) for values in changed], axis=1
        )

    minus_one, zero, one = map(compute_energies, (-1.0, 0.0, 1.0))
    if name in reference.machine.log_scales:
        return (minus_one - one) / (2 * (minus_one - 2 * zero + one))
    return expit(zero - one)


def check_conditionals_match_energy(functions, exact, machine, seed):
    reference = exact(machine)
    units = reference.sample(seed, 8)
    energies, means = functions.compute_conditionals(machine, units)
    np.testing.assert_allclose(energies, reference.compute_energy(units), atol=1e-4)
    for name, mean in means.items():
        np.testing.assert_allclose(
            mean, compute_exact_conditional(reference, name, units), atol=1e-4
        )


def check_gibbs_moments(functions, exact, machine, seed, clamped=()):
    row = sample_row(exact, machine, seed, clamped)
    chains = {
        name: np.zeros((CHAIN_COUNT, machine.get_size(name)), np.float32) for name in machine.layers
    }
    chains |= {name: np.tile(values, (CHAIN_COUNT, 1)) for name, values in row.items()}
    for key in jax.random.split(jax.random.key(seed), 40):
        chains = functions.gibbs(key, machine, chains, clamped=clamped)
    assert all((chains[name] == values).all() for name, values in row.items())
    assert exact(machine, row).compute_max_z_score(chains) < MAX_Z_SCORE


def check_clamped_gibbs_moments(functions, exact, machine, seed):
    check_gibbs_moments(functions, exact, machine, seed, clamped=(machine.visible[-1],))


def check_gibbs_invariance(functions, exact, machine, seed):
    reference = exact(machine)
    before = reference.sample(seed, CHAIN_COUNT)
    after = functions.gibbs(jax.random.key(seed), machine, before, clamped=())
    assert all((after[name] != before[name]).any() for name in before)
    assert reference.compute_max_z_score(after) < MAX_Z_SCORE


def check_mean_field_maximizes_lower_bound(functions, exact, machine, seed):
    row = sample_row(exact, machine, seed, machine.visible[-1:])
    bounds, means = functions.trace_bounds(machine, row)
    assert np.diff(bounds).min() > -1e-4
    assert bounds[-1] < exact(machine, row).log_z + 1e-4
    if len(machine.layers) == 2:
        assert bounds[-1] == pytest.approx(exact(machine, row).log_z, abs=1e-4)
    means = {name: np.asarray(mean)[None] for name, mean in means.items()}
    for name in machine.sort_by_distance(row):
        optimum = compute_exact_conditional(exact(machine), name, means)
        np.testing.assert_allclose(means[name], optimum, atol=1e-2)


def check_pcd_gradient_is_unbiased(functions, exact, machine, seed):
    """Compares the mean update with finite differences of the bound, along random directions.

    For an RBM the bound is the log-likelihood. The multimodal machine's Gaussian stream is missing.
    """
    row = sample_row(exact, machine, seed, machine.visible[-1:])
    data = {name: values[None] for name, values in row.items()}
    updates = []
    for group in range(16):
        chains = exact(machine).sample([seed, group], 1000)
        state = bm.Training(machine, SGD_RULE.optimiser.init(machine), chains)
        updated = functions.pcd_step(jax.random.key(seed + group), state, data)[0].machine
        updates.append(jax.tree.map(np.subtract, updated, machine))

    def compute_objective(direction, step):
        updated = jax.tree.map(
            lambda leaf, component: np.float32(leaf + step * component), machine, direction
        )
        return float(functions.trace_bounds(updated, row)[0][-1]) - exact(updated).log_z

    rng = np.random.default_rng(seed)
    for field in ("weights", "biases", "log_scales"):
        component = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), getattr(machine, field))
        direction = jax.tree.map(np.zeros_like, machine)._replace(**{field: component})
        derivative = (
            compute_objective(direction, 3e-3) - compute_objective(direction, -3e-3)
        ) / 6e-3
        estimates = [sum(jax.tree.leaves(jax.tree.map(np.vdot, u, direction))) for u in updates]
        assert (
            abs(np.mean(estimates) - derivative)
            < MAX_Z_SCORE * np.std(estimates, ddof=1) / 4 + 5e-3
        )


def check_ais_estimates_log_z(functions, exact, machine, seed):
    estimate = functions.ais(jax.random.key(seed), machine)
    assert 0 < estimate.error < 0.1
    assert abs(estimate.log_z - exact(machine).log_z) < MAX_Z_SCORE * estimate.error


PROPERTIES = [
    check_conditionals_match_energy,
    check_gibbs_moments,
    check_clamped_gibbs_moments,
    check_gibbs_invariance,
    check_mean_field_maximizes_lower_bound,
    check_pcd_gradient_is_unbiased,
    check_ais_estimates_log_z,
]
CONDITIONALS, MOMENTS, _, INVARIANCE, MEAN_FIELD, _, _ = PROPERTIES


@pytest.mark.parametrize("check_property", PROPERTIES)
@settings(max_examples=6)
@given(seed=seeds)
def test_property_holds_for_random_machines(
    check_property, architecture, make_machine, exact, seed
):
    check_property(get_cached_functions(), exact, make_machine(architecture, seed), seed)


@given(seed=seeds)
def test_recentre_preserves_the_distribution(architecture, make_machine, exact, seed):
    machine = make_machine(architecture, seed)
    updated = jax.jit(bm.recentre)(machine, make_machine(architecture, seed + 1).offsets)
    assert not np.allclose(updated.biases["joint"], machine.biases["joint"])
    np.testing.assert_allclose(
        exact(updated).compute_moments(), exact(machine).compute_moments(), atol=1e-4
    )


def negate_input(machine, name, layer_input, original=distribution.compute_layer_mean):
    return original(machine, name, -layer_input)


def drop_top_down_input(machine, name, units, original=distribution.compute_layer_input):
    zeros = jax.tree.map(jnp.zeros_like, machine.weights.get(name, {}))
    return original(machine._replace(weights=machine.weights | {name: zeros}), name, units)


def reuse_key(key, machine, samples, order, clamped_inputs, original=sampling.run_gibbs_sweep):
    """Samples every layer of a sweep with the same key."""
    means = {}
    for name in order:
        samples, mean = original(key, machine, samples, [name], clamped_inputs)
        means |= mean
    return samples, means


@pytest.mark.parametrize(
    ("target", "mutation", "failing_checks"),
    [
        ("compute_layer_mean", negate_input, [CONDITIONALS, MOMENTS, INVARIANCE, MEAN_FIELD]),
        ("compute_layer_input", drop_top_down_input, [CONDITIONALS, INVARIANCE, MEAN_FIELD]),
        ("run_gibbs_sweep", reuse_key, [MOMENTS, INVARIANCE]),
    ],
)
def test_properties_detect_mutations(
    target, mutation, failing_checks, make_machine, exact, monkeypatch
):
    assert hasattr(sampling, target)
    for module in (distribution, sampling, variational, learning, partition_function):
        monkeypatch.setattr(module, target, mutation, raising=False)
    functions = compile_functions()
    for check_property in failing_checks:
        with pytest.raises(AssertionError):
            check_property(functions, exact, make_machine("dbm", 1), 1)
