"""Notice a table that holds several series, which must not be smoothed as one."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from jaxdpr.data._reading import dates
from jaxdpr.data._reading.sources import Other
from jaxdpr.data._reading.timeline import Column, Timeline

REPEATED = 0.75  # times repeat if there are at most this many of them for each row
NEARLY_ALL = 0.98  # of the rows are told apart by a series' name and their time
SPARSEST = 0.25  # the share of all times that a series has, on average
SERIES = "series|group|shop|store|site|sensor|station|region|country|city|product|item|id|name"
REPLICATES = "replicates?|rep|repeat|repetition"
MOST_TRIED = 8  # columns


def several_series(
    others: Sequence[Other], timeline: Timeline, series: np.ndarray, y: np.ndarray
) -> list[Column]:
    """The columns that plainly tell apart several series within what was taken for one.

    They give each row of a repeated time a different name. Or they name rows whose values never
    meet, and which take turns in time.
    """
    used = {column.name for column in timeline.clock.columns} if timeline.clock else set()
    columns = [Column.of(*x) for x in others if x.name not in used and _may_name(x)]
    moments = timeline.moments
    columns = [x for x in columns if 2 <= len(x.texts) <= len(series) / 2 + (moments is not None)]
    timed = [x for x in columns if dates.is_called(x.name, dates.TIME_WORDS)]
    timed += [x for x in columns if dates.looks_like_date(x.texts[0])]
    names = [x for x in columns if all(x is not other for other in timed)]
    names.sort(key=lambda x: (x.numbers is not None, len(x.texts)))
    if moments is None and timed:
        moments = max(timed, key=lambda x: len(x.texts)).codes
    if moments is not None and (before := _distinct(series, moments)) <= REPEATED * len(series):
        times, tried = _distinct(moments), names[:MOST_TRIED]
        for key in (*itertools.combinations(tried, 1), *itertools.combinations(tried, 2)):
            codes = [x.codes for x in key]
            count, rows = _distinct(series, *codes), _distinct(series, moments, *codes)
            least = max(NEARLY_ALL * len(series), 1.5 * count, SPARSEST * count * times)
            if rows >= least and rows > before:
                return list(key)
    return [x for x in names if not series.any() and _keep_apart(x, timeline, y)][:1]


def starts_again(timeline: Timeline, series: np.ndarray) -> int | None:
    """The position of a row from which one series runs through the same times once more."""
    if (moments := timeline.moments) is None or series.any():
        return None
    length = len(np.unique(moments))
    if length < 3 or len(moments) == length or len(moments) % length:
        return None
    return length if (moments.reshape(-1, length) == moments[:length]).all() else None


def _may_name(other: Other) -> bool:
    """Replicates are of one series, and a column that starts with a fraction holds measurements."""
    is_fraction = re.fullmatch(r"-?\d*[.,]\d+", dates.as_text(other.cells[0]))
    return not is_fraction and not dates.is_called(other.name, REPLICATES)


def _distinct(*columns: np.ndarray) -> int:
    order = np.lexsort(columns)
    return 1 + int(np.any([np.diff(x[order]) != 0 for x in columns], 0).sum())


def _keep_apart(column: Column, timeline: Timeline, y: np.ndarray) -> bool:
    is_plain = dates.is_called(column.name, SERIES)
    if (column.numbers is not None and not is_plain) or len(column.texts) > 100:
        return False
    own = [y[(column.codes == code) & ~np.isnan(y)] for code in range(len(column.texts))]
    take_turns = (np.diff(column.codes[timeline.order]) != 0).mean() >= 0.45
    if min(map(len, own)) < 3 or not (take_turns or (is_plain and timeline.clock is None)):
        return False
    ranges = sorted((x.min(), x.max()) for x in own)
    return all(below[1] < above[0] for below, above in itertools.pairwise(ranges))
