"""Pricing under an unknown linear demand."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import Compensated, checks
from jaxdpr._protocol import Method
from jaxdpr.design import _validation as validation
from jaxdpr.design._least_squares.recursive import LeastSquares
from jaxdpr.design._noise import NoisyProblem


class Seller(NamedTuple):
    """What a pricing method is told beforehand, which is only that demand is linear."""


class Market(NamedTuple):
    best_price: Float[Array, ""]
    cost: Compensated
    memory: Any


class LinearDemand(NoisyProblem):
    """The pricing problem in which demand at price p and step n is a_n − bp + σε.

    Revenue peaks at the price a_n / 2b. It records the "cost" Σ(p − a_n/2b)², the "regret" in
    revenue, which is b times that, and the "error" and "squared_error" of the estimated best price.

    Attributes:
        intercept: a_1, the mean demand at price zero on the first step.
        sensitivity: b, the fall in demand for each unit of price.
        sigma: The scale σ of the noise.
        drift: The change in a_n at each step.
    """

    intercept: Any = checks.field(checks.positive)
    sensitivity: Any = checks.field(checks.positive)
    sigma: Any = eqx.field(default=1.0, converter=checks.real)
    drift: Any = checks.field(checks.finite, default=0.0)

    def known(self, steps: int) -> Seller:
        last = self.intercept + self.drift * (steps - 1)
        checks.positive(f"the intercept after {steps:,} steps of drift", last)
        return Seller()

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        return self.intercept + abs(self.drift) * steps, self.sigma / steps**0.5

    def init(self, key: PRNGKeyArray) -> Market:
        best_price = jnp.asarray(self.intercept / (2 * self.sensitivity))
        return Market(best_price, Compensated.zeros(), self.errors.init(key, ()))

    def observe(
        self, world: Market, action: Float[Array, ""], noise: Array, n: Int[Array, ""]
    ) -> tuple[Market, Float[Array, ""]]:
        intercept = self.intercept + self.drift * jnp.asarray(n - 1, float)
        best_price = intercept / (2 * self.sensitivity)
        memory, error = self.errors.step(world.memory, noise)
        demand = intercept - self.sensitivity * action + self.sigma * error
        return Market(best_price, world.cost + (action - best_price) ** 2, memory), demand

    def metrics(self, world: Market, estimate: Float[Array, ""]) -> dict[str, Array]:
        error, cost = estimate - world.best_price, world.cost.value
        regret = self.sensitivity * cost
        return {"cost": cost, "regret": regret, "error": error, "squared_error": error**2}


class LeastSquaresPricing(Method):
    """The pricing method that fits demand â − b̂p, and charges â / 2b̂ ± perturbation · n^(−1/4).

    Attributes:
        start: The first two prices, which must differ.
        bounds: The lowest and the highest price.
        perturbation: The size of the deviation, whose sign alternates. Without it the prices settle
            before the demand is learnt.
        forgetting: λ in (0, 1]. Below one, the fit discounts old data so as to follow a drift, and
            the deviation stops shrinking at n = 1 / (1 − λ).
    """

    start: Any = eqx.field(converter=checks.real)
    bounds: Any = eqx.field(converter=checks.real)
    perturbation: Any = checks.field(checks.non_negative, default=0.0)
    forgetting: Any = checks.field(checks.within, 0, 1, "(]", default=1.0)

    def __check_init__(self) -> None:
        validation.two_starts(self.start, self.bounds)
        validation.pair("bounds", self.bounds)

    def check(self, known: Any) -> None:
        validation.suits(self, known, Seller, "LinearDemand")

    def init(self, key: PRNGKeyArray, known: Seller) -> LeastSquares:
        return LeastSquares.empty(2)

    def ask(self, key: PRNGKeyArray, state: LeastSquares, n: Int[Array, ""]) -> Float[Array, ""]:
        size = (
            self.perturbation * jnp.maximum(1 / jnp.asarray(n, float), 1 - self.forgetting) ** 0.25
        )
        price = jnp.clip(self.estimate(state) + jnp.where(n % 2 == 0, size, -size), *self.bounds)
        return jnp.where(n <= 2, jnp.where(n == 1, self.start[0], self.start[1]), price)

    def tell(
        self, key: PRNGKeyArray, state: LeastSquares, action: Any, y: Any, n: Int[Array, ""]
    ) -> LeastSquares:
        return state.update(jnp.array([1.0, -action]), y, forgetting=self.forgetting)

    def estimate(self, state: LeastSquares) -> Float[Array, ""]:
        """The best price for the fitted demand, or the highest price if that does not fall."""
        falls = state.coefficients[1] > 0
        intercept, sensitivity = jnp.where(falls, state.coefficients, 1)
        low, high = self.bounds
        return jnp.where(falls, jnp.clip(intercept / (2 * sensitivity), low, high), high)
