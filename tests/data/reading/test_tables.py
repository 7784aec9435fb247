"""A file as people save it gives the numbers of the clean one, or an error that says where."""

import datetime
import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from jaxdpr.data import read_table
from jaxdpr.data._reading import sources

ROLES = {"group": "depot", "x": "vans", "y": "coût"}
HEADER = "depot,vans,coût\n"
ROWS = [("Mühlbach", 1, 2155.5), ("Mühlbach", 2, 813.25), ("NA", 1, 1200.0), ("007", 3, 95.75)]
LINES = [f"{depot},{vans},{cost}\n" for depot, vans, cost in ROWS]
CLEAN = HEADER + "".join(LINES)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, saved_as="utf-8", roles=ROLES, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode(saved_as))
        return read_table(path, **roles, **options)

    return read


def rows_of(table):
    return list(zip(*table.without_gaps().values(), strict=True))


def with_costs(*costs, separator=";"):
    rows = [(depot, str(vans), cost) for (depot, vans, _), cost in zip(ROWS, costs, strict=True)]
    return "".join(separator.join(row) + "\n" for row in [ROLES.values(), *rows])


SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": with_costs('"2155,5"', '"813,25"', "1200", '"95,75"', separator=","),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r").rstrip(),
    "title": 'Costs, by "depot\nexported 1 May, by, the, fleet, office\n\n' + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n", "\n\n , ,\n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces after quotes": CLEAN.replace("NA,", ' "NA" ,'),
    "a heading on two lines": CLEAN.replace("vans", '"vans\n"', 1).replace("depot", '"\ndepot"'),
    "letter case": CLEAN.replace(HEADER, HEADER.upper()),
    "separate accents": CLEAN.replace("ü", "u\u0308", 1).replace("û", "u\u0302"),
    "trailing separators": HEADER + "".join(LINES).replace("\n", ",\n"),
    "one trailing separator": CLEAN.replace("813.25", "813.25,"),
    "thousands commas": with_costs('"2,155.5"', "813.25", '"1,200"', "95.75", separator=","),
    "thousands points": with_costs("2.155,5", "813,25", "1.200", "95,75"),
    "thousands spaces": with_costs("2\u00a0155,5", "813,25", "1\u202f200", "95,75"),
    "thousands apostrophes": with_costs("2'155.5", "813.25", "1’200", "95.75"),
    "currency": with_costs("2.155,50 €", "813,25 €", "1.200,00 €", "95,75 €"),
    "currency once": with_costs("$2,155.50", "813.25", "1,200.00", "95.75"),
    "exponents and wide digits": with_costs("2.1555E+03", "８１３．２５", "1.2e3", "+95.75"),
    "footnote": CLEAN + "\nSource: the fleet office\n",
    "footnotes with commas": CLEAN + "\nSource: office, May 2026\nWith fuel, tolls, pay, and tax\n",
    "a remark right below": CLEAN + "Prepared by:,Anna,\n",
    "another table below": CLEAN + "\ndepot,manager\nNA,Anna\n",
    "two exports joined": "".join([HEADER, *LINES[:2], HEADER, *LINES[2:]]),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "a day that was average": CLEAN.replace("t\n", "t,day\n").replace("95.75", "95.75,average"),
    "total": CLEAN + "Total,7,4264.5\n",
    "rounded total above a footnote": CLEAN + "Grand total:,7,4265\nSource: office\n",
    "total on top": HEADER + "TOTAL,7,4264.5\n" + "".join(LINES),
    "total in the x column": CLEAN + ",Summe,4264.5\n",
    "total of other rows": CLEAN + "Total,9,99999\n",
    "total and average": CLEAN + "Total,7,4264.5\nAverage,1.75,1066.13\n",
    "subtotals": "".join(
        [HEADER, *LINES[:2], "Mühlbach Total,3,2968.75\n", *LINES[2:], "Others Total,4,1295.75\n"]
    ),
    "an average of a block": "".join([HEADER, *LINES[:2], "Mühlbach avg,1.5,1484.4\n", *LINES[2:]]),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_as_people_write_it_reads_as_the_clean_one(read, text):
    assert rows_of(read(text)) == ROWS


@pytest.mark.parametrize("text", [CLEAN, EUROPEAN, SAME["tabs"]], ids=["comma", "semicolon", "tab"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, text, encoding):
    assert rows_of(read(text.replace("\n", "\r\n"), encoding)) == ROWS


@pytest.mark.parametrize("name", ["é", "Århus", "São João", "Œuvre – “Süd”", "Ÿvré €"])
def test_the_accents_of_a_tiny_file_survive_or_are_in_doubt(read, name):
    text, roles = f"g,y\n{name},1\n", {"group": "g", "y": "y"}
    assert rows_of(read(text, "utf-8", roles)) == [(name, 1)]
    assert "if names look wrong, give encoding" in read(text, "cp1252", roles).notes[0]
    assert rows_of(read(text, "cp1252", roles, encoding="cp1252")) == [(name, 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_late_in_a_large_file_survives(read, encoding):
    text = "g,y\n" + "Harbour,1\n" * 30_000 + "Mühlbach,2\n"
    assert rows_of(read(text, encoding, {"group": "g", "y": "y"}))[-1] == ("Mühlbach", 2)


def test_a_currency_sign_in_windows_1252(read):
    assert rows_of(read(SAME["currency"], "cp1252")) == ROWS


def test_byte_order_marks_of_either_kind_or_none(read):
    assert rows_of(read("\ufeff" + CLEAN, "utf-16-be")) == ROWS
    assert rows_of(read(CLEAN, "utf-8-sig", encoding="utf-8")) == ROWS
    assert rows_of(read(CLEAN, "utf-16-le")) == ROWS


def test_another_code_page_is_found_and_named(read):
    table = read("склад;расходы\nСевер;1\nВосток;2\n", "cp1251", {"group": "склад", "y": "расходы"})
    assert rows_of(table) == [("Север", 1), ("Восток", 2)]
    assert "1251" in table.notes[0]


def test_points_between_commas_are_never_ambiguous_and_between_semicolons_always(read):
    text, roles = "x,y\n1,12.345\n2,48.125\n3,100\n", {"x": "x", "y": "y"}
    assert (read(text, roles=roles).columns["y"].tolist(), read(text, roles=roles).notes) == (
        [12.345, 48.125, 100],
        (),
    )
    with pytest.raises(ValueError, match=r"'12\.345' is ambiguous"):
        read(text.replace(",", ";"), roles=roles)
    assert read(text.replace(",", ";"), roles=roles, decimal="comma").columns["y"][0] == 12345


REFUSED = [
    (with_costs("1", "about 2", "3", "4"), "row 3, column 'coût': 'about 2' is not a number"),
    ("A title\n\n" + with_costs("1", "2", "#DIV/0!", "4"), "row 6, column 'coût': '#DIV/0!'"),
    (with_costs("1", "2", "3", "inf"), "row 5, column 'coût'"),
    (with_costs("1", "2", "3", "1e999"), "row 5, column 'coût': '1e999' is not a finite"),
    (with_costs("1e101", "2", "3", "4"), "row 2, column 'coût'.*limit"),
    (with_costs("10²", "2", "3", "4"), "row 2, column 'coût': '10²' is not a number"),
    (with_costs("1_000", "2", "3", "4"), "row 2, column 'coût'"),
    (with_costs("01.02.2024", "2", "3", "4"), "row 2, column 'coût'"),
    (with_costs("1,5", "2.5", "3", "4"), "row 3, column 'coût'.*decimal mark is ','"),
    (with_costs("1.234", "2", "3", "4"), "row 2, column 'coût'.*give decimal='point'"),
    (
        with_costs("2", '"1,234"', "3", "4", separator=","),
        "row 3, column 'coût'.*give decimal='point'",
    ),
    (with_costs("1.234", "987", "3", "4", separator="\t"), "row 2, column 'coût'.*give decimal"),
    (with_costs("5%", "0.05", "3%", "4%"), "row 3, column 'coût'.*unit of '5%'"),
    (with_costs("$5", "6", "7 €", "8"), r"row 4, column 'coût'.*unit of '\$5'"),
    (CLEAN.replace("2155.5", "2,155.5"), "row 2 has 4 cells, and the header 3"),
    ("depot,vans,coût,note\nA,1,900,\nA,2,1,200,\n", "row 3 has 5 cells, and the header 4"),
    (CLEAN.replace("NA", '"NA'), "row 4 has a misplaced or unclosed quote"),
    (CLEAN + CLEAN.replace("\n", ",more\n"), "row 6 has 4 cells"),
    (CLEAN + "\nAverages\n" + CLEAN, "row 8, column 'coût': 'coût' is not a number"),
    (CLEAN + "\nNA,2,soon\n", "row 7, column 'coût': 'soon' is not a number"),
    (CLEAN + "NA,two,soon\n", "row 6, column 'coût': 'soon' is not a number"),
    (CLEAN.replace("vans", "van"), r"no column 'vans' \(did you mean 'van'\?\)"),
    ("depot,vans,coût,vans\nA,1,2,3\n", "columns 2 and 4 are both called 'vans'"),
    ("", "the table is empty"),
    (gzip.compress(CLEAN.encode(), mtime=0), "gzip files cannot be read"),
    (b"\xd0\xcf\x11\xe0 old", "not a sound .xlsx, .xls or .ods"),
    (b"PK\x03\x04 cut short", "not a sound .xlsx"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_unreadable_or_ambiguous_gets_one_line(read, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}") as caught:
        read(content)
    assert "\n" not in str(caught.value)


def test_a_mark_that_nothing_settles_is_given_or_noted(read):
    text = with_costs("1,234", "2", "3", "4")
    assert "Took '1,234' for a fraction" in read(text).notes[0]
    for decimal, first in {None: 1.234, "comma": 1.234, "point": 1234}.items():
        assert read(text, decimal=decimal).columns["y"][0] == first
    assert read("x;y\n0.5;1,234\n", roles={"x": "x", "y": "y"}).columns["y"] == [1234]


def test_thousands_are_read_when_the_separator_and_the_other_cells_agree(read):
    for text in (
        with_costs('"1,234"', "987", "3", "4", separator=","),
        with_costs('"$1,234"', "$2", "$3", "$4", separator=","),
    ):
        table = read(text)
        assert table.columns["y"][0] == 1234
        assert "234' for thousands" in table.notes[0]


def test_a_name_that_heads_a_block_is_carried_down(read):
    table = read(HEADER + "A,1,9\n,2,8\n,3,7\nB,1,6\n,2,5\n")
    assert table.columns["group"].tolist() == list("AAABB")
    assert "carried down" in table.notes[0]
    assert read(HEADER + "A,1,9\nA,2,8\n,3,7\n,1,6\n").notes[0].startswith("Skipped 2 rows")


def test_a_footnote_is_reported_and_is_no_step_of_a_series(read):
    for text in ("day,y\n1,5\n2,\n\nSource: shop\n", "y\n5\nn/a\n\nSource: shop\n"):
        table = read(text, roles={"y": "y"})
        assert table.rows.tolist() == [2, 3]
        assert table.notes[0] == "Left out row 5, as text below the table."


def test_negative_numbers(read):
    table = read(with_costs("(1,200.50)", "−3", "-$4", "$-5"))
    assert table.columns["y"].tolist() == [-1200.5, -3, -4, -5]


@given(st.lists(st.floats(-1e100, 1e100), min_size=1))
def test_every_digit_is_kept(numbers):
    cells = [repr(number).replace(".", ",") for number in numbers]
    assert read_table({"y": cells}, y="y", decimal="comma").columns["y"].tolist() == numbers


def test_rows_with_an_empty_value_are_counted(read):
    table = read(CLEAN + "NA,,5\n\nNA,2,n/a\nNA,3\n")
    assert rows_of(table) == ROWS
    assert table.notes == (
        "Skipped 3 rows with an empty value for 'vans' or 'coût' (rows 6, 8, 9).",
    )


def test_a_name_or_a_category_is_not_taken_for_a_total(read):
    table = read(CLEAN + "Total,1,4264.5\nTotal,2,70\n")
    assert rows_of(table) == [*ROWS, ("Total", 1, 4264.5), ("Total", 2, 70)]
    assert not table.notes
    table = read("sky,y\nfair,4\nfair,6\naverage,5\nfair,9\naverage,2\n", roles={"y": "y"})
    assert table.columns["y"].tolist() == [4, 6, 5, 9, 2]


def test_a_total_is_never_kept_or_left_out_in_silence(read):
    series, y = "day,y\n1,5\n2,6\n3,7\n", {"y": "y"}
    for end, kept, note in [
        ("Total,18\n", 3, "Left out row 5"),
        (",18\n", 4, "Kept row 5"),
        ("6,18\n", 4, "Kept row 5"),
        ("Week total,40\n4,8\n", 5, "Kept row 5"),
    ]:
        table = read(series + end, roles=y)
        assert len(table.rows) == kept
        assert table.notes[0].startswith(note)
    assert len(read("day,y,remark\n1,5,\n2,6,\n3,7,\n4,18,\n", roles=y).rows) == 4


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "costs.xlsx"
    book.active.append(["Read me"])
    page = book.create_sheet("May")
    for row in [["Costs"], [], ["Depot", "Vans", "Coût"], *ROWS, [], ["Total", 7, 4264.5]]:
        page.append([None, *row])
    book.save(path)
    assert rows_of(read_table(path, **ROLES)) == ROWS

    june = book.copy_worksheet(page)
    june.title, june["C5"] = "June", datetime.date(2026, 1, 2)
    book.save(path)
    with pytest.raises(ValueError, match="'May', 'June' all have these columns; give sheet"):
        read_table(path, **ROLES)
    assert rows_of(read_table(path, **ROLES, sheet="may")) == ROWS
    with pytest.raises(ValueError, match="row 5, column 'Vans': '2026-01-02"):
        read_table(path, **ROLES, sheet="June")

    june.sheet_state = "hidden"
    book.save(path)
    assert rows_of(read_table(path, **ROLES)) == ROWS
    page["D5"] = "=800+13.25"
    book.save(path)
    with pytest.raises(ValueError, match="row 5, column 'Coût': the formula has no stored value"):
        read_table(path, **ROLES)


@pytest.fixture
def workbook(tmp_path):
    def workbook(**cells):
        """The clean table in A1:C5 of an .xlsx file, with these cells changed."""
        book = openpyxl.Workbook()
        for row in [list(ROLES.values()), *ROWS]:
            book.active.append(row)
        for place, value in cells.items():
            book.active[place] = value
        book.save(tmp_path / "table.xlsx")
        return tmp_path / "table.xlsx"

    return workbook


@pytest.mark.parametrize("name", ["costs.xls", "costs.ods"])
def test_other_workbooks(name):
    """Each has a title, the table from B3 on, and a hidden sheet with the same columns."""
    path = Path(__file__).with_name(name)
    table = read_table(path, **ROLES)
    assert (rows_of(table), table.rows.tolist()) == (ROWS, [4, 5, 6, 7])
    assert rows_of(read_table(path, **ROLES, sheet="Old")) == ROWS[:1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"C3": "#DIV/0!"}, "row 3, column 'coût': '#DIV/0!' is not a number"),
        ({"C2": None, "C4": "=1+2"}, "row 4, column 'coût': the formula has no stored value"),
        ({"A1": None, "A2": None, "A3": None, "A4": None, "A5": None, "D1": "depot", "E1": "depot"},
         "columns 4 and 5 are both called"),
    ],
)  # fmt: skip
def test_a_workbook_is_refused_with_the_place(workbook, cells, message):
    with pytest.raises(ValueError, match=message):
        read_table(workbook(**cells), **ROLES)


def test_an_empty_cell_beside_a_formula_is_a_gap(workbook):
    assert rows_of(read_table(workbook(C2=None, C3="#N/A", D2="=1+2"), **ROLES)) == ROWS[2:]


def test_a_stray_cell_far_from_the_table_does_no_harm(workbook):
    assert rows_of(read_table(workbook(XFD20000="stray"), **ROLES)) == ROWS


def test_dates_with_and_without_a_time_have_one_format(workbook):
    noon, day = datetime.datetime(2026, 1, 2, 12), datetime.date(2026, 1, 1)
    table = read_table(workbook(A2=noon, A3=day), True, y="coût")
    assert list(map(str, table.others[0].cells[:2])) == [
        "2026-01-02 12:00:00",
        "2026-01-01 00:00:00",
    ]


def test_the_limit_is_on_a_workbook_unpacked(workbook, monkeypatch):
    path = workbook()
    monkeypatch.setattr(sources, "LARGEST_FILE", path.stat().st_size)
    with pytest.raises(ValueError, match="the limit is"):
        read_table(path, **ROLES)


def test_a_sheet_cut_short_is_refused(workbook, tmp_path):
    with zipfile.ZipFile(workbook()) as whole, zipfile.ZipFile(tmp_path / "cut.xlsx", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name).partition(b'<row r="4"')[0])
    with pytest.raises(ValueError, match="not a sound"):
        read_table(tmp_path / "cut.xlsx", **ROLES)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "large.csv", "wb") as file:
        file.truncate(sources.LARGEST_FILE + 1)
    with pytest.raises(ValueError, match="the limit is 500,000,000"):
        read_table(tmp_path / "large.csv", y="y")


@pytest.mark.parametrize("kinds", [{}, {"vans": "Int8", "depot": "category"}, "string", object])
def test_frames(kinds):
    frame = pd.DataFrame(ROWS, columns=list(ROLES.values()), index=list("abcd")).astype(kinds)
    before = frame.copy()
    assert rows_of(read_table(frame, **ROLES)) == ROWS
    pd.testing.assert_frame_equal(frame, before)
    frame.loc["b", "depot"] = frame.loc["d", "vans"] = None
    table = read_table(frame, **ROLES)
    assert rows_of(table) == ROWS[::2]
    assert "(rows b, d)" in table.notes[0]


def test_a_negative_weight_is_refused():
    with pytest.raises(ValueError, match="row 1, column 'w': '-2' is negative"):
        read_table({"w": np.array([1, -2])}, weight="w")
