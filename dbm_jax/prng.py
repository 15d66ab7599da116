"""Hash-based pseudorandom numbers, for where JAX's default generator slows a training step."""

import math

import jax
import jax.numpy as jnp
from jax.extend.random import define_prng_impl
from jaxtyping import Array, Float, PRNGKeyArray

_MURMUR_ROUNDS = (16, 0x85EBCA6B), (13, 0xC2B2AE35)
_GOLDEN_RATIO = 0x9E3779B9
_MANTISSA_BITS = 24


def sample_uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "... D"]:
    """Samples [0, 1) by hashing the sum of one random word per row and one per column.

    The hash is MurmurHash3's finalizer. On a CPU, an RBM's training step takes 1.5 times as long
    with `jax.random.uniform`.
    """
    row_key, column_key = jax.random.split(key)
    row_words = jax.random.bits(row_key, (*shape[:-1], 1), jnp.uint32)
    words = _mix_bits(row_words + jax.random.bits(column_key, shape[-1:], jnp.uint32))
    return (words >> (32 - _MANTISSA_BITS)) * 2.0**-_MANTISSA_BITS


def derive_splitmix_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Derives a `jax.random` key for 32-bit SplitMix (Steele et al. 2014), for data augmentation.

    Augmentation makes dozens of small draws. On a CPU, the lip CNN's training step takes twice as
    long to compile with the default key type. The period, 2^32, is too short for Markov chains.
    """
    return jax.random.wrap_key_data(jax.random.bits(key, (1,), jnp.uint32), impl=_SPLITMIX)


def _mix_bits(words: Array) -> Array:
    for shift, multiplier in _MURMUR_ROUNDS:
        words = (words ^ (words >> shift)) * jnp.uint32(multiplier)
    return words


def _generate_word(key: Array, counter: Array) -> Array:
    words = _mix_bits(key[0] + jnp.uint32(_GOLDEN_RATIO) * (counter.astype(jnp.uint32) + 1))
    return words ^ (words >> 16)


def _generate_words(key: Array, shape: tuple[int, ...]) -> Array:
    return _generate_word(key, jnp.arange(math.prod(shape)).reshape(shape))


def _generate_bits(key: Array, bit_width: int, shape: tuple[int, ...]) -> Array:
    return _generate_words(key, shape).astype(f"uint{bit_width}") << max(bit_width - 32, 0)


_SPLITMIX = define_prng_impl(
    name="split_mix",
    tag="mix",
    key_shape=(1,),
    seed=lambda seed: seed.astype(jnp.uint32)[None],
    split=lambda key, shape: _generate_words(key, shape)[..., None],
    fold_in=lambda key, counter: _generate_word(key, jnp.asarray(counter))[None],
    random_bits=_generate_bits,
)
