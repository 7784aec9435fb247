import numpy as np
import pandas as pd
import pytest

from jaxdpr.study._plan.grid import parse_grid
from tests.study.toy import Constant, Mean, Shrunken, run


@pytest.mark.parametrize("chunk_size", [None, 16, 70])
def test_each_cell_equals_its_own_study(chunk_size):
    grid = {"method.every": [1, 3], "problem.sigma": [1.0, 2.0, 4.0], "method.strength": [0.5, 9.0]}
    result = run(method=Shrunken(), grid=grid, chunk_size=chunk_size)["error"]
    assert result.dims == (*grid, "path", "step")
    for every, sigma, strength in [(1, 1.0, 9.0), (3, 4.0, 0.5), (3, 2.0, 9.0)]:
        alone = run(Constant(sigma=sigma), Shrunken(strength, every))["error"]
        np.testing.assert_array_equal(result.loc[every, sigma, strength], alone)


def test_numbers_share_a_compilation_and_periods_do_not(compilations):
    run(method=Shrunken(), steps=12, grid={"method.strength": np.linspace(1, 2, 50)})
    assert len(compilations) == 1
    run(method=Shrunken(), steps=13, grid={"method.every": [2, 5], "problem.sigma": [1.0, 3.0]})
    assert len(compilations) == 3


def test_a_method_without_the_field_is_the_same_along_its_axis():
    methods = {"mean": Mean(), "shrunken": Shrunken()}
    error = run(method=methods, grid={"method.strength": {"none": 0.0, "much": 50.0}})["error"]
    np.testing.assert_array_equal(error.loc["mean", "much"], error.loc["shrunken", "none"])
    assert (error.loc["shrunken", "much"] < error.loc["mean", "much"])[:, -1].all()


def test_float32_values_are_labelled_as_typed_and_a_table_gives_its_rows():
    grid = {"problem.sigma": np.float32([0.1, 0.99]), "problem.value": pd.DataFrame([[5, 6, 7]])}
    sigma, value = parse_grid(grid, Constant(), [Mean()])
    assert sigma.labels == [0.1, 0.99]
    np.testing.assert_array_equal(value.values, [[5, 6, 7]])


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
        ({"problem.sigma": range(1, 1001), "problem.value": range(1000)}, "1,000,000 cells"),
    ],
)
def test_a_bad_grid_is_named_before_any_compilation(grid, message, compilations):
    with pytest.raises((TypeError, ValueError), match=message):
        run(grid=grid)
    assert not compilations
