"""The training loops, and the input validation of every public function."""

import jax
import numpy as np
import optax
import pytest

from dbm_jax import boltzmann as bm
from dbm_jax.errors import DivergenceError, InputError

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def data():
    """Two noisy streams that encode the same latent bit."""
    rng = np.random.default_rng(0)
    latent = rng.integers(2, size=(256, 1))
    a = 1.8 * latent - 0.9 + 0.3 * rng.normal(size=(256, 2))
    return {"a": np.float32(a), "v": np.float32(latent ^ (rng.random((256, 4)) < 0.05))}


@pytest.fixture(scope="module")
def initial_machine():
    return jax.jit(lambda: bm.create(KEY, {"a": [2, 2], "v": [4]}, 3, binary=["v"], spread=0.1))()


def compute_likelihood(exact, machine, data):
    rows = [{name: values[row] for name, values in data.items()} for row in range(64)]
    return np.mean([exact(machine, row).log_z for row in rows]) - exact(machine).log_z


def test_pretrain_and_train_increase_the_exact_likelihood(data, initial_machine, exact):
    stacked = bm.pretrain(
        KEY, initial_machine, data, bm.Rule(optax.adam(0.03)), passes=20, batch=64
    )
    rule = bm.Rule(optax.adam(0.005), restarts=0.1, scale_bounds=(0.6, 2.0))
    state, history = bm.train(KEY, stacked, data, rule, passes=50, batch=64)
    initial, pretrained, trained = (
        compute_likelihood(exact, m, data) for m in (initial_machine, stacked, state.machine)
    )
    assert initial + 0.5 < pretrained < trained - 0.3
    assert 0.7 < history[-1].spread < 1.4
    np.testing.assert_array_equal(stacked.log_scales["a"], 0)
    np.testing.assert_allclose(np.exp(state.machine.log_scales["a"]), 0.6, atol=0.02)
    np.testing.assert_allclose(state.machine.offsets["v"], data["v"].mean(0), atol=0.03)


def test_grow_trains_an_rbm_and_keeps_its_likelihood_when_adding_a_layer(data, exact):
    rows, machine = {"v": data["v"]}, bm.create(KEY, {"v": [4, 3]}, 2, binary=["v"])
    states = bm.grow(KEY, machine, rows, updates=600, batch=64, rate=0.05, gibbs_sweeps=1)
    assert [state.machine.layers for state in states] == [["v", "v_1"], machine.layers]
    shallow, deep = (compute_likelihood(exact, state.machine, rows) for state in states)
    assert compute_likelihood(exact, machine, rows) + 1 < shallow < deep + 0.02


def test_divergence_stops_training(data):
    machine = jax.jit(lambda: bm.create(KEY, {"a": [2]}, 3))()
    with pytest.raises(DivergenceError, match="lower the learning rate"):
        bm.train(KEY, machine, {"a": data["a"]}, bm.Rule(optax.sgd(50.0)), passes=5, batch=64)


def test_chain_noise_depends_only_on_the_chain_index(initial_machine):
    start = jax.jit(bm.start_chains, static_argnums=2)
    small_batch, large_batch = (
        np.asarray(start(KEY, initial_machine, count)["a"]) for count in (3, 16)
    )
    np.testing.assert_array_equal(small_batch, large_batch[:3])
    assert len(np.unique(large_batch)) == large_batch.size


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: bm.mean_field(m, {"audio": d["a"]}), "unknown layer 'audio'"),
        (lambda m, d: bm.energy(m, {"v": d["a"]}), "has 4 units, got 2"),
        (lambda m, d: bm.mean_field(m, {}), "at least one layer"),
        (lambda m, d: bm.create(KEY, {"joint": [3]}, 2), "unique layer names"),
        (
            lambda m, d: bm.train(KEY, m, d, None, passes=1, batch=999),
            r"\[256\] rows and batch=999",
        ),
        (lambda m, d: bm.pretrain(KEY, m, {"a": d["a"]}, None, passes=1), "every stream"),
        (lambda m, d: bm.grow(KEY, m, d), "one stream"),
        (lambda m, d: bm.create(KEY, {"x": [3]}, 2, binary=["typo"]), r"\['x'\], got \['typo'\]"),
        (lambda m, d: bm.gibbs(KEY, m, d, clamped=["typo"]), "unknown layer 'typo'"),
        (lambda m, d: bm.bound(m, d, ["typo"]), "unknown layer 'typo'"),
        (lambda m, d: bm.conditional(m, "typo", d), "unknown layer 'typo'"),
    ],
)
def test_invalid_input_raises(call, message, initial_machine, data):
    with pytest.raises(InputError, match=message):
        call(initial_machine, data)


RULE = bm.Rule(optax.sgd(0.1))
ENTRY_POINTS = {
    "energy": bm.energy,
    "conditional": lambda m, d: bm.conditional(m, "joint", d),
    "mean_field": bm.mean_field,
    "bound": lambda m, d: bm.bound(m, d, ["v"]),
    "gibbs": lambda m, d: bm.gibbs(KEY, m, d),
    "gibbs_means": lambda m, d: bm.gibbs_means(KEY, m, d),
    "mixing": lambda m, d: bm.mixing(KEY, m, d),
    "reverse_ais": lambda m, d: bm.reverse_ais(KEY, m, d),
    "log_likelihood_bound": lambda m, d: bm.log_likelihood_bound(m, d, 0.0),
    "start_cd": lambda m, d: bm.start_cd(m, d, RULE),
    "cd_step": lambda m, d: bm.cd_step(KEY, bm.Training(m, (), {}), d, RULE),
    "pcd_step": lambda m, d: bm.pcd_step(KEY, bm.Training(m, (), {}), d, RULE),
    "pretrain": lambda m, d: bm.pretrain(KEY, m, d, RULE, passes=1),
    "train": lambda m, d: bm.train(KEY, m, d, RULE, passes=1),
    "grow": lambda m, d: bm.grow(KEY, m, d),
    "constant under jit": lambda m, d: jax.jit(lambda m: bm.mean_field(m, d))(m),
}


@pytest.mark.parametrize("scale", [255, -1])
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_bernoulli_layers_reject_values_outside_unit_interval(name, scale, initial_machine, data):
    with pytest.raises(InputError, match=rf"'v' must be in \[0, 1\], got {scale}"):
        ENTRY_POINTS[name](initial_machine, jax.device_put(data | {"v": scale * data["v"]}))


def test_rows_marked_absent_are_not_range_checked(initial_machine, data):
    present = {"v": np.arange(256) < 100}
    given = data | {"v": np.where(present["v"][:, None], data["v"], np.float32(-1))}
    assert bm.mean_field(initial_machine, given, present=present, sweeps=0)["v"].min() >= 0


def test_training_composes_with_jit_and_vmap_over_seeds(data):
    def train_weights(key, rows):
        machine = bm.create(key, {"v": [4]}, 3, binary=["v"])
        machine = bm.pretrain(key, machine, rows, RULE, passes=2)
        state, history = bm.train(key, machine, rows, RULE, passes=3)
        return state.machine.weights["v"]["joint"], history[-1].gap

    keys, run_seeds = jax.random.split(KEY), jax.jit(jax.vmap(train_weights, (0, None)))
    weights, gaps = run_seeds(keys, {"v": data["v"]})
    expected_weights, expected_gap = train_weights(keys[1], {"v": data["v"]})
    np.testing.assert_allclose(weights[1], expected_weights, atol=1e-5)
    np.testing.assert_allclose(gaps[1], expected_gap, atol=1e-5)
    assert not np.allclose(weights[0], weights[1], atol=1e-3)
    assert np.isnan(run_seeds(keys, {"v": 255 * data["v"]})[0]).all()
