"""Find the time in a table of series, and the order and the gaps that it gives the rows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxdpr.data._reading import dates
from jaxdpr.data._reading.entries import NO_VALUE, quoted
from jaxdpr.data._reading.sources import Other, locate
from jaxdpr.data._wording import at_rows, option

MOSTLY = 0.8  # a column with this share of dates is one of dates, and the rest are mistakes
FAR = 5
LONGEST_GAP = 10**6  # usual gaps


class Column(NamedTuple):
    """A column's distinct texts, and which each row has. An empty cell repeats the one above."""

    name: str
    texts: list[str]
    codes: Int[np.ndarray, " row"]
    empty: np.ndarray

    @classmethod
    def of(cls, name: str, cells: Sequence[Any]) -> "Column":
        import pandas as pd

        codes, distinct = pd.factorize(np.array(cells, object), use_na_sentinel=False)
        texts = np.array([dates.as_text(cell) for cell in distinct], object)
        is_empty = np.array([len(text) < 5 and text.lower() in NO_VALUE for text in texts], bool)
        empty = is_empty[codes]
        above = np.maximum.accumulate(np.where(empty, empty.argmin(), np.arange(len(codes))))
        codes = (np.cumsum(~is_empty) - 1)[codes[above]]
        return cls(name, texts[~is_empty].tolist(), codes, empty)

    @property
    def labels(self) -> np.ndarray:
        return np.array(self.texts, object)[self.codes]

    @property
    def numbers(self) -> np.ndarray | None:
        try:
            numbers = np.array([float(text.replace(",", ".")) for text in self.texts])
        except ValueError:
            return None
        return numbers if np.isfinite(numbers).all() else None


class Clock(NamedTuple):
    """One or more columns that give the time, and each reading of them, by row."""

    columns: list[Column]
    readings: list[np.ndarray]
    labels: np.ndarray

    @property
    def name(self) -> str:
        return " and ".join(repr(column.name) for column in self.columns)


class Timeline(NamedTuple):
    """The rows by series and then by time, and what to tell the user about that order."""

    order: Int[np.ndarray, " row"]
    clock: Clock | None
    moments: np.ndarray | None
    notes: tuple[str, ...] = ()


def find_timeline(
    others: Sequence[Other], named: Sequence[Any], series: np.ndarray, rows: np.ndarray
) -> Timeline:
    """Order each series by the `named` columns, or else by those that are plainly the time."""
    clocks = [_named(others, named, rows)] if named else list(_plain(others, rows))
    as_they_stand = np.argsort(series, kind="stable")
    if not clocks:
        unread = [x.name for x in others if dates.is_called(x.name, "date|timestamp")][:1]
        notes = [
            f"{name!r} was not taken for the time; {option('time')} names it." for name in unread
        ]
        return Timeline(as_they_stand, None, None, tuple(notes))
    settled = [(clock, _settled(clock, series)) for clock in clocks]
    clock, moments = max(settled, key=lambda x: _rank(x[1], series))
    if moments is None:
        doubt = f"the dates in {clock.name} do not settle the order"
        if named:
            raise ValueError(f"{doubt}; write them as in 2026-03-31")
        note = f"T{doubt[1:]}, so the rows were taken as they stand; write them as in 2026-03-31."
        return Timeline(as_they_stand, None, None, (note,))
    notes = [
        f"{clock.name} is far from all others in row {rows[row]}: is {clock.labels[row]} mistyped?"
        for row in _far_out(moments)
    ]
    if rivals := [repr(other.columns[0].name) for other in clocks if other is not clock]:
        notes.append(f"{', '.join(rivals)} may be the time too; {option('time')} chooses.")
    if len(empty := rows[np.any([column.empty for column in clock.columns], 0)]):
        notes.append(
            f"{clock.name} is empty in {at_rows(empty)}, so that of the row above was used."
        )
    return Timeline(np.lexsort((moments, series)), clock, moments, tuple(notes))


def _far_out(moments: np.ndarray) -> list[int]:
    """A first or last row that lies further from the rest than those span, many times over."""
    distinct = np.unique(moments)
    if len(distinct) < 5:
        return []
    gaps = {distinct[0]: distinct[1] - distinct[0], distinct[-1]: distinct[-1] - distinct[-2]}
    span = distinct[-2] - distinct[1]
    return [int((moments == end).argmax()) for end, gap in gaps.items() if gap > FAR * span]


def usual_steps(moments: np.ndarray) -> Int[np.ndarray, " row"]:
    """Rising moments as whole steps of their usual gap. Even a tie is a step."""
    gaps = np.diff(moments)
    usual = np.quantile(gaps[gaps > 0], 0.5, method="lower") if gaps.any() else 1.0
    longest = min(LONGEST_GAP, 2**29 // len(moments) if gaps.sum() / usual > 2**28 else LONGEST_GAP)
    return np.cumsum([1, *np.clip(np.round(gaps / usual), 1, max(longest, 1))]).astype(int)


def _named(others: Sequence[Other], named: Sequence[Any], rows: np.ndarray) -> Clock:
    first, *rest = (Column.of(*others[i]) for i in locate([x.name for x in others], named))
    if not first.texts:
        raise ValueError(f"the column {first.name!r} is empty")
    if (clock := _as_clock(first, rows, is_named=True)) is None:
        raise ValueError(
            f"row {rows[first.empty.argmin()]}, column {first.name!r}: {quoted(first.texts[0])} is "
            "not a number, a time, or a date with its year"
        )
    for column in rest:
        if (finer := _refined(clock, column, rows)) is None:
            raise ValueError(f"{column.name!r} holds no time of day, month, week or quarter")
        clock = finer
    return clock


def _plain(others: Sequence[Other], rows: np.ndarray) -> Iterator[Clock]:
    """Each column that is plainly the time, with any that divide it further."""
    columns = [Column.of(*other) for other in others if _may_be_time(other)]
    columns = [column for column in columns if column.texts and column.empty.mean() < 0.99]
    for column in columns:
        if clock := _as_clock(column, rows, is_named=False):
            parts = [(dates.as_part(x.texts[:1], x.name), x) for x in columns if x is not column]
            for _, part in sorted(((x[1], own) for x, own in parts if x), key=lambda x: -x[0]):
                clock = (_is_finer(part, clock) and _refined(clock, part, None)) or clock
            if len(rows) == 1 or any(np.ptp(x) for x in clock.readings) or not clock.readings:
                yield clock


def _may_be_time(other: Other) -> bool:
    """Judged by the heading and one cell, so that a wide table is not read in full."""
    texts = (dates.as_text(cell) for cell in itertools.islice(other.cells, 100))
    text = next((text for text in texts if text.lower() not in NO_VALUE), "")
    return (bool(text) and not dates.is_called(other.name, dates.NOT_WHEN_MEASURED)) and (
        dates.is_called(other.name, dates.TIME_WORDS)
        or dates.looks_like_date(text)
        or (len(text) == 8 and text.isdigit())
        or dates.as_part([text], other.name) is not None
    )


def _as_clock(column: Column, rows: np.ndarray, is_named: bool) -> Clock | None:
    labels = column.labels
    if (numbers := column.numbers) is not None:
        seconds = dates.of_numbers(numbers, f"{column.name} time" if is_named else column.name)
        if (
            seconds is not None
            and not 1000 <= numbers.min() < 2200
            and not 1e5 <= numbers.min() < 3e8
        ):
            # Nobody can read epoch time, or a spreadsheet's days.
            unit: Any = "ms" if (seconds % 1).any() else "s" if (seconds % dates.DAY).any() else "D"
            shown = (seconds * 1000).round().astype("datetime64[ms]")
            labels = np.datetime_as_string(shown, unit)[column.codes]
        seconds = numbers if seconds is None and is_named else seconds
        return None if seconds is None else Clock([column], [seconds[column.codes]], labels)
    sample = column.texts[:: 1 + len(column.texts) // 100]
    if np.mean([*map(dates.looks_like_date, sample)]) < 0.5:
        part = dates.as_part(column.texts, "") if is_named else None
        return part and Clock([column], [_whole([part[0]], column, rows)[0]], labels)
    readings = list(dates.as_dates(column.texts))
    unread = min((np.isnan(x)[column.codes].mean() for x in readings), default=1)
    if (unread > 1 - MOSTLY and not is_named) or _are_days(column.texts[0], readings):
        readings = []
    if all(text.endswith(" 00:00:00") for text in column.texts):
        labels = np.array([text[:-9] for text in column.texts], object)[column.codes]
    return Clock([column], readings and _whole(readings, column, rows), labels)


def _are_days(example: str, readings: list[np.ndarray]) -> bool:
    """Mar-26 is a month if the column goes by months, and a day if it seems to go by years."""
    if not (readings and example[:3].isalpha() and len(example) == 6 and len(readings[0]) > 1):
        return False
    return bool(np.median(np.diff(np.sort(readings[0]))) > dates.YEAR / 2)


def _whole(readings: list[np.ndarray], column: Column, rows: np.ndarray) -> list[np.ndarray]:
    """The readings that fit every cell, by row. Raises if there is none."""
    if fitting := [x[column.codes] for x in readings if not np.isnan(x).any()]:
        return fitting
    wrong = np.isnan(min(readings, key=lambda x: np.isnan(x).sum())).argmax()
    raise ValueError(
        f"row {rows[(column.codes == wrong).argmax()]}, column {column.name!r}: "
        f"{quoted(column.texts[wrong])} is not a time like the others; correct it, or give "
        f"{option('keep_order', True)}"
    )


def _is_finer(column: Column, clock: Clock) -> bool:
    """Whether it tells apart rows that the clock does not, as a month does within a year."""
    if not clock.readings:
        return False
    moments = np.unique(clock.readings[0], return_inverse=True)[1]
    return len(np.unique(moments * len(column.texts) + column.codes)) > moments.max() + 1


def _refined(clock: Clock, column: Column, rows: np.ndarray | None) -> Clock | None:
    part = dates.as_part(column.texts, column.name) if column.texts else None
    if part is None or (rows is None and np.isnan(part[0]).any()):
        return None
    (added,) = _whole([part[0]], column, rows)  # type: ignore[arg-type]
    labels = clock.labels.astype(object) + " " + column.labels
    return Clock([*clock.columns, column], [x + added for x in clock.readings], labels)


def _within_series(moments: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The change in time from each row to the next of its series."""
    order = np.argsort(series, kind="stable")
    return np.diff(moments[order])[np.diff(series[order]) == 0]


def _rank(moments: np.ndarray | None, series: np.ndarray) -> int:
    """The most for a reading that has the rows in order, then for one that has them reversed."""
    if moments is None:
        return 0
    gaps = _within_series(moments, series)
    return 3 if (gaps >= 0).all() else 2 if (gaps <= 0).all() else 1


def _settled(clock: Clock, series: np.ndarray) -> np.ndarray | None:
    """The reading to go by, or None if the order depends on a guess."""
    if not (ranks := [_rank(x, series) for x in clock.readings]):
        return None
    readings = [x for x, rank in zip(clock.readings, ranks, strict=True) if rank == max(ranks)]
    if len(readings) == 1:
        return readings[0]
    if max(ranks) == 1:
        first, *others = (np.argsort(x, kind="stable") for x in readings)
        if any((other != first).any() for other in others):
            return None

    def unevenness(moments: np.ndarray) -> float:
        gaps = np.diff(np.unique(moments))
        return gaps.max() / np.median(gaps) if len(gaps) else 1

    return min(readings, key=unevenness)
