"""A normal posterior over curves, for which the knowledge gradient has a closed form.

This is the knowledge gradient for correlated normal beliefs (Frazier, Powell and Dayanik 2009).
"""

import math
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdpr._numbers.normal import mean_excess
from jaxdpr._xla.algebra import cholesky_times, condition
from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.random_bits import standard_normal
from jaxdpr._xla.reductions import accumulate, greater, least, smaller, total
from jaxdpr._xla.selection import slots
from jaxdpr.curves._decisions.objectives import Best, Curves, Decision
from jaxdpr.curves._posterior import Posterior

JITTER = 1e-4  # added to correlations, so that rounding leaves them positive definite
FAR = 1e15  # standard deviations that stand for infinity, and can still be squared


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
        levels = self.mean.shape[-1]
        region, level = jnp.divmod(place, levels)
        covariance = self.covariance.reshape(-1, levels, levels)
        zeros = jnp.zeros(levels, covariance.dtype)  # only the covariance is wanted
        _, narrowed = condition(
            zeros, covariance[region], level, zeros[0], jnp.asarray(sigma) ** -2.0
        )
        covariance = covariance.at[region].set(narrowed).reshape(self.covariance.shape)
        return type(self)(self.mean, covariance)

    def _log_decision_values(
        self, decision: Decision, sigma: ArrayLike, increasing: bool, *_: Any
    ) -> Curves:
        # Measuring level m moves the mean by Z times row m of the covariance over the sd of y.
        moves = self.covariance / jnp.sqrt(self.variance + sigma**2)[..., None]
        excess, savings = self._against_best(decision, jnp.moveaxis(moves, -2, 0), increasing)
        return _log_rise(jnp.moveaxis(-excess, -1, 0)[..., None], jnp.swapaxes(savings, 0, -1))

    def _decision_values(self, decision: Decision, sigma: ArrayLike, increasing: bool) -> Curves:
        return jnp.exp(self._log_decision_values(decision, sigma, increasing))

    def _information(self, sigma: ArrayLike) -> Curves:
        return 0.5 * jnp.log1p(self.variance / sigma**2)


class Uncorrelated(Gaussian):
    """A `Gaussian` with a diagonal covariance, for which choosing the `Best` needs no envelope."""

    @classmethod
    def of(cls, mean: Float[Array, " level"], variance: Float[Array, " level"]) -> Self:
        return cls(mean, jnp.diag(variance))

    def _log_decision_values(
        self, decision: Decision, sigma: ArrayLike, increasing: bool, *_: Any
    ) -> Curves:
        """ν = s · E(Z − |Δ|/s)⁺, for the gap Δ to the best other level (Frazier et al. 2008)."""
        if type(decision) is not Best or self.mean.ndim > 1:
            return super()._log_decision_values(decision, sigma, increasing)
        costs = decision.costs(self.mean, increasing)
        is_best = slots(costs) == costs.argmin().astype(jnp.int32)
        gap = jnp.where(is_best, least(costs, ~is_best), costs) - least(costs)
        move = self.variance / jnp.sqrt(self.variance + sigma**2)
        z = jnp.where(move > 0, gap / move, FAR)
        excess = mean_excess(z)
        return jnp.log(move * excess / (z + excess) / math.sqrt(2 * math.pi)) - z**2 / 2


@paths_last
def _log_rise(
    heights: Float[Array, "line ..."], slopes: Float[Array, "line ..."]
) -> Float[Array, "..."]:
    """log(E max_x (heights_x + slopes_x Z) − max_x heights_x), for a standard normal Z.

    Each kink c of the upper envelope adds its change of slope times E(Z − |c|)⁺. The terms are
    summed relative to the normal density at the nearest kink, which may be too small for a float.
    """
    start, stop = _spans(heights, slopes)
    on_top = (start < stop) & (slopes != 0)
    nearest = least(smaller(jnp.abs(start), jnp.abs(stop)), on_top)
    rise = total(_rise_on_span(jnp.where(on_top, slopes, 0), start, stop, nearest[None]))
    return jnp.where(rise > 0, jnp.log(rise / math.sqrt(2 * math.pi)) - nearest**2 / 2, -jnp.inf)


@computed_once
def _spans(heights: Array, slopes: Array) -> tuple[Array, Array]:
    """For each line, the Z at which it starts and stops being the highest."""
    lines = slots(heights)

    def narrow(span: tuple[Array, Array], rival: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        """Keep the part of each line's span in which it lies above the rival."""
        height, slope, line = (x[None] for x in rival)
        lead, steeper = heights - height, slopes - slope
        hidden = (steeper == 0) & ((lead < 0) | ((lead == 0) & (line < lines)))
        start = jnp.where(steeper > 0, -lead / steeper, jnp.where(hidden, FAR, -FAR))
        stop = jnp.where(steeper < 0, lead / jnp.abs(steeper), FAR)
        return greater(span[0], start), smaller(span[1], stop)

    everywhere = jnp.full_like(slopes, -FAR), jnp.full_like(slopes, FAR)
    return accumulate(narrow, (heights, slopes, lines), everywhere)


@computed_once
def _rise_on_span(slopes: Array, start: Array, stop: Array, nearest: Array) -> Array:
    """What each line adds to the rise, over φ(nearest), if it is the highest on its span."""

    def beyond(z: Array) -> Array:
        excess = mean_excess(z)
        return jnp.exp((nearest - z) * (nearest + z) / 2) * excess / (z + excess)

    return jnp.where(slopes != 0, slopes * (beyond(jnp.abs(start)) - beyond(jnp.abs(stop))), 0)
