"""Policies that treat one curve as the truth, and measure the level that is best under it.

In a fleet the decision takes one level in each region, and the least measured of those places is
measured.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr.curves._decisions.objectives import Curves, Decision, is_revenue
from jaxdpr.curves._known import Known
from jaxdpr.curves._policies.policy import Knowledge, Purposeful, anywhere, least_measured


class _Deciding(Purposeful):
    def check(self, known: Known) -> None:
        if not isinstance(objective := self.aim(known), Decision):
            raise ValueError(
                f"{type(self).__name__} measures the level that looks best, so it needs a decision "
                "to make: give objective=Price(...) or Target(...), or use a Fleet"
            )
        objective.check(known.shape)

    def _best_under(self, curves: Curves, knowledge: Knowledge) -> Int[Array, ""]:
        known = knowledge.known
        best = self.aim(known).best(curves, known.increasing)
        return least_measured(knowledge, jax.nn.one_hot(best, known.levels, dtype=bool))


class Greedy(_Deciding):
    """The policy that measures the level that is best under the posterior mean.

    It needs a `Decision` as its `objective`, which is the problem's by default. In a fleet it takes
    the least measured place of the best allocation.
    """

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Array:
        return self._best_under(knowledge.posterior.mean, knowledge)


class EpsilonGreedy(Greedy):
    """The policy that measures a random place with probability `epsilon`, or else is `Greedy`."""

    epsilon: float = checks.field(checks.within, 0, 1, default=0.1)

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Array:
        coin, place = jax.random.split(key)
        explore = jax.random.bernoulli(coin, self.epsilon)
        return jnp.where(
            explore, anywhere(place, knowledge.known), super().choose(key, knowledge, n)
        )


class ThompsonSampling(_Deciding):
    """The policy that is `Greedy` under one random draw from the posterior (Thompson 1933)."""

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Array:
        return self._best_under(knowledge.posterior.draw(key), knowledge)


class ConfidenceBound(_Deciding):
    """The policy that is `Greedy` under the optimistic curve mean ± `width` · std.

    It adds to a benefit or a demand, and subtracts from a cost, so it favours uncertain levels.
    """

    width: float = checks.field(checks.non_negative, default=2.0)

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Array:
        posterior, known = knowledge.posterior, knowledge.known
        is_benefit = known.increasing or is_revenue(self.aim(known))
        hope = self.width if is_benefit else -self.width
        return self._best_under(posterior.mean + hope * posterior.std, knowledge)
