"""`smooth` and `target`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxdpr import stepsizes
from jaxdpr.data import smooth, target

DIGITS = np.array([3.0, 1, 4, 1, 5, 9, 2, 6])


def test_bakf_gives_the_reference_values_at_any_offset():
    for offset in (0, 1e9):
        result = smooth({"y": DIGITS + offset}, y="y")
        assert_allclose(result.stepsize[1:3], [0.75, 0.389618512], rtol=1e-6)
        assert result.estimate[-1] - offset == pytest.approx(4.61723425, abs=1e-6)
    assert smooth({"y": DIGITS}, y="y", initial=0).estimate[-1] == pytest.approx(4.89626733)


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
        ("2026-01-02 2026-01-01 2026-01-02", True),
        ("26-03-30 26-03-31 26-04-01", False),
        ("Dec-30 Dec-31 Jan-01", True),
        ("Marseille-3 Marseille-1 Marseille-2", False),
        ("2026-01-01  2026-01-03", True),
    ],
)
def test_dates_that_leave_a_doubt_move_no_row(tmp_path, days, doubted):
    pd.DataFrame({"day": days.split(" "), "y": [1, 2, 3]}).to_csv(tmp_path / "y.csv", index=False)
    result = smooth(tmp_path / "y.csv", y="y")
    assert result.observed.tolist() == [1, 2, 3]
    assert any("do not settle the order" in note for note in result.notes) == doubted


def aimed(x, y, **options):
    options = {"target": 0, "slope_bounds": (6.15, 24.6)} | options
    return target({"x": x, "y": y}, x="x", y="y", **options)


def test_following_target_gives_the_reference_levels():
    x = np.array([0, 100, -33.97024390, -6.37341728, 44.79402632, 46.84134946])
    y = 12.3 * (x - 20.21) + [500, -200, 300, -1800, -400, 100]
    assert aimed(x, y).next_level == pytest.approx(39.92879270)
    assert aimed(x[::-1], y[::-1]).interval == aimed(x, y).interval
    moved = aimed(x + 1e9, y + 1e9, target=1e9)
    assert moved.next_level - 1e9 == pytest.approx(39.92879270, abs=1e-5)


def test_the_interval_holds_the_level_as_often_as_it_says():
    paths, x = 400, np.array([0.0, 100, 10, 30, 20, 20])
    responses = np.random.default_rng(0).normal(12.3 * (x - 20.21), 100, (paths, len(x)))
    low, high = np.array([aimed(x, y).interval for y in responses]).T
    coverage = np.mean((low <= 20.21) & (high >= 20.21))
    assert coverage == pytest.approx(0.95, abs=3 * (0.05 * 0.95 / paths) ** 0.5)


def test_limits_and_bounds_that_bind_are_pointed_out():
    x = np.arange(6.0)
    result = aimed(x, 10 * (x - 8), most=5)
    assert (result.next_level, result.root) == pytest.approx((5, 8))
    assert "past the limit" in result.notes[0]
    assert "own slope, -10.0, is outside slope_bounds" in aimed(x, -10 * x).notes[0]
    with pytest.raises(ValueError, match="sign"):
        aimed(x, x, slope_bounds=(-1, 1))
