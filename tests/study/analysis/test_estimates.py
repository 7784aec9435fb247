"""Each standard error is checked against the spread of its estimate over repeated studies."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxdpr as jd
from jaxdpr import study
from jaxdpr.study._analysis import statistics

STUDIES, PATHS = 1000, 1000
SPREAD_ERROR = 1 / np.sqrt(2 * STUDIES)  # relative, of a standard deviation over the studies


@pytest.fixture(scope="module")
def skewed():
    return xr.DataArray(
        np.random.default_rng(0).gamma(4, size=(STUDIES, PATHS)), dims=["study", "path"]
    )


def assert_calibrated(estimate, se, truth):
    assert np.sqrt(np.mean(se**2)) / np.std(estimate) == pytest.approx(1, abs=4 * SPREAD_ERROR)
    assert np.mean(abs(estimate - truth) < 1.96 * se) == pytest.approx(
        0.95, abs=4 * np.sqrt(0.0475 / STUDIES)
    )


def assert_honest(measure, truth):
    estimate, se, low, high = measure.transpose("statistic", ...).values
    assert_calibrated(estimate, se, truth)
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(
        0.95, abs=4 * np.sqrt(0.0475 / STUDIES)
    )


@pytest.mark.parametrize("sections", [1, 2])
def test_means_and_quantiles(skewed, sections):
    moments = statistics.moments(skewed.values.reshape(STUDIES, sections, -1), "median_unbiased")
    found = dict(zip(statistics.STATISTICS, statistics.combine(moments).T, strict=True))
    assert_calibrated(found["mean"], found["se"], 4)
    for name, level in statistics.QUANTILES.items():
        assert_calibrated(found[name], found[f"{name}_se"], stats.gamma(4).ppf(level))


def test_bias_rmse_and_any_quantile(skewed):
    assert_honest(study.bias(skewed, truth=3), 1)
    assert_honest(study.rmse(skewed, truth=3), np.sqrt(4 + 1))
    assert_honest(study.quantile(skewed, 0.8), stats.gamma(4).ppf(0.8))
    xr.testing.assert_allclose(study.rmse(skewed**2, squared=True), study.rmse(skewed))


def test_a_truth_is_matched_by_its_labels():
    values = xr.DataArray([[1.0, 3.0], [10.0, 30.0]], {"cell": ["a", "b"], "path": [0, 1]})
    truth = xr.DataArray([15.0, 0.0, 1.0], {"cell": ["b", "c", "a"]})
    assert study.bias(values, truth).sel(statistic="estimate").values.tolist() == [1, 5]


def test_coverage(skewed):
    assert_honest(study.coverage(skewed < stats.gamma(4).ppf(0.9)), 0.9)
    for hits in (0, 17, 20):
        ours = study.coverage(xr.DataArray(np.arange(20) < hits, dims="path"))
        wilson = stats.binomtest(hits, 20).proportion_ci(method="wilson")
        np.testing.assert_allclose(ours.sel(statistic=["low", "high"]), wilson, atol=1e-12)


def test_paired_differences(skewed):
    other = 0.9 * skewed + np.random.default_rng(1).normal(0, 0.1, skewed.shape)
    values = xr.concat([skewed, other], "algorithm").assign_coords(
        {"algorithm": ["first", "other"]}
    )
    difference = jd.compare(xr.Dataset({"x": values}), "x", "first").loc["other"]
    assert_calibrated(*difference.sel(statistic=["mean", "se"]).values.T, -0.4)


def test_the_rate_of_a_running_mean_whose_steps_are_dependent():
    steps = np.array([1, 10, 12, 15, 50, 100])
    gains = np.random.default_rng(2).normal(size=(STUDIES, 400, 6)) * np.sqrt(
        np.diff(steps, prepend=0)
    )
    squares = xr.DataArray(
        (gains.cumsum(-1) / steps) ** 2, {"step": steps}, ["study", "path", "step"]
    )
    assert_honest(study.convergence_rate(squares), -1)
    fitted = np.polyfit(np.log(steps[2:]), np.log(squares[0].mean("path")[2:]), 1)[0]
    assert study.convergence_rate(squares[0], since=12)[0] == pytest.approx(fitted)


def test_a_failed_path_spoils_every_estimate():
    values = xr.DataArray(
        [[1.0, 0.0], [np.nan, np.nan], [1.0, 1.0]], {"step": [1, 2]}, ["path", "step"]
    )
    for measure in (study.bias, study.rmse, study.coverage, study.convergence_rate):
        assert measure(values).isnull().all()


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (study.coverage, "true or false values"),
        (lambda x: study.quantile(x, 95), "level must be in"),
        (lambda x: study.convergence_rate(-x), "positive mean"),
        (lambda x: study.convergence_rate(x, since=2), "two recorded steps"),
        (lambda x: study.bias(x.mean("path")), 'no dimension "path"'),
        (lambda x: study.bias(x.to_dataset(name="x")), "DataArray"),
    ],
)
def test_misuse_is_named(measure, message):
    with pytest.raises((TypeError, ValueError), match=message):
        measure(xr.DataArray([[1.0, 2.0], [3.0, 4.0]], {"step": [1, 2]}, ["path", "step"]))
