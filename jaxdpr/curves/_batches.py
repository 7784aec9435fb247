"""Choosing several measurements before any of their results is in."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._decisions.objectives import Curves
from jaxdpr.curves._known import Known
from jaxdpr.curves._methods import CurveMethod, CurveState
from jaxdpr.curves._policies.policy import Knowledge
from jaxdpr.curves._posterior import Posterior


def plan(
    method: CurveMethod,
    key: PRNGKeyArray,
    state: CurveState,
    n: Array,
    size: int,
    note: Callable[[Knowledge, Array], Any] = lambda knowledge, place: None,
    started: Int[Array, " pending"] | None = None,
) -> tuple[Int[Array, " size"], Any]:
    """The places of measurement n and of those after it, with `note(knowledge, place)` for each.

    Each is chosen as if the earlier ones had been made, and had given just what was expected. The
    same goes for those that were `started` before, whose places are padded with −1.
    """
    now = method.knowledge(state)
    known = now.known

    def choose(carry: tuple[Belief, Posterior], index: Array) -> tuple[Any, Any]:
        belief, posterior = carry
        knowledge = Knowledge(known, belief, now.estimate, lambda: posterior)
        own_key = lax.select(index == 0, key, jax.random.fold_in(key, index))
        place = jnp.asarray(method.policy.choose(own_key, knowledge, n + index), jnp.int32)
        return awaiting(carry, place), (place, note(knowledge, place))

    def awaiting(carry: tuple[Belief, Posterior], place: Array) -> tuple[Belief, Posterior]:
        belief, posterior = carry
        here = (jnp.arange(known.places, dtype=jnp.int32) == place).reshape(known.shape)
        belief = dataclasses.replace(belief, count=belief.count + here.astype(jnp.int32))
        sigma = jnp.broadcast_to(known.sigma, known.shape).ravel()[place]
        return belief, posterior.awaiting(place, sigma)

    carry = now.belief, now.posterior
    if started is not None:
        count = jnp.sum(started >= 0, dtype=jnp.int32)
        carry = lax.fori_loop(jnp.int32(0), count, lambda i, c: awaiting(c, started[i]), carry)
        n += count
    return lax.scan(choose, carry, jnp.arange(size, dtype=jnp.int32))[1]


class Planned(NamedTuple):
    """A curve method's `own` state, and the places of the batch that is under way."""

    own: CurveState
    places: Int[Array, " size"]

    @property
    def belief(self) -> Belief:
        return self.own.belief


class InBatches(Method):
    """A curve method that chooses `size` measurements at a time, as `suggest --batch` does.

    Attributes:
        method: Any curve method. Its estimate and its `interval` are this one's.
        size: The number of measurements in a batch.
    """

    method: CurveMethod
    size: int = checks.field(checks.integer, static=True)

    def __check_init__(self) -> None:
        checks.instance("method", self.method, CurveMethod)

    def check(self, known: Known) -> None:
        self.method.check(known)

    def _resolves(self, error: Any, spacing: float) -> bool:
        return self.method._resolves(error, spacing)

    def _for_sharing(self, known: Known, is_watched: bool) -> Method:
        if type(self) is not InBatches:
            return self
        shared: Any = self.method._for_sharing(known, is_watched=True)
        return dataclasses.replace(self, method=shared)

    def init(self, key: PRNGKeyArray, known: Known) -> Planned:
        own = self.method.init(key, known)
        return Planned(own, self._plan(key, own, jnp.int32(0)))

    def _plan(self, key: PRNGKeyArray, own: CurveState, done: Array) -> Int[Array, " size"]:
        return plan(self.method, jax.random.fold_in(key, 2**31), own, done + 1, self.size)[0]

    def ask(self, key: PRNGKeyArray, state: Planned, n: Array) -> Array:
        return state.places[(n - 1) % self.size]

    def tell(self, key: PRNGKeyArray, state: Planned, action: Array, y: Array, n: Array) -> Planned:
        own = self.method.tell(key, state.own, action, y, n)
        due = n % self.size == 0
        return Planned(own, lax.cond(due, lambda: self._plan(key, own, n), lambda: state.places))

    def estimate(self, state: Planned) -> Curves:
        return self.method.estimate(state.own)

    def interval(self, state: Planned, level: float = 0.95) -> tuple[Curves, Curves]:
        return self.method.interval(state.own, level)

    def diagnostics(self, state: Planned) -> dict[str, Array]:
        return self.method.diagnostics(state.own)
