"""Helpers that all plots share: making axes, and writing labels and legends."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from jaxdpr._numbers import checks

MOST_COLUMNS, MANY_ROWS = 6, 3  # of a legend
LEGEND_GAP = 4  # points
WORDS = {"mse": "mean squared error", "sigma": "σ"}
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


def readable(name: Any, others: Iterable[Any] = ()) -> str:
    """A variable or a key of the grid, in words: "squared error", or "σ" for "problem.sigma".

    A key keeps "problem" or "method" if that tells it from one of the `others`.
    """
    if not re.fullmatch(r"[a-z]+([._][a-z]+)*", name := str(name)):
        return name
    owner, _, rest = name.partition(".")
    rival = f"{'method' if owner == 'problem' else 'problem'}.{rest}"
    name = rest if rest and rival not in others else name
    return " ".join(WORDS.get(word, word) for word in re.split(r"[._]", name))


def line_style(style: dict[str, Any]) -> dict[str, Any]:
    """A user's options under their full names, so that `lw` overrides our `linewidth`."""
    return normalize_kwargs(style, Line2D)


def evenly_chosen(count: int, most: int) -> list[int]:
    """The positions to label, when there is room for only `most`."""
    return list(range(0, count, -(-count // most)))


def finish(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set(xlabel=plain(xlabel), ylabel=plain(ylabel))
    if entries := len(ax.get_legend_handles_labels()[0]):
        _legend_below(ax, entries)
    return ax


def _legend_below(ax: Axes, entries: int) -> None:
    """Put the legend under the axis's label, in as many columns as fit. It never hides data."""
    figure: Any = ax.figure
    place, is_managed = ax.get_subplotspec(), figure.get_layout_engine() is not None
    if place and not is_managed:
        home, now = place.get_position(figure), ax.get_position()
        ax.set_position((now.x0, home.y0, now.width, home.height))
    labels = ax.xaxis.get_tightbbox() or ax.bbox
    drop = max(ax.bbox.y0 - labels.y0, 0) / figure.dpi + LEGEND_GAP / 72
    below = ax.transAxes + ScaledTranslation(0, -drop, figure.dpi_scale_trans)
    look: dict[str, Any] = {
        "frameon": False,
        "borderaxespad": 0,
        "borderpad": 0,
        "columnspacing": 1.2,
    }
    look["handlelength"] = 2.8  # which shows the dashes on either side of a marker
    look |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    for size in ("small", "x-small"):
        for columns in range(min(entries, MOST_COLUMNS), 0, -1):
            box = ax.legend(ncols=columns, fontsize=size, **look).get_window_extent()
            if box.width <= ax.bbox.width:
                break
        if entries <= MANY_ROWS * columns:
            break
    if place and not is_managed:  # nothing else will make room for it
        added, whole = (box.height + x * figure.dpi for x in (LEGEND_GAP / 72, drop))
        height = figure.bbox.height
        lift = min(max(added / height, whole / height - home.y0), 0.7 * home.height)
        ax.set_position((now.x0, home.y0 + lift, now.width, home.height - lift))
        ax.set_in_layout(True)  # `set_position` opts out of a later `tight_layout`
