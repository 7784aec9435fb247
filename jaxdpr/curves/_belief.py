"""The counts and means of one curve's measurements, which suffice under Gaussian noise."""

import functools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdpr._numbers import Compensated, checks
from jaxdpr.isotonic import isotonic_regression


class Belief(eqx.Module):
    """The data on one curve, as a count and a mean at each level.

    Start from `Belief.empty(levels)`, and add each measurement with `update`.

    Attributes:
        count: w(x), the number of measurements of level x.
        mean: ȳ(x), their mean. It is zero at a level that has not been measured.
    """

    count: Int[Array, " level"]
    mean: Float[Array, " level"]
    residue: Float[Array, " level"]
    """What rounding has lost from the mean. Without it, a float32 mean stops moving."""

    @classmethod
    def empty(cls, levels: int) -> Self:
        return cls(jnp.zeros(levels, jnp.int32), jnp.zeros(levels), jnp.zeros(levels))

    @property
    def weight(self) -> Float[Array, " level"]:
        return self.count.astype(self.mean.dtype)

    @property
    def measured(self) -> Float[Array, " level"]:
        """One at the levels that have been measured, zero elsewhere."""
        return (self.count > 0).astype(self.mean.dtype)

    def update(self, level: ArrayLike, y: ArrayLike) -> "Belief":
        """The belief after the measurement y of `level`, which is counted from zero."""
        if not checks.is_traced(level):
            checks.integer("level", np.asarray(level).item(), least=0, most=len(self.count) - 1)
        here = jnp.arange(len(self.count), dtype=jnp.int32) == jnp.asarray(level, jnp.int32)
        mean = Compensated(self.mean, self.residue)
        mean = (mean + (y - mean) / (self.weight + 1)).settled()
        moved = Belief(self.count + 1, mean.base, mean.owed)  # type: ignore[arg-type]
        return jax.tree.map(functools.partial(jnp.where, here), moved, self)

    def fit(self, increasing: bool) -> Float[Array, " level"]:
        """The isotonic regression of the means, weighted by the counts."""
        return isotonic_regression(self.mean, self.weight, increasing)
