"""The pool of curves from which the candidates are drawn."""

import dataclasses
from typing import Any, NamedTuple, Protocol, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdpr._numbers import checks
from jaxdpr._xla.reductions import weighted_squares
from jaxdpr._xla.selection import last_argmax
from jaxdpr.curves._belief import Belief


class Scores(NamedTuple):
    """The two sums that resampling ranks curves by, or each level's weights in those sums."""

    distance: Float[Array, " n"]
    loglik: Float[Array, " n"]


def squared_distance(
    curves: Float[Array, "level curve"], target: Float[Array, " level"], weight: Any
) -> Any:
    """Σ_x weight(x) (f(x) − target(x))² for each curve f. `Scores` as weights give `Scores`."""
    if len(curves) != len(target):
        raise ValueError(f"the pool has {len(curves)} levels, and the belief {len(target)}")
    return weighted_squares(curves, target, weight)


class Centre(NamedTuple):
    """The means ȳ that distances are measured from, and the weight of each level in them."""

    mean: Float[Array, " level"]
    weight: Float[Array, " level"]

    @classmethod
    def of(cls, belief: Belief, by_count: bool) -> Self:
        """A level weighs its count or, without `by_count`, one if it has been measured."""
        return cls(belief.mean, belief.weight if by_count else belief.measured)


class AnyPool(Protocol):
    """What DP-R and DP-R&R ask of a pool. `Pool` reads every curve, and `ArchivedPool` a few."""

    @property
    def front(self) -> "Pool":
        """The part of the pool that holds the candidates."""

    def follow(self, level: ArrayLike, before: Centre, after: Centre) -> Self:
        """The pool after a measurement of `level` has moved the centre."""

    def gap(self, curve: Float[Array, " level"]) -> Float[Array, ""]:
        """The sum of squared differences from `curve` to the nearest curve of the pool."""

    def add(self, curve: Float[Array, " level"], wanted: Bool[Array, ""], centre: Centre) -> Self:
        """Add the curve if it is `wanted`."""

    def bring_forward(self, shortlist: int, mean: Array, weights: Scores) -> tuple[Self, Scores]:
        """Put the `shortlist` nearest non-candidates in the front, and score the front's curves."""

    def with_candidates(self, candidate: Bool[Array, " slot"]) -> Self:
        """The pool in which these curves of the front are the candidates."""


class Pool(eqx.Module):
    """Curves in columns, oldest first, of which some are marked as the candidates.

    Only the first `size` columns are in use. A pool that is full makes room for a new curve by
    evicting the one that is farthest from the means, unless all are candidates.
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
        """A pool whose first curves (all, by default) are the candidates, with room to grow."""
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

    def gap(self, curve: Float[Array, " level"]) -> Float[Array, ""]:
        distance = squared_distance(self.curves, curve, jnp.ones_like(curve))
        return jnp.where(self.occupied, distance, jnp.inf).min()

    def vacancy(self, distance: Float[Array, " slot"]) -> Int[Array, ""]:
        """The first empty slot or, in a full pool, that of the farthest curve that may leave."""
        farthest = last_argmax(distance, ~self.candidate)
        return jnp.where(self.size < self.capacity, self.size, farthest)

    def insert(self, curve: Float[Array, " level"], serial: Array, vacancy: Array) -> Self:
        """Close up the vacancy and append the curve. A vacancy past the end changes nothing."""
        size = jnp.minimum(self.size + (vacancy < self.capacity).astype(jnp.int32), self.capacity)

        def close_up(columns: Array, newest: ArrayLike) -> Array:
            slots = jnp.broadcast_to(self.slots, columns.shape)
            moved = jnp.where(slots == size - 1, newest, jnp.roll(columns, -1, axis=-1))
            return jnp.where((vacancy <= slots) & (slots < size), moved, columns)

        curves, candidate = close_up(self.curves, curve[:, None]), close_up(self.candidate, False)
        serials = close_up(self.serial, serial)
        return type(self)(curves, candidate, serials, size, self.num_candidates)

    def add(self, curve: Float[Array, " level"], wanted: Bool[Array, ""], centre: Centre) -> Self:
        vacancy = self.vacancy(squared_distance(self.curves, *centre))
        serial = self.serial[self.size - 1] + 1
        return self.insert(curve, serial, jnp.where(wanted, vacancy, self.capacity))

    def bring_forward(self, shortlist: int, mean: Array, weights: Scores) -> tuple[Self, Scores]:
        return self, squared_distance(self.curves, mean, weights)

    def with_candidates(self, candidate: Bool[Array, " slot"]) -> Self:
        return dataclasses.replace(self, candidate=candidate)
