"""`Advisor`, which is behind `jaxdpr suggest`: what to measure next, and what to deploy now."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import numpy as np

from jaxdpr import curves
from jaxdpr._numbers import checks
from jaxdpr.curves._decisions.allocation import BudgetInGap
from jaxdpr.curves._decisions.objectives import Objective
from jaxdpr.data._answers import (
    TOO_LITTLE,
    Answer,
    Curve,
    against_direction,
    as_curves,
    by_group,
    copied,
    describe_noise,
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
from jaxdpr.data._learning.deciding import Findings, Fitted, decide
from jaxdpr.data._learning.doubts import CLEAR_TREND, noise_is_shown, trend
from jaxdpr.data._learning.places import Places, lay_out, levels_between, share_budget
from jaxdpr.data._learning.tally import Tally, lookalikes, tally_rows
from jaxdpr.data._reading.entries import as_name
from jaxdpr.data._reading.tables import DataTable, read_table
from jaxdpr.data._wording import plain, rounded, some

if TYPE_CHECKING:
    import pandas as pd

RUNNERS_UP = 4
LARGEST_BATCH = 1_000
NEGLIGIBLE = 1e-12  # a gain, as a share of the standard error of the total
LARGEST_WORK = 10**10  # batch × groups × levels³
CERTAIN_TREND = 3.5  # standard errors, over all groups

Groups = tuple[str, ...]


class Measurement(NamedTuple):
    """A suggested measurement. `value` is its expected gain in units of y (with no goal, nats)."""

    group: str
    level: float
    value: float


@dataclass(frozen=True)
class Suggestion(Answer):
    """What to measure next and, separately, what to deploy now.

    Attributes:
        measure_next: The best measurement and its runners-up, or else a batch to make in full.
        allocation: The level to deploy in each group; empty without a budget, price or target.
        expected_cost: The expected sum of y at those levels, after any price is paid.
        standard_error: The standard error of `expected_cost`.
        curves: The estimated curve of each group, with 95% intervals.
    """

    measure_next: tuple[Measurement, ...]
    allocation: dict[str, float]
    expected_cost: float | None
    standard_error: float | None
    curves: dict[str, Curve]


@dataclass(frozen=True)
class Settings:
    decreasing: bool
    budget: float | None
    price: float | None
    target: float | None
    levels: Any
    least: Any
    most: Any
    sigma: Any
    y_range: Any
    method: Any
    seed: int

    def __post_init__(self) -> None:
        checks.boolean("decreasing", self.decreasing)
        checks.seed(self.seed)
        if self.method is not None:
            if isinstance(self.method, curves.InBatches):
                raise TypeError("give the method itself, and plan a batch with ask(batch=…)")
            checks.instance("method", self.method, curves.CurveMethod)
            if self.y_range is not None:
                raise ValueError(
                    "y_range is for the default method; give your method its own prior"
                )
            if self.sigma is not None and (self.method.sigma is not None or self.method.outcome):
                raise ValueError(
                    "the method has its own sigma or outcome; give the noise only once"
                )
        goals = {"--budget": self.budget, "--price": self.price, "--target": self.target}
        goals = {option: value for option, value in goals.items() if value is not None}
        if len(goals) > 1:
            raise ValueError(f"give only one of {' and '.join(goals)}")
        for option, value in goals.items():
            (checks.finite if option == "--target" else checks.non_negative)(option, value)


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
        sigmas = given_sigmas(settings.sigma, tally.groups)
        ranges = given_ranges(settings.y_range, tally.groups)
        findings = _find(table, settings, tally, places, objective, sigmas, ranges, batch or 1)
        answers = as_curves(tally.groups, places, findings.curves)

        notes = [*table.notes, *lookalikes(table.columns), *copied(tally), *filled]
        notes += _check_direction(table, tally.groups, places, findings.curves, settings.decreasing)
        notes += _remarks(findings, places, settings, tally.groups, batch)
        assumed = (
            *describe_noise(answers, findings.curves, sigmas),
            _describe_prior(table.names, settings, ranges, tally.groups),
            _describe_levels(places, tally.groups),
        )
        return Suggestion(
            table.names,
            assumed,
            tuple(notes),
            _measure_next(findings, places, tally.groups, batch),
            *_deployment(findings, places, tally.groups, settings),
            answers,
        )


def _find(
    table: DataTable,
    settings: Settings,
    tally: Tally,
    places: Places,
    objective: Objective,
    sigmas: np.ndarray,
    ranges: np.ndarray,
    batch: int,
) -> Findings:
    """Run the method on the table. Every array that comes back has a row for each group."""
    (groups, levels), grouped = places.level.shape, "group" in table.names
    if batch > (most := LARGEST_WORK // (groups * levels**3)):
        raise ValueError(f"--batch must be at most {most:,} with this many groups and levels")
    method = settings.method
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


def _check_direction(
    table: DataTable, names: Groups, places: Places, fitted: Fitted, decreasing: bool
) -> list[str]:
    """Note a trend against the stated direction. Refuse a certain one: it reverses the goal."""
    against = trend(places, fitted) * (1 if decreasing else -1)
    groups, clear = np.array(names), against > CLEAR_TREND
    if against.sum() > CERTAIN_TREND * np.sqrt(len(against)) and np.median(against) > 0:
        raise ValueError(f"the {against_direction(table.names, groups[against > 0], decreasing)}")
    return [f"The {against_direction(table.names, groups[clear], decreasing)}."] * int(clear.any())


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


def _describe_prior(
    names: Mapping[str, str], settings: Settings, ranges: np.ndarray, groups: Groups
) -> str:
    direction = f"{names['y']} {'falls' if settings.decreasing else 'rises'} with {names['x']}"
    if settings.method is not None:
        return f"Prior: {direction}, and is learnt by {type(settings.method).__name__}."
    if np.isnan(ranges).all():
        return f"Prior (--y-range): {direction}, over a range that the data show."
    spans = [
        f"about {rounded(a, b - a)} to {rounded(b, b - a)}" if a < b else "what the data show"
        for a, b in ranges
    ]
    return f"Prior (--y-range): {direction}, and spans {by_group(spans, groups)}."


def _describe_levels(places: Places, groups: Groups) -> str:
    offered = [row[own] for row, own in zip(places.level, places.allowed, strict=True)]
    spans = [
        f"{len(row)} from {plain(row[0])} to {plain(row[-1])}"
        if len(row) > 1
        else f"only {plain(row[0])}"
        for row in offered
    ]
    return f"Levels (--levels, --least, --most): {by_group(spans, groups)}."


def _measure_next(
    findings: Findings, places: Places, groups: Groups, batch: int | None
) -> tuple[Measurement, ...]:
    picks, values = findings.batch.tolist(), findings.batch_values.tolist()
    if batch is None:
        offered = np.flatnonzero(places.allowed)
        ranked = offered[np.lexsort((places.rows.flat[offered], -findings.values.flat[offered]))]
        picks += ranked[ranked != picks[0]][:RUNNERS_UP].tolist()
        values = findings.values.flat[picks].tolist()
    levels = places.level.shape[1]
    return tuple(
        Measurement(groups[pick // levels], plain(places.level.flat[pick]), value)
        for pick, value in zip(picks, values, strict=True)
    )


def _deployment(
    findings: Findings, places: Places, groups: Groups, settings: Settings
) -> tuple[dict[str, float], float | None, float | None]:
    if findings.chosen is None:
        return {}, None, None
    chosen = np.arange(len(groups)), findings.chosen
    levels = places.level[chosen]
    outlay = (settings.price or 0) * levels.sum() * (1 if settings.decreasing else -1)
    total, error = findings.curves.estimate[chosen].sum() + outlay, findings.total_error
    return dict(zip(groups, map(plain, levels), strict=True)), float(total), float(error)


def _remarks(
    findings: Findings, places: Places, settings: Settings, groups: Groups, batch: int | None
) -> list[str]:
    def where(concerned: Any) -> str:
        return f" in {some(np.array(groups)[concerned])}" if len(groups) > 1 else ""

    remarks = []
    if (unmeasured := ~places.rows.any(1)).any():
        remarks.append(f"Nothing has been measured{where(unmeasured)}, so its curve is a guess.")
    values = findings.values[places.allowed]
    if batch is None and settings.method is None and findings.batch_values[0] < values.max():
        remarks.append("The first suggestion leads because it has been measured so seldom.")
    if findings.chosen is None:
        return [*remarks, "There is nothing to deploy without --budget, --price or --target."]
    if batch is None and values.max() <= NEGLIGIBLE * findings.total_error:
        remarks.append("A few more measurements would not change the decision.")
    if settings.target is not None:
        beyond = findings.curves.estimate[np.arange(len(groups)), findings.chosen] - settings.target
        if (short := (beyond > 0 if settings.decreasing else beyond < 0)).any():
            remarks.append(f"No level on offer is expected to reach the target{where(short)}.")
    elif (at_top := findings.chosen == places.present.sum(1) - 1).any():
        remarks.append(f"The highest level on offer is chosen{where(at_top)}; --levels adds more.")
    return remarks
