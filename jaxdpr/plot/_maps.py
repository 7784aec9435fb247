"""Plots of a study at one step: across its grid, and across the places that it measured."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from jaxdpr.plot._canvas import WIDEST_LINEAR_RANGE, axes, evenly_chosen, finish, plain, readable
from jaxdpr.plot._colors import Colors
from jaxdpr.plot._lines import draw_lines, last_step, summary_of
from jaxdpr.study._analysis.summaries import keys_along, label_text

MOST_TICKS = 12
LETTER_POINTS, NUMBER_POINTS = 6, 22  # the width of a letter of a label, and of a cell's number


def heatmap(
    result: xr.Dataset,
    variable: str,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    step: int | None = None,
    statistic: str = "mean",
    **style: Any,
) -> Axes:
    """Plot a statistic of `variable` over two dimensions, such as two grid keys or "algorithm".

    `x` and `y` name the dimensions, and `step` is the last by default. `statistic` is one of those
    of `summarize`. Non-finite values are grey. `style` holds options for `imshow`, such as `cmap`.
    """
    step = last_step(result) if step is None else step
    summary = summary_of(result, variable, step)
    if statistic not in (statistics := summary["statistic"].values.tolist()):
        raise ValueError(f"statistic {statistic!r} is not one of {statistics}")
    label = f"{readable(variable)}\n({statistic} at step {step:,})"
    return _draw_map(ax, summary.sel(statistic=statistic), x, y, label, style)


def measurements(
    result: xr.Dataset,
    variable: str = "count",
    ax: Axes | None = None,
    *,
    step: int | None = None,
    colors: Colors = None,
    **style: Any,
) -> Axes:
    """Plot the mean count at each level: a line for each method, or a map for a fleet.

    The study must record the counts: `metrics={"count": ("level", "state.belief.count")}`, with
    the axes `("region", "level")` for a fleet.
    """
    step = last_step(result) if step is None else step
    if variable not in result:
        raise ValueError(
            f"the study has no variable {variable!r}; run it with "
            f"metrics={{{variable!r}: 'state.belief.count'}}"
        )
    summary = summary_of(result, variable, step)
    places = [dim for dim in summary.dims if dim not in summary.coords]
    label = f"measurements by step {step:,}"
    if len(places) == 2:
        return _draw_map(ax, summary.sel(statistic="mean"), places[1], places[0], label, style)
    if len(places) != 1:
        raise ValueError(f"{variable!r} must hold a count for each level, and has axes {places}")
    ax = axes(ax)
    draw_lines(ax, summary, colors, style, along=places[0])
    ax.update_datalim([(0, 0)], updatex=False)  # fixing a limit would hide what is drawn later
    ax.autoscale_view()
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return finish(ax, "level", label)


def surface(
    levels: Sequence[ArrayLike],
    values: ArrayLike,
    ax: Axes | None = None,
    *,
    names: Sequence[str] = ("first input", "second input", "value"),
    **style: Any,
) -> Axes:
    """Plot a response to two inputs as a heat map, with the first input across.

    Args:
        levels: Those of each input.
        values: A row for each level of the first input, and a column for each of the second.
        ax: Where to draw.
        names: Those of the two inputs, and of the response.
        style: Options for `imshow`, such as `cmap`.
    """
    if np.shape(values) != (sizes := tuple(map(np.size, levels))) or len(sizes) != 2:
        raise ValueError(f"values has shape {np.shape(values)}, and two inputs' levels {sizes}")
    rounded = [np.round(own, _decimals(own)) for own in map(np.ravel, levels)]
    grid = xr.DataArray(
        np.asarray(values, float), dict(zip("xy", rounded, strict=True)), ("x", "y")
    )
    ax = _draw_map(ax, grid, "x", "y", names[2], style)
    return finish(ax, names[0], names[1])


def _draw_map(
    ax: Axes | None,
    values: xr.DataArray,
    x: Hashable | None,
    y: Hashable | None,
    label: str,
    style: dict[str, Any],
) -> Axes:
    y, x = _choose_dimensions(values, x, y)
    table = values.transpose(..., *filter(None, (y, x))).values
    table = table.reshape(values.sizes.get(y, 1), values.sizes.get(x, 1))
    finite = table[np.isfinite(table)]
    wide = finite.size and 0 < WIDEST_LINEAR_RANGE * finite.min() < finite.max()
    ax = axes(ax)
    usual: dict[str, Any] = {
        "cmap": mpl.colormaps["viridis"].with_extremes(bad="0.85"),
        "norm": "log" if wide and style.get("vmin", 1) > 0 else "linear",
        "origin": "lower",
        "aspect": "auto",
        "interpolation": "nearest",
    }
    image = ax.imshow(table, **usual | style)
    ax.figure.colorbar(image, ax=ax).set_label(plain(label))
    ax.grid(False)
    _name_ticks(ax.xaxis, values, x)
    _name_ticks(ax.yaxis, values, y)
    if max(table.shape) <= MOST_TICKS and _points_across(ax) >= NUMBER_POINTS * table.shape[1]:
        brightness = image.to_rgba(np.ma.masked_invalid(table))[..., :3] @ [0.3, 0.6, 0.1]
        for row, column in itertools.product(*map(range, table.shape)):
            color = "black" if brightness[row, column] > 0.5 else "white"
            text = _three_digits(table[row, column])
            ax.text(column, row, text, color=color, ha="center", va="center", size="x-small")
    return ax


def _choose_dimensions(
    values: xr.DataArray, x: Hashable | None, y: Hashable | None
) -> tuple[Hashable | None, Hashable | None]:
    """The dimensions (y, x) of a map. Any not named are taken from those with several values."""
    for name, dim in (("x", x), ("y", y)):
        if dim is not None and dim not in values.dims:
            raise ValueError(f"{name}={dim!r} is not one of the dimensions {list(values.dims)}")
    if x is not None and x == y:
        raise ValueError(f"x and y are both {x!r}")
    free = [dim for dim in values.dims if values.sizes[dim] > 1 and dim not in (x, y)]
    x = free.pop() if x is None and free else x
    y = free.pop() if y is None and free else y
    if free:
        choice = {dim: values[dim].values[0].item() for dim in free}
        raise ValueError(
            f"a map shows two dimensions, here {y!r} and {x!r}. Select from the others first, "
            f"as in result.sel({choice})"
        )
    return y, x


def _decimals(levels: np.ndarray) -> int:
    """Enough to show the least gap between levels to three digits."""
    return 2 - int(np.floor(np.log10(np.diff(np.unique(levels)).min(initial=10))))


def _points_across(ax: Axes) -> float:
    return 72 * ax.bbox.width / ax.figure.dpi


def _name_ticks(axis: Axis, values: xr.DataArray, dim: Hashable | None) -> None:
    keys = [] if dim is None else keys_along(values, dim)
    points = zip(*(values[key].values for key in keys), strict=True)
    labels = [plain(", ".join(map(label_text, point))) for point in points]
    chosen = evenly_chosen(len(labels), MOST_TICKS) if labels else []
    needed = LETTER_POINTS * len(chosen) * max((len(labels[i]) + 1 for i in chosen), default=0)
    crowded = axis.axis_name == "x" and needed > _points_across(axis.axes)  # type: ignore[attr-defined]
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(chosen, [labels[i] for i in chosen], **slant)  # type: ignore[arg-type]
    axis.set_label_text(plain(", ".join(readable(key, values.coords) for key in keys)))


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
