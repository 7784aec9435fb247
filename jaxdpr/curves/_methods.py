"""The base class of curve methods, and the two that need no prior: `Isotonic` and `RawMeans`."""

import abc
import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method
from jaxdpr._xla.reductions import total
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._gaussian import Gaussian
from jaxdpr.curves._known import Known
from jaxdpr.curves._policies.policy import Knowledge, Policy, RoundRobin
from jaxdpr.curves._posterior import Posterior
from jaxdpr.curves._regions import in_each_region, in_measured_region, start_each_region

UNMEASURED_WEIGHT = 1e-6  # gives an unmeasured level a standard error of 1,000σ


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
        sigma: The noise that the method assumes; by default, the problem's.
    """

    policy: Policy = eqx.field(default=RoundRobin(), kw_only=True)
    sigma: float | None = eqx.field(default=None, converter=checks.real, kw_only=True)

    def __check_init__(self) -> None:
        checks.instance("policy", self.policy, Policy)
        if self.sigma is not None:
            checks.positive("sigma", self.sigma)

    def check(self, known: Known) -> None:
        if not isinstance(known, Known):
            raise TypeError(f"problem must be a curve problem for the method {type(self).__name__}")
        self.policy.check(self.assume(known))

    def assume(self, known: Known) -> Known:
        """`known`, with the method's own settings in place of the problem's where it has any."""
        return known if self.sigma is None else dataclasses.replace(known, sigma=self.sigma)

    @start_each_region
    def init(self, key: PRNGKeyArray, known: Known) -> CurveState:
        known = self.assume(known)
        sigma = jnp.asarray(known.sigma, float)
        return CurveState(dataclasses.replace(known, sigma=sigma), Belief.empty(known.levels))

    def ask(self, key: PRNGKeyArray, state: CurveState, n: Int[Array, ""]) -> Int[Array, ""]:
        knowledge = state.known, state.belief, self.estimate(state), lambda: self.posterior(state)
        return self.policy.choose(key, Knowledge(*knowledge), n)

    @in_measured_region
    def tell(
        self, key: PRNGKeyArray, state: CurveState, action: Array, y: Array, n: Int[Array, ""]
    ) -> CurveState:
        return dataclasses.replace(state, belief=state.belief.update(action, y))

    @abc.abstractmethod
    def estimate(self, state: CurveState) -> Float[Array, " level"]: ...

    @in_each_region
    def posterior(self, state: CurveState) -> Posterior:
        """The uncertainty that policies see: by default, each level's own standard error."""
        variance = state.known.sigma**2 / jnp.maximum(state.belief.weight, UNMEASURED_WEIGHT)
        return Gaussian(jnp.nan_to_num(self.estimate(state)), jnp.diag(variance))


def _overall_mean(belief: Belief) -> Float[Array, ""]:
    terms = jnp.stack([belief.weight * belief.mean, belief.weight], -1)
    weighted, count = total(terms.reshape(-1, 2))
    return weighted / count


class _FromMeans(CurveMethod):
    """A method with no prior. It takes an unmeasured region to be flat, at the overall mean."""

    @abc.abstractmethod
    def _curve(self, state: CurveState) -> Float[Array, " level"]: ...

    def estimate(self, state: CurveState) -> Float[Array, "*region level"]:
        curves, belief = self._curve(state), state.belief
        if state.known.regions is None:
            return curves
        return jnp.where(belief.count.any(-1, keepdims=True), curves, _overall_mean(belief))


class Isotonic(_FromMeans):
    """The method that estimates each curve by the isotonic regression of its means.

    Each level is weighted by its count. In a fleet, a region that has not been measured is taken to
    be flat, at the mean of all measurements.
    """

    @in_each_region
    def _curve(self, state: CurveState) -> Float[Array, " level"]:
        return state.belief.fit(state.known.increasing)


class RawMeans(_FromMeans):
    """The method that estimates each level by its own mean, ignoring monotonicity.

    A level that has not been measured gets the mean of all measurements of its curve or, if there
    are none, of its fleet.
    """

    @in_each_region
    def _curve(self, state: CurveState) -> Float[Array, " level"]:
        return jnp.where(state.belief.count > 0, state.belief.mean, _overall_mean(state.belief))
