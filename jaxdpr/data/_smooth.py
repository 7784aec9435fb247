"""`smooth`: follow the level of each noisy series in a table."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdpr import stepsizes
from jaxdpr._numbers import checks
from jaxdpr._xla.cache import kept_jit
from jaxdpr.data._answers import Answer
from jaxdpr.data._reading.entries import as_name
from jaxdpr.data._reading.panels import several_series, starts_again
from jaxdpr.data._reading.sources import Other
from jaxdpr.data._reading.tables import DataTable, check_reading, read_table
from jaxdpr.data._reading.timeline import Timeline, find_timeline, usual_steps
from jaxdpr.data._wording import option, some
from jaxdpr.stepsizes._series import follow

SHORTEST_BATCH = 256  # steps; a batch is padded, so that new data seldom need a new program


@dataclasses.dataclass(frozen=True)
class Smoothing(Answer):
    """The estimate at each of `rows`, which are listed by group and then from oldest to newest.

    Attributes:
        stepsize: It is zero at an empty value.
        low, high: The interval for the level; NaN unless the rule is the recommended one.
        time: Each row's time as text, or None if none was used.
        step: That time, counted in usual gaps from the start of its series.
        group: The name of each row's series, which is "" if there are no groups.
    """

    rows: np.ndarray
    observed: Float[np.ndarray, " row"]
    estimate: Float[np.ndarray, " row"]
    stepsize: Float[np.ndarray, " row"]
    low: Float[np.ndarray, " row"]
    high: Float[np.ndarray, " row"]
    time: np.ndarray | None
    step: Int[np.ndarray, " row"]
    group: np.ndarray
    confidence: float

    @property
    def series(self) -> dict[str, Self]:
        """The part of the answer for each group."""
        arrays: Any = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return {
            self.group[own.start]: dataclasses.replace(self, **{k: arrays[k][own] for k in arrays})
            for own in _stretches(self.group)
        }


def smooth(
    data: Any,
    *,
    y: Any,
    time: Any = None,
    group: Any = None,
    rule: stepsizes.Rule | None = None,
    initial: float | None = None,
    confidence: float = 0.95,
    keep_order: bool = False,
    **reading: str | None,
) -> Smoothing:
    """Smooth column y in float64, in order of time.

    Args:
        data: A path, a DataFrame or a dict of columns.
        y: The name of the column.
        time: The column of times, or a list such as that of a date and of a time of day. By
            default, a column or an index is used only if it is plainly the time.
        group: The column of names, with one series for each.
        rule: Chooses the stepsizes; `stepsizes.recommended()` by default.
        initial: The estimate to start from; by default, the first value.
        confidence: The chance that an interval holds the level.
        keep_order: Take the rows as they stand, whatever the other columns hold.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """
    if initial is not None:
        checks.finite(option("initial"), initial := checks.real(initial))
    checks.within(option("confidence"), confidence, 0, 1, "()")
    if keep_order and time is not None:
        raise ValueError(f"give {option('time')} or {option('keep_order', True)}, not both")
    check_reading("smooth", reading)
    rule = stepsizes.recommended() if rule is None else rule
    checks.instance("rule", rule, stepsizes.Rule)
    table = read_table(data, not keep_order, y=y, group=group, **reading)
    table.without_gaps(at_least_one=True)
    named = [] if time is None else list(time) if isinstance(time, list | tuple) else [time]
    groups = table.columns.get("group", np.full(len(table.rows), "", object))
    order, clock, moments, notes = _arrange(table, groups, named)

    observed, groups = table.columns["y"][order], groups[order]
    stretches = _stretches(groups)
    moments = np.arange(len(order)) if moments is None else moments[order]
    steps = np.concatenate([usual_steps(moments[own]) for own in stretches])
    level = confidence if isinstance(rule, stepsizes.FilterMixture) else None
    estimate, stepsize, margin = _in_batches(rule, observed, steps, stretches, initial, level)

    ordered = "The rows were taken as they stand"
    if clock is not None:
        ordered = f"The rows are in order of {clock.name}, oldest first"
    if any((np.diff(order[own]) < 0).any() for own in stretches):
        notes += (
            f"The rows were put in order of time; {option('keep_order', True)} keeps theirs.",
        )
    used = "the recommended one" if level else type(rule).__name__
    names = {**table.names, **({"time": " ".join(x.name for x in clock.columns)} if clock else {})}
    return Smoothing(
        names=names,
        assumed=(f"{ordered}, and the rule is {used}.",),
        notes=table.notes + notes,
        rows=table.rows[order],
        observed=observed,
        estimate=estimate,
        stepsize=stepsize,
        low=estimate - margin,
        high=estimate + margin,
        time=clock and clock.labels[order],
        step=steps,
        group=groups,
        confidence=confidence,
    )


def _arrange(table: DataTable, groups: np.ndarray, named: list[Any]) -> Timeline:
    """The timeline of the rows that have a series. Raises if one series is plainly several."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(groups))}
    series = np.array([numbers[name] for name in groups])
    taken = {name.casefold() for name in table.names.values()}
    for name in (name for name in named if as_name(name).casefold() in taken):
        raise ValueError(f"{option('time')} must name another column than {name!r}")
    timeline = find_timeline(_without_remarks(table), named, series, table.rows)
    if key := several_series(table.others, timeline, series, table.columns["y"]):
        which = " and ".join(f"{x.name!r} ({some([*map(as_name, x.texts[:6])])})" for x in key)
        advice = f"give {option('group', key[0].name)}"
        if len(key) > 1 or "group" in table.names:
            advice = f"join the names into one column, and give it as {option('group')}"
        raise ValueError(f"the table holds several series, one for each {which}; {advice}")
    if (again := starts_again(timeline, series)) is not None:
        raise ValueError(
            f"the times start again in row {table.rows[again]}, so the table holds several series; "
            f"name them in a column, and give it as {option('group')}"
        )
    if "group" not in table.names:
        return timeline
    return timeline._replace(order=timeline.order[groups[timeline.order] != ""])


def _without_remarks(table: DataTable) -> Sequence[Other]:
    """The other columns, less any words in rows that have no y, which are no broken dates."""
    if not len(gaps := np.flatnonzero(np.isnan(table.columns["y"]))):
        return table.others
    others: Any = [other._replace(cells=list(other.cells)) for other in table.others]
    for row, other in itertools.product(gaps, others):
        if isinstance(cell := other.cells[row], str) and not any(map(str.isdigit, cell)):
            other.cells[row] = None
    return others


def _stretches(groups: np.ndarray) -> list[slice]:
    starts = np.flatnonzero(groups[1:] != groups[:-1]) + 1
    return list(itertools.starmap(slice, itertools.pairwise([0, *starts.tolist(), len(groups)])))


def _in_batches(
    rule: stepsizes.Rule,
    observed: np.ndarray,
    steps: np.ndarray,
    stretches: list[slice],
    initial: float | None,
    level: float | None,
) -> np.ndarray:
    """Each row's estimate, stepsize and margin. Series of about one length make one batch."""
    batches: dict[int, list[slice]] = {}
    shortest = max(16, SHORTEST_BATCH // _power_of_two(1 + len(stretches) // 256))
    for own in stretches:
        batches.setdefault(max(shortest, _power_of_two(own.stop - own.start)), []).append(own)
    results = np.full((3, len(observed)), np.nan)
    for length, batch in batches.items():
        if isinstance(rule, stepsizes.GivenSequence | stepsizes.OracleBAKF):
            length = max(own.stop - own.start for own in batch)  # their arrays must cover the steps
        spans = [(own.start, own.stop) for own in batch]
        spans += [(0, 0)] * (_power_of_two(len(batch)) - len(batch))
        starts, stops = np.array(spans).T[..., None]
        rows = starts + np.arange(length)
        present, rows = rows < stops, np.minimum(rows, np.maximum(stops - 1, 0))
        arguments = np.where(present, observed[rows], np.nan), initial, steps[rows], level
        with jax.enable_x64():
            found = jax.device_get(kept_jit(follow, rule, *arguments))
        for result, values in zip(results, found, strict=False):
            result[rows[present]] = values[present]
    return results


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
