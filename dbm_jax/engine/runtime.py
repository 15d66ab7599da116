"""Process-wide JAX settings. Importing dbm_jax changes none of them."""

import functools
import os

import jax

from dbm_jax.engine import sharding
from dbm_jax.engine.compilation_cache import enable_compilation_cache


@functools.cache
def initialize() -> None:
    """Joins the cluster, if any, and enables the compilation cache unless the caller has set one.

    A cluster uses no cache: its processes autotune GPU kernels together while compiling, so a
    cache hit in one process would deadlock the others.
    """
    # JAX would preallocate 75% of a GPU, but `talk` recognises and trains in separate processes.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    sharding.initialize_cluster()
    if jax.distributed.is_initialized():
        jax.config.update("jax_enable_compilation_cache", False)
    elif jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        enable_compilation_cache()
