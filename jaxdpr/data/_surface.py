"""`fit` with two x: a surface that is monotone in both, with intervals."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdpr._numbers import checks
from jaxdpr.curves import Isotonic, Surface
from jaxdpr.data._answers import Answer, as_curves, describe_noise, require_weight, too_little
from jaxdpr.data._learning.believing import as_belief, as_known, given_sigmas, outcome_of
from jaxdpr.data._learning.deciding import Fitted, fit_curves
from jaxdpr.data._learning.doubts import CERTAIN_TREND, is_bent, noise_is_shown
from jaxdpr.data._learning.places import Places, at_levels_of_all
from jaxdpr.data._learning.rows import measurements
from jaxdpr.data._learning.tally import Tally, lookalikes, numbered
from jaxdpr.data._reading.entries import as_name
from jaxdpr.data._reading.tables import DataTable, read_table
from jaxdpr.data._wording import counted, in_a_command, option, some

ROLES = "x", "x2"
MOST_CELLS, MOST_PLACES = 10**5, 10**6  # of one surface, and of all groups
FULL_ENOUGH = 0.25  # the share of a grid that must be measured, unless rows repeat
MOST_SPARSE_CELLS = 2500  # of a grid that is less full, or is made of bins
ROWS_A_BIN = 4

Grid = Float[np.ndarray, "first second"]


@dataclass(frozen=True)
class Sheet:
    """One group's `fit`, its interval from `low` to `high`, and the `count` and `mean` of its rows.

    Each has a row for each level of the first x, and a column for each level of the second.
    """

    fit: Grid
    low: Grid
    high: Grid
    count: Int[np.ndarray, "first second"]
    mean: Grid
    beyond: Bool[np.ndarray, "first second"]
    """Whether a pair has no measured one on one side, so that its fit is a guess."""
    resolution: float
    """The smallest difference in y worth printing."""


@dataclass(frozen=True)
class SurfaceFit(Answer):
    """The `levels` of each x, and the `surfaces` by group. Without groups the one is "all"."""

    levels: tuple[np.ndarray, ...]
    surfaces: dict[str, Sheet]
    confidence: float


def fit_surface(
    data: Any,
    x: list[Any],
    roles: dict[str, Any],
    decreasing: Any,
    sigma: Any,
    confidence: float,
    keep_wild: bool,
) -> SurfaceFit:
    if len(x) != 2 or as_name(x[0]).casefold() == as_name(x[1]).casefold():
        raise ValueError(f"{option('x')} must name one column, or two different ones; got {x}")
    falls = tuple(decreasing) if isinstance(decreasing, list | tuple) else (decreasing,) * 2
    if len(falls) != 2:
        raise ValueError(f"decreasing must be True or False, or one for each x; got {decreasing}")
    for each in falls:
        checks.boolean("decreasing", each)
    checks.within(option("confidence"), confidence, 0, 1, "()")
    table = read_table(data, **dict(zip(ROLES, x, strict=True)), **roles)
    outcome, columns = outcome_of(table.names, sigma), table.without_gaps(at_least_one=True)
    groups, group = numbered(columns)
    levels, index, notes = _grid(table, [columns[role] for role in ROLES], len(groups))

    # One rising number for each place, whose steps along either x are in proportion to that x's.
    first, second = (own - own[0] for own in levels)
    positions = 2 * first[:, None] / np.diff(first).min(initial=np.inf) + second / (second[-1] or 1)
    tally, more = _tally(
        table, groups, group, levels, index, not falls[1], keep_wild, sigma is None
    )
    places = at_levels_of_all(
        tally._replace(level=positions.ravel()[tally.level]), positions.ravel()
    )
    require_weight(table.names, groups, places)

    shaped, sigmas = (
        Surface(positions.shape, (1,) * int(falls[0] != falls[1])),
        given_sigmas(sigma, groups),
    )
    known = as_known(places, True, not falls[0], sigmas, steps=0, outcome=outcome, shaped=shaped)
    fitted = fit_curves(Isotonic(), known, as_belief(places, True), confidence)
    curves, arrays = as_curves(groups, places, fitted), ("fit", "low", "high", "count", "mean")
    surfaces = {}
    for name, own in curves.items():
        grids = {key: getattr(own, key).reshape(positions.shape) for key in arrays}
        beyond = _beyond(grids["count"] > 0, falls)
        surfaces[name] = Sheet(**grids, beyond=beyond, resolution=own.resolution)
    notes = [*table.notes, *lookalikes(table.columns), *notes, *more]
    notes += _doubts(table, groups, places, fitted, positions.shape, falls)
    if count := sum(int(own.beyond.sum()) for own in surfaces.values()):
        notes.append(
            f"For {counted(count, 'pair')} of levels, no row lies on one side, so the fit there is "
            "only a guess, and the interval is open."
        )
    assumed = tuple(describe_noise(curves, fitted, sigmas))
    return SurfaceFit(table.names, assumed, tuple(notes), tuple(levels), surfaces, confidence)


def _beyond(measured: np.ndarray, falls: Sequence[bool]) -> np.ndarray:
    """Whether no measured pair is known to have a higher y, or none a lower."""

    def reached(flips: tuple[int, ...]) -> np.ndarray:
        spread = np.logical_or.accumulate
        return np.flip(spread(spread(np.flip(measured, flips), 0), 1), flips)

    downs, ups = (tuple(x for x in (0, 1) if falls[x] == way) for way in (True, False))
    return ~(reached(downs) & reached(ups))


def _grid(
    table: DataTable, xs: list[np.ndarray], groups: int
) -> tuple[list[Any], list[Any], list[str]]:
    """The levels of each x, each row's place among them, and a note if rows were put into bins."""
    levels, index = map(list, zip(*(np.unique(x, return_inverse=True) for x in xs), strict=True))
    cells, rows = len(levels[0]) * len(levels[1]), len(xs[0]) / groups
    filled = len(np.unique(index[0] * len(levels[1]) + index[1]))
    repeats = cells <= MOST_SPARSE_CELLS and rows >= 2 * filled
    most = min(MOST_CELLS, MOST_PLACES // groups)
    if cells <= most and (repeats or filled >= FULL_ENOUGH * cells):
        return levels, index, []
    room, notes = int(np.clip(rows / ROWS_A_BIN, 4, min(most, MOST_SPARSE_CELLS))), []
    fewer = int(len(levels[1]) < len(levels[0]))
    for axis, bins in ((fewer, math.isqrt(room)), (1 - fewer, 0)):
        if len(levels[axis]) > (bins := bins or room // len(levels[fewer])):
            count = np.bincount(index[axis])
            of_level = (np.cumsum(count) - count / 2) * bins // count.sum()
            index[axis] = np.unique(of_level, return_inverse=True)[1][index[axis]]
            levels[axis] = np.bincount(index[axis], xs[axis]) / np.bincount(index[axis])
            notes.append(f"{table.names[ROLES[axis]]} into {len(levels[axis])}")
    bins_note = (
        "The rows are too scattered for a grid, so they were put into bins, each at its mean: "
    )
    return levels, index, [f"{bins_note}{', and '.join(notes)}."]


def _tally(
    table: DataTable,
    groups: tuple[str, ...],
    group: np.ndarray,
    levels: list[Any],
    index: list[Any],
    rises: bool,
    keep_wild: bool,
    once: bool,
) -> tuple[Tally, tuple[str, ...]]:
    """Each line of each grid is read as a curve. In the result, a level is a place in the grid."""
    (first, second), complete = map(len, levels), table.complete
    columns = {role: column[complete] for role, column in table.columns.items() if role != "x2"}
    columns |= {
        "x": levels[1][index[1]],
        "group": (group * first + index[0]).astype(str).astype(object),
    }
    names = {**table.names, "x": table.names["x2"], "group": ""}
    lines = dataclasses.replace(
        table, columns=columns, names=names, rows=table.rows[complete], remarks=()
    )
    tally, *_, notes = measurements(lines, rises, keep_wild, once)
    own, line = np.divmod(np.array(tally.groups, int)[tally.group], first)
    place = line * second + np.searchsorted(levels[1], tally.level)
    return tally._replace(groups=groups, group=own, level=place), notes


def _doubts(
    table: DataTable,
    groups: tuple[str, ...],
    places: Places,
    fitted: Fitted,
    sizes: Any,
    falls: Sequence[bool],
) -> list[str]:
    """An x along which a plane through the data clearly runs the wrong way, or else any misfit."""
    if not noise_is_shown(fitted).all():
        return [f"There are no intervals, with {too_little()}."]
    terms = np.c_[np.indices(sizes).reshape(2, -1).T, np.ones(math.prod(sizes))]
    precision = places.weight / fitted.noise.sigma**2
    covariance = np.linalg.pinv(np.einsum("gp,pi,pj->gij", precision, terms, terms))
    slopes = np.einsum("gij,gj->gi", covariance, (precision * places.mean) @ terms)[:, :2]
    errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)[:, :2])
    against = (np.where(falls, slopes, -slopes) > CERTAIN_TREND * errors) & (np.array(sizes) > 1)

    def where(concerned: np.ndarray) -> str:
        return f" in {some(np.array(groups)[concerned])}" if "group" in table.names else ""

    remedy = option("falls_with") if in_a_command.get() else "decreasing"
    doubts = [
        f"The data{where(own)} run against the stated direction: {table.names['y']} "
        f"{'rises' if fall else 'falls'} as {table.names[role]} grows. Give each x its own "
        f"direction with {remedy}."
        for role, fall, own in zip(ROLES, falls, against.T, strict=True)
        if own.any()
    ]
    if (bent := is_bent(places, fitted) & ~against.any(1)).any():
        doubts.append(
            f"The data{where(bent)} are not monotone: they stray from the fit by more than "
            "their noise."
        )
    return doubts
