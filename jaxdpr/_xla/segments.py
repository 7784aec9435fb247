"""Sums over the segments of a row, which are taken in float64 and have every derivative."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Bool, Float

from jaxdpr._xla.kernels import by_device

TILE = 2**13  # points, whose running sums stay in the cache
PIECE = 32

Rows = Float[Array, "*batch n"]


def segment_totals(terms: Rows, opens: Bool[Array, "*batch n"]) -> Rows:
    """At each point, the sum over its segment. One `opens` at the start of each row."""
    return _totals_p.bind(terms, opens)


def _totals(terms: Rows, opens: Bool[Array, "*batch n"]) -> Rows:
    rows, tile = (x.reshape(-1, x.shape[-1]) for x in (terms, opens)), 1 + TILE // terms.shape[-1]
    forms = {"cpu": totals_in_a_kernel, "elsewhere": totals_by_scatter}
    with jax.enable_x64():
        return by_device(*rows, **forms, tile=tile).reshape(terms.shape)


def totals_in_a_kernel(terms: Rows, opens: Array) -> Rows:
    """Running sums from the right, whose last value in each segment is then carried back.

    A CPU cannot predict where segments end, so pieces are taken side by side, with no branch.
    """

    def in_pieces(rows: Array) -> Array:
        return jnp.pad(rows.ravel(), (0, -rows.size % PIECE)).reshape(-1, PIECE).T

    def add(running: Array, point: tuple[Array, Array]) -> tuple[Array, Array]:
        running += point[0].astype(jnp.float64)
        return jnp.where(point[1], 0, running), running.astype(terms.dtype)

    def carry_on(total: Array, point: tuple[Array, Array]) -> tuple[Array, Array]:
        return (jnp.where(point[1], point[0], total),) * 2

    opens = in_pieces(opens)
    sums = _across_pieces(add, (in_pieces(terms), opens), jnp.float64, reverse=True)
    totals = _across_pieces(carry_on, (sums, opens), terms.dtype, reverse=False)
    return totals.T.ravel()[: terms.size].reshape(terms.shape)


def _across_pieces(step: Any, points: tuple[Array, Array], dtype: Any, reverse: bool) -> Array:
    """Scan the pieces as if they were one, for a `step` that adds to its carry or, at an opening,
    forgets it. A first scan finds what each piece hands on, and a second starts from that."""

    def summarise(carry: tuple[Array, Array], point: tuple[Array, Array]) -> tuple[Any, None]:
        return (step(carry[0], point)[0], carry[1] | point[1]), None

    def hand_on(received: Array, piece: tuple[Array, Array]) -> tuple[Array, Array]:
        own, forgets = piece
        return jnp.where(forgets, own, own + received), received

    zeros = jnp.zeros(points[0].shape[1], dtype)
    pieces, _ = lax.scan(summarise, (zeros, zeros > 0), points, reverse=reverse)
    _, received = lax.scan(hand_on, zeros[0], pieces, reverse=reverse)
    return lax.scan(step, received, points, reverse=reverse)[1]


def totals_by_scatter(terms: Rows, opens: Array) -> Rows:
    segment = jnp.cumsum(opens.ravel(), dtype=jnp.int32) - 1
    wide = terms.ravel().astype(jnp.float64)
    sums = jax.ops.segment_sum(wide, segment, len(wide), indices_are_sorted=True)
    return sums[segment].reshape(terms.shape).astype(terms.dtype)


def _batched(arrays: Any, axes: Any) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    moved = (batching.bdim_at_front(x, axis, size) for x, axis in zip(arrays, axes, strict=True))
    return segment_totals(*moved), 0


# A primitive, because a kernel cannot be transposed. The operation is its own transpose.
_totals_p = Primitive("segment_totals")
_totals_p.def_impl(jax.jit(_totals))
_totals_p.def_abstract_eval(lambda terms, _: terms.update(weak_type=False))
mlir.register_lowering(_totals_p, mlir.lower_fun(_totals, multiple_results=False))
ad.defjvp(_totals_p, lambda tangent, _, opens: segment_totals(tangent, opens), None)
ad.primitive_transposes[_totals_p] = lambda cotangent, _, opens: [
    segment_totals(ad.instantiate_zeros(cotangent), opens),
    None,
]
batching.primitive_batchers[_totals_p] = _batched
