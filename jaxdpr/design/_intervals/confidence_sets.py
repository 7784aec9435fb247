"""Confidence sets, stored as offsets from a centre so that a large root costs no precision."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxdpr._numbers import Compensated
from jaxdpr._xla.reductions import sum_all


class Interval(NamedTuple):
    """A confidence interval, from `low` = center − below to `high` = center + above."""

    center: Compensated
    below: Float[Array, ""]
    above: Float[Array, ""]

    @property
    def low(self) -> Float[Array, ""]:
        return (self.center + -self.below).value

    @property
    def high(self) -> Float[Array, ""]:
        return (self.center + self.above).value

    @property
    def width(self) -> Float[Array, ""]:
        return self.below + self.above

    def covers(self, point: Compensated | ArrayLike) -> Bool[Array, ""]:
        miss = self.center - point
        return (miss <= self.below) & (-miss <= self.above)


class Ellipsoid(NamedTuple):
    """A confidence set for a vector: the p with (p − center)ᵀ matrix⁻¹ (p − center) ≤ 1.

    If `matrix` is singular, it covers no point.
    """

    center: Compensated
    matrix: Float[Array, "d d"]

    @property
    def width(self) -> Float[Array, ""]:
        """The root mean square of the lengths of the axes."""
        return 2 * jnp.sqrt(sum_all(jnp.diagonal(self.matrix)) / len(self.matrix))

    def covers(self, point: Compensated | ArrayLike) -> Bool[Array, ""]:
        factor = jnp.linalg.cholesky(self.matrix)
        return sum_all(solve_triangular(factor, self.center - point, lower=True) ** 2) <= 1


class RootEstimate(NamedTuple):
    """A root finder's estimate, with two confidence sets.

    Attributes:
        root: The estimate of the root θ.
        region: The method's default confidence set.
        self_normalized: The confidence set from `SelfNormalizer`.
    """

    root: Compensated
    region: Interval | Ellipsoid
    self_normalized: Interval | Ellipsoid
