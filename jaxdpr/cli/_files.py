"""`--out`: an answer as a CSV file or a workbook, in which names stay text."""

import csv
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdpr.data._reading.entries import as_text_cell

MOST_SHEET_ROWS = 2**20 - 1


def save(path: str, columns: Sequence[tuple[str | None, Any]], notes: Sequence[str]) -> None:
    """Write the columns that have a heading. A workbook has the notes on a second sheet."""
    headings = [heading for heading, _ in columns if heading is not None]
    cells = [_cells(values) for heading, values in columns if heading is not None]
    rows = [headings, *zip(*cells, strict=True)]
    if path.lower().endswith(".xlsx"):
        _save_workbook(path, {"answer": rows, "notes": [[note] for note in notes]})
        return
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        safe = ([as_text_cell(x) if isinstance(x, str) else x for x in row] for row in rows)
        csv.writer(file).writerows(safe)


def _cells(values: Any) -> list[Any]:
    """Plain values, with None for a number that is unknown."""

    def cell(x: Any) -> Any:
        x = x.item() if isinstance(x, np.generic) else x
        if not isinstance(x, float):
            return x
        return None if not math.isfinite(x) else int(x) if x.is_integer() and abs(x) < 2**53 else x

    return list(map(cell, values.tolist() if isinstance(values, np.ndarray) else values))


def _save_workbook(path: str, sheets: dict[str, list[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if (count := len(sheets["answer"]) - 1) > MOST_SHEET_ROWS:
        raise ValueError(f"a sheet cannot hold {count:,} rows; write a .csv file")
    book = Workbook(write_only=True)

    def text(sheet: Any, value: str) -> Any:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # or a name that begins with = would be a formula
        return cell

    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([text(sheet, x) if isinstance(x, str) else x for x in row])
    book.save(path)
