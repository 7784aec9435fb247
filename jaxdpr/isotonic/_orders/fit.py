"""The fit on a partial order, with its derivative, and its values at points of zero weight."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxdpr._xla.batching import if_needed, in_lanes
from jaxdpr._xla.fusion import opaque
from jaxdpr.isotonic._orders.cuts import best_closures
from jaxdpr.isotonic._orders.partition import Labels, Mask, Points, partition
from jaxdpr.isotonic._orders.staircases import best_staircases
from jaxdpr.isotonic._refusals import only_if_valid
from jaxdpr.isotonic._solve import Rows

Edges = Int[Array, "2 edge"]
Sizes = tuple[int, ...] | None


@functools.partial(jax.jit, static_argnames="sizes")
def ordered_fit(y: Rows, w: Rows, edges: Edges, sizes: Sizes) -> Rows:
    """The rising fit of each row, whose points may form a grid of these `sizes`."""

    def fit(y: Rows, w: Rows) -> Rows:
        fitted = _fit(y, w, edges, sizes)
        return if_needed(w == 0, functools.partial(_fill_gaps, edges), fitted, w)

    edges = opaque(edges)
    return only_if_valid(fit, opaque(y), opaque(w))


def _solve(y: Points, w: Points, edges: Edges, sizes: Sizes) -> Points:
    y, w = y.astype(jnp.float64), w.astype(jnp.float64)
    w /= w.max(0, keepdims=True)
    if sizes is not None and len(sizes) == 2:
        return partition(y, w, lambda *x: (best_staircases(sizes, *x[:2]), None), None)
    flow = jnp.zeros((edges.shape[1], y.shape[1]), y.dtype)
    return partition(y, w, functools.partial(best_closures, edges), flow)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _fit(y: Rows, w: Rows, edges: Edges, sizes: Sizes) -> Rows:
    return in_lanes(lambda y, w, edges: _solve(y, w, edges, sizes).astype(y.dtype), (y, w), edges)


@_fit.defjvp
def _derivative(sizes: Sizes, primals: tuple, tangents: tuple) -> tuple[Rows, Rows]:
    """That of the means over the blocks, which stay as they are."""
    y, w, edges = primals

    def find_blocks(y: Points, w: Points, edges: Edges) -> tuple[Points, Labels]:
        fit = _solve(y, w, edges, sizes)
        return fit.astype(y.dtype), _blocks(fit, w > 0, edges)

    fit, block = in_lanes(find_blocks, lax.stop_gradient((y, w)), edges)
    means, change = jax.jvp(functools.partial(_block_means, block), (y, w), tangents[:2])
    return fit + (means - lax.stop_gradient(means)), change


@functools.partial(jnp.vectorize, signature="(n),(n),(n)->(n)")
def _block_means(block: Array, y: Array, w: Array) -> Array:
    # Weights relative to the block's largest can be summed and multiplied without overflow.
    unit = jax.ops.segment_max(lax.stop_gradient(w), block, len(w))[block]
    w = jnp.where(w > 0, w / jnp.where(unit > 0, unit, 1), 0)
    mass, total = (jax.ops.segment_sum(x, block, len(w))[block] for x in (w, w * y))
    return total / jnp.where(mass > 0, mass, 1)


def _settled(change: Callable[[Any], Any], start: Array) -> Array:
    """Apply `change` until it changes nothing."""
    carry = start, change(start)
    return lax.while_loop(lambda x: (x[0] != x[1]).any(), lambda x: (x[1], change(x[1])), carry)[1]


def _blocks(fit: Points, weighted: Mask, edges: Edges) -> Labels:
    """Points with one value that are joined by edges. Each block is named by its first point.

    A point of zero weight joins others only if it lies between two weighted points of the block.
    """
    points, level = len(fit), fit[edges[0]] == fit[edges[1]]

    def beyond_weight(tail: Array, head: Array) -> Mask:
        def spread(reached: Mask) -> Mask:
            return reached.at[head].max(reached[tail] & level)

        return _settled(spread, weighted)

    between = beyond_weight(*edges) & beyond_weight(*edges[::-1])
    joins = level & between[edges[0]] & between[edges[1]]

    def merge(first: Labels) -> Labels:
        ends = first[edges]
        least = jnp.broadcast_to(jnp.where(joins, ends.min(0), points), ends.shape)
        first = first.at[ends, lax.broadcasted_iota(jnp.int32, ends.shape, 2)].min(least)
        return jnp.take_along_axis(first, first, 0)

    return _settled(merge, lax.broadcasted_iota(jnp.int32, fit.shape, 0))


def _fill_gaps(edges: Edges, fit: Rows, w: Rows) -> Rows:
    """Between the highest weighted point below and the lowest above, by the steps from each."""
    below, above, steps_up, steps_down = in_lanes(_neighbours, lax.stop_gradient((fit, w)), edges)
    low, high = (jnp.take_along_axis(fit, x, -1) for x in (below, above))
    share = steps_up.astype(fit.dtype) / jnp.maximum(steps_up + steps_down, 1).astype(fit.dtype)
    line = low + (high - low) * share
    return jnp.where(w > 0, fit, jnp.where(line > high, high, line))


def _neighbours(fit: Points, w: Points, edges: Edges) -> tuple[Labels, ...]:
    """Where no weighted point lies on one side, the most extreme of all stands in."""
    weighted = w > 0
    in_order = jnp.argsort(jnp.where(weighted, fit, jnp.inf), 0).astype(jnp.int32)
    rank, last = jnp.argsort(in_order, 0).astype(jnp.int32), weighted.sum(0, jnp.int32)[None] - 1

    def from_one_side(rank: Labels, tail: Array, head: Array) -> tuple[Labels, Labels]:
        own = jnp.where(weighted[..., None], jnp.stack([rank, 0 * rank], -1), 0)

        def spread(known: Array) -> Array:
            most = jnp.zeros_like(known).at[head].max(known[tail])
            return jnp.where(weighted[..., None], own, most.at[..., 1].add(1))

        found = _settled(spread, own)
        return found[..., 0], found[..., 1]

    (below, up), (above, down) = (
        from_one_side(rank, *edges),
        from_one_side(last - rank, *edges[::-1]),
    )
    return *(jnp.take_along_axis(in_order, x, 0) for x in (below, last - above)), up, down
