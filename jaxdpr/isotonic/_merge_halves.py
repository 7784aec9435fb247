"""The fit on accelerators, which merges fitted halves by array operations in O(n log² n) work.

Every round has the same shapes and only looks entries up, so one short loop serves for all rounds.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Points = Float[Array, "rows n"]
Positions = Int[Array, "rows n"]


class _Runs(NamedTuple):
    """Runs of equal length, each fitted alone.

    Each point has Σw and Σwy from the start of its run, and to its end. Differences of one running
    sum would cancel.
    """

    fit: Points
    from_start: Float[Array, "2 rows n"]
    to_end: Float[Array, "2 rows n"]


def merge_halves(y: Points, w: Points) -> Points:
    """Fit runs of 2, 4, 8, ... points, each from the fits of its halves."""
    n = y.shape[1]
    rounds = (n - 1).bit_length()
    y, w = (
        jnp.pad(x.astype(jnp.float64), ((0, 0), (0, 2**rounds - n)))
        for x in (jnp.where(w > 0, y, 0), w)
    )
    sums, halves = jnp.stack([w, w * y]), 2 ** jnp.arange(rounds, dtype=jnp.int32)
    runs, _ = lax.scan(lambda runs, half: (_merge(runs, half), None), _Runs(y, sums, sums), halves)
    return runs.fit[:, :n]


def _merge(runs: _Runs, half: Int[Array, ""]) -> _Runs:
    """Lower the left half to at most λ, and raise the right half to at least λ.

    λ is the mean of the one new block, which holds the left points above λ and the right points
    below it. A value v is at most λ if the block that v would make has a mean of at least v.
    """
    fit, from_start, to_end = runs
    position = lax.broadcasted_iota(jnp.int32, fit.shape, 1)
    start, is_left = position & -2 * half, position & half == 0
    middle, stop = start + half, start + 2 * half

    def block(left: Positions, right: Positions) -> Array:
        """Σw and Σwy from `left` up to `right`."""
        on_left = jnp.where((left < middle)[None], _at(to_end, left), 0)
        return on_left + jnp.where((right > middle)[None], _at(from_start, right - 1), 0)

    def is_below(at: Positions) -> Array:
        return jnp.where(is_left, _at(fit, at) < fit, _at(fit, at) <= fit)

    # Each point tries its own value. Of equal values, only the innermost bounds a block.
    across = _first_failure(is_below, jnp.where(is_left, middle, start), half)
    inwards = jnp.where(is_left, position + 1, position - 1)
    is_edge = (inwards & half != position & half) | (_at(fit, inwards) != fit)
    weight, total = block(jnp.where(is_left, inwards, across), jnp.where(is_left, across, position))
    stays = is_edge & ((total >= weight * fit) == is_left)
    outer = jnp.where(is_left, inwards - start, stop - position)
    kept = _largest_by_place(outer, jnp.where(stays, position & -half, fit.shape[1]))

    left, right = start + _at(kept, start), stop - _at(kept, middle)
    weight, total = block(left, right)
    # A block with no weight takes the highest value that is at most λ.
    level = jnp.maximum(
        jnp.where(left > start, _at(fit, left - 1), -jnp.inf),
        jnp.where(right > middle, _at(fit, right - 1), -jnp.inf),
    )
    level = jnp.where(weight > 0, total / weight, level)
    # Halves that are in order already must not change, even by rounding.
    inner = _at(fit, middle - 1), _at(fit, middle)
    level = jnp.clip(level, jnp.minimum(*inner), jnp.maximum(*inner))
    return _Runs(
        jnp.where(is_left, jnp.minimum(fit, level), jnp.maximum(fit, level)),
        from_start + jnp.where(is_left[None], 0, _at(to_end, start)),
        to_end + jnp.where(is_left[None], _at(from_start, stop - 1), 0),
    )


def _first_failure(
    holds: Callable[[Positions], Bool[Array, "rows n"]], start: Positions, length: Array
) -> Positions:
    """By bisection, where `holds` turns false among `length` positions, a power of two."""
    found, stop = start, start + length
    for halving in range((start.shape[1] - 1).bit_length()):
        trial = jnp.minimum(found + (length >> halving), stop)
        found = jnp.where(holds(trial - 1), trial, found)
    return found


@jax.vmap
def _largest_by_place(values: Int[Array, " n"], places: Int[Array, " n"]) -> Int[Array, " n"]:
    return jnp.zeros_like(values).at[places].max(values, mode="drop")


def _at(values: Array, positions: Positions) -> Array:
    positions = jnp.broadcast_to(positions, values.shape)
    return jnp.take_along_axis(values, positions, -1, mode="clip", wrap_negative_indices=False)
