"""Optimal computing budget allocation (Chen, Lin, Yücesan and Chick 2000)."""

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._xla.reductions import greatest, least, sum_all, sum_of_squares
from jaxdpr.curves._decisions.objectives import Best, as_cost
from jaxdpr.curves._known import Known
from jaxdpr.curves._policies.policy import Knowledge, Policy, least_measured

LEAST_GAP = 1e-6  # in the largest σ; exact ties are common in counts


class OCBA(Policy):
    """The policy that shares the measurements so as to be likeliest to select the best level.

    Let b be the level that looks best, and δ_i the gap from level i to it. The shares are

        N_i ∝ (σ_i / δ_i)²,   N_b = σ_b √(Σ_i N_i² / σ_i²)

    Each step measures the level that is furthest behind its share. The gaps are those of the
    method's estimate, so `RawMeans(policy=OCBA())` is the published procedure.

    Attributes:
        initial: Every level is first measured this many times.
    """

    initial: float = checks.field(checks.positive, default=10)

    def check(self, known: Known) -> None:
        if not isinstance(known.objective, Best):
            raise ValueError(
                "OCBA selects the best of some alternatives: give a NoisyCurve objective=Best()"
            )

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Int[Array, ""]:
        known, count = knowledge.known, knowledge.belief.count.astype(float)
        costs = jnp.where(known.open, as_cost(knowledge.estimate, known.increasing), jnp.inf)
        is_best = jnp.arange(known.levels) == costs.argmin()
        sigma = jnp.broadcast_to(known.sigma, known.shape)
        unit = greatest(sigma, known.open)
        gap, sigma = jnp.maximum((costs - least(costs)) / unit, LEAST_GAP), sigma / unit
        # N_i / σ_i, relative to the nearest rival's, so that no square overflows.
        over_sigma = jnp.where(is_best, 0, sigma * (least(gap, ~is_best) / gap) ** 2)
        shares = sigma * jnp.where(is_best, jnp.sqrt(sum_of_squares(over_sigma)), over_sigma)
        behind = shares / sum_all(shares) * jnp.asarray(n, count.dtype) - count
        is_new = known.open & (count < self.initial)
        chosen = jnp.where(known.open, behind, -jnp.inf).argmax()
        return jnp.where(is_new.any(), least_measured(knowledge, is_new), chosen)
