"""`table`: a study's means and standard errors, for a notebook, Markdown or LaTeX."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdpr.study._analysis.ranking import End, compare_with_best, dimension_of, sign_of
from jaxdpr.study._analysis.scoreboard import Score, Scoreboard
from jaxdpr.study._analysis.summaries import (
    ALGORITHM,
    at_steps,
    keys_along,
    label_text,
    recorded_only,
    summarize,
)

if TYPE_CHECKING:
    import xarray as xr

MOST_ENTRIES = 10_000


def table(
    result: xr.Dataset | xr.DataArray,
    variable: str | Sequence[str],
    *,
    step: int | Sequence[int] | None = None,
    best: End | Sequence[End] | None = None,
    level: float = 0.95,
    among: str = ALGORITHM,
) -> Scoreboard:
    """The mean ± standard error of each method, to the digits that the error supports.

    The best mean is marked, and so is any other method that `rank` says could be the best. With
    a grid there is a row for each cell, and a column for each method. Without one, each method
    has a row.

    Args:
        result: A study, its summary, or what `compare` gives. Without the paths, only the best
            mean is marked.
        variable: One name, or several.
        step, best, level, among: As for `rank`. `best` may be a list, with one for each variable.
    """
    import xarray as xr

    names = [variable] if isinstance(variable, str) else list(variable)
    if not names:
        raise ValueError("variable is an empty list; name at least one")
    ends: list[Any] = list(best) if isinstance(best, list | tuple) else [best] * len(names)
    if len(ends) != len(names):
        raise ValueError(f"best has {len(ends)} entries, for {len(names)} variables")
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or names[0])
    among = dimension_of(result, among)
    whole = [at_steps(result, name, step) for name in names]
    if among != ALGORITHM and among not in result.dims:
        raise ValueError(f"among={among!r} is not one of the dimensions {list(result.dims)}")
    cells = [dim for dim in whole[0].dims if dim not in (among, "path", "statistic")]
    if any(set(x.dims) != set(whole[0].dims) for x in whole):
        raise ValueError(f"the variables {names} have different axes; give each its own table")
    shape = [whole[0].sizes[dim] for dim in cells]
    rivals = whole[0][among].values.tolist() if among in whole[0].dims else [None]
    if (entries := len(names) * math.prod(shape) * len(rivals)) > MOST_ENTRIES:
        raise ValueError(
            f"the table has {entries:,} entries; the limit is {MOST_ENTRIES:,}. Select some with "
            ".sel({...}), or use jd.study.tidy"
        )
    scores = [
        _scores(values, cells, among, sign_of(values, end), level)
        for values, end in zip(whole, ends, strict=True)
    ]
    own_keys = keys_along(whole[0], among) if among in whole[0].dims else []
    settings = [
        list(map(label_text, x)) for x in zip(*(whole[0][k].values for k in own_keys), strict=True)
    ]
    if not cells and settings:
        lines = zip(settings, rivals, strict=True)
        return Scoreboard(
            [*own_keys, *names],
            [[*x, *(own.get(((), rival), "") for own in scores)] for x, rival in lines],
        )
    keys = [key for dim in cells for key in keys_along(whole[0], dim)]
    labels = {key: (whole[0][key].values, cells.index(whole[0][key].dims[0])) for key in keys}
    rows: list[list[Any]] = [
        [name] * (len(names) > 1)
        + [label_text(values[cell[axis]]) for values, axis in labels.values()]
        + [own.get((cell, rival), "") for rival in rivals]
        for name, own in zip(names, scores, strict=True)
        for cell in np.ndindex(*shape)
    ]
    lone = "mean" if len(names) > 1 else names[0]
    prefixes = ["" if key == ALGORITHM else f"{key} = " for key in own_keys]
    titles = [", ".join(map(operator.add, prefixes, each)) for each in settings] or [lone]
    return Scoreboard(["variable"] * (len(names) > 1) + list(map(str, keys)) + titles, rows)


def _scores(
    values: xr.DataArray, cells: list[Any], among: str, sign: int, level: float
) -> dict[tuple[Any, Any], Score]:
    """By the position of the cell, and the label of the method."""
    values = recorded_only(values)
    values = (
        values
        if among in values.dims
        else values.drop_vars(among, errors="ignore").expand_dims({among: [None]})
    )
    summary = summarize(values).transpose("statistic", *cells, among)
    mean, se = summary.sel(statistic=["mean", "se"]).values
    loss, has_rival = np.where(np.isfinite(mean), sign * mean, np.nan), mean.shape[-1] > 1
    is_best = could_be_best = (loss == np.fmin.reduce(loss, -1, keepdims=True)) & has_rival
    if "path" in values.dims and has_rival:
        found = compare_with_best(values, among, sign, level)
        could_be_best = found["could_be_best"].transpose(*cells, among).values
    rivals, arrays = values[among].values.tolist(), (mean, se, is_best, could_be_best)
    return {
        (index[:-1], rivals[index[-1]]): Score(*(x[index].item() for x in arrays))
        for index in np.ndindex(mean.shape)
    }
