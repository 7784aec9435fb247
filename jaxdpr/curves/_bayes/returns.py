"""The usual laws of diminishing returns, as more models for a curve that is known to have them.

Each is f = end + (start − end) · g(x / s), for one of five laws g and a grid of scales s. The
regions vote on the law. Their starts and ends are normal about those of the fleet, with a spread
that is weighed by its evidence. Arrays have the axes model, or level, and region, and broadcast
over any others.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import add_up, greatest, softmax
from jaxdpr.curves._bayes.walk import Message

Band = list[Array]
"""The variance at each level, and the covariance with the next level and with the one after."""

LAWS, SCALES = 5, 16
SHORTEST, LONGEST = 0.03, 2.0  # scales, as shares of the range of x; the first may be less
SPREADS = 0.05, 0.2, 2.0  # of the starts and of the ends, in the usual rise of a curve
REFITS, OVERSHOOT = 4, 1.5  # for the fleet's start and end, which would otherwise creep
STRAY = 0.2  # the chance that a region does not follow the fleet's law
MOST_WEIGHT = 0.6  # that the laws get, since none is exactly true
EXCUSED, TEMPER = 6.0, 0.35  # a χ² over that of the other models, and how fast more of it tells


class Lines(NamedTuple):
    """For each model, the weighted least-squares line of y on g."""

    mass: Array
    centre: Array
    height: Array
    lever: Array
    slope: Array
    misfit: Array


def _laws(x: Array) -> Array:
    """g for each level and model. It is one at x = 0, and x runs to one."""
    shortest = jnp.clip(x[min(1, len(x) - 1)] / 3, 1e-4, SHORTEST)[None, None]
    steps = jnp.linspace(0, 1, SCALES).reshape(1, -1, *(1,) * (x.ndim - 1))
    rate = 1 / (shortest * (LONGEST / shortest) ** steps)
    u = x[:, None] * rate
    laws = (
        jnp.maximum(1 - u, 0),
        jnp.exp(-u),
        1 / (1 + u),
        1 - jnp.log1p(u) / jnp.log1p(rate),
        1 - (jnp.sqrt(1 + u) - 1) / (jnp.sqrt(1 + rate) - 1),
    )
    return jnp.concatenate(laws, 1)


def _over(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / bottom, 0)


def _lines(g: Array, y: Array, precision: Array) -> Lines:
    y, precision = y[:, None], precision[:, None]
    mass = add_up(precision)
    centre, height = (_over(add_up(precision * x), mass) for x in (g, y))
    g, y = g - centre[None], y - height[None]
    lever = add_up(precision * g**2)
    slope = _over(add_up(precision * g * y), lever)
    return Lines(mass, centre, height, lever, slope, add_up(precision * (y - slope[None] * g) ** 2))


def _over_regions(values: Array) -> Array:
    return add_up(jnp.moveaxis(values, 1, 0))[:, None]


@computed_once
def _posterior(own: Lines, start: Array, end: Array, spread: Array) -> tuple[Array, ...]:
    """The height and slope of each line, their covariances, its χ², and its log evidence."""
    g, pull = own.centre, spread**-2
    prior_height, prior_slope = end + (start - end) * g, start - end
    a, b, c = 2 * pull, (1 - 2 * g) * pull, (g**2 + (1 - g) ** 2) * pull
    determinant = pull**2 + a * own.lever + c * own.mass + own.mass * own.lever
    hh, hs, ss = ((x / determinant) for x in (c + own.lever, -b, a + own.mass))
    up, tilt = own.height - prior_height, own.slope - prior_slope
    dh = hh * own.mass * up + hs * own.lever * tilt
    ds = hs * own.mass * up + ss * own.lever * tilt
    misfit = own.misfit + own.mass * (up - dh) ** 2 + own.lever * (tilt - ds) ** 2
    cost = misfit + a * dh**2 + 2 * b * dh * ds + c * ds**2 + jnp.log(determinant / pull**2)
    return prior_height + dh, prior_slope + ds, hh, hs, ss, misfit, -cost / 2


def _weigh(log_evidence: Array) -> tuple[Array, Array]:
    """The probability of each model once the other regions have voted, and the log evidence."""
    top = greatest(log_evidence)[None]
    odds = jnp.exp(log_evidence - top).reshape(LAWS, SCALES, *log_evidence.shape[1:])
    by_law = add_up(jnp.moveaxis(odds, 1, 0))
    ballot = jnp.log(by_law / add_up(by_law)[None] + STRAY / LAWS)
    votes = _over_regions(ballot) - ballot
    odds = (odds * softmax(votes, jnp.isfinite(votes))[:, None]).reshape(log_evidence.shape)
    mass = add_up(odds)[None] + 1e-30
    return odds / mass, _over_regions(top + jnp.log(mass))[0]


def _ahead(values: Array, lag: int) -> Array:
    return values[np.minimum(np.arange(len(values)) + lag, len(values) - 1)]


def _mixed(p: Array, means: Array, bands: Band) -> tuple[Array, Band]:
    """The moments of a mixture, whose parts lie along the second axis."""

    def averaged(values: Array) -> Array:
        return add_up(jnp.moveaxis(p[None] * values, 1, 0))

    mean = averaged(means)
    apart = means - mean[:, None]
    return mean, [averaged(c + apart * _ahead(apart, lag)) for lag, c in enumerate(bands)]


def with_usual_laws(mean: Array, band: Band, data: Message, x: Array) -> tuple[Array, Band]:
    """Average these moments with those of the laws, in each region whose data fit them as well."""
    regions = mean.shape[1]
    origin = _over_regions(mean[-1:]) / regions
    unit = _over_regions(jnp.abs(mean[:1] - mean[-1:]) + jnp.sqrt(band[0][:1])) / regions
    mean, precision = (mean - origin) / unit, data.precision * unit**2
    y, g = jnp.where(precision > 0, (data.mean - origin) / unit, 0), computed_once(_laws)(x)
    lines = _lines(g, y, precision)
    g = g - lines.centre[None]

    def fit_with(spread: Array) -> tuple[Array, Band, Array, Array]:
        def refit(index: int, ends: tuple[Array, ...]) -> tuple[Array, ...]:
            height, slope, *_, log_evidence = _posterior(lines, *ends, spread)  # type: ignore[call-arg]
            p, end = _weigh(log_evidence)[0], height - slope * lines.centre
            own = (_over_regions(add_up(p * x)[None]) / regions for x in (end + slope, end))
            return tuple(old + OVERSHOOT * (new - old) for old, new in zip(ends, own, strict=True))

        ends = tuple(_over_regions(x) / regions for x in (mean[:1], mean[-1:]))
        ends = lax.fori_loop(0, REFITS, refit, ends) if regions > 1 else ends
        height, slope, hh, hs, ss, misfit, log_evidence = _posterior(lines, *ends, spread)  # type: ignore[call-arg]
        p, log_evidence = _weigh(log_evidence)
        later = [_ahead(g, lag) for lag in range(len(band))]
        bands = [hh[None] + hs[None] * (g + x) + ss[None] * g * x for x in later]
        # The fleet's start and end were fitted too, which flatters a narrow spread.
        evidence = log_evidence + 2 * jnp.log(spread)
        return *_mixed(p, height[None] + slope[None] * g, bands), add_up(p * misfit), evidence

    spreads = jnp.array(SPREADS if regions > 1 else SPREADS[-1:], mean.dtype)
    *moments, misfit, evidence = lax.map(fit_with, spreads)
    p = softmax(evidence, jnp.isfinite(evidence))
    law, law_band = _mixed(p, *jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), moments))
    excess = add_up(p * misfit) - add_up(precision * (y - mean) ** 2)
    weight = MOST_WEIGHT * jax.nn.sigmoid(TEMPER * (EXCUSED - excess))
    both = [jnp.stack([a / unit**2, b], 1) for a, b in zip(band, law_band, strict=True)]
    mean, band = _mixed(jnp.stack([1 - weight, weight]), jnp.stack([mean, law], 1), both)
    return origin + unit * mean, [x * unit**2 for x in band]
