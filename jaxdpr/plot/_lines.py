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
from jaxdpr.plot._canvas import evenly_chosen, line_style, plain, readable
from jaxdpr.plot._colors import Colors, colors_of, shade
from jaxdpr.study._analysis.statistics import Z95
from jaxdpr.study._analysis.summaries import (
    ALGORITHM,
    at_steps,
    keys_along,
    label_text,
    recorded_only,
    summarize,
    variable_of,
)

Band = Literal["mean", "paths"]

DASHES = ("-", "--", ":", "-.")
MOST_COLORS = 10
MOST_LEGEND_ENTRIES = 16
MOST_LINES = 500
MOST_MARKERS = 40


def summary_of(result: xr.Dataset, variable: str, step: int | None = None) -> xr.DataArray:
    """A variable's statistics, from a study or its summary. With a step, at that step alone."""
    values = variable_of(result, variable) if step is None else at_steps(result, variable, step)
    if "path" in values.coords and "path" not in values.dims:
        values = values.expand_dims("path")
    return recorded_only(summarize(values))


def last_step(result: xr.Dataset) -> int:
    checks.instance("result", result, xr.Dataset)
    return int(result["step"].max())


def draw_lines(
    ax: Axes,
    summary: xr.DataArray,
    colors: Colors,
    style: dict[str, Any],
    along: Hashable = "step",
    band: Band = "mean",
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
    summary = summary.transpose(*sorted(others, key=lambda dim: dim != ALGORITHM), ...)
    x, drawn, cycled = summary[along].values, [], {}  # type: ignore[var-annotated]
    lines = list(_lines(summary, list(summary.dims[: len(others)])))
    labelled = evenly_chosen(len(lines), MOST_LEGEND_ENTRIES)
    is_named = ALGORITHM in summary.coords
    groups: list[Any] = [
        one[ALGORITHM].item() if is_named else index[:1] for index, one, _ in lines
    ]
    own = colors_of(list(dict.fromkeys(groups)) if is_named else [], colors)
    for number, ((_, one, name), look) in enumerate(zip(lines, _styles(groups, own), strict=True)):
        low, centre, high = limits = _limits(one, band)
        name = [plain(groups[number]), *name] if is_named else name
        if np.isnan(centre[-1]):
            name = [*name, f"non-finite paths: {one.sel(statistic='nonfinite').values[-1]:,.0f}"]
        usual: dict[str, Any] = {
            "color": cycled.get(groups[number]),
            "label": ", ".join(name) if name and number in labelled else None,
            "marker": "." if len(x) <= MOST_MARKERS else None,
        }
        (line,) = ax.plot(x, centre, **usual | look | line_style(style))
        cycled[groups[number]] = line.get_color()
        width = 6 if len(x) == 1 else 0  # the band of a single point has no area
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=width)
        drawn.append(limits)
    ax.update_datalim(np.c_[x, x], updatey=False)  # even if every value is missing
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
    keys = keys_along(summary, dim)
    if len(parts) > 1 and all(str(key).startswith("method.") for key in keys) and all(alike):
        yield from _lines(parts[0], rest)  # this method lacks the field
        return
    for index, part in enumerate(parts):
        own = [] if dim == ALGORITHM else [_setting(summary, key, index) for key in keys]
        for position, line, name in _lines(part, rest):
            yield (index, *position), line, own + name


def _setting(summary: xr.DataArray, key: Hashable, index: int) -> str:
    label = label_text(summary[key].values[index], digits=6 if key in summary.dims else 3)
    return plain(label if key == "problem" else f"{readable(key, summary.coords)} = {label}")


def _styles(groups: list[Any], colors: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each line's style. A group has one colour, in dashes if it is small, and else in shades."""
    sizes, seen = Counter(groups), Counter[Any]()
    are_few = max(sizes.values()) <= len(DASHES)
    for number, group in enumerate(groups):
        position, seen[group] = seen[group], seen[group] + 1
        if group in colors and are_few:
            repeat = list(sizes).index(group) // MOST_COLORS * (max(sizes.values()) == 1)
            yield {"color": colors[group], "linestyle": DASHES[(position + repeat) % len(DASHES)]}
        elif group in colors:
            yield {"color": shade(colors[group], (position + 0.5) / sizes[group])}
        elif are_few and len(sizes) <= MOST_COLORS:
            yield {"linestyle": DASHES[position]}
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
