"""The fit under `jit`, `vmap` and differentiation, with zero weights and invalid series."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxdpr._xla.batching import if_needed, paths_first
from jaxdpr.isotonic._solve import solve

Rows = Float[Array, "*batch n"]
RUN = 2048  # the most terms in one running sum, which limits its rounding error


@partial(jax.jit, static_argnames="increasing")
def traced_fit(y: Rows, w: Rows, increasing: bool) -> Rows:
    """The isotonic fit of each series; NaN for a series that is invalid."""
    fit, _ = _fit_and_blocks(y, w, increasing)
    return if_needed(~_is_regular(y, w), partial(_complete, increasing), fit, y, w)


def _is_regular(y: Rows, w: Rows) -> Bool[Array, "*batch n"]:
    return (w > 0) & (w < jnp.inf) & (jnp.abs(y) < jnp.inf)


def _complete(increasing: bool, fit: Rows, y: Rows, w: Rows) -> Rows:
    """Interpolate the fit at zero weights, and set invalid series to NaN."""
    n, axis = y.shape[-1], y.ndim - 1
    weighted, position = w > 0, _positions(y)
    left = lax.cummax(jnp.where(weighted, position, -1), axis)
    right = lax.cummin(jnp.where(weighted, position, n), axis, reverse=True)
    left, right = jnp.where(left < 0, right, left), jnp.where(right == n, left, right)
    start, stop = _pick(fit, left), _pick(fit, right)
    share = (position - left).astype(y.dtype) / jnp.maximum(right - left, 1).astype(y.dtype)
    line = start + (stop - start) * share
    line = jnp.where(line > stop if increasing else line < stop, stop, line)  # despite rounding

    valid = ((_is_regular(y, w) | (w == 0)) & (left < n) & (left >= 0)).all(axis, keepdims=True)
    # Multiplying by NaN makes the derivatives of an invalid series NaN as well.
    return jnp.where(weighted, fit, line) * jnp.where(valid, 1, jnp.nan).astype(y.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _fit_and_blocks(y: Rows, w: Rows, increasing: bool) -> tuple[Rows, Int[Array, "*batch n"]]:
    """The fit at the weighted points, and where the block of each begins."""

    @paths_first
    def fit_and_openings(y: Rows, w: Rows) -> tuple[Rows, Bool[Array, "*batch n"]]:
        with jax.enable_x64():
            means = solve(y, w, increasing, jnp.float64)
            # The points of a block hold copies of one number, not yet rounded to y's precision.
            previous = lax.cummax(jnp.where(w > 0, _positions(y), -1), y.ndim - 1)
            previous = jnp.roll(previous, 1, axis=-1)
            opens = (w > 0) & ((previous < 0) | (means != _pick(means, previous)))
            return means.astype(y.dtype), opens

    fit, opens = fit_and_openings(y, w)
    return fit, lax.cummax(jnp.where(opens, _positions(y), 0), y.ndim - 1)


@_fit_and_blocks.defjvp
def _block_derivative(increasing: bool, primals: tuple, tangents: tuple) -> tuple:
    """d fit = Σ (w dy + (y − fit) dw) / Σ w, with both sums over the point's block."""
    (y, w), (dy, dw) = primals, tangents
    fit, block = _fit_and_blocks(y, w, increasing)
    weighted = w > 0
    # Weights relative to the block's largest can be summed and multiplied without overflow.
    unit = _pick(_by_block(jax.ops.segment_max, lax.stop_gradient(w), block), block)
    unit = jnp.where(unit > 0, unit, 1)
    mass = _block_sums(w / unit, block)
    mass = jnp.where(mass > 0, mass, 1)
    residual = jnp.where(weighted, y, 0) - jnp.where(weighted, fit, 0)
    change = jnp.where(weighted, w / unit * dy + residual * (dw / unit), 0)
    no_change = jnp.zeros_like(block, jax.dtypes.float0)
    return (fit, block), (_block_sums(change, block) / mass, no_change)


def _block_sums(terms: Rows, block: Int[Array, "*batch n"]) -> Rows:
    """At each point, the sum over its block. Long blocks are added in runs, for accuracy."""
    if terms.shape[-1] > RUN:
        run = jnp.maximum(block, _positions(terms) // RUN * RUN)
        terms = _by_block(jax.ops.segment_sum, terms, run)
    return _pick(_by_block(jax.ops.segment_sum, terms, block), block)


def _by_block(reduce: Callable[..., Array], terms: Rows, block: Int[Array, "*batch n"]) -> Rows:
    n = terms.shape[-1]
    by_row = jax.vmap(partial(reduce, num_segments=n, indices_are_sorted=True))
    return by_row(terms.reshape(-1, n), block.reshape(-1, n)).reshape(terms.shape)


def _positions(rows: Array) -> Int[Array, "*batch n"]:
    return lax.broadcasted_iota(jnp.int32, rows.shape, rows.ndim - 1)


def _pick(rows: Rows, positions: Int[Array, "*batch n"]) -> Rows:
    return jnp.take_along_axis(rows, positions, axis=-1, mode="clip")
