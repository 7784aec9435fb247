"""Helpers that all plots share: making axes, adding legends, and escaping users' names."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxdpr._numbers import checks

MOST_ENTRIES_INSIDE = 8
WIDEST_LINEAR_RANGE = 30  # values that span a larger factor get a logarithmic scale
ZERO_WIDTH_SPACE = "\u200b"


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # not for callers who manage their own figures

        return pyplot.subplots(layout="constrained")[1]
    checks.instance("ax", ax, Axes)
    return ax


def plain(name: Any) -> str:
    """A name as a label that Matplotlib shows literally.

    It would read `$` as the start of a formula, and hide a label that starts with `_`.
    """
    text = f"{name:.10g}" if isinstance(name, float | np.floating) else str(name)
    return ZERO_WIDTH_SPACE * text.startswith("_") + text.replace("$", r"\$")


def evenly_chosen(count: int, most: int) -> list[int]:
    """The positions to label, when there is room for only `most`."""
    return list(range(0, count, -(-count // most)))


def finish(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set(xlabel=plain(xlabel), ylabel=plain(ylabel))
    if (entries := len(ax.get_legend_handles_labels()[0])) > MOST_ENTRIES_INSIDE:
        ax.legend(fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1))
    elif entries:
        ax.legend(fontsize="small")
    return ax
