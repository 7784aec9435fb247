"""Find the rows whose y is a slip of the hand, or a code for "missing", and no measurement.

A value is judged against the largest misses of the other rows, and not against their usual ones.
So noise with a long tail, which shows itself in those, keeps its large values.
"""

import re
from typing import Any

import numpy as np
from jaxtyping import Bool

CODE = re.compile(r"-99\.0|-?9{3,}\.(0|9+)")  # such as 9999 and −999.9
CODE_GAP = 1.5  # in ranges of the other values
GAPS = 6.0, 100.0, 100.0  # in largest other misses, for one wild value, two and three
LOG_GAP = 4  # the same on a logarithmic scale, on which a long right tail is an ordinary one
FEWEST_JUDGES, USUAL_JUDGES = 5, 16
DENSE = 30  # levels, beyond which a curve's last one cannot lie far from the one before


def find_wild(
    group: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    increasing: bool,
    trusted: Any = False,
) -> Bool[np.ndarray, " row"]:
    """A `trusted` row was typed by nobody, so it can hold only a code."""
    codes, wild = _codes(group, y, weight > 0), np.zeros(len(y), bool)
    order, rising = np.flatnonzero(~codes & (weight > 0)), y if increasing else -y
    order = order[np.lexsort((rising[order], x[order], group[order]))]
    if len(order) > FEWEST_JUDGES:
        wild[order[_slips(group[order], x[order], rising[order], np.sqrt(weight[order]))]] = True
    return codes | (wild & ~np.asarray(trusted))


def _codes(group: np.ndarray, y: np.ndarray, counted: np.ndarray) -> Bool[np.ndarray, " row"]:
    """Rows of nines that lie far outside the other values of their group."""
    maybe = np.unique(y[(abs(y) >= 99) & (np.floor(abs(y)) % 100 == 99)])
    is_code = counted & np.isin(y, [value for value in maybe if CODE.fullmatch(repr(float(value)))])
    if not is_code.any():
        return is_code
    others = counted & ~is_code
    low, high = (np.full(group.max() + 1, start) for start in (np.inf, -np.inf))
    np.minimum.at(low, group[others], y[others])
    np.maximum.at(high, group[others], y[others])
    low, high = low[group], high[group]
    reach = np.where(high > low, CODE_GAP * (high - low), np.where(high == low, abs(high), np.inf))
    with np.errstate(invalid="ignore"):
        return is_code & ((y > high + reach) | (y < low - reach))


def _slips(group: np.ndarray, x: np.ndarray, y: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The positions of the wild values, among rows that are sorted along rising curves."""
    plausible = _nearest_plausible(group, x, y)
    excess = abs(y - plausible) * precision
    spread = _means(group, abs(plausible - _means(group, plausible)[group]))
    rank = excess / np.maximum(spread[group], 1e-3 * spread.max() + 1e-300)
    top = np.argpartition(-rank, len(GAPS))[: len(GAPS)]
    top = top[np.argsort(-rank[top])]
    for count in range(np.count_nonzero(excess[top]), 0, -1):
        rest = np.delete(np.arange(len(y)), suspects := top[:count])
        size, miss = _misses(group[rest], x[rest], y[rest])
        miss *= precision[rest]
        limits = [
            _limit(
                size,
                miss,
                group[rest] == group[i],
                abs(plausible[i]),
                GAPS[count - 1],
                abs(y[i]) > abs(plausible[i]),
            )
            for i in suspects
        ]
        if (excess[suspects] > limits).all():
            return suspects
    return top[:0]


def _means(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(group, values) / np.maximum(np.bincount(group), 1)


def _places(group: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The place of each row, and each place's first and last row."""
    is_first = np.r_[True, (np.diff(group) != 0) | (np.diff(x) != 0)]
    first = np.flatnonzero(is_first)
    return np.cumsum(is_first) - 1, first, np.r_[first[1:], len(x)] - 1


def _shifted(values: np.ndarray, group: np.ndarray, by: int) -> np.ndarray:
    """The value `by` places further along the same curve, or NaN."""
    index = np.arange(len(values)) + by
    inside = np.clip(index, 0, len(values) - 1)
    return np.where((index == inside) & (group[inside] == group), values[inside], np.nan)


def _nearest_plausible(group: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each y, moved within what the other rows of its level and the next two levels allow."""
    place, first, last = _places(group, x)
    own, count = group[first], last - first + 1
    lower, upper = y[first + (count - 1) // 2], y[first + count // 2]
    before, after = (
        [_shifted(v, own, s * k) for k in (1, 2)] for v, s in ((lower, -1), (upper, 1))
    )
    low, high = np.fmin(*before), np.fmax(*after)
    # Where levels are dense, the end of a curve is held to its neighbours, unless it takes off.
    is_dense = np.bincount(own)[own] >= DENSE
    far_before, far_after = _shifted(lower, own, -8), _shifted(upper, own, 8)
    high = np.where(
        np.isnan(high) & is_dense, np.fmax(*before) + 8 * abs(before[0] - far_before), high
    )
    low = np.where(np.isnan(low) & is_dense, np.fmin(*after) - 8 * abs(far_after - after[0]), low)
    low, high = (np.where(count > 2, np.nan, end)[place] for end in (low, high))
    repeated, rows = (count > 1)[place], np.arange(len(y))
    low = np.fmin(
        low, np.where(repeated, np.where(rows == first[place], upper[place], lower[place]), np.nan)
    )
    high = np.fmax(
        high, np.where(repeated, np.where(rows == last[place], lower[place], upper[place]), np.nan)
    )
    return np.fmin(np.fmax(y, low), high)


def _misses(group: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The size of the curve at each row, and how far the row lies from it, or NaN."""
    place, first, last = _places(group, x)
    own, count, level = group[first], last - first + 1, x[first]
    median = (y[first + (count - 1) // 2] + y[first + count // 2]) / 2
    (x0, y0), (x1, y1) = ((_shifted(level, own, by), _shifted(median, own, by)) for by in (-1, 1))
    centre = np.where(count > 1, median, y0 + (y1 - y0) * (level - x0) / (x1 - x0))[place]
    return abs(centre), abs(y - centre) * np.where(count == 2, 2**0.5, 1)[place]


def _limit(
    size: np.ndarray, miss: np.ndarray, is_own: np.ndarray, at: float, gap: float, outward: bool
) -> float:
    """The largest miss that is no slip where the curve's size is `at`. Noise may grow with it."""
    size, is_own, miss = (x[~np.isnan(miss)] for x in (size, is_own, miss))
    if len(miss) < FEWEST_JUDGES or (usual := np.median(miss)) == 0:  # as for rare events
        return np.inf
    size = np.maximum(size, 2 * usual)
    distance, judges = abs(np.log(size / max(at, 2 * usual))), np.zeros(len(miss), bool)
    for among in (np.flatnonzero(is_own), np.arange(len(miss))):
        nearest = np.argsort(distance[among], kind="stable")[: max(USUAL_JUDGES, len(among) // 2)]
        judges[among[nearest]] = True
    largest = (miss * np.maximum(at / size, 1))[judges].max()
    gap = max(gap, 1e6 ** (1 / judges.sum()))  # a few rows may all lie close by chance
    at = max(at, 2 * usual)
    share = (miss / np.maximum(size, at))[judges].max()
    return max(gap * largest, outward * at * ((1 + share) ** LOG_GAP - 1))
