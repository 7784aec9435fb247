"""`Noise`: how much a measurement varies, as a function of its mean."""

import dataclasses
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxdpr._numbers.normal import student_margin

Places = Float[Array, "*region level"]

LEAST_FREEDOM = 1.6  # two repeats, or the scatter of six levels about a line, give more
MOST_SKEW = 2.0  # a margin is taken to be at most this many times the distance to a bound


class Noise(eqx.Module):
    """The noise that a method assumes, or has estimated. Each attribute has an entry a place.

    The variance of a measurement is in proportion to |μ|^power · (1 − μ)^closing, for its mean μ.
    Constant noise has power 0, counts have 1, and proportional errors 2. Yes-or-no outcomes have
    power 1 and closing 1.

    Attributes:
        sigma: The standard deviation of one measurement.
        at: The mean for which `sigma` holds.
        power, closing: The exponents above.
        grain: The size of one event, such as 1 for a count. A smaller mean often measures as zero.
        low, high: The bounds that every mean respects. They may be infinite.
        freedom: The degrees of freedom behind `sigma`; infinite if it is known.
    """

    sigma: Places
    at: Places
    power: Places
    closing: Places
    grain: Places
    low: Places
    high: Places
    freedom: Places

    @classmethod
    def of(cls, like: Places, **fields: ArrayLike) -> Self:
        """Noise at places shaped `like` these. It is constant and known, unless `fields` differ."""
        constant = {"at": 0.5, "power": 0, "closing": 0, "grain": 0}
        fields = constant | {"low": -jnp.inf, "high": jnp.inf, "freedom": jnp.inf} | fields
        arrays = {name: jnp.asarray(value, like.dtype) for name, value in fields.items()}
        return cls(**{name: jnp.broadcast_to(x, like.shape) for name, x in arrays.items()})

    def relative(self, mean: Places) -> Places:
        """The standard deviation at this mean, up to a factor for each place."""
        growing = jnp.where(self.power > 0, jnp.abs(mean), 1) ** (self.power / 2)
        return growing * jnp.where(self.closing > 0, jnp.abs(1 - mean), 1) ** (self.closing / 2)

    def moved_to(self, mean: Places, weight: Places) -> Self:
        """The noise if the true mean is `mean`, an estimate from measurements of this weight.

        A run of zeros does not prove that the noise is zero, so the mean is kept off its bounds.
        """
        margin = 0.5 * self.grain / (weight + 1)
        size = jnp.maximum(mean * jnp.sign(self.at), margin)
        size = jnp.where(self.closing > 0, jnp.minimum(size, 1 - jnp.minimum(margin, 0.5)), size)
        at = jnp.copysign(size, self.at)
        sigma = self.sigma * self.relative(at) / self.relative(self.at)
        return dataclasses.replace(self, sigma=sigma, at=jnp.where(self.power > 0, at, self.at))

    def quantile(self, tail: ArrayLike) -> Places:
        """Student's t that is exceeded with chance `tail`, which allows for the error in σ."""
        t = student_margin(tail, jnp.asarray(self.freedom, self.sigma.dtype))
        return jnp.where(self.freedom >= LEAST_FREEDOM, t, jnp.inf)

    def bound(self, mean: Places, margin: Places) -> Places:
        """`mean + margin`, on the scale on which the noise is constant, and within the bounds.

        The margin is what the noise at `mean` calls for. It stretches on the side where the noise
        grows, and shrinks on the other.
        """
        side = jnp.sign(self.at)
        stretch = _stretch(side * mean, side * margin, self.power)
        stretch *= _stretch(1 - mean, -margin, self.closing)
        return self.clip(mean + jnp.where(jnp.isfinite(stretch), stretch, 1) * margin)

    def unresolved(self, mean: Places, weight: Places) -> Places:
        """The standard error that a mean near a bound has at least, whatever a model says.

        A share of events much below one in all the measurements near that bound cannot be seen.
        """

        def near(distance: Places, exponent: Places) -> Places:
            close = distance < self.grain
            seen = jnp.where(close, weight, 0).sum(-1, keepdims=True)
            return jnp.where(close, jnp.minimum(exponent, 1) ** 2 * self.grain / (seen + 1), 0)

        return jnp.maximum(near(jnp.abs(mean), self.power), near(1 - mean, self.closing))

    def clip(self, means: Places) -> Places:
        return jnp.clip(means, self.low, self.high)


def _stretch(size: Array, step: Array, power: Array) -> Array:
    """A step along the Box–Cox scale that evens out a variance of size^power, over a plain one."""
    share = step / jnp.maximum(size, jnp.abs(step) / MOST_SKEW)
    exponent = jnp.maximum(1 - power / 2, 0.01)
    moved = jnp.expm1(jnp.log1p(jnp.maximum(exponent * share, -1)) / exponent)
    # Past the bound, as little noise growth allows, the step stays a plain one.
    return jnp.where((power > 0) & (moved > -1), moved / share, 1)
