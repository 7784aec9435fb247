"""Learning a curve with a discrete prior: DP, DP-R and DP-R&R.

All three keep a posterior over a few candidate curves. In DP the candidates never change. DP-R
resamples them from a larger pool. DP-R&R also regenerates: it adds fits of the data to that pool.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._numbers.counts import with_traced_counts
from jaxdpr._protocol import Method
from jaxdpr._xla.batching import batch_max, when
from jaxdpr._xla.reductions import LONGEST_UNROLLED
from jaxdpr.curves import _priors as priors
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._dprr.archive import PAGE_WIDTH, ArchivedPool
from jaxdpr.curves._dprr.candidates import Candidates
from jaxdpr.curves._dprr.pool import AnyPool, Centre, Judge, Pool
from jaxdpr.curves._dprr.transitions import posterior, posterior_mean, regenerate, resample
from jaxdpr.curves._known import Known
from jaxdpr.curves._methods import CurveMethod, CurveState
from jaxdpr.curves._policies.policy import Proportions, Random, RoundRobin, Schedule
from jaxdpr.curves._regions import in_each_region, in_measured_region, start_each_region

BLIND_POLICIES = RoundRobin, Random, Schedule, Proportions
FEW_PLACES, LEAST_CAPACITY = 32, 48


class Limits(NamedTuple):
    """The sizes of a pool's arrays. They are rounded up, so that similar methods have the same."""

    candidates: int
    front: int
    capacity: int
    is_bounded: bool


class DP(CurveMethod):
    """Discrete prior (DP): a posterior over fixed candidate curves (Chen et al. 2015).

    The estimate is the posterior mean f̄ = Σ p_l f_l, with the probabilities p of `posterior`.

    Attributes:
        prior: The initial pool: `SortedUniform`, an array of curves × levels, or a function from a
            key to such an array, which is drawn per path.
        num_candidates: The number L of candidates. The first L curves of the prior start as them.
    """

    prior: priors.Prior = eqx.field(converter=checks.real)
    num_candidates: int = checks.field(checks.integer, default=10, static=True)

    def __check_init__(self) -> None:
        if (size := priors.size_of(self.prior)) < self.num_candidates:
            raise ValueError(
                f"prior has {size} curves, fewer than num_candidates={self.num_candidates}"
            )

    def check(self, known: Known) -> None:
        super().check(known)
        priors.check_against(self.prior, self.assume(known))
        self.policy.check_prior(known, lambda: self._extreme_curves(known))

    def _extreme_curves(self, known: Known) -> Any:
        """Curves between which every estimate lies, if they can be known in advance."""
        if isinstance(self.prior, priors.SortedUniform) and known.shaped.is_chain:
            steps = np.tri(known.levels + 1, known.levels, -1, dtype=bool)
            return np.where(steps == known.increasing, self.prior.low, self.prior.high)
        return self.prior if eqx.is_array(self.prior) else None

    @start_each_region
    def init(self, key: PRNGKeyArray, known: Known) -> CurveState:
        pool = self._first_pool(priors.draw(self.prior, key, known), known)
        return dataclasses.replace(super().init(key, known), pool=pool)

    def _first_pool(self, curves: Float[Array, "size level"], known: Known) -> AnyPool:
        return Pool.of(curves[: self.num_candidates])

    @in_each_region
    def estimate(self, state: CurveState) -> Float[Array, " level"]:
        return posterior_mean(state.pool.front, state.belief, state.known.likelihood)

    @in_each_region
    def posterior(self, state: CurveState) -> Candidates:
        return Candidates.of(state.pool.front, state.belief, state.known.likelihood)

    def diagnostics(self, state: CurveState) -> dict[str, Array]:
        return {"pool_size": state.pool.size.sum(dtype=jnp.int32)}


class DPR(DP):
    """DP-R: DP whose candidates are resampled from a fixed pool (He and Powell 2016).

    After a measurement, `resample` replaces the unlikely candidates. The last four attributes
    select the variant of Huang et al. (2018). See `DP` for `prior` and `num_candidates`.

    Attributes:
        shortlist: Dropped candidates are replaced from this many curves, K, nearest to the means.
        resample_floor: Candidates whose probability is at most this are dropped.
        resample_every: Resample once in this many steps. With None, only `resample_share` applies.
        resample_share: Also resample while this share of the candidates is at or under the floor.
        resample_limit: The most times that `resample_share` resamples within one step.
        weighted_distance: Weigh each level by its count in the distance that picks the shortlist.
    """

    shortlist: int = checks.field(checks.integer, least=2, default=20, static=True)
    resample_floor: float = checks.field(checks.within, 0, 1, "[)", default=0.01)
    resample_every: int | None = eqx.field(default=1, static=True, kw_only=True)
    resample_share: float | None = eqx.field(default=None, converter=checks.real, kw_only=True)
    resample_limit: int = eqx.field(default=5, static=True, kw_only=True)
    weighted_distance: bool = eqx.field(default=False, static=True, kw_only=True)

    def __check_init__(self) -> None:
        checks.integer("resample_limit", self.resample_limit)
        checks.boolean("weighted_distance", self.weighted_distance)
        if self.resample_every is not None:
            checks.integer("resample_every", self.resample_every)
        if self.resample_share is not None:
            checks.within("resample_share", self.resample_share, 0, 1, "(]")
        elif self.resample_every is None:
            raise ValueError("resample_every and resample_share are both None: nothing resamples")

    def _limits(self, steps: int, is_small: bool = False) -> Limits:
        # Spare slots make rebuilds rare, and a multiple of 8 slots fills whole SIMD vectors.
        needed = self.num_candidates + self.shortlist
        front = 8 * math.ceil((needed + max(10, needed // 4)) / 8)
        return Limits(self.num_candidates, front, priors.size_of(self.prior), is_bounded=False)

    def _for_sharing(self, known: Known, is_watched: bool) -> Method:
        if type(self) not in (DPR, DPRR):
            return self
        limits = self._limits(known.steps, is_small=known.places <= FEW_PLACES)
        names = ["resample_every"] * (self.resample_every not in (None, 1))
        names += ["regenerate_every"] * (type(self) is DPRR)
        # Where nothing reads the posterior, the candidates are only a mask of the pool.
        if not is_watched and type(self.policy) in BLIND_POLICIES:
            names.append("num_candidates")
            most = self.shortlist - 1 if self.num_candidates < self.shortlist else limits.front
            limits = limits._replace(candidates=min(most, limits.front, priors.size_of(self.prior)))
        return with_traced_counts(self, names, limits)

    def _first_pool(self, curves: Float[Array, "size level"], known: Known) -> AnyPool:
        most, front, capacity, is_bounded = getattr(self, "limits", None) or self._limits(
            known.steps
        )
        pool: AnyPool
        if is_bounded or capacity <= max(front, LONGEST_UNROLLED):
            pool = Pool.of(curves, most, capacity)
        else:
            pool = ArchivedPool.of(curves, most, capacity, front)
            if np.ndim(sigma := self.assume(known).sigma) == 0 and sigma is not None:
                pool = pool.keeping_scores(Judge.of(Belief.empty(known.levels), sigma))
        return pool.with_candidates(pool.front.slots < self.num_candidates)

    def _judge(self, known: Known, belief: Belief) -> Judge:
        return Judge.of(belief, known.likelihood, self.weighted_distance)

    @in_measured_region
    def tell(
        self, key: PRNGKeyArray, state: CurveState, action: Array, y: Array, n: Int[Array, ""]
    ) -> CurveState:
        state = self._measure(state, action, y)
        state = self._regenerate(state, n)
        return self._resample(key, state, n)

    def _measure(self, state: CurveState, level: Array, y: Array) -> CurveState:
        belief = state.belief.update(level, y)
        before, after = (Centre.of(b, self.weighted_distance) for b in (state.belief, belief))
        pool = state.pool.follow(level, before, after)
        return CurveState(
            state.known, belief, pool.rescored(self._judge(state.known, belief), level)
        )

    def _regenerate(self, state: CurveState, n: Array) -> CurveState:
        """The pool of DP-R never grows."""
        return state

    def _resample(self, key: PRNGKeyArray, state: CurveState, n: Array) -> CurveState:
        settings = state.belief, state.known.likelihood, self.shortlist, self.resample_floor

        def redraw(key: PRNGKeyArray, pool: AnyPool, due: Any = True) -> AnyPool:
            return resample(key, pool, *settings, weighted_distance=self.weighted_distance, due=due)

        is_always = not checks.is_traced(self.resample_every) and self.resample_every == 1
        if is_always and self.resample_share is None:
            return dataclasses.replace(state, pool=redraw(key, state.pool))

        # Huang's variant: at fixed steps, and again while too many candidates are unlikely.
        def again(carry: tuple[Array, Array, AnyPool]) -> tuple[Array, Array, AnyPool]:
            repeat, due, pool = carry
            pool = redraw(jax.random.fold_in(key, repeat), pool, due)
            return repeat + 1, self._too_many_unlikely(pool.front, state), pool

        scheduled = self.resample_every is not None and n % self.resample_every == 0
        *_, pool = lax.while_loop(
            lambda carry: (carry[0] < self.resample_limit) & batch_max(carry[1]),
            again,
            (
                jnp.int32(0),
                scheduled | self._too_many_unlikely(state.pool.front, state),
                state.pool,
            ),
        )
        return dataclasses.replace(state, pool=pool)

    def _too_many_unlikely(self, front: Pool, state: CurveState) -> Bool[Array, ""]:
        if self.resample_share is None:
            return jnp.bool(False)
        p = posterior(front, state.belief, state.known.likelihood)
        unlikely = (front.candidate & (p <= self.resample_floor)).sum().astype(float)
        # A share typed as 0.3 must mean three of ten, however it rounds.
        return unlikely >= self.resample_share * jnp.asarray(self.num_candidates, float) * (
            1 - 1e-6
        )


class DPRR(DPR):
    """DP-R&R: DP-R whose pool also grows by isotonic fits of the data (Huang et al. 2018).

    Each step takes in the measurement, calls `regenerate` if it is due, and then resamples. See
    `DP` and `DPR` for the other attributes.

    Attributes:
        regenerate_every: Offer the fit to the pool once in this many steps.
        regenerate_threshold: The fit joins if its mean squared distance to every curve is at least
            `regenerate_threshold · regenerate_decay**n`. In squared units of y.
        regenerate_decay: The factor by which that threshold shrinks at each step.
        pool_capacity: The most curves in the pool. None keeps them all, as published. With a limit,
            a full pool evicts the curve farthest from the means, so that late steps take no longer
            than early ones.
    """

    regenerate_every: int = checks.field(checks.integer, default=10, static=True)
    regenerate_threshold: float = checks.field(checks.non_negative, default=1.0)
    regenerate_decay: float = checks.field(checks.within, 0, 1, "(]", default=0.99)
    pool_capacity: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if self.pool_capacity is not None:
            least = max(priors.size_of(self.prior), self.num_candidates + 1)
            checks.integer("pool_capacity", self.pool_capacity, least=least)

    def _extreme_curves(self, known: Known) -> Any:
        return None

    def _limits(self, steps: int, is_small: bool = False) -> Limits:
        limits = super()._limits(steps)
        most = limits.capacity + steps // self.regenerate_every
        if self.pool_capacity is not None and self.pool_capacity < max(most, LONGEST_UNROLLED):
            return limits._replace(capacity=self.pool_capacity, is_bounded=True)
        return limits._replace(capacity=_size_class(most, is_small))

    def _regenerate(self, state: CurveState, n: Array) -> CurveState:
        settings = self.regenerate_threshold, self.regenerate_decay, n, self.weighted_distance
        known, belief = state.known, state.belief

        def grow(pool: AnyPool) -> AnyPool:
            shape: Any = {"shaped": known.shaped, "positions": known.positions}
            pool = regenerate(pool, belief, known.increasing, *settings, **shape)
            return pool.rescored(self._judge(known, belief))

        due = jnp.asarray(n % self.regenerate_every == 0)
        return dataclasses.replace(state, pool=when(due, grow, state.pool))


def _size_class(capacity: int, is_small: bool) -> int:
    """Room for at least this many curves. Spare room costs little if the curves are small."""
    if capacity <= LEAST_CAPACITY:
        return LEAST_CAPACITY
    power = 2 ** (capacity - 1).bit_length()
    if is_small:
        return max(power, PAGE_WIDTH)
    return power if capacity > power * 3 // 4 else power * 3 // 4
