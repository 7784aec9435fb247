"""Gradient descent as root finding: the response is the gradient, and its slope the curvature."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdpr._numbers import checks
from jaxdpr.design._roots.methods import LineState, StochasticApproximation
from jaxdpr.design._roots.problems import BracketedProblem, World

RESOLVED = 1000  # a difference of losses is trusted once it exceeds this many rounding errors


class NoisyGradient(BracketedProblem):
    """The problem of minimising a function of one number from its gradient plus σε.

    It records "excess_loss", the loss above the minimum, beside the metrics of `LinearResponse`.

    Attributes:
        loss: The function, written with jax.numpy.
        bracket: Two levels between which the minimum lies.
        sigma: The scale σ of the noise.
        target: A number t, to minimise loss(x) − tx instead.
    """

    loss: Callable[[Array], Array]
    bracket: Any = eqx.field(converter=checks.real)
    sigma: Any = eqx.field(default=1.0, converter=checks.real)

    def __check_init__(self) -> None:
        checks.instance("loss", self.loss, Callable)  # type: ignore[arg-type]
        self.check_bracket("the gradient")
        if not checks.is_traced(self.bracket):
            low, high = (self.mean(jnp.asarray(end, float)) for end in sorted(self.bracket))
            if not checks.is_traced((low, high)) and low > high:
                raise ValueError("bracket holds a maximum of the loss, not a minimum")

    def mean(self, x: Float[Array, ""]) -> Float[Array, ""]:
        return jax.grad(self.loss)(x)

    def metrics(self, world: World, estimate: Any) -> dict[str, Array]:
        scores = super().metrics(world, estimate)
        error, best = scores["error"], world.root.value
        reached, least = self.loss(best + error), self.loss(best)
        difference = reached - least - self.target * error
        # Near the minimum the difference of losses is lost to rounding, so integrate the gradient
        # by the midpoint rule instead.
        nearby = error * self.excess(world.root + error / 2)
        eps = jnp.finfo(error.dtype).eps
        resolved = (abs(difference) > RESOLVED * eps * abs(least)) & (
            abs(error) > RESOLVED * eps * abs(best)
        )
        return scores | {"excess_loss": jnp.where(resolved, difference, nearby)}


class GradientDescent(StochasticApproximation):
    """Gradient descent at the learning rate 1 / (n β̂_n), where β̂ estimates the curvature.

    This is `StochasticApproximation` on the gradient, and has the same attributes. β̂ is clipped to
    `slope_bounds`, which must be positive. It records the "learning_rate".
    """

    def __check_init__(self) -> None:
        checks.positive("slope_bounds", self.slope_bounds, ndim=1)

    def diagnostics(self, state: LineState) -> dict[str, Array]:
        facts = super().diagnostics(state)
        return facts | {"learning_rate": 1 / (state.line.n * facts["slope"])}
