"""Lay out the places, each a level of a group, that a curve method is run on."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdpr._numbers import checks
from jaxdpr.data._learning.ladder import ladder
from jaxdpr.data._learning.tally import Tally, for_each_group
from jaxdpr.data._wording import option, plain

LARGEST_FIT, LARGEST_PADDED = 10**7, 10**4  # groups × the levels of the largest
MOST_LEVELS = 200
MOST_GROUPS = 1_000
LARGEST_WORK, USUAL_WORK = 10**8, 2 * 10**6  # groups × levels³
MOST_SHARED_LEVELS = 50
RUNGS = 12, 48  # the fewest and the most round levels that advice puts between the measured ones
FINE_RUNGS, FINE_PLACES = 96, 2 * 10**5  # the same for reading a curve, and in all its groups
BELOW, FINE_BELOW = 4, 30  # how far they reach below the first level after a zero
PADDED_TO = 16  # levels, so that a new one seldom needs a new program
NEAR_ZERO = 0.05  # of the highest level; if many levels start below this, a budget may give zero
SLOPE_WINDOW = 5  # places


class Places(NamedTuple):
    """Each group's levels and the data at them, with one row a group.

    A short row is padded with its last level, and `present` is False on the padding. `allowed`
    marks the levels within `least` and `most`, and `added` those that lie between measured ones.
    """

    level: Float[np.ndarray, "group level"]
    present: Bool[np.ndarray, "group level"]
    allowed: Bool[np.ndarray, "group level"]
    added: Bool[np.ndarray, "group level"]
    rows: Int[np.ndarray, "group level"]
    weight: Float[np.ndarray, "group level"]
    mean: Float[np.ndarray, "group level"]
    squares: Float[np.ndarray, "group level"]
    lowest: Float[np.ndarray, "group level"]
    highest: Float[np.ndarray, "group level"]
    whole: Bool[np.ndarray, "group level"]
    located: Int[np.ndarray, " place"]
    """Where each place of the tally lies in these arrays, once they are flattened."""
    grain: Float[np.ndarray, " group"]
    """The finest step of x between a group's levels; infinite if only those may be chosen."""

    def nearest(self, group: np.ndarray, x: np.ndarray) -> Int[np.ndarray, " row"]:
        """The flat index of each row's nearest level."""
        return _nearest(self.level, self.present, group, x)


def _nearest(level: np.ndarray, present: np.ndarray, group: np.ndarray, x: np.ndarray) -> Any:
    found, order = np.empty(len(x), int), np.argsort(group, kind="stable")
    for index, own in enumerate(
        np.split(order, np.searchsorted(group[order], range(1, len(level))))
    ):
        row = level[index, present[index]]
        found[own] = index * level.shape[1] + np.searchsorted(row[:-1] + np.diff(row) / 2, x[own])
    return found


def _filled(tally: Tally, level: Any, present: Any, allowed: Any, added: Any, grain: Any) -> Places:
    """Put the data at the nearest levels. Those that move take their curve's slope into account."""
    index, means = _nearest(level, present, tally.group, tally.level), tally.mean

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(index, values, level.size).astype(float).reshape(level.shape)

    def extreme(pick: Any, values: np.ndarray, empty: float) -> np.ndarray:
        pick.at(found := np.full(level.size, empty), index, values)
        return found.reshape(level.shape)

    weight = total(tally.weight)
    lowest, highest = (
        extreme(np.minimum, tally.lowest, np.inf),
        extreme(np.maximum, tally.highest, -np.inf),
    )
    if (offset := tally.level - level.flat[index]).any():
        x, y = (total(tally.weight * v) / np.maximum(weight, 1e-300) for v in (offset, means))
        means = means - _slopes(level + x, y, weight).flat[index] * offset
    # Differences from one mean of each place are exactly zero where nothing was merged.
    origin = extreme(np.maximum, np.where(tally.weight > 0, means, -np.inf), -np.inf)
    origin = np.where(weight > 0, origin, 0)
    mean = origin + total(tally.weight * (means - origin.flat[index])) / np.maximum(weight, 1e-300)
    squares = total(tally.squares + tally.weight * (means - mean.flat[index]) ** 2)
    if offset.any():  # no mean may cross a bound that the rows respect
        ends = lowest.min(1, keepdims=True), highest.max(1, keepdims=True)
        mean = np.where(
            weight > 0,
            np.clip(
                mean,
                np.where(ends[0] >= 0, 0, -np.inf),
                np.where((ends[0] >= 0) & (ends[1] <= 1), 1, np.inf),
            ),
            0,
        )
    data = total(tally.rows).astype(np.int32), weight, mean, squares, lowest, highest
    return Places(level, present, allowed, added, *data, total(~tally.whole) == 0, index, grain)


def _slopes(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """At each place, that of the line through the few measured places around it."""
    slopes = np.zeros_like(x)
    for group, own in enumerate(weight > 0):
        if (count := own.sum()) > 1:
            width = min(SLOPE_WINDOW, count)
            near = np.clip(np.arange(count) - width // 2, 0, count - width)[:, None] + range(width)
            dx = x[group, own][near] - x[group, own][near].mean(1, keepdims=True)
            slopes[group, own] = (dx * y[group, own][near]).sum(1) / (dx**2).sum(1)
    return slopes


def as_measured(tally: Tally) -> Places:
    """Each group's own levels. Small tables are padded, so that they share a compiled program."""
    lengths = np.bincount(tally.group)
    if len(lengths) * lengths.max() > LARGEST_FIT:
        raise ValueError(
            f"{len(lengths):,} groups × {lengths.max():,} levels is past the limit of "
            f"{LARGEST_FIT:,}; round x, or fit the largest group alone"
        )
    width = int(lengths.max())
    width = size_class(width) if len(lengths) * width < LARGEST_PADDED else width
    level, present = _padded(tally.split(tally.level), width)
    return _filled(tally, level, present, present, ~present, np.full(len(level), np.inf))


def at_levels_of_all(tally: Tally, levels: np.ndarray) -> Places:
    """The same levels for every group, among which are all that were measured."""
    level = np.tile(levels, (len(tally.groups), 1))
    present = np.ones(level.shape, bool)
    return _filled(tally, level, present, present, ~present, np.full(len(level), np.inf))


def size_class(size: int) -> int:
    """The least power of four, from 16 on, that is at least `size`."""
    return max(16, 4 ** ((size - 1).bit_length() + 1 >> 1))


def _padded(rows: list[np.ndarray], width: int) -> tuple[np.ndarray, np.ndarray]:
    lengths, columns = np.array([len(row) for row in rows]), np.arange(width)
    first = np.cumsum(lengths) - lengths
    level = np.concatenate(rows)[first[:, None] + np.minimum(columns, lengths[:, None] - 1)]
    return level, columns < lengths[:, None]


def finely(tally: Tally) -> Places:
    """Levels that lie close enough together for a curve to be read off between them."""
    count = int(np.clip(FINE_PLACES // len(tally.groups), RUNGS[0], FINE_RUNGS))
    rows = [
        np.union1d(
            own if len(own) <= count / 2 else own[[0, -1]],
            ladder(own, count, False, below=FINE_BELOW),
        )
        for own in tally.split(tally.level)
    ]
    level, present = _padded(rows, _rounded_up(max(map(len, rows)), 4 * PADDED_TO))
    return _filled(tally, level, present, present, present, np.zeros(len(rows)))


def _rounded_up(length: int, multiple: int) -> int:
    return multiple * math.ceil(length / multiple)


def lay_out(tally: Tally, levels: Any, least: Any, most: Any, tops: np.ndarray | None) -> Places:
    """Offer each group its measured levels, other groups' levels between them, and `levels`.

    A group with too many measured levels has its rows gathered at round ones instead.

    Args:
        tops: If given, a group without `levels` is also offered round levels between its measured
            ones, mainly up to its top. They are whole if the measured ones are.
    """
    groups, shared = tally.groups, np.unique(tally.level)
    if len(groups) > MOST_GROUPS:
        raise ValueError(
            f"there are {len(groups):,} groups; the limit for advice is {MOST_GROUPS:,}"
        )
    limit = min(MOST_LEVELS, int(np.cbrt(LARGEST_WORK // len(groups))))
    count = int(np.clip(np.cbrt(USUAL_WORK / len(groups)), *RUNGS))
    shared = shared if len(shared) <= MOST_SHARED_LEVELS else shared[:0]
    low, high = _limits("least", least, groups, -np.inf), _limits("most", most, groups, np.inf)
    rows, kept, grain = [], [], np.full(len(groups), np.inf)
    given = for_each_group("levels", levels, groups)
    for index, (own, more) in enumerate(zip(tally.split(tally.level), given, strict=True)):
        if more is not None:
            checks.finite(option("levels"), more, ndim=1)
        elif not len(own):
            raise ValueError(
                f"{groups[index]!r} has no complete row; measure it, or give {option('levels')}"
            )
        between = shared[(own[0] < shared) & (shared < own[-1])] if len(own) else own
        row = np.unique(np.concatenate([own, between, [] if more is None else more]))
        rungs = row[:0]
        if more is not None:
            row = row if len(row) <= limit or not len(own) else np.union1d(more, own[[0, -1]])
        elif tops is not None or len(row) > limit:
            whole = bool((row % 1 == 0).all())
            is_gapless = whole and len(row) > np.ptp(row) and len(row) <= limit
            row = row if is_gapless or len(row) <= min(count, limit - count) else row[[0, -1]]
            top = np.inf if tops is None else min(tops[index], high[index])
            if not is_gapless:
                has_budget = tops is not None and np.isfinite(tops[index])
                if has_budget and len(own) > count and 0 < own[0] <= NEAR_ZERO * own[-1]:
                    row, own = np.union1d(row, [0]), np.r_[0, own]
                rungs = _rungs(own, count, whole, top, low[index], high[index])
            grain[index] = _grain(np.union1d(row, rungs), whole)
        rows.append(np.union1d(row, rungs))
        kept.append(row if more is not None or np.isin(own, row).all() else rows[-1])

    width = max(map(len, rows))
    if width > limit + (0 if levels is not None else count):
        among = f" among {len(groups):,} groups" if limit < MOST_LEVELS else ""
        raise ValueError(
            f"a curve has {width:,} levels, and the limit for advice{among} is {limit}; "
            f"give fewer in {option('levels')}"
        )
    varies = (
        any(len(row) > 2 and np.ptp(np.diff(row)) > 0 for row in rows) and np.isfinite(grain).any()
    )
    level, present = _padded(rows, _rounded_up(width, PADDED_TO) if varies else width)
    added = np.array([~np.isin(row, own) for row, own in zip(level, kept, strict=True)])
    allowed = present & (low[:, None] <= level) & (level <= high[:, None])
    for group in np.flatnonzero(~allowed.any(1))[:1]:
        raise ValueError(
            f"{option('least')} and {option('most')} leave {groups[group]!r} none of its levels, "
            f"which run from {plain(level[group, 0])} to {plain(level[group, -1])}; "
            f"{option('levels')} adds more"
        )
    return _filled(tally, level, present, allowed, added, grain)


def _rungs(own: np.ndarray, count: int, whole: bool, top: float, low: float, high: float) -> Any:
    """Round levels between the measured ones, and the limits themselves where they fall between."""
    limits = np.array([np.ceil(low), np.floor(high)] if whole else [low, high])
    return np.union1d(
        ladder(own, count, whole, top, BELOW), limits[(own[0] < limits) & (limits < own[-1])]
    )


def _grain(levels: np.ndarray, whole: bool) -> float:
    """A power of ten that is small beside the gaps between the levels."""
    if whole or len(levels) < 2:
        return 1.0 if whole else np.inf
    return float(f"1e{math.floor(math.log10(np.quantile(np.diff(levels), 0.1) / 20))}")


def _limits(name: str, given: Any, groups: tuple[str, ...], default: float) -> np.ndarray:
    for value in given.values() if isinstance(given, Mapping) else [given]:
        if value is not None:
            checks.finite(option(name), value)
    limits = for_each_group(name, given, groups)
    return np.array([default if limit is None else limit for limit in limits], float)
