"""A prior of curves that never fall, fitted by expectation propagation (Minka 2001).

Between two levels the curve either stays flat or jumps by a half-normal amount. Each such rise is
replaced by the normal one (a site) that gives it the same posterior mean and variance, given the
data and the other sites. The curve is then a Gaussian random walk. Everything works along the
first axis and broadcasts over the others.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import erfc
from jaxtyping import Array, Float

from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import total
from jaxdpr._xla.selection import slots

SWEEPS = 4
WIDEST_SITE = 4.0  # the cap on a site's variance, in variances of a jump; two modes could exceed it
STRONGEST_PULL = 10.0  # caps a site's shift, in its standard deviations; more is rounding error
DEEPEST_TAIL = -8.0  # below this z-score a jump is negligible beside a flat stretch


class Moments(NamedTuple):
    """A normal distribution."""

    mean: Array
    variance: Array


class Message(NamedTuple):
    """A likelihood exp(−precision · (f − mean)² / 2), which may be flat."""

    mean: Array
    precision: Array


class ModelFits(NamedTuple):
    """The posterior of each of several models, with the log of its evidence."""

    mean: Float[Array, "level model ..."]
    covariance: Float[Array, "level level model ..."]
    evidence: Float[Array, "model ..."]


def fit_staircases(
    start: Moments, data: Message, chance: Float[Array, "rise ..."], size: Float[Array, "rise ..."]
) -> ModelFits:
    """Fit the staircases: refine the sites in a few sweeps, then smooth the resulting walk.

    Args:
        start: The prior of the first level.
        data: What the measurements say of each level.
        chance: The chance of a jump between each level and the next.
        size: The scale of that jump.
    """
    first, later = (jax.tree.map(lambda x, s=s: x[s], data) for s in (0, slice(1, None)))
    bottom = _update(start, first)

    def sweep(sites: Moments, last: Array) -> tuple[Moments, tuple[Moments, Array]]:
        def backward(beyond: Message, rise: tuple[Moments, Message]) -> tuple[Message, Message]:
            site, own = rise
            both = _combine(beyond, own)
            return _widen(both, site), both

        def forward(level: Moments, rise: tuple) -> tuple[Moments, tuple]:
            site, own, ahead, chance, size = rise
            cavity = _cavity(ahead, level)
            tilted, evidence = _tilt(cavity, chance, size)
            matched = _divide(tilted, cavity, WIDEST_SITE * size**2)
            site = _next_site(site, matched, frozen=last)
            level = Moments(level.mean + site.mean, level.variance + site.variance)
            # The walk's own evidence, and a correction from the site to the true prior.
            evidence += log_evidence(level, own) - log_evidence(site, cavity)
            level = _update(level, own)
            return level, (site, (level, evidence))

        nothing = Message(*jnp.zeros((2, *sites.mean.shape[1:])))
        _, ahead = lax.scan(backward, nothing, (sites, later), reverse=True)
        return lax.scan(forward, bottom, (sites, later, ahead, chance, size))[1]

    mean = chance * size * math.sqrt(2 / math.pi)
    # The last sweep leaves the sites unchanged, and only computes their evidence.
    prior, last = Moments(mean, chance * size**2 - mean**2), jnp.arange(SWEEPS + 1) == SWEEPS
    sites, sweeps = lax.scan(sweep, prior, last)
    levels, evidence = jax.tree.map(lambda x: x[-1], sweeps)
    filtered = jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), bottom, levels)
    return ModelFits(*_look_back(filtered, sites), total(evidence, log_evidence(start, first)))


def _look_back(filtered: Moments, sites: Moments) -> tuple[Array, Array]:
    """The Rauch–Tung–Striebel smoother, in a form that never subtracts variances."""
    levels = slots(filtered.mean)

    def step_back(above: tuple[Array, Array], here: tuple) -> tuple[tuple, tuple]:
        (mean, row), (level, site, index) = above, here
        gain = level.variance / (level.variance + site.variance)
        variance = gain * (site.variance + gain * row[index + 1])
        mean = level.mean + gain * (mean - level.mean - site.mean)
        return ((mean, jnp.where(levels == index, variance[None], gain[None] * row)),) * 2

    top = filtered.mean[-1], jnp.where(levels == len(levels) - 1, filtered.variance, 0)
    below = (
        jax.tree.map(lambda x: x[:-1], filtered),
        sites,
        jnp.arange(len(levels) - 1, dtype=jnp.int32),
    )
    _, smoothed = lax.scan(step_back, top, below, reverse=True)
    mean, upper = jax.tree.map(lambda rest, x: jnp.concatenate([rest, x[None]]), smoothed, top)
    return mean, jnp.maximum(upper, upper.swapaxes(0, 1))


def _combine(one: Message, other: Message) -> Message:
    precision = one.precision + other.precision
    share = jnp.where(precision > 0, other.precision / precision, 0)
    return Message(one.mean + share * (other.mean - one.mean), precision)


def _widen(message: Message, term: Moments) -> Message:
    """Turn a message about a sum into a message about the sum minus `term`."""
    precision = message.precision / (1 + message.precision * term.variance)
    return Message(message.mean - term.mean, precision)


_cavity = computed_once(_widen)
"""What the data and the other sites say about one rise."""


@computed_once
def _next_site(old: Moments, matched: Moments, frozen: Array) -> Moments:
    return jax.tree.map(lambda old, new: jnp.where(frozen, old, new), old, matched)


def _update(prior: Moments, message: Message) -> Moments:
    odds = message.precision * prior.variance
    return Moments((prior.mean + odds * message.mean) / (1 + odds), prior.variance / (1 + odds))


def log_evidence(prior: Moments, message: Message) -> Array:
    """The log of the message's likelihood, averaged over the prior."""
    inflation = 1 + message.precision * prior.variance
    miss = message.precision / inflation * (message.mean - prior.mean) ** 2
    return -0.5 * (jnp.log(inflation) + miss)


def _tilt(cavity: Message, chance: Array, size: Array) -> tuple[Moments, Array]:
    """The posterior moments of a rise that is zero or half-normal, and the log evidence."""
    whole = Moments(jnp.zeros_like(size), size**2)
    free = _update(whole, cavity)
    std = jnp.sqrt(free.variance)
    z = _z_score(free.mean, std)
    flat, jump, hazard = _log_odds(z, whole, cavity, chance)
    jumped, evidence = _weigh(flat, jump)
    z = jnp.maximum(z, DEEPEST_TAIL)
    mean, variance = std * (z + hazard), free.variance * (1 - hazard * (z + hazard))
    return Moments(jumped * mean, jumped * (variance + (1 - jumped) * mean**2)), evidence


@computed_once
def _z_score(mean: Array, std: Array) -> Array:
    return mean / std


@computed_once
def _log_odds(z: Array, whole: Moments, cavity: Message, chance: Array) -> tuple[Array, ...]:
    """The log of prior × evidence for a flat stretch and for a jump, and the hazard φ(z)/Φ(z)."""
    flat = jnp.log1p(-chance) - 0.5 * cavity.precision * cavity.mean**2
    jump = jnp.log(chance * erfc(-z / math.sqrt(2))) + log_evidence(whole, cavity)
    z = jnp.maximum(z, DEEPEST_TAIL)
    return flat, jump, math.sqrt(2 / math.pi) * jnp.exp(-0.5 * z**2) / erfc(-z / math.sqrt(2))


@computed_once
def _weigh(flat: Array, jump: Array) -> tuple[Array, Array]:
    """The probability that the curve jumped, and the log evidence."""
    return jax.nn.sigmoid(jump - flat), jnp.logaddexp(flat, jump)


def _divide(posterior: Moments, cavity: Message, widest: Array) -> Moments:
    """The site whose product with the cavity has the moments of `posterior`.

    The site's variance is capped at `widest`, and then only the mean is matched.
    """
    unexplained = 1 - cavity.precision * posterior.variance
    variance = jnp.where(
        posterior.variance < widest * unexplained, posterior.variance / unexplained, widest
    )
    pull = variance * cavity.precision * (posterior.mean - cavity.mean)
    limit = STRONGEST_PULL * jnp.sqrt(variance)
    return Moments(posterior.mean + jnp.clip(pull, -limit, limit), variance)
