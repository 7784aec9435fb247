"""Choosing the algorithm by the length of the series and the kind of device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, DTypeLike, Float

from jaxdpr._xla.kernels import by_device
from jaxdpr._xla.segments import totals_by_scatter, totals_in_a_kernel
from jaxdpr.isotonic._max_min import max_min
from jaxdpr.isotonic._merge_halves import merge_halves
from jaxdpr.isotonic._pool_adjacent import pool_adjacent_violators, rows_to_fill_lanes

Rows = Float[Array, "*batch n"]

SHORT_ROW = 20  # the longest series for which the quadratic formula is fastest
SHORT_TILE = 4_000  # points of short series fitted at once, so that they stay in cache


def solve(y: Rows, w: Rows, increasing: bool, dtype: DTypeLike) -> Rows:
    """The fit at the weighted points, as `dtype`. Another point's lies between its neighbours'.

    Call it with float64 enabled. Sums are always taken in float64: in float32 those of long
    blocks would stall, and the products of large or small weights and values would not fit.
    """
    return _by_rows(y, w, increasing, dtype, lambda fit, *_: fit)


def solve_with_blocks(y: Rows, w: Rows, increasing: bool) -> tuple[Rows, Array, Rows]:
    """`solve`, whether each point opens a block, and its share of the block's weight."""

    def describe(means: Rows, w: Rows, totals: Callable[[Rows, Array], Rows]) -> Any:
        # The points of a block hold copies of one number, not yet rounded to y's precision.
        opens = jnp.pad(means[:, 1:] != means[:, :-1], ((0, 0), (1, 0)), constant_values=True)
        wide = w.astype(jnp.float64)
        share = jnp.where(w > 0, wide / totals(wide, opens), 0)
        return means.astype(y.dtype), opens, share.astype(w.dtype)

    return _by_rows(y, w, increasing, jnp.float64, describe)


def _by_rows(
    y: Rows,
    w: Rows,
    increasing: bool,
    dtype: DTypeLike,
    then: Callable[..., Any],
) -> Any:
    """`then(fit, w, totals)` for the rows, while they are still in the cache."""
    n = y.shape[-1]

    def apply(algorithm: Callable[[Array, Array], Array], totals: Any, y: Array, w: Array) -> Any:
        fit = algorithm(y if increasing else -y, w).astype(dtype)
        return then(fit if increasing else 0 - fit, w, totals)

    is_short = n <= SHORT_ROW
    on_cpu = max_min if is_short else partial(pool_adjacent_violators, dtype=dtype)
    results = by_device(
        *(x.reshape(-1, n) for x in (y, w)),
        cpu=partial(apply, on_cpu, totals_in_a_kernel),
        elsewhere=partial(apply, max_min if is_short else merge_halves, totals_by_scatter),
        tile=SHORT_TILE // n if is_short else rows_to_fill_lanes(n),
    )
    return jax.tree.map(lambda x: x.reshape(y.shape), results)
