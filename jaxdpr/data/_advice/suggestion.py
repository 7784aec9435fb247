"""An `Advisor`'s `Suggestion`: a method's findings in the table's terms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxdpr.data._advice.question import Question, Settings
from jaxdpr.data._answers import Answer, Curve, as_curves, by_group, describe_noise
from jaxdpr.data._learning.budget import spend_the_rest
from jaxdpr.data._learning.deciding import Findings
from jaxdpr.data._learning.doubts import doubt_direction, require_diminishing
from jaxdpr.data._learning.places import Places
from jaxdpr.data._wording import option, plain, rounded, some

RUNNERS_UP = 4
NEGLIGIBLE = 1e-12  # a gain, as a share of the standard error of the total
UNSPENT = 0.005  # the share of a budget that is worth a note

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
        allocation: The level to deploy in each group; empty without a goal.
        expected_cost: The expected sum of y at those levels, after any price is paid. For
            `revenue`, it is that of (x − cost) · y.
        standard_error: The standard error of `expected_cost`.
        offered: The estimated curve of each group, with 95% intervals, at every level on offer.
        curves: The same. For a price or a target, it leaves out the levels that were added
            between the measured ones.
        best_value: The expected gain of the measurement that is worth most.
    """

    measure_next: tuple[Measurement, ...]
    allocation: dict[str, float]
    expected_cost: float | None
    standard_error: float | None
    curves: dict[str, Curve] = field(repr=False)
    offered: dict[str, Curve] = field(repr=False)
    best_value: float


def explain(question: Question, findings: Findings, batch: int | None) -> Suggestion:
    """Put the findings into names, levels and sentences."""
    names, settings, places, groups = (
        question.names,
        question.settings,
        question.places,
        question.groups,
    )
    notes = list(question.notes)
    is_demand = settings.revenue is not None
    if doubt := doubt_direction(names, groups, places, findings.curves, settings.falls, is_demand):
        if doubt.certain:
            raise ValueError(f"the {doubt.text}")
        notes.append(f"The {doubt.text}.")
    if settings.diminishing:
        notes += require_diminishing(names, groups, places, findings.curves, settings.falls)
    offered = curves = as_curves(groups, places, findings.curves)
    allocation, total, error = {}, None, None
    if findings.chosen is not None:
        allocation = dict(zip(groups, map(plain, _deployed(question, findings)), strict=True))
        offered = {name: own.including(allocation[name]) for name, own in offered.items()}
        total, error = _total(offered, allocation, settings), float(findings.total_error)
    if settings.price is None and settings.target is None:
        curves = offered
    else:
        curves = {
            k: own.only(~added[: len(own.fit)])
            for (k, own), added in zip(curves.items(), places.added, strict=True)
        }
    notes += _on_measuring(question, findings, batch) + _on_deploying(question, offered, allocation)
    assumed = (
        *describe_noise(curves, findings.curves, question.sigmas),
        _describe_prior(names, settings, question.ranges, groups),
        _describe_levels(places, groups),
    )
    measuring, best = (
        _measure_next(findings, places, groups, batch),
        findings.values[places.allowed].max(),
    )
    return Suggestion(
        names,
        assumed,
        tuple(notes),
        measuring,
        allocation,
        total,
        error,
        curves,
        offered,
        float(best),
    )


def _deployed(question: Question, findings: Findings) -> np.ndarray:
    """The levels that the method chose, moved to better ones between those on offer."""
    settings, places, chosen = question.settings, question.places, np.asarray(findings.chosen)
    levels = places.level[np.arange(len(chosen)), chosen]
    rising = findings.curves.estimate * (-1 if settings.falls else 1)
    if settings.budget is not None:
        return spend_the_rest(places, rising, levels, settings.budget, question.unit_costs)
    if settings.target is None:
        return levels
    for group, index in enumerate(chosen):
        pair, goal = slice(index - 1, index + 1), settings.target * (-1 if settings.falls else 1)
        between = (
            index > 0
            and places.allowed[group, index - 1]
            and np.isfinite(grain := places.grain[group])
        )
        if between and rising[group, index - 1] < goal < rising[group, index]:
            crossing = np.interp(goal, rising[group, pair], places.level[group, pair])
            levels[group] = min(float(f"{math.ceil(crossing / grain) * grain:.14g}"), levels[group])
    return levels


def _expected(curves: Mapping[str, Curve], allocation: Mapping[str, float]) -> np.ndarray:
    return np.array(
        [own.fit[np.searchsorted(own.levels, allocation[k])] for k, own in curves.items()]
    )


def _total(
    curves: Mapping[str, Curve], allocation: Mapping[str, float], settings: Settings
) -> float:
    levels, y = np.array(list(allocation.values()), float), _expected(curves, allocation)
    if settings.revenue is not None:
        return float((levels - settings.revenue) @ y)
    return float(y.sum() + (settings.price or 0) * levels.sum() * (1 if settings.falls else -1))


def _describe_prior(
    names: Mapping[str, str], settings: Settings, ranges: np.ndarray, groups: Groups
) -> str:
    direction = f"{names['y']} {'falls' if settings.falls else 'rises'} with {names['x']}"
    if settings.method is not None:
        return f"Prior: {direction}, and is learnt by {type(settings.method).__name__}."
    if np.isnan(ranges).all():
        return f"Prior ({option('y_range')}): {direction}, over a range that the data show."
    spans = [
        f"about {rounded(a, b - a)} to {rounded(b, b - a)}" if a < b else "what the data show"
        for a, b in ranges
    ]
    return f"Prior ({option('y_range')}): {direction}, and spans {by_group(spans, groups)}."


def _describe_levels(places: Places, groups: Groups) -> str:
    def span(row: np.ndarray, grain: float) -> str:
        if len(row) == 1:
            return f"only {plain(row[0])}"
        is_whole = grain == 1 and not (row % 1).any()
        is_listed = np.isinf(grain) or (is_whole and len(row) > np.ptp(row))
        which = len(row) if is_listed else "any whole number" if is_whole else "any"
        return f"{which} from {plain(row[0])} to {plain(row[-1])}"

    rows = (row[own] for row, own in zip(places.level, places.allowed, strict=True))
    options = ", ".join(map(option, ("levels", "least", "most")))
    return f"Levels ({options}): {by_group(list(map(span, rows, places.grain)), groups)}."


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


def _where(groups: Groups, concerned: Any) -> str:
    return f" in {some(np.array(groups)[concerned])}" if len(groups) > 1 else ""


def _on_measuring(question: Question, findings: Findings, batch: int | None) -> list[str]:
    remarks, values = [], findings.values[question.places.allowed]
    if (unmeasured := ~question.places.rows.any(1)).any():
        where = _where(question.groups, unmeasured)
        remarks.append(f"Nothing has been measured{where}, so its curve is a guess.")
    if batch is not None:
        return remarks
    if question.settings.method is None and findings.batch_values[0] < values.max():
        remarks.append("The first suggestion leads because it has been measured so seldom.")
    if findings.chosen is not None and values.max() <= NEGLIGIBLE * findings.total_error < np.inf:
        remarks.append("A few more measurements would not change the decision.")
    return remarks


def _on_deploying(
    question: Question, curves: Mapping[str, Curve], allocation: Mapping[str, float]
) -> list[str]:
    settings, groups, remarks = question.settings, question.groups, []
    if not allocation:
        goals = [option(goal) for goal in ("budget", "price", "revenue", "target")]
        return [f"There is nothing to deploy without {', '.join(goals[:-1])} or {goals[-1]}."]
    levels = np.array(list(allocation.values()), float)
    if settings.target is not None:
        beyond = _expected(curves, allocation) - settings.target
        if (short := (beyond > 0 if settings.falls else beyond < 0)).any():
            where = _where(groups, short)
            remarks.append(f"No level on offer is expected to reach the target{where}.")
        return remarks
    if settings.revenue is not None and (losing := levels <= settings.revenue).any():
        remarks.append(f"No price on offer is above the cost{_where(groups, losing)}.")
    for end, index in [("highest", -1), *[("lowest", 0)] * (settings.revenue is not None)]:
        if (at_end := levels == question.places.level[:, index]).any():
            where = _where(groups, at_end)
            remarks.append(
                f"The {end} level on offer is chosen{where}; {option('levels')} adds more."
            )
    if (
        settings.budget
        and (left := settings.budget - question.unit_costs @ levels) > UNSPENT * settings.budget
    ):
        remarks.append(
            f"{plain(float(f'{left:.10g}')):,} of the budget is left, which buys no more."
        )
    return remarks
