"""The least-squares line through the measurements so far."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdpr._numbers import Compensated

LARGEST_CORRELATION = 0.99


def _ratio(numerator: Array, denominator: Array, otherwise: ArrayLike) -> Array:
    """The quotient, or `otherwise` where the denominator is zero. The gradient stays finite."""
    defined = denominator > 0
    return jnp.where(defined, numerator / jnp.where(defined, denominator, 1), otherwise)


class Lag(NamedTuple):
    """The newest recursive residual e_n, and Σ e_t e_{t−1}."""

    residual: Float[Array, ""]
    products: Compensated


class Line(NamedTuple):
    """The running sums of a least-squares line.

    They are x̄, ȳ, Sxx = Σ(x − x̄)², Sxy = Σ(x − x̄)(y − ȳ) and the residual sum of squares.
    """

    n: Float[Array, ""]
    mean_level: Compensated
    mean_response: Compensated
    sxx: Compensated
    sxy: Compensated
    residual_squares: Compensated
    lag: Lag | None  # kept only where the errors may be correlated

    @staticmethod
    def empty(correlated: bool) -> "Line":
        zero = Compensated.zeros()
        lag = Lag(zero.value, zero) if correlated else None
        return Line(zero.value, zero, zero, zero, zero, zero, lag)

    def update(self, level: Compensated, response: Array, n: Int[ArrayLike, ""]) -> "Line":
        count = jnp.asarray(n, float)
        dx, dy, weight = level - self.mean_level, response - self.mean_response, (count - 1) / count
        sxx = self.sxx + weight * dx**2
        surprise = dy - self.slope(0) * dx
        precision = weight * _ratio(self.sxx.value, sxx.value, 1)
        lag = self.lag
        if lag is not None:
            residual = surprise * jnp.sqrt(precision)
            lag = Lag(residual, lag.products + residual * lag.residual)
        return Line(
            count,
            self.mean_level + dx / count,
            self.mean_response + dy / count,
            sxx,
            self.sxy + weight * dx * dy,
            self.residual_squares + precision * surprise**2,
            lag,
        )

    def slope(self, otherwise: ArrayLike) -> Float[Array, ""]:
        """β̂ = Sxy / Sxx, or `otherwise` while all levels are equal."""
        return _ratio(self.sxy.value, self.sxx.value, otherwise)

    def bounded_slope(self, slope_bounds: Float[Array, "2"]) -> Float[Array, ""]:
        low, high = slope_bounds[0], slope_bounds[1]
        return jnp.clip(self.slope((low + high) / 2), low, high)

    def root(self, slope: Float[Array, ""]) -> Compensated:
        """Where the line with this slope through (x̄, ȳ) crosses zero: x̄ − ȳ / slope."""
        return self.mean_level + -self.mean_response.value / slope

    def noise_variance(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """An estimate of n Var ε̄, and its degrees of freedom: zero until there is a residual."""
        freedom = self.n - jnp.where(self.sxx.value > 0, 2.0, 1.0)
        variance = _ratio(self.residual_squares.value, freedom, 0)
        if self.lag is None:
            return variance, freedom
        # Kendall's correction removes the bias of the lag-one correlation. A negative correlation
        # is taken as zero: it already narrows the interval, by biasing the slope upward.
        rho = _ratio(self.lag.products.value, self.residual_squares.value, 0)
        rho = jnp.clip(rho + (1 + 3 * rho) / self.n, 0, LARGEST_CORRELATION)
        return variance * (1 + rho) / (1 - rho), freedom * (1 - rho**2) / (3 + rho**2)
