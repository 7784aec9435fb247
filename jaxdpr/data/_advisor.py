"""`Advisor`, which is behind `jaxdpr suggest`: what to measure next, and what to deploy now."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from jaxdpr import curves
from jaxdpr._numbers import checks
from jaxdpr.curves._decisions.allocation import BudgetInGap
from jaxdpr.curves._decisions.objectives import Objective
from jaxdpr.data._answers import Answer, Curve, against_direction, by_group, describe_noise
from jaxdpr.data._fit import Fit, fit_table
from jaxdpr.data._learning.deciding import Among, Findings, decide
from jaxdpr.data._learning.noise import CLEAR_TREND, TOO_LITTLE, Noise, estimate_noise, trend
from jaxdpr.data._learning.places import Places, lay_out, levels_between, share_budget
from jaxdpr.data._learning.prior import check_range, expected_range
from jaxdpr.data._learning.tally import Tally, for_each_group, lookalikes, tally_rows
from jaxdpr.data._reading.entries import as_name
from jaxdpr.data._reading.tables import DataTable, read_table
from jaxdpr.data._wording import plain, rounded, some

if TYPE_CHECKING:
    import pandas as pd

RUNNERS_UP = 4
LARGEST_BATCH = 1_000
EXACT_NOISE = 1e-6  # of the spread of the means, for data that show no noise at all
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

    def __post_init__(self) -> None:
        checks.boolean("decreasing", self.decreasing)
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
        y_range: The (low, high) that a curve is expected to span; by default, from the data.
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
        **reading: str | None,
    ) -> None:
        if budget is not None and group is None:
            raise ValueError(
                "--budget is shared among groups: give --group, or --price or --target"
            )
        given = decreasing, budget, price, target, levels, least, most, sigma, y_range
        object.__setattr__(self, "_settings", Settings(*copy.deepcopy(given)))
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
        told = copy.copy(self)
        object.__setattr__(told, "_table", dataclasses.replace(self._table, columns=columns))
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
        tally = _tally(table, settings.levels)
        places, objective, filled = _choices(tally, settings)
        noise = estimate_noise(tally, settings.sigma, share=True)
        sigma = _usable(noise, tally)
        notes = [*table.notes, *lookalikes(table.columns), *filled]
        notes += _check_direction(table, tally, noise, settings.decreasing)
        ranges = _ranges(places, sigma, settings, tally.groups)
        widening, increasing = noise.quantile(0.025) / ndtri(0.975), not settings.decreasing
        findings = decide(places, sigma, widening, ranges, objective, increasing, batch or 1)

        spans = [f"{rounded(a, b - a)} to {rounded(b, b - a)}" for a, b in ranges]
        assumed = (
            *describe_noise(noise, tally.groups),
            f"Prior (--y-range): {table.names['y']} {'falls' if settings.decreasing else 'rises'} "
            f"with {table.names['x']}, and spans about {by_group(spans, tally.groups)}.",
            _describe_levels(places, tally.groups),
        )
        notes += _remarks(findings, places, settings, tally.groups, batch)
        return Suggestion(
            table.names,
            assumed,
            tuple(notes),
            _measure_next(findings, places, tally.groups, batch),
            *_deployment(findings, places, tally.groups, settings),
            _curves(findings, places, tally.groups, sigma),
        )


def _tally(table: DataTable, levels: Any) -> Tally:
    """Tally the rows. A group with no complete row is kept, so it cannot drop out unnoticed."""
    columns, named = table.columns, set()
    if "group" in columns:  # a row with neither x nor y is a footnote, and names no group
        named = set(columns["group"][np.isnan(columns["x"]) != np.isnan(columns["y"])])
    if isinstance(levels, Mapping):
        named |= set(map(as_name, levels))
    tally = tally_rows(table.without_gaps(at_least_one=levels is None), named - {""})
    if not tally.groups:
        raise ValueError("there is no group yet: add a measurement, or name groups in --levels")
    return tally


def _usable(noise: Noise, tally: Tally) -> np.ndarray:
    if np.isnan(noise.sigma).any():
        raise ValueError(TOO_LITTLE)
    if (noise.freedom < np.inf).any():
        measured = tally.measured()
        spreads = [np.ptp(own) if len(own) else 0 for own in measured.split(measured.mean)]
        least = EXACT_NOISE * np.where(np.greater(spreads, 0), spreads, max(spreads))
        sigma = np.where(noise.freedom < np.inf, np.maximum(noise.sigma, least), noise.sigma)
        if not sigma.all():
            raise ValueError("y never varies, so the noise cannot be estimated: give --sigma")
        return sigma
    return noise.sigma


def _check_direction(table: DataTable, tally: Tally, noise: Noise, decreasing: bool) -> list[str]:
    """Note a trend against the stated direction. Refuse a certain one: it reverses the goal."""
    against = trend(tally, noise.sigma) * (1 if decreasing else -1)
    groups, clear = np.array(tally.groups), against > CLEAR_TREND
    if against.sum() > CERTAIN_TREND * np.sqrt(len(against)) and np.median(against) > 0:
        raise ValueError(f"the {against_direction(table.names, groups[against > 0], decreasing)}")
    return [f"The {against_direction(table.names, groups[clear], decreasing)}."] * int(clear.any())


def _ranges(places: Places, sigma: np.ndarray, settings: Settings, groups: Groups) -> np.ndarray:
    given = for_each_group("--y-range", settings.y_range, groups)
    ranges = np.empty((len(groups), 2))
    if any(own is None for own in given):
        ranges = expected_range(places, sigma, settings.decreasing)
    for group, own in enumerate(given):
        if own is not None:
            checks.finite("--y-range", own, ndim=1)
            if len(own) != 2 or own[0] >= own[1]:
                raise ValueError(f"--y-range must be a low and a higher number, got {some(own)}")
            ranges[group] = own
    check_range(places, sigma, ranges)
    return ranges


def _choices(tally: Tally, settings: Settings) -> tuple[Places, Objective, list[str]]:
    """Return the levels on offer, the objective, and a note if a budget needed more levels."""
    places = lay_out(tally, settings.levels, settings.least, settings.most)
    try:
        return places, _objective(places, settings), []
    except BudgetInGap:
        between = levels_between(places, settings.budget or 0)
        if between is None or settings.levels is not None:
            raise
    levels = dict(zip(tally.groups, between, strict=True))
    places = lay_out(tally, levels, settings.least, settings.most)
    note = "The measured levels cannot add up to the budget, so those between are on offer too."
    return places, _objective(places, settings), [note]


def _objective(places: Places, settings: Settings) -> Objective:
    if settings.budget is not None:
        return share_budget(places, settings.budget)
    if settings.price is not None:
        prices = [curves.Price(settings.price, row - row[0]) for row in places.level]
        return Among.of(prices, places.allowed)
    if settings.target is not None:
        return Among.of([curves.Target(settings.target)] * len(places.level), places.allowed)
    return curves.Entropy()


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
        ranked = np.lexsort((places.rows[places.allowed], -findings.values))
        picks += ranked[ranked != picks[0]][:RUNNERS_UP].tolist()
        values = [findings.values[pick].item() for pick in picks]
    group, level = np.nonzero(places.allowed)[0], places.level[places.allowed]
    return tuple(
        Measurement(groups[group[pick]], plain(level[pick]), value)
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
    total, error = findings.estimate[chosen].sum() + outlay, np.linalg.norm(findings.std[chosen])
    return dict(zip(groups, map(plain, levels), strict=True)), float(total), float(error)


def _curves(
    findings: Findings, places: Places, groups: Groups, sigma: np.ndarray
) -> dict[str, Curve]:
    mean = np.where(places.weight > 0, places.mean, np.nan)
    columns = places.level, findings.estimate, findings.low, findings.high, places.rows, mean

    def curve(group: int) -> Curve:
        own: list[Any] = [column[group][places.present[group]] for column in columns]
        return Curve(float(sigma[group]), *own)

    return {name: curve(group) for group, name in enumerate(groups)}


def _remarks(
    findings: Findings, places: Places, settings: Settings, groups: Groups, batch: int | None
) -> list[str]:
    def where(concerned: Any) -> str:
        return f" in {some(np.array(groups)[concerned])}" if len(groups) > 1 else ""

    remarks = []
    if (unmeasured := ~places.rows.any(1)).any():
        remarks.append(f"Nothing has been measured{where(unmeasured)}, so the prior alone speaks.")
    if batch is None and findings.batch_values[0] < findings.values.max():
        remarks.append("The first suggestion leads because it has been measured so seldom.")
    if findings.chosen is None:
        return [*remarks, "There is nothing to deploy without --budget, --price or --target."]
    if batch is None and not findings.values.any():
        remarks.append("A few more measurements would not change the decision.")
    if settings.target is not None:
        beyond = findings.estimate[np.arange(len(groups)), findings.chosen] - settings.target
        if (short := (beyond > 0 if settings.decreasing else beyond < 0)).any():
            remarks.append(f"No level on offer is expected to reach the target{where(short)}.")
    elif (at_top := findings.chosen == places.present.sum(1) - 1).any():
        remarks.append(f"The highest level on offer is chosen{where(at_top)}; --levels adds more.")
    return remarks
