"""From a table's rows to the measurements that a curve is learnt from."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxdpr.data._learning.tally import Tally, copied, lookalikes, numbered, tally_rows
from jaxdpr.data._learning.wild import find_wild
from jaxdpr.data._reading.tables import DataTable
from jaxdpr.data._wording import at_rows, option, plain, some

OVERDISPERSED_BELOW = 0.1  # the p-value at which repeats are taken to vary more than trials do


class Measurements(NamedTuple):
    """The complete rows that are not wild, in the order of the table, and their tally."""

    tally: Tally
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    rows: np.ndarray
    notes: tuple[str, ...]


def measurements(
    table: DataTable,
    increasing: bool,
    keep_wild: bool,
    once: bool,
    more_groups: Iterable[str] = (),
    at_least_one: bool = True,
) -> Measurements:
    """With trials, y becomes the share that succeeded, and their number is its weight."""
    columns, rows = table.without_gaps(at_least_one), table.rows[table.complete]
    groups, group = numbered(columns, more_groups)
    x, y, notes = columns["x"], columns["y"], [*table.notes, *lookalikes(table.columns)]
    trusted = np.isin(np.flatnonzero(table.complete), table.simulated)
    weight = columns.get("weight", np.ones_like(y))
    if "trials" in columns:
        weight = _checked_trials(table, columns, rows)
        y = y / np.maximum(weight, 1)
        if (excess := _dispersion(tally_rows(groups, group, x, y, weight))) > 1:
            weight = weight / excess
            notes.append(
                f"Repeats vary {excess:.1f} times as much as independent trials would, and the "
                "intervals allow for that."
            )
    elif not keep_wild and (wild := find_wild(group, x, y, weight, increasing, trusted)).any():
        values, levels = (some(list(map(plain, column[wild]))) for column in (y, x))
        notes.append(
            f"Left out {at_rows(rows[wild])}, whose {table.names['y']} of {values} at "
            f"{table.names['x']} {levels} is far from the others. Correct it, or give "
            f"{option('keep_wild', True)} if it is real."
        )
        group, x, y, weight, rows = (column[~wild] for column in (group, x, y, weight, rows))
    tally = tally_rows(groups, group, x, y, weight, once and "trials" not in columns)
    return Measurements(tally, x, y, weight, rows, (*notes, *copied(tally)))


def _checked_trials(
    table: DataTable, columns: dict[str, np.ndarray], rows: np.ndarray
) -> np.ndarray:
    successes, trials = columns["y"], columns["trials"]
    if "weight" in columns:
        raise ValueError(f"give only one of {option('weight')} and {option('trials')}")
    possible = (successes >= 0) & (successes <= trials) & (successes % 1 == 0) & (trials % 1 == 0)
    for index in np.flatnonzero(~possible)[:1]:
        raise ValueError(
            f"row {rows[index]} has {table.names['y']} {plain(successes[index])} out of "
            f"{table.names['trials']} {plain(trials[index])}; with {option('trials')}, y is a "
            "whole number of successes, from 0 to the whole number of trials"
        )
    return trials


def _dispersion(tally: Tally) -> float:
    """Pearson's χ² for each degree of freedom among repeats, if it is clearly above one."""
    varies = (tally.mean > 0) & (tally.mean < 1) & (tally.weight > tally.rows)
    freedom, mean = (tally.rows[varies] - 1).sum(), tally.mean[varies]
    squares = (tally.squares[varies] / (mean * (1 - mean))).sum()
    if squares <= freedom:
        return 1.0
    from scipy.special import chdtrc  # which is slow to load

    return squares / freedom if chdtrc(freedom, squares) < OVERDISPERSED_BELOW else 1.0
