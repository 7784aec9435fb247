"""What an experimenter knows of a curve, or of a fleet's curves, before measuring."""

import math

import equinox as eqx
from jaxtyping import ArrayLike, Float

from jaxdpr.curves._decisions.objectives import Objective


class Known(eqx.Module):
    """The number of levels, the direction, the noise, and how many measurements there will be.

    Attributes:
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
        """How many things can be measured. Level m of region r is place r · levels + m."""
        return math.prod(self.shape)
