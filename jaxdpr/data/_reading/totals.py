"""Find the rows of a spreadsheet that are totals or averages, and not measurements."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxdpr.data._reading.entries import as_name, starts_with_number

SUM = (
    "total|totals|totale|totaal|totalt|subtotal|sum|summe|suma|somme|zwischensumme|gesamt|"
    "gesamtsumme|ergebnis|gesamtergebnis|итого|合计|合計"
)
MEAN = "average|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio"
# A summary may be rounded. It may be off by this share of the sum, or of y's standard deviation.
SUM_TOLERANCE, MEAN_TOLERANCE = 0.005, 0.02

_ANYWHERE = re.compile(f"{SUM}|{MEAN}")
_AT_AN_END = re.compile(rf"^\W*({SUM}|{MEAN})\b|\b({SUM}|{MEAN})\W*$")
_ALONE = re.compile(rf"\W*(grand )?({SUM}|{MEAN})\W*")
_OF_MEAN = re.compile(rf"\b({MEAN})\b")


def label_of(row: Sequence[Any]) -> str | None:
    """The cell, such as "Total" or "Harbour average", that suggests that the row is a summary."""
    if not _ANYWHERE.search(" ".join(map(str, row)).lower()):
        return None
    after_number = False
    for name in map(as_name, row):
        # To the right of a number, "average" is more likely a comment, as in "an average day".
        if _AT_AN_END.search(name.lower()) and not (after_number and _OF_MEAN.search(name.lower())):
            return name
        after_number |= starts_with_number(name)
    return None


def find(
    labels: Mapping[int, str], y: Float[np.ndarray, " row"]
) -> tuple[Bool[np.ndarray, " row"], list[int]]:
    """Return a mask of the summary rows, and the positions of other rows that look like one.

    A label is not enough, since a depot may be called "Total". Every row with that label must sum
    up the rows above it or the whole table, unless it is a lone word below the last measurement.
    A row with no label is always kept.
    """
    marked = np.array(list(labels), int)
    texts = [labels[index] for index in marked]
    is_data = ~np.isnan(y)
    is_data[marked] = False
    is_mean = np.array([bool(_OF_MEAN.search(text.lower())) for text in texts], bool)
    agrees = _agrees(y, is_data, marked, is_mean)
    refuted = {text for text, own in zip(texts, agrees, strict=True) if not own}
    uses, last = Counter(texts), np.flatnonzero(is_data).max(initial=-1)

    found, suspects = np.zeros(len(y), bool), []
    for index, text in zip(marked.tolist(), texts, strict=True):
        is_footer = uses[text] == 1 and index > last >= 0 and _ALONE.fullmatch(text.lower())
        if is_footer or text not in refuted:
            found[index] = True
        elif uses[text] == 1:
            suspects.append(index)
    if _ends_in_its_sum(y[is_data]):
        suspects.append(last)
    return found, suspects


def _agrees(
    y: np.ndarray, is_data: np.ndarray, marked: np.ndarray, is_mean: np.ndarray
) -> Bool[np.ndarray, " marked"]:
    """Whether each marked y is the sum, or mean, of all the data or of the block just above it."""
    if not is_data.any():
        return np.zeros(len(marked), bool)
    above = np.cumsum(np.pad([np.where(is_data, y, 0), is_data], [(0, 0), (1, 0)]), 1)
    # Marked rows that follow one another, as a total and an average do, share their block.
    starts = np.r_[0, marked][np.searchsorted(above[1, marked], above[1, marked])]
    block = above[:, marked] - above[:, starts]
    total, count = np.stack(np.broadcast_arrays(block, above[:, -1:]), 1)
    tolerance = np.where(is_mean, MEAN_TOLERANCE * y[is_data].std(), SUM_TOLERANCE * abs(total))
    expected = np.where(is_mean, total / np.maximum(count, 1), total)
    return ((count > 1) & (abs(y[marked] - expected) < tolerance)).any(0)


def _ends_in_its_sum(y: np.ndarray) -> bool:
    """Whether the last value is the sum of the rest, and too large for that to be chance."""
    if len(y) < 4 or abs(y[-1]) <= 2 * abs(y[:-1]).max():
        return False
    return bool(np.isclose(y[-1], y[:-1].sum(), rtol=SUM_TOLERANCE, atol=0))
