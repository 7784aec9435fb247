"""The pool of curves from which the candidates are drawn."""

import dataclasses
from typing import Any, NamedTuple, Protocol, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdpr._numbers import checks
from jaxdpr._xla.reductions import add_up, parts_of_squares, weighted_squares
from jaxdpr._xla.selection import last_argmax, next_slots
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._noise.outcomes import Outcome


class Scores(NamedTuple):
    """Each curve's squared distance to ȳ, and its log likelihood."""

    distance: Float[Array, " n"]
    loglik: Float[Array, " n"]


def squared_distance(
    curves: Float[Array, "level curve"], target: Float[Array, " level"], weight: Any
) -> Any:
    """Σ_x weight(x) (f(x) − target(x))² for each curve f.

    If `weight` is a `Scores` of two sets of weights, both sums are taken, and returned as one.
    """
    if len(curves) != len(target):
        raise ValueError(f"the pool has {len(curves)} levels, and the belief {len(target)}")
    return weighted_squares(curves, target, weight)


class Centre(NamedTuple):
    """The means ȳ that distances are measured from, and the weight of each level in them."""

    mean: Float[Array, " level"]
    weight: Float[Array, " level"]

    @classmethod
    def of(cls, belief: Belief, by_count: bool) -> Self:
        """Weigh the levels by their counts if `by_count`, and otherwise measured ones equally."""
        return cls(belief.mean, belief.weight if by_count else belief.measured)


class Judge(NamedTuple):
    """What scores curves against the data.

    Attributes:
        centre: The means, and the weight of each in a distance.
        weight: The weight of each level in the log likelihood.
        outcome: Its own likelihood; None for normal noise, whose variance is in `weight`.
    """

    centre: Centre
    weight: Float[Array, " level"]
    outcome: Outcome | None

    @classmethod
    def of(cls, belief: Belief, sigma: Any, by_count: bool = False) -> Self:
        """`sigma` is one number, one a level, or an `Outcome`."""
        if isinstance(sigma, Outcome):
            return cls(Centre.of(belief, by_count), belief.weight, sigma)
        checks.positive("sigma", sigma, ndim=None)
        checks.one_a_place("sigma", sigma, belief.mean.shape)
        return cls(
            Centre.of(belief, by_count), belief.weight * (-0.5 / checks.real(sigma) ** 2), None
        )

    def loglik(self, curves: Float[Array, "level curve"]) -> Float[Array, " curve"]:
        if self.outcome is None:
            return squared_distance(curves, self.centre.mean, self.weight)
        each = self.outcome.log_likelihood(curves, self.centre.mean[:, None])
        return add_up(self.weight[:, None] * each)

    def parts(self, curves: Float[Array, "level curve"], since: Any = None) -> Scores:
        """Partial sums of the scores under normal noise; see `parts_of_squares`."""
        mean, weight = self.centre
        return parts_of_squares(curves, mean, Scores(weight, self.weight), since)

    def scores(self, curves: Float[Array, "level curve"], parts: Scores | None = None) -> Scores:
        mean, weight = self.centre
        if parts is not None:
            return weighted_squares(curves, mean, Scores(weight, self.weight), parts)
        if self.outcome is None:  # both are sums of the same squares
            return squared_distance(curves, mean, Scores(weight, self.weight))
        return Scores(squared_distance(curves, mean, weight), self.loglik(curves))


class AnyPool(Protocol):
    """What DP-R and DP-R&R need from a pool. `Pool` and `ArchivedPool` both provide it."""

    @property
    def front(self) -> "Pool":
        """The part of the pool that holds the candidates."""

    def follow(self, level: ArrayLike, before: Centre, after: Centre) -> Self:
        """The pool after a measurement of `level` has moved the centre."""

    def rescored(self, judge: Judge, level: ArrayLike | None = None) -> Self:
        """The pool with any scores that it keeps renewed, at one `level` or at all."""

    def gap(self, curve: Float[Array, " level"]) -> Float[Array, ""]:
        """The sum of squared differences from `curve` to the nearest curve of the pool."""

    def add(self, curve: Float[Array, " level"], wanted: Bool[Array, ""], centre: Centre) -> Self:
        """Add the curve if it is `wanted`."""

    def bring_forward(self, shortlist: int, judge: Judge) -> tuple[Self, Scores]:
        """Put the `shortlist` nearest non-candidates in the front, and score the front's curves."""

    def with_candidates(self, candidate: Bool[Array, " slot"]) -> Self:
        """The pool in which these curves of the front are the candidates."""


class Pool(eqx.Module):
    """A pool of curves, some of which are marked as the candidates. Build one with `Pool.of`.

    A full pool makes room for a new curve by evicting the non-candidate that is farthest from the
    means. If all its curves are candidates, it stays as it is.

    Attributes:
        curves: One curve in each column (a slot), oldest first.
        candidate: Whether each slot holds a candidate.
        size: The number of slots in use, which are the first ones.
        num_candidates: The number of candidates, which never changes.
    """

    curves: Float[Array, "level slot"]
    candidate: Bool[Array, " slot"]
    serial: Int[Array, " slot"]
    """Each curve's number in the order of arrival."""
    size: Int[Array, ""]
    num_candidates: int = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        curves: Float[ArrayLike, "curve level"],
        num_candidates: int | None = None,
        capacity: int | None = None,
    ) -> Self:
        """A pool of `curves`, whose first `num_candidates` (by default, all) are candidates.

        `capacity` is the number of slots. By default there is no room for further curves.
        """
        checks.finite("curves", curves, ndim=2)
        curves = jnp.asarray(curves, float)
        size = len(curves)
        num_candidates = size if num_candidates is None else num_candidates
        capacity = size if capacity is None else capacity
        checks.integer("num_candidates", num_candidates, most=size)
        checks.integer("capacity", capacity, least=size)
        columns = jnp.pad(curves.T, ((0, 0), (0, capacity - size)))
        slots = jnp.arange(capacity, dtype=jnp.int32)
        return cls(columns, slots < num_candidates, slots, jnp.int32(size), num_candidates)

    @property
    def capacity(self) -> int:
        return self.candidate.shape[-1]

    @property
    def slots(self) -> Int[Array, " slot"]:
        return jnp.arange(self.capacity, dtype=jnp.int32)

    @property
    def occupied(self) -> Bool[Array, " slot"]:
        return self.slots < self.size

    @property
    def front(self) -> Self:
        return self

    def follow(self, level: ArrayLike, before: Centre, after: Centre) -> Self:
        return self

    def rescored(self, judge: Judge, level: ArrayLike | None = None) -> Self:
        return self

    def gap(self, curve: Float[Array, " level"]) -> Float[Array, ""]:
        distance = squared_distance(self.curves, curve, jnp.ones_like(curve))
        return jnp.where(self.occupied, distance, jnp.inf).min()

    def vacancy(self, distance: Float[Array, " slot"]) -> Int[Array, ""]:
        """The slot to fill: the first empty one, or else that of the farthest non-candidate."""
        farthest = last_argmax(distance, ~self.candidate)
        return jnp.where(self.size < self.capacity, self.size, farthest)

    def insert(self, curve: Float[Array, " level"], serial: Array, vacancy: Array) -> Self:
        """Remove slot `vacancy` and append the curve. A vacancy past the end changes nothing."""
        size = jnp.minimum(self.size + (vacancy < self.capacity).astype(jnp.int32), self.capacity)

        def close_up(columns: Array, newest: ArrayLike) -> Array:
            slots = jnp.broadcast_to(self.slots, columns.shape)
            moved = jnp.where(slots == size - 1, newest, next_slots(columns))
            return jnp.where((vacancy <= slots) & (slots < size), moved, columns)

        curves, candidate = close_up(self.curves, curve[:, None]), close_up(self.candidate, False)
        serials = close_up(self.serial, serial)
        return type(self)(curves, candidate, serials, size, self.num_candidates)

    def add(self, curve: Float[Array, " level"], wanted: Bool[Array, ""], centre: Centre) -> Self:
        vacancy = self.vacancy(squared_distance(self.curves, *centre))
        serial = self.serial[self.size - 1] + 1
        return self.insert(curve, serial, jnp.where(wanted, vacancy, self.capacity))

    def bring_forward(self, shortlist: int, judge: Judge) -> tuple[Self, Scores]:
        return self, judge.scores(self.curves)

    def with_candidates(self, candidate: Bool[Array, " slot"]) -> Self:
        return dataclasses.replace(self, candidate=candidate)
