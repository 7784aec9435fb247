"""The linear bandit, and LinUCB, which plays it with recursive least squares."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import Compensated, checks
from jaxdpr._protocol import Method
from jaxdpr._xla.algebra import times
from jaxdpr._xla.reductions import sum_all
from jaxdpr.design import _validation as validation
from jaxdpr.design._least_squares.recursive import LeastSquares
from jaxdpr.design._noise import NoisyProblem


class Arms(NamedTuple):
    features: Float[Array, "arm d"]
    sigma: Float[Array, ""]


class Plays(NamedTuple):
    regret: Compensated
    memory: Any


class LinearBandit(NoisyProblem):
    """The bandit problem in which pulling arm k pays arms[k] · coefficients + σε.

    It records "regret", the total expected pay lost by not always pulling the best arm, and the
    "squared_error" of the estimated coefficients.

    Attributes:
        arms: The features of the arms, with shape (arms, d).
        coefficients: The d unknown coefficients.
        sigma: The scale σ of the noise.
        errors: How ε depends on its past; `Independent` by default.
    """

    arms: Any = checks.field(checks.finite, ndim=2)
    coefficients: Any = checks.field(checks.finite, ndim=1)
    sigma: Any = eqx.field(default=1.0, converter=checks.real)

    def __check_init__(self) -> None:
        if self.arms.shape[1] != len(self.coefficients):
            raise ValueError(
                f"arms must have one column for each of {len(self.coefficients)} coefficients, "
                f"got shape {self.arms.shape}"
            )

    def known(self, steps: int) -> Arms:
        return Arms(self.arms, self.sigma)

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        return abs(self.arms) @ abs(self.coefficients), self.sigma / steps**0.5

    def init(self, key: PRNGKeyArray) -> Plays:
        return Plays(Compensated.zeros(), self.errors.init(key, ()))

    def observe(
        self, world: Plays, action: Int[Array, ""], noise: Array, n: Int[Array, ""]
    ) -> tuple[Plays, Float[Array, ""]]:
        pay = times(jnp.asarray(self.arms), self.coefficients)
        memory, error = self.errors.step(world.memory, noise)
        regret = world.regret + (pay.max() - pay[action])
        return Plays(regret, memory), pay[action] + self.sigma * error

    def metrics(self, world: Plays, estimate: Float[Array, " d"]) -> dict[str, Array]:
        squared_error = sum_all((estimate - self.coefficients) ** 2)
        return {"regret": world.regret.value, "squared_error": squared_error}


class LinUCBState(NamedTuple):
    arms: Arms
    fit: LeastSquares
    potential: Compensated


class LinUCB(Method):
    """The bandit method that pulls the arm z with the largest upper bound zᵀθ̂ + r √(zᵀPz).

    θ̂ is the ridge estimate, P = (ridge · I + Σ zzᵀ)⁻¹, and the radius (Abbasi-Yadkori et al. 2011)
    is

        r = σ √(log(det P_0 / det P_n) − 2 log(1 − confidence)) + √ridge · norm_bound

    It records the elliptical potential Σ min(1, zᵀPz) beside its bound, 2 log(det P_0 / det P_n).

    Attributes:
        ridge: The weight of the penalty on ‖θ‖².
        norm_bound: An upper bound on the true ‖θ‖.
        confidence: The probability that the arms' upper bounds hold at all steps at once.
    """

    ridge: Any = checks.field(checks.positive, default=1.0)
    norm_bound: Any = checks.field(checks.non_negative, default=1.0)
    confidence: Any = checks.field(validation.confidence, default=0.95)

    def check(self, known: Any) -> None:
        validation.suits(self, known, Arms, "LinearBandit")

    def information(self, fit: LeastSquares) -> Float[Array, ""]:
        """log(det P_0 / det P_n)."""
        return sum_all(jnp.log1p((fit.pivots - self.ridge) / self.ridge))

    def init(self, key: PRNGKeyArray, known: Arms) -> LinUCBState:
        fit = LeastSquares.empty(known.features.shape[1], self.ridge)
        return LinUCBState(jax.tree.map(jnp.asarray, known), fit, Compensated.zeros())

    def ask(self, key: PRNGKeyArray, state: LinUCBState, n: Int[Array, ""]) -> Int[Array, ""]:
        (features, sigma), fit = state.arms, state.fit
        radius = sigma * jnp.sqrt(self.information(fit) - 2 * jnp.log1p(-self.confidence))
        radius += jnp.sqrt(self.ridge) * self.norm_bound
        doubt = jnp.sqrt(jax.vmap(fit.leverage)(features))
        return jnp.argmax(times(features, fit.coefficients) + radius * doubt)

    def tell(
        self, key: PRNGKeyArray, state: LinUCBState, action: Any, y: Any, n: Int[Array, ""]
    ) -> LinUCBState:
        arm = state.arms.features[action]
        potential = state.potential + jnp.minimum(1, state.fit.leverage(arm))
        return LinUCBState(state.arms, state.fit.update(arm, y), potential)

    def estimate(self, state: LinUCBState) -> Float[Array, " d"]:
        return state.fit.coefficients

    def diagnostics(self, state: LinUCBState) -> dict[str, Array]:
        bound = 2 * self.information(state.fit)
        return {"potential": state.potential.value, "potential_bound": bound}
