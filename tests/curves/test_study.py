import jax
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxdpr as jd
from jaxdpr.curves import (
    DP,
    DPR,
    DPRR,
    Isotonic,
    NoisyCurve,
    Proportions,
    Random,
    RawMeans,
    Schedule,
    SortedUniform,
)

TRUTH = np.array([45.0, 40, 35, 30, 25, 20, 15, 10, 5, 1])
PROBLEM = NoisyCurve(TRUTH, sigma=40.0)
PRIOR = SortedUniform(0.0, 60.0, size=32)
RECORD = [50, 200, 2000]


def study(problem=PROBLEM, method=None, **options):
    options = {"steps": 2000, "paths": 512, "record": RECORD, "progress": False} | options
    return jd.run(problem, method or DPRR(PRIOR), **options)


def assert_near(values, expected, own_se=0.0):
    summary = jd.summarize(values)
    error = np.abs(summary.sel(statistic="mean") - expected)
    assert (error < 4 * np.hypot(summary.sel(statistic="se").values, own_se)).all(), summary


@pytest.fixture(scope="module")
def result():
    methods = {"DPRR": DPRR(PRIOR), "isotonic": Isotonic(), "raw": RawMeans(), "DP": DP(PRIOR)}
    return study(method=methods)


def test_reference_errors(result):
    assert_near(result["mse"].loc["DPRR"], [97.9, 41.4, 6.80], own_se=[1.3, 0.4, 0.05])
    assert_near(result["mse"].loc["isotonic"], [125, 40.7, 6.7], own_se=[1.3, 0.4, 0.05])
    assert_near(result["mse"].loc["raw"], 40**2 * 10 / np.array(RECORD))


def test_the_fit_never_loses_to_raw_means(result):
    assert (result["mse"].loc["isotonic"] <= result["mse"].loc["raw"] * (1 + 1e-5)).all()


def test_only_regeneration_grows_the_pool(result):
    assert (result["pool_size"].loc["DP"] == 10).all()
    assert 225 < result["pool_size"].loc["DPRR", :, 2000].mean() <= 232


@pytest.mark.parametrize(("offset", "scale"), [(1e6, 1), (0, 1e-6), (0, 1e6)])
@pytest.mark.usefixtures("never_promoted")
def test_units_do_not_matter_and_need_no_compilation(result, offset, scale, compilations):
    problem = NoisyCurve(offset + scale * TRUTH, sigma=40 * scale)
    method = DPRR(SortedUniform(offset, offset + 60 * scale), regenerate_threshold=scale**2)
    mse = study(problem, method)["mse"] / scale**2
    assert_near(mse - result["mse"].loc["DPRR"], 0, own_se=0.01)
    assert not compilations


def test_chunks_and_grids_change_no_path(result):
    grid = {"method.regenerate_decay": [0.5, 0.99], "problem.sigma": [40.0, 3.0]}
    swept = study(paths=5, grid=grid, chunk_size=10)
    cell = swept.sel({"method.regenerate_decay": 0.99, "problem.sigma": 40.0}, drop=True)
    alone = result.sel(algorithm="DPRR", drop=True).isel(path=slice(5))
    xr.testing.assert_equal(cell, alone)
    assert (swept["mse"].loc[0.99, 3.0, :, 2000] < 0.3).all()


def test_a_method_may_assume_another_sigma():
    prior = np.array([[1.0, 2.0], [3.0, 4.0]])
    methods = {"told": DP(prior, 2), "doubtful": DP(prior, 2, sigma=1e6)}
    mse = study(NoisyCurve(prior[1], 0.1), methods, steps=4, paths=4, record=None)["mse"]
    np.testing.assert_allclose(mse.sel(step=4), [[0] * 4, [1] * 4], atol=1e-6)


def test_truth_prior_and_noise_may_be_drawn_per_path():
    def curves(key, shape=(3,)):
        return jax.random.uniform(key, shape).sort()

    problem = NoisyCurve(curves, 2.0, increasing=True, noise_sampler=jax.random.laplace)
    methods = {"raw": RawMeans(), "DPR": DPR(lambda key: curves(key, (6, 3)), 2, 3)}
    metrics = {"truth": ("level", "world")}
    result = study(problem, methods, steps=30, paths=2000, record=[30], metrics=metrics)
    assert_near(result["mse"].loc["raw"], 2 * 2.0**2 / 10)
    assert_near(result["truth"].loc["DPR"], [0.25, 0.5, 0.75])
    assert result["mse"].loc["DPR"].mean() < 0.2


def test_sorted_uniforms_are_order_statistics():
    curves = np.asarray(SortedUniform(2.0, 6.0, 4000).sample(jax.random.key(0), 3, False))
    assert (np.diff(curves) <= 0).all()
    for level, rank in enumerate([3, 2, 1]):
        law = stats.beta(rank, 4 - rank, loc=2, scale=4)
        assert stats.kstest(curves[:, level], law.cdf).pvalue > 1e-3


def test_policies_measure_where_they_should():
    policies = {
        "schedule": Schedule([2, 2, 0, 2]),
        "proportions": Proportions([1, 0, 3]),
        "random": Random([1, 0, 3]),
        "uniform": Random(),
    }
    options = {"grid": {"method.policy": policies}, "metrics": {"count": "state.belief.count"}}
    result = study(NoisyCurve([1, 2, 3], 1), RawMeans(), steps=60, record=[60], **options)
    count = result["count"].sel(step=60)
    assert (count.loc[["schedule", "proportions"]] == [15, 0, 45]).all()
    assert_near(count.loc["random"], [15, 0, 45], own_se=1e-9)
    assert_near(count.loc["uniform"], 20)


def test_paths_that_meet_nan_are_reported():
    def sometimes_nan(key, shape):
        return jax.numpy.where(jax.random.uniform(key, shape) < 0.01, np.nan, 0.1)

    problem = NoisyCurve([1, 2], 1, noise_sampler=sometimes_nan)
    methods = {"raw": RawMeans(), "DPRR": DPRR(SortedUniform(0, 3, 4), 2, 2, regenerate_every=1)}
    with pytest.warns(jd.study.NonFiniteWarning):
        failed = study(problem, methods, steps=70, paths=32, record=[70])["mse"].isnull()
    assert 0 < failed.loc["raw"].sum() < 32
    np.testing.assert_array_equal(failed.loc["DPRR"], failed.loc["raw"])


FALLING = np.linspace(9, 0, 10) + np.arange(12)[:, None]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: NoisyCurve(TRUTH, sigma=0), "sigma must be positive"),
        (lambda: NoisyCurve([1, np.nan], 1), "truth must be finite, got nan at index 1"),
        (lambda: NoisyCurve([[1, 2]], 1), "truth must be a 1-dimensional"),
        (lambda: NoisyCurve([1, 3, 2], 1), "give increasing="),
        (lambda: SortedUniform(3, 1), "high − low"),
        (lambda: DPRR(FALLING[:4]), "prior has 4 curves, fewer than num_candidates=10"),
        (lambda: DPRR(PRIOR, shortlist=1), "shortlist"),
        (lambda: DPRR(PRIOR, resample_floor=1), "resample_floor"),
        (lambda: DPRR(PRIOR, resample_every=None), "nothing resamples"),
        (lambda: DPRR(PRIOR, regenerate_every=2.5), "regenerate_every must be an integer"),
        (lambda: DPRR(PRIOR, regenerate_threshold=-1), "regenerate_threshold"),
        (lambda: DPRR(PRIOR, pool_capacity=31), "pool_capacity must be at least 32"),
        (lambda: DPRR(PRIOR, policy=Random), "policy must be an instance"),
        (lambda: Random([1, -1]), "shares must be non-negative"),
        (lambda: study(method=DPRR(FALLING[:, ::-1])), "prior runs the wrong way"),
        (lambda: study(method=DPRR(FALLING[:, :4])), "prior has 4 levels"),
        (lambda: study(method=Isotonic(policy=Schedule([10]))), "levels run from 0 to 9"),
        (lambda: study(method=Isotonic(policy=Proportions([1, 1]))), "shares has 2 entries"),
        (lambda: study(grid={"method.regenerate_decay": [0.9, 1.1]}), "regenerate_decay=1.1"),
        (lambda: study(grid={"method.prior.size": [32, 5]}), "prior has 5 curves"),
    ],
)
def test_bad_input_is_named_before_any_compilation(attempt, message, compilations):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()
    assert not compilations


def test_a_pool_too_large_for_memory_is_refused_at_once(compilations):
    problem = NoisyCurve(np.arange(2000.0), 1e4)
    with pytest.raises(MemoryError, match="pool_capacity"):
        study(problem, steps=2 * 10**9, record=[1])
    assert not compilations


def test_a_sampler_may_draw_counts():
    def counts(key, shape):
        return jax.random.poisson(key, 4.0, shape).astype(float) - 4

    problem = jd.curves.NoisyCurve([1.0, 2.0], 0.5, noise_sampler=counts)
    result = jd.run(problem, jd.curves.RawMeans(), steps=20, paths=2_000, progress=False)
    mean, se = jd.summarize(result["mse"]).sel(step=20, statistic=["mean", "se"]).values
    assert abs(mean - 0.5**2 * 4 / 10) < 4 * se
