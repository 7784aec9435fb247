"""The best upper set of each block of a grid with two axes (Spouge, Wan and Wilbur 2003).

An upper set is a staircase: each row is cut at one column, and later rows are cut no further right.
A dynamic program finds the best cuts. In differences from one column to the next, it becomes

    u(r, c) = gain(r, c) + max(u(r − 1, c), 0) + min(u(r, c + 1), 0)

where a neighbour in another block counts as zero. Going back from the last row, each row is cut at
the first column with u > 0 that the next row allows. All blocks share the two sweeps, which take a
whole diagonal at a time.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxdpr.isotonic._orders.partition import Labels, Mask, Points


def best_staircases(sizes: tuple[int, ...], gain: Points, label: Labels) -> Mask:
    is_tall = sizes[0] > sizes[1]  # a diagonal has an entry for each row, so rows should be few

    def by_diagonal(values: Array, fill: int) -> Array:
        grid = values.reshape(*sizes, -1)
        return _skewed((grid.swapaxes(0, 1) if is_tall else grid)[:, ::-1], fill)

    def gather(before: tuple[Array, Array], here: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (u, earlier), (gain, label) = before, here
        with_right, with_below = label == earlier, label == _shifted(earlier, 1, -2)
        u = (
            gain
            + jnp.where(with_below, jnp.maximum(_shifted(u, 1, 0), 0), 0)
            + jnp.where(with_right, jnp.minimum(u, 0), 0)
        )
        return (u, label), (u > 0, with_right, with_below)

    def cut(after: tuple[Array, Array], here: tuple[Array, ...]) -> tuple[tuple, Array]:
        (follows, forbids), (gains, with_right, with_below) = after, here
        upper = follows | (gains & ~_shifted(forbids, -1, False))
        return (upper & with_right, ~upper & with_below), upper

    gain, label = by_diagonal(gain, 0), by_diagonal(label, -1)
    _, found = lax.scan(gather, (jnp.zeros_like(gain[0]), label[0] * 0 - 2), (gain, label))
    none = jnp.zeros_like(found[0][0])
    upper = _unskewed(lax.scan(cut, (none, none), found, reverse=True)[1])[:, ::-1]
    return (upper.swapaxes(0, 1) if is_tall else upper).reshape(-1, upper.shape[-1])


def _shifted(diagonal: Array, by: int, fill: int) -> Array:
    return lax.pad(diagonal, jnp.array(fill, diagonal.dtype), [(by, -by, 0), (0, 0, 0)])


def _skewed(grid: Array, fill: int) -> Array:
    """Entry (r, c) moved to (r + c, r). Reading longer rows as shorter ones shifts each by one."""
    rows, columns, problems = grid.shape
    padded = jnp.pad(grid, ((0, 0), (0, rows), (0, 0)), constant_values=fill)
    flat = padded.reshape(-1, problems)[: rows * (rows + columns - 1)]
    return flat.reshape(rows, -1, problems).swapaxes(0, 1)


def _unskewed(diagonals: Array) -> Array:
    count, rows, problems = diagonals.shape
    flat = jnp.pad(diagonals.swapaxes(0, 1).reshape(-1, problems), ((0, rows), (0, 0)))
    return flat.reshape(rows, count + 1, problems)[:, : count + 1 - rows]
