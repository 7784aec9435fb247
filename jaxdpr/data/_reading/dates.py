"""Read a column as moments in time, in every way that fits all of its cells."""

import calendar
import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

Seconds = Float[np.ndarray, " cell"]

DAY = 86_400
SPREADSHEET_EPOCH = 25_569  # the number that a spreadsheet gives to 1 January 1970
YEAR = 365.2425 * DAY
# What a later column adds to a date: by the words of its heading, its unit and its first value.
PARTS = {
    "quarter|qtr|q|quartal|trimestre": (YEAR / 4, 1),
    "month|mon|monat|mois|mes": (YEAR / 12, 1),
    "week|wk|woche|kw|semaine|semana": (7 * DAY, 1),
    "day|tag|jour|dia": (DAY, 1),
    "hour|hr|stunde|heure|hora": (3600, 0),
    "minute": (60, 0),
}
YEAR_WORDS = "years?|yr|fy|jahr|année|annee|año|ano|anno"
TIME_WORDS = f"{YEAR_WORDS}|{'|'.join(PARTS)}|date|datum|fecha|datetime|time|zeit|timestamp|ts|t"
TIME_WORDS += "|epoch|unix|period|yearmonth|yyyymm|yyyymmdd|at|when|step"
NOT_WHEN_MEASURED = "birth|birthday|birthdate|born|dob|built|founded|expiry|expires|due|hired?"

_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
} | {"sept": 9}
_MONTH = "|".join(_MONTHS)
_DATE = re.compile(
    rf"\d{{4}}[-/.][01]?\d\b|\d+([-/.])\d\d?\1\d\d?|\d\d?[-/]\d{{4}}$"
    rf"|(\w+,? )?(\d\d?[-./ ]*)?({_MONTH})[-./ ]+\d|\d{{4}}[- ]({_MONTH})\b|\d{{8}}[T ]\d",
    re.I,
)
_PERIOD = re.compile(
    r"(?:FY ?)?(?P<year>\d{4})[-_/ ]*(?P<kind>[QWMH])(?P<count>\d\d?)"
    r"|(?P<kind_>[QWH])(?P<count_>\d\d?)[-_/ ']+(?:FY)?(?P<year_>\d\d|\d{4})",
    re.I,
)
_CLOCK = re.compile(
    r"(?:^|[T ,]+)(\d\d?)(?=:|\s?[ap]\.?m)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?)?\s?(?:([ap])\.?m\.?)?"
    r"\s?(?:Z|UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?)?$",
    re.I,
)
_SHORT_YEARS = [
    form.replace("-", mark)
    for form in ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%d-%b-%y")
    for mark in "-/. "
]
_MONTH_FORMS = [
    form.replace("-", mark)
    for form in ("%m-%Y", "%Y-%m", "%Y-%b", "%Y-%B", "%b-%Y", "%B-%Y", "%b-%y")
    for mark in "-/. "
]
_TWO_YEARS = re.compile(r"(?:FY ?)?(\d{4})[-/–](?:\d\d)?(\d\d)")
_CJK = re.compile(r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월](?: ?(\d\d?) ?[日일])?")


def is_called(heading: str, words: str) -> bool:
    """Whether one of these words stands in a heading such as "Order date" or "created_at"."""
    parts = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    return any(re.fullmatch(words, part) for part in parts)


def looks_like_date(text: str) -> bool:
    return bool(
        _DATE.match(text) or _PERIOD.fullmatch(text) or _CJK.match(text) or _is_fiscal_year(text)
    )


def as_dates(texts: Sequence[str]) -> Iterator[Seconds]:
    """Yield the moments once for each reading, since 3/4/2026 may be in March or in April.

    A cell that a reading does not fit is NaN in it.
    """
    if _CJK.match(texts[0]):
        texts = [_CJK.sub(lambda x: "/".join(filter(None, x.groups())), text) for text in texts]
    if len(texts) > 1 and all(map(_is_fiscal_year, texts)):
        yield np.array([(int(text.lstrip("FY ")[:4]) - 1970) * YEAR for text in texts])
    elif _PERIOD.fullmatch(texts[0]):
        yield np.array([_period(text) for text in texts])
    elif (
        re.match(r"\d{4}-\d\d|\d{8}T", texts[0])
        and not np.isnan(seconds := _parsed(texts, "ISO8601")).any()
    ):
        yield seconds
    else:
        clocks = [_CLOCK.search(text) for text in texts]
        days = [text[: x.start()] if x else text for text, x in zip(texts, clocks, strict=True)]
        since_midnight = np.array([_of_clock(x) if x else 0.0 for x in clocks])
        for form in _forms(days[0]):
            yield _parsed(days, form) + since_midnight


def _is_fiscal_year(text: str) -> bool:
    return bool(
        (years := _TWO_YEARS.fullmatch(text)) and (int(years[1]) + 1) % 100 == int(years[2])
    )


def _forms(example: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about `dayfirst`
        guesses = [guess_datetime_format(example, dayfirst) for dayfirst in (False, True)]
    # "May" does not show whether the names of months are short.
    forms = [own for form in guesses if form for own in (form, form.replace("%B", "%b"))]
    # Require a year, or January would sort before the December that it follows.
    forms = [form for form in dict.fromkeys(forms) if re.search("%Y(?!.%d)", form)]
    others = _SHORT_YEARS + _MONTH_FORMS
    return forms or [form for form in others if not np.isnan(_parsed([example], form)[0])]


def _parsed(texts: Sequence[str], form: str) -> Seconds:
    import pandas as pd

    times = pd.to_datetime(np.array(texts, object), errors="coerce", format=form, utc=True)
    return (times.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _period(text: str) -> float:
    """The start of a quarter, a half, a month or an ISO week."""
    if not (found := _PERIOD.fullmatch(text)):
        return np.nan
    year, kind, count = (found[key] or found[f"{key}_"] for key in ("year", "kind", "count"))
    year = int(year) if len(year) == 4 else datetime.datetime.strptime(year, "%y").year
    try:
        if kind.upper() == "W":
            day = datetime.date.fromisocalendar(year, int(count), 1)
        else:
            day = datetime.date(year, {"M": 1, "Q": 3, "H": 6}[kind.upper()] * int(count), 1)
    except ValueError:
        return np.nan
    return (day - datetime.date(1970, 1, 1)).total_seconds()


def _of_clock(clock: re.Match[str]) -> float:
    hour, minute, second, half, sign, zone, zone_minute = (x or "" for x in clock.groups())
    hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
    ahead = int(f"{sign}1") * (60 * int(zone or 0) + int(zone_minute or 0))
    return 60 * (60 * hours + int(minute or 0) - ahead) + float(second.replace(",", ".") or 0)


def of_numbers(numbers: np.ndarray, heading: str) -> Seconds | None:
    """Numbers that are plainly yyyymmdd, or by their heading years, days or seconds."""
    least, most, is_time = numbers.min(), numbers.max(), is_called(heading, TIME_WORDS)
    for digits, form in ((8, "%Y%m%d"), (6, "%Y%m")):
        scale = 10 ** (digits - 4)
        if 1800 * scale <= least <= most < 2200 * scale and (is_time or digits == 8):
            seconds = _parsed([f"{x:.14g}" for x in numbers], form)
            if not np.isnan(seconds).any():
                return seconds
    if 1000 <= least <= most < 2200 and is_called(heading, f"{YEAR_WORDS}|date|time|period"):
        return (numbers - 1970) * YEAR
    if 20_000 <= least <= most < 80_000 and is_called(heading, "date|day|datum|fecha|datetime"):
        return (numbers - SPREADSHEET_EPOCH) * DAY
    units = (x for x in (1, 1e3, 1e6, 1e9) if is_time and 3e8 * x <= least <= most < 4.2e9 * x)
    return next((numbers / unit for unit in units), None)


def as_part(texts: Sequence[str], heading: str) -> tuple[Seconds, float] | None:
    """A time of day, a month or the like: what it adds to a date, and how much it can add."""
    if _CLOCK.fullmatch(texts[0]):
        clocks = [_CLOCK.fullmatch(text) for text in texts]
        return np.array([_of_clock(x) if x else np.nan for x in clocks]), 1.0
    if texts[0].lower() in _MONTHS:
        return np.array([_MONTHS.get(x.lower(), np.nan) - 1 for x in texts]) * YEAR / 12, YEAR / 12
    words = "q" if re.fullmatch("[Qq][1-4]", texts[0]) else heading.strip().lower()
    for unit, first in (part for names, part in PARTS.items() if re.fullmatch(names, words)):
        counts = [re.fullmatch(r"[QWMqwm]?(\d\d?)", text) for text in texts]
        return np.array([unit * (int(x[1]) - first) if x else np.nan for x in counts]), unit
    return None


def as_text(cell: Any) -> str:
    """A workbook's or a DataFrame's own moment in ISO form, or any other cell as it stands."""
    if cell is None or cell != cell:
        return ""
    cell = cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return " ".join(str(cell).split())
