"""The default interval for a root whose slope is estimated: Fieller's, within the slope bounds.

A line of slope β through (x̄, m) has its root at x̄ − m/β. The interval holds the roots of all
lines whose slope is within the bounds, and whose squared error exceeds the least among them by at
most t²σ̂²:

    n (m − ȳ)² + κ Sxx [(β − β̂)² − (β̃ − β̂)²] ≤ t² σ̂²,    β̃ = β̂ clipped to the bounds

With levels that are fixed in advance, κ = 1 and t is Student's quantile. Levels that chase the root
bias β̂ away from zero by up to about a standard error, as in a unit-root regression, and those
values then cover as little as 82%. So while the slope is poorly known, κ falls and t grows. In any
design t also grows where a bound cuts the ellipse, since that alone lowers the coverage to 93%.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdpr._xla.fusion import unfused
from jaxdpr.design._intervals.confidence_sets import Interval
from jaxdpr.design._intervals.critical_values import student_quantile
from jaxdpr.design._least_squares.line import Line

# Calibrated by simulation to give about the narrowest intervals that keep their coverage at the
# flattest slope, for wide and narrow bounds, and for close and distant starts.
LEAST_TRUST = 0.2  # κ at its lowest
ALLOWANCE = 0.12  # the most that is added to t


def fieller_interval(
    line: Line,
    slope_bounds: Float[Array, "2"],
    sigma: Float[Array, ""],
    confidence: float,
    adaptive: bool,
) -> Interval:
    """The confidence interval for the root of `line`.

    The noise is estimated from the residuals, and `sigma` is used until there are any. `adaptive`
    says whether the levels were chosen from earlier responses.
    """
    variance, freedom = line.noise_variance()
    estimated = freedom > 0
    variance = jnp.where(estimated, variance, sigma**2)
    t = student_quantile(confidence, jnp.where(estimated, freedom, jnp.inf))
    information = line.sxx.value
    doubt, resolution, pinched = _doubts(line, slope_bounds, variance)
    if adaptive:
        information *= 1 - (1 - LEAST_TRUST) * doubt
    t += ALLOWANCE * resolution * (jnp.maximum(doubt, pinched) if adaptive else pinched)
    below, above = _reach(line, slope_bounds, information, t**2 * variance)
    unknown = jnp.isinf(variance)
    center = line.root(line.bounded_slope(slope_bounds))
    return Interval(center, jnp.where(unknown, jnp.inf, below), jnp.where(unknown, jnp.inf, above))


def _doubts(line: Line, slope_bounds: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Three factors between 0 and 1 that say how much the interval must be widened.

    Returns:
        doubt: How far β̂ may be biased. It vanishes as the standard error of β̂ becomes small
            beside the flattest plausible slope, which leaves Fieller's interval.
        resolution: How much of the range between the bounds the data can rule out. It vanishes as
            the bounds close on one slope, which leaves Student's interval.
        pinched: How far a bound cuts off plausible roots. It is large only if β̂ is within a few
            standard errors of a bound, and the root is far from the mean level.
    """
    error, slope = jnp.sqrt(variance / line.sxx.value), line.bounded_slope(slope_bounds)
    flattest = jnp.fmax(jnp.abs(slope_bounds).min(), jnp.abs(slope) - 3 * error)
    near = jnp.fmin(1, jnp.fmax(0, 4 - jnp.abs(slope_bounds - slope).min() / error))
    away = jnp.fmin(
        1, jnp.abs(line.mean_response.value / slope) / jnp.sqrt(line.sxx.value / line.n)
    )
    doubt, resolution = 2 * error / flattest, jnp.ptp(slope_bounds) / (3 * error)
    return jnp.fmin(1, doubt), jnp.fmin(1, resolution), near * away


def _safe_sqrt(square: Array) -> Array:
    """√max(square, 0), with a finite gradient."""
    return jnp.where(square <= 0, 0, jnp.sqrt(jnp.where(square <= 0, 1, square)))


def _reach(
    line: Line, slope_bounds: Array, information: Array, excess: Array
) -> tuple[Array, Array]:
    """How far the plausible roots lie below and above x̄ − ȳ/β̃.

    The plausible (β, m) fill an ellipse, cut by the bounds. The ratio m/β is extreme where a ray
    from the origin touches the ellipse, or at a cut. Slopes are held as their shifts from β̂.
    """
    n, mean, bounded = line.n, line.mean_response.value, line.bounded_slope(slope_bounds)
    slope = line.slope(bounded)
    best = bounded - slope
    # Round both products now, or the batch size could decide which is fused into a later sum.
    excess, height = unfused(excess), unfused(n * mean**2)
    radius = excess + information * best**2  # both squared, in the metric of the ellipse
    distance = information * slope**2 + height
    half_axis = jnp.sqrt(radius / information)
    sideways = half_axis * mean * _safe_sqrt(n * (distance - radius)) / distance
    tangents = jnp.stack([-sideways, sideways]) - slope * radius / distance

    cuts = slope_bounds - slope
    shifts = jnp.concatenate([tangents, cuts, best[None]])
    shifts = jnp.clip(jnp.fmin(jnp.fmax(shifts, -half_axis), half_axis), *cuts)
    slopes = jnp.clip(slope + shifts, *slope_bounds)
    room = excess - information * (shifts - best) * (shifts + best)
    centers, spreads = mean / bounded * (shifts - best) / slopes, _safe_sqrt(room / n) / abs(slopes)
    return jnp.nanmax(spreads - centers), jnp.nanmax(spreads + centers)
