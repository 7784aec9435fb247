"""The level that gives a target response, by iterated least squares on a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdpr import design
from jaxdpr._numbers import checks
from jaxdpr.data._answers import Answer
from jaxdpr.data._reading.tables import read_table
from jaxdpr.data._wording import plain, rounded, some


@dataclass(frozen=True)
class Targeting(Answer):
    """Where to measure next, and where the target is thought to lie.

    Attributes:
        next_level: `root`, clipped to `least` and `most`.
        root: The estimate of the level that gives the target.
        interval: The confidence interval for `root`; infinite until the noise can be estimated.
        slope: The least-squares slope, clipped to `slope_bounds`.
        levels, responses: The measurements.
    """

    next_level: float
    root: float
    interval: tuple[float, float]
    confidence: float
    slope: float
    levels: Float[np.ndarray, " row"]
    responses: Float[np.ndarray, " row"]


def target(
    data: Any,
    *,
    x: Any,
    y: Any,
    target: float,
    slope_bounds: tuple[float, float],
    least: float | None = None,
    most: float | None = None,
    confidence: float = 0.95,
    correlated: bool = False,
    **reading: str | None,
) -> Targeting:
    """Estimate the x at which y equals `target`, where y is close to a straight line in x.

    The estimate is x̄ − (ȳ − target)/β̂, with the least-squares slope β̂ clipped to `slope_bounds`.

    Args:
        data: A path, a DataFrame or a dict of columns.
        x, y: The names of columns.
        target: The response to reach.
        slope_bounds: The least and greatest change in y for one unit of x, both of one sign.
        least, most: Limits on the next level.
        confidence: The confidence level of the interval.
        correlated: Whether the rows are in order of time, with errors that may carry over.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """
    for option, limit in {"--least": least, "--most": most}.items():
        if limit is not None:
            checks.finite(option, limit)
    if least is not None and most is not None and least > most:
        raise ValueError(f"--least {plain(least)} is above --most {plain(most)}")
    checks.finite("--slope-bounds", slope_bounds, ndim=1)
    # The starting levels (0, 1) are never used, because the table supplies the first measurements.
    method = design.IteratedLeastSquares(np.sort(slope_bounds), (0, 1), confidence=confidence)
    table = read_table(data, x=x, y=y, **reading)
    columns = table.without_gaps(at_least_one=True)
    order = slice(None) if correlated else np.lexsort((columns["y"], columns["x"]))
    levels, responses = columns["x"][order], columns["y"][order]
    advice = design.advise(method, levels, responses, target, correlated)

    root, slope = float(advice.root), float(advice.diagnostics["slope"])
    next_level = float(np.clip(root, -np.inf if least is None else least, most))
    low, high = map(float, advice.interval)
    notes = [*table.notes, *_doubts(levels, responses, method.slope_bounds)]
    if np.isinf(low):
        notes.append("Too little data to estimate the noise: the interval needs three rows.")
    if next_level != root:
        notes.append(f"The target seems to lie past the limit, at {rounded(root, high - low)}.")
    assumed = (f"A straight line near the target, with a slope of {rounded(slope)}.",)
    return Targeting(
        table.names, assumed, tuple(notes), next_level, root, (low, high), confidence, slope,
        levels, responses,
    )  # fmt: skip


def _doubts(levels: np.ndarray, responses: np.ndarray, bounds: np.ndarray) -> list[str]:
    x, y = levels - levels.mean(), responses - responses.mean()
    if np.ptp(levels) == 0:
        return ["All rows have one level, so the slope is the middle of --slope-bounds."]
    if bounds[0] <= (slope := x @ y / (x @ x)) <= bounds[1]:
        return []
    return [
        f"The data's own slope, {rounded(slope)}, is outside --slope-bounds "
        f"({some([plain(bound) for bound in bounds])}); the answer is only as good as the bounds."
    ]
