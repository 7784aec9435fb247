"""What is kept of one curve's measurements: a count, a mean and their scatter at each level."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdpr._numbers import Compensated, checks
from jaxdpr._xla.reductions import add_up
from jaxdpr._xla.selection import with_entry
from jaxdpr.isotonic import isotonic_regression


class Scatter(NamedTuple):
    """How the measurements of each level vary, from which their noise can be estimated.

    Attributes:
        squares: Σ (y − ȳ)².
        lowest, highest: The extremes; +∞ and −∞ at a level that has not been measured.
        whole: Whether every measurement is a whole number.
    """

    squares: Float[Array, " level"]
    lowest: Float[Array, " level"]
    highest: Float[Array, " level"]
    whole: Bool[Array, " level"]

    def including(self, y: ArrayLike, square: Array) -> "Scatter":
        extremes = jnp.minimum(self.lowest, y), jnp.maximum(self.highest, y)
        return Scatter(self.squares + square, *extremes, self.whole & (y == jnp.round(y)))


class Belief(eqx.Module):
    """The data on one curve, as a count and a mean at each level.

    Start from `Belief.empty(levels)`, and add each measurement with `update`. The order in which
    they come makes no difference.

    Attributes:
        count: w(x), the number of measurements of level x.
        mean: ȳ(x), their mean. It is zero at a level that has not been measured.
        scatter: Their `squares`, `lowest` and `highest`, if the noise is to be estimated.
    """

    count: Int[Array, " level"]
    mean: Float[Array, " level"]
    residue: Float[Array, " level"]
    """What rounding has lost from the mean. Without it, a float32 mean stops moving."""
    scatter: Scatter | None = None
    total_weight: Float[Array, " level"] | None = None
    """The sum of the weights, for measurements that do not all weigh one."""

    @classmethod
    def empty(cls, levels: int, scatter: bool = False) -> Self:
        zeros = jnp.zeros(levels)
        none = Scatter(zeros, zeros + jnp.inf, zeros - jnp.inf, zeros == 0) if scatter else None
        return cls(jnp.zeros(levels, jnp.int32), zeros, zeros, none)

    @property
    def weight(self) -> Float[Array, " level"]:
        if self.total_weight is not None:
            return self.total_weight
        return self.count.astype(self.mean.dtype)

    @property
    def measured(self) -> Float[Array, " level"]:
        """One at the levels that have been measured, zero elsewhere."""
        return (self.count > 0).astype(self.mean.dtype)

    @property
    def usual_weight(self) -> Float[Array, " 1"]:
        """The mean weight of the curve's measurements, or one if it has none."""
        count = self.count.sum(-1, keepdims=True).astype(self.mean.dtype)
        return jnp.where(count > 0, self.weight.sum(-1, keepdims=True) / count, 1)

    @property
    def overall_mean(self) -> Float[Array, ""]:
        """The mean of all the measurements."""
        terms = jnp.stack([self.weight * self.mean, self.weight], -1)
        weighted, weight = add_up(terms.reshape(-1, 2))
        return weighted / weight

    def update(self, level: ArrayLike, y: ArrayLike) -> "Belief":
        """The belief after the measurement y of `level`, which is counted from zero."""
        if not checks.is_traced(level):
            checks.integer("level", np.asarray(level).item(), least=0, most=len(self.count) - 1)
        level = jnp.asarray(level, jnp.int32)
        own = jax.tree.map(
            lambda x: x.at[level].get(mode="clip", wrap_negative_indices=False), self
        )
        before, weight = Compensated(own.mean, own.residue), own.weight + 1
        miss = y - before
        mean = (before + miss / weight).settled()
        moved = Belief(
            own.count + 1,
            mean.base,
            mean.owed,  # type: ignore[arg-type]
            own.scatter and own.scatter.including(y, miss**2 * own.weight / weight),
            None if own.total_weight is None else weight,
        )
        return with_entry(self, level, moved)

    def fit(self, increasing: bool) -> Float[Array, " level"]:
        """The isotonic regression of the means, weighted by the counts."""
        return isotonic_regression(self.mean, self.weight, increasing)
