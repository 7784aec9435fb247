"""Tables with diminishing returns, and with two x."""

import numpy as np
import pandas as pd
import pytest

import jaxdpr as jd
from jaxdpr.data import Advisor, fit

X = np.repeat(np.array([1.0, 2, 3, 5, 8, 12, 20]), 4)
XY = {"x": "x", "y": "y"}
A, B = np.meshgrid([1.0, 2, 4, 8], [10.0, 20, 30], indexing="ij")


def rows(curve, seed=0):
    return {"x": X, "y": curve + np.random.default_rng(seed).normal(0, 3, len(X))}


def test_a_diminishing_fit_is_the_concave_regression_of_the_means():
    table = rows(-20 * np.sqrt(X))
    (curve,) = fit(table, **XY, decreasing=True, diminishing=True).curves.values()
    expected = jd.concave_regression(curve.mean, None, curve.levels, False, False)
    np.testing.assert_allclose(curve.fit, expected, atol=1e-4)
    assert ((curve.low <= curve.fit) & (curve.fit <= curve.high)).all()


def test_an_s_curve_is_refused_and_a_straight_line_never():
    s_curve = rows(100 / (1 + np.exp(6 - X)))
    for ask in (fit, lambda *table, **options: Advisor(*table, **options, price=2).ask()):
        with pytest.raises(ValueError, match=r"diminishing returns: y rises faster after x 5"):
            ask(s_curve, **XY, diminishing=True)
    for seed in range(100):
        assert fit(rows(4 * X, seed), **XY, diminishing=True).curves


def test_a_bend_in_a_short_table_gets_a_note():
    table = {"x": range(1, 9), "y": [1, 2, 5, 25, 75, 95, 98, 99]}
    assert "may not have diminishing returns" in fit(table, **XY, diminishing=True).notes[0]
    assert not fit(rows(20 * np.sqrt(X)), **XY, diminishing=True).notes


def test_advice_with_diminishing_returns_is_concave_and_near_the_optimum():
    advice = Advisor(rows(20 * np.sqrt(X)), **XY, diminishing=True, price=4).ask()
    curve = advice.offered["all"]
    assert (np.diff(np.diff(curve.fit) / np.diff(curve.levels)) < 1e-9).all()
    assert advice.allocation["all"] in (5, 6, 7, 8)


def grid(seed=0, repeats=2):
    truth, rng = 10 * np.sqrt(A) - B / 2, np.random.default_rng(seed)
    frame = pd.DataFrame({"a": A.ravel(), "b": B.ravel(), "y": truth.ravel()})
    frame = pd.concat([frame] * repeats).sample(frac=1, random_state=seed)
    return truth, frame.assign(y=frame["y"] + rng.normal(0, 2, len(frame)))


SURFACE = {"x": ["a", "b"], "y": "y", "decreasing": [False, True]}


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_surface_is_the_isotonic_fit_and_its_intervals_cover_at_every_level(repeats):
    inside = []
    for seed in range(100):
        truth, frame = grid(seed, repeats)
        own = fit(frame, **SURFACE).surfaces["all"]
        inside.append((own.low <= truth) & (truth <= own.high))
    np.testing.assert_allclose(own.mean, frame.groupby(["a", "b"])["y"].mean().unstack())
    expected = jd.isotonic_regression(own.mean, None, (True, False), axes=(0, 1))
    np.testing.assert_allclose(own.fit, expected, atol=1e-4)
    assert np.mean(inside, 0).min() > 0.95 - 2 * (0.95 * 0.05 / 100) ** 0.5
    assert np.median(own.high - own.low) < (40 if repeats == 1 else 8)


def test_a_wrong_direction_a_code_and_a_gap_are_named_and_groups_kept_apart():
    truth, frame = grid()
    frame = pd.concat([frame.assign(g="low"), frame.assign(g="high", y=frame["y"] + 50)])
    frame = frame.reset_index(drop=True)
    frame.loc[3, "y"], frame.loc[5, "b"] = 9999, np.nan
    result = fit(frame, **SURFACE, group="g")
    assert [note.split()[0] for note in result.notes] == ["Skipped", "Left"]
    for name, offset in (("low", 0), ("high", 50)):
        np.testing.assert_allclose(result.surfaces[name].fit, truth + offset, atol=5)
    assert "y falls as b grows" in fit(grid()[1], x=["a", "b"], y="y").notes[0]


def test_the_order_of_the_two_x_changes_nothing_even_if_one_is_curved():
    frame = grid(repeats=1)[1].assign(y=lambda rows: rows["y"] + 3 * rows["a"] ** 2)
    one = fit(frame, **SURFACE).surfaces["all"]
    other = fit(frame, x=("b", "a"), y="y", decreasing=(True, False)).surfaces["all"]
    np.testing.assert_allclose(one.fit, other.fit.T)
    np.testing.assert_allclose(one.high - one.low, (other.high - other.low).T, rtol=0.05)


def test_with_one_x_varied_at_a_time_the_rest_is_bounded_and_marked_as_a_guess():
    frame = grid(repeats=3)[1].query("a == 1 or b == 30")
    result = fit(frame, **SURFACE)
    own = result.surfaces["all"]
    np.testing.assert_array_equal(own.beyond, own.count == 0)
    assert (own.low[-1] > own.low[-1, -1] - 2).all()
    assert result.notes[0].startswith("For 6 pairs of levels")


def test_scattered_rows_are_put_into_bins():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 400))
    result = fit({"a": a, "b": b, "y": a + b + rng.normal(0, 0.1, 400)}, x=["a", "b"], y="y")
    truth, own = np.add.outer(*result.levels), result.surfaces["all"]
    assert result.notes[0].endswith("a into 10, and b into 10.")
    assert ((own.low <= truth) & (truth <= own.high)).mean() > 0.93
    assert np.abs(own.fit - truth).mean() < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": ["a", "A"]}, "two different ones"),
        ({"x": ["a", "b", "y"]}, "two different ones"),
        ({"decreasing": [True]}, "one for each x"),
        ({"diminishing": True}, "is for one x"),
    ],
)
def test_a_bad_surface_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(grid()[1], **SURFACE | options)
