"""What an experimenter knows of a curve, or of a fleet's curves, before measuring."""

import math

import equinox as eqx
from jaxtyping import ArrayLike, Float

from jaxdpr.curves._decisions.objectives import Objective


class Known(eqx.Module):
    """What a curve method is told about its problem before it measures.

    Attributes:
        levels: The number of levels of each curve.
        increasing: Whether the curves rise or fall.
        sigma: The standard deviation of a measurement.
        steps: The number of measurements that will be made.
        regions: The number of curves in a fleet; None for one curve.
        objective: What the measurements are for, if the problem says.
    """

    levels: int = eqx.field(static=True)
    increasing: bool = eqx.field(static=True)
    sigma: Float[ArrayLike, ""]
    steps: int = eqx.field(static=True)
    regions: int | None = eqx.field(default=None, static=True)
    objective: Objective | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.levels,) if self.regions is None else (self.regions, self.levels)

    @property
    def places(self) -> int:
        """The number of places. Level m of region r is place r · levels + m."""
        return math.prod(self.shape)
