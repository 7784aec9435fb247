"""Pool adjacent violators (PAV) in linear time, arranged for a CPU.

Plain PAV spends its time on mispredicted branches. So each series is cut into pieces, which are
pooled side by side in vector lanes without a branch. Plain PAV then joins the few blocks that
remain. The result is exact, because violators may be pooled in any order.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, DTypeLike, Float, UInt

from jaxdpr._xla.kernels import read, write

LANES = 128  # pieces pooled side by side: fewer do not vectorise well
PIECE = 100  # most points in a piece, so that all the lanes stay in cache
STROKE = 16  # how many points of the fit `_paint` writes at once


class Block(NamedTuple):
    """The latest block of each lane. With an extra first axis, a log of it at every point."""

    mean: Array
    mass: Array
    below: Array  # the index, in the flattened log, of the block before this one


class Stack(NamedTuple):
    """Blocks as (mean, mass, end), with the leftmost on top. Entry 0 is a sentinel."""

    blocks: Float[Array, "capacity 3"]
    top: UInt[Array, ""]


def rows_to_fill_lanes(n: int) -> int:
    return math.ceil(LANES / math.ceil(n / PIECE))


def pool_adjacent_violators(
    y: Float[Array, "rows n"], w: Float[Array, "rows n"], dtype: DTypeLike
) -> Float[Array, "rows n"]:
    """Fit one series of any length, or up to `rows_to_fill_lanes(n)` series."""
    rows, n = y.shape
    windows = max(n // (PIECE * LANES), 1)
    pieces = math.ceil(n / (PIECE * windows))
    length = math.ceil(n / (pieces * windows))
    width = pieces * length
    y, w = (jnp.pad(x, ((0, 0), (0, max(width - n, 0)))) for x in (y, w))
    row, piece = jnp.divmod(jnp.arange(rows * pieces, dtype=jnp.uint32), jnp.uint32(pieces))

    def push_window(state: tuple[Array, Stack]) -> tuple[Array, Stack]:
        stop, stack = state  # the columns before `stop` are still to do
        start = jnp.maximum(stop, width) - width
        values, weights = (lax.dynamic_slice_in_dim(x, start, width, axis=1) for x in (y, w))
        column = start + lax.broadcasted_iota(jnp.uint32, weights.shape, 1)
        weights = jnp.where(column < stop, weights, 0)
        log = _pool_pieces(values.reshape(-1, length).T, weights.reshape(-1, length).T)
        first = row * n + start + piece * length
        return start, _push_pieces(stack, log, first, row * n + stop, (row + 1) * n)

    def finish(stop: Array, stack: Stack) -> Array:
        """Push the remaining windows, and enlarge the stack to full size if it runs out of room.

        The stack starts small, since most fits have few blocks, and clearing room for n of them
        would cost as much as the fit.
        """
        spare = len(stack.blocks) - width
        stop, stack = lax.while_loop(
            lambda state: (state[0] > 0) & (state[1].top < spare), push_window, (stop, stack)
        )
        if spare > n:
            return _paint(stack, n, dtype)
        return lax.cond(
            stop > 0,
            lambda: finish(stop, Stack(jnp.pad(stack.blocks, ((0, n), (0, 0))), stack.top)),
            lambda: _paint(stack, n, dtype),
        )

    capacity = rows * width + 1 + n // 16
    empty = Stack(jnp.full((capacity, 3), jnp.inf), jnp.uint32(0))
    if windows == 1:
        return _paint(push_window((jnp.uint32(n), empty))[1], rows * n, dtype).reshape(rows, n)
    return finish(jnp.uint32(n), empty).reshape(rows, n)


def _pool_pieces(y: Float[Array, "length lanes"], w: Float[Array, "length lanes"]) -> Block:
    """Pool most of the violators in each lane, and log the latest block before each point.

    A point that violates joins the latest block, which may then pool with the one below it.
    Violations with deeper blocks are left for `_push_pieces`, which follows the links in the log.
    """
    length, lanes = y.shape

    def meet_point(k: Array, state: tuple[Block, ...]) -> tuple[Block, ...]:
        log, block, below = state
        log = jax.tree.map(lambda entries, entry: write(entries, k, entry), log, block)
        value, weight = (read(x, k).astype(jnp.float64) for x in (y, w))

        total, mass = block.mass * block.mean + weight * value, block.mass + weight
        deeper = below.mean * mass > total
        total += jnp.where(deeper, below.mass * below.mean, 0)
        mass += jnp.where(deeper, below.mass, 0)
        joined = Block(total / mass, mass, jnp.where(deeper, below.below, block.below))
        opened = Block(value, weight, k * lanes + lane)
        remaining = below._replace(mean=jnp.where(deeper, -jnp.inf, below.mean))

        def choose(joined: Array, opened: Array, unchanged: Array) -> Array:
            return jnp.where(weight > 0, jnp.where(block.mean > value, joined, opened), unchanged)

        latest = jax.tree.map(choose, joined, opened, block)
        return log, latest, jax.tree.map(choose, remaining, block, below)

    lane = jnp.arange(lanes, dtype=jnp.uint32)
    floor = Block(jnp.full(lanes, -jnp.inf), jnp.zeros(lanes), lane)
    log = jax.tree.map(lambda entry: jnp.zeros((length + 1, lanes), entry.dtype), floor)
    state = (log, floor, floor)
    return lax.fori_loop(jnp.uint32(0), jnp.uint32(length + 1), meet_point, state)[0]


def _push_pieces(stack: Stack, log: Block, first: Array, stop: Array, row_end: Array) -> Stack:
    """Push the blocks that each lane ended with onto the stack, from right to left.

    The last three arguments give, for each lane, positions in the flattened input: of its first
    point, of the end of its window, and of the end of its series.
    """
    lanes = len(first)
    entries = jax.tree.map(jnp.ravel, log)

    def push_lane(done: Array, stack: Stack) -> Stack:
        offset, limit, barrier = (read(x, lanes - 1 - done) for x in (first, stop, row_end))

        def push_block(state: tuple[Array, Stack]) -> tuple[Array, Stack]:
            place, stack = state
            mean, mass, below = (read(column, place) for column in entries)
            end = jnp.minimum(offset + place // lanes, limit)
            return below, _push(stack, mean, mass, end, barrier)

        last = (log.mean.size - 1 - done, stack)
        return lax.while_loop(lambda state: read(entries.mass, state[0]) > 0, push_block, last)[1]

    return lax.fori_loop(jnp.uint32(0), jnp.uint32(lanes), push_lane, stack)


def _push(stack: Stack, mean: Array, mass: Array, end: Array, row_end: Array) -> Stack:
    """Plain PAV: pool a block with the top of the stack until the two are in order."""

    def violates(state: tuple[Array, ...]) -> Array:
        top, mean, _, _ = state
        top_mean, _, top_end = read(stack.blocks, top)
        return (mean > top_mean) & (top_end <= row_end.astype(jnp.float64))

    def pool(state: tuple[Array, ...]) -> tuple[Array, ...]:
        top, mean, mass, _ = state
        top_mean, top_mass, top_end = read(stack.blocks, top)
        mean = (mass * mean + top_mass * top_mean) / (mass + top_mass)
        return top - 1, mean, mass + top_mass, top_end

    state: tuple[Array, ...] = (stack.top, mean, mass, end.astype(jnp.float64))
    top, *pooled = lax.while_loop(violates, pool, state)
    return Stack(write(stack.blocks, top + 1, jnp.stack(pooled)), top + 1)


def _paint(stack: Stack, size: int, dtype: DTypeLike) -> Float[Array, " size"]:
    """Write each block's mean over its points, `STROKE` points at a time.

    A write may run past the end of its block, and the next block then overwrites the excess.
    """

    def strokes(width: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        def stroke(state: tuple[Array, ...]) -> tuple[Array, ...]:
            top, position, fit = state
            mean, _, end = read(stack.blocks, top)
            end = jnp.minimum(end, size).astype(jnp.uint32)
            fit = lax.dynamic_update_slice(fit, jnp.full(width, mean, dtype), [position])
            position = jnp.minimum(position + width, end)
            return top - (position == end).astype(jnp.uint32), position, fit

        return lax.while_loop(lambda state: state[1] <= size - width, stroke, state)

    blank = (stack.top, jnp.uint32(0), jnp.zeros(size, dtype))
    return strokes(1, strokes(STROKE, blank))[2]
