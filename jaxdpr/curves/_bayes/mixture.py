"""A posterior for one curve that averages several models by how well each predicts the data.

The models are Gaussian processes, from nearly straight to very rough, and monotone staircases.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

from jaxdpr._numbers import checks
from jaxdpr._xla.algebra import condition, mixture_moments
from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.reductions import softmax
from jaxdpr.curves._bayes.staircase import Message, ModelFits, Moments, fit_staircases, log_evidence
from jaxdpr.curves._decisions.objectives import Curves
from jaxdpr.curves._gaussian import Gaussian
from jaxdpr.isotonic import isotonic_regression

# Standard deviations, as fractions of the prior's range. HEIGHT and SLOPE are those of a straight
# line. Each texture adds a smooth bend and a roughness to that line, of the two sizes given.
HEIGHT, SLOPE = 0.3, 0.4
TEXTURES = ((0.05, 0.02), (0.2, 0.05), (0.2, 0.17), (1.0, 1.5))
JUMPS = (2.0, 5.0, 15.0)  # the expected number of jumps in each staircase
BEND_LENGTH = 0.5
SHORTEST_GAP = 1e-9
WARP = 8.0  # the logarithmic axis stretches the first levels 1 + WARP times as much as the last


def smooth_posterior(
    weight: Float[ArrayLike, " level"],
    mean: Float[ArrayLike, " level"],
    sigma: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    increasing: bool,
    positions: Float[ArrayLike, " level"] | None = None,
) -> Gaussian:
    """The posterior of one curve, from the count and the mean at each level alone.

    Eight Gaussian processes, from nearly straight to very rough, and three monotone staircases
    are averaged by how well each predicts the data. The result has the mean and covariance of
    that mixture.

    Args:
        weight: The number of measurements at each level, or any non-negative weight.
        mean: Their means. Those with no weight are ignored.
        sigma: The standard deviation of a measurement of weight one.
        low, high: The range that the curve is expected to span. It is a scale, and not a limit.
        increasing: The direction of the curve.
        positions: Where the levels lie, in rising order; evenly spaced by default.
    """
    w, y, noise, bottom, top, x = map(checks.real, (weight, mean, sigma, low, high, positions))
    x = np.arange(np.size(w), dtype=float) if x is None else x
    _check_data(w, y, x)
    checks.positive("sigma", noise)
    checks.positive("high − low", top - bottom)
    checks.boolean("increasing", increasing)
    origin, unit = (bottom, top - bottom) if increasing else (top, bottom - top)
    return _posterior(w, y - origin, noise, origin, unit, x - x[0])


def _check_data(weight: Any, mean: Any, positions: Any) -> None:
    checks.non_negative("weight", weight, ndim=1)
    for name, array in (("mean", mean), ("positions", positions)):
        if np.shape(array) != weight.shape:
            raise ValueError(f"{name} has shape {np.shape(array)}, and weight {weight.shape}")
    if not checks.is_traced((weight, mean, positions)):
        checks.finite("mean", np.where(weight > 0, mean, 0), ndim=1)
        checks.non_negative("the rise in positions", np.diff(positions, prepend=positions[0]), 1)


@jax.jit
def _posterior(
    weight: Array, change: Array, sigma: Array, origin: Array, unit: Array, distance: Array
) -> Gaussian:
    """The posterior, fitted on data rescaled to rise from 0 to 1 and then scaled back."""
    positions = distance / jnp.where(distance[-1] > 0, distance[-1], 1)
    data = Message(jnp.where(weight > 0, change / unit, 0), weight * (unit / sigma) ** 2)
    mean, covariance = _average(*_processes(positions), jnp.diff(positions), data)
    return Gaussian(origin + unit * mean, unit**2 * covariance)


def _processes(
    even: Float[Array, " level"],
) -> tuple[Float[Array, "level process"], Float[Array, "level level process"]]:
    """The prior means and covariances of the Gaussian processes.

    Each is the sum of a line, a Matérn bend and a Brownian roughness, along an axis that is either
    evenly or logarithmically spaced.
    """
    axes = jnp.stack([even, jnp.log1p(WARP * even) / float(np.log1p(WARP))], 1)
    t = jnp.repeat(axes, len(TEXTURES), 1)
    bend, roughness = jnp.array(TEXTURES * 2).T[:, None, None]
    distance = jnp.abs(t[:, None] - t[None])
    lag = 5**0.5 * distance / BEND_LENGTH
    line = HEIGHT**2 + SLOPE**2 * (t[:, None] - 0.5) * (t[None] - 0.5)
    matern, brownian = (1 + lag + lag**2 / 3) * jnp.exp(-lag), (1 - distance) / 2
    return 0.1 + 0.8 * t, line + bend**2 * matern + roughness**2 * brownian


def _fit_processes(means: Array, covariances: Array, data: Message) -> ModelFits:
    """Condition each process on one level after another."""

    def see(level: Array, fit: ModelFits) -> ModelFits:
        own = Message(*(x[level] for x in data))
        expected = Moments(fit.mean[level], jnp.maximum(fit.covariance[level, level], 0))
        mean, covariance = condition(fit.mean, fit.covariance, level, *own)
        return ModelFits(mean, covariance, fit.evidence + log_evidence(expected, own))

    return lax.fori_loop(
        0, len(means), see, ModelFits(means, covariances, jnp.zeros_like(means[0]))
    )


def _fit_staircases(gaps: Float[Array, "rise ..."], data: Message) -> ModelFits:
    """Fit staircases whose jumps come at random and together climb about the whole range."""
    gaps = jnp.maximum(gaps, SHORTEST_GAP)
    chance = jnp.stack([-jnp.expm1(-jumps * gaps) for jumps in JUMPS], 1)
    ones = jnp.ones((len(JUMPS), *gaps.shape[1:]))
    return fit_staircases(
        Moments(0.1 * ones, HEIGHT**2 * ones), data, chance, gaps[:, None] / chance
    )


@paths_last
def _average(
    means: Float[Array, "level process ..."],
    covariances: Float[Array, "level level process ..."],
    gaps: Float[Array, "rise ..."],
    data: Message,
) -> tuple[Float[Array, "level ..."], Float[Array, "level level ..."]]:
    """The mean and covariance of the models' posteriors, mixed by their evidence."""
    data = Message(*(x[:, None] for x in data))
    fits = _fit_processes(means, covariances, data), _fit_staircases(gaps, data)
    means, covariances, evidence = map(jnp.concatenate, zip(*fits, strict=True), (1, 2, 0))
    p = softmax(evidence, jnp.ones_like(evidence, bool))
    means, covariances = jnp.moveaxis(means, 1, 0), jnp.moveaxis(covariances, 2, 0)
    return mixture_moments(p, means, covariances)


def monotone_estimate(posterior: Gaussian, increasing: bool) -> Curves:
    """The monotone curve nearest to the posterior mean.

    It is the isotonic regression of that mean, with weight 1/variance at each level. The curve
    never falls if `increasing` is true, and otherwise never rises.
    """
    variance = jnp.maximum(posterior.variance, jnp.finfo(posterior.mean.dtype).tiny)
    return isotonic_regression(
        posterior.mean, variance.min(-1, keepdims=True) / variance, increasing
    )


def monotone_interval(
    posterior: Gaussian, increasing: bool, level: float = 0.95
) -> tuple[Curves, Curves]:
    """Pointwise intervals (low, high) around `monotone_estimate`, with monotone ends.

    Each starts as the normal interval for the probability `level`, centred on the estimate. It is
    then narrowed by the bounds that the rest of the curve implies.
    """
    checks.within("level", level, 0, 1, "()")
    estimate, margin = (
        monotone_estimate(posterior, increasing),
        ndtri((1 + level) / 2) * posterior.std,
    )
    # A bound at one level also bounds the levels to one side of it.
    axis = estimate.ndim - 1
    low = lax.cummax(estimate - margin, axis, reverse=not increasing)
    return low, lax.cummin(estimate + margin, axis, reverse=increasing)
