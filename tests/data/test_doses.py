"""`Fit.at`, `Fit.reach` and `target` on curved responses, beside the truth and a fitted model."""

import numpy as np
import pytest
from scipy import optimize, signal, stats

from jaxdpr.data import fit, target

LEVELS, PATHS = np.repeat(np.linspace(0, 10, 11), 3), 100
CURVES = {  # each with the level at which it is a half
    "straight": (lambda x: 0.1 + 0.08 * x, 5.0),
    "logistic": (lambda x: 1 / (1 + np.exp(-1.2 * (x - 4.5))), 4.5),
    "saturating": (lambda x: 1 - np.exp(-x / 2), 2 * np.log(2)),
    "a cliff": (lambda x: 0.1 + 0.8 * (x > 4.2), 4.2),
}


def covers(hits):
    """At least 92%, within two standard errors."""
    return np.mean(hits) >= 0.92 - 2 * (0.92 * 0.08 / len(hits)) ** 0.5


def draw(rng, mean, trials):
    if trials:
        return {"x": LEVELS, "y": rng.binomial(20, mean), "n": 20}, {"trials": "n"}
    return {"x": LEVELS, "y": rng.normal(mean, 0.05)}, {}


@pytest.mark.parametrize("trials", [False, True], ids=["normal", "binomial"])
@pytest.mark.parametrize("name", CURVES)
def test_intervals_between_the_levels_cover(name, trials):
    (curve, half), rng, hits = CURVES[name], np.random.default_rng(0), []
    for _ in range(PATHS // 2):
        rows, options = draw(rng, curve(LEVELS), trials)
        found = fit(rows, x="x", y="y", **options)
        reach, at = found.reach(0.5)["all"], found.at(2.5)["all"]
        low, high = target(rows, x="x", y="y", target=0.5, **options).interval
        hits.append(
            [reach.low <= half <= reach.high, at.low <= curve(2.5) <= at.high, low <= half <= high]
        )
    assert all(map(covers, np.transpose(hits)))


def test_an_ed50_is_at_most_twice_as_uncertain_as_a_log_logistic_fit_says():
    def falling(x, top, bottom, half, hill):
        scale = half * ((50 - bottom) / (top - 50)) ** (1 / hill)
        return bottom + (top - bottom) / (1 + (x / scale) ** hill)

    rng, x, ratios = np.random.default_rng(0), np.repeat(np.geomspace(0.1, 100, 10), 6), []
    for _ in range(15):
        y = rng.normal(falling(x, 100, 0, 3, 1.5), 4)
        point, covariance = optimize.curve_fit(falling, x, y, [100, 0, 3, 1.5])
        found = fit({"x": x, "y": y}, x="x", y="y", decreasing=True).reach(50)["all"]
        ratios.append(
            (found.high - found.low) / (2 * stats.t.isf(0.025, 56) * covariance[2, 2] ** 0.5)
        )
        assert found.low < point[2] < found.high
    assert 1 < np.median(ratios) < 2


@pytest.mark.parametrize("half", [0.01, 0.25])
def test_a_crossing_between_zero_and_the_first_dose_is_not_guessed(half):
    rng, doses, hits = np.random.default_rng(0), np.repeat([0.0, 1, 3, 10, 30], 3), []
    for _ in range(25):
        rows = {"x": doses, "y": rng.binomial(100, doses / (doses + half)), "n": 100}
        found = fit(rows, x="x", y="y", trials="n")
        reach, at = found.reach(0.5)["all"], found.at(half)["all"]
        hits.append([reach.low <= half <= reach.high, at.low <= 0.5 <= at.high])
    assert all(map(covers, np.transpose(hits)))


def test_two_levels_do_not_prove_a_line():
    x = np.repeat([1.0, 9], 6)
    y = np.random.default_rng(0).normal(100 * x / (x + 2.44), 2)
    low, high = target({"x": x, "y": y}, x="x", y="y", target=50).interval
    assert low < 2.44 < high


def test_past_the_data_only_the_direction_is_known():
    rows, _ = draw(np.random.default_rng(0), 2 + LEVELS / 10, False)
    found = fit(rows, x="x", y="y")
    at, reach = found.at([-5, 10, 99])["all"], found.reach([1.0, 9.0])["all"]
    assert (at.low[0], at.high[2], at.low[2]) == (-np.inf, np.inf, at.low[1])
    np.testing.assert_array_equal(reach, [[np.nan, np.nan], [-np.inf, 10], [0, np.inf]])
    for y in (rows["y"], rows["y"] + (LEVELS / 5) ** 2):
        far = target({"x": LEVELS, "y": y}, x="x", y="y", target=9)
        assert far.beyond_data
        assert far.estimate > 10
        assert "beyond the data" in far.notes[-1]


def test_a_line_keeps_fiellers_interval():
    x, t = np.repeat(np.arange(6.0), 2), stats.t.isf(0.025, 10)
    y = 3 * x + np.tile([-0.5, 0.5], 6)
    quadratic = np.poly1d([1, -1.5]) ** 2 * 9 - t**2 * 0.3 * (
        1 / 12 + np.poly1d([1, -2.5]) ** 2 / 35
    )
    found = target({"x": x, "y": y}, x="x", y="y", target=4.5)
    assert found.interval == pytest.approx(sorted(quadratic.roots), abs=2e-3)
    assert found.curve is None


@pytest.mark.parametrize(
    ("name", "rows", "rho"), [("straight", 10, 0.8), ("straight", 40, 0.9), ("logistic", 30, 0.8)]
)
def test_correlated_errors_are_covered_on_short_runs(name, rows, rho):
    (curve, half), rng, hits = CURVES[name], np.random.default_rng(0), []
    for _ in range(PATHS):
        x = rng.permutation(np.resize(np.linspace(0, 10, 8), rows))
        errors = signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], rng.normal(size=rows + 99))[99:]
        found = target(
            {"x": x, "y": curve(x) + 0.04 * errors}, x="x", y="y", target=0.5, correlated=True
        )
        hits.append(found.interval[0] <= half <= found.interval[1])
    assert covers(hits)


def test_trials_are_their_single_outcomes():
    grouped = fit({"x": [1, 2, 3], "y": [0, 2, 5], "n": [3, 4, 5]}, x="x", y="y", trials="n")
    single = {"x": np.repeat([1, 2, 3], [3, 4, 5]), "y": [0] * 5 + [1] * 7}
    own, other = grouped.curves["all"], fit(single, x="x", y="y").curves["all"]
    np.testing.assert_allclose([own.fit, own.low, own.high], [other.fit, other.low, other.high])
    with pytest.raises(ValueError, match="row 1 has y 5 out of n 4"):
        fit({"x": [1, 2], "y": [0, 5], "n": [3, 4]}, x="x", y="y", trials="n")


def test_batches_that_vary_more_than_trials_do_widen_the_intervals():
    rng, mean, hits = np.random.default_rng(0), CURVES["straight"][0](LEVELS), []
    for _ in range(30):
        y = rng.binomial(200, rng.beta(20 * mean, 20 * (1 - mean)))
        found = fit({"x": LEVELS, "y": y, "n": 200}, x="x", y="y", trials="n")
        hits += [
            *((found.curves["all"].low <= mean[::3]) & (mean[::3] <= found.curves["all"].high))
        ]
    assert covers(hits)
    assert found.notes[0].startswith("Repeats vary")
