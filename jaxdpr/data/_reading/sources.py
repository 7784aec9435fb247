"""Find the wanted columns in a text file, a workbook or a DataFrame, and return their cells."""

import csv
import difflib
import io
import itertools
import operator
import re
import warnings
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Any, NamedTuple

from jaxdpr.data._reading.entries import as_name, quoted, starts_with_number
from jaxdpr.data._reading.totals import label_of
from jaxdpr.data._wording import at_rows, option

SEPARATORS = "\t;,|"
HEADER_WITHIN = FOOT_WITHIN = 100  # rows from the top, and from the end
LARGEST_FILE = 500_000_000  # bytes; a workbook is measured after unpacking
MOST_NAMES_SHOWN = 12
MOST_OTHERS = 200  # columns
TALLEST_HEADING = 6  # lines
ZIP, XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # first bytes; .xlsx and .ods are zip archives
UNSOUND = "this is not a sound .xlsx, .xls or .ods workbook, or it has a password; save it again"
ZIP_ERRORS = zipfile.BadZipFile, zlib.error, NotImplementedError
OTHER_FORMATS = {b"PAR1": "Parquet", b"\x1f\x8b": "gzip"}

_REMARK = re.compile(r"[^\d:]+:( |$)|[#*]+ |\*+\w|(\D+ ){3}")
# In a sheet's XML, the end of a formula that no value follows. Few workbooks have one.
_FORMULA_WITHOUT_VALUE = re.compile(rb"(?:[/:]f>|[<:]f [^>]*/>)(?!<v>[^<])")

Row = Sequence[Any]


class Other(NamedTuple):
    """A column that was not asked for, in which a series may have its time."""

    name: str
    cells: Sequence[Any]


class RawColumns(NamedTuple):
    """The cells of the wanted columns, before any is turned into a number or a name."""

    names: list[str]
    """The columns' headings, as the table spells them."""
    columns: Sequence[Sequence[Any]]
    rows: Sequence[Any]
    """What the user calls each row: its number in a spreadsheet, or its label in an index."""
    labels: Mapping[int, str] | None = None
    """By position, the label of each row that may be a total; None for a DataFrame."""
    separator: str = ""
    notes: tuple[str, ...] = ()
    others: Sequence[Other] = ()


def from_frame(frame: Any, wanted: Sequence[Any], with_others: bool = False) -> RawColumns:
    import pandas as pd

    frame = pd.DataFrame(frame)
    if in_index := [x for x in wanted if x in frame.index.names and x not in frame.columns]:
        frame = frame.reset_index(in_index)
    places = locate(list(frame.columns), wanted)
    columns = [
        column.to_numpy(float, na_value=float("nan"))
        if column.dtype.kind == "f"
        else column.to_numpy()
        if column.dtype in (int, bool)
        else column.to_numpy(object, na_value=None)
        for column in (frame.iloc[:, place] for place in places)
    ]
    names, others = list(map(as_name, frame.columns)), []
    if with_others:
        index = frame.index.to_frame() if not isinstance(frame.index, pd.RangeIndex) else frame[[]]
        named = zip((as_name(x) or "index" for x in frame.index.names), index.items(), strict=False)
        rest = [(name, frame.iloc[:, i]) for i, name in enumerate(names) if i not in places]
        others = [
            Other(name, column.to_numpy(object, na_value=None))
            for name, column in [*((name, column) for name, (_, column) in named), *rest]
        ]
    return RawColumns([names[place] for place in places], columns, frame.index, others=others)


def from_file(
    path: Path, wanted: Sequence[str], encoding: str | None, sheet: str | None, with_others: bool
) -> RawColumns:
    _check_size(path.stat().st_size)
    content = path.read_bytes()
    for signature, kind in OTHER_FORMATS.items():
        if content.startswith(signature):
            raise ValueError(f"{kind} files cannot be read; save it as CSV or .xlsx")
    if content.startswith((ZIP, XLS)):
        return _from_workbook(content, wanted, sheet, with_others)
    if sheet is not None:
        raise ValueError(f"{option('sheet')} is for workbooks, and this file is text")
    return _from_text(content, wanted, encoding, with_others)


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise ValueError(f"it holds {size:,} bytes, and the limit is {LARGEST_FILE:,}")


def _from_text(
    content: bytes, wanted: Sequence[str], encoding: str | None, with_others: bool
) -> RawColumns:
    import chardet

    scope: Any = {"encoding_era": chardet.EncodingEra.MODERN_WEB, "max_bytes": len(content) + 1}
    read_as = encoding or chardet.detect(content, **scope)["encoding"]
    try:
        text = content.decode(str(read_as)).removeprefix("\ufeff")
    except (LookupError, UnicodeError):
        kind = f"text in {read_as}" if read_as else "text"
        raise ValueError(f"it cannot be read as {kind}; give {option('encoding')}") from None
    # Try each line as the start of the header, so that a stray quote in a title cannot swallow it.
    head = list(itertools.islice(_lines(text[: csv.field_size_limit()]), HEADER_WITHIN))
    spaced = len(wanted) > 1 and not set(SEPARATORS) & set("".join(head))
    tops = {
        separator: [
            next(_reader(head[i : i + TALLEST_HEADING], separator, strict=False))
            for i in range(len(head))
        ]
        for separator in (" " if spaced else SEPARATORS)
    }
    separator, header = max(
        ((separator, _best_header(top, wanted)) for separator, top in tops.items()),
        key=lambda choice: choice[1].score,
    )
    text = re.sub(rf'" +(?={re.escape(separator)}|[\r\n]|$)', '"', text)
    lines = itertools.islice(_lines(text), header.skipped, None)
    guessed = encoding is None and not re.match("utf|ascii", str(read_as), re.I)
    doubt = f"was read as {read_as}; if names look wrong, give {option('encoding')}"
    try:
        raw = _collect(
            _split(lines, separator, header.skipped), header.skipped, wanted, with_others
        )
    except ValueError as error:
        raise ValueError(f"{error} (it {doubt})" if guessed else error) from None
    return raw._replace(separator=separator, notes=(f"The file {doubt}.",) * guessed + raw.notes)


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(lines: Iterable[str], separator: str, skipped: int) -> Iterator[Row]:
    number = skipped + 1
    try:
        for row in _reader(lines, separator, strict=True):
            yield row
            number += 1
    except csv.Error as error:
        raise ValueError(f"row {number} has a misplaced or unclosed quote ({error})") from None


def _from_workbook(
    content: bytes, wanted: Sequence[str], sheet: str | None, with_others: bool
) -> RawColumns:
    from python_calamine import CalamineError

    try:
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(ZIP) else None
        _check_size(sum(part.file_size for part in archive.infolist()) if archive else 0)
        header, title, rows = _choose_sheet(content, wanted, sheet)
        top = next(itertools.islice(rows, header.skipped, None), ())
        raw = _collect(
            itertools.chain([top], rows), header.skipped, wanted, with_others, aligned=True
        )
        if archive and any(None in column for column in raw.columns):
            parts = (part for part in archive.namelist() if re.search(r"sheet.*\.xml$", part))
            if any(_FORMULA_WITHOUT_VALUE.search(archive.read(part)) for part in parts):
                _check_formulas(raw, locate(top, wanted), _xlsx_rows(content, title))
        return raw
    except (CalamineError, *ZIP_ERRORS, KeyError, OSError, SyntaxError):
        raise ValueError(UNSOUND) from None


def _sheet_rows(book: Any, content: bytes, title: str) -> Iterable[Row]:
    """A sheet's stored values from cell A1 on, with None for an empty cell."""
    from python_calamine import CalamineError, CellError

    try:
        page = book.get_sheet_by_name(title, load_merged_cells=False)
    except CalamineError:  # it refuses a sheet that one stray cell stretches past 10⁸ cells
        return _xlsx_rows(content, title, data_only=True)
    # An error becomes its text, such as #DIV/0!, and all the dates of a column get one format.
    convert = {CellError: lambda cell: cell.value, date: lambda day: datetime.combine(day, time())}
    left = [None] * (page.start or (0, 0))[1]  # the empty columns, which calamine leaves out
    rows = page.iter_rows(preserve_errors=True, empty_as_none=True)
    return (left + [convert[type(x)](x) if type(x) in convert else x for x in row] for row in rows)


def _xlsx_rows(content: bytes, title: str, data_only: bool = False) -> list[Row]:
    """Read a sheet with openpyxl, which is slow, but can show formulas and skips empty space."""
    import openpyxl

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
        page = book[title]
        page.reset_dimensions()  # some programs record a size that would cut the table short
        return list(page.iter_rows(values_only=True))


def _check_formulas(raw: RawColumns, places: list[int], formulas: list[Row]) -> None:
    """Refuse a formula saved without its value, which would otherwise pass for an empty cell."""
    for name, column, place in zip(raw.names, raw.columns, places, strict=True):
        for number, cell in zip(raw.rows, column, strict=True):
            if cell is None and not _is_blank(formulas[number - 1][place : place + 1]):
                raise ValueError(
                    f"row {number}, column {name!r}: the formula has no stored value; open the "
                    "workbook in a spreadsheet and save it"
                )


class _Header(NamedTuple):
    score: tuple[int, int]
    """How many of the wanted names the row holds, and how many of its cells hold words."""
    skipped: int
    """The number of rows above the header."""


def _choose_sheet(
    content: bytes, wanted: Sequence[str], name: str | None
) -> tuple[_Header, str, Iterator[Row]]:
    """Return the header, title and rows of the named sheet, or else of the best visible one."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum, load_workbook

    book, found = load_workbook(io.BytesIO(content)), []
    pages = [page for page in book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
    for page in pages:
        visible = page.visible == SheetVisibleEnum.Visible
        if visible if name is None else _key(page.name) == _key(name):
            rows = iter(_sheet_rows(book, content, page.name))
            top = list(itertools.islice(rows, HEADER_WITHIN))
            found.append((_best_header(top, wanted), page.name, itertools.chain(top, rows)))
    if not found:
        titles = _listed(page.name for page in pages)
        raise ValueError(f"there is no sheet {name!r}; the sheets are {titles}")
    complete = [title for header, title, _ in found if header.score[0] == len(wanted)]
    if len(complete) > 1:
        raise ValueError(
            f"the sheets {_listed(complete)} all have these columns; give {option('sheet')}"
        )
    return max(found, key=lambda choice: choice[0].score)


def _key(name: Any) -> str:
    return as_name(name).casefold()


def _best_header(top: list[Row], wanted: Sequence[str]) -> _Header:
    """Find the header: the row with the most wanted names, then the most words, then the first.

    Counting words passes over a title that happens to be a wanted name.
    """
    keys = ([key for cell in row if (key := _key(cell))] for row in top)
    scores = [(sum(_key(name) in row for name in wanted), _words(row)) for row in keys]
    best = max(scores, default=(0, 0))
    if best[0] == len(wanted) > 1:  # not a title, so prefer it to a wider table further down
        best = next(score for score in scores if score[0] == len(wanted))
    return _Header(best, scores.index(best) if scores else 0)


def _words(keys: list[str]) -> int:
    return sum(any(map(str.isalpha, key)) for key in keys)


def locate(header: Row, wanted: Sequence[Any]) -> list[int]:
    """Find the position of each wanted column. Letter case matters only to break a tie."""
    names = [as_name(cell) for cell in header]
    places = []
    for name in map(as_name, wanted):
        same = [place for place, own in enumerate(names) if own.casefold() == name.casefold()]
        same = [place for place in same if names[place] == name] or same
        if len(same) > 1:
            numbers = " and ".join(str(place + 1) for place in same)
            raise ValueError(f"columns {numbers} are both called {name!r}; rename one")
        if not same:
            if not any(names):
                raise ValueError("the table is empty, or its first row names no columns")
            close = difflib.get_close_matches(name, names, 1)
            hint = f" (did you mean {close[0]!r}?)" if close else ""
            found = _listed(filter(None, names))
            raise ValueError(f"there is no column {name!r}{hint}; the columns are {found}")
        places += same
    return places


def _listed(names: Iterable[str]) -> str:
    shown = [quoted(name) for name in itertools.islice(names, MOST_NAMES_SHOWN + 1)]
    return ", ".join(shown[:MOST_NAMES_SHOWN]) + ", …" * (len(shown) > MOST_NAMES_SHOWN)


def _is_blank(row: Row) -> bool:
    return not any(cell is not None and str(cell).strip() for cell in row)


def _collect(
    rows: Iterator[Row],
    skipped: int,
    wanted: Sequence[str],
    with_others: bool,
    aligned: bool = False,
) -> RawColumns:
    """Collect the wanted cells between the header, which is the first of `rows`, and any footnotes.

    In a text file, a row longer than the header is refused, because an unquoted 1,234 may have
    shifted its cells. That cannot happen in a workbook, whose rows are `aligned`.
    """
    header = next(rows, ())
    places = locate(header, wanted)
    width = 1 + max(place for place, cell in enumerate(header) if as_name(cell))
    rest = [place for place in range(width) if with_others and place not in places][:MOST_OTHERS]
    pick = operator.itemgetter(*[*places, *rest, 0])  # with one place alone, it would give no tuple
    picked: list[Any] = []
    numbers: list[int] = []
    labels: dict[int, str] = {}
    first_of_length: dict[int, int] = {}
    shifted: dict[int, int] = {}
    tail: deque[Row] = deque(maxlen=FOOT_WITHIN)
    for number, row in enumerate(rows, skipped + 2):
        length = len(row)
        if length != width or row[0] is None or not str(row[0]).strip():
            if _is_blank(row):
                continue
            if length > len(header) and not _is_blank(row[width:]):
                shifted.setdefault(length, number)
            row = [*row, *[""] * (width - length)]
        if row == header and numbers[-1:] == [number - 1] and _has_number(tail[-1], places):
            continue  # a repeated header, where two exports were joined
        first_of_length.setdefault(length, number)
        if label := label_of(row):
            labels[len(numbers)] = label
        picked += pick(row)
        numbers.append(number)
        tail.append(row)

    kept = len(numbers) - _footnotes(tail, numbers, places)
    numbers, footnotes = numbers[:kept], numbers[kept:]
    labels = {index: label for index, label in labels.items() if index < kept}
    if numbers and not aligned:
        # If the last column is empty, a shifted row spills no value, and only its length tells.
        can_hide = max(places) < width - 1 and len(header) in first_of_length
        for length, number in (first_of_length if can_hide else shifted).items():
            if length > len(header) and number <= numbers[-1]:
                raise ValueError(
                    f"row {number} has {length} cells, and the header {len(header)}; a value that "
                    "holds the separator must be in quotes"
                )
    step = len(places) + len(rest) + 1
    columns = [picked[index : kept * step : step] for index in range(step - 1)]
    names = [as_name(header[place]) for place in (*places, *rest)]
    others = list(map(Other, names, columns))[len(places) :]
    del names[len(places) :], columns[len(places) :]
    notes = (f"Left out {at_rows(footnotes)}, as text below the table.",) * bool(footnotes)
    return RawColumns(names, columns, numbers, labels, notes=notes, others=others)


def _has_number(row: Row, places: list[int]) -> bool:
    return any(starts_with_number(row[place]) for place in places)


def _footnotes(tail: Sequence[Row], numbers: list[int], places: list[int]) -> int:
    """Count the footnotes: last rows with no number, from a blank row or a "Note:" onwards."""
    count = 0
    for back, row in enumerate(reversed(tail), 1):
        if _has_number(row, places):
            return count
        after_blank = back < len(numbers) and numbers[-back] > numbers[-back - 1] + 1
        if after_blank or _REMARK.match(next(filter(None, map(as_name, row)), "")):
            count = back
    return 0
