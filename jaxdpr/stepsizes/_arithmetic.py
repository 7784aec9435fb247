"""Squares, ratios and products that neither overflow nor underflow in float32."""

from typing import Any, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdpr._numbers import Compensated

Values = Float[Array, "..."]
Tree = TypeVar("Tree")

LARGEST_RATIO = 2.0**30  # its square gives a stepsize of exactly one, in either precision


class MeanSquare(NamedTuple):
    """A smoothed square D, stored in a unit that follows the size of the data.

    The unit lets values such as 1e20 and 1e-20 be squared in float32.
    """

    scaled: Compensated
    size: Values | None  # a fading maximum of the data; the unit is the power of two below it

    @classmethod
    def start(cls, zeros: Values, moderate: bool) -> Self:
        """Start from D = 0.

        `moderate` says that the data can be squared safely as they are. The rescaling is then
        skipped, which saves about a third of the time on a single series.
        """
        return cls(Compensated.exactly(zeros), None if moderate else zeros)

    def update(self, x: Values, stepsize: Values) -> "MeanSquare":
        """D += stepsize·(x² − D)."""
        scaled, size = self
        if self.size is not None:
            size = jax.lax.stop_gradient(jnp.maximum(jnp.abs(x), (1 - stepsize / 2) * self.size))
            scaled *= jnp.square(in_units(unit_below(self.size), size))
        return MeanSquare(scaled + stepsize * (jnp.square(in_units(x, size)) - scaled.value), size)

    def beside(self, x: Values) -> tuple[Values, Values]:
        """x² and D in the same unit. D is raised slightly, so that it is safe to divide by."""
        lift = 8 * np.sqrt(jnp.finfo(x.dtype).tiny)
        return jnp.square(in_units(x, self.size)), self.scaled.value + lift

    def root(self) -> Values:
        positive = self.scaled.value > 0
        root = jnp.sqrt(jnp.where(positive, self.scaled.value, 1))
        return jnp.where(positive, root * (1 if self.size is None else unit_below(self.size)), 0)


def _exponent_bits(size: Values) -> Array:
    info = jnp.finfo(size.dtype)
    return (size + info.tiny).view(f"int{info.bits}") & -(1 << info.nmant)


def unit_below(size: Values) -> Values:
    """The power of two at or below `size` ≥ 0, but never zero."""
    return _exponent_bits(size).view(size.dtype)


def in_units(x: Values, size: Values | None) -> Values:
    """x / unit_below(size), computed exactly and without a division."""
    if size is None:
        return x
    exponent = _exponent_bits(size)
    one = np.ones((), size.dtype).view(exponent.dtype)
    return x * (2 * one - exponent).view(size.dtype)


def ratio(x: Values, size: Values) -> Values:
    """x/size for size ≥ 0, capped so that its square and its gradient are finite. 0/0 is 0."""
    capped = jnp.clip(in_units(x, size), -LARGEST_RATIO, LARGEST_RATIO)
    return capped / jnp.where(size > 0, in_units(size, size), 1)


def product(*factors: Values) -> Values:
    """A product that saturates where it would overflow."""
    limit = np.sqrt(jnp.finfo(factors[-1].dtype).max) / 2
    first, *others = (jnp.clip(factor, -limit, limit) for factor in factors)
    for factor in others:
        first = jnp.clip(first * factor, -limit, limit)
    return first


def cast(tree: Tree, dtype: Any) -> Tree:
    """Convert the floats of a pytree, such as a rule's hyperparameters, to `dtype`."""

    def convert(leaf: Any) -> Any:
        is_float = isinstance(leaf, float) or eqx.is_inexact_array(leaf)
        return jnp.asarray(leaf, dtype) if is_float else leaf

    return jax.tree.map(convert, tree)
