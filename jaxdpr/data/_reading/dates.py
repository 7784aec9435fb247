"""Put a file's rows in order of time, from a column of dates."""

import calendar
import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

_MONTH = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:]])
_DATE = re.compile(
    rf"\d{{4}}-[01]\d\b|\d+([-/.])\d\d?\1\d\d?|(\w+,? )?(\d\d?[-. ]+)?({_MONTH})[-. ]+\d", re.I
)
_SHORT_YEARS = [
    form.replace("-", mark)
    for form in ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%d-%b-%y")
    for mark in "-/."
]


def is_date(cell: Any) -> bool:
    return isinstance(cell, datetime.date) or bool(_DATE.match(str(cell).strip()))


def oldest_first(cells: Sequence[Any]) -> np.ndarray | None:
    """The order of the rows by date, or None if the dates leave it in doubt.

    3/4/2026 may be in March or in April. A format that has the rows already in order is preferred.
    """
    rows, readings = np.arange(len(cells)), []
    for times in _readings(cells):
        if (times[1:] >= times[:-1]).all():
            return rows
        readings.append(times)
    if any((times[1:] <= times[:-1]).all() for times in readings):
        return rows[::-1]
    if not readings or any(len(np.unique(times)) < len(times) for times in readings):
        return None
    first, *others = map(np.argsort, readings)
    return first if all((first == other).all() for other in others) else None


def _readings(cells: Sequence[Any]) -> Iterator[np.ndarray]:
    """Yield the parsed times once for each date format that fits every cell."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    texts = [str(cell).strip() for cell in cells]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about `dayfirst`
        guesses = [guess_datetime_format(texts[0], dayfirst) for dayfirst in (False, True)]
    # "May" does not show whether the names of months are short.
    forms = [own for form in guesses if form for own in (form, form.replace("%B", "%b"))]
    # Require a year, or January would sort before the December that it follows.
    forms = [form for form in dict.fromkeys(forms) if re.search("%Y(?!.%d)", form)]
    for form in forms or _SHORT_YEARS:
        times = pd.to_datetime(texts, errors="coerce", format=form, utc=True).tz_localize(None)
        if not times.hasnans:
            yield times.to_numpy()
