"""The rising, concave fit by support reduction (Groeneboom, Jongbloed and Wellner 2008).

The fit is a broken line whose slope drops at some weighted points, its knots, and is zero after the
last. Knots are added where they would lower the error, and removed when their drop reaches zero.
Arrays have the points along their first axis, and independent problems along their second.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxdpr._xla.batching import in_lanes
from jaxdpr._xla.fusion import opaque
from jaxdpr._xla.kernels import fused_scan
from jaxdpr.isotonic._refusals import only_if_valid
from jaxdpr.isotonic._solve import Rows

Points = Float[Array, "point ..."]
Knots = Bool[Array, "point ..."]

ROUNDING = 4 * 2.0**-52  # of the terms of a gain; less is no gain
MOST_ROUNDS = 20  # for each point; rounding could otherwise swap two sets of knots for ever


class Polyline(NamedTuple):
    """At each point: the value, the slope to its right, and where it lies between two knots."""

    value: Points
    slope: Points
    run: Points
    """The distance from the knot at or before it."""
    share: Points
    """That distance over the next knot's, or zero after the last."""


@jax.jit
def concave_fit(y: Rows, w: Rows, x: Rows) -> Rows:
    is_in_order = (x[..., :-1] <= x[..., 1:]).all(-1, keepdims=True)
    w, x = jnp.where(is_in_order, w, -1), jnp.where(is_in_order, x, 0)
    return only_if_valid(lambda y, w: _fit(y, w, opaque(x)), opaque(y), opaque(w))


@jax.custom_jvp
def _fit(y: Rows, w: Rows, x: Rows) -> Rows:
    return in_lanes(_solve, (y, w, x))[0]


@_fit.defjvp
def _derivative(primals: tuple, tangents: tuple) -> tuple[Rows, Rows]:
    """That of the least-squares line on the same knots."""
    fit, knots = in_lanes(_solve, lax.stop_gradient(primals))

    def on_those_knots(*rows: Rows) -> Rows:
        y, w, x, own = (jnp.moveaxis(each, -1, 0) for each in (*rows, knots))
        line = _least_squares(y, w / lax.stop_gradient(w.max(0, keepdims=True)), x, own)
        return jnp.moveaxis(_extended(line, x, own), 0, -1)

    again, change = jax.jvp(on_those_knots, primals, tangents)
    return fit + (again - lax.stop_gradient(again)), change


def _solve(y: Points, w: Points, x: Points) -> tuple[Points, Knots]:
    dtype, index = y.dtype, lax.broadcasted_iota(jnp.int32, y.shape, 0)
    y, w, x = (each.astype(jnp.float64) for each in (y, w, x))
    w /= w.max(0, keepdims=True)
    centre = ((w * y).sum(0) / w.sum(0))[None]
    y, is_first = y - centre, index == lax.argmax(w > 0, 0, jnp.int32)[None]

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        rounds, _, knots, drops, _ = carry
        line = _least_squares(y, w, x, knots)
        wanted = jnp.where(knots & ~is_first, jnp.roll(line.slope, 1, 0) - line.slope, 0)
        # Go toward that line as far as no drop turns negative.
        blocks = knots & ~is_first & (wanted <= 0)
        room = jnp.where(blocks, jnp.where(drops > 0, drops / (drops - wanted), 0), 1)
        step, is_concave = room.min(0, keepdims=True), ~blocks.any(0, keepdims=True)
        leaving = blocks & (room <= step)
        joining = is_concave & _promising(y, w, line, knots)
        drops = jnp.where(leaving, 0, drops + step * (wanted - drops))
        return rounds + 1, (leaving | joining).any(), (knots & ~leaving) | joining, drops, line

    def is_unfinished(carry: tuple[Any, ...]) -> Array:
        return carry[1] & (carry[0] < MOST_ROUNDS * len(y))

    zeros = jnp.zeros_like(y)
    start = jnp.int32(0), jnp.bool(True), is_first, zeros, Polyline(*[zeros] * 4)
    _, _, knots, _, line = lax.while_loop(is_unfinished, advance, start)
    return (centre + _extended(line, x, knots)).astype(dtype), knots


def _least_squares(y: Points, w: Points, x: Points, knots: Knots) -> Polyline:
    """The broken line on these knots. Its values there solve a tridiagonal system.

    The first sweep sums each stretch, and at each knot eliminates the value at the one before. So
    that light points keep their digits, it carries what the earlier data say of the knot's value
    as a mean and a mass, and takes no difference of sums of squares.
    """
    zero = jnp.zeros_like(y[0])

    def next_knot(later: Array, point: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(point[1], point[0], later), later

    def eliminate(carry: tuple[Array, ...], point: tuple[Array, ...]) -> tuple[tuple, tuple]:
        """The stretch's points have this mass, centre (t, y), Σw (t − t̄)² and Σw (t − t̄)(y − ȳ)."""
        (left, mass, t, mean, spread, covariation), (y, w, x, right, is_knot) = carry, point
        # What the stretch says of the line's value at its far end, if a knot ends it here.
        lever = spread + mass * (1 - t) ** 2
        inherited = _ratio(mass * spread, lever)
        told = inherited * mean + _ratio(mass * (1 - t) * covariation, lever)
        left = jnp.where(is_knot, x, left)
        share = jnp.where(is_knot | (mass == 0), 0, _ratio(x - left, right - left))
        added, miss = _ratio(w, mass + w), y - mean
        moved = (
            mass + w,
            t + added * (share - t),
            mean + added * miss,
            spread + added * mass * (share - t) ** 2,
            covariation + added * mass * (share - t) * miss,
        )
        opened = inherited + w, zero, _ratio(told + w * y, inherited + w), zero, zero
        now = tuple(jnp.where(is_knot, a, b) for a, b in zip(opened, moved, strict=True))
        return (left, *now), (left, share, now)

    def substitute(carry: tuple[Array, ...], point: tuple[Any, ...]) -> tuple[tuple, tuple]:
        (
            (end, rise, is_last, ends_stretch),
            (is_knot, share, (mass, t, mean, spread, covariation)),
        ) = carry, point
        best = _ratio(covariation + mass * (1 - t) * (end - mean), spread + mass * (1 - t) ** 2)
        rise = jnp.where(ends_stretch, jnp.where(is_last, 0, best), rise)
        end = jnp.where(ends_stretch & is_last, mean, end)
        value = end - (1 - share) * rise
        return (jnp.where(is_knot, value, end), rise, is_last & ~is_knot, is_knot), (value, rise)

    _, right = fused_scan(next_knot, zero + x.min(0), (x, knots), reverse=True)
    _, (left, share, sums) = fused_scan(eliminate, (x[0], *[zero] * 5), (y, w, x, right, knots))
    last = zero, zero, zero == 0, zero == 0
    _, (value, rise) = fused_scan(substitute, last, (knots, share, sums), reverse=True)
    return Polyline(value, _ratio(rise, right - left), x - left, share)


def _ratio(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / jnp.where(bottom > 0, bottom, 1), 0)


def _promising(y: Points, w: Points, line: Polyline, knots: Knots) -> Knots:
    """The points at which a new knot would lower the error faster than at their neighbours.

    That rate is Σ w r h, for the residuals r, and the tent h that rises from the knot before the
    point and falls to the knot after it.
    """

    def add(total: Array, point: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(point[1], 0, total + point[0]), total

    def rate(terms: Points) -> Points:
        running = functools.partial(fused_scan, add, jnp.zeros_like(terms[0]))
        before = running((terms * line.run, knots))[1] + terms * line.run
        after = running((terms * (1 - line.share), knots), reverse=True)[1]
        return (1 - line.share) * before + line.run * after

    gain = rate(w * (y - line.value))
    is_real = (w > 0) & ~knots & (gain > ROUNDING * rate(w * (abs(y) + abs(line.value))))
    gain = jnp.where(is_real, gain, 0)
    return is_real & (gain >= jnp.roll(gain, 1, 0)) & (gain >= jnp.roll(gain, -1, 0))


def _extended(line: Polyline, x: Points, knots: Knots) -> Points:
    """The line's values, with its first slope carried back to the points before the first knot."""
    first = lax.argmax(knots, 0, jnp.int32)[None]
    start, value, slope = (jnp.take_along_axis(each, first, 0) for each in (x, *line[:2]))
    return jnp.where(x < start, value + slope * (x - start), line.value)
