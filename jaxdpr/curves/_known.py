"""What an experimenter knows of a curve, or of a fleet's curves, before measuring."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxdpr.curves._decisions.objectives import Curves, Objective
from jaxdpr.curves._noise.model import Noise
from jaxdpr.curves._noise.outcomes import Outcome
from jaxdpr.curves._shapes import Monotone, Shape


class Known(eqx.Module):
    """What a curve method is told about its problem before it measures.

    Attributes:
        levels: The number of levels of each curve.
        increasing: Whether the curves rise or fall.
        sigma: The standard deviation of a measurement: one number, or one a place. If the problem
            has no single one it is None, and policies and decorated transitions get the current
            estimate at each place.
        steps: The number of measurements that will be made.
        regions: The number of curves in a fleet; None for one curve.
        objective: What the measurements are for, if the problem says.
        outcome: `Binomial` or `Poisson`, if the measurements are known to be so.
        positions: Where the levels lie; None if they are evenly spaced.
        measurable: The places that may be measured; None if all may.
        shaped: The shape of each curve, such as `Monotone` or `Diminishing`.
    """

    levels: int = eqx.field(static=True)
    increasing: bool = eqx.field(static=True)
    sigma: Any
    steps: int = eqx.field(static=True)
    regions: int | None = eqx.field(default=None, static=True)
    objective: Objective | None = None
    outcome: Outcome | None = None
    positions: Float[ArrayLike, "*region level"] | None = None
    measurable: Bool[ArrayLike, "*region level"] | None = None
    shaped: Shape = eqx.field(default=Monotone(), kw_only=True)
    stated_sigma: Float[ArrayLike, "*region level"] | None = None
    """Where `sigma` is None, the σ of those places for which a user gave it, and NaN elsewhere."""
    noise: Noise | None = None
    """The noise behind an estimated `sigma`, for as long as one transition lasts."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.levels,) if self.regions is None else (self.regions, self.levels)

    @property
    def places(self) -> int:
        """The number of places. Level m of region r is place r · levels + m."""
        return math.prod(self.shape)

    @property
    def axis(self) -> Float[Array, "*region level"]:
        """The position of every place."""
        given = jnp.arange(self.levels) if self.positions is None else self.positions
        return jnp.broadcast_to(jnp.asarray(given, float), self.shape)

    @property
    def open(self) -> Bool[Array, "*region level"]:
        """Whether each place may be measured."""
        return jnp.broadcast_to(True if self.measurable is None else self.measurable, self.shape)

    def fit(self, mean: Curves, weight: Curves) -> Curves:
        """The curve of the known shape and direction that is nearest to these means."""
        return self.shaped.fit(mean, weight, self.increasing, self.positions)

    @property
    def learns_noise(self) -> bool:
        """Whether the noise depends on the data, as all but a given σ does."""
        return self.sigma is None or self.noise is not None

    @property
    def likelihood(self) -> Any:
        """The outcome, or else the σ of normal noise."""
        return self.sigma if self.outcome is None else self.outcome
