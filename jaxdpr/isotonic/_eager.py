"""Fitting untraced arrays on a CPU. A kernel uses one core, so threads share out the series."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from jaxdpr._xla.compiler import jit_for_one_core
from jaxdpr._xla.machine.cores import aligned_empty, share_out, share_size
from jaxdpr.isotonic._refusals import check_values, check_weights, in_range
from jaxdpr.isotonic._solve import solve
from jaxdpr.isotonic._traced import traced_fit

SMALLEST_SHARE = 50_000  # the fewest points that are worth handing to a thread
LARGEST_SHARE = 2**21  # the most bytes for a thread at once, so that its copies stay in the cache

_solve = jit_for_one_core(solve, static_argnames=("increasing", "dtype"))


def fit_on_all_cores(
    y: np.ndarray, w: np.ndarray, increasing: bool, dtype: np.dtype, shape: tuple[int, ...]
) -> Array:
    """Check the arrays, and fit them as `dtype`."""

    def fit_if_regular(y: np.ndarray, w: np.ndarray) -> Array | None:
        y, w = cast(y, dtype), cast(w, dtype)
        return _solve(y, w, increasing, dtype) if _all_regular(y, w) else None

    fit = by_shares(fit_if_regular, (y, w), dtype, shape)
    if fit is None:
        check_weights(w, np.float64)
        check_values(y, w, dtype)
        # A weight such as exp(-200) must not turn into zero.
        w_dtype = dtype if in_range(w, dtype).all() else np.dtype(np.float64)

        def fit_any(y: np.ndarray, w: np.ndarray) -> Array:
            return traced_fit(cast(y, dtype), cast(w, w_dtype), increasing)

        fit = by_shares(fit_any, (y, w), dtype, shape)
        assert fit is not None  # `fit_any` never returns None
    return fit


def _all_regular(y: np.ndarray, w: np.ndarray) -> bool:
    """Whether all values are finite and all weights positive, which allows the fast path.

    Only the extremes are tested, since any NaN carries through to them.
    """
    has_weight = w.min() >= np.finfo(w.dtype).tiny
    return has_weight and w.max() < np.inf and y.min() > -np.inf and y.max() < np.inf


def by_shares(
    fit: Callable[..., Array | None],
    arrays: tuple[np.ndarray, ...],
    dtype: np.dtype,
    shape: tuple[int, ...],
    smallest: int = SMALLEST_SHARE,
) -> Array | None:
    """Apply `fit` to the series in equal shares, so that it compiles once.

    Returns None if `fit` does for any share.
    """
    n, rows = shape[-1], math.prod(shape[:-1])
    whole = [x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays]
    size = share_size(rows, LARGEST_SHARE / (n * dtype.itemsize), smallest / n)
    if size == rows:
        return jax.block_until_ready(fit(*whole))  # wait, as XLA reads the caller's y in place
    flat, fits = [x.reshape(rows, n) for x in whole], aligned_empty((rows, n), dtype)

    def fit_share(own: slice) -> bool:
        own_fit = fit(*(x[own] for x in flat))
        if own_fit is not None:
            fits[own] = own_fit.block_until_ready()  # NumPy would wait holding the GIL
        return own_fit is not None

    accepted = all(share_out(fit_share, rows, size))
    return jax.device_put(fits.reshape(shape), may_alias=True) if accepted else None


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    cast = aligned_empty(array.shape, dtype)
    with np.errstate(over="ignore", under="ignore"):  # the checks explain these
        cast[...] = array
    return cast
