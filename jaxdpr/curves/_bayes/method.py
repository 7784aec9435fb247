"""`Smooth`, the method built on the mixture of models, and `recommended`, its best settings."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._xla.reductions import sum_all, total
from jaxdpr.curves import _priors as priors
from jaxdpr.curves._axes import distinct
from jaxdpr.curves._bayes.mixture import Hint, fit_curves
from jaxdpr.curves._bayes.monotone import interval_around, precisions
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._decisions.objectives import Curves, Entropy, Objective, at_levels
from jaxdpr.curves._gaussian import Gaussian
from jaxdpr.curves._known import Known
from jaxdpr.curves._methods import CurveMethod, CurveState
from jaxdpr.curves._noise.current import current_noise
from jaxdpr.curves._noise.model import Noise
from jaxdpr.curves._noise.outcomes import Outcome
from jaxdpr.curves._policies.knowledge_gradient import KnowledgeGradient
from jaxdpr.curves._shapes import Diminishing

MOST_LEVELS = 500
UNMEASURED = 1.25  # widens the interval at a place where only the models speak
CORNER = 0.9  # the share of a residual that may be the bias of smoothing
SKEW = 2.5  # the bias that skewed noise causes, in mean residuals


class SmoothState(CurveState):
    hint: Hint = eqx.field(kw_only=True)
    noise: Noise | None = eqx.field(kw_only=True)
    """None if it is constant and known."""
    posterior: Gaussian = eqx.field(kw_only=True)
    common: Curves = eqx.field(kw_only=True)
    """The part of each standard deviation that is the same error in every region."""


class Smooth(CurveMethod):
    """A Bayesian method that learns from the data what kind of curve each one is.

    It averages models by their evidence: on a linear or a logarithmic scale, along evenly or
    geometrically spaced levels, smooth or in steps, and like the other regions or not. Its
    estimate is `monotone_estimate` of that posterior. It also takes the `policy`, `sigma` and
    `outcome` of every `CurveMethod`.

    Attributes:
        prior: Optionally, any prior that `DP` takes. Its least and greatest values hint at the
            range of the curves, until the data show it.
        y_range: The same hint as (low, high), or one such pair a region. NaN gives no hint.
    """

    prior: priors.Prior | None = eqx.field(default=None, converter=checks.real)
    y_range: Any = eqx.field(default=None, converter=checks.real, kw_only=True)

    def __check_init__(self) -> None:
        if self.prior is not None:
            priors.size_of(self.prior)
            if isinstance(self.prior, np.ndarray):
                checks.positive("the range of prior", np.ptp(self.prior))
        if (ends := self.y_range) is not None:
            if self.prior is not None:
                raise ValueError("give prior or y_range, not both")
            if np.shape(ends)[-1:] != (2,) or (
                not checks.is_traced(ends) and (np.diff(ends) <= 0).any()
            ):
                raise ValueError(f"y_range must be a low and a higher number, got {ends}")

    def check(self, known: Known) -> None:
        super().check(known)
        if not (shaped := self.assume(known).shaped).is_chain:
            raise ValueError(
                f"{type(self).__name__} models a curve along one line of levels, which "
                f"{type(shaped).__name__} lacks. Use Isotonic or DPRR"
            )
        if self.prior is not None:
            priors.check_against(self.prior, dataclasses.replace(known, outcome=None))
        if np.shape(self.y_range)[:-1] not in ((), known.shape[:-1]):
            raise ValueError(f"y_range has shape {np.shape(self.y_range)}; give one pair a region")
        if known.levels > MOST_LEVELS:
            raise ValueError(
                f"Smooth takes at most {MOST_LEVELS} levels, since the knowledge gradient costs "
                f"their cube; got {known.levels:,}. Use fewer levels, or Isotonic"
            )

    def assume(self, known: Known) -> Known:
        objective = Entropy() if known.objective is None else known.objective
        return dataclasses.replace(super().assume(known), objective=objective)

    def init(self, key: PRNGKeyArray, known: Known) -> CurveState:
        state, hint = super().init(key, known), Hint.of(self._range(key, known), known.shape)
        known, belief = state.known, state.belief
        # With no data there is nothing to weigh, and a line across the range compiles faster.
        rise = (hint.high - hint.low)[..., None]
        share = jnp.broadcast_to(jnp.linspace(0.1, 0.9, known.levels), known.shape)
        line = hint.low[..., None] + rise * (share if known.increasing else 1 - share)
        own = jnp.broadcast_to(jnp.eye(known.levels), (*known.shape, known.levels))
        prior = Gaussian(line, (rise[..., None] / 2) ** 2 * own)
        noise = Noise.of(line, sigma=rise, freedom=0) if known.learns_noise else None
        return SmoothState(known, belief, hint=hint, noise=noise, posterior=prior, common=0 * line)

    def _range(self, key: PRNGKeyArray, known: Known) -> Any:
        if isinstance(self.prior, priors.SortedUniform):
            return jnp.array([self.prior.low, self.prior.high], float)
        if self.prior is not None:
            curves = priors.draw(self.prior, key, known)
            return jnp.array([curves.min(), curves.max()])
        return self.y_range

    def digest(self, state: Any) -> CurveState:
        noise = current_noise(state.known, state.belief)
        posterior, common = fit_curves(state.known, state.belief, noise, state.hint)
        noise = None if state.noise is None else noise  # type: ignore[assignment]
        return dataclasses.replace(state, noise=noise, posterior=posterior, common=common)

    def noise(self, state: Any) -> Noise:
        return super().noise(state) if state.noise is None else state.noise

    def posterior(self, state: Any) -> Gaussian:
        return state.posterior

    def estimate(self, state: Any) -> Curves:
        return self.noise(state).clip(_nearest(state.posterior, state.known))

    def interval(self, state: Any, level: float = 0.95) -> tuple[Curves, Curves]:
        """Intervals (low, high) from the posterior. Each holds the truth with this chance."""
        estimate, noise = self.estimate(state), self.noise(state)
        std = state.posterior.std * jnp.where(state.belief.count > 0, 1, UNMEASURED)
        std = jnp.hypot(std, noise.unresolved(estimate, state.belief.weight))
        # Smoothing cuts corners, so the interval reaches further toward the place's own mean, as
        # far as that mean is precise.
        weight, residual = state.belief.weight, state.belief.mean - estimate
        pull = CORNER * residual * jnp.minimum(std * jnp.sqrt(weight) / noise.sigma, 1)
        bias = _skew_bias(state.belief, estimate, noise)
        below, above = (
            jnp.hypot(jnp.maximum(x * pull, 0), jnp.maximum(x * bias, 0)) for x in (-1, 1)
        )
        stds = jnp.hypot(std, below), jnp.hypot(std, above)
        return interval_around(estimate, stds, noise, state.known.increasing, level)

    def total_error(
        self, state: Any, levels: Int[Array, "*region"], factors: Any = 1.0
    ) -> Float[Array, ""]:
        errors, common = self._errors(state, levels), at_levels(state.common, levels)
        bias = at_levels(_skew_bias(state.belief, self.estimate(state), self.noise(state)), levels)
        errors, common, bias = (factors * x for x in (errors, common, bias))
        own = sum_all(jnp.maximum(errors**2 - common**2 - bias**2, 0))
        return jnp.sqrt(own + sum_all(common) ** 2 + sum_all(bias) ** 2)


def _nearest(posterior: Gaussian, known: Known) -> Curves:
    """The curve of the known shape that is nearest to the posterior mean."""
    return known.fit(posterior.mean, precisions(posterior, distinct(known.axis)))


def _skew_bias(belief: Belief, estimate: Curves, noise: Noise) -> Curves:
    """How far the truth may lie above the estimate, because the noise is skewed.

    Places that showed large values have less say in the fit. The mean of all the residuals, in
    units of the usual noise, shows what that has left out.
    """
    shape = noise.relative(noise.moved_to(estimate, belief.weight).at)
    logs = jnp.log(noise.sigma / noise.relative(noise.at))
    usual = shape * jnp.exp(total(logs.T) / logs.shape[-1])[..., None]
    residuals = belief.weight * (belief.mean - estimate) / usual
    sizes = jnp.abs(residuals)
    second = jnp.where(sizes < sizes.max(), sizes, 0).max()  # the largest may be a mistake
    return (
        SKEW
        * usual
        * sum_all(jnp.clip(residuals, -second, second))
        / jnp.maximum(sum_all(belief.weight), 1e-30)
    )


def recommended(
    prior: priors.Prior | None = None,
    *,
    objective: Objective | None = None,
    sigma: Any = None,
    outcome: Outcome | None = None,
    y_range: Any = None,
    diminishing: bool = False,
) -> Smooth:
    """The recommended method for one curve or a fleet: `Smooth` with the knowledge gradient.

    Args:
        prior, y_range: A hint at the range that the curves span, as for `Smooth`. None is needed.
        objective: What to measure for. By default the problem's, or else `Entropy`.
        sigma, outcome: The noise to assume, as for any `CurveMethod`.
        diminishing: Whether to assume that a benefit is concave, or a cost convex. If False, the
            shape is the problem's.
    """
    policy = KnowledgeGradient(objective=objective, exploration=0.1, lookahead=4.0, first_levels=3)
    checks.boolean("diminishing", diminishing)
    shaped = Diminishing() if diminishing else None
    return Smooth(
        prior, y_range=y_range, policy=policy, sigma=sigma, outcome=outcome, shaped=shaped
    )


def smooth_posterior(
    weight: Float[ArrayLike, " level"],
    mean: Float[ArrayLike, " level"],
    sigma: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    increasing: bool,
    positions: Float[ArrayLike, " level"] | None = None,
) -> Gaussian:
    """The posterior of `Smooth` for one curve with a known σ, from its counts and means alone.

    Args:
        weight: The number of measurements at each level, or any non-negative weight.
        mean: Their means. Those with no weight are ignored.
        sigma: The standard deviation of a measurement of weight one.
        low, high: A hint at the range that the curve spans.
        increasing: The direction of the curve.
        positions: Where the levels lie, in rising order; evenly spaced by default.
    """
    w, y, noise, bottom, top, x = map(checks.real, (weight, mean, sigma, low, high, positions))
    x = np.arange(np.size(w), dtype=float) if x is None else x
    _check_data(w, y, x)
    checks.positive("sigma", noise)
    checks.positive("high − low", top - bottom)
    checks.boolean("increasing", increasing)
    known = Known(len(w), bool(increasing), noise, 0, positions=x - x[0])
    return _from_means(known, w, y, jnp.array([bottom, top], float))


@jax.jit
def _from_means(known: Known, weight: Array, mean: Array, ends: Array) -> Gaussian:
    mean = jnp.where(weight > 0, mean, 0)
    belief = Belief((weight > 0).astype(jnp.int32), mean, 0 * mean, total_weight=weight)
    return fit_curves(known, belief, current_noise(known, belief), Hint.of(ends, known.shape))[0]


def _check_data(weight: Any, mean: Any, positions: Any) -> None:
    checks.non_negative("weight", weight, ndim=1)
    for name, array in (("mean", mean), ("positions", positions)):
        if np.shape(array) != weight.shape:
            raise ValueError(f"{name} has shape {np.shape(array)}, and weight {weight.shape}")
    if not checks.is_traced((weight, mean, positions)):
        checks.finite("mean", np.where(weight > 0, mean, 0), ndim=1)
        checks.non_negative("the rise in positions", np.diff(positions, prepend=positions[0]), 1)
