"""Format numbers and lists for messages and printed tables."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

MOST_LISTED = 5

in_a_command: ContextVar[bool] = ContextVar("in_a_command", default=False)


def option(name: str, value: Any = None) -> str:
    """An option as its user writes it: `--y-range` in a command, and `y_range` in Python."""
    if not in_a_command.get():
        return name if value is None else f"{name}={value!r}"
    return f"--{name.replace('_', '-')}" + ("" if value is None or value is True else f" {value}")


def plain(level: float) -> int | float:
    """A whole level as an integer: 3 vehicles, and not 3.0."""
    return int(level) if float(level).is_integer() and abs(level) < 2**53 else float(level)


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def some(items: Sequence[Any] | np.ndarray) -> str:
    listed, more = ", ".join(map(str, items[:MOST_LISTED])), len(items) - MOST_LISTED
    return f"{listed} and {more:,} more" if more > 0 else listed


def at_rows(rows: Sequence[Any] | np.ndarray) -> str:
    return f"{'row' if len(rows) == 1 else 'rows'} {some(rows)}"


def rounded(value: float, scale: float | None = None) -> str:
    """Format `value` with enough decimals to show three digits of a difference of `scale`."""
    if not np.isfinite(value):
        return "-"
    scale = scale if scale and np.isfinite(scale) else abs(value) or 100
    places = max(0, 2 - int(np.floor(np.log10(scale))))
    return f"{value:z,.{places}f}" if places <= 12 and abs(value) < 1e15 else f"{value:.6g}"
