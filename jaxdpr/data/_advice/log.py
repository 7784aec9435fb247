"""The CSV file to which a loop appends each result, and from which it resumes."""

import csv
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxdpr.data._reading.entries import as_name, as_text_cell
from jaxdpr.data._reading.tables import DataTable, read_table

# A table is taken to come from a log if it has this many of its first rows in order, or if this
# share of the table is in the log.
UNMISTAKABLE, MOSTLY = 8, 0.9


class Log:
    """A log with the table's columns. Those of an existing file may be more, and in any order."""

    def __init__(self, path: str | os.PathLike[str], names: Mapping[str, str]) -> None:
        self.path, self.names = Path(path).expanduser(), names
        if self.path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise ValueError(f"log must be a CSV file, got {str(self.path)!r}")
        try:
            text = self.path.read_text("utf-8-sig") if self.path.exists() else ""
        except UnicodeError:
            raise ValueError(f"log {str(self.path)!r} is not UTF-8; name a new file") from None
        self.header, *self.rows = [row for row in csv.reader(text.splitlines()) if row] or [[]]
        if not self.header:
            self.header = [as_text_cell(name) for name in names.values()]
            self._append(self.header, "\ufeff")  # which tells Excel that it is UTF-8
        elif not text.endswith("\n"):
            self._append([])
        found = [as_name(cell).casefold() for cell in self.header]
        if lacking := [name for name in names.values() if name.casefold() not in found]:
            raise ValueError(
                f"log {str(self.path)!r} does not begin with a comma-separated header that has "
                f"{lacking[0]!r}; name a new file"
            )
        self.places = {role: found.index(name.casefold()) for role, name in names.items()}

    def read(self) -> dict[str, np.ndarray]:
        """The complete rows that it held when it was opened."""
        cells = {
            k: [(row + [""] * at + [""])[at] for row in self.rows] for k, at in self.places.items()
        }
        try:
            return read_table(
                cells, decimal="point", **{role: role for role in cells}
            ).without_gaps()
        except ValueError as error:
            raise ValueError(f"log {str(self.path)!r}, counting from 0: {error}") from None

    def add(self, row: Mapping[str, Any]) -> None:
        cells = [""] * len(self.header)
        for role, place in self.places.items():
            cells[place] = as_text_cell(row[role]) if role == "group" else repr(row[role])
        self._append(cells)

    def _append(self, cells: list[str], before: str = "") -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(before)
            csv.writer(file).writerow(cells)
            file.flush()
            os.fsync(file.fileno())


def not_yet_held(table: DataTable, logged: Mapping[str, np.ndarray]) -> Bool[np.ndarray, " row"]:
    """Which of the log's rows the table lacks.

    It has those that were read from the log, or came from an earlier run with it. A row of whole
    numbers may match another by chance, so it counts only if there is more to show for it.
    """
    held, wanted = _keys(table.without_gaps()), _keys(logged)
    simulated = np.isin(np.flatnonzero(table.complete), table.simulated)
    typed = [key for key, own in zip(held, simulated, strict=True) if not own]
    start = wanted[:UNMISTAKABLE]
    is_copy = (Counter(typed) & Counter(wanted)).total() >= MOSTLY * len(typed) or (
        len(start) == UNMISTAKABLE
        and any(typed[i : i + UNMISTAKABLE] == start for i in range(len(typed)))
    )
    matching = (
        key for key, own in zip(held, simulated, strict=True) if own or is_copy or key[-1] % 1
    )
    return left_over(wanted, matching)


def left_over(keys: Iterable[Hashable], others: Iterable[Hashable]) -> Bool[np.ndarray, " key"]:
    """Which keys remain once each of the others has taken away the first that equals it."""
    unmatched, remains = Counter(others), []
    for key in keys:
        remains.append(unmatched[key] <= 0)
        unmatched[key] -= 1
    return np.array(remains, bool)


def _keys(rows: Mapping[str, np.ndarray]) -> list[tuple[str, float, float]]:
    """Each row's group, x and y, to the digits that a spreadsheet keeps."""
    groups = [name.casefold() for name in rows.get("group", [""] * len(rows["x"]))]
    x, y = ([float(f"{value:.12g}") for value in rows[role]] for role in "xy")
    return list(zip(groups, x, y, strict=True))
