"""Choosing the algorithm by the length of the series and the kind of device."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Array, DTypeLike, Float

from jaxdpr._xla.kernels import by_device
from jaxdpr.isotonic._max_min import max_min
from jaxdpr.isotonic._merge_halves import merge_halves
from jaxdpr.isotonic._pool_adjacent import pool_adjacent_violators, rows_to_fill_lanes

SHORT_ROW = 20  # the longest series for which the quadratic formula is fastest
SHORT_TILE = 4_000  # points of short series fitted at once, so that they stay in cache


def solve(
    y: Float[Array, "*batch n"], w: Float[Array, "*batch n"], increasing: bool, dtype: DTypeLike
) -> Float[Array, "*batch n"]:
    """The fit at the weighted points, as `dtype`; what the other points get is unspecified.

    Call it with float64 enabled. Sums are always taken in float64: in float32 those of long
    blocks would stall, and the products of large or small weights and values would not fit.
    """
    n = y.shape[-1]

    def apply(algorithm: Callable[[Array, Array], Array], y: Array, w: Array) -> Array:
        fit = algorithm(y if increasing else -y, w).astype(dtype)
        return fit if increasing else 0 - fit

    if n <= SHORT_ROW:
        on_cpu = elsewhere = partial(apply, max_min)
        tile = SHORT_TILE // n
    else:
        on_cpu = partial(apply, partial(pool_adjacent_violators, dtype=dtype))
        elsewhere = partial(apply, merge_halves)
        tile = rows_to_fill_lanes(n)
    rows = (x.reshape(-1, n) for x in (y, w))
    return by_device(*rows, cpu=on_cpu, elsewhere=elsewhere, tile=tile, dtype=dtype).reshape(
        y.shape
    )
