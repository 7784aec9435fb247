"""Roughly where each curve lies, which sets the size of its prior in place of a given range.

Arrays have the axes level, scale and region, and broadcast over any others.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import greatest, least, total
from jaxdpr.curves._bayes.walk import Message

LINE = 1 / 12  # the variance of a line that rises by one
BORROWED = 2.0  # the number of levels that the typical curve is worth to an unmeasured one
NOISE_SHARE = 0.4  # of the spread that noise would cause, this much is taken off
NOISE_FLOOR = 1.9  # a squared rise is at least this many variances of a mean
SPANNED, TRIMMED = 1.1, 0.35  # a rise exceeds the range of the means, less some standard errors
WIDEST_HINT = 9.0  # in squared rises of the data


class Extent(NamedTuple):
    """The height of a curve's middle, and how far it rises."""

    middle: Array
    rise: Array


def over_regions(values: Array) -> Array:
    """The sum over the regions of an array of scales × regions."""
    return total(jnp.moveaxis(values, 1, 0))[:, None]


@computed_once
def measure_extents(
    data: Message, axis: Array, hint: Extent, trust: Array
) -> tuple[Extent, Extent]:
    """Each curve's extent, from the spread of its means, and that of a typical curve.

    A curve with unmeasured levels borrows from the typical one, and that from the `hint`, which
    counts as `trust` levels. Where the means spread no more than their noise, the noise decides.
    """
    count, middle, where, noise = _averages(data, axis)
    spread, lever = _spreads(data, axis, middle, where)
    spread = jnp.maximum(spread - NOISE_SHARE * noise * (count - 1), 0)
    floor, is_measured = NOISE_FLOOR * noise, jnp.minimum(count, 1)

    regions, all_spread, all_lever = map(over_regions, (is_measured, spread, lever))
    typical_floor = over_regions(floor) / jnp.maximum(regions, 1)
    shown = WIDEST_HINT * (all_spread / all_lever + typical_floor)
    hinted = jnp.where(all_lever > LINE, jnp.minimum(hint.rise**2, shown), hint.rise**2)
    trust = LINE * jnp.where(all_lever > 0, trust, 1)
    typical_square = (all_spread + trust * hinted) / (all_lever + trust)

    levels = 1 + total((axis[:-1] < axis[-1:]).astype(axis.dtype), jnp.zeros_like(axis[0]))
    borrowed = jnp.where(lever > 0, BORROWED * LINE * (1 - count / levels) ** 2, 1)
    square = (spread + borrowed * typical_square) / (lever + borrowed)
    square = jnp.maximum(square, (SPANNED * _span(data)) ** 2)
    rise = jnp.sqrt(square + jnp.where(count > 0, floor, typical_floor))
    middle += rise * (0.5 - where)

    typical_middle = jnp.where(
        regions > 0, over_regions(is_measured * middle) / regions, hint.middle
    )
    typical = Extent(typical_middle, jnp.sqrt(typical_square + typical_floor))
    return Extent(jnp.where(count > 0, middle, typical_middle), rise), typical


@computed_once
def _averages(data: Message, axis: Array) -> tuple[Array, ...]:
    """The number of measured levels, and their mean height, position and variance."""
    seen = data.precision > 0
    count, terms = total(seen.astype(axis.dtype)), (data.mean, axis, 1 / data.precision)
    return count, *(total(jnp.where(seen, x, 0)) / jnp.maximum(count, 1) for x in terms)


@computed_once
def _spreads(data: Message, axis: Array, middle: Array, where: Array) -> list[Array]:
    deviations = data.mean - middle[None], axis - where[None]
    return [total(jnp.where(data.precision > 0, x**2, 0)) for x in deviations]


def _span(data: Message) -> Array:
    seen, margin = data.precision > 0, TRIMMED / jnp.sqrt(data.precision)
    return jnp.maximum(greatest(data.mean - margin, seen) - least(data.mean + margin, seen), 0)
