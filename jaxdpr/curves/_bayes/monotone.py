"""A monotone estimate and monotone intervals, from a normal posterior."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool

from jaxdpr._numbers import checks
from jaxdpr.curves._decisions.objectives import Curves
from jaxdpr.curves._gaussian import Gaussian
from jaxdpr.curves._noise.model import Noise
from jaxdpr.isotonic import isotonic_regression


def monotone_estimate(posterior: Gaussian, increasing: bool) -> Curves:
    """The monotone curve nearest to the posterior mean.

    It is the isotonic regression of that mean, with weight 1/variance at each level. The curve
    never falls if `increasing` is true, and otherwise never rises.
    """
    return isotonic_regression(posterior.mean, precisions(posterior, True), increasing)


def precisions(posterior: Gaussian, counted: Bool[Array, "*region level"] | bool) -> Curves:
    """One over the variance, relative to the largest, at the places that are `counted`."""
    variance = jnp.maximum(posterior.variance, jnp.finfo(posterior.mean.dtype).tiny)
    return jnp.where(counted, variance.min(-1, keepdims=True) / variance, 0)


def monotone_interval(
    posterior: Gaussian, increasing: bool, level: float = 0.95
) -> tuple[Curves, Curves]:
    """Pointwise intervals (low, high) around `monotone_estimate`, with monotone ends.

    Each starts as the normal interval for the probability `level`, centred on the estimate. It is
    then narrowed by the bounds that the rest of the curve implies.
    """
    estimate, std = monotone_estimate(posterior, increasing), posterior.std
    return interval_around(estimate, (std, std), Noise.of(std, sigma=std), increasing, level)


def interval_around(
    estimate: Curves, stds: tuple[Curves, Curves], noise: Noise, increasing: bool, level: ArrayLike
) -> tuple[Curves, Curves]:
    """`monotone_interval`, skewed as the noise is, and widened for any error in the noise.

    `stds` are the standard deviations below and above the estimate.
    """
    checks.within("level", level, 0, 1, "()")
    t, axis = noise.quantile((1 - level) / 2), estimate.ndim - 1
    # A bound at one level also bounds the levels to one side of it.
    low = lax.cummax(noise.bound(estimate, -t * stds[0]), axis, reverse=not increasing)
    return low, lax.cummin(noise.bound(estimate, t * stds[1]), axis, reverse=increasing)
