"""Expectations over the next measurement, whose density is a mixture of normal ones.

Each candidate curve gives that mixture one component, centred on its own value. Everything is in
units of σ. Every function works along its leading axes and broadcasts over the others.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxdpr._xla.batching import batch_max, in_row_order, paths_last
from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.loops import repeat_while
from jaxdpr._xla.reductions import (
    fold_over,
    greatest,
    largest_weighted_sum,
    least,
    total,
    weighted_sum,
)

REACH = 5.0  # nodes extend this far from each centre, which misses under 1e-6 of its mass
NEGLIGIBLE = 3e-7  # a candidate whose gain is below this fraction of the largest needs no nodes
WINDOWS = 3

Candidatewise = Float[Array, "candidate ..."]


class Spacing(NamedTuple):
    """How far apart the nodes of a trapezoid rule lie.

    A kink in the integrand at z causes a relative error of (z·spacing)²/12. Kinks lie far out only
    when the centres are close together, so widely spread centres allow a wider spacing. The rule
    uses the least spacing at which `WINDOWS` windows of nodes cover the centres, up to `widest`.
    """

    widest: float
    window: int
    """The number of nodes in a window. The rule can skip ahead only between windows."""


EXACT, FINE, COARSE, FOR_ENTROPY = (
    Spacing(0.09, 40),
    Spacing(0.2, 32),
    Spacing(0.95, 7),
    Spacing(0.4, 12),
)


class _March(NamedTuple):
    integral: Float[Array, "..."]
    offsets: Candidatewise  # the position of the next node minus each centre
    spacing: Float[Array, "..."]  # zero until the first window has chosen it
    unfinished: Bool[Array, ""]


def _integrate(
    integrand: Callable[[Candidatewise], Array],
    centres: Candidatewise,
    matters: Bool[Array, "candidate ..."],
    grid: Spacing,
) -> Float[Array, "..."]:
    """∫ integrand(φ(y − centres)) dy by the trapezoid rule, for an integrand with g(cφ) = c·g(φ).

    The nodes are taken a window at a time, from left to right, skipping the stretches that are far
    from every centre marked in `matters`. So the spacing stays fine beside σ, however far apart the
    centres are.
    """

    def add_window(march: _March) -> _March:
        integral, offsets, spacing, _ = march
        # Far from zero, two roundings of one number can differ by many σ. A compiler may compute
        # a number twice, so each position is read from the loop's own state, which is stored.
        first = spacing == 0
        nearest = greatest(offsets, matters & (first[None] | (offsets < REACH)))
        span = jnp.maximum(nearest - least(offsets, matters), 0)
        covering = jnp.minimum((span + 2 * REACH) / (WINDOWS * grid.window - 1), grid.widest)
        spacing = jnp.where(first, covering, spacing)
        leap = (first | (nearest < -REACH)) & (nearest > -jnp.inf)
        offsets = jnp.where(leap[None], (offsets - nearest[None]) - REACH, offsets)

        def at_node(j: Array) -> Array:
            z = offsets + j.astype(spacing.dtype) * spacing[None]
            return integrand(jnp.exp(-0.5 * z**2))

        window = fold_over(lax.add, at_node, grid.window, jnp.zeros_like(integral))
        integral += jnp.where(nearest > -jnp.inf, window, 0)
        offsets += grid.window * spacing[None]
        unfinished = batch_max(greatest(offsets, matters & (offsets < REACH)) > -jnp.inf)
        return _March(integral, offsets, spacing, unfinished)

    zeros = jnp.zeros_like(centres[0])
    start = _March(zeros, in_row_order(-centres), zeros, jnp.bool(True))
    integral, _, spacing, _ = repeat_while(lambda x: x.unfinished, add_window, start, WINDOWS)
    return integral * spacing / math.sqrt(2 * math.pi)


@paths_last
def expected_best_gain(
    centres: Candidatewise, gains: Float[Array, "choice candidate ..."], *, grid: Spacing
) -> Float[Array, "..."]:
    """The knowledge gradient, as ∫ max(0, max_x Σ_l gains_xl φ(y − centres_l)) dy."""
    stakes = greatest(gains)
    matters = stakes > NEGLIGIBLE * greatest(stakes)[None]
    return _integrate(largest_weighted_sum(gains), centres, matters, grid)


@paths_last
def log_distant_gain(
    centres: Candidatewise, gains: Float[Array, "choice candidate ..."]
) -> Float[Array, "..."]:
    """The leading terms of the log of `expected_best_gain`, where no node reaches a gain.

    The candidates that favour a choice, with gains A in all, are merged into one, and so are those
    against it, with losses B. If their centres lie d apart, the choice wins on a result z =
    log(B/A)/d − d/2 beyond the first centre, and the log of the expected gain nears log A − z²/2.
    """
    contrast, log_for, log_odds = _for_and_against(jnp.moveaxis(gains, 1, 0))
    apart = jnp.abs(computed_once(total)(contrast * centres[:, None]))
    z = jnp.maximum(log_odds / apart - apart / 2, 0)
    return greatest(log_for - z**2 / 2, (log_for > -jnp.inf) & (apart > 0))


@computed_once
def _for_and_against(gains: Float[Array, "candidate choice ..."]) -> tuple[Array, Array, Array]:
    """Weights whose sum with the centres is d, and then log A and log(B/A)."""
    favour, against = computed_once(lambda: [total(jnp.maximum(x, 0)) for x in (gains, -gains)])()
    contrast = jnp.where(gains == 0, 0, gains / jnp.where(gains > 0, favour[None], against[None]))
    return contrast, jnp.log(favour), jnp.log(against) - jnp.log(favour)


@paths_last
def mutual_information(centres: Candidatewise, probabilities: Candidatewise) -> Float[Array, "..."]:
    """The expected fall in entropy, ∫ Σ_l p_l φ_l log(φ_l / φ̄) dy, from non-negative terms."""

    def divergence(density: Array) -> Array:
        mixture = computed_once(weighted_sum)(density, probabilities)
        ratio = density / mixture[None]
        terms = jnp.where(ratio > 0, ratio * jnp.log(ratio) - (ratio - 1), 1)
        terms = jnp.where(terms < jnp.inf, jnp.maximum(terms, 0), 0)
        return mixture * weighted_sum(terms, probabilities)

    return _integrate(divergence, centres, probabilities > NEGLIGIBLE**2, FOR_ENTROPY)
