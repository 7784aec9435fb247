"""Summaries in bounded memory, and running to a target standard error."""

import tracemalloc

import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr.study import TargetWarning, open_store
from jaxdpr.study._analysis import slabs
from jaxdpr.study._execute import dispatch
from jaxdpr.study._plan import layout
from jaxdpr.study._storage import reading
from tests.study import toy
from tests.study.toy import Mean, Shrunken

METHODS = {"mean": Mean(), "shrunken": Shrunken()}
EXACT = {"statistic": ["mean", "se", "sd", "nonfinite"]}


def run(**options):
    return toy.run(**{"paths": 1000, "chunk_size": 16} | options)


@pytest.fixture
def small_sections(monkeypatch):
    monkeypatch.setattr(layout, "SECTION_PATHS", (300, 300))


def test_summaries_alone_of_one_section_are_those_of_its_paths():
    options = {"method": METHODS, "grid": {"problem.sigma": [1.0, 3.0]}, "paths": 100}
    xr.testing.assert_identical(run(keep="summaries", **options), jd.summarize(run(**options)))


def test_sections_combine_whatever_the_chunks(small_sections):
    alone, full = run(keep="summaries"), jd.summarize(run())
    xr.testing.assert_identical(run(keep="summaries", chunk_size=512), alone)
    xr.testing.assert_allclose(alone.sel(EXACT), full.sel(EXACT), rtol=1e-12)
    for name in ("q05", "median", "q95"):
        gap = (alone - full)["error"].sel(statistic=name)
        assert (abs(gap) < 2 * full["error"].sel(statistic=f"{name}_se")).all()


def test_summaries_do_not_depend_on_the_stages_in_which_a_store_grew(store, small_sections):
    options = {"method": METHODS, "keep": "summaries"}
    run(store=store, paths=10, **options | {"method": {"mean": Mean()}})
    for paths in (20, 301, 1000, 450, 600, 7):
        xr.testing.assert_identical(
            run(store=store, paths=paths, **options), run(paths=paths, **options)
        )
    xr.testing.assert_identical(open_store(store), run(**options))


def test_a_store_of_summaries_reruns_one_section_to_check_and_one_to_fill(
    store, small_sections, computed
):
    run(keep="summaries", store=store, paths=700)
    computed.clear()
    run(keep="summaries", store=store)
    assert sorted(computed) == [*range(300), *range(600, 1000)]


def test_a_last_section_of_one_path_spoils_no_error(small_sections):
    assert run(keep="summaries", paths=301)["error"].notnull().all()


def test_slabs_change_no_number(monkeypatch):
    result = run(method=METHODS, paths=100)

    def everything():
        rate = jd.study.convergence_rate(result["error"] ** 2)
        bias = jd.study.bias(result["error"], truth=1 / result["step"])
        return jd.summarize(result), jd.compare(result, "error", "mean"), rate, bias

    whole = everything()
    monkeypatch.setattr(slabs, "SLAB_VALUES", 350)
    for in_slabs, expected in zip(everything(), whole, strict=True):
        xr.testing.assert_identical(in_slabs, expected)


@pytest.mark.parametrize("stored", [False, True])
def test_ten_times_the_paths_need_no_more_memory(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SECTION_PATHS", (4096, 4096))
    monkeypatch.setattr(slabs, "SLAB_VALUES", 2**16)
    monkeypatch.setattr(dispatch, "MOST_AHEAD", 4)
    monkeypatch.setattr(reading, "SMALL_BYTES", 0)

    def peak(paths):
        options = {"store": tmp_path / str(paths)} if stored else {"keep": "summaries"}
        tracemalloc.start()
        run(paths=paths, chunk_size=512, record=range(1, 101), **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    run(chunk_size=512, record=range(1, 101), store=tmp_path / "warm")  # compile untraced
    added_results = 9 * 5_000 * 100 * 4
    assert peak(50_000) - peak(5_000) < added_results / 5


@pytest.mark.parametrize("keep", ["paths", "summaries"])
def test_a_study_stops_soon_after_its_target(keep, store):
    options = {"paths": 10**6, "chunk_size": 512, "keep": keep, "target_se": {"error": 0.004}}
    result = run(grid={"problem.sigma": [1.0, 2.0]}, **options)
    se = jd.summarize(result)["error"].sel(statistic="se", step=100)
    assert 0.004 / 1.2 < se.max() <= 0.004  # near (0.2 / 0.004)² = 2,500 paths
    for _ in range(2):
        again = run(grid={"problem.sigma": [1.0, 2.0]}, store=store, **options)
        xr.testing.assert_identical(again, result)


def test_a_rare_event_is_waited_for():
    options = {"steps": 1, "chunk_size": 4096, "target_se": {"hit": 2e-5}}
    hit = {"hit": lambda now: now.estimate > 3 + 2 * 3.54}  # on two paths in 10,000
    assert not run(steps=1, paths=1024, metrics=hit)["hit"].any()
    found = jd.summarize(run(paths=10**6, metrics=hit, **options))["hit"].isel(step=-1)
    assert found.sel(statistic="mean") == pytest.approx(2e-4, abs=4 * 2e-5)
    with pytest.warns(TargetWarning, match="the same on every path"):
        run(paths=2000, metrics={"hit": lambda now: now.estimate > 99}, **options)


def test_a_missed_target_says_what_it_would_take():
    with pytest.warns(TargetWarning, match=r"take about [34]\d,\d\d\d paths"):
        result = run(paths=1500, chunk_size=512, target_se={"error": 0.001})
    xr.testing.assert_identical(result, run(paths=1500, chunk_size=512))


@pytest.mark.parametrize(
    ("target", "message"),
    [(0.1, "must be a dict"), ({"mse": 1}, "'mse'"), ({"error": 0}, "positive")],
)
def test_a_bad_target_is_named(target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(target_se=target)
