"""Drawing a variable of a study as lines with bands, one for each method and cell."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxdpr._numbers import checks
from jaxdpr.plot._canvas import evenly_chosen, plain
from jaxdpr.study._analysis.statistics import Z95
from jaxdpr.study._analysis.status import count_nonfinite
from jaxdpr.study._analysis.summaries import ALGORITHM, absent_methods, summarize

Band = Literal["mean", "paths"]

DASHES = ("-", "--", ":", "-.")
MOST_COLORS = 10
MOST_LEGEND_ENTRIES = 16
MOST_LINES = 500
MOST_MARKERS = 40


def summary_of(result: xr.Dataset, variable: str, step: int | None = None) -> xr.DataArray:
    """A variable's statistics, from a study or its summary. With a step, at that step alone."""
    checks.instance("result", result, xr.Dataset)
    if variable not in result.data_vars:
        raise ValueError(f"variable {variable!r} is not one of {list(result.data_vars)}")
    count_nonfinite(result)  # refuses an unfinished store
    values = result[variable]
    if step is not None:
        if step not in (recorded := np.atleast_1d(values["step"]).tolist()):
            raise ValueError(f"step {step!r} was not recorded; the steps are {recorded}")
        values = values.sel(step=step) if "step" in values.dims else values
    if "path" in values.coords and "path" not in values.dims:
        values = values.expand_dims("path")
    return recorded_only(summarize(values))


def last_step(result: xr.Dataset) -> int:
    checks.instance("result", result, xr.Dataset)
    return int(result["step"].max())


def recorded_only(summary: xr.DataArray) -> xr.DataArray:
    """The summary without the methods that do not record its variable."""
    if ALGORITHM not in summary.coords:
        return summary
    absent = summary[ALGORITHM].isin(absent_methods(summary))
    if absent.all():
        raise ValueError(f"{summary.name!r} is not recorded by {absent[ALGORITHM].values.tolist()}")
    return summary.isel({ALGORITHM: ~absent.values}) if absent.ndim else summary


def draw_lines(
    ax: Axes, summary: xr.DataArray, along: Hashable = "step", band: Band = "mean"
) -> np.ndarray:
    """Draw a line and a band for each method and cell, with gaps at non-finite values.

    Returns the values drawn, with the axes (line, low/centre/high, point).
    """
    if band not in ("mean", "paths"):
        raise ValueError(f"band must be 'mean' or 'paths', got {band!r}")
    if along not in summary.dims:
        raise ValueError(f"{summary.name!r} has no dimension {along!r} to draw along")
    others = [dim for dim in summary.dims if dim not in (along, "statistic")]
    if (count := math.prod(summary.sizes[dim] for dim in others)) > MOST_LINES:
        raise ValueError(
            f"{summary.name!r} has {count:,} lines across {others}; the limit is {MOST_LINES}. "
            "Select some with .sel({...}), or use heatmap()."
        )
    x, drawn, colors = summary[along].values, [], {}  # type: ignore[var-annotated]
    lines = list(_lines(summary, others))
    labelled = evenly_chosen(len(lines), MOST_LEGEND_ENTRIES)
    styles = _styles([index[:1] for index, _, _ in lines])
    for number, ((index, one, name), style) in enumerate(zip(lines, styles, strict=True)):
        low, centre, high = limits = _limits(one, band)
        if ALGORITHM in one.coords:
            name = [plain(one[ALGORITHM].item()), *name]
        if np.isnan(centre[-1]):
            name = [*name, f"non-finite paths: {one.sel(statistic='nonfinite').values[-1]:,.0f}"]
        look: dict[str, Any] = {"color": colors.get(index[:1])} | style
        (line,) = ax.plot(
            x,
            centre,
            label=", ".join(name) if name and number in labelled else None,
            marker="." if len(x) <= MOST_MARKERS else None,
            **look,
        )
        colors[index[:1]] = line.get_color()
        width = 6 if len(x) == 1 else 0  # the band of a single point has no area
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=width)
        drawn.append(limits)
    return np.array(drawn)


def _lines(
    summary: xr.DataArray, dims: list[Hashable]
) -> Iterator[tuple[tuple[int, ...], xr.DataArray, list[str]]]:
    """Each line's position, statistics and grid values."""
    if not dims:
        yield (), summary, []
        return
    dim, *rest = dims
    parts = [summary.isel({dim: index}) for index in range(summary.sizes[dim])]
    alike = (np.array_equal(part, parts[0], equal_nan=True) for part in parts)
    if len(parts) > 1 and str(dim).startswith("method.") and all(alike):
        yield from _lines(parts[0], rest)  # this method lacks the field
        return
    for index, part in enumerate(parts):
        own = [] if dim == ALGORITHM else [f"{plain(dim)} = {plain(summary[dim].values[index])}"]
        for position, line, name in _lines(part, rest):
            yield (index, *position), line, own + name


def _styles(groups: list[Any]) -> Iterator[dict[str, Any]]:
    """Each line's style: dashes within a group of one colour, or a colour map if there are many."""
    sizes = Counter(groups)
    few = len(sizes) <= MOST_COLORS and max(sizes.values()) <= len(DASHES)
    for number, group in enumerate(groups):
        if few:
            yield {"linestyle": DASHES[number - groups.index(group)]}
        else:
            yield {"color": mpl.colormaps["viridis"](0.9 * number / (len(groups) - 1))}


def _limits(summary: xr.DataArray, band: Band) -> np.ndarray:
    if band == "paths":
        limits = summary.sel(statistic=["q05", "median", "q95"]).transpose("statistic", ...).values
    else:
        mean, se = (summary.sel(statistic=name).values for name in ("mean", "se"))
        with np.errstate(invalid="ignore"):
            limits = np.array([mean - Z95 * se, mean, mean + Z95 * se])
    return np.where(np.isfinite(limits), limits, np.nan)
