"""What an `Advisor` is asked: its settings, and its table laid out for a curve method."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxdpr import curves
from jaxdpr._numbers import checks
from jaxdpr.curves._decisions.objectives import Objective
from jaxdpr.data._answers import TooLittleData, too_little
from jaxdpr.data._learning.believing import (
    as_belief,
    as_known,
    given_ranges,
    given_sigmas,
    in_order,
    outcome_of,
)
from jaxdpr.data._learning.budget import share_budget, unit_costs
from jaxdpr.data._learning.deciding import Findings, decide
from jaxdpr.data._learning.doubts import noise_is_shown
from jaxdpr.data._learning.places import lay_out, size_class
from jaxdpr.data._learning.rows import measurements
from jaxdpr.data._reading.entries import as_name
from jaxdpr.data._reading.tables import DataTable
from jaxdpr.data._wording import at_rows, counted, option

LARGEST_WORK = 10**10  # batch × groups × levels³
MOST_PENDING = 4**7


@dataclass(frozen=True)
class Settings:
    decreasing: bool
    diminishing: bool
    budget: float | None
    unit_cost: Any
    price: float | None
    revenue: float | None
    target: float | None
    levels: Any
    least: Any
    most: Any
    sigma: Any
    y_range: Any
    pending: bool
    keep_wild: bool
    method: Any
    seed: int

    def __post_init__(self) -> None:
        for flag in ("decreasing", "diminishing", "pending", "keep_wild"):
            checks.boolean(flag, getattr(self, flag))
        checks.seed(self.seed)
        if self.method is not None:
            self._check_method()
        if len(self.goals) > 1:
            raise ValueError(f"give only one of {' and '.join(map(option, self.goals))}")
        for goal, value in self.goals.items():
            (checks.finite if goal == "target" else checks.non_negative)(option(goal), value)
        if self.unit_cost is not None and self.budget is None:
            raise ValueError(
                f"{option('unit_cost')} is for sharing {option('budget')}; give that too"
            )

    def _check_method(self) -> None:
        if isinstance(self.method, curves.InBatches):
            raise TypeError("give the method itself, and plan a batch with ask(batch=…)")
        checks.instance("method", self.method, curves.CurveMethod)
        if self.y_range is not None:
            raise ValueError("y_range is for the default method; give your method its own prior")
        if self.sigma is not None and (self.method.sigma is not None or self.method.outcome):
            raise ValueError("the method has its own sigma or outcome; give the noise only once")

    @property
    def goals(self) -> dict[str, float]:
        goals = {name: getattr(self, name) for name in ("budget", "price", "revenue", "target")}
        return {name: value for name, value in goals.items() if value is not None}

    @property
    def falls(self) -> bool:
        """Whether y falls as x grows, as demand does with its price."""
        return bool(self.decreasing) or self.revenue is not None


class Question:
    """A table and settings, as the places, belief and objective that a curve method takes."""

    def __init__(self, table: DataTable, settings: Settings) -> None:
        self.table, self.names, self.settings = table, table.names, settings
        self.grouped = "group" in table.names
        self.measured = self._measurements()
        self.groups = self.measured.tally.groups
        if not self.groups:
            raise ValueError(
                f"there is no group yet: add a measurement, or name groups in {option('levels')}"
            )
        self.sigmas = given_sigmas(settings.sigma, self.groups)
        self.ranges = given_ranges(settings.y_range, self.groups)
        self.unit_costs = unit_costs(settings.unit_cost, self.groups)
        # A method of the user's own may have a prior for just the measured levels.
        fills = settings.goals and settings.method is None
        tops = (np.inf if settings.budget is None else settings.budget) / self.unit_costs
        limits = settings.levels, settings.least, settings.most
        self.places = lay_out(self.measured.tally, *limits, tops if fills else None)

    def _measurements(self) -> Any:
        """A group with no complete row is kept, so that it cannot drop out unnoticed."""
        columns, settings, named = self.table.columns, self.settings, set()
        if self.grouped:  # a row with neither x nor y is a footnote, and names no group
            named = set(columns["group"][np.isnan(columns["x"]) != np.isnan(columns["y"])])
        if isinstance(settings.levels, Mapping):
            named |= set(map(as_name, settings.levels))
        method = settings.method or curves.Smooth()
        once = method.needs_only_belief and settings.sigma is None and method.outcome is None
        once &= method.sigma is None or isinstance(method.sigma, str)
        keep_wild = settings.keep_wild or method.outcome is not None  # which checks each row itself
        table = dataclasses.replace(self.table, excused=self._under_way)
        return measurements(
            table, not settings.falls, keep_wild, once, named - {""}, settings.levels is None
        )

    @functools.cached_property
    def _under_way(self) -> np.ndarray:
        return self.table.awaiting & self.settings.pending

    @property
    def notes(self) -> tuple[str, ...]:
        rows = self.table.rows[self._under_way]
        count = counted(len(rows), "row")
        note = f"Counted {count} with no {self.names['y']} as under way ({at_rows(rows)})."
        return self.measured.notes + (note,) * bool(len(rows))

    @functools.cached_property
    def started(self) -> np.ndarray:
        """The places of the measurements that are under way."""
        columns, waiting = self.table.columns, self._under_way
        if waiting.sum() > MOST_PENDING:
            raise ValueError(f"{waiting.sum():,} rows are under way; the limit is {MOST_PENDING:,}")
        number = {name.casefold(): index for index, name in enumerate(self.groups)}
        names = columns["group"][waiting] if self.grouped else self.groups * waiting.sum()
        group = np.array([number[name.casefold()] for name in names], int)
        return self.places.nearest(group, columns["x"][waiting])

    def find(self, batch: int) -> Findings:
        """Run the method on the table. Every array that comes back has a row for each group."""
        settings, places, method = self.settings, self.places, self._method()
        groups, levels = places.level.shape
        if batch > (most := max(1, LARGEST_WORK // (groups * levels**3))):
            raise ValueError(
                f"{option('batch')} must be at most {most:,} with this many groups and levels"
            )
        if method.outcome is not None:
            rows, name, single = (
                self.measured.rows,
                self.names["y"],
                (self.measured.weight == 1).all(),
            )
            method.outcome.check(lambda i: f"{name} in row {rows[i]}", self.measured.y, single)
        history = None if method.needs_only_belief else in_order(self.measured, places)
        told: dict[str, Any] = {
            "objective": self._objective(),
            "outcome": outcome_of(self.names, settings.sigma),
        }
        told |= {"shaped": curves.Diminishing() if settings.diminishing else curves.Monotone()}
        steps = len(history.y) if history else 0
        known = as_known(places, self.grouped, not settings.falls, self.sigmas, steps=steps, **told)
        if settings.method is not None:
            method.check(dataclasses.replace(known, outcome=method.outcome or known.outcome))
        started = np.full(size_class(max(len(self.started), 256)), -1, np.int32)
        started[: len(self.started)] = self.started
        belief = as_belief(places, self.grouped)
        found = decide(method, known, belief, history, started, settings.seed, batch)
        if not self.grouped:
            own = jax.tree.map(lambda x: x[None], (found.curves, found.chosen, found.values))
            found = found._replace(curves=own[0], chosen=own[1], values=own[2])
        if not noise_is_shown(found.curves).all():
            raise TooLittleData(too_little())
        if not np.isfinite([found.curves.estimate, found.values]).all():
            raise ValueError(
                f"{option('sigma')}, the weights and the range of y are too far apart for float64"
            )
        return found

    def _method(self) -> curves.CurveMethod:
        if self.settings.method is not None:
            return self.settings.method
        places, ranges = self.places, self.ranges
        if np.isnan(ranges).all() and (places.rows > 0).sum(1).max() < min(
            2, places.level.shape[1]
        ):
            raise TooLittleData(
                f"too little data to tell how far y moves: give {option('y_range')}, or measure a "
                "curve at two levels"
            )
        method = curves.recommended(y_range=ranges if self.grouped else ranges[0])
        if places.added.any():  # no level between the measured ones is owed a share of the rows
            policy: Any = method.policy
            return dataclasses.replace(method, policy=dataclasses.replace(policy, exploration=0.0))
        return method

    def _objective(self) -> Objective:
        settings, places = self.settings, self.places
        if settings.budget is not None:
            return share_budget(places, settings.budget, self.unit_costs)
        level, allowed = (x if self.grouped else x[0] for x in (places.level, places.allowed))
        if settings.price is not None:
            return curves.Among(curves.Price(settings.price, level - level[..., :1]), allowed)
        if settings.revenue is not None:
            return curves.Among(curves.Revenue(level, settings.revenue), allowed)
        if settings.target is not None:
            return curves.Among(curves.Target(settings.target), allowed)
        return curves.Entropy()
