"""The CSV file to which a loop appends each result, and from which it resumes."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxdpr.data._reading.entries import as_name, as_text_cell
from jaxdpr.data._reading.tables import DataTable, read_table

UNMISTAKABLE = 8  # rows of whole numbers; fewer could match others by chance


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


def already_held(table: DataTable, logged: Mapping[str, np.ndarray]) -> int:
    """How many of the log's first rows the table holds, in one stretch.

    It does if it was read from the log, or comes from an earlier run with it.
    """
    held = table.without_gaps()
    own, wanted = (np.column_stack([rows["x"], rows["y"]]).tobytes() for rows in (held, logged))
    low, high = 0, len(logged["y"])
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if wanted[: 16 * middle] in own else (low, middle - 1)
    is_plain = low >= min(UNMISTAKABLE, len(logged["y"]), len(held["y"]))
    return low if is_plain or (logged["y"][:low] % 1).any() else 0
