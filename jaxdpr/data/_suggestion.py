"""What an `Advisor` is asked, and its `Suggestion`: a method's findings in the table's terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxdpr import curves
from jaxdpr._numbers import checks
from jaxdpr.data._answers import (
    Answer,
    Curve,
    against_direction,
    as_curves,
    by_group,
    copied,
    describe_noise,
)
from jaxdpr.data._learning.believing import (
    given_ranges,
    given_sigmas,
)
from jaxdpr.data._learning.deciding import Findings, Fitted
from jaxdpr.data._learning.doubts import CLEAR_TREND, trend
from jaxdpr.data._learning.places import Places
from jaxdpr.data._learning.tally import Tally, lookalikes
from jaxdpr.data._reading.tables import DataTable
from jaxdpr.data._wording import plain, rounded, some

RUNNERS_UP = 4
NEGLIGIBLE = 1e-12  # a gain, as a share of the standard error of the total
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


def explain(
    table: DataTable,
    settings: Settings,
    tally: Tally,
    places: Places,
    findings: Findings,
    batch: int | None,
    filled: list[str],
) -> Suggestion:
    """Put the findings into names, levels and sentences. `filled` is any note on added levels."""
    sigmas = given_sigmas(settings.sigma, tally.groups)
    ranges = given_ranges(settings.y_range, tally.groups)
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


def _check_direction(
    table: DataTable, names: Groups, places: Places, fitted: Fitted, decreasing: bool
) -> list[str]:
    """Note a trend against the stated direction. Refuse a certain one: it reverses the goal."""
    against = trend(places, fitted) * (1 if decreasing else -1)
    groups, clear = np.array(names), against > CLEAR_TREND
    if against.sum() > CERTAIN_TREND * np.sqrt(len(against)) and np.median(against) > 0:
        raise ValueError(f"the {against_direction(table.names, groups[against > 0], decreasing)}")
    return [f"The {against_direction(table.names, groups[clear], decreasing)}."] * int(clear.any())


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
    if batch is None and values.max() <= NEGLIGIBLE * findings.total_error < np.inf:
        remarks.append("A few more measurements would not change the decision.")
    if settings.target is not None:
        beyond = findings.curves.estimate[np.arange(len(groups)), findings.chosen] - settings.target
        if (short := (beyond > 0 if settings.decreasing else beyond < 0)).any():
            remarks.append(f"No level on offer is expected to reach the target{where(short)}.")
    elif (at_top := findings.chosen == places.present.sum(1) - 1).any():
        remarks.append(f"The highest level on offer is chosen{where(at_top)}; --levels adds more.")
    return remarks
