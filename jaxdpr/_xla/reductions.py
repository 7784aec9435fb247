"""Sums, extremes and averages over a short first axis, which broadcast over the other axes.

On a CPU, XLA's own reductions are slow on short axes, and round differently as the batch grows.
There these combine the terms in a fixed order, so a path gets the same result in any company.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.fusion import once
from jaxdpr._xla.kernels import read, write
from jaxdpr._xla.machine.target import is_for_cpu

LONGEST_UNROLLED = 64
STRETCH = 8  # terms unrolled at a time, along a longer axis
MOST_SLABS = 20  # read side by side in one kernel
TERMS_A_KERNEL = 160

Combine = Callable[[Array, Array], Array]
Terms = Float[Array, "term ..."]
Mask = Bool[Array, "term ..."]


def fold(combine: Callable[[Any, Any], Any], rows: Any, initial: Any = None) -> Any:
    """`functools.reduce` along the first axis."""
    length = len(jax.tree.leaves(rows)[0])
    if length <= LONGEST_UNROLLED:
        first = [] if initial is None else [initial]
        return functools.reduce(combine, [*first, *(_row(rows, i) for i in range(length))])
    if initial is None:
        initial, rows = _row(rows, 0), jax.tree.map(lambda x: x[1:], rows)
    return lax.scan(lambda x, row: (combine(x, row), None), initial, rows, unroll=STRETCH)[0]


def accumulate(combine: Callable[[Any, Any], Any], rows: Any, initial: Any) -> Any:
    """`fold`, for a `combine` that is much larger than a sum."""
    length = len(jax.tree.leaves(rows)[0])
    if length <= MOST_SLABS:
        return fold(combine, rows, initial)
    return lax.scan(lambda x, row: (once(combine(x, row)), None), initial, rows, unroll=4)[0]


def _row(arrays: Any, index: int) -> Any:
    return jax.tree.map(lambda x: lax.index_in_dim(x, index, keepdims=False), arrays)


@functools.partial(jax.jit, static_argnames=("combine", "term"))
def reduce_rows(combine: Combine, *arrays: Any, term: Callable[..., Any] = lambda x: x) -> Any:
    """Fold each array of `term(*arrays)` with an associative and commutative `combine`, once.

    A long axis is cut into slabs, which are combined first, so that the terms are never stored.
    """
    if not is_for_cpu():
        reduce = _REDUCTIONS[combine]
        return jax.tree.map(lambda x: reduce(x, 0), term(*arrays))
    length, combine_all = len(jax.tree.leaves(arrays)[0]), functools.partial(jax.tree.map, combine)
    if length <= MOST_SLABS:
        return once(functools.reduce(combine_all, (term(*_row(arrays, i)) for i in range(length))))
    height = _slab_height(length)
    cuts = (slice(start, start + height) for start in range(0, length + 1, height))
    *slabs, rest = (term(*jax.tree.map(operator.itemgetter(cut), arrays)) for cut in cuts)
    combined = once(functools.reduce(combine_all, slabs))
    return reduce_rows(combine, jax.tree.map(lambda *x: jnp.concatenate(x), combined, rest))


def _slab_height(length: int) -> int:
    return max(STRETCH, length // MOST_SLABS)


def _sum(terms: Array, axis: int) -> Array:
    return terms.sum(axis, terms.dtype)


def total(terms: Terms, initial: Array | None = None) -> Array:
    """The sum along the first axis."""
    if not is_for_cpu():
        return _sum(terms, 0) if initial is None else initial + _sum(terms, 0)
    return fold(lax.add, terms, initial)


def add_up(terms: Terms) -> Array:
    """The sum along a first axis of any length, a million included."""
    return reduce_rows(lax.add, terms)


def sum_all(terms: Float[Array, "..."]) -> Float[Array, ""]:
    """The sum of every entry."""
    return terms if terms.ndim == 0 else total(terms.ravel())


def sum_of_squares(values: Float[Array, "..."]) -> Float[Array, ""]:
    return total(once(values.ravel() ** 2))


def running_totals(terms: Array) -> Array:
    """`cumsum` along the first axis."""
    return lax.scan(lambda before, x: (before + x,) * 2, jnp.zeros_like(terms[0]), terms)[1]


def running_least(values: Array) -> Array:
    """The least of each entry and those after it, along the first axis."""
    if not is_for_cpu():
        return lax.cummin(values, reverse=True)
    return lax.scan(lambda later, x: (smaller(later, x),) * 2, values[-1], values, reverse=True)[1]


def fold_over(combine: Combine, term: Callable[[Any], Array], rows: Any, initial: Array) -> Array:
    """Combine `term(row)` over the rows, or over `range(rows)`. A GPU does so without a loop."""
    if not is_for_cpu():
        rows = jnp.arange(rows, dtype=jnp.int32) if isinstance(rows, int) else rows
        return combine(initial, _REDUCTIONS[combine](jax.vmap(term)(rows), 0))
    if isinstance(rows, int):  # a kernel that slices its own index is not vectorised
        return lax.fori_loop(jnp.int32(0), rows, lambda i, x: combine(x, term(i)), initial)
    return lax.scan(lambda x, row: (combine(x, term(row)), None), initial, rows)[0]


def count(mask: Mask) -> Int[Array, "..."]:
    return reduce_rows(lax.add, mask.astype(jnp.int32))


def all_true(mask: Mask) -> Bool[Array, "..."]:
    """`mask.all(0)`, which a fused loop can hold."""
    return fold(jnp.logical_and, mask)


def smaller(a: Array, b: Array) -> Array:
    """`minimum` in one instruction, where it spends three on NaN. A NaN in `b` is passed over."""
    return lax.select(b < a, b, a)


def greater(a: Array, b: Array) -> Array:
    """`maximum`, in the manner of `smaller`."""
    return lax.select(b > a, b, a)


_REDUCTIONS: dict[Any, Callable[[Array, int], Array]] = {
    lax.add: _sum,
    **dict.fromkeys([smaller, lax.min], jnp.min),
    **dict.fromkeys([greater, lax.max], jnp.max),
}


def least(values: Terms, among: Mask | None = None) -> Array:
    """The least of the values that are `among`, or infinity if none is."""
    return reduce_rows(smaller, values if among is None else jnp.where(among, values, jnp.inf))


def greatest(values: Terms, among: Mask | None = None) -> Array:
    """The greatest of the values that are `among`, or minus infinity if none is."""
    return reduce_rows(greater, values if among is None else jnp.where(among, values, -jnp.inf))


def weighted_sum(weights: Terms, values: Terms) -> Array:
    if not is_for_cpu():
        return total(weights * values)
    return fold(lambda sum, pair: sum + pair[0] * pair[1], (weights, values), 0 * weights[0])


def weighted_mean(p: Terms, values: Terms, near: Array | None = None) -> Array:
    """Σ p·values, for p that add up to one.

    It is summed as differences from a value `near` the answer, so that an offset costs no digits.
    By default that value comes from a first, rough sum.
    """
    near = once(total(p * values)) if near is None else near
    return once(near + total(p * (values - near[None])))


def largest_weighted_sum(rows: Float[Array, "row term ..."]) -> Callable[[Terms], Array]:
    """The function that takes weights w to max(0, max_r Σ_t w_t rows_rt), for use in a loop."""
    if not is_for_cpu():
        return lambda weights: jnp.maximum((rows * weights[None]).sum(1).max(0), 0)
    # The rows go in groups of a kernel each, filled up with rows of zeros.
    many = math.ceil(len(rows) / max(1, TERMS_A_KERNEL // rows.shape[1]))
    groups = jnp.pad(rows, [(0, -len(rows) % many)] + [(0, 0)] * (rows.ndim - 1))
    groups = groups.reshape(many, -1, *rows.shape[1:])

    def largest(weights: Terms) -> Array:
        def offer(best: Array, group: Array) -> Array:
            return fold(lambda x, row: greater(x, weighted_sum(weights, row)), group, best)

        zero = jnp.zeros_like(weights[0])
        if many == 1:
            return offer(zero, rows)
        # A kernel that slices its own group is not vectorised.
        return lax.scan(lambda best, group: (offer(best, once(group)), None), zero, groups)[0]

    return largest


def weighted_squares(
    columns: Float[Array, "term column"], target: Terms, weights: Any, parts: Any = None
) -> Any:
    """Σ_t weight_t (column_t − target_t)² for each column. A tuple of weights shares one pass.

    Given the `parts` from `parts_of_squares`, it has only to finish the sum.
    """
    arrays = columns, *jax.tree.map(lambda x: x[:, None], (target, weights))
    if parts is None:
        return reduce_rows(lax.add, *arrays, term=_weighted_square)
    whole = len(columns) - len(columns) % _slab_height(len(columns))
    rest = _weighted_square(*jax.tree.map(lambda x: x[whole:], arrays))
    return reduce_rows(lax.add, jax.tree.map(lambda *x: jnp.concatenate(x), parts, rest))


def parts_of_squares(
    columns: Float[Array, "term column"], target: Terms, weights: Any, since: Any = None
) -> Any:
    """The partial sums of a long `weighted_squares`, in the order that it would add them.

    `since` is the earlier parts, and the one term that has changed. Only its part is added again,
    from the start, so no rounding builds up.
    """
    height = _slab_height(len(columns))
    slabs = len(columns) // height

    def added(rows: Any) -> Any:
        terms = (_weighted_square(*_row(rows, slab)) for slab in range(slabs))
        return once(functools.reduce(functools.partial(jax.tree.map, lax.add), terms))

    arrays = columns, *jax.tree.map(lambda x: x[:, None], (target, weights))
    arrays = jax.tree.map(lambda x: x[: slabs * height].reshape(slabs, height, -1), arrays)
    if since is None:
        return added(arrays)
    parts, part = since[0], since[1] % height
    renewed = added(jax.tree.map(lambda x: read(x, part, 1), arrays))
    return jax.tree.map(lambda old, new: write(old, part, new), parts, renewed)


def _weighted_square(values: Array, target: Array, weights: Any) -> Any:
    return jax.tree.map(lambda weight: weight * (values - target) ** 2, weights)


@paths_last
def softmax(logits: Terms, among: Mask) -> Terms:
    """exp(logits), scaled to add up to one over those that are `among`, and zero elsewhere."""
    odds = once(jnp.where(among, jnp.exp(logits - greatest(logits, among)[None]), 0))
    return odds / once(total(odds))[None]
