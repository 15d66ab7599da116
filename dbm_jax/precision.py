"""Matrix products in float32 or bfloat16, selected by the dtype of the weights.

A CPU with bfloat16 instructions multiplies bfloat16 matrices twice as fast, but only if the
operands have that dtype: XLA's CPU backend ignores precision hints.
"""

from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dbm_jax.errors import InputError

MATMUL_DTYPES = "float32", "bfloat16"


def use_full_precision() -> AbstractContextManager:
    """Returns a context in which float32 products are not rounded to TF32 or bfloat16."""
    return jax.default_matmul_precision("highest")


def check_matmul_dtype(products: str) -> None:
    """Raises `InputError` unless the setting `products` is in `MATMUL_DTYPES`."""
    if products not in MATMUL_DTYPES:
        raise InputError(f"products must be one of {list(MATMUL_DTYPES)}, got {products!r}")


def cast_matrices[Tree](tree: Tree, dtype: str) -> Tree:
    """Casts the rank-2 leaves of `tree` to `dtype`. Vectors, such as biases, are unchanged."""
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if leaf.ndim == 2 else leaf, tree)


def matmul(values: Float[Array, "... D"], weights: Float[Array, "D E"]) -> Float[Array, "... E"]:
    """Returns `values @ weights`, accumulated in float32, with operands in `weights.dtype`."""
    if weights.dtype == jnp.bfloat16:
        return _matmul_bfloat16(values, weights)
    return jnp.matmul(values, weights, precision="highest")


@jax.custom_vjp
def _matmul_bfloat16(values: Array, weights: Array) -> Array:
    values = values.astype(weights.dtype)
    return jnp.matmul(values, weights, precision="default", preferred_element_type=jnp.float32)


def _matmul_forward(values: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    return _matmul_bfloat16(values, weights), (values, weights)


def _matmul_backward(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """Computes both gradients in bfloat16, where JAX's default rule would use float32."""
    values, weights = operands
    rows, cotangent_rows = values.reshape(-1, len(weights)), cotangent.reshape(-1, weights.shape[1])
    weight_gradient = _matmul_bfloat16(rows.T, cotangent_rows.astype(weights.dtype))
    return _matmul_bfloat16(cotangent, weights.T), weight_gradient.astype(weights.dtype)


_matmul_bfloat16.defvjp(_matmul_forward, _matmul_backward)
