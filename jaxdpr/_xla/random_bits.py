"""Normal and Gumbel draws, several times faster on a CPU than those of `jax.random`.

They need only sums, products, a quotient and a root, which XLA vectorises across paths.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxdpr._xla.batching import paths_first
from jaxdpr._xla.fusion import once

# Counter-based, with 64-bit keys: a million paths stay distinct, and batching changes no draw.
GENERATOR = "philox4x32"
ORDINARY = "threefry2x32"
PHILOX_ROUNDS = 10
PHILOX_MULTIPLIER = np.uint32(0xD256D193)
PHILOX_KEY_STEP = 0x9E3779B9

Words = UInt32[Array, "..."]


def standard_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Independent N(0, 1) draws in the default precision, from a key of any kind.

    The tails reach 6.7 in float32 and 9.4 in float64. The extra bits of float64 only refine the
    same draws, so a study meets the same noise in either precision.
    """
    count = math.prod(shape)
    draw = paths_first(functools.partial(_box_muller, pairs=(count + 1) // 2))
    return draw(*key_words(key))[:count].reshape(shape)


def key_words(key: PRNGKeyArray) -> tuple[Words, Words]:
    """Two words that stand for a key of any kind."""
    seed = jax.random.key_data(key)
    if seed.shape != (2,):
        seed = jax.random.bits(key, (2,), jnp.uint32)
    return seed[0], seed[1]


def ordinary_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key of the one kind that every sampler of `jax.random` takes, `poisson` included."""
    return jax.random.wrap_key_data(jnp.stack(key_words(key)), impl=ORDINARY)


def with_any_sampler(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function whose arguments hold keys of the kind `GENERATOR`, whatever it draws.

    `jax.random.poisson` refuses that kind. A function that calls it is traced again, with the same
    keys read as ordinary ones. Those are slower, so no other function gets them.
    """

    def read_as(kind: str, values: Any) -> Any:
        def convert(x: Any) -> Any:
            return jax.random.wrap_key_data(jax.random.key_data(x), impl=kind) if _is_key(x) else x

        return jax.tree.map(convert, values)

    try:
        return function(*arguments)
    except NotImplementedError as error:
        if "threefry" not in str(error):
            raise
    return read_as(GENERATOR, function(*read_as(ORDINARY, arguments)))


def as_words(tree: Any) -> list[Array]:
    """The leaves of a tree, with its keys as plain words, which NumPy can hold."""
    return [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(tree)]


def from_words(words: list[Array], like: Any) -> Any:
    """The inverse of `as_words`, for a tree with the structure and the dtypes of `like`."""
    forms, tree = jax.tree.flatten(like)
    return jax.tree.unflatten(
        tree,
        [
            jax.random.wrap_key_data(x, dtype=form.dtype) if _is_key(form) else x
            for x, form in zip(words, forms, strict=True)
        ],
    )


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def gumbel_at(words: Sequence[Words], index: Int[Array, "entry ..."]) -> Float[Array, "entry ..."]:
    """Entries of a key's sequence of Gumbel draws, without drawing those before them.

    The key is well mixed already, so two keyed rounds of MurmurHash3's finaliser are enough.
    """
    bits = index.astype(jnp.uint32)
    for word in once(words):
        bits = bits + word[None]
        for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    uniform = ((bits >> 9).astype(jnp.int32).astype(float) + 0.5) * 2.0**-23
    return -_log(-_log(uniform))


def _box_muller(key: Words, stream: Words, pairs: int) -> Float[Array, "... draw"]:
    """√(−2 log u)·(cos 2πv, sin 2πv), for uniform u and v."""
    counter = lax.broadcasted_iota(jnp.uint32, (pairs, key.size), 0)
    key_row, left = (jnp.broadcast_to(x.ravel(), counter.shape) for x in once([key, stream]))
    u, v = philox(key_row, left, counter)
    u_fraction = v_fraction = jnp.full(u.shape, 0.5)
    if jax.enable_x64.value:
        u_fraction, v_fraction = (
            (word.astype(float) + 0.5) * 2.0**-32 for word in philox(key_row, left, ~counter)
        )
    radius = jnp.sqrt(-2 * _log((u.astype(float) + u_fraction) * 2.0**-32))
    quarter_turn = jnp.array([0, 2**30], jnp.uint32)[:, None, None]
    turns = ((v[None] - quarter_turn).view(jnp.int32).astype(float) + v_fraction[None]) * 2.0**-32
    draws = (radius[None] * _cos_of_turns(turns)).reshape(2 * pairs, key.size)
    return draws.T.reshape(*key.shape, 2 * pairs)


def philox(key: Words, left: Words, right: Words) -> Sequence[Words]:
    """Philox2x32-10 (Salmon et al. 2011): two random words from a key and a two-word counter."""
    for index in range(PHILOX_ROUNDS):
        round_key = key + np.uint32(index * PHILOX_KEY_STEP % 2**32)
        high, low = lax.mulhi(left, PHILOX_MULTIPLIER), left * PHILOX_MULTIPLIER
        left, right = high ^ round_key ^ right, low
    return once([left, right])


def _log(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(2^e·m) = e log 2 + 2 artanh s, with s = (m − 1)/(m + 1) and m within √2 of one."""
    info = jnp.finfo(x.dtype)
    bits = x.view(f"int{info.bits}")
    exponent = (bits - np.array(0.5**0.5, x.dtype).view(bits.dtype)) >> info.nmant
    mantissa = (bits - (exponent << info.nmant)).view(x.dtype)
    terms = 5 if info.bits == 32 else 10
    artanh = _odd_series([1 / (2 * k + 1) for k in range(terms)], (mantissa - 1) / (mantissa + 1))
    return exponent.astype(jnp.int32).astype(x.dtype) * math.log(2) + 2 * artanh


def _cos_of_turns(turns: Float[Array, "..."]) -> Float[Array, "..."]:
    """cos 2πt = sin 2π(¼ − |t|), for |t| ≤ ½."""
    terms = 6 if turns.dtype == jnp.float32 else 11
    sine = [(-1) ** k / math.factorial(2 * k + 1) for k in range(terms)]
    return _odd_series(sine, 2 * math.pi * (0.25 - jnp.abs(turns)))


def _odd_series(coefficients: list[Any], x: Float[Array, "..."]) -> Float[Array, "..."]:
    """c₀x + c₁x³ + c₂x⁵ + …, by Horner's rule."""
    square = x * x
    return x * functools.reduce(lambda total, c: total * square + c, reversed(coefficients))
