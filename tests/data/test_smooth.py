"""`smooth` takes the rows of each series in order of time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxdpr import stepsizes
from jaxdpr.data import smooth

DIGITS = np.array([3.0, 1, 4, 1, 5, 9, 2, 6])


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "y.csv").write_text(text.replace("|", "\n"), "utf-8")
        return path

    return write


def test_bakf_gives_the_reference_values_at_any_offset():
    for offset in (0, 1e9):
        result = smooth({"y": DIGITS + offset}, y="y", rule=stepsizes.BAKF())
        assert_allclose(result.stepsize[1:3], [0.75, 0.389618512], rtol=1e-6)
        assert result.estimate[-1] - offset == pytest.approx(4.61723425, abs=1e-6)
    started = smooth({"y": DIGITS}, y="y", rule=stepsizes.BAKF(), initial=0)
    assert started.estimate[-1] == pytest.approx(4.89626733)


def test_a_gap_leaves_the_estimate_where_it_was():
    result = smooth({"y": [None, 2, None, 4]}, y="y", rule=stepsizes.SampleMean())
    np.testing.assert_array_equal(result.estimate, [np.nan, 2, 2, 3])
    assert result.stepsize.tolist() == [0, 1, 0, 0.5]
    assert result.notes[0].startswith("Skipped 2 rows")


DATED = pd.DataFrame({"day": pd.date_range("2026-05-04", periods=8, freq="9D"), "y": DIGITS})
SPELLINGS = "%Y-%m-%d|%Y-%m-%d %H:%M|%d.%m.%Y|%m/%d/%Y|%m/%d/%y|%d-%b-%y|%d %b %Y|%B %d, %Y|xlsx"


@pytest.mark.parametrize("spelling", SPELLINGS.split("|"))
def test_a_series_is_smoothed_in_order_of_its_dates(tmp_path, spelling):
    expected, path = smooth(DATED, y="y").estimate, tmp_path / "series.xlsx"
    for rows in (DATED, DATED[::-1], DATED.sample(frac=1, random_state=0)):
        if spelling == "xlsx":
            rows.to_excel(path, index=False)
        else:
            rows.to_csv(path, index=False, date_format=spelling)
        result = smooth(path, y="y")
        assert result.estimate.tolist() == expected.tolist()
        assert bool(result.notes) == (rows is not DATED)
        assert smooth(path, y="y", keep_order=True).observed.tolist() == rows.y.tolist()


@pytest.mark.parametrize(
    ("days", "doubted"),
    [
        ("1/3/2026 2/1/2026 3/2/2026", False),
        ("2/3/2026 3/1/2026 1/2/2026", True),
        ("26-03-30 26-03-31 26-04-01", False),
        ("Dec-30 Dec-31 Jan-01", True),
        ("Marseille-3 Marseille-1 Marseille-2", False),
    ],
)
def test_dates_that_leave_a_doubt_move_no_row(tmp_path, days, doubted):
    pd.DataFrame({"day": days.split(" "), "y": [1, 2, 3]}).to_csv(tmp_path / "y.csv", index=False)
    result = smooth(tmp_path / "y.csv", y="y")
    assert result.observed.tolist() == [1, 2, 3]
    assert any("do not settle the order" in note for note in result.notes) == doubted


def test_the_default_is_the_recommended_rule_with_its_interval():
    result, expected = (
        smooth({"y": DIGITS}, y="y", confidence=0.8),
        stepsizes.track(DIGITS, level=0.8),
    )
    assert_allclose([result.estimate, result.stepsize, result.low, result.high], expected)
    assert result.time is None
    assert result.assumed[0].startswith("The rows were taken as they stand")


NEWEST_FIRST = [
    "date,time|2026-03-02,08:00|2026-03-01,16:00|2026-03-01,8:00",
    "Date,Hour|1.3.2026,16|1.3.2026,12|1.3.2026,8",
    "year,month|2026,1|2025,12|2025,11",
    "Month,Year|Jan,2026|Dec,2025|Nov,2025",
    "year,period|2026,Q1|2025,Q4|2025,Q3",
    "t|2026-01-01T00:00:01Z|2026-01-01T00:00:00.5Z|2026-01-01T00:00:00Z",
    "t|2026-10-25 02:10+01:00|2026-10-25 02:50+02:00|2026-10-25 02:20+02:00",
    "t|5/13/2026 1:00 PM|5/13/2026 12:00 PM|5/13/2026 12:30 AM",
    "t|3/31/26 6:20|3/30/26 14:20|3/30/26 6:20",
    "created_at|1780000120|1780000060|1780000000",
    "timestamp|1780000120500|1780000060000|1780000000000",
    "date|46084|46083|46082",
    "Year|2025|2024|2023",
    "x|20260302|20260301|20260228",
    "month|202601|202512|202511",
    "x|2026-01|2025-12|2025-11",
    "x|01/2026|12/2025|11/2025",
    "x|January 2026|December 2025|November 2025",
    "x|2025/26|2024/25|2023/24",
    "x|2026年1月2日|2026年1月1日|2025年12月31日",
    "x|Jan-26|Dec-25|Nov-25",
    "x|2026Q1|2025Q4|2025Q3",
    "x|Q1 2026|Q4 2025|Q3 2025",
    "x|2027-W01|2026-W53|2026-W52",
    "saved,day|2026-09-09,2026-01-03|2026-09-09,2026-01-02|2026-09-09,2026-01-01",
]


@pytest.mark.parametrize("table", NEWEST_FIRST)
def test_what_is_plainly_the_time_orders_the_rows(file, table):
    lines = [f"{line},{y}" for line, y in zip(table.split("|"), ["y", 3, 2, 1], strict=True)]
    result = smooth(file("|".join(lines)), y="y")
    assert result.observed.tolist() == [1, 2, 3]
    assert "oldest first" in result.assumed[0]


@pytest.mark.parametrize("heading", ["price", "order id", "day", "year built"])
def test_other_numbers_are_the_time_only_if_named(file, heading):
    path = file(f"{heading},y|2025,3|2024,2|2023,1")
    assert smooth(path, y="y").observed.tolist() == [3, 2, 1]
    assert smooth(path, y="y", time=heading).observed.tolist() == [1, 2, 3]


def test_a_frame_is_ordered_by_its_index():
    result = smooth(DATED.set_index("day")[::-1], y="y")
    assert result.observed.tolist() == DIGITS.tolist()
    assert result.time[0] == "2026-05-04"


def test_ties_keep_their_order_and_an_empty_date_is_that_above(file):
    result = smooth(file("day,y|2026-01-02,3|,4|2026-01-01,1|2026-01-01,2"), y="y")
    assert result.observed.tolist() == [1, 2, 3, 4]
    assert "is empty in row 3" in result.notes[0]


def test_months_are_even_steps_and_a_missing_one_is_a_gap():
    months = pd.date_range("2026-01-01", periods=12, freq="MS").delete([4, 5, 6, 7])
    result = smooth({"month": months, "y": DIGITS}, y="y")
    assert result.step.tolist() == [1, 2, 3, 4, 9, 10, 11, 12]
    assert_allclose(result.estimate, stepsizes.track(DIGITS, time=result.step).estimate)


def test_groups_of_any_lengths_are_each_smoothed_as_if_alone():
    rng = np.random.default_rng(0)
    parts = {
        name: pd.DataFrame({"shop": name, "day": DATED.day[0] + pd.to_timedelta(range(size), "D")})
        for name, size in {"a": 1, "b": 40, "c": 300}.items()
    }
    table = pd.concat(parts.values()).assign(y=rng.normal(size=341)).sample(frac=1, random_state=0)
    result = smooth(table.reset_index(drop=True), y="y", group="shop")
    for name, own in table.sort_values("day").groupby("shop"):
        assert_allclose(result.series[name].high, smooth({"y": own.y.values}, y="y").high)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("day,shop,y|2026-01-01,E,1|2026-01-01,W,2|2026-01-02,E,1|2026-01-02,W,3", {}, "='shop'"),
        ("step,id,y|1,7,1|2,7,2|3,7,1|1,9,3|2,9,1|3,9,2", {}, "one for each 'id'"),
        ("shop,y|E,1|W,50|E,2|W,52|E,1|W,51", {}, "several series"),
        ("year,kind,y|2001,a,1|2002,b,9|2003,a,2|2004,b,8|2005,a,1|2006,b,9", {}, "each 'kind'"),
        ("year,y|2001,1|2002,2|2003,1|2001,9|2002,8|2003,9", {}, "start again in row 5"),
        ("day,y|2026-01-03,1|2026-13-32,2" + "|2026-01-01,3" * 9, {}, "row 3, column 'day'"),
        ("day,y|Mon,1|Tue,2", {"time": "day"}, "'Mon' is not a number, a time"),
        ("day,y|2/3/2026,1|3/1/2026,2|1/2/2026,3", {"time": "day"}, "do not settle"),
        ("day,y|1,1", {"time": "dya"}, "did you mean 'day'"),
    ],
)
def test_a_table_that_cannot_be_ordered_is_refused(file, table, options, message):
    with pytest.raises(ValueError, match=message):
        smooth(file(table), y="y", **options)


def test_several_sales_a_day_are_one_series():
    rng = np.random.default_rng(0)
    table = {"day": DATED.day.repeat(6), "clerk": rng.choice(list("abc"), 48), "y": range(48)}
    assert smooth(pd.DataFrame(table).reset_index(drop=True), y="y").observed.tolist() == [
        *range(48)
    ]


def test_a_group_may_be_in_the_index_and_a_date_far_out_is_named():
    days = DATED.day.where(DATED.index != 2, pd.Timestamp("2206-05-22"))
    result = smooth(DATED.assign(day=days, s="a").set_index(["s", "day"]), y="y", group="s")
    assert "is 2206-05-22 mistyped?" in result.notes[0]


def test_words_in_a_row_without_a_value_are_no_broken_date(file):
    result = smooth(file("day,y|2026-01-01,1|2026-01-02,2|end,|2026-01-03,3"), y="y")
    assert result.time.tolist() == ["2026-01-01", "2026-01-02", "2026-01-02", "2026-01-03"]
