"""Intervals for a monotone curve that need no model of its shape (after Dümbgen 2003).

On a rising curve f, the mean of f over any window of levels from x upwards is at least f(x). So an
upper bound for that mean is one for f(x). Windows of 1, 3, 9, … measured levels are tried, and the
chance of error is split among them. The interval then holds for any monotone curve, and narrows
with the data even if no level is measured twice.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool

from jaxdpr.curves._belief import Belief
from jaxdpr.curves._noise.model import Noise, Places

GROWTH = 3
CONTINUITY = 0.75  # a bound allows for this much of an event more than was seen


class Window(NamedTuple):
    """Sums over a window, of the weight w and of w times each of three things."""

    weight: Places
    total: Places  # the mean
    variance: Places  # σ²
    dispersion: Places  # σ² over the part of it that depends on the mean


@functools.partial(jax.jit, static_argnames=("increasing", "pooling"))
def window_interval(
    belief: Belief, noise: Noise, level: ArrayLike, *, increasing: bool, pooling: bool
) -> tuple[Places, Places]:
    """The interval (low, high) at each place. Without `pooling`, each level stands alone."""
    w, own = belief.weight, _own_windows(belief, noise)
    sizes = 1 + pooling * math.ceil(math.log(w.shape[-1], GROWTH) - 1e-9)

    def bound(side: Array) -> Places:
        def oriented(x: Places) -> Places:
            return jnp.where((side > 0) == increasing, x, x[..., ::-1])

        tail, (turned, its_noise) = (1 - level) / 2, jax.tree.map(oriented, (own, noise))
        if pooling:
            window, t = jax.tree.map(oriented, _best_windows(turned, its_noise, side, tail, sizes))
        else:
            window, t = own, noise.quantile(tail)
        return _bound(window, t, side, noise)

    low, high = lax.map(bound, jnp.array([-1.0, 1.0], w.dtype))
    return low, high


@functools.partial(jax.jit, static_argnames=("sizes", "rising"))
def box_interval(
    belief: Belief,
    noise: Noise,
    level: ArrayLike,
    *,
    sizes: tuple[int, ...],
    rising: tuple[bool, ...],
) -> tuple[Places, Places]:
    """The same on a grid, where a window is a box with 1, 2, 4, … levels along each axis.

    A level with no measurement also tries such lines along one axis, which a sparse design needs.
    """
    own, doublings = _own_windows(belief, noise), (max(sizes) - 1).bit_length()
    is_new, every = ~(own.weight > 0), tuple(range(len(sizes)))
    tries = 1 + doublings * jnp.where(is_new, 1 + len(sizes), 1).astype(own.weight.dtype)
    t = noise.quantile((1 - level) / 2 / tries)

    def bound(side: int) -> Places:
        def doubled(values: Places, by: Array, axes: tuple[int, ...]) -> Places:
            grid = values.reshape(*values.shape[:-1], *sizes)
            for axis in axes:
                along, step = values.ndim - 1 + axis, by if rising[axis] == (side > 0) else -by
                index = lax.broadcasted_iota(jnp.int32, grid.shape, along) + step
                inside = (index >= 0) & (index < sizes[axis])
                grid += jnp.where(inside, jnp.roll(grid, -step, along), 0)
            return grid.reshape(values.shape)

        def widen(axes: tuple[int, ...], carry: tuple[Window, Window], by: Array) -> tuple:
            window = jax.tree.map(lambda x: doubled(x, by, axes), carry[0])
            is_better = (_reach(window, side, t) < _reach(carry[1], side, t)) | (
                carry[1].weight == 0
            )
            is_better &= is_new | (axes == every)
            return (
                window,
                jax.tree.map(functools.partial(jnp.where, is_better), window, carry[1]),
            ), None

        best, steps = own, 2 ** jnp.arange(doublings, dtype=jnp.int32)
        for axes in (every, *zip(every)):
            (_, best), _ = lax.scan(functools.partial(widen, axes), (own, best), steps)
        return _bound(best, t, jnp.asarray(side, t.dtype), noise)

    return bound(-1), bound(1)


def _own_windows(belief: Belief, noise: Noise) -> Window:
    w, relative = belief.weight, noise.relative(noise.at)
    return Window(w, w * belief.mean, w * noise.sigma**2, w * (noise.sigma / relative) ** 2)


def _reach(window: Window, side: ArrayLike, t: Places) -> Places:
    return (side * window.total + t * jnp.sqrt(window.variance)) / window.weight


def _best_windows(
    own: Window, noise: Noise, side: Array, tail: ArrayLike, sizes: int
) -> tuple[Window, Places]:
    """For each level, the window from there on that bounds it best, and that window's quantile."""
    measured, levels = own.weight > 0, own.weight.shape[-1]
    before = jnp.cumsum(measured, -1, jnp.int32) - measured.astype(jnp.int32)
    own, slot = (
        _packed(own, measured, before),
        lax.broadcasted_iota(jnp.int32, before.shape, before.ndim - 1),
    )
    remaining = measured.sum(-1, keepdims=True, dtype=jnp.int32) - slot
    tries = 1 + sum((remaining > GROWTH**size).astype(float) for size in range(sizes))
    t = noise.quantile(tail / tries)

    def widen(_: int, carry: tuple[Array, Window, Window]) -> tuple[Array, Window, Window]:
        size, window, best = carry

        def tripled(x: Places) -> Places:
            shifts = (size * i for i in range(1, GROWTH))
            return sum((jnp.where(slot + s < levels, jnp.roll(x, -s, -1), 0) for s in shifts), x)

        window = jax.tree.map(tripled, window)
        better = _reach(window, side, t) < _reach(best, side, t)
        return (
            GROWTH * size,
            window,
            jax.tree.map(functools.partial(jnp.where, better), window, best),
        )

    *_, best = lax.fori_loop(1, sizes, widen, (jnp.int32(1), own, own))
    return jax.tree.map(lambda x: jnp.take_along_axis(x, before, -1), (best, t))


def _packed(own: Window, measured: Bool[Array, "*region level"], before: Array) -> Window:
    """The measured levels moved to the front, in order, with zeros behind."""
    slot = jnp.where(measured, before, measured.shape[-1])

    def pack(x: Array, slot: Array) -> Array:
        return jnp.zeros_like(x).at[slot].set(x, mode="drop")

    return jax.tree.map(lambda x: jnp.vectorize(pack, signature="(n),(n)->(n)")(x, slot), own)


def _bound(window: Window, t: Places, side: Array, noise: Noise) -> Places:
    """The bound for a window's mean, with the noise that a mean at the bound would have."""
    mean, away_from_zero = window.total / window.weight, side * noise.at > 0
    room = jnp.where(away_from_zero, 1 - noise.closing * mean, noise.closing * mean)
    event = CONTINUITY * noise.grain * jnp.minimum(noise.power, 1) ** 2
    mean += side * room * event / (window.weight + noise.closing * noise.grain)
    error = noise.relative(mean) * jnp.sqrt(window.dispersion) / window.weight
    bound = noise.bound(mean, side * t * error)
    return jnp.where((window.weight > 0) & (t < jnp.inf), bound, noise.clip(side * jnp.inf))
