"""File output: atomic writes, file ownership, array files and path expansion.

Outputs in a user's directories go through `check_outputs` and `write_output`. The functions of
`atomic` check no ownership, and are for the cache and checkpoints. Importing this package imports
neither JAX nor NumPy, so the commands can still configure them.
"""

from dbm_jax.storage.arrays import read_arrays, write_arrays
from dbm_jax.storage.atomic import (
    check_writable,
    create_directory_atomically,
    get_temporary_path,
    is_temporary,
    open_atomically,
    remove,
    replace_file,
    report_write_errors,
)
from dbm_jax.storage.ownership import (
    LEDGER_NAME,
    adopt_files,
    check_outputs,
    is_owned,
    is_recorded,
    list_files,
    move_owned,
    open_output,
    remove_empty_directory,
    remove_owned,
    write_output,
)
from dbm_jax.storage.paths import expand_path

__all__ = [
    "LEDGER_NAME",
    "adopt_files",
    "check_outputs",
    "check_writable",
    "create_directory_atomically",
    "expand_path",
    "get_temporary_path",
    "is_owned",
    "is_recorded",
    "is_temporary",
    "list_files",
    "move_owned",
    "open_atomically",
    "open_output",
    "read_arrays",
    "remove",
    "remove_empty_directory",
    "remove_owned",
    "replace_file",
    "report_write_errors",
    "write_arrays",
    "write_output",
]
