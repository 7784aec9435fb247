"""`ArchivedPool`: a pool that keeps every curve, but reads only a few of them at most steps.

Resampling needs only the candidates and the curves nearest to ȳ. Those are copied into a small
`Pool`, called the front. For every other curve, the archive keeps a lower bound on its distance to
ȳ. As long as the bounds prove that the whole shortlist is in the front, resampling the front gives
the same result as resampling the pool. Otherwise the front is rebuilt, which happens a few times in
a thousand steps.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdpr._xla.batching import batch_max, for_those_due, when
from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.selection import k_smallest, marked_slots
from jaxdpr.curves._dprr.pool import Centre, Judge, Pool, Scores, squared_distance

PAGE_WIDTH, LONG_CURVE_PAGE_WIDTH = 256, 64
LONG_CURVE = 64  # levels
MOST_PAGES = 6  # each page adds code to compile, so a larger pool gets wider pages

Carry = TypeVar("Carry")


class ArchivedPool(eqx.Module):
    """Every curve of the pool, oldest first, with the candidates and nearest curves in `front`.

    Each curve is a column. The columns are cut into pages, and pages that no path has started to
    fill are skipped.
    """

    pages: list[Float[Array, "level column"]]
    size: Int[Array, ""]
    front: Pool
    """The serial number of a curve in the front is its column, counted across the pages."""
    bounds: list[Float[Array, " column"]]
    """Lower bounds on the distance to ȳ. Infinite for curves in the front, and empty columns."""
    least_bound: Float[Array, ""]
    parts: Scores | None = None
    """Partial sums of the front's scores, which save most of the work on a long curve."""

    @classmethod
    def of(
        cls, curves: Float[Array, "curve level"], num_candidates: int, capacity: int, front: int
    ) -> Self:
        """The pool before any measurement. All distances tie, so the oldest form the front."""
        growth = capacity - len(curves)
        width = PAGE_WIDTH if curves.shape[1] < LONG_CURVE else LONG_CURVE_PAGE_WIDTH
        pages = min(max(1, round(growth / width)), MOST_PAGES)
        whole = Pool.of(curves, num_candidates, 8 * pages * math.ceil(capacity / (8 * pages)))
        bound = jnp.where(whole.occupied & (whole.slots >= front), 0, jnp.inf).astype(curves.dtype)
        first = Pool.of(curves[:front], num_candidates, front)
        return cls(
            jnp.split(whole.curves, pages, axis=1),
            whole.size,
            first,
            jnp.split(bound, pages),
            bound.min(),
        )

    @property
    def curves(self) -> Float[Array, "level column"]:
        return jnp.concatenate(self.pages, axis=-1)

    @property
    def _width(self) -> int:
        return self.bounds[0].shape[-1]

    def _if_in_use(self, page: int, update: Callable[[int, Carry], Carry], carry: Carry) -> Carry:
        if page == 0:
            return update(page, carry)
        return when(batch_max(self.size) > page * self._width, partial(update, page), carry)

    def _put(self, pages: list[Array], column: Array, value: Array) -> list[Array]:
        """Write `value` into a column. A negative `column` writes nothing."""
        page, offset = jnp.divmod(column, self._width)
        return [
            each.at[..., jnp.where(page == i, offset, self._width)].set(value, mode="drop")
            for i, each in enumerate(pages)
        ]

    def gap(self, curve: Float[Array, " level"]) -> Float[Array, ""]:
        def narrow(page: int, least: Array) -> Array:
            occupied = page * self._width + jnp.arange(self._width, dtype=jnp.int32) < self.size
            gaps = squared_distance(self.pages[page], curve, jnp.ones_like(curve))
            return jnp.minimum(least, jnp.where(occupied, gaps, jnp.inf).min())

        least = jnp.full_like(self.least_bound, jnp.inf)
        for page in range(len(self.pages)):
            least = self._if_in_use(page, narrow, least)
        return least

    def add(self, curve: Float[Array, " level"], wanted: Bool[Array, ""], centre: Centre) -> Self:
        """Add the curve to the archive and the front. A full front drops its farthest curve."""
        distance = squared_distance(self.front.curves, *centre)
        vacancy = jnp.where(wanted, self.front.vacancy(distance), self.front.capacity)
        leaving = jnp.where(vacancy < self.front.size, self.front.serial[vacancy], -1)
        bound = jnp.where(leaving < 0, jnp.inf, _round_down(distance[vacancy], len(curve)))
        return type(self)(
            self._put(self.pages, jnp.where(wanted, self.size, -1), curve),
            self.size + wanted.astype(jnp.int32),
            self.front.insert(curve, self.size, vacancy),
            self._put(self.bounds, leaving, bound),
            jnp.minimum(self.least_bound, bound),
            self.parts,
        )

    def follow(self, level: ArrayLike, before: Centre, after: Centre) -> Self:
        """Update each bound by replacing the measured level's term of the squared distance."""
        centres = _at_level(level, before, after)

        def move(page: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            bound, least = carry
            row = self.pages[page][level]
            old, new = (weight * (row - mean) ** 2 for mean, weight in centres)
            bound = _round_down(bound + new) - old
            return bound, jnp.minimum(least, bound.min())

        bounds, least = list(self.bounds), jnp.full_like(self.least_bound, jnp.inf)
        for page, bound in enumerate(self.bounds):
            bounds[page], least = self._if_in_use(page, move, (bound, least))
        return dataclasses.replace(self, bounds=bounds, least_bound=least)

    def keeping_scores(self, judge: Judge) -> Self:
        """For noise that stays as it is. The owner must call `rescored` after each change."""
        is_long = len(self.front.curves) >= LONG_CURVE
        return dataclasses.replace(self, parts=judge.parts(self.front.curves)) if is_long else self

    def rescored(self, judge: Judge, level: ArrayLike | None = None) -> Self:
        if self.parts is None:
            return self
        since = None if level is None else (self.parts, level)
        return dataclasses.replace(self, parts=judge.parts(self.front.curves, since))

    def bring_forward(self, shortlist: int, judge: Judge) -> tuple[Self, Scores]:
        """Score the front, after rebuilding it if the bounds cannot prove it has the shortlist."""
        front, nearest_behind = self.front, self.least_bound
        scores = judge.scores(front.curves, self.parts)
        certain = (front.occupied & ~front.candidate & (scores.distance < nearest_behind)).sum()
        # A rebuild cannot help a path that has turned NaN.
        stale = (certain < shortlist) & jnp.isfinite(nearest_behind)
        view: Any
        view, archive = (
            (front, self.bounds, nearest_behind, self.parts, scores),
            (self.pages, self.size),
        )
        rebuild = partial(_rebuild, pages=self.pages, size=self.size, judge=judge)
        *view, scores = for_those_due(stale, rebuild, view)
        return type(self)(*archive, *view), scores

    def with_candidates(self, candidate: Bool[Array, " slot"]) -> Self:
        return dataclasses.replace(self, front=self.front.with_candidates(candidate))


@computed_once
def _at_level(level: ArrayLike, *centres: Centre) -> tuple[Centre, ...]:
    return jax.tree.map(lambda x: x[level], centres)


View = tuple[Pool, list[Array], Array, Scores | None, Scores]


def _rebuild(view: View, pages: list[Array], size: Array, judge: Judge) -> View:
    """A front of the candidates and the nearest other curves, and fresh bounds for the rest."""
    front, _, _, parts, _ = view
    curves = jnp.concatenate(pages, axis=1)
    occupied = jnp.arange(curves.shape[1], dtype=jnp.int32) < size
    candidate = jnp.zeros_like(occupied).at[front.serial].set(front.candidate)
    scores = judge.scores(curves)
    distance = jnp.where(occupied, scores.distance, jnp.inf)
    nearest = k_smallest(jnp.where(candidate, -jnp.inf, distance), front.capacity, occupied)
    column = marked_slots(nearest, front.capacity)
    front = Pool(curves[:, column], candidate[column], column, front.size, front.num_candidates)
    bound = _round_down(distance, len(curves)).at[column].set(jnp.inf)
    scores = Scores(distance[column], scores.loglik[column])
    return (
        front,
        jnp.split(bound, len(pages)),
        bound.min(),
        parts and judge.parts(front.curves),
        scores,
    )


def _round_down(total: Array, terms: int = 1) -> Array:
    """Shrink a sum by more than its rounding error, so that it remains a lower bound."""
    return total * (1 - (2 * terms + 2) * float(jnp.finfo(total.dtype).eps))
