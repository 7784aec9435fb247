"""`target`."""

import numpy as np
import pytest

from jaxdpr.data import target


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
