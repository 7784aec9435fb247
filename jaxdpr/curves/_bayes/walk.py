"""A curve as a random walk with a slope, fitted by Kalman's filter and smoother.

From one level to the next, the slope s and then the height f change by

    s′ = s + N(0, bend),   f′ = f + drift + run · s′ + N(0, rough)

So `bend` makes the curve a cubic spline, and `rough` a Brownian motion. No variance is found as a
difference, which keeps float32 right on precise data. Everything works along the first axis, the
levels, and broadcasts over the others.
"""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxdpr._xla.fusion import computed_once

Summary = TypeVar("Summary")


class Moments(NamedTuple):
    """A normal distribution."""

    mean: Array
    variance: Array


class Message(NamedTuple):
    """A likelihood exp(−precision · (f − mean)² / 2), which may be flat."""

    mean: Array
    precision: Array


class Stride(NamedTuple):
    """The prior of the step up to a level."""

    drift: Array
    run: Array
    rough: Array
    bend: Array


class Point(NamedTuple):
    """A normal distribution of the height and the slope at one level.

    Given the height, the slope moves by `lean` for each unit of it, and has variance `slack`.
    """

    height: Array
    slope: Array
    variance: Array
    lean: Array
    slack: Array

    @classmethod
    def on_line(cls, middle: Array, slope: Array, middle_sd: Array, slope_sd: Array) -> Self:
        """The start of a line over [0, 1], whose middle height and slope are independent."""
        variance = middle_sd**2 + slope_sd**2 / 4
        lean, slack = -(slope_sd**2) / 2 / variance, (slope_sd * middle_sd) ** 2 / variance
        return cls(*jnp.broadcast_arrays(middle - slope / 2, slope, variance, lean, slack))


class Hindsight(NamedTuple):
    """The height f and slope s at one level given all the data, and f₁, f₂ at the next two."""

    height: Array
    slope: Array
    variance: Array
    cross: Array  # Cov(f, s)
    slope_variance: Array
    next_height: Array
    second_height: Array
    with_next: Array  # Cov(f, f₁)
    slope_with_next: Array  # Cov(s, f₁)
    with_second: Array  # Cov(f, f₂)


Strides = Callable[[Int[Array, ""]], Stride]
"""The step up to each level. That to level 0 must be empty."""


def log_evidence(prior: Moments, message: Message) -> Array:
    """The log of the message's likelihood, averaged over the prior."""
    inflation = 1 + message.precision * prior.variance
    miss = message.precision / inflation * (message.mean - prior.mean) ** 2
    return -0.5 * (jnp.log(inflation) + miss)


def filter_up(start: Point, steps: Strides, data: Message) -> tuple[Point, Array]:
    """Each level given the data up to it, and the log evidence of all the data."""

    def up(carry: tuple[Point, Array], level: tuple[Array, Message]) -> tuple[tuple, Point]:
        index, seen = level
        carry = _advance(*carry, steps(index), seen)
        return carry, carry[0]

    levels = jnp.arange(len(data.mean), dtype=jnp.int32)
    (_, evidence), filtered = lax.scan(up, (start, jnp.zeros_like(start.height)), (levels, data))
    return filtered, evidence


def smooth_down(filtered: Point, steps: Strides, keep: Callable[[Hindsight], Summary]) -> Summary:
    """What `keep` takes from each level given all the data, stacked along the levels."""

    def down(above: Hindsight, level: tuple[Array, Point]) -> tuple[Hindsight, Summary]:
        index, point = level
        here = _look_back(above, point, steps((index + 1) % len(levels)))
        return here, keep(here)

    levels = jnp.arange(len(filtered.height), dtype=jnp.int32)
    top = jax.tree.map(lambda x: x[-1], filtered)  # which is reached from itself, by the empty step
    cross, zeros = top.lean * top.variance, jnp.zeros_like(top.height)
    above = Hindsight._make([*top[:3], cross, top.slack + top.lean * cross, *[zeros] * 5])
    return lax.scan(down, above, (levels, filtered), reverse=True)[1]


@computed_once
def _advance(point: Point, evidence: Array, step: Stride, data: Message) -> tuple[Point, Array]:
    """Take a step, and see the data at its end."""
    height, slope, variance, lean, slack = point
    slack, reach = slack + step.bend, 1 + step.run * lean
    height += step.drift + step.run * slope
    wider = reach**2 * variance + step.run**2 * slack + step.rough
    narrowness = 1 / wider
    lean, slack = (
        (reach * lean * variance + step.run * slack) * narrowness,
        (variance * slack + step.rough * (lean**2 * variance + slack)) * narrowness,
    )
    variance = wider / (1 + data.precision * wider)
    shift = data.precision * variance * (data.mean - height)
    seen = Point(height + shift, slope + lean * shift, variance, lean, slack)
    return seen, evidence + log_evidence(Moments(height, wider), data)


@computed_once
def _look_back(above: Hindsight, point: Point, step: Stride) -> Hindsight:
    """The Rauch–Tung–Striebel step.

    The level above shows this one's height, as u = f′ − drift − run · s′, with noise `rough`, and
    its slope with noise `bend`. The gain of that measurement is [[a, b], [c, d]].
    """
    height, slope, variance, lean, slack = point
    cross = lean * variance
    of_height = variance * (slack + step.bend)
    of_slope = step.rough * (slack + lean * cross)
    scale = 1 / (of_height + of_slope + step.rough * step.bend)
    a, b = of_height * scale, cross * step.rough * scale
    c, d = cross * step.bend * scale, (variance * slack + of_slope) * scale
    # The same gain, on (f′, s′) in place of (u, s′).
    e, g = b - a * step.run, d - c * step.run

    off_height = above.height - step.drift - step.run * above.slope - height
    off_slope = above.slope - slope
    with_next = a * above.variance + e * above.cross
    with_next_slope = a * above.cross + e * above.slope_variance
    slope_with_next = c * above.variance + g * above.cross
    return Hindsight(
        height + a * off_height + b * off_slope,
        slope + c * off_height + d * off_slope,
        a * step.rough + jnp.maximum(a * with_next + e * with_next_slope, 0),
        b * step.bend + c * with_next + g * with_next_slope,
        d * step.bend + c * slope_with_next + g * (c * above.cross + g * above.slope_variance),
        above.height,
        above.next_height,
        with_next,
        slope_with_next,
        a * above.with_next + e * above.slope_with_next,
    )
