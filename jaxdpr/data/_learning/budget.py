"""Sharing a budget among the levels on offer, and spending what is left between them."""

from typing import Any

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.curves import FleetCost, Spending
from jaxdpr.curves._decisions.allocation import LARGEST_TABLE
from jaxdpr.data._learning.places import Places
from jaxdpr.data._learning.tally import for_each_group
from jaxdpr.data._wording import option, plain, some


def unit_costs(given: Any, groups: tuple[str, ...]) -> np.ndarray:
    """What a unit of x takes of the budget in each group; one by default."""
    costs = for_each_group("unit_cost", given, groups)
    lacking = [name for name, cost in zip(groups, costs, strict=True) if cost is None]
    if given is not None and lacking:
        raise ValueError(f"{option('unit_cost')} has no cost for {some(lacking)}")
    for cost in costs if given is not None else ():
        checks.positive(option("unit_cost"), cost)
    return np.array(costs if given is not None else [1] * len(groups), float)


def share_budget(places: Places, budget: float, costs: np.ndarray) -> FleetCost | Spending:
    if (lowest := places.level[places.allowed].min()) < 0:
        raise ValueError(f"a budget cannot be shared with a level of {plain(lowest)}")
    outlays = np.where(places.allowed, costs[:, None] * places.level, np.inf)
    least, most = outlays.min(1), outlays.max(1, where=places.allowed, initial=0)
    if least.sum() > budget * (1 + 1e-12):
        raise ValueError(
            f"no allocation meets {option('budget', plain(budget))}: the least levels on offer "
            f"take {plain(round(least.sum(), 9))}; {option('levels')} adds lower ones"
        )
    steps = np.diff(places.level)[places.present[:, 1:]]
    counts = (costs == 1).all() and (steps == 1).all() and (places.level % 1 == 0).all()
    is_small = places.level.max() < 1e9 and len(costs) * (budget - least.sum()) <= LARGEST_TABLE
    if counts and is_small and places.level.min() >= 0 and budget < 1e9 and budget <= most.sum():
        # Every unit can be used, which is then no worse. So this is the decision of a `Fleet`.
        rows = [row[own].astype(int) for row, own in zip(places.level, places.present, strict=True)]
        return FleetCost(int(budget), least.astype(int), most.astype(int), rows)
    return Spending(budget, outlays)


def spend_the_rest(
    places: Places, gains: np.ndarray, levels: np.ndarray, budget: float, costs: np.ndarray
) -> np.ndarray:
    """Raise `levels`, to points between those on offer, for as long as the budget allows.

    Each time, that group is raised whose curve of `gains` is steepest for the money.
    """
    levels, groups = levels.astype(float), np.arange(len(levels))
    while True:
        above = np.minimum((places.level <= levels[:, None]).sum(1), places.level.shape[1] - 1)
        start, stop = places.level[groups, above - 1], places.level[groups, above]
        left = budget * (1 + 1e-14) - costs @ levels
        with np.errstate(invalid="ignore"):
            affordable = np.floor((levels + left / costs) / places.grain + 1e-9) * places.grain
        reached = np.fmin(np.nan_to_num(affordable, nan=-np.inf), stop)
        if not (
            able := places.allowed[groups, above] & (reached > levels + places.grain / 2)
        ).any():
            return levels
        rise = gains[groups, above] - gains[groups, above - 1]
        best = np.where(able, rise / np.where(able, costs * (stop - start), 1), -np.inf).argmax()
        levels[best] = float(f"{reached[best]:.14g}")
