"""`Smooth`, the method built on `smooth_posterior`, and `recommended`, its best settings."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr.curves import _priors as priors
from jaxdpr.curves._bayes.mixture import monotone_estimate, monotone_interval, smooth_posterior
from jaxdpr.curves._decisions.objectives import Curves, Entropy, Objective
from jaxdpr.curves._gaussian import Gaussian
from jaxdpr.curves._known import Known
from jaxdpr.curves._methods import CurveMethod, CurveState
from jaxdpr.curves._policies.knowledge_gradient import KnowledgeGradient
from jaxdpr.curves._regions import in_measured_region, start_each_region

MOST_LEVELS = 500


class SmoothState(CurveState):
    bounds: Float[Array, "*region 2"] = eqx.field(kw_only=True)
    posterior: Gaussian = eqx.field(kw_only=True)


class Smooth(CurveMethod):
    """A Bayesian method that learns from the data how smooth each curve is.

    Its posterior is `smooth_posterior`, and its estimate is `monotone_estimate` of that posterior.
    It also takes the `policy` and `sigma` of every `CurveMethod`.

    Attributes:
        prior: Any prior that `DP` takes. Only its least and greatest values are used, as the range
            that the curves are expected to span.
    """

    prior: priors.Prior = eqx.field(converter=checks.real)

    def __check_init__(self) -> None:
        priors.size_of(self.prior)
        if isinstance(self.prior, np.ndarray):
            checks.positive("the range of prior", np.ptp(self.prior))

    def check(self, known: Known) -> None:
        super().check(known)
        priors.check_against(self.prior, known)
        if known.levels > MOST_LEVELS:
            raise ValueError(
                f"Smooth takes at most {MOST_LEVELS} levels, since a step costs their cube; got "
                f"{known.levels:,}. Use fewer levels, or Isotonic"
            )

    def assume(self, known: Known) -> Known:
        objective = Entropy() if known.objective is None else known.objective
        return dataclasses.replace(super().assume(known), objective=objective)

    @start_each_region
    def init(self, key: PRNGKeyArray, known: Known) -> CurveState:
        if isinstance(self.prior, priors.SortedUniform):
            bounds = jnp.array([self.prior.low, self.prior.high], float)
        else:
            curves = priors.draw(self.prior, key, known)
            bounds = jnp.array([curves.min(), curves.max()])
        return _rebuilt(super().init(key, known), bounds)

    @in_measured_region
    def tell(self, key: PRNGKeyArray, state: Any, action: Array, y: Array, n: Array) -> CurveState:
        return _rebuilt(super().tell(key, state, action, y, n), state.bounds)

    def posterior(self, state: Any) -> Gaussian:
        return state.posterior

    def estimate(self, state: Any) -> Curves:
        return monotone_estimate(state.posterior, state.known.increasing)

    def interval(self, state: Any, level: float = 0.95) -> tuple[Curves, Curves]:
        """Pointwise intervals (low, high) for the curves."""
        return monotone_interval(state.posterior, state.known.increasing, level)


def _rebuilt(state: CurveState, bounds: Float[Array, "2"]) -> SmoothState:
    known, belief = state.known, state.belief
    low, high = bounds
    posterior = smooth_posterior(
        belief.weight, belief.mean, known.sigma, low, high, known.increasing
    )
    return SmoothState(known, belief, bounds=bounds, posterior=posterior)


def recommended(
    prior: priors.Prior, *, objective: Objective | None = None, sigma: float | None = None
) -> Smooth:
    """The recommended method for one curve or a fleet: `Smooth` with the knowledge gradient.

    Args:
        prior: Sets the range that the curves are expected to span.
        objective: What to measure for. By default the problem's, or else `Entropy`.
        sigma: The noise to assume; by default, the problem's.
    """
    policy = KnowledgeGradient(objective=objective, exploration=0.1, lookahead=4.0)
    return Smooth(prior, policy=policy, sigma=sigma)
