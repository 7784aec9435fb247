"""Estimate the noise from the counts, means and scatter of the measurements themselves."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxdpr._xla.reductions import add_up, total
from jaxdpr.curves._axes import evened
from jaxdpr.curves._belief import Belief, Scatter
from jaxdpr.curves._noise.growth import GROWTHS, Squares, fit_growth
from jaxdpr.curves._noise.model import Noise
from jaxdpr.curves._noise.outcomes import Binomial

Places = Float[Array, "region level"]

PLAUSIBLE, LIKELY = 0.1, 0.7  # probabilities
SPIKE = 0.85  # a share of a sum of squares
# Values that all stay below the first say nothing of a bound at one; the second hints at it.
FAR_FROM_ONE, NEAR_ONE = 0.25, 0.7
ROUNDING = 1 / 12  # the variance of rounding to a whole number
FINEST = 1e-6  # the least σ, as a share of the spread of the measurements
GUESS = 0.3  # σ, as such a share, while nothing shows it


def estimate_noise(belief: Belief, rough: Places, positions: Places, lines: Any = None) -> Noise:
    """The noise at each place of a fleet, whose means are roughly `rough`.

    If `lines` are given, only levels with the same number in them are neighbours.
    """
    scatter = belief.scatter
    assert scatter is not None
    lowest, highest, whole = scatter.lowest.min(), scatter.highest.max(), scatter.whole.all()
    one_sign, within_one = (lowest >= 0) | (highest <= 0), (lowest >= 0) & (highest <= 1)
    may_close = within_one & (highest >= FAR_FROM_ONE)
    on_bound = one_sign & (scatter.lowest == 0) & (scatter.highest == 0)
    on_bound |= within_one & (scatter.lowest == 1)
    repeats, copies = _repeats(belief, scatter, whole, on_bound)
    squares, freedom = _with_neighbours(repeats, belief, copies, on_bound, positions, lines)
    squares = jnp.maximum(
        squares, jnp.where(whole & (jnp.abs(belief.mean) >= 1), ROUNDING * freedom, 0)
    )

    # Values of both signs show that a region's noise does not vanish at zero.
    crosses = (scatter.lowest.min(1) < 0) & (scatter.highest.max(1) > 0)
    usual = jnp.where(crosses, add_up(jnp.abs(rough).T) / rough.shape[1], 0)
    size = _off_zero(jnp.abs(rough) + usual[:, None])
    room = jnp.where(may_close, _off_zero(1 - rough), 1)
    spread = jnp.where(highest > lowest, highest - lowest, jnp.abs(rough).max())
    spread = jnp.where(spread > 0, spread, 1)
    data = Squares(jnp.maximum(squares / spread**2, FINEST**2 * freedom).T, freedom.T)
    growth = fit_growth(
        data, _is_spike(belief, scatter).T, (size / size.max()).T, room.T, may_close
    )

    is_shown = (freedom.max() > 0) & (highest > lowest)
    # A first copy may be a row that was entered twice, so it adds no precision.
    discount = belief.count.astype(float) / jnp.maximum(belief.count - 1, 1).astype(float)
    sigma = spread * jnp.where(is_shown, jnp.sqrt(growth.variance.T), GUESS)
    grows = one_sign & is_shown
    exponents = total(growth.chances[:, None] * jnp.array(GROWTHS, float)[:, :2])
    # Toward a bound, the largest variance dominates the average: that of constant noise.
    power, closing = jnp.where(grows, exponents * (1 - growth.chances[0]), 0)
    low, high = _bounds(scatter, jnp.where(grows, growth.chances, jnp.nan), may_close)
    estimated = Noise.of(
        rough,
        sigma=sigma * jnp.where(copies, jnp.sqrt(discount), 1),
        at=jnp.where(room < 0.5, 1 - room, jnp.where(highest > 0, size, -size)),
        power=power,
        closing=closing,
        grain=_grain(sigma / room ** (closing / 2), size, power),
        low=low,
        high=high,
        freedom=jnp.where(is_shown, growth.freedom[:, None], 0),
    )
    is_binary = whole & within_one & belief.count.any()
    binary = Binomial().noise(rough).moved_to(rough, belief.weight)
    return jax.tree.map(lambda a, b: jnp.where(is_binary, a, b), binary, estimated)


def _bounds(scatter: Scatter, chances: Array, may_close: Array) -> tuple[Places, Places]:
    """The bounds at zero and at one that the measurements respect, if their noise suggests them.

    A bound that is only plausible is not carried beyond the measured levels, where the curve of an
    ordinary amount could well cross it.
    """
    lowest, highest, measured = (
        scatter.lowest.min(),
        scatter.highest.max(),
        scatter.lowest < jnp.inf,
    )
    after, before = (lax.cummax(measured.astype(jnp.int32), 1, back) > 0 for back in (False, True))
    needed = jnp.where(after & before, PLAUSIBLE, LIKELY)
    shrinks = 1 - chances[0] > needed
    closes = (chances[-1] > needed) | (shrinks & after & before & (highest >= NEAR_ONE))
    is_amount = (lowest >= 0) & measured.any() & (scatter.whole.all() | shrinks | (lowest == 0))
    high = jnp.where((lowest < 0) & shrinks, 0, jnp.inf)
    return jnp.where(is_amount, 0, -jnp.inf), jnp.where(
        may_close & (closes | (highest == 1)), 1, high
    )


def _is_spike(belief: Belief, scatter: Scatter) -> Bool[Array, "region level"]:
    """Whether one measurement makes nearly all of a place's scatter."""
    farthest = jnp.maximum(scatter.highest - belief.mean, belief.mean - scatter.lowest)
    count = belief.count.astype(float)
    return (count > 1) & (belief.weight / (count - 1) * farthest**2 > SPIKE * scatter.squares)


def _off_zero(sizes: Places) -> Places:
    """Each size, with zeros raised to the least positive one of the region, or else the fleet."""
    least = jnp.where(sizes > 0, sizes, jnp.inf).min(1, keepdims=True)
    least = jnp.where(least < jnp.inf, least, jnp.nan_to_num(least.min(), posinf=1))
    return jnp.where(sizes > 0, sizes, least)


def _grain(sigma: Places, size: Places, power: Array) -> Float[Array, "region 1"]:
    """The size of an event: variance over mean, at the region's least mean or where σ = mean."""
    lowest = size.argmin(1, keepdims=True)
    sigma, size = (jnp.take_along_axis(x, lowest, 1) for x in (sigma, size))
    return size * (sigma / size) ** (2 / (2 - jnp.minimum(power, 1)))


def _repeats(
    belief: Belief, scatter: Scatter, whole: Array, on_bound: Array
) -> tuple[Squares, Bool[Array, "region level"]]:
    """What repeated measurements say of the noise, and where they are mere copies of one.

    Equal repeats are natural at a bound, and among whole numbers that differ elsewhere.
    """
    equal = (belief.count > 1) & (scatter.lowest == scatter.highest)
    copies = equal & ~on_bound & ~(whole & (scatter.highest > scatter.lowest).any())
    freedom = jnp.where(copies | on_bound, 0, jnp.maximum(belief.count - 1, 0)).astype(float)
    squares = jnp.where(equal, ROUNDING * freedom, scatter.squares)
    return Squares(squares, freedom), copies


def _with_neighbours(
    repeats: Squares, belief: Belief, copies: Array, on_bound: Array, positions: Places, lines: Any
) -> Squares:
    """Add how far each unrepeated mean lies from the line through its neighbours (Gasser 1986).

    Neighbouring terms share means, so each counts as half. A bend in the curve inflates them, so
    they give way to repeats, count most where the curve is flat, and are taken along the axis on
    which the curves are straighter.
    """
    measured, levels = belief.count > 0, positions.shape[1]
    index = lax.broadcasted_iota(jnp.int32, positions.shape, 1)
    below = jnp.roll(lax.cummax(jnp.where(measured, index, -1), 1), 1, 1)
    above = jnp.roll(lax.cummin(jnp.where(measured, index, levels), 1, reverse=True), -1, 1)
    usable = measured & (below >= 0) & (below < index) & (index < above) & (above < levels)
    usable &= (repeats.freedom == 0) & ~on_bound

    def sides(values: Places) -> list[Places]:
        return [jnp.take_along_axis(values, side, 1, mode="clip") for side in (below, above)]

    if lines is not None:
        usable &= jnp.equal(*sides(jnp.broadcast_to(lines, positions.shape)))
    y, w = belief.mean, belief.weight / jnp.where(copies, belief.count, 1).astype(float)
    (y0, y1), (w0, w1) = sides(y), sides(w)

    def misses(x: Places) -> Places:
        x0, x1 = sides(x)
        left = jnp.where(x1 > x0, (x1 - x) / (x1 - x0), 0.5)
        miss = left * (y0 - y) + (1 - left) * (y1 - y)
        return jnp.where(usable, miss**2 / (left**2 / w0 + 1 / w + (1 - left) ** 2 / w1), 0)

    plain, even = misses(positions), misses(evened(positions))
    squares = jnp.where(add_up((jnp.sqrt(even) - jnp.sqrt(plain)).ravel()) < 0, even, plain)
    terms = usable.astype(float).sum(1)
    share = terms / jnp.maximum(terms + repeats.freedom.sum(1), 1)
    worth = (jnp.where(terms > 1, 0.5, 1) * share**2)[:, None]
    scatter = add_up(squares.T)[:, None] / jnp.maximum(terms, 1)[:, None]
    flatness = jnp.where(
        usable & (scatter > 0), scatter / (scatter + (y1 - y0) ** 2 / 2), usable.astype(float)
    )
    worth *= flatness * (terms / jnp.maximum(add_up(flatness.T), 1e-30))[:, None]
    return Squares(repeats.squares + worth * squares, repeats.freedom + jnp.where(usable, worth, 0))
