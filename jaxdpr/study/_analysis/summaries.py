"""Monte Carlo summaries over paths, in float64. Non-finite paths are counted, never dropped."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.study._analysis.slabs import reduce_in_slabs
from jaxdpr.study._analysis.statistics import STATISTICS, statistics
from jaxdpr.study._analysis.status import STATUS, count_nonfinite

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# The dimension of the methods. xarray keeps the keyword `method=` for itself.
ALGORITHM = "algorithm"

Labelled = TypeVar("Labelled", "xr.Dataset", "xr.DataArray")


def summarize(result: Labelled) -> Labelled:
    """Statistics over the paths of a result, in which "statistic" replaces the dimension "path".

    The statistics are the mean, its standard error "se", the standard deviation "sd", the quantiles
    "q05", "median" and "q95", their standard errors "q05_se", "median_se" and "q95_se", and the
    number of "nonfinite" paths. A stored result is read in parts, so it need not fit in memory. A
    result that is a summary already is returned as it is.
    """
    import xarray as xr

    if "statistic" in result.dims and "path" not in result.dims:
        return result
    if isinstance(result, xr.DataArray):
        return _excuse_absent(reduce_in_slabs(statistics, STATISTICS, result))
    if "path" not in result.dims:
        raise ValueError(f'result has no dimension "path", only {tuple(result.dims)}')
    count_nonfinite(result)  # refuses an unfinished store
    variables = result.drop_vars(STATUS, errors="ignore").items()
    summaries = {name: summarize(v) if "path" in v.dims else v for name, v in variables}
    return xr.Dataset(summaries, attrs=result.attrs)


def compare(result: xr.Dataset, variable: str, baseline: str) -> xr.DataArray:
    """Summarize each method's `variable` minus the baseline's, path by path.

    Methods see the same noise, so these standard errors are smaller than those of two means.
    """
    values = variable_of(result, variable).assign_attrs(baseline=baseline)
    if ALGORITHM not in result.dims:
        raise ValueError("compare needs a study of several methods: give run() a dict of them")
    if "path" not in result.dims:
        raise ValueError("compare pairs the methods path by path, so it needs a study's paths")
    if baseline not in (names := result[ALGORITHM].values.tolist()):
        raise ValueError(f"baseline {baseline!r} is not one of the methods {names}")
    if baseline in absent_methods(values):
        raise ValueError(f"baseline {baseline!r} does not record {variable!r}")

    @np.errstate(invalid="ignore")
    def of_differences(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        return statistics(np.subtract(own, other, dtype=np.float64))

    other = values.sel({ALGORITHM: baseline}, drop=True)
    return _excuse_absent(reduce_in_slabs(of_differences, STATISTICS, values, other))


def tidy(summary: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    """A summary as a pandas table, with one column for each statistic.

    There is one line for each variable, method, cell and step.

    A result that still has its paths is summarized first.
    """
    import pandas as pd
    import xarray as xr

    summary = summarize(summary)  # type: ignore[type-var]
    tables, columns = [], summary["statistic"].values.tolist()
    for values in summary.values() if isinstance(summary, xr.Dataset) else [summary]:
        wide = values.to_dataset("statistic").expand_dims(variable=[values.name or "value"])
        table = wide.to_dataframe(wide[columns[0]].dims).reset_index()
        tables.append(
            table[~table[ALGORITHM].isin(absent_methods(values))] if ALGORITHM in table else table
        )
    table = pd.concat(tables, ignore_index=True)
    return table[[*table.columns.difference(columns, sort=False), *columns]]


def variable_of(result: xr.Dataset, variable: str) -> xr.DataArray:
    """One variable of a finished study, or of its summary."""
    import xarray as xr

    checks.instance("result", result, xr.Dataset)
    if variable not in result.data_vars:
        raise ValueError(f"variable {variable!r} is not one of {list(result.data_vars)}")
    count_nonfinite(result)  # refuses an unfinished store
    return result[variable]


def at_steps(result: xr.Dataset, variable: str, step: Any) -> xr.DataArray:
    """A variable at one recorded step, at a list of them, or for None at the last."""
    values = variable_of(result, variable)
    recorded = np.atleast_1d(values["step"]).tolist()
    for each in [] if step is None else np.ravel(step).tolist():
        if each not in recorded:
            raise ValueError(f"step {each!r} was not recorded; the steps are {recorded}")
    if "step" not in values.dims:
        return values
    return values.sel(step=max(recorded) if step is None else np.asarray(step))


def recorded_only(values: xr.DataArray) -> xr.DataArray:
    """A variable without the methods that do not record it."""
    if ALGORITHM not in values.coords:
        return values
    absent = values[ALGORITHM].isin(absent_methods(values))
    if absent.all():
        raise ValueError(f"{values.name!r} is not recorded by {absent[ALGORITHM].values.tolist()}")
    return values.isel({ALGORITHM: ~absent.values}) if absent.ndim else values


def keys_along(values: xr.DataArray, dim: Any) -> list[Any]:
    """The keys that move together along a dimension, unless its points have names of their own."""
    keys = [key for key, x in values.coords.items() if x.dims == (dim,) and key != dim]
    return keys if keys and values[dim].dtype.kind in "iu" else [dim]


def label_text(label: Any, digits: int = 6) -> str:
    return (
        f"{float(f'{label:.{digits}g}'):g}"
        if isinstance(label, float | np.floating)
        else str(label)
    )


def absent_attrs(methods: list[str]) -> dict[str, str]:
    """The attribute that names the methods which do not record a variable."""
    return {"not_recorded_by": json.dumps(methods)} if methods else {}


def absent_methods(values: xr.DataArray) -> list[str]:
    return json.loads(values.attrs.get("not_recorded_by", "[]"))


def _excuse_absent(summary: xr.DataArray) -> xr.DataArray:
    """Set "nonfinite" to zero for methods that hold NaN because they do not record the variable."""
    if ALGORITHM not in summary.coords or not absent_methods(summary):
        return summary
    absent = summary[ALGORITHM].isin(absent_methods(summary))
    return summary.where(~(absent & (summary["statistic"] == "nonfinite")), 0)
