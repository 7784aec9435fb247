"""`isotonic_regression`: its checks, and the choice between the eager and the traced fit."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdpr._numbers import checks, working_dtype
from jaxdpr._xla.compiler import eagerly
from jaxdpr._xla.machine.devices import are_on_the_cpu
from jaxdpr.isotonic._eager import cast, fit_on_all_cores
from jaxdpr.isotonic._refusals import (
    check_values,
    check_weights,
    common_shape,
    dtype_for_weights,
    unmasked_array,
)
from jaxdpr.isotonic._shapes import fit_on_grid, fit_on_order
from jaxdpr.isotonic._traced import traced_fit


def isotonic_regression(
    y: Any, weights: Any = None, increasing: Any = True, *, axes: Any = None, order: Any = None
) -> Float[Array, "*batch n"]:
    """The monotone f that minimises Σ w (y − f)², along an axis, on a grid or on any order.

    The fit is exact, and works under `jit`, `vmap`, `jvp` and `grad`.

    Args:
        y: The values, as an array or nested lists; leading axes are a batch. Integers and
            booleans are fitted as floats.
        weights: Non-negative weights that broadcast against `y`; equal by default. A point of
            zero weight has no say, even if it is NaN. It gets the linear interpolation of its
            nearest weighted neighbours, or the nearest one's fit at either end.
        increasing: Whether the fit never falls (`True`) or never rises (`False`). On a grid
            it may be a tuple, with a direction for each of the `axes`.
        axes: The axes along each of which the fit is monotone; the last by default.
        order: In place of `axes`, pairs (i, j) of points on the last axis, for which f[i] ≤ f[j].

    Raises:
        ValueError: For a cycle in `order`, shapes that do not match, a negative or non-finite
            weight, a row with no weight, or a non-finite `y` that has weight. Traced values cannot
            be checked, so there the row's fit is NaN.
    """
    if axes is not None and order is not None:
        raise ValueError("give axes or order, not both")
    if axes is not None:
        y = unmasked_array("y", y)
        return fit_on_grid(y, weights, _directions(axes, increasing, y.ndim), _rising_fit)
    increasing = _direction(increasing)
    if order is not None:
        return fit_on_order(y, weights, increasing, order)
    y = unmasked_array("y", y)
    dtype = working_dtype(y.dtype)
    w = unmasked_array("weights", np.ones((), dtype) if weights is None else weights)
    shape = common_shape(y.shape, w.shape)
    if math.prod(shape) == 0:
        return jnp.zeros(shape, dtype)

    if checks.is_traced((y, w)):
        dtypes = dtype, dtype
        fit = _fit_where_they_lie(y, w, increasing, dtypes, shape)
    elif are_on_the_cpu(y, w):
        with jax.enable_x64(), eagerly((y, w)):
            return fit_on_all_cores(np.asarray(y), np.asarray(w), increasing, dtype, shape)
    else:
        dtypes = dtype, dtype_for_weights(w, dtype)
        with jax.enable_x64():  # a weight such as exp(-200) must not turn into zero
            fit = _fit_where_they_lie(y, w, increasing, dtypes, shape)
    # An invalid series fits as NaN, so the checks, which copy to the host, run only after a NaN.
    if not checks.is_traced(w) and (checks.is_traced(fit) or jnp.isnan(fit).any()):
        check_weights(np.asarray(w), dtypes[1])
        if not checks.is_traced(y):
            check_values(np.asarray(y), np.asarray(w), dtype)
    return fit


def _direction(increasing: Any) -> bool:
    if not isinstance(increasing, bool | np.bool_):
        hint = "; a tuple needs axes=" if isinstance(increasing, tuple | list) else ""
        raise TypeError(
            f"increasing must be True or False (static under jit), not {increasing!r}{hint}"
        )
    return bool(increasing)


def _directions(axes: Any, increasing: Any, ndim: int) -> dict[int, bool]:
    """By axis, counted from the end, since weights may add axes in front."""
    axes = np.lib.array_utils.normalize_axis_tuple(axes, ndim, "axes")
    each = increasing if isinstance(increasing, tuple | list) else [increasing] * len(axes)
    if not axes or len(each) != len(axes):
        raise ValueError(f"give one or more axes, and a direction for each; got {axes} and {each}")
    return {axis - ndim: _direction(own) for axis, own in zip(axes, each, strict=True)}


_rising_fit = partial(traced_fit, increasing=True)


def _fit_where_they_lie(
    y: Any, w: Any, increasing: bool, dtypes: tuple[Any, Any], shape: tuple[int, ...]
) -> Array:
    """NumPy casts its own arrays, since JAX would first wrap a large integer around."""
    y, w = (
        x if isinstance(x, jax.Array) else cast(x, dtype)
        for x, dtype in zip((y, w), dtypes, strict=True)
    )
    return _broadcast_and_fit(y, w, increasing, dtypes, shape)


@partial(jax.jit, static_argnames=("increasing", "dtypes", "shape"))
def _broadcast_and_fit(
    y: Array, w: Array, increasing: bool, dtypes: tuple[Any, Any], shape: tuple[int, ...]
) -> Array:
    y, w = (jnp.broadcast_to(x.astype(to), shape) for x, to in zip((y, w), dtypes, strict=True))
    return traced_fit(y, w, increasing)
