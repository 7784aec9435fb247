"""Compensated summation (Kahan 1965), which keeps small increments from being rounded away.

Near 10⁶, float32 moves in steps of 1/16, while a rule that has run for a million steps moves by
10⁻⁴. So estimates, means and running sums each carry their rounding error as a second number.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


class Compensated(eqx.Module):
    """A number stored as `base + owed`, so that small increments add up in float32 (Kahan 1965).

    Make one with `Compensated.of(x)`, and read it with `value`. Adding a plain number gives another
    `Compensated`. Subtraction gives a plain number.

    Attributes:
        base: The main part of the number.
        owed: The last increment, and the rounding error that `base` has not yet absorbed. It is
            None in float64, which is precise enough alone.
    """

    base: Float[Array, "..."]
    owed: Float[Array, "..."] | None

    __array_ufunc__ = None  # so that NumPy leaves `array - self` to `__rsub__`

    @staticmethod
    def exactly(value: Float[Array, "..."]) -> "Compensated":
        """Wrap an array, keeping its dtype."""
        return Compensated(value, None if value.dtype == jnp.float64 else jnp.zeros_like(value))

    @staticmethod
    def of(number: "Compensated | ArrayLike") -> "Compensated":
        """Wrap any number in JAX's default precision. A `Compensated` is returned as it is."""
        if isinstance(number, Compensated):
            return number
        return Compensated.exactly(jnp.asarray(number, float))

    @staticmethod
    def zeros(shape: tuple[int, ...] = ()) -> "Compensated":
        return Compensated.exactly(jnp.zeros(shape))

    @property
    def value(self) -> Float[Array, "..."]:
        """The nearest float."""
        return self.base if self.owed is None else self.base + self.owed

    def settled(self) -> "Compensated":
        """The same number, with `base` as its nearest float."""
        if self.owed is None:
            return self
        return Compensated(self.value, self.owed - (self.value - self.base))

    def __add__(self, increment: ArrayLike) -> "Compensated":
        # Absorbing each increment one step late lets a CPU overlap that work with the next step.
        now = self.settled()
        if now.owed is None:
            return Compensated(now.base + increment, None)
        return Compensated(now.base, now.owed + increment)

    def __mul__(self, factor: ArrayLike) -> "Compensated":
        return jax.tree.map(lambda part: part * factor, self)

    def __sub__(self, other: "Compensated | ArrayLike") -> Float[Array, "..."]:
        if not isinstance(other, Compensated):
            return -(other - self)
        gap = self.base - other.base
        return gap if self.owed is None or other.owed is None else gap + (self.owed - other.owed)

    def __rsub__(self, other: ArrayLike) -> Float[Array, "..."]:
        gap = jnp.subtract(other, self.base)
        return gap if self.owed is None else gap - self.owed

    def __float__(self) -> float:
        return sum(map(float, jax.tree.leaves(self)))

    def replace_where(
        self, condition: Bool[Array, "..."], other: "Compensated | ArrayLike"
    ) -> "Compensated":
        if not isinstance(other, Compensated):
            other = Compensated.exactly(jnp.asarray(other, self.base.dtype))
        return jax.tree.map(lambda new, old: jnp.where(condition, new, old), other, self)

    def clip(self, low: ArrayLike, high: ArrayLike) -> "Compensated":
        return self.replace_where(self - low < 0, low).replace_where(self - high > 0, high)
