"""Fits in shapes other than a chain: their arguments, as rows for one rising fit."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdpr._numbers import checks, working_dtype
from jaxdpr._xla.compiler import eagerly
from jaxdpr._xla.machine.devices import are_on_the_cpu
from jaxdpr.isotonic._eager import by_shares, cast
from jaxdpr.isotonic._orders.edges import checked_edges, grid_edges
from jaxdpr.isotonic._orders.fit import ordered_fit
from jaxdpr.isotonic._refusals import (
    check_values,
    check_weights,
    common_shape,
    dtype_for_weights,
    unmasked_array,
)
from jaxdpr.isotonic._support_reduction import concave_fit

LONGEST_CONCAVE = 100_000  # points
SMALLEST_SHARE = 2_000  # points; these fits take far longer a point than a chain's


def concave_regression(
    y: Any, weights: Any = None, x: Any = None, increasing: bool = True, concave: bool = True
) -> Float[Array, "*batch n"]:
    """The monotone and concave f that minimises Σ w (y − f)², along the last axis.

    The fit is exact, and works under `jit`, `vmap`, `jvp` and `grad`. Its arguments and errors are
    those of `isotonic_regression`, with these differences.

    Args:
        weights: A point of zero weight gets the fit's straight line in x. Past the weighted points
            the fit stays level on its flatter side, and keeps its slope on the steeper one.
        x: Where the points lie, in rising order; evenly spaced by default. It may have batch axes.
        increasing: Whether the fit never falls, or never rises.
        concave: Whether its slope never rises. If False the fit is convex. So diminishing returns
            are the default for a benefit, and `increasing=False, concave=False` for a cost.
    """
    checks.boolean("increasing", increasing)
    checks.boolean("concave", concave)
    y, w, shape = _read(y, weights, (-1,))
    if shape[-1] > LONGEST_CONCAVE:
        raise ValueError(f"y has rows of {shape[-1]:,} points; the limit is {LONGEST_CONCAVE:,}")
    x = _positions(x, shape)
    shape = np.broadcast_shapes(shape, x.shape)
    flips = (-1,) if increasing != concave else ()
    return _fit(concave_fit, (y, w, -x if flips else x), shape, (-1,), flips, not concave)


def _positions(x: Any, shape: tuple[int, ...]) -> Any:
    """Counted from the first, so that dates and the like keep their digits in float32."""
    x = np.arange(shape[-1]) if x is None else unmasked_array("x", x)
    try:
        np.broadcast_shapes(x.shape, shape)
        is_alike = x.shape[-1:] == shape[-1:]
    except ValueError:
        is_alike = False
    if not is_alike:
        raise ValueError(f"x of shape {x.shape} does not match y of shape {shape}")
    if not checks.is_traced(x) and x.size:
        checks.finite("x", x := np.asarray(x, np.float64), ndim=None)
        for index in np.argwhere(np.diff(x) <= 0)[:1].tolist():
            raise ValueError(
                f"x must rise, and does not after entry {index}. Sort the points, and give repeats "
                "as their mean, with their count as the weight"
            )
    return x - x[..., :1]


def fit_on_order(y: Any, weights: Any, increasing: bool, order: Any) -> Array:
    y, w, shape = _read(y, weights, (-1,))
    fit = functools.partial(ordered_fit, edges=checked_edges(order, shape[-1]), sizes=None)
    return _fit(fit, (y, w), shape, (-1,), (), not increasing)


def fit_on_grid(y: Any, weights: Any, directions: dict[int, bool], on_a_chain: Any) -> Array:
    """`directions` says of each axis, counted from the end, whether the fit rises along it."""
    y, w, shape = _read(y, weights, tuple(directions))
    sizes = tuple(shape[axis] for axis in directions if shape[axis] > 1)
    fit = on_a_chain
    if len(sizes) > 1 and 0 not in shape:
        fit = functools.partial(ordered_fit, edges=grid_edges(sizes), sizes=sizes)
    flips = tuple(axis for axis, rises in directions.items() if not rises)
    return _fit(fit, (y, w), shape, tuple(directions), flips, False)


def _read(y: Any, weights: Any, axes: tuple[int, ...]) -> tuple[Any, Any, tuple[int, ...]]:
    y = unmasked_array("y", y)
    w = unmasked_array("weights", np.ones((), np.float32) if weights is None else weights)
    shape = common_shape(y.shape, w.shape)
    if any(shape[axis] != y.shape[axis] for axis in axes):
        raise ValueError(f"weights of shape {w.shape} do not match y of shape {y.shape}")
    return y, w, shape


def _fit(
    fit: Callable[..., Array],
    arrays: tuple[Any, ...],
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    flips: tuple[int, ...],
    is_negated: bool,
) -> Array:
    """Check y and w, lay `axes` out as one, and turn the arrays over so that the fit rises."""
    (y, w, *_), dtype = arrays, working_dtype(arrays[0].dtype)
    if not math.prod(shape):
        return jnp.zeros(shape, dtype)
    is_traced, last = checks.is_traced(arrays), tuple(range(-len(axes), 0))
    is_on_host = not is_traced and are_on_the_cpu(*arrays)
    if not checks.is_traced(w):
        held = dtype if is_traced else np.float64 if is_on_host else dtype_for_weights(w, dtype)
        spread = np.broadcast_to(w, np.broadcast_shapes(w.shape, (1,) * -min(axes)))
        check_weights(spread, held, axes)
        if not checks.is_traced(y):
            check_values(np.asarray(y), np.asarray(w), dtype)
    xp: Any = np if is_on_host else jnp
    moved = tuple(np.delete(shape, axes).tolist()) + tuple(shape[axis] for axis in axes)

    def as_rows(array: Any, to: Any) -> Any:
        stays = isinstance(array, jax.Array) and not is_on_host
        array = array.astype(to) if stays else cast(np.asarray(array), np.dtype(to))
        array = xp.moveaxis(xp.flip(xp.broadcast_to(array, shape), flips), axes, last)
        return array.reshape(*moved[: -len(axes)], -1)

    def fitted(others: Any, call: Callable[..., Any]) -> Any:
        rows = as_rows(y, dtype), *(as_rows(x, others) for x in arrays[1:])
        result = 0 - call(-rows[0], *rows[1:]) if is_negated else call(*rows)
        return xp.flip(xp.moveaxis(result.reshape(moved), last, axes), flips)

    def on_all_cores(*rows: np.ndarray) -> np.ndarray:
        return np.asarray(by_shares(fit, rows, dtype, rows[0].shape, SMALLEST_SHARE))

    if is_traced:
        return fitted(dtype, fit)
    with jax.enable_x64():  # a weight such as exp(-200) must not turn into zero
        if not is_on_host:
            return fitted(np.float64, fit)
        with eagerly(arrays):
            return jax.device_put(fitted(np.float64, on_all_cores))
