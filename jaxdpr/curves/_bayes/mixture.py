"""The posterior of a fleet's curves: an average of models, by how well each predicts the data.

Inside, arrays have the axes level, scale and region, and broadcast over any others.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxdpr._xla.algebra import complete_band
from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import softmax, total
from jaxdpr.curves._axes import Axes, shared_bins
from jaxdpr.curves._bayes import models
from jaxdpr.curves._bayes.extent import Extent, measure_extents, over_regions
from jaxdpr.curves._bayes.kin import Kin, compare, of_the_others
from jaxdpr.curves._bayes.returns import Band, with_usual_laws
from jaxdpr.curves._bayes.scales import Scales, over_places, straightened
from jaxdpr.curves._bayes.walk import Hindsight, Message, filter_up, smooth_down
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._decisions.objectives import Curves
from jaxdpr.curves._gaussian import Gaussian
from jaxdpr.curves._known import Known
from jaxdpr.curves._noise.model import Noise
from jaxdpr.curves._shapes import Diminishing

SKETCHES = 2
TEMPER = 0.35  # the power of the evidence: no model is exactly true, and the data sized its prior
STRAY = 0.2  # the chance that a region of a small fleet does not follow the fleet's model
RESERVE = 0.01  # the weight that the most flexible model keeps, whatever the evidence
FLEET_CAUTION = 1.3  # a factor on a fleet's covariance, since its vote leaves too little doubt
HINTED_RISE, UNHINTED_RISE = 0.7, 3.0  # in widths of a hint, and in the unit of a scale


class Hint(NamedTuple):
    """The range that each region's curve is expected to span. `trust` is zero if none was given."""

    low: Float[Array, "*region"]
    high: Float[Array, "*region"]
    trust: Float[Array, "*region"]

    @classmethod
    def of(cls, ends: Any, shape: tuple[int, ...]) -> Self:
        ends = jnp.broadcast_to(
            jnp.asarray(jnp.nan if ends is None else ends, float), (*shape[:-1], 2)
        )
        given = ~jnp.isnan(ends).any(-1)
        return cls(
            jnp.where(given, ends[..., 0], -1),
            jnp.where(given, ends[..., 1], 1),
            given.astype(float),
        )


def fit_curves(known: Known, belief: Belief, noise: Noise, hint: Hint) -> tuple[Gaussian, Curves]:
    """The posterior, and the part of each standard deviation that all regions have in common."""
    by_place = belief.mean, belief.weight, noise, Axes.of(known.axis)
    mean, weight, noise, axes = jax.tree.map(lambda x: jnp.atleast_2d(x).T[:, None], by_place)
    hint, bins = jax.tree.map(lambda x: x.reshape(1, 1, -1), hint), None
    if known.positions is not None and jnp.ndim(known.positions) == 2:
        bins = jnp.moveaxis(shared_bins(known.axis), 0, -1)[:, :, None]
    mean, covariance, common = _fit(
        mean,
        weight,
        noise,
        axes,
        hint,
        bins,
        increasing=known.increasing,
        diminishing=isinstance(known.shaped, Diminishing),
    )
    covariance = jnp.moveaxis(covariance, 2, 0).reshape(*known.shape, known.levels)
    return Gaussian(mean.T.reshape(known.shape), covariance), common.T.reshape(known.shape)


@paths_last
def _fit(
    mean: Array,
    weight: Array,
    noise: Noise,
    axes: Axes,
    hint: Hint,
    bins: Any,
    *,
    increasing: bool,
    diminishing: bool,
) -> tuple[Array, Array, Array]:
    scales = Scales.suiting(mean, weight, noise, (hint.low + hint.high) / 2, increasing)

    def data_near(f: Array) -> Message:
        """The data on both scales, with the noise that the curved scale's rough curve implies."""
        rough, slope = scales.back(f)
        sigma = computed_once(lambda: noise.moved_to(rough[:, 1:], weight).sigma)()
        return straightened(f, rough, slope, Message(mean, weight / sigma**2))

    def resketch(_: int, data: Message) -> Message:
        curved = Message(*(x[:, 1:] for x in data)), axes.evened, Extent(*(x[1:] for x in own))
        return data_near(jnp.where(scales.is_curved, models.sketch(*curved).mean, 0))

    data = data_near(computed_once(scales.of)(mean))
    own, typical = measure_extents(data, axes.evened, *_hinted(hint, scales, mean, weight))
    data, kin = lax.fori_loop(0, SKETCHES, resketch, data), None
    if mean.shape[2] > 1:
        curve = models.sketch(of_the_others(data, typical.rise, bins), axes.evened, typical)
        kin = compare(data, curve, typical.rise, axes.evened)

    start, steps, prior, correction, is_kin = models.build(data, axes, own, kin)
    filtered, evidence = filter_up(start, steps, Message(*(x[:, None] for x in data)))
    objection = scales.objection(mean, weight / noise.sigma**2)[None]
    log_evidence = TEMPER * (evidence + correction - objection)
    of_scale, within = _weigh(log_evidence, prior, objection > 1)
    f, band = smooth_down(filtered, steps, lambda here: _mix_models(here, within))
    means, slopes = scales.back(f)
    common = (
        jnp.zeros_like(f)
        if kin is None
        else _common(kin, data, band[0], total(jnp.where(is_kin, within, 0)))
    )
    centre, band, common = _mix_scales(of_scale[None], means, slopes, band, common)
    if diminishing:
        sigma = noise.moved_to(noise.clip(centre[:, None]), weight).sigma
        told = Message(mean[:, 0], (weight / sigma**2)[:, 0])
        centre, band = with_usual_laws(centre, band, told, axes.plain[:, 0])
    caution = 1 if kin is None else FLEET_CAUTION
    return centre, complete_band(*(caution * x for x in band)), common


def _hinted(hint: Hint, scales: Scales, mean: Array, weight: Array) -> tuple[Extent, Array]:
    """The hint on each scale, and its trust, which fades as the data fall outside it."""
    low, high = scales.of(hint.low)[0], scales.of(hint.high)[0]
    outside = jnp.maximum(jnp.maximum(hint.low - mean, mean - hint.high), 0) / (
        hint.high - hint.low
    )
    trust = (hint.trust / (1 + over_places(jnp.where(weight > 0, outside**2, 0))))[0]
    rise = jnp.where(trust > 0.01, HINTED_RISE * jnp.abs(high - low), UNHINTED_RISE)
    return Extent((low + high) / 2, rise), trust


def _weigh(log_evidence: Array, prior: Array, is_closed: Array) -> tuple[Array, Array]:
    """The posterior probability of each scale, and of each model given its scale.

    The fleet has one model, which each region follows unless it strays and draws its own. The
    small biases of the evidence add up over many regions, so a large fleet's vote is scaled down.
    A region to which the curved scale is closed votes on the shape alone, since the others' means
    may still keep to one side of zero.
    """
    shape = log_evidence.shape
    log_evidence, prior = (x.reshape(-1, *x.shape[2:]) for x in (log_evidence, prior))
    alone = softmax(log_evidence + jnp.log(prior), jnp.isfinite(log_evidence))
    smallness = models.smallness(shape[2])
    say, stray = smallness**0.5, STRAY * smallness
    follows = (1 - stray) * alone / prior
    ballot = (follows + stray).reshape(shape)
    ballot = jnp.where(is_closed, ballot[:, :1], ballot).reshape(follows.shape)
    votes = computed_once(lambda: say * over_regions(jnp.log(ballot)) + jnp.log(prior))()
    fleets = computed_once(jnp.divide)(softmax(votes, jnp.isfinite(votes)), ballot)
    p = fleets * follows + stray * alone * computed_once(total)(fleets)[None]
    p = p.reshape(shape) + 1e-30
    of_scale = computed_once(total)(p)
    within = (1 - RESERVE) * p / of_scale[None]
    of_scale /= of_scale[:1] + of_scale[1:]
    return of_scale, within.at[models.MOST_FLEXIBLE].add(RESERVE)


def _mix_models(here: Hindsight, p: Array) -> tuple[Array, Band]:
    """The moments of the mixture at one level: m = Σ p m_k, and C = Σ p [C_k + (m_k − m) m_kᵀ]."""
    heights = [x - x[:1] for x in (here.height, here.next_height, here.second_height)]
    shift = computed_once(lambda: total(p * heights[0]))()
    apart, own = heights[0] - shift[None], (here.variance, here.with_next, here.with_second)
    band = [total(p * (c + apart * height)) for c, height in zip(own, heights, strict=True)]
    return computed_once(lambda: (here.height[0] + shift, band))()


def _common(kin: Kin, data: Message, variance: Array, share: Array) -> Array:
    """The error that a region inherits from the typical curve, where its own data leave room."""
    room = 1 - jnp.minimum(data.precision * variance, 1)
    return share[None] * jnp.sqrt(jnp.minimum(kin.curve.variance * room**2, variance))


@computed_once
def _mix_scales(
    p: Array, means: Array, slopes: Array, band: Band, common: Array
) -> tuple[Array, Band, Array]:
    """The same moments for the two scales together, in the units of y."""

    def mixed(x: Array) -> Array:
        return p[:, 0] * x[:, 0] + p[:, 1] * x[:, 1]

    def ahead(x: Array, lag: int) -> Array:
        return x[jnp.minimum(jnp.arange(len(x)) + lag, len(x) - 1)]

    centre = means[:, 0] + p[:, 1] * (means[:, 1] - means[:, 0])
    apart = means - centre[:, None]
    terms = (
        slopes * ahead(slopes, lag) * c + apart * ahead(apart, lag) for lag, c in enumerate(band)
    )
    return centre, list(map(mixed, terms)), mixed(jnp.abs(slopes) * common)
