"""How the noise grows with the mean, and differs between places, weighed by evidence.

The variance at a place is s² · |μ|^p · (1 − μ)^q, times a factor of the place's own. Hypotheses
differ in the exponents, in how much those factors vary (Smyth 2004), and in what the regions
share. Arrays have the axes level, evenness and region, and broadcast over any others.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import add_up, greatest, softmax, total

# The exponents p and q, and their prior probability. The first is constant noise, and the last
# that of a probability.
GROWTHS = ((0, 0, 0.45), (0.5, 0, 0.05), (1, 0, 0.13), (1.5, 0, 0.1), (2, 0, 0.17), (1, 1, 0.1))
# Regions have one s², or each its own, or are copies of one region at different sizes: how many
# measurements the fleet's s² is worth to a region, whether it is sized, and the prior probability.
KINSHIPS = ((1e3, 0, 0.7), (2.0, 0, 0.15), (20.0, 1, 0.15))
# How many measurements a region's s² is worth to a place, and the prior probability of that.
EVENNESS, EVENNESS_PRIOR = (3.0, 10.0, 300.0), (0.1, 0.2, 0.7)
LEAST_EVENNESS = 12.0  # how many measurements the mean variance is worth, at least
WILD = 16.0  # in typical variances; a place counts for no more than this in the mean variance
REFINEMENTS = 3
TINY = 1e-20


class Squares(NamedTuple):
    """At each place, a sum of squares whose mean is the variance times `freedom`."""

    squares: Array
    freedom: Array


class Growth(NamedTuple):
    """The average over the hypotheses."""

    variance: Float[Array, "level region ..."]
    freedom: Float[Array, "region ..."]
    chances: Float[Array, "growth ..."]


class _Scale(NamedTuple):
    scale: Float[Array, "evenness region ..."]
    evidence: Float[Array, "evenness ..."]
    freedom: Float[Array, "region ..."]


@paths_last
def fit_growth(
    data: Squares, is_spike: Array, size: Array, room: Array, may_close: Array
) -> Growth:
    """The variance of each place, where |μ| is about `size`, and 1 − μ about `room`.

    Unless `may_close`, the data rule out a probability.
    """
    kinships = KINSHIPS if size.shape[1] > 1 else KINSHIPS[:1]
    rows = jnp.array([(*g, *k) for g, k in itertools.product(GROWTHS, kinships)], size.dtype)
    squares, freedom, log_size, log_room = (
        x[:, None] for x in (*data, jnp.log(size), jnp.log(room))
    )
    evenness, prior = (
        jnp.array(x, size.dtype).reshape(1, -1, *(1,) * (size.ndim - 1))
        for x in (EVENNESS, EVENNESS_PRIOR)
    )
    constant = jnp.where(freedom > 0, gammaln((evenness + freedom) / 2) - gammaln(evenness / 2), 0)
    constant = _over_regions(add_up(constant)) + jnp.log(prior[:1, :, :1])[0]

    log_region = jnp.log(add_up(size) / len(size))[None, None]

    def shape(row: Array) -> Array:
        power, closing, _, _, is_sized, _ = row
        return power * log_size + closing * log_room + is_sized * (2 - power) * log_region

    def fit(row: Array) -> _Scale:
        (_, closing, growth_prior, kinship, _, kinship_prior), log_shape = row, shape(row)
        scaled = computed_once(jnp.multiply)(squares, jnp.exp(-log_shape))
        own = _fit_scale(Squares(scaled, freedom), evenness, kinship)
        prior = jnp.where((closing > 0) & ~may_close, 0, growth_prior * kinship_prior)[None, None]
        rest = constant + jnp.log(prior) - _over_regions(add_up(freedom * log_shape)) / 2
        return own._replace(evidence=own.evidence + rest[:, 0])

    fits = lax.map(fit, rows)
    evidence = fits.evidence.reshape(-1, *may_close.shape)
    p = softmax(evidence, evidence > -jnp.inf).reshape(fits.evidence.shape)

    def add(variance: Array, hypothesis: tuple[Array, Array, Array]) -> tuple[Array, None]:
        row, scale, p = hypothesis
        expected = scale[None] * computed_once(jnp.exp)(shape(row))
        own = p[None, :, None] * _at_places(
            Squares(squares, freedom), is_spike[:, None], expected, evenness
        )
        return variance + sum(own[:, each] for each in range(len(EVENNESS))), None

    variance, _ = lax.scan(add, jnp.zeros_like(size), (rows, fits.scale, p))
    p = total(p.swapaxes(0, 1))
    chances = total(p.reshape(len(GROWTHS), -1, *p.shape[1:]).swapaxes(0, 1))
    return Growth(variance, 1 / total(p[:, None] / fits.freedom), chances)


def _at_places(data: Squares, is_spike: Array, typical: Array, evenness: Array) -> Array:
    """Each place's variance: its own, shrunk toward the `typical` one of places like it.

    If large values are rare, a place that has not yet shown one must not seem more precise than
    the others. So its variance is also shrunk toward the mean variance, and the larger is taken.
    One wild value may be a mistake, and hardly counts in that mean. Those after it count in full.
    """
    squares, freedom = data
    tame = jnp.minimum(squares / typical, WILD * freedom)
    wild = computed_once(jnp.where)(is_spike, squares / typical - tame, 0)
    wildest = greatest(greatest(wild).swapaxes(0, 1))[:, None]
    shown = _over_regions(add_up(tame + jnp.where(wild < wildest[None], wild, 0)))
    mean = typical * (shown / (_over_regions(add_up(freedom)) + TINY))[None]
    worth = jnp.maximum(evenness, LEAST_EVENNESS)
    own = (evenness * typical + squares) / (evenness + freedom - 2)
    return jnp.maximum(own, (worth * mean + squares) / (worth + freedom))


def _over_regions(values: Float[Array, "evenness region ..."]) -> Float[Array, "evenness 1 ..."]:
    return add_up(values.swapaxes(0, 1))[:, None]


def _fit_scale(data: Squares, evenness: Array, kinship: Array) -> _Scale:
    """Each region's s², where squares / (freedom · s²) has Fisher's F distribution.

    It starts from the geometric mean, which one wild value hardly moves.
    """
    squares, freedom = data
    own_freedom = add_up(freedom)
    all_freedom = _over_regions(own_freedom) + TINY
    say = own_freedom * kinship / (own_freedom + kinship)
    say /= _over_regions(say) + TINY
    # The log of a χ² over its degrees of freedom d averages about −1/d.
    logs = add_up(jnp.where(freedom > 0, freedom * jnp.log(squares / freedom) + 1, 0))

    def shrunk(own: Array, centre: Array) -> Array:
        """log s², from a region's own figure times its degrees of freedom."""
        return (own + kinship * centre) / (own_freedom + kinship)

    def refine(_: int, log_scale: Array) -> Array:
        share = add_up(
            (evenness + freedom) * squares / (evenness * jnp.exp(log_scale)[None] + squares)
        )
        own = own_freedom * (log_scale + jnp.log((share + TINY) / (own_freedom + TINY)))
        # Pooling first lets regions with one s² move together.
        pooled = jnp.log((_over_regions(share) + TINY) / all_freedom)
        return shrunk(own, _over_regions(say * log_scale) + pooled)

    start = shrunk(logs, _over_regions(logs) / all_freedom) * jnp.ones_like(evenness[0])
    log_scale = lax.fori_loop(0, REFINEMENTS, refine, start)
    scale = computed_once(jnp.exp)(log_scale)
    misfit = add_up((evenness + freedom) * jnp.log1p(squares / (evenness * scale[None])))
    misfit += own_freedom * (log_scale + jnp.log(evenness[0] / 2))
    # Laplace's approximation to the average over each region's s², whose centre is free.
    apart = log_scale - _over_regions(say * log_scale)
    misfit += kinship * apart**2 / 2 + jnp.log1p(own_freedom / kinship)
    evidence = -_over_regions(misfit) / 2 + jnp.log1p(all_freedom / kinship / scale.shape[1]) / 2
    return _Scale(scale, evidence[:, 0], jnp.minimum(own_freedom + kinship, all_freedom)[0])
