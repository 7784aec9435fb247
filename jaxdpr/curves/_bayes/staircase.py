"""A prior of curves that never fall, fitted by expectation propagation (Minka 2001).

Between two levels the curve either stays flat or jumps by a half-normal amount. Each such rise is
replaced by the normal one (a site) that gives it the same posterior mean and variance, given the
data and the other sites. The curve is then a Gaussian random walk. Everything works along the
first axis and broadcasts over the others.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxdpr._numbers.normal import mean_excess
from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import greater, smaller, total
from jaxdpr.curves._bayes.walk import Message, Moments, log_evidence

JUMPS, CLIMB = 6.6, 1.95  # the number of jumps, and the sum of their scales in rises of the curve
SHORTEST_GAP = 1e-9
SWEEPS = 3
WIDEST_SITE = 4.0  # the cap on a site's variance, in variances of a jump; two modes could exceed it
STRONGEST_PULL = 10.0  # caps a site's shift, in its standard deviations; more is rounding error
DEEPEST_TAIL = 30.0  # beyond this z-score, the variance of a cut normal is lost to rounding
PEAK = 1 / math.sqrt(2 * math.pi)


def fit_staircase(
    start: Moments, data: Message, gaps: Float[Array, "rise ..."], rise: Array
) -> tuple[Moments, Array]:
    """`fit_rises`, for jumps that come at random along the `gaps` between the levels.

    The data show the rise from one measured level to the next, and not where in that stretch the
    curve jumps. So a stretch gets one site, which its gaps share in proportion to their lengths.
    Fitted one by one, they would settle on a single gap, or swing far to either side.
    """

    def lengthen(length: Array, level: tuple[Array, Array]) -> tuple[Array, Array]:
        gap, is_end = level
        return jnp.where(is_end, 0, length + gap), length + gap

    def share(rate: Moments, level: tuple[Any, ...]) -> tuple[Moments, Moments]:
        site, gap, is_end, stretch = level
        rate = jax.tree.map(lambda own, later: jnp.where(is_end, own / stretch, later), site, rate)
        return rate, Moments(*(x * gap for x in rate))

    is_end, zeros = (data.precision[1:] > 0).at[-1:].set(True), jnp.zeros_like(rise)
    _, stretches = lax.scan(lengthen, zeros, (gaps, is_end))
    jumps = _jumps(jnp.where(is_end, stretches, SHORTEST_GAP), rise)
    sites, correction = fit_rises(start, data, *jumps, stretches > gaps)
    _, sites = lax.scan(
        share, Moments(zeros, zeros), (sites, gaps, is_end, stretches), reverse=True
    )
    return sites, correction


@computed_once
def _jumps(gaps: Array, rise: Array) -> tuple[Array, Array]:
    """The chance of a jump in each gap, and its scale."""
    chance = -jnp.expm1(-JUMPS * gaps)
    return chance, CLIMB * rise[None] * gaps / chance


def fit_rises(
    start: Moments,
    data: Message,
    chance: Float[Array, "rise ..."],
    size: Float[Array, "rise ..."],
    is_shared: Bool[Array, "rise ..."],
) -> tuple[Moments, Array]:
    """The sites, refined in a few sweeps, and what to add to the log evidence of their walk.

    Args:
        start: The prior of the first level.
        data: What the measurements say of each level.
        chance: The chance of a jump between each level and the next.
        size: The scale of that jump.
        is_shared: Whether several gaps will share the site. Its variance is then also that of the
            levels between them, which can stray no further than the curve rises.
    """
    first, later = (jax.tree.map(lambda x, s=s: x[s], data) for s in (0, slice(1, None)))
    bottom = _update(start, first)

    def backward(beyond: Message, rise: tuple[Moments, Message]) -> tuple[Message, Message]:
        return _pass_down(beyond, *rise)

    def forward(level: Moments, rise: tuple) -> tuple[Moments, tuple[Moments, Message]]:
        own, ahead, chance, size, is_shared = rise
        cavity = _cavity(ahead, level)
        tilted = _tilt(cavity, chance, size)
        widest = jnp.where(is_shared, tilted.mean**2 + tilted.variance, WIDEST_SITE * size**2)
        site = _divide(tilted, cavity, widest)
        return _pass_up(level, site, own), (site, cavity)

    def sweep(index: int, carry: tuple[Moments, Message]) -> tuple[Moments, Message]:
        nothing = Message(*jnp.zeros((2, *chance.shape[1:])))
        _, ahead = lax.scan(backward, nothing, (carry[0], later), reverse=True)
        return lax.scan(forward, bottom, (later, ahead, chance, size, is_shared))[1]

    mean = chance * size * 2 * PEAK
    prior = Moments(mean, chance * size**2 - mean**2)
    sites, cavities = lax.fori_loop(0, SWEEPS, sweep, (prior, Message(mean, mean)))
    return sites, total(_correction(sites, cavities, chance, size), jnp.zeros_like(bottom.mean))


def _widen(message: Message, term: Moments) -> Message:
    """Turn a message about a sum into a message about the sum minus `term`."""
    precision = message.precision / (1 + message.precision * term.variance)
    return Message(message.mean - term.mean, precision)


_cavity = computed_once(_widen)
"""What the data and the other sites say about one rise."""


def _update(prior: Moments, message: Message) -> Moments:
    variance = prior.variance / (1 + message.precision * prior.variance)
    return Moments(
        prior.mean + variance * message.precision * (message.mean - prior.mean), variance
    )


@computed_once
def _pass_down(beyond: Message, site: Moments, own: Message) -> tuple[Message, Message]:
    """What the data from a level upwards say of the level below it, and of itself."""
    precision = beyond.precision + own.precision
    share = jnp.where(precision > 0, own.precision / precision, 0)
    both = Message(beyond.mean + share * (own.mean - beyond.mean), precision)
    return _widen(both, site), both


@computed_once
def _pass_up(level: Moments, site: Moments, own: Message) -> Moments:
    return _update(Moments(level.mean + site.mean, level.variance + site.variance), own)


@computed_once
def _free_jump(cavity: Message, size: Array) -> tuple[Array, Array]:
    """The z-score and the standard deviation of a jump that could have either sign."""
    std = size * lax.rsqrt(1 + cavity.precision * size**2)
    return cavity.precision * cavity.mean * std, std


@computed_once
def _cut_at_zero(z: Array) -> tuple[Array, Array]:
    """The hazard φ(z)/Φ(z), and z plus it: the mean of N(z, 1) given that it is positive."""
    excess, density = mean_excess(jnp.abs(z)), PEAK * jnp.exp(-0.5 * z**2)
    mirrored = jnp.abs(z) + excess
    hazard = jnp.where(z < 0, mirrored, density * mirrored / (mirrored - density))
    return hazard, jnp.where(z < 0, excess, z + hazard)


def _odds(chance: Array, size: Array, std: Array) -> Array:
    """The posterior odds of a jump, times the hazard."""
    return 2 * PEAK * chance * std / ((1 - chance) * size)


def _tilt(cavity: Message, chance: Array, size: Array) -> Moments:
    """The posterior moments of a rise that is zero or half-normal."""
    z, std = _free_jump(cavity, size)
    return _mix(*_cut_at_zero(greater(z, jnp.full_like(z, -DEEPEST_TAIL))), std, chance, size)


@computed_once
def _mix(hazard: Array, mean: Array, std: Array, chance: Array, size: Array) -> Moments:
    odds = _odds(chance, size, std)
    jumped, flat = odds / (odds + hazard), hazard / (odds + hazard)
    spread = greater(1 - hazard * mean, jnp.full_like(mean, 0.5 / DEEPEST_TAIL**2))
    return Moments(jumped * std * mean, jumped * std**2 * (spread + flat * mean**2))


@computed_once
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
    return Moments(posterior.mean + smaller(greater(pull, -limit), limit), variance)


@computed_once
def _correction(site: Moments, cavity: Message, chance: Array, size: Array) -> Array:
    """The log of a rise's evidence under the true prior, over that under its site."""
    z, std = _free_jump(cavity, size)
    hazard, odds = _cut_at_zero(z)[0], _odds(chance, size, std)
    # A rise is measured against a flat stretch if the data fall, and a free jump if they rise.
    misfit = cavity.precision * cavity.mean**2 * jnp.where(z < 0, 1, (std / size) ** 2)
    density = PEAK * jnp.exp(-0.5 * z**2)
    below = 1 - density / (jnp.abs(z) + mean_excess(jnp.abs(z)))
    factor = jnp.where(z < 0, 1 + odds / hazard, (density + odds * below) / PEAK)
    return jnp.log((1 - chance) * factor) - misfit / 2 - log_evidence(site, cavity)
