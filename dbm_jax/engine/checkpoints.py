"""Checkpoints of one fit: its final result, and snapshots from which a killed run resumes."""

import contextlib
import json
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from dbm_jax import storage
from dbm_jax.engine import sharding
from dbm_jax.stage import Params, State

if TYPE_CHECKING:
    from orbax.checkpoint import CheckpointManager

History = dict[str, list[float]]
"""The mean of each metric in each epoch."""

_DISK_FULL_PATTERN = re.compile("No space left on device|Disk quota exceeded|File too large")


class Snapshot(NamedTuple):
    """The position of a train loop. It determines the PRNG keys and the order of the data.

    Attributes:
        state: The learner's state after `step` steps of the current epoch.
        epoch_start_state: The learner's state at the start of the current epoch.
        epoch: The number of completed epochs.
        step: The number of completed steps in the current epoch.
        history: The metrics of the completed epochs.
    """

    state: State
    epoch_start_state: State
    epoch: int
    step: int
    history: History


class Checkpoints:
    """Reads and writes the checkpoints of one fit. In a cluster, only process 0 writes.

    Args:
        directory: A directory that is unique to the inputs of the fit.
        interval_seconds: The time between snapshots.
    """

    def __init__(self, directory: Path, *, interval_seconds: float) -> None:
        self._directory = directory.absolute()
        self._snapshot_directory = self._directory / "steps"
        self._interval_seconds = interval_seconds
        self._last_save_time = time.monotonic()

    def load_result(self) -> tuple[Params, History] | None:
        """Returns the final parameters and metrics, or None if the fit has not finished."""
        if not sharding.all_reduce_and((self._directory / "done").exists()):
            return None
        history = json.loads((self._directory / "done" / "history.json").read_bytes())
        return storage.read_arrays(self._directory / "done" / "params.npz"), history

    def save_result(self, params: Params, history: History) -> None:
        """Writes the final parameters and metrics atomically, and deletes the snapshots."""
        if sharding.is_leader():
            with storage.create_directory_atomically(self._directory / "done") as directory:
                storage.write_arrays(directory / "params.npz", params)
                (directory / "history.json").write_text(json.dumps(history))
            shutil.rmtree(self._snapshot_directory, ignore_errors=True)

    def is_snapshot_due(self) -> bool:
        """Returns whether the interval has elapsed. The check blocks all processes."""
        return sharding.all_reduce_and(
            time.monotonic() - self._last_save_time >= self._interval_seconds
        )

    def save_snapshot(self, snapshot: Snapshot) -> None:
        """Writes a snapshot. Orbax removes the previous one only once this one is complete."""
        if sharding.is_leader():
            from orbax.checkpoint import args  # Slow to import, and short runs never need it.

            leaves = jax.tree.leaves((snapshot.state, snapshot.epoch_start_state))
            metadata = {
                "epoch": snapshot.epoch,
                "step": snapshot.step,
                "history": snapshot.history,
                "process_count": jax.process_count(),
                "shapes": [np.shape(leaf) for leaf in leaves],
            }
            # Orbax refuses arrays with no elements, so each is flattened and given one more.
            flat = {str(i): np.pad(np.ravel(leaf), (0, 1)) for i, leaf in enumerate(leaves)}
            items = args.Composite(arrays=args.PyTreeSave(flat), metadata=args.JsonSave(metadata))
            with (
                storage.report_write_errors(self._snapshot_directory),
                _shorten_errors(),
                self._create_manager() as manager,
            ):
                manager.save((manager.latest_step() or 0) + 1, args=items, force=True)
        self._last_save_time = time.monotonic()

    def restore_snapshot(self, like: State) -> Snapshot | None:
        """Returns the latest snapshot, with the pytree structure of `like`, or None.

        Which clips make up a batch depends on the number of processes. If that has changed, the
        snapshot is reset to the start of its epoch, so that no clip is skipped or repeated.
        """
        if not sharding.all_reduce_and(self._snapshot_directory.exists()):
            return None
        from orbax.checkpoint import args

        with self._create_manager() as manager:
            if not sharding.all_reduce_and((step := manager.latest_step()) is not None):
                return None
            items = args.Composite(arrays=args.PyTreeRestore(), metadata=args.JsonRestore())
            saved = manager.restore(step, args=items)
        flat, metadata = saved["arrays"], saved["metadata"]
        leaves = [flat[str(i)][:-1].reshape(shape) for i, shape in enumerate(metadata["shapes"])]
        state, epoch_start_state = jax.tree.unflatten(jax.tree.structure((like, like)), leaves)
        snapshot = Snapshot(
            state, epoch_start_state, metadata["epoch"], metadata["step"], metadata["history"]
        )
        if metadata["process_count"] != jax.process_count():
            return snapshot._replace(state=epoch_start_state, step=0)
        return snapshot

    def _create_manager(self) -> CheckpointManager:
        """Returns a manager that keeps one snapshot and never waits for other processes."""
        import orbax.checkpoint as ocp

        index = jax.process_index()
        local = ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})
        self._snapshot_directory.mkdir(parents=True, exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            create=False,
            cleanup_tmp_directories=sharding.is_leader(),
            enable_async_checkpointing=False,
            save_root_metadata=False,
            multiprocessing_options=local,
        )
        handlers = {
            "arrays": ocp.PyTreeCheckpointHandler(multiprocessing_options=local),
            "metadata": ocp.JsonCheckpointHandler(multiprocessing_options=local),
        }
        return ocp.CheckpointManager(
            self._snapshot_directory, options=options, item_handlers=handlers
        )


@contextlib.contextmanager
def _shorten_errors() -> Iterator[None]:
    """Converts Orbax's multi-line exceptions, of many types, to a one-line `OSError`."""
    try:
        yield
    except Exception as error:
        cause = _DISK_FULL_PATTERN.search(str(error))
        raise OSError(cause[0] if cause else str(error).partition("\n")[0]) from error
