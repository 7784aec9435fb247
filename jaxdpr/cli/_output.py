"""Shared by the commands that read a table: pass on the options, and print the answer."""

import argparse
import json
import os
import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdpr.data._answers import Answer

MOST_ROWS = 200  # of a printed table
WIDTH = 100


def shared_options(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the named options and the reading options, as keywords for a `jaxdpr.data` call."""
    given = {name: getattr(options, name) for name in (*names, "decimal", "encoding", "sheet")}
    by_group = given.keys() & {"sigma", "least", "most"}
    return given | {name: dict(given[name]) for name in by_group if isinstance(given[name], list)}


def report(
    options: argparse.Namespace,
    result: Answer,
    as_json: Callable[[Any], Any],
    as_text: Callable[[Any], str],
) -> None:
    notes = list(result.notes)
    if options.plot:
        if os.path.exists(options.plot) and os.path.samefile(options.plot, options.file):
            raise ValueError("--plot names the input file, which would be lost")
        from jaxdpr.cli import _figures as figures

        notes += figures.save(options, result)
    if options.json:
        print(json.dumps(as_json(result), default=np.ndarray.tolist, allow_nan=False))
    else:
        print(as_text(result), end="\n\n")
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


def shown_rows(count: int) -> np.ndarray:
    """Choose the rows to print: all of a short table, or the two ends of a long one."""
    rows = np.arange(count)
    return rows if count <= MOST_ROWS else np.r_[rows[: MOST_ROWS // 10], rows[-MOST_ROWS // 10 :]]


def table(columns: Sequence[tuple[str, Iterable[Any]]], names: int = 0, of: int = 0) -> str:
    """Aligned (heading, cells). The first `names` columns are text; `of` counts hidden rows too."""
    padded = []
    for index, (heading, cells) in enumerate(columns):
        texts = [str(cell) for cell in (heading, *cells)]
        widest = max(map(_width, texts))
        gaps = [" " * (widest - _width(text)) for text in texts]
        pairs = zip(texts, gaps, strict=True) if index < names else zip(gaps, texts, strict=True)
        padded.append(["".join(pair) for pair in pairs])
    lines = ["  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if (hidden := of - len(lines) + 1) > 0:
        lines.insert(len(lines) // 2 + 1, f"  ({hidden:,} more rows; --json gives them all)")
    return "\n".join(lines)


def group_column(names: Mapping[str, str], groups: Sequence[str]) -> list[tuple[str, Any]]:
    return [(names["group"], groups)] if "group" in names else []


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)
