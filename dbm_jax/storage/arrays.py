"""Nested dicts of arrays as `.npz` files, without pickle."""

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from dbm_jax.stage import Params


def write_arrays(file: Path | BinaryIO, params: Params) -> None:
    """Writes nested dicts of arrays as an `.npz` file, with "/" between the keys."""
    import jax
    import numpy as np

    leaves = jax.tree.leaves_with_path(params)
    arrays = {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}
    np.savez(file, allow_pickle=False, **arrays)


def read_arrays(file: Path | BinaryIO) -> Params:
    """Reads the nested dicts of arrays that `write_arrays` wrote."""
    import numpy as np

    params: Params = {}
    with np.load(file, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            *parents, leaf_key = name.split("/")
            subtree = params
            for parent in parents:
                subtree = subtree.setdefault(parent, {})
            subtree[leaf_key] = array
    return params
