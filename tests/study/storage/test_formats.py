"""Stores that earlier releases wrote open whole, and extend. The fixtures are never made anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr.study import StoreError, open_store
from jaxdpr.study._storage import reading

PROBLEM, RULES = jd.stepsizes.NoisySignal(np.ones(4)), {"average": jd.stepsizes.SampleMean()}


def copy(name, store):
    return shutil.copytree(Path(__file__).parents[1] / f"{name}.zarr", store)


def run(store, paths, rules=RULES, **options):
    options = {"steps": 4, "record": [1, 2], "progress": False} | options
    return jd.run(PROBLEM, rules, paths=paths, store=store, **options)


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_a_store_opens_and_extends(store, name):
    plain = xr.open_zarr(copy(name, store)).load()
    old = open_store(store)
    assert old["stepsize"].dims == ("algorithm", "path", "step")
    np.testing.assert_allclose(old["stepsize"].sel(algorithm="average"), [[1, 1 / 2, 1 / 4]] * 4)
    np.testing.assert_array_equal(old["error"], plain["error"])
    assert old.attrs["versions"] == plain.attrs["versions"]
    new = run(store, 6, RULES | {"bakf": jd.stepsizes.BAKF()})
    xr.testing.assert_equal(new[[*old]].isel(algorithm=[0], path=slice(4)), old)
    xr.testing.assert_allclose(new, run(None, 6, RULES | {"bakf": jd.stepsizes.BAKF()}))
    xr.testing.assert_equal(xr.open_zarr(store).drop_vars("path_status"), new)


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_a_store_refuses_other_code_under_the_same_settings(store, name):
    class SampleMean(jd.stepsizes.Schedule):
        def at(self, n):
            return 1 / n**0.9

    old = open_store(copy(name, store))
    for paths in (4, 6):
        with pytest.raises(StoreError, match="when its paths of 'average' are run again"):
            run(store, paths, {"average": SampleMean()})
    xr.testing.assert_identical(open_store(store), old)


def test_summaries_of_format_1_keep_their_sections_until_they_grow(store):
    """This store grew to 10 paths and then to 30, and each stage began a section."""
    options = {"keep": "summaries", "grid": {"problem.sigma": {"low": 1.0, "high": 2.0}}}
    old, exact = open_store(copy("format1_summaries", store)), {"statistic": ["mean", "sd"]}
    xr.testing.assert_allclose(old.sel(exact), run(None, 30, **options).sel(exact))
    xr.testing.assert_equal(run(store, 30, **options), old)
    xr.testing.assert_equal(open_store(store), old)
    xr.testing.assert_equal(run(store, 50, **options), run(None, 50, **options))


def test_damage_to_a_store_of_format_1_is_found_too(store, monkeypatch):
    monkeypatch.setattr(reading, "SMALL_BYTES", 0)
    whole, unread = open_store(copy("format1", store)).load(), open_store(store)
    shutil.copy(store / "stepsize/c/0/0/0", store / "error/c/0/0/0")
    with pytest.raises(StoreError, match="error/c/0/0/0"):
        unread.load()
    (store / "error/c/0/0/0").write_bytes(b"")
    with pytest.raises(StoreError, match="error/c/0/0/0"):
        open_store(store).load()
    xr.testing.assert_allclose(run(store, 4), whole)
