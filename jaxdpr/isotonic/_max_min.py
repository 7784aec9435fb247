"""The max–min formula, which is quadratic but has no branches, so is fastest on short series."""

from itertools import pairwise

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdpr._xla.kernels import in_one_kernel
from jaxdpr._xla.reductions import running_least


def max_min(y: Float[Array, "rows n"], w: Float[Array, "rows n"]) -> Float[Array, "rows n"]:
    """fit_i = min over k ≥ i of max over j ≤ k of the weighted mean of y_j, ..., y_k."""
    n = y.shape[1]
    # With the series along the last axis, each operation below is one vector loop.
    y, w = (jnp.pad(x.T, ((n, 0), (0, 0))) for x in (jnp.where(w > 0, y, 0), w))
    bands = pairwise(sorted({0, n // 3, 2 * n // 3, n}))
    largest = in_one_kernel(lambda y, w: [_largest_means(y, w, *band) for band in bands], y, w)
    return running_least(jnp.concatenate(largest)).T


def _largest_means(
    y: Float[Array, "2*n rows"], w: Float[Array, "2*n rows"], start: int, stop: int
) -> Float[Array, "stop-start rows"]:
    """The inner maximum for start ≤ k < stop, given n entries of padding before the points.

    Each sum runs back from k, because differences of prefix sums would cancel.
    """
    n = len(y) // 2

    def lagged(x: Array, lag: int) -> Array:
        return x[n + start - lag : n + stop - lag].astype(jnp.float64)

    largest, mass = lagged(y, 0), lagged(w, 0)
    total = mass * largest
    for lag in range(1, stop):
        mass += lagged(w, lag)
        total += lagged(w, lag) * lagged(y, lag)
        largest = jnp.maximum(largest, total / mass)
    return jnp.where(lagged(w, 0) > 0, largest, jnp.inf)
