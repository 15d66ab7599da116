"""The device mesh: batches are split along its "data" axis, wide layers along "model"."""

import json
import os
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from dbm_jax.errors import InputError
from dbm_jax.stage import Learner, State

_MIN_SHARDED_COLUMNS = 1024
"""The minimum number of columns at which a weight matrix is sharded along the "model" axis."""

_DATA_MEMORY_FRACTION = 0.25
_ACCELERATOR_BATCH_MULTIPLIER = 8


def initialize_cluster() -> None:
    """Initialises `jax.distributed` if `DBM_JAX_CLUSTER` is set.

    It holds "auto" under Slurm or on a TPU pod, and otherwise "HOST:PORT,PROCESSES,RANK".
    """
    cluster = os.environ.get("DBM_JAX_CLUSTER")
    if not cluster or jax.distributed.is_initialized():
        return
    match cluster.split(","):
        case ["auto"]:
            jax.distributed.initialize()
        case [address, count, rank] if count.isdigit() and rank.isdigit():
            jax.distributed.initialize(address, int(count), int(rank))
        case _:
            raise InputError(f"DBM_JAX_CLUSTER: {cluster!r} is not auto or HOST:PORT,COUNT,RANK")


def is_leader() -> bool:
    """Returns whether this is process 0, the only one that writes results."""
    return jax.process_index() == 0


def get_local_indices(count: int) -> range:
    """Returns the indices, among `count` clips, that this process owns."""
    return range(jax.process_index(), count, jax.process_count())


def all_reduce_and(value: bool) -> bool:
    """Returns whether `value` is true on every process."""
    if jax.process_count() == 1:
        return value
    return bool(multihost_utils.process_allgather(np.bool_(value)).all())


def all_gather(local: list[Any]) -> list[Any]:
    """Interleaves each process's JSON values for its own clips into one list, by clip index."""
    if jax.process_count() == 1:
        return local
    message = np.frombuffer(json.dumps(local).encode(), np.uint8)
    max_length = multihost_utils.process_allgather(np.int32(len(message))).max()
    message = np.pad(message, (0, max_length - len(message)), constant_values=ord(" "))
    shards = [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(message)]
    return [shards[i % len(shards)][i // len(shards)] for i in range(sum(map(len, shards)))]


def all_gather_arrays(local: list[np.ndarray]) -> list[np.ndarray]:
    """Interleaves each process's small arrays for its own clips into one list, by clip index."""
    if jax.process_count() == 1:
        return local
    parts = all_gather([(array.ravel().tolist(), array.dtype.str, array.shape) for array in local])
    return [np.array(values, dtype).reshape(shape) for values, dtype, shape in parts]


class Mesh:
    """All visible devices, with `model` of them sharing each wide layer.

    Attributes:
        data_budget_bytes: The bytes of training data that each device may hold. It is 0 on a
            CPU, where the page cache already keeps the data in memory.
        batch_multiplier: The multiple of a CPU's batch size that saturates the devices.
    """

    def __init__(self, model: int = 1) -> None:
        if model < 1 or jax.local_device_count() % model:
            raise InputError(
                f"mesh.model={model} does not divide this process's {jax.local_device_count()} "
                "devices; start one process for each host"
            )
        devices = np.array(sorted(jax.devices(), key=lambda device: device.process_index))
        self._mesh = jax.sharding.Mesh(devices.reshape(-1, model), ("data", "model"))
        self.batch_sharding = NamedSharding(self._mesh, PartitionSpec("data"))
        self._local_batch_sharding = NamedSharding(self._mesh.local_mesh, PartitionSpec("data"))
        self.local_replication = NamedSharding(self._mesh.local_mesh, PartitionSpec())
        self.local_shard_count = jax.local_device_count() // model
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
        self.data_budget_bytes = int(_DATA_MEMORY_FRACTION * memory)
        self.batch_multiplier = (
            _ACCELERATOR_BATCH_MULTIPLIER * self._mesh.shape["data"] if memory else 1
        )

    def shard_local_batch(self, batch: Any) -> Any:
        """Shards this process's rows of `batch` across its local devices."""
        return jax.device_put(batch, self._local_batch_sharding)

    def make_global_batch(self, batch: Any) -> Any:
        """Assembles every process's rows into one global batch."""

        def make_global(local: jax.Array) -> jax.Array:
            shape = (jax.process_count() * len(local), *local.shape[1:])
            shards = [shard.data for shard in local.addressable_shards]
            return jax.make_array_from_single_device_arrays(shape, self.batch_sharding, shards)

        if jax.process_count() > 1:
            return jax.tree.map(make_global, self.shard_local_batch(batch))
        is_divisible = len(jax.tree.leaves(batch)[0]) % self.local_shard_count == 0
        return jax.device_put(batch, self.batch_sharding if is_divisible else self._make_sharding())

    def shard_state(self, stage: Learner, state: State) -> State:
        """Copies a replicated `state` to the devices, sharding what `stage.divisible` names."""
        leaves, structure = jax.tree.flatten(state)
        divisible = stage.divisible(jax.tree.unflatten(structure, range(len(leaves))))
        rows, weights = jax.tree.leaves(divisible.rows), jax.tree.leaves(divisible.weights)

        def get_sharding(index: int, shape: tuple[int, ...]) -> NamedSharding:
            if index in rows:
                return self._make_sharding(self._get_axis_if_divisible("data", shape[0]))
            if index in weights and len(shape) == 2 and shape[1] >= _MIN_SHARDED_COLUMNS:
                return self._make_sharding(None, self._get_axis_if_divisible("model", shape[1]))
            return self._make_sharding()

        copies = (
            _copy_to_devices(leaf, get_sharding(i, np.shape(leaf))) for i, leaf in enumerate(leaves)
        )
        return jax.tree.unflatten(structure, copies)

    def fetch(self, state: Any) -> Any:
        """Returns the unsharded `state` in host memory, on every process."""

        def gather_leaf(leaf: Any) -> Any:
            is_split = isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
            return multihost_utils.process_allgather(leaf, tiled=True) if is_split else leaf

        return jax.device_get(jax.tree.map(gather_leaf, state))

    def _make_sharding(self, *axes: str | None) -> NamedSharding:
        """Returns a sharding of the leading dimensions along `axes`; with none, replication."""
        return NamedSharding(self._mesh, PartitionSpec(*axes))

    def _get_axis_if_divisible(self, axis: str, size: int) -> str | None:
        return axis if size % self._mesh.shape[axis] == 0 else None


def _copy_to_devices(leaf: Any, sharding: NamedSharding) -> jax.Array:
    """Returns a copy that a train step may donate, avoiding the host where possible."""
    if isinstance(leaf, jax.Array) and not leaf.weak_type and sharding.is_fully_addressable:
        return jax.device_put(leaf, sharding, may_alias=False)
    leaf = np.array(leaf, jax.dtypes.result_type(leaf))
    return jax.make_array_from_callback(leaf.shape, sharding, lambda index: leaf[index])
