"""Estimate the noise of a measurement from the table, and test for a trend against it."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import chdtrc, stdtrit

from jaxdpr._numbers import checks
from jaxdpr.data._learning.tally import Tally, for_each_group

LEAST_FREEDOM = 2
AMPLE_FREEDOM = 10
UNEQUAL_BELOW = 0.01  # the p-value at which groups stop sharing one noise level
CLEAR_TREND = 2.0  # standard errors

GIVEN, REPEATS, NEIGHBOURS = "given", "estimated from repeats", "estimated from neighbouring levels"
TOO_LITTLE = (
    "too little data to estimate the noise: give --sigma, the standard deviation of one "
    "measurement, or repeat at least two measurements"
)


class Noise(NamedTuple):
    """The standard deviation σ of a measurement of weight one; NaN where the data cannot say."""

    sigma: Float[np.ndarray, " group"]
    freedom: Float[np.ndarray, " group"]
    source: np.ndarray

    def quantile(self, chance: Any) -> Float[np.ndarray, "group chance"]:
        """Student's t that is exceeded with this chance, which allows for the error in σ."""
        return -stdtrit(np.clip(self.freedom, 1, 1e9)[:, None], chance)


class _Scatter(NamedTuple):
    """A sum of squares whose mean is σ² times `freedom`."""

    squares: Any
    freedom: Any

    def total(self) -> "_Scatter":
        return _Scatter(*(np.full(len(each), np.sum(each)) for each in self))

    def where(self, condition: Any, other: "_Scatter") -> "_Scatter":
        return _Scatter(*np.where(condition, self, other))


def estimate_noise(tally: Tally, given: Any, share: bool) -> Noise:
    """Estimate σ for each group. A group with too little data gets the σ of all groups together.

    With `share`, all groups have one σ unless Bartlett's test finds that they differ.
    """
    tally = tally.measured()
    repeats = _Scatter(tally.total(tally.squares), tally.total(tally.rows - 1))
    neighbours = _among_neighbours(tally)
    common_by_repeats = _repeats_suffice(repeats.total(), neighbours.total())
    common = repeats.total().where(common_by_repeats, neighbours.total())
    own_by_repeats = common_by_repeats if share else _repeats_suffice(repeats, neighbours)
    own = repeats.where(own_by_repeats, neighbours)

    apart = (own.freedom >= LEAST_FREEDOM) & ((own.squares > 0) | (own.freedom >= AMPLE_FREEDOM))
    if share and not _differ(_Scatter(own.squares[apart], own.freedom[apart])):
        apart[:] = False
    squares, freedom = own.where(apart, common)
    sigma = np.sqrt(squares / np.where(freedom >= LEAST_FREEDOM, freedom, np.nan))
    source = np.where(np.where(apart, own_by_repeats, common_by_repeats), REPEATS, NEIGHBOURS)

    for group, value in enumerate(for_each_group("--sigma", given, tally.groups)):
        if value is not None:
            checks.positive("--sigma", value)
            sigma[group], freedom[group], source[group] = value, np.inf, GIVEN
    return Noise(sigma, freedom, source)


def _among_neighbours(tally: Tally) -> _Scatter:
    """How far each mean lies from the line through its two neighbours (Gasser et al. 1986).

    A bend in the curve inflates this. Neighbouring terms share means, so each counts as half.
    """
    middle = 1 + np.flatnonzero(tally.group[:-2] == tally.group[2:])
    x, y, w = (
        [column[middle + side] for side in (-1, 0, 1)]
        for column in (tally.level, tally.mean, tally.weight)
    )
    left = (x[2] - x[1]) / (x[2] - x[0])
    miss = left * (y[0] - y[1]) + (1 - left) * (y[2] - y[1])
    squares = miss**2 / (left**2 / w[0] + 1 / w[1] + (1 - left) ** 2 / w[2])
    group, groups = tally.group[middle], len(tally.groups)
    terms = np.bincount(group, None, groups)
    worth = np.where(terms > 1, 0.5, 1)
    return _Scatter(worth * np.bincount(group, squares, groups), worth * terms)


def _repeats_suffice(repeats: _Scatter, neighbours: _Scatter) -> Bool[np.ndarray, " group"]:
    """Whether to estimate σ from repeats, which are unbiased, and not from neighbouring levels.

    A few repeats that are all equal would give σ = 0, so they are a last resort.
    """
    needed = np.clip(neighbours.freedom / 4, LEAST_FREEDOM, AMPLE_FREEDOM)
    needed = np.where(repeats.squares > 0, needed, AMPLE_FREEDOM)
    return (repeats.freedom >= needed) | (neighbours.freedom < LEAST_FREEDOM)


def _differ(scatter: _Scatter) -> bool:
    """Bartlett's test of equal variances."""
    squares, freedom = scatter
    if len(squares) < 2 or not squares.all():
        return len(squares) >= 2 and squares.any()
    statistic = np.sum(freedom * np.log(squares.sum() / freedom.sum() * freedom / squares))
    correction = 1 + (np.sum(1 / freedom) - 1 / freedom.sum()) / (3 * (len(squares) - 1))
    return chdtrc(len(squares) - 1, statistic / correction) < UNEQUAL_BELOW


def trend(tally: Tally, sigma: Float[np.ndarray, " group"]) -> Float[np.ndarray, " group"]:
    """The slope of the means against the rank of their level, in standard errors.

    Where σ is zero or unknown, any slope other than zero counts as a clear trend.
    """
    tally = tally.measured()
    group, weight = tally.group, tally.weight
    first = np.searchsorted(group, group)
    rank = np.arange(len(group)) - first
    rank = rank - tally.total(weight * rank)[group] / tally.total(weight)[group]
    rise = tally.total(weight * rank * (tally.mean - tally.mean[first]))
    error = sigma * np.sqrt(tally.total(weight * rank**2))
    return np.divide(rise, error, out=np.sign(rise) * 2.0 * CLEAR_TREND, where=error > 0)
