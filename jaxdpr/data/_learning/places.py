"""Lay out the places, each a level of a group, that a curve method is run on."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdpr._numbers import checks
from jaxdpr.curves import FleetCost
from jaxdpr.curves._decisions.allocation import BudgetInGap
from jaxdpr.data._learning.tally import Tally, for_each_group
from jaxdpr.data._wording import plain

LARGEST_FIT, LARGEST_PADDED = 10**7, 10**4  # groups × the levels of the largest
MOST_LEVELS = 200
MOST_GROUPS = 1_000
LARGEST_WORK = 10**8  # groups × levels³
MOST_SHARED_LEVELS = 50
MOST_DECIMALS = 6  # of levels that share a budget


class Places(NamedTuple):
    """Each group's levels and the data at them, with one row a group.

    A short row is padded with its last level, and `present` is False on the padding. `allowed`
    marks the levels within `least` and `most`.
    """

    level: Float[np.ndarray, "group level"]
    present: Bool[np.ndarray, "group level"]
    allowed: Bool[np.ndarray, "group level"]
    rows: Int[np.ndarray, "group level"]
    weight: Float[np.ndarray, "group level"]
    mean: Float[np.ndarray, "group level"]
    squares: Float[np.ndarray, "group level"]
    lowest: Float[np.ndarray, "group level"]
    highest: Float[np.ndarray, "group level"]
    whole: Bool[np.ndarray, "group level"]
    located: Int[np.ndarray, " place"]
    """Where each place of the tally lies in these arrays, once they are flattened."""


def _filled(tally: Tally, level: Any, present: Any, allowed: Any, column: Any) -> Places:
    index = tally.group * level.shape[1] + column
    empty = np.int32(0), 0.0, 0.0, 0.0, np.inf, -np.inf, True
    data = [np.full(level.shape, nothing) for nothing in empty]
    for array, name in zip(data, Places._fields[3:], strict=False):
        array.flat[index] = getattr(tally, name)
    return Places(level, present, allowed, *data, index)  # type: ignore[call-arg]


def as_measured(tally: Tally) -> Places:
    """Each group's own levels. Small tables are padded, so that they share a compiled program."""
    lengths = np.bincount(tally.group)
    if len(lengths) * lengths.max() > LARGEST_FIT:
        raise ValueError(
            f"{len(lengths):,} groups × {lengths.max():,} levels is past the limit of "
            f"{LARGEST_FIT:,}; round x, or fit the largest group alone"
        )
    width, first = int(lengths.max()), np.cumsum(lengths) - lengths
    columns = np.arange(size_class(width) if len(lengths) * width < LARGEST_PADDED else width)
    level = tally.level[first[:, None] + np.minimum(columns, lengths[:, None] - 1)]
    present = columns < lengths[:, None]
    return _filled(tally, level, present, present, np.arange(len(tally.group)) - first[tally.group])


def size_class(size: int) -> int:
    """The least power of four, from 16 on, that is at least `size`."""
    return max(16, 4 ** ((size - 1).bit_length() + 1 >> 1))


def lay_out(tally: Tally, levels: Any, least: Any, most: Any) -> Places:
    """Offer each group its measured levels, other groups' levels between them, and `levels`."""
    groups, own_levels = tally.groups, tally.split(tally.level)
    shared = np.unique(tally.level)
    shared = shared if len(shared) <= MOST_SHARED_LEVELS else shared[:0]
    rows = []
    for name, own, more in zip(
        groups, own_levels, for_each_group("--levels", levels, groups), strict=True
    ):
        if more is not None:
            checks.finite("--levels", more, ndim=1)
        elif not len(own):
            raise ValueError(f"{name!r} has no complete row; measure it, or give --levels")
        between = shared[(own[0] < shared) & (shared < own[-1])] if len(own) else own
        rows.append(np.unique(np.concatenate([own, between, [] if more is None else more])))
    lengths = np.array([len(row) for row in rows])
    _check_size(len(rows), int(lengths.max()))

    level = np.array([np.pad(row, (0, lengths.max() - len(row)), "edge") for row in rows])
    present = np.arange(lengths.max()) < lengths[:, None]
    low, high = _limits("--least", least, groups, -np.inf), _limits("--most", most, groups, np.inf)
    allowed = present & (low[:, None] <= level) & (level <= high[:, None])
    for group in np.flatnonzero(~allowed.any(1))[:1]:
        raise ValueError(
            f"--least and --most leave {groups[group]!r} none of its levels, which run from "
            f"{plain(level[group, 0])} to {plain(level[group, -1])}; --levels adds more"
        )

    column = np.concatenate(list(map(np.searchsorted, rows, own_levels)))
    return _filled(tally, level, present, allowed, column)


def _check_size(groups: int, levels: int) -> None:
    if groups > MOST_GROUPS:
        raise ValueError(f"there are {groups:,} groups; the limit for advice is {MOST_GROUPS:,}")
    limit = min(MOST_LEVELS, int(np.cbrt(LARGEST_WORK // groups)))
    if levels > limit:
        among = f" among {groups:,} groups" if limit < MOST_LEVELS else ""
        raise ValueError(
            f"a curve has {levels:,} levels, and the limit for advice{among} is {limit}; "
            "round x to fewer values"
        )


def _limits(option: str, given: Any, groups: tuple[str, ...], default: float) -> np.ndarray:
    for value in given.values() if isinstance(given, Mapping) else [given]:
        if value is not None:
            checks.finite(option, value)
    limits = for_each_group(option, given, groups)
    return np.array([default if limit is None else limit for limit in limits], float)


def _in_whole_units(places: Places, budget: float) -> tuple[np.ndarray, int, int]:
    """The levels and the budget as whole numbers, and the power of ten that made them so."""
    if places.level.min() < 0:
        raise ValueError(f"a budget cannot be shared with a level of {plain(places.level.min())}")
    # Fifteen digits drop the error of a level that was computed, such as 3 × 0.1.
    values = [Decimal(f"{value:.15g}").normalize() for value in [budget, *np.unique(places.level)]]
    decimals = max(0, *(-int(value.as_tuple().exponent) for value in values))
    if decimals > MOST_DECIMALS:
        raise ValueError(f"levels that share a budget must have at most {MOST_DECIMALS} decimals")
    scale = 10**decimals
    units, total = np.rint(places.level * scale), round(budget * scale)
    if max(units.max(), total) >= 1e9:
        raise ValueError("--budget and the levels must have at most nine digits; rescale x")
    return units.astype(int), total, scale


def levels_between(places: Places, budget: float) -> list[np.ndarray] | None:
    """Fill in each group's levels, at the widest even spacing that lets the budget be met.

    Returns None if the levels or the budget are not whole, or if that would make too many levels.
    """
    units, total, scale = _in_whole_units(places, budget)
    step = np.gcd.reduce([total - units[:, 0].sum(), *(units - units[:, :1]).ravel()])
    if scale > 1 or np.ptp(units, axis=1).max() >= step * MOST_SHARED_LEVELS:
        return None
    return [np.arange(row[0], row[-1] + 1, step) for row in units]


def share_budget(places: Places, budget: float) -> FleetCost:
    """The fleet's objective, in a unit that makes the budget and every level a whole number."""
    units, total, scale = _in_whole_units(places, budget)
    least = units.min(1, where=places.allowed, initial=units.max())
    most = units.max(1, where=places.allowed, initial=0)
    refusal = (
        f"no allocation meets --budget {plain(budget)}: the levels on offer add up to between "
        f"{plain(least.sum() / scale)} and {plain(most.sum() / scale)}"
    )
    if not least.sum() <= total <= most.sum():
        raise ValueError(f"{refusal}; --levels adds more")
    rows = [row[own] for row, own in zip(units, places.present, strict=True)]
    objective = FleetCost(total, least, most, rows)
    try:
        objective.check(units.shape)
    except BudgetInGap as gap:
        raise BudgetInGap(
            f"{refusal}, with gaps; the nearest total below it is {plain(gap.below / scale)}; "
            "--levels adds more",
            gap.below,
        ) from None
    except ValueError as error:
        unit = f" (x is counted in units of {1 / scale:g} here)" if scale > 1 else ""
        raise ValueError(f"{error}{unit}") from None
    return objective
