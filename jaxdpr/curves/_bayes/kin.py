"""What the regions of a fleet have in common: a typical curve, and how far they stray from it.

Arrays have the axes level, scale and region, and broadcast over any others.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import total
from jaxdpr.curves._bayes.extent import over_regions
from jaxdpr.curves._bayes.walk import Message, Moments

# Standard deviations, in rises of the typical curve.
BETWEEN_REGIONS, BETWEEN_LINES, ABOUT_A_LINE = 0.06, 0.1, 0.05
FOLLOWING = 0.65  # how far a region's axis follows the typical curve, and not the levels
ERRORS_ADDED = 0.55  # a spread is widened by this many of its own standard errors


class Kin(NamedTuple):
    """For each region, the typical curve of the others, and how the regions differ from it."""

    curve: Moments
    rise: Array
    axis: Array
    """Between the levels' axis and the curve itself, so that a slope also scales it."""
    height_sd: Array
    slope_sd: Array


def of_the_others(
    data: Message, rise: Array, bins: Float[Array, "level bin 1 region"] | None
) -> Message:
    """For each region, the mean of the other regions' data at each of its levels.

    The weights are evened out, so that the regions measured most do not stand for all. If the
    regions have different levels, `bins` marks those that count as one.
    """
    between = (BETWEEN_REGIONS * rise[None]) ** 2

    def others(terms: Array) -> Array:
        binned = terms if bins is None else total(bins * terms[:, None])
        rest = _over_regions(binned) - binned
        return rest if bins is None else total(jnp.moveaxis(bins * rest[None], 1, 0))

    terms = _terms(data, between)
    return _pooled(list(map(others, terms)), terms[0], between)


@computed_once
def _over_regions(values: Array) -> Array:
    return total(jnp.moveaxis(values, 2, 0))[:, :, None]


@computed_once
def _terms(data: Message, between: Array) -> tuple[Array, ...]:
    evened = 1 / (1 + data.precision * between)
    weight = data.precision * evened
    return weight, weight * data.mean, weight * evened, weight**2


@computed_once
def _pooled(sums: list[Array], own: Array, between: Array) -> Message:
    weight, weighted, noise, squared = sums
    seen = weight > 1e-4 * own  # any less is rounding
    # Unequal weights let differences between the regions into the shape of their mean.
    unevenness = jnp.maximum(squared / weight**2 - 1 / (weight.shape[2] - 1), 1e-6)
    variance = jnp.maximum(noise, 0) / weight**2 + between * unevenness
    return Message(jnp.where(seen, weighted / weight, 0), jnp.where(seen, 1 / variance, 0))


def compare(data: Message, typical: Moments, rise: Array, axis: Array) -> Kin:
    """Fit a line to each region's differences from the typical curve, and see how those vary."""
    climbed = typical.mean - typical.mean[:1]
    whole = jnp.maximum(climbed[-1], 0) + 0.1 * rise
    axis = _mixed(axis, climbed, whole)
    weight, miss = _misses(data, typical.mean, rise)
    all_weight, where, height = _centre(weight, axis, miss)
    lever, covariation = _line(weight, axis - where[None], miss)
    return Kin(
        typical,
        rise,
        axis,
        _spread(height, all_weight, rise),
        _spread(covariation / jnp.maximum(lever, 1e-30), lever, rise),
    )


@computed_once
def _mixed(axis: Array, climbed: Array, whole: Array) -> Array:
    return (1 - FOLLOWING) * axis + FOLLOWING * climbed / whole[None]


@computed_once
def _misses(data: Message, typical: Array, rise: Array) -> tuple[Array, Array]:
    return data.precision / (
        1 + data.precision * (ABOUT_A_LINE * rise[None]) ** 2
    ), data.mean - typical


@computed_once
def _centre(weight: Array, *values: Array) -> tuple[Array, ...]:
    all_weight = total(weight)
    return all_weight, *(total(weight * x) / jnp.maximum(all_weight, 1e-30) for x in values)


@computed_once
def _line(weight: Array, distance: Array, miss: Array) -> tuple[Array, Array]:
    return total(weight * distance**2), total(weight * distance * miss)


@computed_once
def _spread(values: Array, precision: Array, rise: Array) -> Array:
    """The standard deviation of the truths behind noisy values, erring on the wide side.

    This is a weighted method of moments (DerSimonian and Laird 1986). With no data, the result
    is a little less than the rise.
    """
    values, precision = values / rise, precision * rise**2
    evened = 1 / (1 + precision * BETWEEN_LINES**2)
    weight = over_regions((precision * evened) ** 2) + 2
    excess = over_regions(precision * evened**2 * (precision * values**2 - 1))
    return rise * jnp.sqrt(jnp.maximum(excess / weight, 0) + ERRORS_ADDED * jnp.sqrt(2 / weight))
