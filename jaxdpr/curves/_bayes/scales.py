"""The scales on which a curve may be simple: that of y, and a logarithmic or logistic one.

On each, f rises along the levels. A measurement's likelihood is made normal in f by taking the
scale to be straight near a rough curve, as in the fitting of a generalised linear model.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array

from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import total
from jaxdpr.curves._bayes.walk import Message
from jaxdpr.curves._noise.model import Noise

STEEPEST = 30.0  # caps an exponent
SHIFT = 0.065  # how far the curved scale's origin lies beyond zero, in grains of the noise
SURELY = 4.0  # standard errors
COARSEST_CHANCE = 0.2  # caps the grain of a probability


@computed_once
def over_places(values: Array) -> Array:
    """The sum over the levels and the regions of an array of levels × 1 × regions."""
    return total(total(values)[0])[None, None, None]


class Scales(NamedTuple):
    """Both scales, along an axis of length two that follows the levels.

    With u = (μ − origin) / unit, the linear scale is f = sign · u. The curved one is sign · log u
    or, for probabilities, sign · log(u / (1 − u)). Its origin lies a little beyond zero, so that a
    mean may be zero. Past the bounds of the mean, it continues as a straight line.
    """

    origin: Array
    unit: Array
    sign: Array
    is_curved: Array
    is_probability: Array  # 1 or 0

    @classmethod
    @computed_once
    def suiting(
        cls, mean: Array, weight: Array, noise: Noise, guess: Array, increasing: bool
    ) -> Self:
        """Scales on which these means are about one. With no data, they lie about `guess`."""
        seen = (weight > 0).astype(mean.dtype)
        count = over_places(seen)
        centre = jnp.where(count > 0, over_places(seen * mean) / count, guess)
        spread = over_places(seen * jnp.abs(mean - centre) + noise.sigma) / (count + 1)
        side, direction = jnp.where(centre < 0, -1, 1).astype(mean.dtype), 2 * increasing - 1
        is_probability, grain = noise.closing[:1] > 0.5, noise.grain[:1]
        shift = SHIFT * jnp.where(is_probability, jnp.minimum(grain, COARSEST_CHANCE), grain)
        unit = jnp.where(is_probability, 1 + 2 * shift, centre + side * spread)
        is_curved = jnp.array([False, True]).reshape(1, 2, *(1,) * (mean.ndim - 2))
        return cls(
            jnp.where(is_curved, -side * shift, centre),
            jnp.where(is_curved, unit, spread),
            jnp.where(is_curved, direction * side, direction),
            is_curved,
            (is_probability & is_curved).astype(mean.dtype),
        )

    @property
    def _zero(self) -> Array:
        return jnp.abs(self.origin / self.unit)

    def _log_odds(self, u: Array) -> Array:
        return jnp.log(u / (1 - self.is_probability * u))

    @computed_once
    def objection(self, mean: Array, precision: Array) -> Array:
        """What each scale loses in log evidence: the curved one, if a mean is surely past zero."""
        beyond = -jnp.sign(self.unit) * mean * jnp.sqrt(precision) - SURELY
        return total(jnp.where(self.is_curved, (SURELY * jnp.maximum(beyond, 0)) ** 2, 0))

    def of(self, mean: Array) -> Array:
        """f for a mean, which on the curved scale is first moved within its bounds."""
        u = (mean - self.origin) / self.unit
        inside = jnp.clip(
            u, self._zero, jnp.where(self.is_probability > 0, 1 - self._zero, jnp.inf)
        )
        return self.sign * jnp.where(self.is_curved, self._log_odds(inside), u)

    @computed_once
    def back(self, f: Array) -> tuple[Array, Array]:
        """The mean μ, and dμ/df."""
        f, bottom = self.sign * f, self._log_odds(self._zero)
        inside = jnp.clip(f, bottom, jnp.where(self.is_probability > 0, -bottom, STEEPEST))
        odds = jnp.exp(inside)
        rest = 1 / (1 + self.is_probability * odds)
        slope = jnp.where(self.is_curved, odds * rest**2, 1)
        u = jnp.where(self.is_curved, odds * rest + slope * (f - inside), f)
        return self.origin + self.unit * u, self.sign * self.unit * slope


@computed_once
def straightened(near: Array, mean: Array, slope: Array, data: Message) -> Message:
    """What the data say of f, if the scale is a line of this slope through (`near`, `mean`)."""
    seen = jnp.where(data.precision > 0, near + (data.mean - mean) / slope, 0)
    return Message(seen, data.precision * slope**2)
