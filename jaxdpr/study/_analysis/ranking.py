"""`rank`: which methods could be the best, from the differences between them on the same paths.

This is multiple comparison with the best (Hsu 1984). Only the true best's comparisons can rule it
out, so the chance of an error is shared among as many tests as there are methods.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.study._analysis.slabs import reduce_in_slabs
from jaxdpr.study._analysis.statistics import mean_and_error
from jaxdpr.study._analysis.summaries import ALGORITHM, at_steps, recorded_only

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

End = Literal["lowest", "highest"]

FIGURES = "rank", "could_be_best", "mean", "se", "behind", "behind_se", "behind_at_most"
MOST_RANKED = 1000
SKEW_CAUTION = 5.0  # a sample that has missed a long tail also shows too little of its skewness


def rank(
    result: xr.Dataset,
    variable: str,
    *,
    step: int | Sequence[int] | None = None,
    best: End | None = None,
    level: float = 0.95,
    among: str = ALGORITHM,
    over: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Order the methods by their mean, and say which of them could be the best.

    In each cell of the grid, the true best is among those with probability `level` or more.

    Args:
        result: A study that kept its paths.
        variable: What to rank by.
        step: The step, or several; the last by default.
        best: "lowest" or "highest". By default it is the lowest, unless the variable is true or
            false, as "correct" is.
        level: The confidence.
        among: The dimension to rank, such as a key of the grid in place of the methods.
        over: Dimensions to average over first, such as "problem" for a whole suite.

    Returns:
        A line for each cell and method, in order of `rank`, with `could_be_best` and the `mean`
        and its `se`. `behind` is the gap to the first, with its paired error `behind_se`. With the
        same confidence, no method trails the true best by more than its `behind_at_most`.
    """
    over, among = [over] if isinstance(over, str) else list(over), dimension_of(result, among)
    values = at_steps(result, variable, result["step"] if step is None and "step" in over else step)
    sign = sign_of(values, best)
    if missing := [dim for dim in over if dim not in values.dims]:
        raise ValueError(f"over={missing[0]!r} is not one of the dimensions {list(values.dims)}")
    values = values.mean(over, skipna=False, keep_attrs=True) if over else values
    found = compare_with_best(recorded_only(values), among, sign, level)
    cells = [dim for dim in found.dims if dim != among]
    table = found.to_dataframe([*cells, among])
    order = np.argsort(table["rank"].to_numpy().reshape(-1, found.sizes[among]), kind="stable")
    table = table.iloc[(order + np.arange(len(order))[:, None] * order.shape[1]).ravel()]
    return table[[*(name for name in table if name not in FIGURES and found[name].ndim), *FIGURES]]


def dimension_of(result: Any, name: str) -> str:
    """A key that moves together with others stands for their dimension."""
    is_key = name in getattr(result, "coords", ()) and result[name].ndim == 1
    return str(result[name].dims[0]) if is_key else name


def sign_of(values: xr.DataArray, best: End | None) -> int:
    """The factor that makes the best value the lowest."""
    if best not in ("lowest", "highest", None):
        raise ValueError(f'best must be "lowest" or "highest", got {best!r}')
    is_success = values.dtype == bool or values.name in ("correct", "covered")
    return -1 if best == "highest" or (best is None and is_success) else 1


def compare_with_best(values: xr.DataArray, among: str, sign: int, level: float) -> xr.Dataset:
    """The `FIGURES` of `rank`, along all the dimensions but the paths."""
    checks.within("level", level, 0, 1, "()")
    if "path" not in values.dims:
        raise ValueError("rank pairs the methods path by path, so it needs a study's paths")
    if among not in values.dims or among == "path":
        raise ValueError(
            f"there is no dimension {among!r} to rank: give run() a dict of methods, or name one "
            f"of {[dim for dim in values.dims if dim != 'path']} as among="
        )
    if (count := values.sizes[among]) > MOST_RANKED:
        raise ValueError(f"{among!r} has {count:,} entries; the limit is {MOST_RANKED:,}")
    figures = functools.partial(_figures, sign=sign, chance=(1 - level) / max(count, 2))
    names: Any = range(len(FIGURES) * count)
    flat = reduce_in_slabs(figures, names, values, dims=("path", among)).transpose(..., "statistic")
    like = values.isel(path=0, drop=True).transpose(*flat.dims[:-1], among)
    arrays = zip(FIGURES, np.split(flat.values, len(FIGURES), -1), strict=True)
    kinds = {"rank": int, "could_be_best": bool}
    return like.coords.to_dataset().assign(
        {name: (like.dims, x.astype(kinds.get(name, float))) for name, x in arrays}
    )


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _figures(values: np.ndarray, sign: int, chance: float) -> np.ndarray:
    """From paths × methods to `FIGURES` for each method. One that is not finite comes last."""
    loss = sign * np.ascontiguousarray(values.swapaxes(-1, -2), np.float64)
    mean, se = mean_and_error(loss)
    finite, count = np.isfinite(mean), mean.shape[-1]
    score = np.where(finite, mean, np.inf)
    place = 1 + (score[..., None, :] < score[..., None]).sum(-1)
    behind = mean_and_error(loss - np.take_along_axis(loss, score.argmin(-1)[..., None, None], -2))
    # At [..., i, j], the least by which method i trails method j.
    trails = np.stack([_lower_bound(loss[..., [i], :] - loss, chance) for i in range(count)], -2)
    could_be_best = finite & ~(finite[..., None, :] & (trails > 0)).any(-1)
    at_most = np.max(0 - trails, -2, where=could_be_best[..., None], initial=0)
    at_most = np.where(finite, at_most, np.nan)
    return np.concatenate([place, could_be_best, sign * mean, se, *behind, at_most], -1)


def _lower_bound(differences: np.ndarray, chance: float) -> np.ndarray:
    """A bound that the true mean falls below with this chance.

    It is Student's, lowered by the Cornish–Fisher term if the long tail is on that side. It is
    never positive if tossing a coin could have given every positive difference its sign.
    """
    from scipy.special import stdtrit

    (mean, se), paths = mean_and_error(differences), differences.shape[-1]
    deviations = differences - mean[..., None]
    skew = np.nan_to_num((deviations**2 * deviations).mean(-1) / differences.std(-1) ** 3)
    t = -stdtrit(paths - 1, chance)
    t = t + SKEW_CAUTION * np.maximum(-skew, 0) * (2 * t**2 + 1) / (6 * paths**0.5)
    bound = mean - t * se if paths > 1 else np.full_like(mean, -np.inf)
    return np.where(0.5 ** (differences > 0).sum(-1) <= chance, bound, np.minimum(bound, 0))
