"""Training loops over arrays in memory, for using the Boltzmann library on its own."""

import functools
import math
from collections.abc import Callable, Collection

import chex
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from dbm_jax.boltzmann.diagnostics import Health, check_health
from dbm_jax.boltzmann.distribution import compute_base_rate_bias
from dbm_jax.boltzmann.learning import Rule, Training, build_pcd_optimizer, pcd_step, start_training
from dbm_jax.boltzmann.machine import Machine, Units, is_outside_unit_interval, is_traced
from dbm_jax.boltzmann.pretraining import cd_step, init_base_rates, propagate, stack, start_cd
from dbm_jax.errors import InputError
from dbm_jax.optimization import scan_steps

type _TrainStep = Callable[[PRNGKeyArray, Training, Units], tuple[Training, Health]]

_MAX_WARMUP_STEPS = 300

_L1_COEFFICIENT = 0.06
"""The L1 penalty times the root of the row count: about half of a gradient's sampling error."""

_LATER_STEP_FRACTION, _NEW_LAYER_RATE_FACTOR, _OLD_LAYER_RATE_FACTOR = 1 / 3, 1 / 2, 1 / 20
"""The length and learning rates of a later phase of `grow`, relative to the first phase. The
trained layers get a low rate so that they keep what they have learned."""

_NEW_LAYER_ACTIVITY, _NEW_LAYER_GRADIENT_FLOOR = 0.02, 1e-3
"""An added layer starts sparse, so its gradients are small. The mean-field bound loosens in
proportion to the variance of units that have not yet learned anything."""


def pretrain(
    key: PRNGKeyArray, machine: Machine, data: Units, rule: Rule, *, passes: int, batch: int = 128
) -> Machine:
    """Pretrains a machine greedily: one RBM per hidden layer, on the means of the layers below.

    Args:
        key: A PRNG key.
        machine: The initial parameters, from `create`.
        data: The training set: an array of shape `(row count, layer size)` for every stream.
        rule: The hyperparameters of `cd_step`.
        passes: The number of epochs for each RBM.
        batch: The minibatch size.

    Returns:
        The `stack` of the trained RBMs.

    Raises:
        InputError: If `data` lacks a stream, does not fit `machine`, or has under `batch` rows.
        DivergenceError: If an epoch fails `check_health`.

    References:
        Salakhutdinov and Hinton, "Deep Boltzmann machines", 2009.
    """
    data = _validate_dataset(machine, data, batch, require_all_streams=True)
    doubled, rbms = (
        [n for n in machine.layers if machine.get_lower_layers(n) and machine.get_upper_layers(n)],
        [],
    )
    train_step = functools.partial(cd_step, rule=rule, doubled=doubled)
    init_state = jax.jit(lambda rbm, inputs: start_cd(rbm, inputs, rule))
    propagate_up = jax.jit(functools.partial(propagate, doubled=doubled))
    for hidden in filter(machine.get_lower_layers, machine.sort_topologically()):
        inputs = {name: data[name] for name in machine.get_lower_layers(hidden)}
        key, rbm_key = jax.random.split(key)
        state = init_state(_select_layers(machine, [*inputs, hidden]), inputs)
        rbms.append(_run_epochs(rbm_key, train_step, state, inputs, passes, batch)[0].machine)
        data = data | propagate_up(rbms[-1], inputs)
    return jax.jit(stack)(rbms)


def train(
    key: PRNGKeyArray, machine: Machine, data: Units, rule: Rule, *, passes: int, batch: int = 128
) -> tuple[Training, list[Health]]:
    """Trains all layers of a machine jointly by `pcd_step`.

    Examples:
        machine = create(keys[0], {"image": [64, 64], "label": [10]}, 64, binary=data)
        machine = pretrain(keys[1], machine, data, Rule(optax.adam(1e-2)), passes=15)
        state, history = train(keys[2], machine, data, Rule(optax.adam(2e-3)), passes=15)

    Args:
        key: A PRNG key.
        machine: The initial parameters, usually from `pretrain`.
        data: The training set: an array of shape `(row count, layer size)` per observed stream.
        rule: The hyperparameters of `pcd_step`.
        passes: The number of epochs.
        batch: The minibatch size, and the number of persistent chains.

    Returns:
        The final train state, and the mean `Health` of each epoch.

    Raises:
        InputError: If `data` does not fit `machine`, or has under `batch` rows.
        DivergenceError: If an epoch fails `check_health`.
    """
    data = _validate_dataset(machine, data, batch)
    chain_key, key = jax.random.split(key)
    state = jax.jit(functools.partial(start_training, rule=rule, chains=batch))(chain_key, machine)
    return _run_epochs(key, functools.partial(pcd_step, rule=rule), state, data, passes, batch)


def grow(
    key: PRNGKeyArray,
    machine: Machine,
    data: Units,
    *,
    updates: int = 48_000,
    rate: float = 0.015,
    batch: int = 128,
    gibbs_sweeps: int = 4,
    products: str = "float32",
) -> list[Training]:
    """Trains a single-stream machine for a high likelihood, adding one hidden layer at a time.

    The first hidden layer is trained as an RBM. Each later one is added with near-zero weights,
    which keeps the distribution, and all layers then train jointly. Every phase uses `pcd_step`
    with RMSProp, an L1 penalty, and a linear warmup and decay. docs/boltzmann.md gives the reasons.

    Examples:
        machine = create(key, {"x": [784, 500]}, 1000, binary=["x"])
        rbm, dbm = grow(key, machine, {"x": images})

    Args:
        key: A PRNG key.
        machine: The initial parameters, from `create`.
        data: The training set: an array of shape `(row count, layer size)` for the one stream.
        updates: The number of steps for the first hidden layer, rounded to whole epochs. Each
            later layer takes a third as many.
        rate: The peak learning rate. The default suits binary data.
        batch: The minibatch size, and the number of persistent chains.
        gibbs_sweeps: The number of Gibbs sweeps in each step.
        products: The operand dtype of matrix products, "float32" or "bfloat16".

    Returns:
        The train state after each hidden layer.

    Raises:
        InputError: If `machine` has several streams, or `data` does not fit it.
        DivergenceError: If an epoch fails `check_health`.
    """
    data = _validate_dataset(machine, data, batch, require_all_streams=True)
    if len(machine.visible) > 1:  # A near-zero joint layer may never couple the streams.
        raise InputError(
            f"grow requires a machine with one stream, got {machine.visible}; "
            "use pretrain and then train"
        )
    row_count, states = len(next(iter(data.values()))), list[Training]()
    steps_per_epoch = row_count // batch
    for depth in range(2, len(machine.layers) + 1):
        params = _select_layers(machine, machine.sort_topologically()[:depth])
        key, chain_key, phase_key = jax.random.split(key, 3)
        step_count = updates * (_LATER_STEP_FRACTION if states else 1)
        epoch_count = max(round(step_count / steps_per_epoch), 1)
        schedule = _build_triangular_schedule(rate, epoch_count * steps_per_epoch)
        if states:
            params = _add_layers(states[-1].machine, params)
            optimizer = _build_later_phase_optimizer(states[-1].machine, schedule)
        else:
            params, optimizer = init_base_rates(params, data), build_pcd_optimizer(schedule)
        optimizer = optax.chain(_add_l1_penalty(_L1_COEFFICIENT / math.sqrt(row_count)), optimizer)
        rule = Rule(optimizer, mean_field_sweeps=3, gibbs_sweeps=gibbs_sweeps, products=products)
        state = start_training(chain_key, params, rule, chains=batch)
        if states:
            state = state._replace(chains=state.chains | states[-1].chains)
        train_step = functools.partial(pcd_step, rule=rule)
        states.append(_run_epochs(phase_key, train_step, state, data, epoch_count, batch)[0])
    return states


def _validate_dataset(
    machine: Machine, data: Units, batch_size: int, *, require_all_streams: bool = False
) -> Units:
    """Returns `data` after checking that it fits `machine` and fills a minibatch.

    A traced value cannot raise, so a traced Bernoulli stream that leaves [0, 1] becomes NaN.
    """
    machine.check(data)
    if require_all_streams and not data.keys() >= set(machine.visible):
        raise InputError(f"data must hold every stream of {machine.visible}, got {sorted(data)}")
    chex.assert_rank(list(data.values()), 2)
    row_counts = {len(values) for values in data.values()}
    if len(row_counts) != 1 or not 0 < batch_size <= min(row_counts):
        raise InputError(
            "the streams of data must have the same number of rows, and batch must be from 1 to "
            f"that number; got {sorted(row_counts)} rows and batch={batch_size}"
        )
    return data | {
        name: jnp.where(is_outside_unit_interval(values).any(), jnp.nan, values)
        for name, values in data.items()
        if name not in machine.log_scales and is_traced(values)
    }


def _run_epochs(
    key: PRNGKeyArray,
    train_step: _TrainStep,
    state: Training,
    data: Units,
    epoch_count: int,
    batch_size: int,
) -> tuple[Training, list[Health]]:
    """Trains on reshuffled minibatches, and returns the final state and each epoch's mean `Health`.

    Raises:
        DivergenceError: After an epoch that fails `check_health`. A traced run cannot raise.
    """
    row_count = len(next(iter(data.values())))

    @jax.jit
    def run_epoch(data: Units, state: Training, key: PRNGKeyArray) -> tuple[Training, Health]:
        def run_step(key: PRNGKeyArray, state: Training, rows: Array) -> tuple[Training, Health]:
            return train_step(key, state, {name: values[rows] for name, values in data.items()})

        shuffle_key, key = jax.random.split(key)
        rows = jax.random.permutation(shuffle_key, row_count)[: row_count - row_count % batch_size]
        return scan_steps(key, run_step, state, rows.reshape(-1, batch_size))

    keys, data = jax.random.split(key, epoch_count), jax.device_put(data)
    if is_traced((keys, state, data)):
        state, stacked = jax.lax.scan(functools.partial(run_epoch, data), state, keys)
        return state, [Health(*values) for values in zip(*stacked, strict=True)]
    history = []
    for epoch_key in keys:
        state, health = run_epoch(data, state, epoch_key)
        check_health(health)
        history.append(health)
    return state, history


def _select_layers(machine: Machine, layers: Collection[str]) -> Machine:
    """Returns the submachine of `layers` and the links between them."""

    def select(units: Units) -> Units:
        return {name: values for name, values in units.items() if name in layers}

    weights = {n: select(links) for n, links in machine.weights.items() if n in layers}
    weights = {lower: links for lower, links in weights.items() if links}
    return Machine(weights, *map(select, (machine.biases, machine.offsets, machine.log_scales)))


def _add_layers(trained: Machine, initial: Machine) -> Machine:
    """Returns `trained` with the layers that only `initial` has, biased to be sparse."""
    means = {
        n: jnp.full(initial.get_size(n), _NEW_LAYER_ACTIVITY, jnp.float32) for n in initial.layers
    }
    biases = {name: compute_base_rate_bias(initial, name, mean) for name, mean in means.items()}
    weights, offsets = initial.weights | trained.weights, means | trained.offsets
    return Machine(weights, biases | trained.biases, offsets, trained.log_scales)


def _build_triangular_schedule(peak_rate: float, step_count: int) -> optax.Schedule:
    warmup_steps = min(_MAX_WARMUP_STEPS, step_count // 2)
    warmup = optax.linear_schedule(0, peak_rate, warmup_steps)
    decay = optax.linear_schedule(peak_rate, 0, step_count - warmup_steps)
    return optax.join_schedules([warmup, decay], [warmup_steps])


def _build_later_phase_optimizer(
    trained: Machine, schedule: optax.Schedule
) -> optax.GradientTransformation:
    """Returns an optimizer with a higher learning rate for the weights that `trained` lacks."""

    def scale_updates(updates: Machine, _: Machine) -> Machine:
        new = {n: links for n, links in updates.weights.items() if n not in trained.weights}
        old = optax.tree.scale(_OLD_LAYER_RATE_FACTOR, updates)
        return old._replace(weights=old.weights | optax.tree.scale(_NEW_LAYER_RATE_FACTOR, new))

    optimizer = build_pcd_optimizer(schedule, gradient_floor=_NEW_LAYER_GRADIENT_FLOOR)
    return optax.chain(optimizer, optax.stateless(scale_updates))


def _add_l1_penalty(penalty: float) -> optax.GradientTransformation:
    """Returns a transformation that adds the subgradient of `penalty * |weights|₁`."""

    def add_subgradient(gradients: Machine, machine: Machine) -> Machine:
        signs = jax.tree.map(jnp.sign, machine.weights)
        return gradients._replace(weights=optax.tree.add_scale(gradients.weights, penalty, signs))

    return optax.stateless(add_subgradient)
