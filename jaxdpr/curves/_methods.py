"""The base class of curve methods, and the two that need no prior: `Isotonic` and `RawMeans`."""

import abc
import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method
from jaxdpr._xla.reductions import sum_all, sum_of_squares
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._decisions.objectives import Curves, at_levels
from jaxdpr.curves._gaussian import Uncorrelated
from jaxdpr.curves._known import Known
from jaxdpr.curves._noise.current import current_noise
from jaxdpr.curves._noise.model import Noise
from jaxdpr.curves._noise.outcomes import Outcome
from jaxdpr.curves._noise.windows import box_interval, window_interval
from jaxdpr.curves._policies.policy import Knowledge, Policy, RoundRobin
from jaxdpr.curves._posterior import Posterior
from jaxdpr.curves._regions import in_each_region, in_measured_region, start_each_region
from jaxdpr.curves._shapes import Shape, Surface

UNMEASURED_WEIGHT = 1e-6  # gives an unmeasured level a standard error of 1,000σ
NORMAL_95 = 1.959964
OPTIMISM = 0.5  # in standard errors: the bias at a level that was chosen for looking best


class CurveState(eqx.Module):
    """The state of a curve method. Subclass it to keep more.

    Attributes:
        known: What the method assumes about the problem.
        belief: The counts and means so far.
        pool: The pool of DP, DP-R or DP-R&R; None for other methods.
    """

    known: Known
    belief: Belief
    pool: Any = None


class CurveMethod(Method):
    """The base class of curve methods, which keeps a `Belief` and asks a policy where to measure.

    A subclass must write `estimate`. Write each transition for one curve, and extend it to a fleet
    with the decorators `start_each_region`, `in_measured_region` and `in_each_region`.

    Attributes:
        policy: Chooses the place of each measurement.
        sigma: The noise to assume: one number, one a place, or "estimate". By default it is the
            problem's, and is estimated if the problem has no single σ and no `outcome`.
        outcome: `Binomial` or `Poisson`, for an `Advisor`. In a study, it is the problem's.
        shaped: The `Shape` to assume; by default the problem's.
    """

    policy: Policy = eqx.field(default=RoundRobin(), kw_only=True)
    sigma: Any = eqx.field(default=None, converter=checks.real, kw_only=True)
    outcome: Outcome | None = eqx.field(default=None, kw_only=True)
    shaped: Shape | None = eqx.field(default=None, kw_only=True)

    assumes_monotone: ClassVar[bool] = True

    def __check_init__(self) -> None:
        checks.instance("policy", self.policy, Policy)
        if self.shaped is not None:
            checks.instance("shaped", self.shaped, Shape)
        if isinstance(self.sigma, str):
            if self.sigma != "estimate":
                raise ValueError(f"sigma must be a number or 'estimate', got {self.sigma!r}")
        elif self.sigma is not None:
            checks.positive("sigma", self.sigma, ndim=None)
        if self.outcome is not None:
            checks.instance("outcome", self.outcome, Outcome)
            if self.sigma is not None:
                raise ValueError("give sigma or outcome, not both: an outcome sets its own noise")

    def check(self, known: Known) -> None:
        if not isinstance(known, Known):
            raise TypeError(f"problem must be a curve problem for the method {type(self).__name__}")
        if self.outcome is not None and type(known.outcome) is not type(self.outcome):
            name = type(self.outcome).__name__
            raise ValueError(
                f"the method assumes {name} outcomes, and the problem may give others: give the "
                f"problem outcome={name}(), which also checks its entries"
            )
        checks.one_a_place("sigma", self.sigma, known.shape)
        assumed = self.assume(known)
        if assumed.shaped.is_chain and not known.shaped.is_chain:
            raise ValueError(
                f"the method assumes {assumed.shaped!r}, but the levels of {known.shaped!r} are "
                "not in one line. RawMeans assumes no shape"
            )
        assumed.shaped.check(known.shape)
        known.shaped.check_objective(getattr(self.policy, "objective", None))
        self.policy.check(assumed)

    def assume(self, known: Known) -> Known:
        """`known`, with the method's own settings in place of the problem's where it has any."""
        if self.shaped is not None:
            known = dataclasses.replace(known, shaped=self.shaped)
        if self.sigma is None and self.outcome is None:
            return known
        sigma = None if isinstance(self.sigma, str) else self.sigma
        return dataclasses.replace(known, sigma=sigma, outcome=self.outcome)

    @start_each_region
    def init(self, key: PRNGKeyArray, known: Known) -> CurveState:
        known = self.assume(known)
        if known.sigma is not None:
            known = dataclasses.replace(known, sigma=jnp.asarray(known.sigma, float))
        return CurveState(known, Belief.empty(known.levels, scatter=known.likelihood is None))

    def knowledge(self, state: CurveState) -> Knowledge:
        """What the policy sees. Its σ is that of the next measurement, at the estimated mean."""
        known, belief = state.known, state.belief
        if known.learns_noise:
            noise = self.noise(state)
            known = dataclasses.replace(known, sigma=noise.sigma, noise=noise)
        state = dataclasses.replace(state, known=known)
        estimate, sigma = self.estimate(state), known.sigma
        if known.noise is not None:
            sigma = known.noise.moved_to(jnp.nan_to_num(estimate), belief.weight).sigma
        if jnp.ndim(sigma) or belief.total_weight is not None:
            sigma = jnp.broadcast_to(sigma, known.shape) / jnp.sqrt(belief.usual_weight)
        known = dataclasses.replace(known, sigma=sigma)
        return Knowledge(known, belief, estimate, lambda: self.posterior(state))

    def ask(self, key: PRNGKeyArray, state: CurveState, n: Int[Array, ""]) -> Int[Array, ""]:
        return self.policy.choose(key, self.knowledge(state), n)

    def tell(
        self, key: PRNGKeyArray, state: CurveState, action: Array, y: Array, n: Int[Array, ""]
    ) -> CurveState:
        return self.digest(self._record(key, state, action, y, n))

    @in_measured_region
    def _record(
        self, key: Array, state: CurveState, level: Array, y: Array, n: Array
    ) -> CurveState:
        return dataclasses.replace(state, belief=state.belief.update(level, y))

    def digest(self, state: CurveState) -> CurveState:
        """The state, with whatever the method derives from its belief brought up to date."""
        return state

    @property
    def needs_only_belief(self) -> bool:
        """Whether the state follows from the belief alone, whatever the order of measuring."""
        return type(self).tell is CurveMethod.tell

    @abc.abstractmethod
    def estimate(self, state: CurveState) -> Float[Array, " level"]: ...

    @in_each_region
    def posterior(self, state: CurveState) -> Posterior:
        """The uncertainty that policies see: by default, each level's own standard error."""
        variance = state.known.sigma**2 / jnp.maximum(state.belief.weight, UNMEASURED_WEIGHT)
        return Uncorrelated.of(jnp.nan_to_num(self.estimate(state)), variance)

    def noise(self, state: CurveState) -> Noise:
        """The noise that the method assumes, or has estimated, at each place."""
        return current_noise(state.known, state.belief)

    def interval(self, state: CurveState, level: float = 0.95) -> tuple[Curves, Curves]:
        """Intervals (low, high), each of which holds the true mean at its place with this chance.

        They come from the measurements and the direction of the curve, and not from any prior.
        """
        checks.within("level", level, 0, 1, "()")
        belief, noise, known = state.belief, self.noise(state), state.known
        if self.assumes_monotone and isinstance(known.shaped, Surface):
            grid = {
                "sizes": known.shaped.sizes,
                "rising": known.shaped.directions(known.increasing),
            }
            low, high = box_interval(belief, noise, level, **grid)
        else:
            pooling = self.assumes_monotone and known.shaped.is_chain
            low, high = window_interval(
                belief, noise, level, increasing=known.increasing, pooling=pooling
            )
        if not self.assumes_monotone:
            return low, high
        fit = known.fit(
            belief.mean, belief.weight
        )  # data far from the shape would cross the bounds
        return jnp.fmin(low, fit), jnp.fmax(high, fit)

    def total_error(
        self, state: CurveState, levels: Int[Array, "*region"], factors: Any = 1.0
    ) -> Float[Array, ""]:
        """The standard error of the sum of the estimates at one level a region, times `factors`."""
        errors = factors * self._errors(state, levels)
        return jnp.sqrt(sum_of_squares(errors) + (OPTIMISM * sum_all(errors)) ** 2)

    def _errors(self, state: CurveState, levels: Int[Array, "*region"]) -> Float[Array, "*region"]:
        """The standard error that the longer side of each interval implies."""
        estimate, (low, high) = self.estimate(state), self.interval(state)
        return at_levels(jnp.maximum(high - estimate, estimate - low), levels) / NORMAL_95


class _FromMeans(CurveMethod):
    """A method with no prior. It takes an unmeasured region to be flat, at the overall mean."""

    @abc.abstractmethod
    def _curve(self, state: CurveState) -> Float[Array, " level"]: ...

    def estimate(self, state: CurveState) -> Float[Array, "*region level"]:
        curves, belief = self._curve(state), state.belief
        if state.known.regions is None:
            return curves
        return jnp.where(belief.count.any(-1, keepdims=True), curves, belief.overall_mean)


class Isotonic(_FromMeans):
    """The method that estimates each curve by the isotonic regression of its means.

    The fit has the problem's `Shape`, and weighs each level by its count. In a fleet, a region that
    has not been measured is taken to be flat, at the mean of all measurements.
    """

    @in_each_region
    def _curve(self, state: CurveState) -> Float[Array, " level"]:
        return state.known.fit(state.belief.mean, state.belief.weight)


class RawMeans(_FromMeans):
    """The method that estimates each level by its own mean, ignoring monotonicity.

    A level that has not been measured gets the mean of all measurements of its curve or, if there
    are none, of its fleet. Its intervals do not assume monotonicity either.
    """

    assumes_monotone: ClassVar[bool] = False

    @in_each_region
    def _curve(self, state: CurveState) -> Float[Array, " level"]:
        return jnp.where(state.belief.count > 0, state.belief.mean, state.belief.overall_mean)
