"""The noise as a method now sees it: given, implied by the outcome, or estimated."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxdpr._xla.reductions import add_up
from jaxdpr._xla.tracing.fresh import fresh_jit
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._known import Known
from jaxdpr.curves._noise.estimation import estimate_noise
from jaxdpr.curves._noise.model import LEAST_FREEDOM, Noise
from jaxdpr.curves._shapes import Layouts

UNSHOWN = 1e3  # stands for the logarithm of a σ that the data do not show


def current_noise(known: Known, belief: Belief) -> Noise:
    """The noise at each place."""
    if known.noise is not None:
        return known.noise
    if not known.learns_noise:
        return Noise.of(belief.mean, sigma=known.sigma, grain=known.sigma)
    return _from_data(dataclasses.replace(known, objective=None, steps=0), belief)


def with_current_noise(known: Known, belief: Belief) -> Known:
    """`known`, with the current σ of each place if no σ was given."""
    if not known.learns_noise:
        return known
    noise = current_noise(known, belief)
    return dataclasses.replace(known, sigma=noise.sigma, noise=noise)


@fresh_jit
def _from_data(known: Known, belief: Belief) -> Noise:
    rough = _rough_curves(belief, known)
    if known.outcome is not None:
        return known.outcome.noise(rough).moved_to(rough, belief.weight)
    as_fleet = jax.tree.map(jnp.atleast_2d, (belief, rough, known.axis))
    layouts = known.shaped.layouts(known.levels)
    noise = estimate_noise(*as_fleet) if layouts is None else _along_straightest(as_fleet, layouts)
    noise = jax.tree.map(lambda x: x.reshape(known.shape), noise)
    if (stated := known.stated_sigma) is None:
        return noise
    given = Noise.of(rough, sigma=stated, grain=stated, low=noise.low)
    return jax.tree.map(lambda a, b: jnp.where(jnp.isnan(given.sigma), a, b), noise, given)


def _along_straightest(data: tuple[Belief, Array, Array], layouts: Layouts) -> Noise:
    """Bends count as noise between unrepeated neighbours, so take the layout that shows least."""

    def estimate(layout: Layouts) -> Noise:
        belief, rough, axis = jax.tree.map(lambda x: x[:, layout.order], data)
        noise = estimate_noise(belief, rough, axis, layout.line)
        return jax.tree.map(lambda x: jnp.zeros_like(x).at[:, layout.order].set(x), noise)

    each = lax.map(estimate, layouts)
    sizes = jnp.where(each.freedom >= LEAST_FREEDOM, jnp.log(each.sigma), UNSHOWN)
    best = add_up(jnp.where(data[0].count[None] > 0, sizes, 0).reshape(len(sizes), -1).T).argmin()
    return jax.tree.map(lambda x: x[best], each)


def _rough_curves(belief: Belief, known: Known) -> Array:
    """The isotonic fit or, for a region with no measurement, the mean of the others."""
    measured = belief.count.any(-1, keepdims=True)
    is_chain = known.shaped.is_chain
    fit = belief.fit(known.increasing) if is_chain else known.fit(belief.mean, belief.weight)
    return jnp.where(measured, fit, jnp.nan_to_num(belief.overall_mean))
