"""A posterior over a few curves, and what one more measurement is worth under it."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import total, weighted_mean
from jaxdpr._xla.selection import marked_columns, top_slots
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._decisions.objectives import Curves, Decision
from jaxdpr.curves._dprr.pool import Pool
from jaxdpr.curves._dprr.quadrature import (
    COARSE,
    EXACT,
    FINE,
    expected_best_gain,
    log_distant_gain,
    mutual_information,
)
from jaxdpr.curves._dprr.transitions import posterior
from jaxdpr.curves._noise.outcomes import Outcome
from jaxdpr.curves._posterior import Posterior

FINALISTS = 3  # how many places, the best by coarse quadrature, are valued again by the fine one
LEAST_PROBABILITY = 1e-30  # stands in for one that has underflowed


class Candidates(Posterior):
    """A posterior over a few candidate curves, which DP, DP-R and DP-R&R give their policies.

    Attributes:
        curves: The candidates f_l of each region.
        probabilities: Their probabilities p_l, which add up to one in each region.
    """

    curves: Float[Array, "*region candidate level"]
    probabilities: Float[Array, "*region candidate"]

    @classmethod
    def of(cls, pool: Pool, belief: Belief, sigma: ArrayLike | Outcome) -> Self:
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

    def awaiting(self, place: ArrayLike, sigma: ArrayLike) -> Self:
        here = (jnp.arange(self.mean.size, dtype=jnp.int32) == place).reshape(1, *self.mean.shape)
        misfit = jnp.where(here, self._deviations / sigma, 0).sum(-1) ** 2 / 2
        logits = jnp.log(self.probabilities) - jnp.moveaxis(misfit, 0, -1)
        return type(self)(self.curves, jax.nn.softmax(logits))

    def _centres(self, sigma: ArrayLike) -> Float[Array, "candidate *region level"]:
        return self._deviations / (jnp.asarray(sigma)[None] if jnp.ndim(sigma) else sigma)

    def _centres_and_gains(
        self, decision: Decision, sigma: ArrayLike, increasing: bool, least: float = 0.0
    ) -> tuple[Float[Array, "candidate *region level"], Float[Array, "level candidate *region 1"]]:
        """The centres and the gains that `expected_best_gain` integrates.

        The centres are (f_l(m) − f̄(m))/σ. The gains are p_l times what would be saved, if
        candidate l were true, by choosing level x in place of the level that now looks best.
        """
        p = jnp.maximum(self._p, least)
        gains = _weighted_gains(p, *self._against_best(decision, self._deviations, increasing))
        return self._centres(sigma), jnp.moveaxis(gains, -1, 0)[..., None]

    def _decision_values(self, decision: Decision, sigma: ArrayLike, increasing: bool) -> Curves:
        centres, gains = self._centres_and_gains(decision, sigma, increasing)
        return expected_best_gain(centres, gains, grid=EXACT)

    def _log_decision_values(
        self, decision: Decision, sigma: ArrayLike, increasing: bool, among: Array, literally: bool
    ) -> Curves:
        least = LEAST_PROBABILITY * literally
        centres, gains = self._centres_and_gains(decision, sigma, increasing, least)
        # Resampled candidates are nearly identical, so their far tails say little about the truth.
        distant = log_distant_gain(centres, gains) if literally else -jnp.inf
        rough = jnp.where(among, expected_best_gain(centres, gains, grid=COARSE), -1)
        finalists = top_slots(rough.ravel(), many=min(FINALISTS, rough.size))
        centres = centres.reshape(len(centres), -1)[:, finalists]
        gains = gains.reshape(*gains.shape[:2], -1)[:, :, finalists // rough.shape[-1]]
        fine = expected_best_gain(centres, gains, grid=FINE)
        fine = jnp.zeros(rough.size, fine.dtype).at[finalists].set(fine).reshape(rough.shape)
        return jnp.where((among & (fine > 0)).any(), jnp.log(fine), distant)

    def _information(self, sigma: ArrayLike) -> Curves:
        return mutual_information(self._centres(sigma), self._p)


@computed_once
def _weighted_gains(
    p: Array, excess: Curves, savings: Array
) -> Float[Array, "candidate *region level"]:
    return p * (savings - excess[None])
