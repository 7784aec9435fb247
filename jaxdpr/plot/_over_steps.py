"""Plots of a study's variables against the step."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxdpr._numbers import checks
from jaxdpr.plot._canvas import WIDEST_LINEAR_RANGE, axes, finish, readable
from jaxdpr.plot._colors import Colors
from jaxdpr.plot._lines import Band, draw_lines, summary_of
from jaxdpr.stepsizes import OracleBounds
from jaxdpr.study import compare
from jaxdpr.study._analysis.summaries import ALGORITHM, recorded_only


def convergence(
    result: xr.Dataset,
    variable: str,
    ax: Axes | None = None,
    *,
    band: Band = "mean",
    rate: float | None = None,
    colors: Colors = None,
    **style: Any,
) -> Axes:
    """Plot a variable against the step on log axes, with a band for each method and cell.

    Args:
        result: A study, or its summary.
        variable: One of its variables. If it reaches zero or below, the y axis allows for that.
        ax: Where to draw.
        band: "mean" for the mean with its 95% confidence interval, or "paths" for the median with
            the middle 90% of the paths.
        rate: Adds a guide line proportional to step^rate, through the lowest final point.
        colors: A colour for some of the methods, by name.
        style: Matplotlib's options for the lines, such as `linewidth`.
    """
    if rate is not None:
        checks.finite("rate", rate)
    summary, ax = summary_of(result, variable), axes(ax)
    drawn = draw_lines(ax, summary, colors, style, band=band)
    _scale(ax, drawn)
    if rate is not None and (ends := drawn[:, 1, -1][drawn[:, 1, -1] > 0]).size:
        steps = summary["step"].values
        _guide(ax, steps, ends.min() * (steps / steps[-1]) ** rate, f"$n^{{{rate:g}}}$")
    return finish(ax, "step", readable(variable))


def differences(
    result: xr.Dataset,
    variable: str,
    baseline: str,
    ax: Axes | None = None,
    *,
    colors: Colors = None,
    **style: Any,
) -> Axes:
    """Plot each method's `variable` minus that of the method `baseline`, against the step.

    Differences are taken path by path, as in `compare`. Their mean is drawn with a 95% band.
    """
    checks.instance("result", result, xr.Dataset)
    summary = recorded_only(compare(result, variable, baseline)).drop_sel({ALGORITHM: baseline})
    if not summary.sizes[ALGORITHM]:
        raise ValueError(f"no method but the baseline {baseline!r} records {variable!r}")
    ax = axes(ax)
    drawn = draw_lines(ax, summary, colors, style)
    _scale_about_zero(ax, drawn)
    ax.axhline(0, color="0.3", linewidth=1)
    ax.set_xscale("log")
    return finish(ax, "step", f"{readable(variable)},\nminus that of {baseline}")


def stepsizes(
    result: xr.Dataset,
    bounds: OracleBounds | None = None,
    ax: Axes | None = None,
    *,
    colors: Colors = None,
    **style: Any,
) -> Axes:
    """Plot the median stepsize against the step k, with a band for the middle 90% of paths.

    It also draws 1/k and, if `bounds` is given, the upper bound on the oracle's stepsize.
    """
    if bounds is not None:
        checks.instance("bounds", bounds, OracleBounds)
    summary, ax = summary_of(result, "stepsize"), axes(ax)
    _scale(ax, draw_lines(ax, summary, colors, style, band="paths"))
    steps = np.geomspace(summary["step"].values[0], summary["step"].values[-1], 400)
    _guide(ax, steps, 1 / steps, "$1/k$")
    if bounds is not None:
        label = f"upper bound ${bounds.c}/k$"
        _guide(ax, steps, bounds.greatest_stepsize(steps), label, linestyle=":")
    return finish(ax, "step", "stepsize")


def coverage(
    result: xr.Dataset,
    variable: str = "covered",
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    colors: Colors = None,
    **style: Any,
) -> Axes:
    """Plot the share of paths whose interval holds the truth, with a 95% band.

    `variable` is true on those paths. A dashed line marks the nominal coverage `level`.
    """
    checks.within("level", level, 0, 1, "()")
    summary = summary_of(result, variable)
    if ((share := summary.sel(statistic="mean")) < 0).any() or (share > 1).any():
        raise ValueError(f"{variable!r} is not a share: its mean leaves [0, 1]")
    ax = axes(ax)
    draw_lines(ax, summary, colors, style)
    ax.axhline(level, color="0.3", linestyle="--", linewidth=1, label=f"nominal {100 * level:g}%")
    ax.set_xscale("log")
    return finish(ax, "step", f"share {readable(variable)}")


def _guide(ax: Axes, x: np.ndarray, y: np.ndarray, label: str, linestyle: str = "--") -> None:
    ax.plot(x, y, color="0.3", linestyle=linestyle, linewidth=1, label=label)


def _scale(ax: Axes, drawn: np.ndarray) -> None:
    """Use log axes, unless a value at or below zero would then be hidden."""
    ax.set_xscale("log")
    centres = drawn[:, 1][np.isfinite(drawn[:, 1])]
    if centres.size and centres.min() > 0:
        ax.set_yscale("log")
    else:
        _scale_about_zero(ax, drawn)


def _scale_about_zero(ax: Axes, drawn: np.ndarray) -> None:
    """Use a symmetric log scale for y, if large values would otherwise flatten the small ones."""
    sizes = np.fmax.reduce(np.abs(drawn), axis=1)
    sizes = sizes[sizes > 0]
    if sizes.size and sizes.max() > WIDEST_LINEAR_RANGE * sizes.min():
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(sizes.min())))
