"""A posterior over a few curves, and what one more measurement is worth under it."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import total, weighted_mean
from jaxdpr._xla.selection import marked_columns, top_slots
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._decisions.objectives import Curves, Decision, Objective
from jaxdpr.curves._dprr.pool import Pool
from jaxdpr.curves._dprr.quadrature import (
    COARSE,
    EXACT,
    FINE,
    expected_best_gain,
    mutual_information,
)
from jaxdpr.curves._dprr.transitions import posterior
from jaxdpr.curves._posterior import Posterior

FINALISTS = 3  # how many places, the best by coarse quadrature, are valued again by the fine one


class Candidates(Posterior):
    """A posterior over a few candidate curves, which DP, DP-R and DP-R&R give their policies.

    Attributes:
        curves: The candidates f_l of each region.
        probabilities: Their probabilities p_l, which add up to one in each region.
    """

    curves: Float[Array, "*region candidate level"]
    probabilities: Float[Array, "*region candidate"]

    @classmethod
    def of(cls, pool: Pool, belief: Belief, sigma: ArrayLike) -> Self:
        """The candidates of a pool, oldest first, with their posterior."""
        curves = marked_columns(pool.curves, pool.candidate, pool.num_candidates)
        return cls(curves, posterior(Pool.of(curves), belief, sigma))

    @property
    def _p(self) -> Float[Array, "candidate *region 1"]:
        return jnp.moveaxis(self.probabilities, -1, 0)[..., None]

    @property
    def _deviations(self) -> Float[Array, "candidate *region level"]:
        return jnp.moveaxis(self.curves, -2, 0) - self.mean[None]

    @property
    def mean(self) -> Curves:
        return weighted_mean(self._p, jnp.moveaxis(self.curves, -2, 0))

    @property
    def std(self) -> Curves:
        return jnp.sqrt(total(self._p * self._deviations**2))

    def draw(self, key: PRNGKeyArray) -> Curves:
        drawn = jax.random.categorical(key, jnp.log(self.probabilities))
        return jnp.take_along_axis(self.curves, drawn[..., None, None], -2)[..., 0, :]

    def _centres_and_gains(
        self, decision: Decision, sigma: ArrayLike, increasing: bool
    ) -> tuple[Float[Array, "candidate *region level"], Float[Array, "level candidate *region 1"]]:
        """The centres and the gains that `expected_best_gain` integrates.

        The centres are (f_l(m) − f̄(m))/σ. The gains are p_l times what would be saved, if
        candidate l were true, by choosing level x in place of the level that now looks best.
        """
        deviations = self._deviations
        gains = _weighted_gains(self._p, *self._against_best(decision, deviations, increasing))
        return deviations / sigma, jnp.moveaxis(gains, -1, 0)[..., None]

    def _decision_values(self, decision: Decision, sigma: ArrayLike, increasing: bool) -> Curves:
        centres, gains = self._centres_and_gains(decision, sigma, increasing)
        return expected_best_gain(centres, gains, grid=EXACT)

    def leading_values(self, objective: Objective, sigma: ArrayLike, increasing: bool) -> Curves:
        if not isinstance(objective, Decision):
            return self._information(sigma)
        centres, gains = self._centres_and_gains(objective, sigma, increasing)
        rough = expected_best_gain(centres, gains, grid=COARSE)
        finalists = top_slots(rough.ravel(), many=min(FINALISTS, rough.size))
        centres = centres.reshape(len(centres), -1)[:, finalists]
        gains = gains.reshape(*gains.shape[:2], -1)[:, :, finalists // rough.shape[-1]]
        fine = expected_best_gain(centres, gains, grid=FINE)
        return jnp.zeros(rough.size, fine.dtype).at[finalists].set(fine).reshape(rough.shape)

    def _information(self, sigma: ArrayLike) -> Curves:
        return mutual_information(self._deviations / sigma, self._p)


@computed_once
def _weighted_gains(
    p: Array, excess: Curves, savings: Array
) -> Float[Array, "candidate *region level"]:
    return p * (savings - excess[None])
