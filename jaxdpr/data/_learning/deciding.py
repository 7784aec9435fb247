"""The recommended method's posterior, decision and next measurements, as one compiled program."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxdpr._xla.compiler import jit_unoptimised
from jaxdpr.curves import (
    Belief,
    Decision,
    Gaussian,
    KnowledgeGradient,
    SortedUniform,
    monotone_estimate,
    monotone_interval,
    recommended,
    smooth_posterior,
)
from jaxdpr.curves._decisions.objectives import Curves, Objective
from jaxdpr.data._learning.places import Places

# Work is batch × groups × levels³. When it is small, compiling takes longer than running.
SMALL_WORK, LARGEST_WORK = 10**7, 10**10


class Findings(NamedTuple):
    """The posterior curves, the level `chosen` in each group, and the measurements to make."""

    estimate: Curves
    low: Curves
    high: Curves
    std: Curves
    chosen: Int[Array, " group"] | None
    batch: Int[Array, " batch"]
    """The measurements to make, as positions among the allowed places."""
    batch_values: Float[Array, " batch"]
    values: Float[Array, " allowed"]
    """The value of measuring at each allowed place, when the last of the batch was chosen."""


class Among(Decision):
    """Make `decision` in each group separately, choosing only among the `allowed` levels."""

    decision: Decision
    allowed: Bool[Array, "group level"]

    def costs(self, curves: Curves, increasing: bool) -> Curves:
        def in_group(decision: Decision, own: Array, allowed: Array) -> Array:
            costs = decision.costs(own, increasing)
            return jnp.where(jnp.broadcast_to(allowed, own.shape), costs, jnp.inf)

        return jax.vmap(in_group, (0, -2, 0), -2)(self.decision, curves, self.allowed)

    @classmethod
    def of(cls, decisions: list[Any], allowed: Any) -> "Among":
        return cls(jax.tree.map(lambda *leaves: np.stack(leaves), *decisions), allowed)


def decide(
    places: Places,
    sigma: Float[np.ndarray, " group"],
    widening: Float[np.ndarray, "group 1"],
    ranges: Float[np.ndarray, "group 2"],
    objective: Objective,
    increasing: bool,
    batch: int,
) -> Findings:
    """Compute the posterior, the levels to deploy and the next `batch` measurements.

    This runs in float64, whatever the caller's setting, and returns NumPy arrays.
    Intervals are stretched by `widening`, since σ may be only an estimate.
    """
    groups, levels = places.level.shape
    if batch > (most := LARGEST_WORK // (groups * levels**3)):
        raise ValueError(f"--batch must be at most {most:,} with this many groups and levels")
    program = _decide_small if batch * groups * levels**3 < SMALL_WORK else _decide_large
    policy = recommended(SortedUniform(*ranges[0])).policy
    allowed = np.flatnonzero(places.allowed)
    with jax.enable_x64():
        given = places, allowed, sigma, widening, ranges, objective, policy
        findings = jax.device_get(program(*given, increasing, batch))
    if not np.isfinite([*findings.estimate.ravel(), *findings.values]).all():
        raise ValueError("--sigma, the weights and the range of y are too far apart for float64")
    return findings


def _decide(
    places: Any,
    allowed: Int[Array, " allowed"],
    sigma: Float[Array, " group"],
    widening: Float[Array, "group 1"],
    ranges: Float[Array, "group 2"],
    objective: Objective,
    policy: KnowledgeGradient,
    increasing: bool,
    batch: int,
) -> Findings:
    def in_group(own: Any, sigma: Array, low: Array, high: Array) -> Gaussian:
        return smooth_posterior(own.weight, own.mean, sigma, low, high, increasing, own.level)

    posterior = jax.vmap(in_group)(places, sigma, *ranges.T)
    # Infinite variance keeps the padding of a group with few levels out of its fit.
    real = Gaussian(
        posterior.mean, jnp.where(places.present[..., None], posterior.covariance, jnp.inf)
    )
    estimate = monotone_estimate(real, increasing)
    chosen = None
    if isinstance(objective, Decision):
        chosen = objective.best(estimate, increasing)

    # Assume that the next measurement has the average weight of its group's rows.
    rows, weight = places.rows.sum(1).astype(float), places.weight.sum(1)
    noise = sigma / jnp.sqrt(jnp.where(rows > 0, weight / rows, 1))

    def add_to_batch(carry: tuple[Any, Array, Array], _: None) -> tuple[Any, tuple[Array, Array]]:
        posterior, count = carry[:2]
        values = posterior.values(objective, noise[:, None] / policy.lookahead**0.5, increasing)
        values = values.ravel()[allowed] / policy.lookahead
        pick = policy.pick(values, Belief(count, values, values), count.sum() + 1)
        posterior = posterior.awaiting(allowed[pick], noise[allowed[pick] // estimate.shape[1]])
        return (posterior, count.at[pick].add(1), values), (pick, values[pick])

    start = posterior, places.rows.ravel()[allowed], jnp.zeros(len(allowed))
    (*_, values), picks = lax.scan(add_to_batch, start, length=batch)
    wider = Gaussian(real.mean, real.covariance * widening[..., None] ** 2)
    interval = monotone_interval(wider, increasing)
    return Findings(estimate, *interval, posterior.std, chosen, *picks, values)


_decide_small = jit_unoptimised(_decide, static_argnames=("increasing", "batch"))
_decide_large = jax.jit(_decide, static_argnames=("increasing", "batch"))
