"""`Normal`: Bayesian learning of the levels' means, from a normal prior that the user gives."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._xla.algebra import condition
from jaxdpr.curves._decisions.objectives import Curves
from jaxdpr.curves._gaussian import Gaussian, Uncorrelated
from jaxdpr.curves._known import Known
from jaxdpr.curves._methods import CurveMethod, CurveState
from jaxdpr.curves._regions import in_each_region, in_measured_region, start_each_region

ROUNDING = 1e-6  # of the largest variance: what a covariance may be off by
LOST = 0.01  # the share of a posterior variance that rounding may take


class Normal(CurveMethod):
    """The method whose belief about the means is normal, with independent or correlated levels.

    It assumes no order among the levels. With the policy `KnowledgeGradient` and the objective
    `Best`, it is the procedure of Frazier, Powell and Dayanik (2008; correlated, 2009). In a fleet
    each region has this prior. It also takes the arguments of every `CurveMethod`.

    Attributes:
        mean: The prior mean: one number, or one a level.
        covariance: The prior variance, as one number or one a level; or a matrix of levels ×
            levels, which may be singular.
    """

    mean: Float[ArrayLike, "*level"] = checks.field(checks.finite, ndim=None)
    covariance: Float[ArrayLike, "*level"] = checks.field(checks.finite, ndim=None)

    assumes_monotone: ClassVar[bool] = False

    def __check_init__(self) -> None:
        if not self._is_correlated:
            checks.non_negative("covariance", self.covariance, ndim=None)
        elif not checks.is_traced(self.covariance):
            _check_matrix(np.asarray(self.covariance))

    @property
    def _is_correlated(self) -> bool:
        return np.ndim(self.covariance) > 1

    def check(self, known: Known) -> None:
        super().check(known)
        checks.one_a_place("mean", self.mean, (known.levels,))
        if (shape := np.shape(self.covariance)) != (known.levels,) * len(shape):
            raise ValueError(f"covariance has shape {shape}, and the problem {known.levels} levels")

    def _resolves(self, error: Any, spacing: float) -> bool:
        """A correlated posterior's variances are differences of the prior's."""
        least = np.min(error, where=error > 0, initial=np.inf)
        return not self._is_correlated or spacing * np.max(self.covariance) < LOST * least**2

    def _prior(self, levels: int) -> Gaussian:
        mean = jnp.broadcast_to(jnp.asarray(self.mean, float), levels)
        return Gaussian(mean, jnp.asarray(self.covariance, float))

    @start_each_region
    def init(self, key: PRNGKeyArray, known: Known) -> CurveState:
        """A correlated posterior is kept in the place of a pool."""
        kept = self._prior(known.levels) if self._is_correlated else None
        return dataclasses.replace(super().init(key, known), pool=kept)

    def tell(
        self, key: PRNGKeyArray, state: CurveState, action: Array, y: Array, n: Int[Array, ""]
    ) -> CurveState:
        if not self._is_correlated or state.known.learns_noise:
            return super().tell(key, state, action, y, n)
        return self._update(key, state, action, y, n)

    @in_measured_region
    def _update(
        self, key: Array, state: CurveState, level: Array, y: Array, n: Array
    ) -> CurveState:
        """A fixed σ lets the posterior take in one measurement at a time."""
        sigma = jnp.broadcast_to(state.known.sigma, state.known.levels)[level]
        moved = condition(state.pool.mean, state.pool.covariance, level, y, sigma**-2)
        return CurveState(state.known, state.belief.update(level, y), Gaussian(*moved))

    @property
    def needs_only_belief(self) -> bool:
        return type(self).tell is Normal.tell

    def digest(self, state: CurveState) -> CurveState:
        return dataclasses.replace(state, pool=self._refit(state)) if self._is_correlated else state

    @in_each_region
    def _refit(self, state: CurveState) -> Gaussian:
        precision = jnp.where(state.belief.count > 0, state.belief.weight / state.known.sigma**2, 0)

        def take_in(level: Array, moments: Any) -> Any:
            mean, covariance = moments
            return condition(mean, covariance, level, state.belief.mean[level], precision[level])

        prior = tuple(jax.tree.leaves(self._prior(state.known.levels)))
        return Gaussian(*lax.fori_loop(0, state.known.levels, take_in, prior))

    @in_each_region
    def posterior(self, state: CurveState) -> Gaussian:
        if self._is_correlated:
            return state.pool
        prior, belief = self._prior(state.known.levels), state.belief
        odds = jnp.where(
            belief.count > 0, prior.covariance * belief.weight / state.known.sigma**2, 0
        )
        mean = prior.mean / (1 + odds) + belief.mean * (odds / (1 + odds))
        return Uncorrelated.of(mean, prior.covariance / (1 + odds))

    def estimate(self, state: CurveState) -> Curves:
        return self.posterior(state).mean

    def interval(self, state: CurveState, level: float = 0.95) -> tuple[Curves, Curves]:
        """Intervals (low, high) from the posterior. They cover if the prior is right."""
        checks.within("level", level, 0, 1, "()")
        posterior = self.posterior(state)
        margin = self.noise(state).quantile((1 - level) / 2) * posterior.std
        return posterior.mean - margin, posterior.mean + margin


def _check_matrix(covariance: np.ndarray) -> None:
    if covariance.shape != (len(covariance),) * 2:
        raise ValueError(f"covariance must be a square matrix, got shape {covariance.shape}")
    slack = ROUNDING * np.abs(covariance).max()
    for row, column in np.argwhere(np.abs(covariance - covariance.T) > slack)[:1]:
        raise ValueError(f"covariance must be symmetric, and is not at index {row}, {column}")
    if (lowest := np.linalg.eigvalsh(covariance)[0]) < -slack * len(covariance):
        raise ValueError(f"covariance must be positive semidefinite; an eigenvalue is {lowest:g}")
