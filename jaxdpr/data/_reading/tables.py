"""`read_table`: turn a file or a DataFrame into columns of float64 numbers and of names."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxdpr.data._reading import sources, totals
from jaxdpr.data._reading.entries import (
    EntryError,
    as_name,
    as_numbers,
    decimal_mark,
    has_mark,
    quoted,
    settled_by,
    usual_mark,
)
from jaxdpr.data._wording import at_rows, counted, option

MARKS = {"point": ".", "comma": ","}
LARGEST_NUMBER = 1e100  # so that squares and their sums stay finite


@dataclass(frozen=True)
class DataTable:
    """The columns that a command needs, read from the user's table.

    Attributes:
        columns: By role, such as "x", "y" or "group". An empty cell is NaN, or "" in "group".
        names: What the user calls each column.
        rows: What the user calls each row.
        remarks: What the user should know about how it was read.
        others: The raw cells of the other columns, if they were asked for.
        excused: The rows whose gaps are meant, and need no note.
        simulated: The positions of the rows that a simulator gave.
    """

    columns: Mapping[str, np.ndarray]
    names: Mapping[str, str]
    rows: np.ndarray
    remarks: tuple[str, ...]
    others: Sequence[sources.Other] = ()
    excused: Any = False
    simulated: tuple[int, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """The remarks, and one on the rows that have gaps."""
        gaps = {
            self.names[k]: _gaps(v) & ~np.asarray(self.excused) for k, v in self.columns.items()
        }
        if not len(skipped := self.rows[np.logical_or.reduce(list(gaps.values()))]):
            return self.remarks
        where = " or ".join(repr(name) for name, own in gaps.items() if own.any())
        count = counted(len(skipped), "row")
        return (
            *self.remarks,
            f"Skipped {count} with an empty value for {where} ({at_rows(skipped)}).",
        )

    @property
    def complete(self) -> Bool[np.ndarray, " row"]:
        return ~np.logical_or.reduce(list(map(_gaps, self.columns.values())))

    @property
    def awaiting(self) -> Bool[np.ndarray, " row"]:
        """The rows that say where to measure, and have no y."""
        placed = [~_gaps(column) for role, column in self.columns.items() if role in ("x", "group")]
        return np.logical_and.reduce([_gaps(self.columns["y"]), *placed])

    def without_gaps(self, at_least_one: bool = False) -> dict[str, np.ndarray]:
        complete = self.complete
        if at_least_one and not complete.any():
            empty = [role for role, column in self.columns.items() if _gaps(column).all()]
            names = " and ".join(repr(self.names[role]) for role in empty or self.names)
            raise ValueError(f"no row has a value for {names}")
        return {role: column[complete] for role, column in self.columns.items()}


def read_table(
    data: Any,
    with_others: bool = False,
    /,
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    **roles: Any,
) -> DataTable:
    """Read the columns that `roles` name, as in `x="vehicles"`. A role of None is left out.

    Args:
        data: The path of a text table or a workbook, a DataFrame, or a dict of columns.
        decimal: "point" or "comma", for a table whose numbers do not show which.
        encoding: That of a text file, if the one that is detected is wrong.
        sheet: The sheet to read, if several in a workbook have the columns.
        with_others: Also keep the cells of all other columns.
    """
    if decimal is not None and decimal not in MARKS:
        raise ValueError(f"{option('decimal')} must be 'point' or 'comma', got {decimal!r}")
    roles = {role: name for role, name in roles.items() if name is not None}
    if len({as_name(name) for name in roles.values()}) < len(roles):
        raise ValueError(f"{', '.join(map(option, roles))} must name different columns")
    wanted = list(roles.values())
    if not isinstance(data, str | os.PathLike):
        return _interpret(sources.from_frame(data, wanted, with_others), list(roles), decimal)
    try:
        source = sources.from_file(Path(data).expanduser(), wanted, encoding, sheet, with_others)
        return _interpret(source, list(roles), decimal)
    except ValueError as error:
        raise ValueError(f"{os.fspath(data)}: {error}") from None


def check_reading(caller: str, options: Mapping[str, Any]) -> None:
    """Refuse a mistyped keyword, which `read_table` would take for a column."""
    for name in options.keys() - {"decimal", "encoding", "sheet"}:
        raise TypeError(f"{caller}() has no argument {name!r}")


def _interpret(source: sources.RawColumns, roles: list[str], decimal: str | None) -> DataTable:
    raw = dict(zip(roles, source.columns, strict=True))
    names = dict(zip(roles, source.names, strict=True))
    rows, notes, others = np.asarray(source.rows), list(source.notes), source.others
    written = [role for role in roles if role != "group" and not _is_numeric(raw[role])]
    marks = {role: MARKS[decimal] if decimal else decimal_mark(raw[role]) for role in written}
    shared_mark = next(filter(None, marks.values()), None)

    def read(role: str) -> np.ndarray:
        column: Any = raw[role]
        if role == "group":
            return _names(column)
        try:
            if role in written:
                if shared_mark is None and any(map(has_mark, column)):
                    guess = settled_by(column, source.separator)
                    if guess and (source.separator or "," in guess[0]):
                        notes.append(
                            f"Took {quoted(guess[0])} for {guess[1]}; if not, give "
                            f"{option('decimal')}."
                        )
                column = as_numbers(
                    column, marks[role] or shared_mark or usual_mark(source.separator)
                )
            return _checked(np.asarray(column, float), role)
        except EntryError as error:
            raise ValueError(f"row {rows[error.index]}, column {names[role]!r}: {error}") from None

    # Drop totals before reading the other columns, where a label such as "Total" is no number.
    columns = {role: read(role) for role in roles if role == "y"}
    if source.labels is not None and columns:
        found, suspects = totals.find(source.labels, columns["y"])
        if suspects:
            notes.append(f"Kept {at_rows(rows[suspects])} as data; delete any that is a total.")
        if found.any():
            notes.append(f"Left out {at_rows(rows[found])}, as a total or an average of others.")
            raw = {role: list(itertools.compress(raw[role], ~found)) for role in roles}
            rows, columns["y"] = rows[~found], columns["y"][~found]
            others = [x._replace(cells=list(itertools.compress(x.cells, ~found))) for x in others]
    columns = {role: columns[role] if role in columns else read(role) for role in roles}
    group = columns.get("group")
    if source.labels is not None and group is not None and _heads_blocks(group):
        columns["group"] = group[group != ""][np.cumsum(group != "") - 1]
        notes.append(f"Each name in {names['group']!r} was carried down to the next.")
    return DataTable(columns, names, rows, tuple(notes), others)


def _heads_blocks(names: np.ndarray) -> bool:
    """Whether each name stands once, above rows without one, as merged cells leave it."""
    named = np.flatnonzero(names != "")
    once = 0 < 2 * len(named) <= len(names) and len(set(names[named])) == len(named)
    return bool(once and named[0] == 0)


def _gaps(column: np.ndarray) -> Bool[np.ndarray, " row"]:
    return column == "" if column.dtype == object else np.isnan(column)


def _is_numeric(column: Sequence[Any]) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "biuf"


def _names(column: Any) -> np.ndarray:
    cells = column.tolist() if isinstance(column, np.ndarray) else column
    cleaned = {cell: as_name(cell) for cell in set(cells) if cell == cell}  # NaN is a gap
    return np.array([cleaned.get(cell, "") for cell in cells], object)


def _checked(numbers: np.ndarray, role: str) -> np.ndarray:
    for index in np.flatnonzero(np.abs(numbers) > LARGEST_NUMBER)[:1]:
        raise EntryError(index, numbers[index], f"is past the limit of {LARGEST_NUMBER:g}")
    if role == "weight":
        for index in np.flatnonzero(numbers < 0)[:1]:
            raise EntryError(index, f"{numbers[index]:g}", "is negative, which a weight cannot be")
    return numbers + 0.0  # a copy, in which −0 is 0
