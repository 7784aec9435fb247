"""The level that gives a target response: from a line where one fits, and else from a curve."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdpr._numbers import checks
from jaxdpr.data._answers import Answer, Curve, Estimate, too_little
from jaxdpr.data._bands import Band, fit_bands
from jaxdpr.data._learning.believing import outcome_of
from jaxdpr.data._learning.doubts import doubt_direction, noise_is_shown
from jaxdpr.data._learning.lines import carried_over, line_fits, line_root, own_slope
from jaxdpr.data._learning.rows import Measurements, measurements
from jaxdpr.data._reading.tables import DataTable, check_reading, read_table
from jaxdpr.data._wording import option, plain, rounded, some


@dataclass(frozen=True)
class Targeting(Answer):
    """Where to measure next, and where the target is thought to lie.

    Attributes:
        next_level: `root`, clipped to `least` and `most`.
        root: The estimate of the level that gives the target.
        interval: The confidence interval for `root`. An end that is unknown is infinite.
        slope: That of the response at `root`.
        levels, responses: The measurements.
        beyond_data: Whether `root` lies outside the measured levels.
        curve: The fitted curve, if a line did not fit.
    """

    next_level: float
    root: float
    interval: tuple[float, float]
    confidence: float
    slope: float
    levels: Float[np.ndarray, " row"]
    responses: Float[np.ndarray, " row"]
    beyond_data: bool
    curve: Curve | None

    @property
    def estimate(self) -> float:
        """`root`, under the name that `Fit.reach` gives it."""
        return self.root


def target(
    data: Any,
    *,
    x: Any,
    y: Any,
    target: float,
    trials: Any = None,
    slope_bounds: tuple[float, float] | None = None,
    least: float | None = None,
    most: float | None = None,
    confidence: float = 0.95,
    correlated: bool = False,
    keep_wild: bool = False,
    **reading: str | None,
) -> Targeting:
    """Estimate the x at which y equals `target`, where y only rises, or only falls, with x.

    If a straight line fits, this is its root, with Fieller's interval. Otherwise it is where the
    curve of `curves.DoseResponse` reaches the target.

    Args:
        data: A path, a DataFrame or a dict of columns.
        x, y: The names of columns.
        target: The response to reach.
        trials: The column that says out of how many y counts successes. `target` is then a chance.
        slope_bounds: The least and greatest change in y for one unit of x, both of one sign. They
            steady a line through few rows.
        least, most: Limits on the next level.
        confidence: The confidence level of the interval.
        correlated: Whether the rows are in order of time, with errors that may carry over.
        keep_wild: Whether to use a y that seems to be mistyped.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """
    bounds = _checked(target, trials, slope_bounds, least, most, confidence)
    checks.boolean("correlated", correlated)
    check_reading("target", reading)
    table = read_table(data, x=x, y=y, trials=trials, **reading)
    rising = _direction(table, bounds)
    rows = measurements(table, rising, keep_wild, once=False)
    order = slice(None) if correlated else np.lexsort((rows.y, rows.x))
    levels, responses, notes = rows.x[order], rows.y[order], list(rows.notes)

    is_share = trials is not None or np.isin(responses, (0, 1)).all()
    if np.ptp(levels) == 0 or (not is_share and line_fits(levels, responses, correlated, bounds)):
        found, slope = line_root(levels, responses, target, bounds, confidence, correlated)
        curve, assumed = None, "A straight line near the target"
        notes += _on_the_line(levels, responses, bounds, found)
    else:
        band = _band(table, rows, rising, confidence, correlated, notes)
        found, slope = _on_the_curve(band, target)
        curve, assumed = band.curve, "A curve, since the data do not show a straight line"
    root, low, high = map(float, found)
    next_level = float(np.clip(root, -np.inf if least is None else least, most))
    if next_level != root:
        notes.append(f"The target seems to lie past the limit, at {rounded(root, high - low)}.")
    if beyond := not levels.min() <= root <= levels.max():
        notes.append(
            f"The answer is an extrapolation: it lies beyond the data, whose {table.names['x']} "
            f"runs from {plain(levels.min())} to {plain(levels.max())}."
        )
    sentence = f"{assumed}, with a slope of {rounded(slope)}{' at the target' * bool(curve)}."
    return Targeting(
        table.names, (sentence,), tuple(notes), next_level, root, (low, high), confidence, slope,
        levels, responses, beyond, curve,
    )  # fmt: skip


def _checked(target: Any, trials: Any, bounds: Any, least: Any, most: Any, confidence: Any) -> Any:
    """Check the options, and return the slope bounds in order."""
    checks.finite(option("target"), target)
    if trials is not None:
        checks.within(f"with {option('trials')}, {option('target')}", target, 0, 1, "()")
    checks.within(option("confidence"), confidence, 0, 1, "()")
    for name, limit in {"least": least, "most": most}.items():
        if limit is not None:
            checks.finite(option(name), limit)
    if least is not None and most is not None and least > most:
        raise ValueError(f"{option('least', plain(least))} is above {option('most', plain(most))}")
    if bounds is None:
        return None
    checks.finite(option("slope_bounds"), bounds, ndim=1)
    if len(bounds) != 2 or np.sign(bounds).prod() <= 0:
        raise ValueError(f"{option('slope_bounds')} must be two numbers of one sign, got {bounds}")
    return np.sort(bounds).astype(float)


def _direction(table: DataTable, bounds: np.ndarray | None) -> bool:
    """Whether y rises. Ranks decide it, so that a wild value cannot."""
    if bounds is not None:
        return bool(bounds[0] > 0)
    columns = table.without_gaps(at_least_one=True)
    if np.ptp(columns["x"]) == 0:
        raise ValueError(
            f"all rows have one level: measure another, or give {option('slope_bounds')}"
        )
    y = columns["y"] / np.maximum(columns.get("trials", 1), 1)
    ranks = (
        np.searchsorted(np.sort(v), v) + np.searchsorted(np.sort(v), v, "right")
        for v in (columns["x"], y)
    )
    if np.ptp(y) == 0:
        raise ValueError(f"{table.names['y']} is the same in every row, so it shows no direction")
    return own_slope(*ranks) >= 0


def _on_the_line(
    levels: Any, responses: Any, bounds: np.ndarray | None, found: Estimate
) -> list[str]:
    notes = []
    if np.ptp(levels) == 0:
        notes.append(
            f"All rows have one level, so the slope is the middle of {option('slope_bounds')}."
        )
    elif (
        bounds is not None and not bounds[0] <= (slope := own_slope(levels, responses)) <= bounds[1]
    ):
        notes.append(
            f"The data's own slope, {rounded(slope)}, is outside {option('slope_bounds')} "
            f"({some(list(map(plain, bounds)))}); the answer is only as good as the bounds."
        )
    elif len(np.unique(levels)) == 2:
        notes.append("Two levels cannot show whether the response is straight.")
    if np.isinf([found.low, found.high]).any():
        few = "Too little data to estimate the noise: the interval needs three rows."
        notes.append(
            few
            if len(levels) < 3
            else "The data do not rule out a flat line, so the interval has no end."
        )
    return notes


def _band(
    table: DataTable,
    rows: Measurements,
    rising: bool,
    confidence: float,
    correlated: bool,
    notes: list[str],
) -> Band:
    outcome, sigmas = outcome_of(table.names, None), np.array([np.nan])
    bands, places, fitted = fit_bands(rows.tally, rising, sigmas, outcome, confidence)
    if correlated:  # a drift can pass for a turn
        fitted = fitted._replace(
            noise=dataclasses.replace(fitted.noise, sigma=3 * fitted.noise.sigma)
        )
    if (
        doubt := doubt_direction(table.names, rows.tally.groups, places, fitted, not rising)
    ) and doubt.certain:
        against = f"data run against the sign of {option('slope_bounds')}"
        raise ValueError(f"the {doubt.text if 'neither' in doubt.text else against}")
    if not noise_is_shown(fitted).all():
        notes.append(f"There is no interval, with {too_little().partition(':')[0]}.")
    (band,) = bands.values()
    if not correlated or len(rows.y) < 4:
        return band
    own = band.curve
    more = carried_over(rows.x, rows.y, own, confidence)
    low, high = (
        own.fit - np.hypot(own.fit - own.low, more),
        own.fit + np.hypot(own.high - own.fit, more),
    )
    along = slice(None, None, 1 if rising else -1)
    low, high = (
        np.maximum.accumulate(low[along])[along],
        np.minimum.accumulate(high[along][::-1])[::-1][along],
    )
    return band._replace(curve=dataclasses.replace(own, low=low, high=high))


def _on_the_curve(band: Band, target: float) -> tuple[Estimate, float]:
    """Past an end, follow the curve's last stretch, for at most the width of the data."""
    found, x, y = band.reach(np.asarray(target, float)), band.curve.levels, band.curve.fit
    is_after = (target > y[-1]) == band.increasing and np.isnan(found.estimate)
    at = found.estimate if np.isfinite(found.estimate) else x[-1 if is_after else 0]
    near = np.clip(np.searchsorted(x, at) + np.array([-2, 1]), 0, len(x) - 1)
    slope = float(np.diff(y[near])[0] / np.diff(x[near])[0])
    if np.isfinite(found.estimate):
        return found, slope
    gap = abs(target - np.interp(at, x, y))
    step = min(gap / abs(slope) if slope else np.inf, np.ptp(x))
    return found._replace(estimate=at + (step if is_after else -step)), slope
