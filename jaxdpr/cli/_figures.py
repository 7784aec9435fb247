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
    (_surfaces if hasattr(result, "surfaces") else draw[options.command])(figure, result, options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(options.plot, dpi=150)
    notes = []
    if any("Glyph" in str(warning.message) for warning in caught):
        notes.append("The plot's font lacks some letters of the names.")
    if any(len(getattr(result, key, ())) > MOST_PANELS for key in ("curves", "series", "surfaces")):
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


def _panels(figure: Figure, count: int) -> list[Axes]:
    across = count if count <= 3 else math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    if count > 1:
        figure.set_size_inches(3.6 * across, 3.0 * down)
    return [figure.add_subplot(down, across, number + 1) for number in range(count)]


def _curves(figure: Figure, result: Any, options: argparse.Namespace) -> dict[str, Axes]:
    names, panels = list(result.curves)[:MOST_PANELS], {}
    for name, ax in zip(names, _panels(figure, len(names)), strict=True):
        own = getattr(result, "offered", result.curves)[name]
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


def _surfaces(figure: Figure, result: Any, options: argparse.Namespace) -> None:
    from jaxdpr.plot._maps import surface  # which loads xarray

    shown, names = list(result.surfaces.items())[:MOST_PANELS], result.names
    fits = np.array([np.where(own.beyond, np.nan, own.fit) for _, own in shown])
    look: Any = {"norm": "linear", "vmin": np.nanmin(fits), "vmax": np.nanmax(fits)}
    for (name, _), fit, ax in zip(shown, fits, _panels(figure, len(shown)), strict=True):
        surface(result.levels, fit, ax, names=(names["x"], names["x2"], result.response), **look)
        ax.set_title(plain(name) if "group" in names else "")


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
    series = list(result.series.items())[:MOST_PANELS]
    panels = _panels(figure, len(series))
    for (name, own), ax in zip(series, panels, strict=True):
        shown = _thinned(len(own.rows))
        x = own.rows[shown] if own.time is None else own.step[shown]
        ax.plot(x, own.observed[shown], ".", color="0.6", label="measured")
        ax.plot(x, own.estimate[shown], linewidth=2, label="estimate")
        if np.isfinite(own.low).any():
            limits = ax.get_ylim()  # the first intervals are far wider than the data
            ax.fill_between(x, own.low[shown], own.high[shown], alpha=0.2, label=_band(result))
            ax.set_ylim(limits)
        if own.time is None:
            _round_ticks(ax, x)
        else:
            ticks = shown[np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], 4)))]
            ax.set_xticks(own.step[ticks], list(map(plain, own.time[ticks])), rotation=15)
        ax.set_title(plain(name))
        finish(ax, result.names.get("time", "row"), result.names["y"])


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
