import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr.study._plan.grid import cells, parse_axes
from tests.study.toy import Constant, Mean, Shrunken, run


@pytest.mark.parametrize("chunk_size", [None, 16, 70])
def test_each_cell_equals_its_own_study(chunk_size):
    grid = {"method.every": [1, 3], "problem.sigma": [1.0, 2.0, 4.0], "method.strength": [0.5, 9.0]}
    result = run(method=Shrunken(), grid=grid, chunk_size=chunk_size)["error"]
    assert result.dims == (*grid, "path", "step")
    for every, sigma, strength in [(1, 1.0, 9.0), (3, 4.0, 0.5), (3, 2.0, 9.0)]:
        alone = run(Constant(sigma=sigma), Shrunken(strength, every))["error"]
        np.testing.assert_array_equal(result.loc[every, sigma, strength], alone)


POINTS = pd.DataFrame({"problem.sigma": [1.0, 4.0, 1.0], "method.every": [1, 3, 3]})


@pytest.mark.parametrize("grid", [POINTS, {tuple(POINTS): [(1.0, 1), (4.0, 3), (1.0, 3)]}])
def test_keys_that_move_together_are_coordinates_in_a_store_too(grid, store):
    result = run(method=Shrunken(), grid=grid)
    assert result["error"].dims == ("point", "path", "step")
    pd.testing.assert_frame_equal(
        result["point"].to_dataframe()[list(POINTS)], POINTS, check_names=False
    )
    alone = run(Constant(sigma=4.0), Shrunken(every=3))["error"]
    np.testing.assert_array_equal(result["error"].sel({"problem.sigma": 4.0}), alone)
    assert set(POINTS) < set(jd.study.tidy(result))
    run(method=Shrunken(), grid=grid, store=store)
    for stored in (jd.study.open_store(store), xr.open_zarr(store)):
        xr.testing.assert_equal(stored["error"].compute(), result["error"])
    with pytest.raises(jd.study.StoreError, match=r"grid\['problem.sigma'\]"):
        run(method=Shrunken(), grid=POINTS * 2, store=store)


def test_a_tables_columns_are_found_by_name_with_whole_numbers_and_gaps_as_meant():
    keys = "method.resample_every", "method.resample_share"
    points = pd.DataFrame({keys[1]: [None, 0.5], keys[0]: [3, None]})
    problem, method = (
        jd.curves.NoisyCurve([1, 2], 1.0),
        jd.curves.DPR(jd.curves.SortedUniform(0, 3)),
    )
    _, axes = parse_axes(problem, {keys: points}, [method])
    methods = [cell.method for cell, _ in cells(problem, method, axes, 5)]
    assert [(x.resample_every, x.resample_share) for x in methods] == [(3, None), (None, 0.5)]


def test_a_point_is_replayed_and_tabled_by_its_keys():
    path = jd.replay(Constant(), Shrunken(), steps=2, grid=POINTS, cell={"problem.sigma": 4.0})
    assert path.method.every == 3
    table = jd.table(run(method=Shrunken(), grid=POINTS), "error", among="method.every")
    assert (table.header, table.rows[1][:2]) == ([*POINTS, "error"], ["4", "3"])


def test_each_problem_of_a_suite_has_its_own_noise_which_methods_share(store):
    suite, methods = {"a": Constant(), "b": Constant()}, {"one": Mean(), "two": Shrunken(0.0)}
    study = {"steps": 100, "grid": {"problem.sigma": [1.0, 2.0]}}
    error = run(suite, methods, paths=400, store=store, **study)["error"]
    assert error.dims == ("algorithm", "problem", "problem.sigma", "path", "step")
    np.testing.assert_array_equal(error[0], error[1])
    assert abs(np.corrcoef(error[0, :, 0, :, -1])[0, 1]) < 3 / 400**0.5
    alone = run({"b": Constant()}, paths=400)["error"]
    np.testing.assert_array_equal(alone[0], error[0, 1, 1])
    cell = {"algorithm": "one", "problem": "b", "problem.sigma": 2.0}
    assert jd.replay(suite, methods, path=5, cell=cell, **study)["error"][-1] == alone[0, 5, -1]


def test_a_method_without_the_field_is_the_same_along_its_axis():
    methods = {"mean": Mean(), "shrunken": Shrunken()}
    error = run(method=methods, grid={"method.strength": {"none": 0.0, "much": 50.0}})["error"]
    np.testing.assert_array_equal(error.loc["mean", "much"], error.loc["shrunken", "none"])
    assert (error.loc["shrunken", "much"] < error.loc["mean", "much"])[:, -1].all()


def test_float32_values_are_labelled_as_typed_and_a_table_gives_its_rows():
    grid = {"problem.sigma": np.float32([0.1, 0.99]), "problem.value": pd.DataFrame([[5, 6, 7]])}
    _, (sigma, value) = parse_axes(Constant(), grid, [Mean()])
    assert sigma.labels == [0.1, 0.99]
    np.testing.assert_array_equal(value.values["problem.value"], [[5, 6, 7]])


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"problem.sigam": [1.0]}, "'problem.sigam' names no field. Did you mean 'problem.sigma'"),
        ({"sigma": [1.0]}, "'sigma' names no field"),
        ({"problem.sigma": [1.0, -2.0]}, "problem.sigma=-2.0: sigma must be positive"),
        ({"problem.sigma": [1.0, np.nan]}, "sigma must be positive"),
        ({"problem.sigma": [1.0, "2"]}, "sigma must be a number"),
        ({"problem.sigma": []}, "has no values"),
        ({"problem.sigma": 2.0}, "must be a list"),
        ({"problem.sigma": [2.0, 2.0]}, "repeats a value"),
        ({("problem.sigma", "problem.value"): [(1.0, 2.0), (3.0,)]}, "needs 2 values"),
        ({("problem.sigma", "problem.value"): [(1.0, 2.0)], "problem.value": [1.0]}, "twice"),
        (pd.DataFrame({"problem.sigma": [1.0, -1.0]}), "point=1: sigma must be positive"),
        (pd.DataFrame({"problem.sigma": []}), "has no values"),
        (pd.DataFrame({"sigma": [1.0]}), "'sigma' names no field"),
        ({"problem.sigma": range(1, 1001), "problem.value": range(1000)}, "1,000,000 cells"),
    ],
)
def test_a_bad_grid_is_named_before_any_compilation(grid, message, compilations):
    with pytest.raises((TypeError, ValueError), match=message):
        run(grid=grid)
    assert not compilations
