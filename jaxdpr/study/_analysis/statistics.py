"""The statistics of a sample of paths, computed from moments that can be combined in sections."""

import numpy as np

QUANTILES = {"q05": 0.05, "median": 0.5, "q95": 0.95}
_QUANTILE_ERRORS = [f"{name}_se" for name in QUANTILES]
STATISTICS = ["mean", "se", "sd", *QUANTILES, "nonfinite", *_QUANTILE_ERRORS]
MOMENTS = ["paths", "mean", "squares", *QUANTILES, "nonfinite", *_QUANTILE_ERRORS]
Z95 = 1.959963984540054


def mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean along the last axis, and its standard error."""
    return values.mean(-1), np.sqrt(values.var(-1) / (values.shape[-1] - 1))


def quantiles(values: np.ndarray, levels: np.ndarray, method: str = "linear") -> list[np.ndarray]:
    """The quantiles along the last axis at the probabilities `levels`, and their standard errors.

    A sample quantile has the error √(p(1 − p)/n)·Q′(p). The slope Q′ is taken between the ends of
    the distribution-free 95% interval, so no density has to be estimated.
    """
    spread = np.sqrt(levels * (1 - levels) / values.shape[-1])
    points = np.clip([levels - Z95 * spread, levels, levels + Z95 * spread], 0, 1)
    low, estimate, high = np.moveaxis(np.quantile(values, points, -1, method=method), 1, -1)  # type: ignore[call-overload]
    se = spread * (high - low) / (points[2] - points[0])
    return [estimate, se if values.shape[-1] > 1 else np.full_like(se, np.nan)]


@np.errstate(invalid="ignore", over="ignore")
def moments(values: np.ndarray, method: str = "linear") -> np.ndarray:
    """Replace the last axis, of paths, by MOMENTS. "squares" is Σ(x − mean)²."""
    values = np.ascontiguousarray(values, np.float64)  # so that the order of summation is fixed
    paths, mean = values.shape[-1], values.mean(-1, keepdims=True)
    squares = np.square(values - mean).sum(-1, keepdims=True)
    nonfinite = paths - np.isfinite(values).sum(-1, keepdims=True)
    # NumPy sorts faster than it selects nine ranks from unsorted data.
    estimate, se = quantiles(np.sort(values), np.array([*QUANTILES.values()]), method)
    return np.concatenate([np.full_like(mean, paths), mean, squares, estimate, nonfinite, se], -1)


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def combine(sections: np.ndarray) -> np.ndarray:
    """Replace the last two axes, (section, moment), by STATISTICS.

    Means and variances combine exactly. Quantiles are averaged, each section by its size.
    """
    columns = np.ascontiguousarray(np.moveaxis(sections, -1, 0))
    moment = dict(zip(MOMENTS, columns, strict=True))
    paths = moment["paths"].sum(-1)
    weight = moment["paths"] / paths[..., None]
    found = {name: (weight * moment[name]).sum(-1) for name in ("mean", *QUANTILES)}
    is_lone = (moment["paths"] == 1) & (weight < 1)  # a last section of one path has no error
    for name in _QUANTILE_ERRORS:
        found[name] = np.linalg.norm(np.where(is_lone, 0, weight * moment[name]), axis=-1)
    between = moment["paths"] * np.square(moment["mean"] - found["mean"][..., None])
    found["sd"] = np.sqrt((moment["squares"] + between).sum(-1) / (paths - 1))
    found["se"] = found["sd"] / np.sqrt(paths)
    found["nonfinite"] = np.nansum(moment["nonfinite"], -1)
    return np.stack([found[name] for name in STATISTICS], -1)


def statistics(values: np.ndarray) -> np.ndarray:
    """Replace the last axis, of paths, by STATISTICS."""
    return combine(moments(values)[..., None, :])
