"""A normal posterior over curves, for which the knowledge gradient has a closed form.

This is the knowledge gradient for correlated normal beliefs (Frazier, Powell and Dayanik 2009).
"""

import math
from typing import Self

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import erfc
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdpr._xla.algebra import cholesky_times, condition
from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.random_bits import standard_normal
from jaxdpr._xla.reductions import greater, smaller, total
from jaxdpr._xla.selection import slots
from jaxdpr.curves._decisions.objectives import Curves, Decision
from jaxdpr.curves._posterior import Posterior

JITTER = 1e-4  # added to correlations, so that rounding leaves them positive definite
FAR = 20.0  # standard deviations at which the normal density has vanished


class Gaussian(Posterior):
    """A multivariate normal posterior for each region's curve. Regions are independent.

    Its `values` are the exact knowledge gradient (Frazier, Powell and Dayanik 2009).

    Attributes:
        mean: The mean at each level.
        covariance: The covariance between the levels of each region.
    """

    mean: Curves
    covariance: Float[Array, "*region level level"]

    @property
    def variance(self) -> Curves:
        return jnp.maximum(jnp.diagonal(self.covariance, axis1=-2, axis2=-1), 0)

    @property
    def std(self) -> Curves:
        return jnp.sqrt(self.variance)

    def draw(self, key: PRNGKeyArray) -> Curves:
        std, own = self.std, jnp.eye(self.mean.shape[-1], dtype=bool)
        correlation = jnp.nan_to_num(self.covariance / std[..., None] / std[..., None, :])
        correlation = jnp.moveaxis(jnp.where(own, 1 + JITTER, correlation), (-2, -1), (0, 1))
        noise = cholesky_times(
            correlation, standard_normal(key, std.shape[::-1]), least_pivot=JITTER
        )
        return self.mean + std * noise.T

    def awaiting(self, place: ArrayLike, sigma: ArrayLike) -> Self:
        """The posterior while a measurement of `place` is pending, for choosing a batch.

        The covariance shrinks as it will once the result is in, and the mean stays. Level m of
        region r is place r · levels + m.
        """
        levels = self.mean.shape[-1]
        region, level = jnp.divmod(place, levels)
        covariance = self.covariance.reshape(-1, levels, levels)
        zeros = jnp.zeros(levels, covariance.dtype)  # only the covariance is wanted
        _, narrowed = condition(
            zeros, covariance[region], level, zeros[0], jnp.asarray(sigma) ** -2.0
        )
        covariance = covariance.at[region].set(narrowed).reshape(self.covariance.shape)
        return type(self)(self.mean, covariance)

    def _decision_values(self, decision: Decision, sigma: ArrayLike, increasing: bool) -> Curves:
        # Measuring level m moves the mean by Z times row m of the covariance over the sd of y.
        moves = self.covariance / jnp.sqrt(self.variance + sigma**2)[..., None]
        excess, savings = self._against_best(decision, jnp.moveaxis(moves, -2, 0), increasing)
        return _expected_rise(jnp.moveaxis(-excess, -1, 0)[..., None], jnp.swapaxes(savings, 0, -1))

    def _information(self, sigma: ArrayLike) -> Curves:
        return 0.5 * jnp.log1p(self.variance / sigma**2)


@paths_last
def _expected_rise(
    heights: Float[Array, "line ..."], slopes: Float[Array, "line ..."]
) -> Float[Array, "..."]:
    """E max_x (heights_x + slopes_x Z) − max_x heights_x, for a standard normal Z.

    Each kink c of the upper envelope adds its change of slope times E(Z − |c|)⁺.
    """
    lines = slots(slopes)

    def narrow(span: tuple[Array, Array], rival: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        """Keep the part of each line's span in which it lies above the rival."""
        height, slope, line = (x[None] for x in rival)
        lead, steeper = heights - height, slopes - slope
        crossing = -lead / steeper
        hidden = (steeper == 0) & ((lead < 0) | ((lead == 0) & (line < lines)))
        start = jnp.where(steeper > 0, crossing, jnp.where(hidden, FAR, -FAR))
        return greater(span[0], start), smaller(span[1], jnp.where(steeper < 0, crossing, FAR))

    everywhere = jnp.full_like(slopes, -FAR), jnp.full_like(slopes, FAR)
    (start, stop), _ = lax.scan(
        lambda span, rival: (narrow(span, rival), None), everywhere, (heights, slopes, lines)
    )
    return jnp.maximum(total(_rise_on_span(slopes, start, stop)), 0)


@computed_once
def _rise_on_span(slopes: Array, start: Array, stop: Array) -> Array:
    """What each line adds to the rise, if it is the highest for Z between `start` and `stop`."""
    return jnp.where(start < stop, slopes * (_normal_excess(start) - _normal_excess(stop)), 0)


def _normal_excess(z: Array) -> Array:
    """E(Z − |z|)⁺ = φ(z) − |z| Φ(−|z|)."""
    z = jnp.abs(z)
    return jnp.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) - 0.5 * z * erfc(z / math.sqrt(2))
