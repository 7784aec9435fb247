from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression

from jaxdpr.data import Advisor, fit, target


def fitted(x, y, w=None, **options):
    weight = None if w is None else "w"
    return fit({"x": x, "y": y, "w": w}, x="x", y="y", weight=weight, **options)


def curve(*columns, **options):
    return fitted(*columns, **options).curves["all"]


def many(x, y, **options):
    """Each row of y as a group."""
    frame = {"x": np.tile(x, len(y)), "y": y.ravel(), "g": np.repeat(range(len(y)), len(x))}
    return fit(frame, x="x", y="y", group="g", **options)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b", "c"], 300, p=[0.7, 0.27, 0.03])
    x = rng.normal(size=300).round(1)
    return pd.DataFrame({"g": group, "x": x, "y": rng.normal(x), "w": rng.uniform(0.1, 3, 300)})


@pytest.mark.parametrize("decreasing", [False, True])
def test_the_fit_is_scipys_on_pooled_data(frame, decreasing):
    result = fit(frame, x="x", y="y", weight="w", group="g", decreasing=decreasing)
    assert list(result.curves) == ["a", "b", "c"]
    for name, own in frame.assign(wy=frame.w * frame.y).groupby("g"):
        sums = own.groupby("x")[["w", "wy"]].sum()
        expected = isotonic_regression(sums.wy / sums.w, weights=sums.w, increasing=not decreasing)
        assert_array_equal(result.curves[name].levels, sums.index)
        assert_allclose(result.curves[name].fit, expected.x, atol=1e-13)


def test_the_order_of_rows_changes_not_one_bit(frame):
    first, second = (
        fit(rows, x="x", y="y", weight="w", group="g")
        for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    for name, own in first.curves.items():
        np.testing.assert_equal(vars(own), vars(second.curves[name]))


def test_the_weights_of_tied_levels_add():
    assert curve([1, 1, 1, 2], [4, 5, 6, 1]).fit.tolist() == [4, 4]


def test_a_row_without_weight_has_no_say():
    own = curve([0, 1, 4, 5], [2, 99, 6, 7], [1, 0, 1, 1])
    assert own.fit.tolist() == [2, 3, 6, 7]
    with pytest.raises(ValueError, match="every weight is zero"):
        curve([1, 2], [1, 2], [0, 0])


def test_float64_whatever_the_callers_setting():
    own = curve([1, 1 + 1e-9, 2, 2], 1e9 + np.array([0.001, 0.002, 0.006, 0.004]))
    assert own.levels.tolist() == [1, 1 + 1e-9, 2]
    assert_allclose(own.fit - 1e9, [0.001, 0.002, 0.005], atol=3e-7)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(
    "truth", [np.zeros(12), -np.arange(12.0), np.repeat([5.0, 0], 6)], ids=["flat", "line", "step"]
)
def test_intervals_hold_the_truth_and_are_not_idle(truth, repeats):
    paths, x = 2000, np.repeat(np.arange(12), repeats)
    result = many(
        x, np.random.default_rng(1).normal(truth[x], size=(paths, len(x))), decreasing=True
    )
    low, high = np.array([[own.low, own.high] for own in result.curves.values()]).swapaxes(0, 1)
    coverage = ((low <= truth) & (truth <= high)).mean(0)
    assert coverage.min() > 0.95 - 3 * (0.05 * 0.95 / paths) ** 0.5
    assert np.median(high - low) < 8 / repeats**0.5  # twice a lone mean's, with σ known


def test_intervals_shrink_with_the_rows_even_if_no_level_repeats():
    def width(rows):
        x = np.linspace(0, 1, rows)
        own = curve(x, np.random.default_rng(0).normal(x))
        return np.median(own.high - own.low)

    assert width(27_000) < width(1_000) / 2  # n^(−1/3) would give a third


def test_the_noise_is_near_the_pooled_standard_deviation_unless_given():
    x, y = [1, 1, 1, 2, 2], [1, 2, 6, 10, 14]
    assert curve(x, y).sigma == pytest.approx(((14 + 8) / 3) ** 0.5, rel=0.4)
    own = curve([1], [5], [4], sigma=2)
    assert_allclose([own.low[0], own.high[0]], [5 - 1.959964, 5 + 1.959964])


def test_no_success_in_three_trials_leaves_much_open():
    own = curve([1, 1, 1, 2, 2, 2], [0, 0, 0, 1, 1, 1])
    assert (own.low[0], own.high[1]) == (0, 1)
    assert 0.6 < own.high[0] < 0.9  # Clopper and Pearson's bound is 0.71
    assert own.low[1] == pytest.approx(1 - own.high[0])


def test_a_y_that_never_varies_shows_no_noise_and_a_given_noise_holds():
    assert np.isinf(curve(range(6), [7.5] * 6).high).all()
    assert curve(range(6), range(1, 7)).sigma == pytest.approx(12**-0.5, rel=0.3)  # of rounding
    assert curve(range(4), [0] * 4, sigma=100).high.min() > 50


def test_too_little_data_says_what_to_supply():
    result = fitted([1, 2, 3], [1, 4, 5])
    assert np.isinf(result.curves["all"].high).all()
    assert "give sigma" in result.notes[0]


def test_data_against_the_direction_or_with_a_bend_are_pointed_out():
    x, noise = np.repeat(np.arange(8), 3), np.random.default_rng(0).normal(size=24)
    assert not fitted(x, x + noise).notes
    assert not fitted(x, noise).notes
    assert "add decreasing=True" in fitted(x, noise - x).notes[0]
    assert "drop decreasing=True" in fitted(x, noise + x, decreasing=True).notes[0]
    assert "rises and then falls" in fitted(x, noise - (x - 4.0) ** 2).notes[0]


def test_a_name_in_another_letter_case_is_the_same_group():
    frame = {"x": [1, 2, 2], "y": [1, 2, 4], "g": ["north", "North", "North"]}
    result = fit(frame, x="x", y="y", group="g", sigma={"NORTH": 3})
    assert {name: own.fit.tolist() for name, own in result.curves.items()} == {"North": [1, 3]}
    assert result.curves["North"].sigma == 3
    assert "'North' = 'north'" in result.notes[0]


def test_limits():
    with pytest.raises(ValueError, match="10,001 names of groups; the limit is 10,000"):
        many([1], np.zeros((10_001, 1)))
    frame = {"x": range(8000), "y": 0, "g": np.minimum(range(8000), 4000)}
    with pytest.raises(ValueError, match="4,001 groups × 4,000 levels is past the limit"):
        fit(frame, x="x", y="y", group="g")


@pytest.mark.parametrize("call", [fit, Advisor, partial(target, target=1)])
def test_a_mistyped_keyword_is_not_taken_for_a_column(call):
    with pytest.raises(TypeError, match="has no argument 'wieght'"):
        call({"x": [1], "y": [1], "w": [1]}, x="x", y="y", wieght="w")
