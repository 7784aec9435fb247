"""Performance measures of a study, each with its Monte Carlo standard error and 95% interval.

Each takes one variable of a result, and replaces its dimension "path" by "statistic", which holds
"estimate", "se", "low" and "high". A stored variable is read in parts, and converted to float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.study._analysis.slabs import reduce_in_slabs
from jaxdpr.study._analysis.statistics import Z95, mean_and_error, quantiles

if TYPE_CHECKING:
    import xarray as xr

ESTIMATE = ["estimate", "se", "low", "high"]


def bias(values: xr.DataArray, truth: float | xr.DataArray = 0.0) -> xr.DataArray:
    """The mean over paths of values − truth, with its standard error and 95% interval.

    An array of truths is matched to the values by its dimensions. In the result, "path" is replaced
    by "statistic", which holds "estimate", "se", "low" and "high".
    """
    return _estimate(lambda errors: _normal(*mean_and_error(errors)), values, truth)


def rmse(
    values: xr.DataArray, truth: float | xr.DataArray = 0.0, *, squared: bool = False
) -> xr.DataArray:
    """The root mean square over paths of values − truth, in the same form as `bias`.

    Its standard error comes from the delta method. Pass `squared=True` for a variable that holds
    squared errors already, such as "mse".
    """

    def root(errors: np.ndarray) -> list[np.ndarray]:
        mean, se = mean_and_error(errors if squared else np.square(errors))
        return _normal(np.sqrt(mean), np.where(se == 0, 0, se / (2 * np.sqrt(mean))))

    return _estimate(root, values, truth)


def quantile(values: xr.DataArray, level: float) -> xr.DataArray:
    """The quantile over paths at the probability `level`, in the same form as `bias`.

    Its standard error comes from the order statistics on either side of it.
    """
    checks.within("level", level, 0, 1, "()")
    levels = np.array([level], float)
    return _estimate(lambda x: _normal(*(q[..., 0] for q in quantiles(x, levels))), values)


def coverage(covered: xr.DataArray) -> xr.DataArray:
    """The share of paths on which `covered` is true, in the same form as `bias`.

    The interval is Wilson's, which remains valid for shares near 0 and 1.
    """

    def share(hits: np.ndarray) -> list[np.ndarray]:
        if ((hits != 0) & (hits != 1) & ~np.isnan(hits)).any():
            raise ValueError(
                f"coverage needs true or false values, and {covered.name!r} has others"
            )
        p, n = hits.mean(-1), hits.shape[-1]
        se, pull = np.sqrt(p * (1 - p) / n), Z95**2 / n
        centre, half = p + pull / 2, np.hypot(Z95 * se, pull / 2)
        return [p, se, *np.clip(np.divide([centre - half, centre + half], 1 + pull), 0, 1)]

    return _estimate(share, covered)


def convergence_rate(values: xr.DataArray, since: int | None = None) -> xr.DataArray:
    """The slope of log mean against log step, by least squares: −1 for a mean that falls as 1/n.

    The result has the same form as that of `bias`. The slope is Σ wⱼ log mⱼ for the means mⱼ at
    steps j. The steps of a path are dependent, so the standard error comes from the spread of Σ wⱼ
    xⱼ/mⱼ across paths x. It does not allow for any curvature of the true line.

    Args:
        values: A variable whose mean is positive, such as "mse".
        since: The first step to fit; by default a tenth of the last.
    """
    if "step" not in values.dims:
        raise ValueError(f'values have no dimension "step", only {values.dims}')
    steps = values["step"].values
    fitted = np.flatnonzero(steps >= (steps.max() / 10 if since is None else since))
    if len(fitted) < 2:
        raise ValueError(f"a rate needs two recorded steps to fit, got {steps[fitted].tolist()}")
    centred = np.log(steps[fitted]) - np.log(steps[fitted]).mean()
    weights = centred / (centred @ centred)

    def slope(x: np.ndarray) -> list[np.ndarray]:
        means = x.mean(-2)
        if (means < 0).any():
            raise ValueError(f"a rate needs a positive mean, and that of {values.name!r} is not")
        influence = (x * (weights / means)[..., None, :]).sum(-1)
        return _normal((np.log(means) * weights).sum(-1), mean_and_error(influence)[1])

    return _estimate(slope, values.isel(step=fitted), dims=("path", "step"))


def _estimate(
    function: Callable[[np.ndarray], list[np.ndarray]],
    values: xr.DataArray,
    truth: Any = 0.0,
    dims: Sequence[str] = ("path",),
) -> xr.DataArray:
    """Apply `function` to each slab of values − truth."""
    import xarray as xr

    checks.instance("values", values, xr.DataArray)
    if not isinstance(truth, xr.DataArray):
        checks.finite("truth", truth)
    truth = xr.align(values, xr.DataArray(truth), join="left", copy=False)[1]
    truth = truth.expand_dims({d: values.sizes.get(d, 1) for d in dims if d not in truth.dims})

    @np.errstate(invalid="ignore", over="ignore", divide="ignore")
    def of_errors(x: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.stack(function(np.subtract(x, truth, dtype=np.float64, order="C")), -1)

    return reduce_in_slabs(of_errors, ESTIMATE, values, truth, dims=dims)


def _normal(estimate: np.ndarray, se: np.ndarray) -> list[np.ndarray]:
    return [estimate, se, estimate - Z95 * se, estimate + Z95 * se]
