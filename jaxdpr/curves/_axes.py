"""Where the levels lie, on axes that run from 0 to 1: as given, or on a logarithmic scale."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

Positions = Float[Array, "*region level"]

WARPS = 7.0, 60.0  # the least and the most for even levels


class Axes(NamedTuple):
    """The levels as given, on an axis that is always warped, and on that which evens them."""

    plain: Array
    logarithmic: Array
    evened: Array

    @classmethod
    def of(cls, positions: Positions) -> Self:
        # At levels 1, 2, …, this is log x, along which diminishing returns are straighter.
        warp = jnp.clip(_last(positions).astype(positions.dtype), *WARPS)
        return cls(plain(positions), evened(positions, warp), evened(positions))


def _last(positions: Positions) -> Int[Array, "*region 1"]:
    return (positions < positions[..., -1:]).sum(-1, keepdims=True, dtype=jnp.int32)


def plain(positions: Positions) -> Positions:
    distance = positions - positions[..., :1]
    return distance / jnp.where(distance[..., -1:] > 0, distance[..., -1:], 1)


def evened(positions: Positions, least_warp: ArrayLike = 1e-3) -> Positions:
    """The axis log(x − x₀ + δ) that puts the middle level halfway.

    Levels that rise geometrically become evenly spaced, even after a zero. Even ones stay so.
    A row may be padded by repeating its last level.
    """
    t = plain(positions)
    below, above = (jnp.take_along_axis(t, (_last(t) + odd) // 2, -1) for odd in (0, 1))
    middle = jnp.clip((below + above) / 2, 1e-15, 0.5)
    warp = jnp.maximum((1 - 2 * middle) / middle**2, least_warp)
    return jnp.log1p(warp * t) / jnp.log1p(warp)


def distinct(positions: Positions) -> Bool[Array, "*region level"]:
    """False on the padding of a row: the repeats of its last level."""
    return (jnp.roll(positions, 1, -1) < positions[..., -1:]).at[..., 0].set(True)


def shared_bins(positions: Float[Array, "region level"]) -> Float[Array, "region level bin"]:
    """Marks the places that lie together: equal positions or, if those are many, near ones."""
    flat, bins = positions.ravel(), 2 * positions.shape[1]
    in_order = jnp.sort(flat)
    ranks = jnp.cumsum(jnp.diff(in_order, prepend=in_order[:1]) > 0, dtype=jnp.int32)
    rank = ranks[jnp.searchsorted(in_order, flat)].reshape(positions.shape)
    return jax.nn.one_hot(rank * bins // jnp.maximum(ranks[-1] + 1, bins), bins, dtype=flat.dtype)
