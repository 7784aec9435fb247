"""Shared by the commands that read a table: pass on the options, and print the answer."""

import argparse
import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxdpr.data._answers import Answer, Curve

MOST_ROWS = 200  # of a printed table
WIDTH = 100

Column = tuple[str | None, Iterable[Any]]


def shared_options(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the named options and the reading options, as keywords for a `jaxdpr.data` call."""
    return {name: getattr(options, name) for name in (*names, "decimal", "encoding", "sheet")}


def report(
    options: argparse.Namespace,
    result: Answer,
    as_text: Callable[[], str],
    as_json: Callable[[dict[str, Any]], Any],
    as_columns: Callable[[], Sequence[Column]],
) -> None:
    """Write any files, print the answer, and then print the notes."""
    notes = list(result.notes)
    for name, path in {"--plot": options.plot, "--out": options.out}.items():
        if path and os.path.exists(path) and os.path.samefile(path, options.file):
            raise ValueError(f"{name} names the input file, which would be lost")
    if options.plot:
        from jaxdpr.cli import _figures as figures

        notes += figures.save(options, result)
    if options.out:
        from jaxdpr.cli import _files as files

        files.save(options.out, as_columns(), [*result.assumed, *notes])
    if options.json:
        shown = as_json({"assumed": result.assumed, "notes": notes})
        print(json.dumps(shown, default=np.ndarray.tolist, allow_nan=False))
    else:
        print(as_text(), end="\n\n")
        for sentence in result.assumed:
            print(textwrap.fill(sentence, WIDTH, subsequent_indent="  "))
    sys.stdout.flush()
    for sentence in result.assumed * options.json + tuple(f"Note: {x}" for x in notes):
        print(sentence, file=sys.stderr)


def listed(values: Any) -> list[float | None]:
    """Convert to a list for JSON, with None in place of NaN and infinity."""
    values = np.asarray(values, float)
    finite = np.isfinite(values)
    return (values if finite.all() else np.where(finite, values, np.array(None))).tolist()


def curve_as_json(curve: Curve) -> dict[str, Any]:
    columns = {k: listed(getattr(curve, k)) for k in ("levels", "fit", "low", "high", "mean")}
    return columns | {"rows": curve.count.tolist()}


def shown_rows(count: int) -> np.ndarray:
    """Choose the rows to print: all of a short table, or the two ends of a long one."""
    rows = np.arange(count)
    return rows if count <= MOST_ROWS else np.r_[rows[: MOST_ROWS // 10], rows[-MOST_ROWS // 10 :]]


def table(columns: Sequence[Column], labels: Column = (None, ()), of: int = 0) -> str:
    """Lay out right-aligned columns, each a (heading, cells).

    Args:
        labels: A left-aligned first column, which is left out if its heading is None.
        of: The length of the whole table, if `columns` hold only its `shown_rows`.
    """
    from tabulate import tabulate

    sides = ["left"] * (labels[0] is not None) + ["right"] * len(columns)
    texts = [map(str, (name, *cells)) for name, cells in (labels, *columns) if name is not None]
    # The headings go in as a row, because tabulate pads its own headers with two more spaces.
    text = tabulate(zip(*texts, strict=True), (), "plain", colalign=sides, disable_numparse=True)
    lines = ["  " + line for line in text.split("\n")]
    if (hidden := of - len(lines) + 1) > 0:
        lines.insert(len(lines) // 2 + 1, f"  ({hidden:,} more rows; --json gives them all)")
    return "\n".join(lines)
