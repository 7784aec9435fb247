"""`fit`: fit a monotone curve to a table, with confidence intervals."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float
from scipy.special import fdtrc

from jaxdpr._numbers import checks
from jaxdpr.data._answers import Answer, Curve, against_direction, describe_noise
from jaxdpr.data._learning.noise import CLEAR_TREND, TOO_LITTLE, Noise, estimate_noise, trend
from jaxdpr.data._learning.tally import Tally, lookalikes, tally_rows
from jaxdpr.data._reading.tables import DataTable, read_table
from jaxdpr.data._wording import some
from jaxdpr.isotonic import isotonic_regression

LARGEST_FIT = 10**7  # groups × the levels of the largest
WINDOW_GROWTH = 3
MISFIT_BELOW = 0.001  # the p-value at which the data are said not to be monotone

ByLevel = Float[np.ndarray, "group level"]


@dataclass(frozen=True)
class Fit(Answer):
    """The fitted curve of each group. A table without groups has one curve, called "all"."""

    curves: dict[str, Curve]
    confidence: float


def fit(
    data: Any,
    *,
    x: Any,
    y: Any,
    weight: Any = None,
    group: Any = None,
    decreasing: bool = False,
    sigma: Any = None,
    confidence: float = 0.95,
    **reading: str | None,
) -> Fit:
    """The isotonic regression of column y on column x, in each group.

    Args:
        data: A path, a DataFrame or a dict of columns.
        x, y, weight, group: The names of columns. A row of weight w has variance σ²/w.
        decreasing: Whether y falls as x grows.
        sigma: The noise σ, for all groups or as a mapping; estimated by default.
        confidence: The least chance that the interval at a level holds the true curve.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """
    checks.boolean("decreasing", decreasing)
    table = read_table(data, x=x, y=y, weight=weight, group=group, **reading)
    return fit_table(table, decreasing, sigma, confidence)


def fit_table(table: DataTable, decreasing: bool, sigma: Any, confidence: float) -> Fit:
    checks.within("--confidence", confidence, 0, 1, "()")
    tally = tally_rows(table.without_gaps(at_least_one=True))
    if not (has_weight := tally.total(tally.weight) > 0).all():
        where = f" of {tally.groups[has_weight.argmin()]!r}" if "group" in table.names else ""
        raise ValueError(f"every weight{where} is zero")
    noise = estimate_noise(tally, sigma, share=False)

    present = _present(tally)
    means, weights = np.zeros((2, *present.shape))
    means[present], weights[present] = tally.mean, tally.weight
    with jax.enable_x64():
        fitted = np.asarray(isotonic_regression(means, weights, not decreasing))[present]
    rising = -means if decreasing else means
    above = _upper_bounds(rising, weights, noise, confidence)
    below = -_upper_bounds(-rising[:, ::-1], weights[:, ::-1], noise, confidence)[:, ::-1]
    low, high = (-above, -below) if decreasing else (below, above)

    curves = {}
    mean = np.where(tally.weight > 0, tally.mean, np.nan)
    columns = tally.level, fitted, low[present], high[present], tally.rows, mean
    for name, own_sigma, *own in zip(
        tally.groups, noise.sigma.tolist(), *map(tally.split, columns), strict=True
    ):
        levels, values, lows, highs, count, mean = own
        values = np.interp(levels, levels[count > 0], values[count > 0])
        lows, highs = np.minimum(lows, values), np.maximum(highs, values)
        curves[name] = Curve(own_sigma, levels, values, lows, highs, count, mean)

    notes = [*table.notes, *lookalikes(table.columns)]
    notes += _doubts(table, tally, fitted, noise, decreasing)
    assumed = describe_noise(noise, tally.groups)
    return Fit(table.names, tuple(assumed), tuple(notes), curves, confidence)


def _present(tally: Tally) -> Bool[np.ndarray, "group level"]:
    """Mask the real levels of an array with one row a group, padded to the longest row."""
    lengths = np.bincount(tally.group)
    if len(lengths) * lengths.max() > LARGEST_FIT:
        raise ValueError(
            f"{len(lengths):,} groups × {lengths.max():,} levels is past the limit of "
            f"{LARGEST_FIT:,}; round x, or fit the largest group alone"
        )
    return np.arange(lengths.max()) < lengths[:, None]


def _upper_bounds(means: ByLevel, weights: ByLevel, noise: Noise, confidence: float) -> ByLevel:
    """Upper confidence bounds for a rising curve f, at each level x.

    The bound is the least of ȳ + tσ/√w over windows of 1, 3, 9, … levels from x upwards, since the
    mean of f over each such window is at least f(x). The chance of error is split among the
    windows, so the bound holds for any monotone curve and any number of rows (after Dümbgen 2003).
    """
    remaining = np.cumsum(weights[:, ::-1] > 0, 1)[:, ::-1]
    order = np.argsort(weights == 0, 1, kind="stable")  # measured levels first, in order
    sums = np.take_along_axis(np.stack([weights * means, weights]), order[None], 2)
    sizes = WINDOW_GROWTH ** np.arange(np.log(remaining.max()) // np.log(WINDOW_GROWTH) + 2)
    windows = np.searchsorted(sizes, remaining[:, :1] - np.arange(means.shape[1]))
    chances = (1 - confidence) / 2 / np.arange(1, len(sizes) + 1)
    margins = noise.quantile(chances) * noise.sigma[:, None]
    margin = np.take_along_axis(margins, windows, 1)

    bounds = np.full((len(means), means.shape[1] + 1), np.inf)
    for size in sizes.astype(int):
        total, weight = sums
        with np.errstate(invalid="ignore", divide="ignore"):  # past a group's last level
            bounds[:, :-1] = np.fmin(bounds[:, :-1], total / weight + margin / np.sqrt(weight))
        shorter, sums = sums, sums.copy()
        for shift in range(size, WINDOW_GROWTH * size, size):
            sums[..., :-shift] += shorter[..., shift:]
    return np.take_along_axis(bounds, remaining[:, :1] - remaining, 1)


def _doubts(
    table: DataTable, tally: Tally, fitted: np.ndarray, noise: Noise, decreasing: bool
) -> list[str]:
    groups, doubts = np.array(tally.groups), []
    against = trend(tally, noise.sigma) * (1 if decreasing else -1) > CLEAR_TREND
    if against.any():
        doubts.append(f"The {against_direction(table.names, groups[against], decreasing)}.")
    misfit = tally.total(tally.weight * (tally.mean - fitted) ** 2)
    freedom = np.maximum(tally.total(tally.weight > 0) - 1, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        bent = ~against & (
            fdtrc(freedom, np.clip(noise.freedom, 1, 1e9), misfit / freedom / noise.sigma**2)
            < MISFIT_BELOW
        )
    if bent.any():
        where = f" in {some(groups[bent])}" if "group" in table.names else ""
        doubts.append(
            f"The data{where} are not monotone: they stray from the fit by more than their noise."
        )
    if np.isnan(noise.sigma).any():
        doubts.append(f"There are no intervals, with {TOO_LITTLE}.")
    return doubts
