"""Plots of one sample path: what a method believes about a curve, and where it measured."""

from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxdpr._numbers import Compensated, checks
from jaxdpr._protocol import Snapshot
from jaxdpr._xla.tracing.fresh import fresh_jit
from jaxdpr.curves import Candidates, CurveState, InBatches, Pool
from jaxdpr.plot._canvas import axes, finish, line_style, plain
from jaxdpr.study._replay import Replay

MOST_VECTOR_POINTS = 10_000  # beyond this, a PDF or an SVG is slow to open


def curve(
    levels: ArrayLike,
    estimate: ArrayLike,
    ax: Axes | None = None,
    *,
    means: ArrayLike | None = None,
    errors: ArrayLike | None = None,
    interval: tuple[ArrayLike, ArrayLike] | None = None,
    truth: ArrayLike | None = None,
    label: str = "estimate",
    band: str | None = None,
    **style: Any,
) -> Axes:
    """Plot an estimated curve from plain arrays, in one colour so that curves can share axes.

    Args:
        levels: Where the curve is known. Every other array has one value a level.
        estimate: The curve.
        ax: Where to draw.
        means: The data; NaN where there is none.
        errors: Half the length of the bar on each mean.
        interval: The ends (low, high) of a band.
        truth: The curve that is being estimated.
        label: The name of the estimate in the legend.
        band: The name of the interval in the legend, if it is to have one.
        style: Matplotlib's options for the estimate's line, such as `color`.
    """
    checks.finite("levels", levels, ndim=1)
    order = np.argsort(levels)
    x = np.asarray(levels)[order]

    def by_level(name: str, values: Any) -> np.ndarray:
        values = np.asarray(values, float)
        if values.shape != x.shape:
            raise ValueError(f"{name} has shape {values.shape}, and levels {x.shape}")
        return np.where(np.isfinite(values), values, np.nan)[order]

    estimate, ax = by_level("estimate", estimate), axes(ax)
    look: dict[str, Any] = {"linewidth": 2, "label": plain(label), "zorder": 3} | line_style(style)
    color = ax.plot(x, estimate, **look)[0].get_color()
    if interval is not None:
        low, high = (by_level("interval", end) for end in interval)
        ax.fill_between(
            x, low, high, color=color, alpha=0.2, linewidth=0, label=band and plain(band)
        )
    if means is not None:
        bars = None if errors is None else by_level("errors", errors)
        look = {"markerfacecolor": "white", "markersize": 5, "elinewidth": 1, "zorder": 2.5}
        name = "mean of the data" if label == "estimate" else None
        ax.errorbar(x, by_level("means", means), bars, fmt="o", color=color, label=name, **look)  # type: ignore[arg-type]
    if truth is not None:
        ax.plot(x, by_level("truth", truth), color="black", linestyle="--", label="truth", zorder=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=bool((x % 1 == 0).all())))
    return finish(ax, "level", "value")


def belief(
    snapshot: Snapshot,
    ax: Axes | None = None,
    *,
    region: int | None = None,
    levels: ArrayLike | None = None,
    **style: Any,
) -> Axes:
    """Plot a curve method's data, estimate, and candidates or interval, beside the truth.

    Bars are one standard error. Likelier candidates are darker.

    Args:
        snapshot: One step of a replay, `replay.at(n)`.
        ax: Where to draw.
        region: Which curve of a fleet, from zero.
        levels: The positions of the levels; by default the problem's, or else 0, 1, …
        style: As for `curve`.
    """
    if isinstance(snapshot, Snapshot) and isinstance(snapshot.method, InBatches):
        snapshot = snapshot._replace(method=snapshot.method.method, state=snapshot.state.own)
    if not isinstance(snapshot, Snapshot) or not isinstance(snapshot.state, CurveState):
        raise TypeError("snapshot must be one step of a curve method's replay: jd.replay(…).at(n)")
    method, state, known = snapshot.method, snapshot.state, snapshot.state.known
    sigma = (
        fresh_jit(type(method).noise)(method, state).sigma if known.sigma is None else known.sigma
    )
    sigma = np.broadcast_to(sigma, known.shape)
    if known.regions is not None and region is None:
        raise ValueError(f"this is a fleet: choose region= from 0 to {known.regions - 1}")
    if region is not None:
        checks.integer("region", region, least=0, most=(known.regions or 1) - 1)

    def own(values: Any) -> np.ndarray:
        return np.asarray(values) if known.regions is None else np.asarray(values)[region]

    levels = own(known.axis) if levels is None else np.asarray(levels)
    count = np.where(own(state.belief.count) > 0, own(state.belief.count), np.nan)
    interval = (
        fresh_jit(type(method).interval)(method, state) if hasattr(method, "interval") else None
    )
    ax = curve(
        levels,
        own(snapshot.estimate),
        ax,
        means=np.where(count > 0, own(state.belief.mean), np.nan),
        errors=own(sigma) / np.sqrt(count),
        interval=interval and (own(interval[0]), own(interval[1])),
        truth=own(snapshot.world) if isinstance(snapshot.world, jax.Array) else None,
        **style,
    )
    if isinstance(pool := getattr(state.pool, "front", None), Pool):
        candidates = jax.jit(Candidates.of)(
            *jax.tree.map(own, (pool, state.belief)), known.outcome or own(sigma)
        )
        _draw_candidates(ax, levels, *jax.device_get((candidates.curves, candidates.probabilities)))
    return finish(ax, "level", f"value after {int(snapshot.n):,} measurements")


def _draw_candidates(ax: Axes, levels: np.ndarray, curves: np.ndarray, p: np.ndarray) -> None:
    order, darkness = np.argsort(levels), 0.15 + 0.75 * np.nan_to_num(p / p.max())
    for index, (values, alpha) in enumerate(zip(curves, darkness, strict=True)):
        label = "candidates" if index == darkness.argmax() else None
        ax.plot(levels[order], values[order], color="0.45", alpha=alpha, linewidth=1, label=label)


def actions(replay: Replay, ax: Axes | None = None, **style: Any) -> Axes:
    """Plot the action of each step of a replay: a level, a place, or a vector's coordinates."""
    checks.instance("replay", replay, Replay)
    asked = replay.action.value if isinstance(replay.action, Compensated) else replay.action
    if not isinstance(asked, np.ndarray):
        raise TypeError(f"the actions must be numbers or arrays, got {type(asked).__name__}")
    ax, columns = axes(ax), asked.reshape(len(asked), -1).T
    for index, column in enumerate(columns):
        label = f"coordinate {index}" if len(columns) > 1 else None
        dense = asked.size > MOST_VECTOR_POINTS
        look: dict[str, Any] = {
            "linestyle": "",
            "marker": ".",
            "markersize": 3,
            "label": label,
            "rasterized": dense,
        }
        ax.plot(replay.step, column, **look | line_style(style))
    ax.yaxis.set_major_locator(MaxNLocator(integer=asked.dtype.kind in "iu"))
    return finish(ax, "step", "measured at")
