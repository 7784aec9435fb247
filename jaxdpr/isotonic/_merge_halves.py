"""The fit on accelerators, which merges fitted halves by array operations in O(n log² n) work."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def merge_halves(y: Float[Array, "rows n"], w: Float[Array, "rows n"]) -> Float[Array, "rows n"]:
    """Fit runs of 2, 4, 8, ... points, each from the fits of its halves."""
    rows, n = y.shape
    levels = (n - 1).bit_length()
    fit, w = (
        jnp.pad(x.astype(jnp.float64), ((0, 0), (0, 2**levels - n)))
        for x in (jnp.where(w > 0, y, 0), w)
    )
    for level in range(levels):
        fit = _merge(fit.reshape(-1, 2, 2**level), w.reshape(-1, 2, 2**level))
    return fit.reshape(rows, -1)[:, :n]


def _merge(
    fit: Float[Array, "runs 2 half"], w: Float[Array, "runs 2 half"]
) -> Float[Array, "runs 2 half"]:
    """Lower the left half to at most λ, and raise the right half to at least λ.

    λ is the mean of the one new block. It is the root of excess(λ) = Σ w (fit − clipped fit),
    which falls as λ rises, and is linear between the values of the fit.
    """
    half = fit.shape[2]
    is_left = jnp.array([True, False]).reshape(1, 2, 1)

    def clipped(level: Array) -> Array:
        return jnp.where(is_left, jnp.minimum(fit, level), jnp.maximum(fit, level))

    def total(terms: Array) -> Array:
        return terms.sum(axis=(1, 2), keepdims=True)

    def excess(level: Array) -> Array:
        return total(w * (fit - clipped(level)))

    def bisect(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        passed, floor = state  # how many values of each half are known not to exceed λ
        trial = jnp.minimum(passed + (half >> step), half)
        value = jnp.take_along_axis(fit, trial - 1, axis=2, mode="clip")
        holds = jnp.concatenate([excess(value[:, :1]), excess(value[:, 1:])], axis=1) >= 0
        floor = jnp.maximum(floor, jnp.where(holds, value, -jnp.inf).max(axis=1, keepdims=True))
        return jnp.where(holds, trial, passed), floor

    state = (jnp.zeros((len(fit), 2, 1), int), fit[:, :, :1].min(axis=1, keepdims=True))
    _, floor = lax.fori_loop(0, half.bit_length(), bisect, state)
    pooled = jnp.where(is_left == (fit > floor), w, 0)
    return clipped(jnp.where(excess(floor) > 0, total(pooled * fit) / total(pooled), floor))
