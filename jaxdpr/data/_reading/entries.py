"""What a cell means: a name, a number as people write it, or nothing."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float

NO_VALUE = frozenset(["", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "-", "--", "—"])
LONGEST_QUOTE = 40
AMBIGUOUS = "may be a fraction or thousands; give --decimal point or comma"

_SYMBOL = re.compile(r" ?([$€£¥₹%]) ?")
_NOT_PLAIN = {mark: re.compile(rf"[^0-9eE+\-{mark} ]") for mark in ".,"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?"
        rf"|[+-]?[1-9]\d{{0,2}}([{other} '’]\d{{3}})+([{mark}]\d*)?"
    )
    for mark, other in (".,", ",.")
}
_EITHER, _HUNDREDS = re.compile(r"[+-]?\d{1,3}([.,])\d{3}"), re.compile(r"[+-]?\d{3}")
_TO_PLAIN = {mark: str.maketrans(mark, ".", f"{other} '’") for mark, other in (".,", ",.")}
# Not NFKC, which would turn 10² and a footnoted 12¹ into other numbers.
_TO_ASCII = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
    | dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f"), ord(" "))
    | dict.fromkeys(map(ord, "−–"), ord("-"))
)
# Colour codes, controls other than white space, and marks of no width. A terminal would obey some.
_UNSEEN = re.compile(
    r"\x1b\[[0-9;]*m|[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\ufeff]"
)


class EntryError(ValueError):
    """What is wrong with the cell at `index` of its column."""

    def __init__(self, index: int, cell: Any, problem: str) -> None:
        super().__init__(f"{quoted(cell)} {problem}")
        self.index = index


def quoted(cell: Any) -> str:
    text = str(cell).strip()
    return repr(text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "…")


def as_name(cell: Any) -> str:
    """The text as it looks: stray spaces and the way that accents are stored make no difference."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = "" if cell is None else _UNSEEN.sub("", str(cell))
    return " ".join(unicodedata.normalize("NFC", text).split())


def _without_decoration(text: str) -> tuple[str, str]:
    """The signed digits, and the currency or per cent symbol that stood beside them."""
    text = (text if text.isascii() else text.translate(_TO_ASCII)).strip()
    symbol = _SYMBOL.search(text)
    if symbol and not (text[: symbol.start()].strip("+-(") and text[symbol.end() :].strip(")")):
        text = _SYMBOL.sub("", text, count=1)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    return text, symbol[1] if symbol else ""


def starts_with_number(cell: Any) -> bool:
    return bool(re.match(r"\W*\d", str(cell)))


def has_mark(cell: Any) -> bool:
    return isinstance(cell, str) and ("." in cell or "," in cell)


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark of the first number that can be read in only one way, such as 12,5 or 1,234.5."""
    for cell in cells:
        if has_mark(cell):
            text, _ = _without_decoration(cell)
            marks = [mark for mark, number in _NUMBER.items() if number.fullmatch(text)]
            if len(marks) == 1:
                return marks[0]
    return None


def first_guess(cells: Sequence[Any], usual_mark: str) -> tuple[str, str] | None:
    """With no number to settle the mark, the first cell like 1.234, and what `usual_mark` makes it.

    A cell like 987 beside it suggests thousands, as does $1,234; otherwise it should be a fraction.
    If the usual mark says the opposite, there is no telling.
    """
    first: dict[str, tuple[int, Any]] = {}
    thousands = False
    for index, cell in enumerate(cells):
        text, symbol = _without_decoration(cell) if isinstance(cell, str) else ("", "")
        if either := _EITHER.fullmatch(text):
            first.setdefault(either[1], (index, cell))
        thousands |= bool(_HUNDREDS.fullmatch(text)) or (symbol in ("$", "£") and "," in text)
    for mark, (index, cell) in first.items():
        if (mark == usual_mark) == thousands:
            raise EntryError(index, cell, AMBIGUOUS)
    meaning = "thousands" if thousands else "a fraction"
    return next(((cell, meaning) for _, cell in first.values()), None)


def as_numbers(cells: Sequence[Any], mark: str) -> Float[np.ndarray, " row"]:
    """Each cell's finite number, or NaN where it has none."""
    with contextlib.suppress(TypeError, ValueError):
        return _plain_numbers(cells, mark)
    numbers, symbols = np.full(len(cells), np.nan), {}
    for index, cell in enumerate(cells):
        try:
            number, symbol = _number(cell, mark)
        except ValueError as error:
            raise EntryError(index, cell, str(error)) from None
        if not math.isnan(number):
            numbers[index] = number
            symbols[symbol] = cell
            # Accountants leave out a currency that goes without saying; 5% beside 0.05 is unclear.
            if len(symbols) > 1 + ("" in symbols and "%" not in symbols):
                other = next(own for own in symbols if own != symbol and (own or "%" in symbols))
                raise EntryError(index, cell, f"is not in the unit of {quoted(symbols[other])}")
    return numbers


def _plain_numbers(cells: Sequence[str], mark: str) -> Float[np.ndarray, " row"]:
    """A whole column at once, if it holds nothing but bare numbers and empty cells."""
    if _NOT_PLAIN[mark].search("".join(cells)):
        raise ValueError("not plain")
    numbers = np.array([cell.replace(mark, ".") or "nan" for cell in cells], float)
    if np.isinf(numbers).any():
        raise ValueError("too large")
    return numbers


def _number(cell: Any, mark: str) -> tuple[float, str]:
    if cell is None:
        return math.nan, ""
    if isinstance(cell, Real | Decimal):
        number, symbol = float(cell), ""
    else:
        text, symbol = _without_decoration(str(cell))
        if text.casefold() in NO_VALUE:
            return math.nan, ""
        if not _NUMBER[mark].fullmatch(text):
            if any(number.fullmatch(text) for number in _NUMBER.values()):
                raise ValueError(f"is not a number where the decimal mark is {mark!r}")
            raise ValueError("is not a number")
        number = float(text.translate(_TO_PLAIN[mark]))
    if math.isinf(number):
        raise ValueError("is not a finite number")
    return number, symbol
