"""Summarise a table's rows as a weight, a mean and a scatter at each level of each group."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdpr.data._reading.entries import as_name
from jaxdpr.data._wording import option, some

ONLY_GROUP = "all"  # the name of the group in a table without any
MOST_GROUPS = 10_000
MOSTLY = 0.75
LEAST_COPIED = 6  # distinct values; fewer could all repeat alike by chance


class Tally(NamedTuple):
    """Totals for each place, which is one level of one group, sorted by group and then by level."""

    groups: tuple[str, ...]
    group: Int[np.ndarray, " place"]
    level: Float[np.ndarray, " place"]
    rows: Int[np.ndarray, " place"]
    """The number of rows whose weight is above zero."""
    weight: Float[np.ndarray, " place"]
    mean: Float[np.ndarray, " place"]
    squares: Float[np.ndarray, " place"]
    """Σ w (y − ȳ)²."""
    lowest: Float[np.ndarray, " place"]
    highest: Float[np.ndarray, " place"]
    whole: Bool[np.ndarray, " place"]
    place: Int[np.ndarray, " row"]
    """The place of each row."""
    copies: int
    """How many times most rows were there, if they were counted once."""

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.searchsorted(self.group, range(1, len(self.groups))))


def numbered(
    columns: Mapping[str, np.ndarray], more_groups: Iterable[str] = ()
) -> tuple[tuple[str, ...], Int[np.ndarray, " row"]]:
    """The groups in order, and the number of each row's."""
    if "group" not in columns:
        return (ONLY_GROUP,), np.zeros(len(columns["x"]), int)
    spellings = _spellings(columns["group"], more_groups)
    groups = _in_order({own[0] for own in spellings.values()})
    number = {name: i for i, group in enumerate(groups) for name in spellings[group.casefold()]}
    return groups, np.fromiter(map(number.__getitem__, columns["group"]), int, len(columns["x"]))


def tally_rows(
    groups: tuple[str, ...], group: Any, x: Any, y: Any, w: Any, once: bool = False
) -> Tally:
    """Tally the rows by place. They are sorted first, so their order cannot affect rounding.

    With `once`, a table that holds most rows the same number of times counts them once.
    """
    order = np.lexsort((w, y, x, group))
    group, x, y, w = group[order], x[order], y[order], w[order]

    is_first = np.ones(len(y), bool)
    is_first[1:] = (np.diff(group) != 0) | (np.diff(x) != 0)
    place, first = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
    by_row = np.empty_like(place)
    by_row[order] = place
    copies, is_copy = _copies(is_first, y, w) if once else (1, False)
    w = np.where(is_copy, 0, w)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(place, values).astype(float)

    # Summing differences from one row's y avoids cancellation, and gives exactly 0 for equal ys.
    origin = np.zeros(len(first))
    origin[place[w > 0]] = y[w > 0]
    weight, apart = total(w), y - origin[place]
    shift = total(w * apart) / np.where(weight > 0, weight, 1)
    squares = total(w * (apart - shift[place]) ** 2)
    count = total(w > 0).astype(int)
    lowest = np.minimum.reduceat(np.where(w > 0, y, np.inf), first)
    highest = np.maximum.reduceat(np.where(w > 0, y, -np.inf), first)
    scatter = squares, lowest, highest, total((w > 0) & (y != np.round(y))) == 0
    return Tally(
        groups, group[first], x[first], count, weight, origin + shift, *scatter, by_row, copies
    )


def _copies(is_first: np.ndarray, y: np.ndarray, w: np.ndarray) -> tuple[int, Any]:
    """How many times most distinct rows are there, and which of the sorted rows are copies."""
    is_new = is_first | (y != np.roll(y, 1)) | (w != np.roll(w, 1))
    starts = np.flatnonzero(is_new)
    times = np.diff(starts, append=len(y))
    copies = int(np.bincount(times, minlength=2).argmax())
    if copies < 2 or np.mean(times == copies) < MOSTLY or len(np.unique(y)) < LEAST_COPIED:
        return 1, False
    return copies, (np.arange(len(y)) - np.repeat(starts, times)) % copies > 0


def _in_order(names: set[str]) -> tuple[str, ...]:
    """Sort alphabetically, with "depot 2" before "depot 10"."""
    if len(names) > MOST_GROUPS:
        raise ValueError(f"there are {len(names):,} names of groups; the limit is {MOST_GROUPS:,}")

    def key(name: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name.casefold()), name

    return tuple(sorted(names, key=key))


def _spellings(names: Iterable[str], more: Iterable[str] = ()) -> dict[str, list[str]]:
    """The letter cases in which each name is written, the commonest first."""
    uses = dict.fromkeys(more, 0) | Counter(names)
    spellings: dict[str, list[str]] = {}
    for name in sorted(uses, key=lambda name: (-uses[name], name)):
        spellings.setdefault(name.casefold(), []).append(name)
    return spellings


def lookalikes(columns: Mapping[str, np.ndarray]) -> list[str]:
    """A note on the names that differ only in letter case, and so were taken as one."""
    spellings = _spellings(columns.get("group", ())).values()
    alike = [" = ".join(map(repr, names)) for names in spellings if len(names) > 1]
    return [f"Letter case does not set groups apart: {some(alike)}."] if alike else []


def copied(tally: Tally) -> list[str]:
    if tally.copies == 1:
        return []
    return [
        f"The rows are there {tally.copies} times over, and were counted once. If the measurements "
        f"truly have next to no noise, say so with {option('sigma')}."
    ]


def for_each_group(keyword: str, given: Any, groups: tuple[str, ...]) -> list[Any]:
    """List an option's value by group, from one value or a mapping (key None is the default)."""
    if not isinstance(given, Mapping):
        return [given] * len(groups)
    named = {as_name(name).casefold(): name for name in given if name is not None}
    keys = [named.pop(group.casefold(), None) for group in groups]
    for unknown in named.values():
        raise ValueError(f"{option(keyword)} names {unknown!r}, and the groups are {some(groups)}")
    return [given.get(key) for key in keys]
