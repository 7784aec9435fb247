"""The fit under `jit`, `vmap` and differentiation, with zero weights and invalid series."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxdpr._xla.batching import if_needed, paths_first
from jaxdpr._xla.fusion import opaque
from jaxdpr._xla.segments import segment_totals
from jaxdpr.isotonic._solve import Rows, solve, solve_with_blocks


@partial(jax.jit, static_argnames="increasing")
def traced_fit(y: Rows, w: Rows, increasing: bool) -> Rows:
    """The isotonic fit of each series; NaN for a series that is invalid."""
    y, w = opaque(y), opaque(w)
    fit = _fit(y, w, increasing)
    # Without the checkpoint, a gradient would fill arrays for the repair that it seldom makes.
    repair = jax.checkpoint(partial(_complete, increasing))
    return if_needed(~_is_regular(y, w), repair, fit, y, w)


def _is_regular(y: Rows, w: Rows) -> Bool[Array, "*batch n"]:
    return _has_weight(w) & (w < jnp.inf) & (jnp.abs(y) < jnp.inf)


def _has_weight(w: Rows) -> Bool[Array, "*batch n"]:
    """A CPU sums a subnormal number as zero, though `0 < w < inf` compiles to a test it passes."""
    return w >= jnp.finfo(w.dtype).tiny


def _complete(increasing: bool, fit: Rows, y: Rows, w: Rows) -> Rows:
    """Interpolate the fit at zero weights, and set invalid series to NaN."""
    n, axis = y.shape[-1], y.ndim - 1
    weighted, position = _has_weight(w), _positions(y)
    left = lax.cummax(jnp.where(weighted, position, -1), axis)
    right = lax.cummin(jnp.where(weighted, position, n), axis, reverse=True)
    left, right = jnp.where(left < 0, right, left), jnp.where(right == n, left, right)
    start, stop = _pick(fit, left), _pick(fit, right)
    share = (position - left).astype(y.dtype) / jnp.maximum(right - left, 1).astype(y.dtype)
    line = start + (stop - start) * share
    line = jnp.where(line > stop if increasing else line < stop, stop, line)  # despite rounding

    is_sound = _is_regular(y, w) | (jnp.abs(w) < jnp.finfo(w.dtype).tiny)
    valid = (is_sound & (left < n) & (left >= 0)).all(axis, keepdims=True)
    # Multiplying by NaN makes the derivatives of an invalid series NaN as well.
    return jnp.where(weighted, fit, line) * jnp.where(valid, 1, jnp.nan).astype(y.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _fit(y: Rows, w: Rows, increasing: bool) -> Rows:
    """The fit at the weighted points."""
    return _in_float64(partial(solve, increasing=increasing, dtype=y.dtype), y, w)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _fit_and_blocks(y: Rows, w: Rows, increasing: bool) -> tuple[Rows, Array, Rows]:
    return _in_float64(partial(solve_with_blocks, increasing=increasing), y, w)


def _in_float64(function: Callable[[Rows, Rows], Any], y: Rows, w: Rows) -> Any:
    @paths_first
    def on_any_batch(y: Rows, w: Rows) -> Any:
        with jax.enable_x64():
            return function(y, w)

    return on_any_batch(y, w)


@_fit_and_blocks.defjvp
def _block_derivative(increasing: bool, primals: tuple, tangents: tuple) -> tuple:
    """d fit = Σ (w dy + (y − fit) dw) / Σ w, with both sums over the point's block."""
    (y, w), (dy, dw) = primals, tangents
    fit, opens, share = found = _fit_and_blocks(y, w, increasing)
    weighted = w > 0
    gain = jnp.where(weighted, dw * (share / jnp.where(weighted, w, 1)), 0)
    residual = jnp.where(weighted, y, 0) - jnp.where(weighted, fit, 0)
    change = segment_totals(jnp.where(weighted, share * dy, 0) + residual * gain, opens)
    no_change = np.zeros(opens.shape, jax.dtypes.float0)
    return found, (change, no_change, gain - share * segment_totals(gain, opens))


@_fit.defjvp
def _derivative(increasing: bool, primals: tuple, tangents: tuple) -> tuple[Rows, Rows]:
    found, changes = _block_derivative(increasing, primals, tangents)
    return found[0], changes[0]


def _positions(rows: Array) -> Int[Array, "*batch n"]:
    return lax.broadcasted_iota(jnp.int32, rows.shape, rows.ndim - 1)


def _pick(rows: Rows, positions: Int[Array, "*batch n"]) -> Rows:
    return jnp.take_along_axis(rows, positions, axis=-1, mode="clip")
