"""`jax.jit` for the functions that recognition runs, with their traces cached between processes.

JAX's persistent cache is keyed by the traced program, and tracing a model takes longer than
recognising a clip with it. So the trace itself is stored too, with `jax.export`, under a
fingerprint of the code. JAX still compiles it, or finds it in its own cache.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import export

from dbm_jax.batch import Stream
from dbm_jax.fingerprint import hash_objects
from dbm_jax.stage import Stage

export_cache: Callable[[str, Callable[[], bytes]], bytes] | None = None
"""Maps a key and a function to the function's cached result. If None, nothing is exported."""

export.register_pytree_node_serialization(
    Stream,
    serialized_name="dbm_jax.Stream",
    serialize_auxdata=lambda rate: json.dumps(rate).encode(),
    deserialize_auxdata=lambda content: tuple(json.loads(content)),
    from_children=lambda rate, arrays: Stream(*arrays, *rate),  # type: ignore[call-arg]
)


def jit(function: Callable[..., Any], static_count: int = 0) -> Any:
    """Compiles `function`, whose first `static_count` arguments are static.

    The result cannot be called inside another `jit`. A call with a user's stage is always traced,
    since that stage may read inputs that a fingerprint does not cover, such as files.
    """

    @functools.wraps(function)
    def call_exported(*arguments: Any) -> Any:
        static, dynamic = arguments[:static_count], arguments[static_count:]
        has_user_stage = any(isinstance(x, Stage) and not x.is_built_in() for x in static)
        if export_cache is None or has_user_stage or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return function(*arguments)
        arrays, structure = jax.tree.flatten(dynamic)
        array_types = [jax.typeof(array) for array in arrays]
        settings = jax.__version__, jax.default_backend(), _get_trace_settings()
        signature = repr((structure, array_types, settings))
        key = hash_objects(function, static, [Stream, *map(type, dynamic)], signature)

        def flat_function(*arrays: Any) -> Any:
            return function(*static, *jax.tree.unflatten(structure, arrays))

        content = export_cache(key, lambda: _serialize(flat_function, array_types))
        return export.deserialize(bytearray(content)).call(*arrays)

    options = {"xla_cpu_prefer_vector_width": 512}  # Where the CPU has AVX-512.
    return jax.jit(call_exported, static_argnums=range(static_count), compiler_options=options)


def _serialize(function: Callable[..., Any], array_types: Sequence[Any]) -> bytes:
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in array_types]
    return bytes(export.export(jax.jit(function))(*specs).serialize())


def _get_trace_settings() -> list[tuple[str, Any]]:
    return sorted((name, value) for name, value in jax.config.values.items() if "cache" not in name)
