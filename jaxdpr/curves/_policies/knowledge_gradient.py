"""The policy that measures where one more measurement is expected to improve the decision most.

That expected improvement is the knowledge gradient ν. On the candidates of DP, DP-R or DP-R&R, the
policy is called KGDP (Chen et al. 2015).
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr.curves._decisions.objectives import (
    Decision,
    Objective,
    Price,
    Target,
)
from jaxdpr.curves._known import Known
from jaxdpr.curves._policies.policy import Knowledge, Purposeful, least_measured


def informative(objective: Objective | None, shape: tuple[int, ...]) -> Objective:
    """Return the objective, or raise if it would make ν zero everywhere."""
    if objective is None:
        raise ValueError(
            "the knowledge gradient is zero without an objective: the best level of a monotone "
            "curve is always an end point. Give objective=Price(...), Target(...) or Entropy()"
            + (", or a budget" if len(shape) == 2 else "")
        )
    checks.instance("objective", objective, Objective)
    objective.check(shape)
    if isinstance(objective, Decision):
        objective.check_open(shape)
    return objective


def check_disagreement(
    objective: Objective | None, curves: Float[ArrayLike, "*region curve level"], increasing: bool
) -> None:
    """Raise if, under a `Price` or `Target`, each region's curves all have the same best level."""
    if not isinstance(objective, Price | Target) or checks.is_traced((objective, curves)):
        return
    best = np.asarray(objective.best(jnp.asarray(curves, float), increasing))
    if (best == best[..., :1]).all():
        raise ValueError(
            f"the knowledge gradient is zero: under this {type(objective).__name__}, every "
            f"candidate is best at level {best[..., 0]}, so no measurement can change the decision"
        )


class KnowledgeGradient(Purposeful):
    """The policy that measures the place with the largest knowledge gradient ν.

    ν is the expected gain in the objective from one more measurement; see `knowledge_gradient`.
    With DP, DP-R or DP-R&R this is KGDP (Chen et al. 2015). Places are ranked by log ν, so the
    ranking holds where ν itself would underflow. Ties go to the least measured place.

    Attributes:
        objective: What to measure for; by default, the problem's.
        published: Follow ν alone, and give ties to the first place. On DP-R&R this stops learning.
        exploration: The fraction of an equal share of the measurements that each place is owed.
            When one falls a whole measurement short, the least measured place is taken, whatever ν
            says. Ignored if `published`.
        lookahead: Value each place as if it were measured this many times. Above one, this credits
            places where several measurements could change the decision, though a single one could
            not.
        first_levels: Begin by measuring this many levels of each region, as far apart as possible.
    """

    published: bool = checks.field(checks.boolean, default=False, static=True)
    exploration: float = checks.field(checks.within, 0, 1, default=0.5)
    lookahead: float = checks.field(checks.positive, default=1.0)
    first_levels: int = checks.field(checks.integer, least=0, default=0, static=True)

    def check(self, known: Known) -> None:
        informative(self.aim(known), known.shape)

    def check_prior(self, known: Known, find_extremes: Callable[[], Any]) -> None:
        if (extremes := find_extremes()) is not None:
            check_disagreement(self.aim(known), extremes, known.increasing)

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Int[Array, ""]:
        known, count = knowledge.known, knowledge.belief.count
        sigma = known.sigma / jnp.sqrt(self.lookahead)
        asked = self.aim(known), sigma, known.increasing, known.open
        logs = knowledge.posterior.log_values(*asked, literally=self.published)
        best = (logs == logs.max()) & known.open
        if self.published:
            place = best.argmax()
        else:
            due = (
                self.exploration * jnp.asarray(n, logs.dtype) / known.open.sum().astype(logs.dtype)
            )
            fewest = jnp.where(known.open, count.astype(logs.dtype), jnp.inf).min()
            place = least_measured(knowledge, (fewest + 1 <= due) | best)
        if not self.first_levels:
            return place
        urgency = _unexplored(count > 0, known.open, self.first_levels)
        return jnp.where(urgency.max() > 0, urgency.argmax(), place)


def _unexplored(measured: Array, measurable: Array, wanted: int) -> Int[Array, "*region level"]:
    """Positive in regions with too few measured levels: the fewer and the farther, the larger."""
    levels = jnp.arange(measured.shape[-1], dtype=jnp.int32)
    apart = jnp.abs(levels[:, None] - levels[None])
    apart = jnp.broadcast_to(apart, (*measured.shape, len(levels)))
    distance = jnp.where(measured[..., None, :], apart, len(levels)).min(-1)
    lacking = wanted - measured.sum(-1, keepdims=True, dtype=jnp.int32)
    return jnp.where(measurable & ~measured & (lacking > 0), lacking * len(levels) + distance, 0)
