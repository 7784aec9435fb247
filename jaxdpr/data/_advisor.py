"""`Advisor`, which is behind `jaxdpr suggest`: what to measure next, and what to deploy now."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from jaxdpr import curves
from jaxdpr._numbers import checks
from jaxdpr.curves._decisions.allocation import BudgetInGap
from jaxdpr.curves._decisions.objectives import Objective
from jaxdpr.data._answers import (
    TOO_LITTLE,
)
from jaxdpr.data._fit import Fit, fit_table
from jaxdpr.data._learning.believing import (
    as_belief,
    as_known,
    given_ranges,
    given_sigmas,
    in_order,
    unless_estimated,
)
from jaxdpr.data._learning.deciding import Findings, decide
from jaxdpr.data._learning.doubts import noise_is_shown
from jaxdpr.data._learning.places import Places, lay_out, levels_between, share_budget
from jaxdpr.data._learning.tally import Tally, tally_rows
from jaxdpr.data._reading.entries import as_name
from jaxdpr.data._reading.tables import DataTable, read_table
from jaxdpr.data._suggestion import Settings, Suggestion, explain

if TYPE_CHECKING:
    import pandas as pd

LARGEST_BATCH = 1_000
LARGEST_WORK = 10**10  # batch × groups × levels³


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Advisor:
    """Advises what to measure next and what to deploy, given measurements and a goal.

    Call `ask` for advice, and `tell` to add measurements. An advisor never changes: `tell` returns
    a new one.

    A falling y is a cost to minimise, and a rising one a benefit to maximise. With no budget,
    price or target, the goal is to learn the curves. Each of `levels`, `least`, `most`, `sigma`
    and `y_range` is one value for all groups, or a mapping from group to value.

    Args:
        data: A path, a DataFrame, a dict of columns, or None to start with no measurement.
        x, y, weight, group: The names of columns. A row of weight w has variance σ²/w.
        decreasing: Whether y falls as x grows.
        budget: The sum of x to share out among the groups.
        price: What one unit of x costs, in the units of y.
        target: Choose the least x at which y reaches this.
        levels: Values of x to consider besides those measured. A mapping may name new groups.
        least, most: Limits on the x that is measured or deployed.
        sigma: The noise σ; estimated by default.
        y_range: A hint at the (low, high) that a curve spans, until the data show it.
        method: Any curve method; `jaxdpr.curves.recommended()` by default.
        seed: For a method that draws at random. It chooses as path 0 of a study with this seed.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """

    _table: DataTable
    _settings: Settings

    def __init__(
        self,
        data: Any = None,
        *,
        x: Any,
        y: Any,
        weight: Any = None,
        group: Any = None,
        decreasing: bool = False,
        budget: float | None = None,
        price: float | None = None,
        target: float | None = None,
        levels: Any = None,
        least: Any = None,
        most: Any = None,
        sigma: Any = None,
        y_range: Any = None,
        method: curves.CurveMethod | None = None,
        seed: int = 0,
        **reading: str | None,
    ) -> None:
        if budget is not None and group is None:
            raise ValueError(
                "--budget is shared among groups: give --group, or --price or --target"
            )
        sigma = unless_estimated(sigma)
        given = decreasing, budget, price, target, levels, least, most, sigma, y_range
        object.__setattr__(self, "_settings", Settings(*copy.deepcopy(given), method, seed))
        data = {name: [] for name in (x, y, weight, group)} if data is None else data
        table = read_table(data, x=x, y=y, weight=weight, group=group, **reading)
        object.__setattr__(self, "_table", table)

    def __repr__(self) -> str:
        return f"<Advisor of {self._table.complete.sum():,} rows: {dict(self._table.names)}>"

    @property
    def data(self) -> "pd.DataFrame":
        """A copy of the complete rows. With the same options, it gives the same advisor."""
        import pandas as pd

        return pd.DataFrame(self._table.without_gaps()).rename(columns=self._table.names)

    def tell(self, x: Any, y: Any, *, group: Any = None, weight: Any = None) -> Self:
        """Return a new advisor with this measurement, or these arrays of measurements, added."""
        given = {"x": x, "y": y, "weight": weight, "group": group}
        for role, value in given.items():
            if (value is None) == (role in self._table.names):
                raise ValueError(
                    f"this advisor {'needs a' if value is None else 'takes no'} {role}"
                )
        roles = list(self._table.names)
        values = np.broadcast_arrays(*(np.array(given[role], object, ndmin=1) for role in roles))
        new = read_table(dict(zip(roles, values, strict=True)), **{role: role for role in roles})
        if not new.complete.all():
            raise ValueError(f"measurement {new.complete.argmin()} has an empty value")
        columns = {
            role: np.concatenate([self._table.columns[role], new.columns[role]]) for role in roles
        }
        added = [f"{count + 1} (told)" for count in range(len(self._table.rows), len(columns["y"]))]
        rows = np.concatenate([self._table.rows.astype(object), added])
        told = copy.copy(self)
        object.__setattr__(
            told, "_table", dataclasses.replace(self._table, columns=columns, rows=rows)
        )
        return told

    def fit(self, confidence: float = 0.95) -> Fit:
        """Run `jaxdpr.data.fit` on this advisor's measurements."""
        return fit_table(self._table, self._settings.decreasing, self._settings.sigma, confidence)

    def ask(self, batch: int | None = None) -> Suggestion:
        """Suggest the best next measurement, its runners-up, and the levels to deploy.

        With `batch`, plan that many measurements, each allowing for those planned before it.
        """
        if batch is not None:
            checks.integer("--batch", batch, most=LARGEST_BATCH)
        table, settings = self._table, self._settings
        tally = _tally(table, settings)
        places, objective, filled = _choices(tally, settings, "group" in table.names)
        findings = _find(table, settings, tally, places, objective, batch or 1)
        return explain(table, settings, tally, places, findings, batch, filled)


def _find(
    table: DataTable,
    settings: Settings,
    tally: Tally,
    places: Places,
    objective: Objective,
    batch: int,
) -> Findings:
    """Run the method on the table. Every array that comes back has a row for each group."""
    (groups, levels), grouped = places.level.shape, "group" in table.names
    if batch > (most := LARGEST_WORK // (groups * levels**3)):
        raise ValueError(f"--batch must be at most {most:,} with this many groups and levels")
    method, sigmas = settings.method, given_sigmas(settings.sigma, tally.groups)
    ranges = given_ranges(settings.y_range, tally.groups)
    if method is None:
        method = curves.recommended(y_range=ranges if grouped else ranges[0])
        if np.isnan(ranges).all() and (places.rows > 0).sum(1).max() < min(2, levels):
            raise ValueError(
                "too little data to tell how far y moves: give --y-range LOW HIGH, or measure a "
                "curve at two levels"
            )
    if method.outcome is not None:
        rows, name = table.rows[table.complete], table.names["y"]
        y = table.columns["y"][table.complete]
        method.outcome.check(
            lambda i: f"{name} in row {rows[i]}", y, measured="weight" not in table.names
        )
    replay = None if method.needs_only_belief else in_order(table, tally, places)
    steps = len(replay.y) if replay else 0
    known = as_known(
        places, grouped, not settings.decreasing, sigmas, objective=objective, steps=steps
    )
    if settings.method is not None:
        method.check(dataclasses.replace(known, outcome=method.outcome))
    belief = as_belief(places, grouped)
    findings = decide(method, known, belief, replay, settings.seed, batch)
    if not grouped:
        by_group = jax.tree.map(
            lambda x: x[None], (findings.curves, findings.chosen, findings.values)
        )
        findings = findings._replace(curves=by_group[0], chosen=by_group[1], values=by_group[2])
    if not noise_is_shown(findings.curves).all():
        raise ValueError(TOO_LITTLE)
    if not np.isfinite([findings.curves.estimate, findings.values]).all():
        raise ValueError("--sigma, the weights and the range of y are too far apart for float64")
    return findings


def _tally(table: DataTable, settings: Settings) -> Tally:
    """Tally the rows. A group with no complete row is kept, so it cannot drop out unnoticed."""
    columns, levels, named = table.columns, settings.levels, set()
    if "group" in columns:  # a row with neither x nor y is a footnote, and names no group
        named = set(columns["group"][np.isnan(columns["x"]) != np.isnan(columns["y"])])
    if isinstance(levels, Mapping):
        named |= set(map(as_name, levels))
    method = settings.method or curves.Smooth()
    once = method.needs_only_belief and settings.sigma is None and method.outcome is None
    once &= method.sigma is None or isinstance(method.sigma, str)
    tally = tally_rows(table.without_gaps(at_least_one=levels is None), named - {""}, once)
    if not tally.groups:
        raise ValueError("there is no group yet: add a measurement, or name groups in --levels")
    return tally


def _choices(
    tally: Tally, settings: Settings, grouped: bool
) -> tuple[Places, Objective, list[str]]:
    """Return the levels on offer, the objective, and a note if a budget needed more levels."""
    places = lay_out(tally, settings.levels, settings.least, settings.most)
    try:
        return places, _objective(places, settings, grouped), []
    except BudgetInGap:
        between = levels_between(places, settings.budget or 0)
        if between is None or settings.levels is not None:
            raise
    levels = dict(zip(tally.groups, between, strict=True))
    places = lay_out(tally, levels, settings.least, settings.most)
    note = "The measured levels cannot add up to the budget, so those between are on offer too."
    return places, _objective(places, settings, grouped), [note]


def _objective(places: Places, settings: Settings, grouped: bool) -> Objective:
    if settings.budget is not None:
        return share_budget(places, settings.budget)
    level, allowed = (x if grouped else x[0] for x in (places.level, places.allowed))
    if settings.price is not None:
        return curves.Among(curves.Price(settings.price, level - level[..., :1]), allowed)
    if settings.target is not None:
        return curves.Among(curves.Target(settings.target), allowed)
    return curves.Entropy()
