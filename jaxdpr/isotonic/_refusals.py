"""The checks on the values and the weights of a fit."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike

from jaxdpr._numbers import real_array

LONGEST_ROW = 2**30  # positions are 32-bit


def unmasked_array(name: str, value: Any) -> np.ndarray | Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them, and give those points zero weight")
    return real_array(name, value)


def common_shape(y: tuple[int, ...], weights: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the fit. Weights may add batch axes, but may not lengthen the last axis."""
    if not y:
        raise ValueError("y must have at least one axis, but it is a scalar")
    if y[-1] > LONGEST_ROW:
        raise ValueError(f"y has rows of {y[-1]:,} points; the limit is {LONGEST_ROW:,}")
    mismatch = ValueError(f"weights of shape {weights} do not match y of shape {y}")
    try:
        shape = np.broadcast_shapes(y, weights)
    except ValueError:
        raise mismatch from None
    if shape[-1] != y[-1]:
        raise mismatch
    return shape


def in_range(w: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Which weights survive the cast to `dtype`. XLA takes a subnormal number for zero."""
    limits = np.finfo(dtype)
    return (w == 0) | ((w >= limits.tiny) & (w <= limits.max))


def dtype_for_weights(w: np.ndarray | Array, dtype: DTypeLike) -> np.dtype:
    """The type in which a device holds the weights of an eager fit in `dtype`."""
    is_wide = w.dtype == np.float64 or (isinstance(w, np.ndarray) and not in_range(w, dtype).all())
    return np.dtype(np.float64 if is_wide else dtype)


def check_weights(w: np.ndarray, dtype: DTypeLike, axes: tuple[int, ...] = (-1,)) -> None:
    w = np.atleast_1d(w).astype(np.float64)
    _require((w >= 0) & (w < np.inf), w, "weights must be finite and non-negative")
    _require(in_range(w, dtype), w, f"weights must be zero or in the range of {np.dtype(dtype)}")
    weightless = np.argwhere(~w.any(axes))
    if len(weightless):
        row = f" in row {weightless[0].tolist()}" if w.ndim > len(axes) else ""
        raise ValueError(f"weights are all zero{row}; a fit needs at least one weighted point")


def check_values(y: np.ndarray, w: np.ndarray, dtype: DTypeLike) -> None:
    y, w = np.broadcast_arrays(y.astype(np.float64), w)
    limits = np.finfo(dtype)
    rule = f"y must be finite in {limits.dtype} wherever its weight is positive"
    _require((np.abs(y) <= limits.max) | (w == 0), y, rule)


def only_if_valid(fit: Callable[[Array, Array], Array], y: Array, w: Array) -> Array:
    """`fit(y, w)`, which is given no bad row. Such a row, and its derivative, come back as NaN."""
    is_sound = (w >= 0) & (w < jnp.inf) & ((w == 0) | jnp.isfinite(y))
    is_valid = is_sound.all(-1, keepdims=True) & (w > 0).any(-1, keepdims=True)
    fitted = fit(jnp.where(is_valid & (w > 0), y, 0), jnp.where(is_valid, w, 1))
    spoilt = jnp.where(is_valid, 0, jnp.nan).astype(y.dtype)
    return fitted + spoilt * jnp.where(is_valid, 0, y)


def _require(holds: np.ndarray, values: np.ndarray, rule: str) -> None:
    if not holds.all():
        index = np.argwhere(~holds)[0].tolist()
        raise ValueError(f"{rule}, but entry {index} is {values[tuple(index)]}")
