"""Read a cell as a name, as a number in any usual notation, or as empty."""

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

from jaxdpr.data._wording import option

NO_VALUE = frozenset(["", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "-", "--", "—"])
LONGEST_QUOTE = 40

_FORMULA = re.compile(r"[=@]|[+-](?![\d.]+$)")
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
# Removed from names: colour codes and controls, which a terminal obeys, and zero-width marks.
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
    """Normalise spaces, accents and invisible characters, so that names that look alike match."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = "" if cell is None else _UNSEEN.sub("", str(cell))
    text = text[1:] if text[:1] == "'" and _FORMULA.match(text, 1) else text
    return " ".join(unicodedata.normalize("NFC", text).split())


def as_text_cell(name: str) -> str:
    """A name for a CSV file, with the apostrophe that stops a spreadsheet from running it."""
    return f"'{name}" if _FORMULA.match(name) else name


def _without_decoration(text: str) -> tuple[str, str]:
    """Split a cell into its signed number and its currency or per cent symbol, if any."""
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


def usual_mark(separator: str) -> str:
    return "," if separator == ";" else "."


def settled_by(cells: Sequence[Any], separator: str) -> tuple[str, str] | None:
    """Return the first cell such as 1.234, and whether it is a fraction or thousands.

    This is for a column in which no number settles the decimal mark. The separator says which mark
    is usual, and a cell like 987 or $1,234 suggests thousands. If the two do not agree, the cell is
    refused. Programs write points between semicolons in either sense, and between commas in one.
    """
    first: dict[str, tuple[int, Any]] = {}
    thousands = False
    for index, cell in enumerate(cells):
        text, symbol = _without_decoration(cell) if isinstance(cell, str) else ("", "")
        if either := _EITHER.fullmatch(text):
            first.setdefault(either[1], (index, cell))
        thousands |= bool(_HUNDREDS.fullmatch(text)) or (symbol in ("$", "£") and "," in text)
    for mark, (index, cell) in first.items():
        if (mark, separator) == (".", ","):
            return None
        if (mark, separator) == (".", ";") or (mark == usual_mark(separator)) == thousands:
            ways = f"{option('decimal', 'point')} or {option('decimal', 'comma')}"
            raise EntryError(index, cell, f"is ambiguous, as a fraction or thousands; give {ways}")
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
            # A currency sign may be on only some rows, but 5% beside a bare 0.05 is ambiguous.
            if len(symbols) > 1 + ("" in symbols and "%" not in symbols):
                other = next(own for own in symbols if own != symbol and (own or "%" in symbols))
                raise EntryError(index, cell, f"is not in the unit of {quoted(symbols[other])}")
    return numbers


def _plain_numbers(cells: Sequence[str], mark: str) -> Float[np.ndarray, " row"]:
    """The fast path: convert a whole column of bare numbers and empty cells, or else raise."""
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
