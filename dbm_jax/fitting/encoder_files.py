"""Reads and writes encoder files: one `.npz` archive of float16 weights, without pickle."""

import contextlib
import io
import zipfile
from pathlib import Path

import jax
import numpy as np

from dbm_jax import storage
from dbm_jax.errors import InputError
from dbm_jax.networks.lip_cnn import LipEncoder
from dbm_jax.pipeline import Node
from dbm_jax.recognition import migrations
from dbm_jax.stage import Params

BUILT_IN_ENCODER_PATH = Path(__file__).parents[1] / "encoder.npz"
_FORMAT = 2
"""Format 2 adds `revision`, the number of `migrations.MIGRATIONS` that its names include."""


def check_destination(path: Path) -> None:
    """Raises `InputError` if `path` is unwritable, or is a file that this package does not own.

    An encoder without a ledger entry, such as one that version 0.2.0 wrote, counts as owned.
    """
    with contextlib.suppress(InputError):
        read_encoder(path)
        storage.adopt_files([path])
    storage.check_outputs([path])


def write_encoder(encoder: Node, path: Path) -> None:
    """Writes the weights of a `LipEncoder` node to `path`, after `check_destination`."""
    assert isinstance(encoder.stage, LipEncoder)
    check_destination(path)
    weights = jax.tree.map(np.float16, encoder.params["weights"])
    metadata = {
        "encoder_format": np.int32(_FORMAT),
        "revision": np.int32(len(migrations.MIGRATIONS)),
        "shape": np.array(encoder.stage.shape),
    }
    content = io.BytesIO()
    storage.write_arrays(content, metadata | {"weights": weights})
    storage.write_output(path, content.getvalue())


def read_encoder(path: Path) -> tuple[LipEncoder, Params]:
    """Returns the stage and the float32 parameters in an encoder file, migrated to current names.

    Raises:
        InputError: If `path` is unreadable, is not an encoder file, or has a newer format.
    """
    try:
        arrays = storage.read_arrays(path)
        revision = int(arrays.get("revision", 0))
        if arrays["encoder_format"] > _FORMAT or revision > len(migrations.MIGRATIONS):
            raise InputError(f"{path}: made by a newer dbm_jax; upgrade to use it")
        height, width = arrays["shape"].tolist()
        params = {"weights": jax.tree.map(np.float32, arrays["weights"])}
        params = migrations.upgrade_params("MouthEncoder", params, revision)
        return LipEncoder(shape=(height, width)), params
    except OSError as error:
        raise InputError(f"{path}: the encoder cannot be read: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not an encoder that `dbm-jax pretrain` made") from error
