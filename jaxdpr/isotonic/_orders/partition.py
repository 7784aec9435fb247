"""Recursive partitioning (Maxwell and Muckstadt 1985; Luss, Rosset and Shahar 2012).

Take a block with weighted mean m. The points whose fit exceeds m form the upper set with the
largest Σ w (y − m), and the two parts can then be fitted apart. Every round splits all blocks at
once, until none gains by it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Points = Float[Array, "point problem"]
Labels = Int[Array, "point problem"]
Mask = Bool[Array, "point problem"]

Splitter = Callable[[Points, Labels, Any], tuple[Mask, Any]]
"""From the gains and the blocks to the best upper set of each, and what it keeps for next time."""

# A round with no split still refines the means, after which a very light point may show a gain.
QUIET_ROUNDS = 2


class Blocks(NamedTuple):
    label: Labels
    """A block of k points has the k labels from this one on to itself."""
    mean: Points
    residual: Points
    low: Points
    high: Points
    """The means at which earlier blocks were split, which rounding must not cross."""


def partition(y: Points, w: Points, best_upper_sets: Splitter, memory: Any) -> Points:
    """The fit at the weighted points. It is monotone at the others too."""

    def advance(carry: tuple[Array, Blocks, Any]) -> tuple[Array, Blocks, Any]:
        quiet, blocks, memory = carry
        upper, memory = best_upper_sets(w * blocks.residual, blocks.label, memory)
        split = _split(blocks, upper, w)
        return jnp.where((split.label == blocks.label).all(), quiet + 1, 0), split, memory

    zeros, none = jnp.zeros_like(y), jnp.zeros(y.shape, jnp.int32)
    whole = _split(Blocks(none, zeros, y, zeros - jnp.inf, zeros + jnp.inf), none > 0, w)
    start = jnp.int32(0), whole, memory
    _, blocks, _ = lax.while_loop(lambda carry: carry[0] < QUIET_ROUNDS, advance, start)
    return jnp.clip(blocks.mean, blocks.low, blocks.high)


def _split(blocks: Blocks, upper: Mask, w: Points) -> Blocks:
    label, mean, residual, low, high = blocks
    problems = w.shape[1]
    lower_part = 2 * (label * problems + lax.broadcasted_iota(jnp.int32, w.shape, 1))
    part = lower_part + upper.astype(jnp.int32)
    terms = jnp.stack([w, w * residual, jnp.ones_like(w)], -1).reshape(-1, 3)
    sums = jax.ops.segment_sum(terms, part.ravel(), 2 * w.size, mode="promise_in_bounds")
    mass, total, _ = jnp.moveaxis(sums.at[part].get(mode="promise_in_bounds"), -1, 0)
    others = sums.at[part ^ 1, 2].get(mode="promise_in_bounds").astype(jnp.int32)
    shift, edge = jnp.where(mass > 0, total / mass, 0), jnp.clip(mean, low, high)
    return Blocks(
        label + jnp.where(upper, others, 0),
        mean + shift,
        residual - shift,
        jnp.where(upper & (others > 0), edge, low),
        jnp.where(~upper & (others > 0), edge, high),
    )
