"""Regression on regressors that are chosen from earlier responses (Lai and Wei 1982)."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import Compensated, checks
from jaxdpr._protocol import Method
from jaxdpr._xla.reductions import sum_all
from jaxdpr.design import _validation as validation
from jaxdpr.design._least_squares.recursive import LeastSquares
from jaxdpr.design._noise import NoisyProblem


class Regressors(NamedTuple):
    dimension: int


class LinearModel(NoisyProblem):
    """The regression problem y = zᵀ coefficients + σε, where the method chooses the regressors z.

    σ is `sigma`, and `errors` says how ε depends on its past. It records the "error" of each
    estimated coefficient, and their summed "squared_error".
    """

    dims: ClassVar = {"error": ("coefficient",)}

    coefficients: Any = checks.field(checks.finite, ndim=1)
    sigma: Any = eqx.field(default=1.0, converter=checks.real)

    def known(self, steps: int) -> Regressors:
        return Regressors(len(self.coefficients))

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        return self.coefficients, self.sigma / steps**0.5

    def init(self, key: PRNGKeyArray) -> Any:
        return self.errors.init(key, ())

    def observe(
        self, world: Any, action: Float[Array, " d"], noise: Array, n: Int[Array, ""]
    ) -> tuple[Any, Float[Array, ""]]:
        world, error = self.errors.step(world, noise)
        return world, sum_all(action * self.coefficients) + self.sigma * error

    def metrics(self, world: Any, estimate: Float[Array, " d"]) -> dict[str, Array]:
        error = estimate - self.coefficients
        return {"error": error, "squared_error": sum_all(error**2)}


class RegressionState(NamedTuple):
    fit: LeastSquares
    means: Compensated  # of the regressors, and last of the response

    @property
    def mean_regressors(self) -> Float[Array, " d"]:
        return self.means.value[:-1]

    @property
    def mean_response(self) -> Float[Array, ""]:
        return self.means.value[-1]


class AdaptiveRegression(Method):
    """Least squares on regressors that may depend on earlier responses (Lai and Wei 1982).

    It records the "eigenvalue_ratio", which governs its error.

    Attributes:
        design: A function `(key, state, n)` that returns the regressors of step n. It may read
            `state.fit`, `state.mean_regressors` and `state.mean_response`.
        forgetting: The factor in (0, 1] by which each step discounts earlier observations.
    """

    design: Callable[[PRNGKeyArray, RegressionState, Array], Any]
    forgetting: Any = checks.field(checks.within, 0, 1, "(]", default=1.0)

    def __check_init__(self) -> None:
        checks.instance("design", self.design, Callable)  # type: ignore[arg-type]

    def check(self, known: Any) -> None:
        validation.suits(self, known, Regressors, "LinearModel")

    def init(self, key: PRNGKeyArray, known: Regressors) -> RegressionState:
        dimension = known.dimension
        return RegressionState(LeastSquares.empty(dimension), Compensated.zeros((dimension + 1,)))

    def ask(self, key: PRNGKeyArray, state: RegressionState, n: Int[Array, ""]) -> Array:
        regressors = jnp.asarray(self.design(key, state, n), float)
        if regressors.shape != state.mean_regressors.shape:
            raise ValueError(
                f"design must return {len(state.mean_regressors)} regressors, one a coefficient; "
                f"got shape {regressors.shape}"
            )
        return regressors

    def tell(
        self, key: PRNGKeyArray, state: RegressionState, action: Any, y: Any, n: Int[Array, ""]
    ) -> RegressionState:
        means = state.means + (jnp.append(action, y) - state.means) / jnp.asarray(n, float)
        return RegressionState(state.fit.update(action, y, forgetting=self.forgetting), means)

    def estimate(self, state: RegressionState) -> Float[Array, " d"]:
        return state.fit.coefficients

    def diagnostics(self, state: RegressionState) -> dict[str, Array]:
        return {"eigenvalue_ratio": state.fit.eigenvalue_ratio}
