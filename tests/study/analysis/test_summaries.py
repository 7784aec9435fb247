import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxdpr as jd
from tests.study.toy import Mean, Shrunken, run


@pytest.fixture(scope="module")
def result():
    return run(method={"mean": Mean(), "shrunken": Shrunken(5.0)}, paths=400, record=[10])


def test_statistics_match_scipy(result):
    summary = jd.summarize(result)["error"]
    assert summary.dims == ("algorithm", "statistic", "step")
    values = result["error"].values.astype(float)
    np.testing.assert_allclose(summary.sel(statistic="mean"), values.mean(axis=1))
    np.testing.assert_allclose(summary.sel(statistic="se"), stats.sem(values, axis=1))
    np.testing.assert_allclose(summary.sel(statistic="median"), np.median(values, axis=1))


def test_sums_are_in_float64():
    values = xr.DataArray(np.tile(np.float32([1e6, 1e6 + 1]), 500_000), dims="path")
    assert jd.summarize(values).sel(statistic="mean") == 1e6 + 0.5


def test_a_variable_that_a_method_lacks_is_not_a_failure(result):
    count = jd.summarize(result)["count"].loc["mean"]
    assert count.sel(statistic="mean").isnull().all()
    assert (count.sel(statistic="nonfinite") == 0).all()


def test_compare_is_a_paired_t_test(result):
    difference = jd.compare(result, "error", baseline="mean").loc["shrunken"]
    mean, shrunken = result["error"].values.astype(float)
    t = difference.sel(statistic="mean") / difference.sel(statistic="se")
    np.testing.assert_allclose(t, stats.ttest_rel(shrunken, mean).statistic)


@pytest.mark.parametrize(
    ("variable", "baseline", "message"),
    [("eror", "mean", "'eror'"), ("error", "men", "'men'"), ("count", "mean", "does not record")],
)
def test_compare_names_what_is_missing(result, variable, baseline, message):
    with pytest.raises(ValueError, match=message):
        jd.compare(result, variable, baseline)


def test_a_tidy_table_has_a_row_for_each_thing_recorded(result):
    table = jd.study.tidy(result)
    assert table.columns.tolist()[:5] == ["variable", "algorithm", "step", "mean", "se"]
    assert table.groupby("variable")["algorithm"].agg(set).to_dict() == {
        "error": {"mean", "shrunken"},
        "count": {"shrunken"},
    }
    row = table.set_index(["variable", "algorithm", "step"]).loc["error", "shrunken", 10]
    assert row["mean"] == pytest.approx(result["error"].loc["shrunken", :, 10].mean().item())
    rate = jd.study.tidy(jd.study.convergence_rate(result["error"].loc["mean"] ** 2))
    assert rate[["variable", "algorithm"]].values.tolist() == [["error", "mean"]]
