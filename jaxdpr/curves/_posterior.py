"""What policies see of a method's uncertainty, whatever form it takes.

The arrays of a fleet have the region as their first axis; those of one curve lack it.
"""

import abc
from typing import TYPE_CHECKING, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxdpr.curves._decisions.objectives import Curves, Decision, Objective, at_levels


class Posterior(eqx.Module):
    """A distribution of curves, with a `mean` and a `std` at each level."""

    if TYPE_CHECKING:  # stored or computed; mypy would take an `AbstractVar` for a field

        @property
        def mean(self) -> Curves: ...
        @property
        def std(self) -> Curves: ...

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray) -> Curves:
        """One random curve for each region, drawn from the posterior."""

    def values(self, objective: Objective, sigma: ArrayLike, increasing: bool = False) -> Curves:
        """The knowledge gradient ν of one more measurement, with noise σ, of each level."""
        if isinstance(objective, Decision):
            return self._decision_values(objective, sigma, increasing)
        return self._information(sigma)

    def log_values(
        self,
        objective: Objective,
        sigma: ArrayLike,
        increasing: bool,
        among: Bool[Array, "*region level"],
        literally: bool = True,
    ) -> Curves:
        """log ν, for finding the best place `among` these even where ν is too small for a float.

        A place that cannot be the best may be given −∞. Unless `literally`, so may one whose value
        rests on a far tail that this kind of posterior is known to get wrong.
        """
        if isinstance(objective, Decision):
            logs = self._log_decision_values(objective, sigma, increasing, among, literally)
        else:
            logs = jnp.log(self._information(sigma))
        return jnp.where(among, logs, -jnp.inf)

    @abc.abstractmethod
    def awaiting(self, place: ArrayLike, sigma: ArrayLike) -> Self:
        """The posterior while a measurement of `place` is pending, for choosing a batch.

        It is what a result equal to the posterior mean would leave. Level m of region r is place
        r · levels + m.
        """

    @abc.abstractmethod
    def _log_decision_values(
        self, decision: Decision, sigma: ArrayLike, increasing: bool, among: Array, literally: bool
    ) -> Curves: ...

    @abc.abstractmethod
    def _decision_values(
        self, decision: Decision, sigma: ArrayLike, increasing: bool
    ) -> Curves: ...

    @abc.abstractmethod
    def _information(self, sigma: ArrayLike) -> Curves: ...

    def _against_best(
        self, decision: Decision, moves: Float[Array, "move *region level"], increasing: bool
    ) -> tuple[Curves, Float[Array, "move *region level"]]:
        """Compare each level with the one that now looks best.

        Returns how much more each level costs than the best, and by how much each of `moves` would
        cut that excess. Both are zero at a level that no decision can take, so it never gains.
        """
        totals, changes = (
            decision.totals(self.mean, increasing),
            decision.changes(moves, increasing),
        )
        best, feasible = totals.argmin(-1), totals < jnp.inf
        excess = totals - at_levels(totals, best)[..., None]
        savings = at_levels(changes, best[None])[..., None] - changes
        return jnp.where(feasible, excess, 0), jnp.where(feasible[None], savings, 0)
