"""`knowledge_gradient`: the values of KGDP for candidates that a user gives, outside a study."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxdpr._numbers import checks
from jaxdpr._xla.tracing.fresh import fresh_jit
from jaxdpr.curves._decisions.objectives import Entropy, FleetCost, Objective, Price, Target
from jaxdpr.curves._dprr.candidates import Candidates
from jaxdpr.curves._policies.knowledge_gradient import check_disagreement, informative


def knowledge_gradient(
    curves: Float[ArrayLike, "*region candidate level"],
    probabilities: Float[ArrayLike, "*region candidate"],
    sigma: ArrayLike,
    budget: int | None = None,
    *,
    objective: Objective | None = None,
    increasing: bool = False,
) -> Float[Array, "*region level"]:
    """The expected fall in the least estimated cost from measuring level m of region r:

        ν(r, m) = min_x Σ_s f̄_s(x_s)
                  − ∫ min_x Σ_l p_rl φ_σ(y − f_rl(m)) [f_rl(x_r) + rest_r(x_r)] dy

    This is KGDP (Chen et al. 2015). Region r has candidates f_rl with probabilities p_rl and mean
    f̄_r. The other regions cost at least rest_r(x_r), as estimated, once r has taken level x_r.

    Values are never negative. Their numerical error is within 1% of the largest value, or a
    millionth of the candidates' spread if that is more.

    Args:
        curves: The candidates of each region, or of one curve.
        probabilities: Their probabilities, which add up to one in each region.
        sigma: The standard deviation of a measurement.
        budget: The units to share between the regions; short for `objective=FleetCost(budget)`.
        objective: A `FleetCost`, `Price`, `Target` or `Entropy`.
        increasing: Whether the curves are rising benefits rather than falling costs.
    """
    if budget is not None and objective is not None:
        raise ValueError("give a budget or an objective, not both")
    curves, probabilities, sigma = map(checks.real, (curves, probabilities, sigma))
    _check_candidates(curves, probabilities)
    checks.positive("sigma", sigma)
    checks.boolean("increasing", increasing)
    *regions, _, levels = np.shape(curves)
    objective = objective if budget is None else FleetCost(budget)
    objective = informative(objective, (*regions, levels))
    curves, objective = _without_offsets(curves, probabilities, objective)
    check_disagreement(objective, curves, increasing)
    candidates = Candidates(jnp.asarray(curves, float), jnp.asarray(probabilities, float))
    return _values(candidates, objective, jnp.asarray(sigma, float), bool(increasing))


_values = fresh_jit(Candidates.values)


def _without_offsets(curves: Any, probabilities: Any, objective: Objective) -> tuple[Any, Any]:
    """Subtract a constant from the curves, which leaves ν unchanged and saves float32 digits."""
    if isinstance(objective, Target):
        return curves - objective.value, Target(0.0)
    if isinstance(objective, FleetCost | Price | Entropy):
        return curves - (probabilities * curves[..., 0]).sum(-1)[..., None, None], objective
    return curves, objective


def _check_candidates(curves: Any, probabilities: Any) -> None:
    checks.finite("curves", curves, ndim=None)
    checks.non_negative("probabilities", probabilities, ndim=None)
    shape, given = np.shape(curves), np.shape(probabilities)
    if len(shape) not in (2, 3):
        raise ValueError(f"curves must be [regions ×] candidates × levels, got shape {shape}")
    if given != shape[:-1]:
        raise ValueError(f"probabilities must have shape {shape[:-1]}, one a curve, got {given}")
    if not checks.is_traced(probabilities):
        totals = np.sum(probabilities, -1)
        if not np.allclose(totals, 1, atol=1e-4):
            raise ValueError(f"probabilities must add up to one in each region, got {totals}")
