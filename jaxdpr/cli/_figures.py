"""`--plot`: each command's answer, drawn over its data."""

import argparse
import math
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxdpr.data._learning.ladder import is_geometric
from jaxdpr.plot._canvas import finish, plain
from jaxdpr.plot._paths import curve as draw_curve

MOST_PANELS = 24
MOST_POINTS = 2_000


def save(options: argparse.Namespace, result: Any) -> list[str]:
    """Write the plot, and return notes on what it lacks."""
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    draw = {"fit": _curves, "suggest": _advice, "smooth": _series, "target": _line}
    draw[options.command](figure, result, options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(options.plot, dpi=150)
    notes = []
    if any("Glyph" in str(warning.message) for warning in caught):
        notes.append("The plot's font lacks some letters of the names.")
    if len(getattr(result, "curves", ())) > MOST_PANELS:
        notes.append(f"The plot shows the first {MOST_PANELS} groups.")
    return notes


def _scale_to_levels(ax: Axes, levels: np.ndarray) -> None:
    """A logarithmic axis for levels that grow by factors. A zero stands just left of the rest."""
    if not is_geometric(levels := np.unique(levels)):
        _round_ticks(ax, levels)
    elif levels[0] > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=levels[1], linscale=0.4)
        ax.set_xlim(left=-0.2 * levels[1])


def _round_ticks(ax: Axes, levels: np.ndarray) -> None:
    whole = bool((levels % 1 == 0).all())
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole))


def _band(result: Any) -> str:
    return f"{100 * getattr(result, 'confidence', 0.95):g}% interval"


def _thinned(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, MOST_POINTS).round().astype(int))


def _curves(figure: Figure, result: Any, options: argparse.Namespace) -> dict[str, Axes]:
    names = list(result.curves)[:MOST_PANELS]
    across = len(names) if len(names) <= 3 else math.ceil(math.sqrt(len(names)))
    down = math.ceil(len(names) / across)
    if len(names) > 1:
        figure.set_size_inches(3.6 * across, 3.0 * down)
    panels = {}
    for number, name in enumerate(names, 1):
        own, ax = (
            getattr(result, "offered", result.curves)[name],
            figure.add_subplot(down, across, number),
        )
        shown = _thinned(len(own.levels))
        interval = own.low[shown], own.high[shown]
        draw_curve(
            own.levels[shown],
            own.fit[shown],
            ax,
            means=own.mean[shown],
            interval=interval,
            band=_band(result),
        )
        _scale_to_levels(ax, own.levels[own.count > 0] if own.count.any() else own.levels)
        ax.set_title(plain(name) if "group" in result.names else "")
        panels[name] = finish(ax, result.names["x"], result.response)
    return panels


def _advice(figure: Figure, result: Any, options: argparse.Namespace) -> None:
    planned = result.measure_next[: options.batch or 1]
    for name, ax in _curves(figure, result, options).items():
        own = result.offered[name]
        if levels := [level for group, level, _ in planned if group == name]:
            heights = np.interp(levels, own.levels, own.fit)
            ax.plot(levels, heights, "*", color="C1", markersize=12, zorder=5, label="measure next")
        if name in result.allocation:
            ax.axvline(result.allocation[name], color="C2", linestyle="--", label="deploy now")
        finish(ax, result.names["x"], result.response)


def _series(figure: Figure, result: Any, options: argparse.Namespace) -> None:
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    shown = _thinned(len(result.rows))
    above.plot(result.rows[shown], result.observed[shown], ".", color="0.6", label="measured")
    above.plot(result.rows[shown], result.estimate[shown], linewidth=2, label="estimate")
    below.plot(result.rows[shown], result.stepsize[shown])
    _round_ticks(below, result.rows[shown])
    finish(above, "", result.names["y"])
    finish(below, "row", "stepsize")


def _line(figure: Figure, result: Any, options: argparse.Namespace) -> None:
    ax, shown = figure.subplots(), _thinned(len(result.levels))
    ax.plot(result.levels[shown], result.responses[shown], ".", color="0.4", label="measured")
    if own := result.curve:
        draw_curve(own.levels, own.fit, ax, interval=(own.low, own.high), band=_band(result))
        _scale_to_levels(ax, result.levels)
    else:
        ax.axline((result.root, options.target), slope=result.slope, label="line")
    ax.axhline(options.target, color="black", linewidth=1, label="target")
    ax.axvline(result.next_level, color="C1", linestyle="--", label="measure next")
    if np.isfinite(result.interval).all():
        ax.axvspan(
            *result.interval,
            color="C1",
            alpha=0.2,
            linewidth=0,
            label=f"{_band(result)} of the level",
        )
    finish(ax, result.names["x"], result.response)
