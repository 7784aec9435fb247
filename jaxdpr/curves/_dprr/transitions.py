"""The steps of DP-R&R as functions of a pool and a belief (Huang et al. 2018; Xue 2018).

Weigh the candidates by their likelihood, regenerate a curve from the data, and resample.
"""

from typing import TypeVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.random_bits import key_words
from jaxdpr._xla.reductions import Mask, count, softmax, weighted_mean
from jaxdpr._xla.selection import k_smallest, last, minima, sample_slots, slots
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._dprr.pool import AnyPool, Centre, Judge, Pool, Scores
from jaxdpr.curves._noise.outcomes import Outcome
from jaxdpr.curves._shapes import Monotone, Shape

SomePool = TypeVar("SomePool", bound=AnyPool)


def posterior(pool: Pool, belief: Belief, sigma: ArrayLike | Outcome) -> Float[Array, " slot"]:
    """The probability of each curve of the pool, which is zero unless it is a candidate.

    p = softmax(ℓ),   ℓ(f) = −Σ_x w(x) (f(x) − ȳ(x))² / 2σ²

    Here w and ȳ are the counts and means of `belief`, and σ is the standard deviation of a
    measurement, which may have an entry for each level. Given an outcome such as `Poisson()` in
    place of σ, ℓ is that outcome's log likelihood. The prior is uniform over the candidates.
    """
    return softmax(Judge.of(belief, sigma).loglik(pool.curves), pool.candidate)


def posterior_mean(
    pool: Pool, belief: Belief, sigma: ArrayLike | Outcome
) -> Float[Array, " level"]:
    """The posterior mean f̄ = Σ p_l f_l of the candidates f_l, with p from `posterior`."""
    p = posterior(pool, belief, sigma)
    return weighted_mean(p[:, None], pool.curves.T, near=pool.curves[:, p.argmax()])


def regenerate(
    pool: SomePool,
    belief: Belief,
    increasing: bool,
    threshold: ArrayLike,
    decay: ArrayLike = 1.0,
    n: ArrayLike = 0,
    weighted_distance: bool = False,
    *,
    shaped: Shape | None = None,
    positions: ArrayLike | None = None,
) -> SomePool:
    """Add the isotonic fit of the data to the pool, unless a similar curve is there already.

    This is the regeneration step of DP-R&R (Huang et al. 2018). A full pool makes room by evicting
    the non-candidate that is farthest from ȳ. If all its curves are candidates it cannot grow, so
    give `Pool.of` a `capacity`.

    Args:
        pool: The curves so far.
        belief: The data.
        increasing: The direction of the fit.
        threshold, decay, n: At step n, the fit joins if its mean squared distance to every curve of
            the pool is at least threshold · decayⁿ.
        weighted_distance: Weigh each level by its count when choosing the curve to evict.
        shaped, positions: The shape of the fit, if it is not `Monotone`, and where the levels lie.
    """
    fit = (shaped or Monotone()).fit(belief.mean, belief.weight, increasing, positions)
    gap = pool.gap(fit) / len(fit)
    # In logarithms, since decayⁿ underflows and would then let exact copies in.
    novel = jnp.log(gap) >= jnp.log(threshold) + jnp.asarray(n, gap.dtype) * jnp.log(decay)
    return pool.add(fit, novel, Centre.of(belief, weighted_distance))


def resample(
    key: PRNGKeyArray,
    pool: SomePool,
    belief: Belief,
    sigma: ArrayLike | Outcome,
    shortlist: int,
    floor: ArrayLike,
    *,
    weighted_distance: bool = False,
    due: ArrayLike = True,
) -> SomePool:
    """Replace the unlikely candidates by curves of the pool that lie near the data.

    This is the resampling step of DP-R (He and Powell 2016) and DP-R&R. The new candidates are
    drawn without replacement, with chances in proportion to their likelihoods.

    Args:
        key: The random key of that draw.
        pool: The curves, with the current candidates marked.
        belief: The data.
        sigma: The standard deviation of a measurement, or an outcome, as for `posterior`.
        shortlist: The new candidates come from this many curves that are nearest to ȳ.
        floor: Candidates with at most this probability are dropped. The least likely always is.
        weighted_distance: Weigh each level by its count in the distance to ȳ, and not equally.
        due: If False, the candidates stay as they are. It may be traced.
    """
    checks.integer("shortlist", shortlist, least=2)
    pool, scores = pool.bring_forward(shortlist, Judge.of(belief, sigma, weighted_distance))
    front, floor = pool.front, jnp.asarray(floor, scores.distance.dtype)
    arrays = key_words(key), front.serial, front.candidate, front.size, scores, floor
    drawn = _redraw(*arrays, shortlist=int(shortlist), num_candidates=front.num_candidates)
    return pool.with_candidates(jnp.where(due, drawn, front.candidate))


@paths_last
def _redraw(
    key: tuple[Array, Array],
    serial: Int[Array, "slot ..."],
    candidate: Mask,
    size: Int[Array, "..."],
    scores: Scores,
    floor: Float[Array, "..."],
    *,
    shortlist: int,
    num_candidates: int,
) -> Mask:
    distance, loglik = scores
    unlikely = candidate & (softmax(loglik, candidate) <= floor[None])
    dropped = unlikely | last(minima(loglik, candidate))
    if num_candidates >= shortlist:
        # Drop at most K − 1. The order is reversed so that the older candidate survives a tie.
        dropped = k_smallest(loglik[::-1], shortlist - 1, dropped[::-1])[::-1]
    survivors = candidate & ~dropped
    nearest = k_smallest(distance, shortlist, (slots(candidate) < size[None]) & ~survivors)
    return survivors | sample_slots(key, serial, loglik, count(dropped), nearest)
