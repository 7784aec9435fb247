"""A straight line through the rows: whether it fits, and where it meets a target."""

from typing import Any

import jax
import numpy as np
from scipy.special import chdtrc, fdtrc, stdtrit

from jaxdpr import design
from jaxdpr._xla.cache import kept_jit
from jaxdpr.data._answers import Curve, Estimate
from jaxdpr.design._intervals.autoregression import CORRELATIONS, fit_over_correlations

# The p-values below which a line is given up. A bend that is passed over biases the root, while a
# line that is given up in error only widens its interval. Bounds vouch for a line.
BENT, BENT_WITH_BOUNDS, UNEVEN_NOISE = 0.15, 0.05, 0.002
UNBOUNDED = 1e9  # the bounds that stand for none, as a factor on the data's own slope
BISECTIONS = 12
FAR = np.sinh(np.linspace(-12, 12, 1201))  # levels to try, in eighths of an error of the root


def own_slope(levels: np.ndarray, responses: np.ndarray) -> float:
    x = levels - levels.mean()
    return float(x @ (responses - responses.mean()) / (x @ x))


def line_fits(levels: np.ndarray, responses: np.ndarray, correlated: bool, bounds: Any) -> bool:
    """Whether a cubic fits no better than a line does, and the noise is the same along it."""
    degree = min(3, len(np.unique(levels)) - 1, len(levels) - 3)
    if degree < 2:  # nothing could show a bend, so only bounds or a lack of rows speak for a line
        return bounds is not None or len(levels) < 5
    u, y = (levels - levels.mean()) / levels.std(), responses - responses.mean()
    rows = np.column_stack([np.vander(u, degree + 1, increasing=True), y])
    if correlated:
        fits = fit_over_correlations(rows[:, :-1], y)
        rho = fits.chances @ CORRELATIONS
        rows = np.vstack([np.sqrt(1 - rho**2) * rows[:1], rows[1:] - rho * rows[:-1]])
    line, cubic = (_residuals(rows[:, :terms], rows[:, -1]) for terms in (2, degree + 1))
    if line @ line <= 1e-20 * (y @ y):
        return True
    freedom = len(y) - degree - 1
    ratio = (line @ line - cubic @ cubic) / (degree - 1) / max(cubic @ cubic / freedom, 1e-300)
    sizes = abs(line) - abs(line).mean()
    uneven = len(y) * (u @ sizes) ** 2 / (u @ u) / max(sizes @ sizes, 1e-300)  # Glejser's test
    is_bent = fdtrc(degree - 1, freedom, ratio) < (BENT if bounds is None else BENT_WITH_BOUNDS)
    return not (is_bent or chdtrc(1, uneven) < UNEVEN_NOISE)


def _residuals(regressors: np.ndarray, responses: np.ndarray) -> np.ndarray:
    return responses - regressors @ np.linalg.lstsq(regressors, responses)[0]


def line_root(
    levels: np.ndarray,
    responses: np.ndarray,
    target: float,
    bounds: Any,
    confidence: float,
    correlated: bool,
) -> tuple[Estimate, float]:
    """The root of the line with its interval, and the slope."""
    if is_free := bounds is None:
        if (slope := own_slope(levels, responses)) == 0:
            raise ValueError("the data show no slope, so they do not say where the target lies")
        bounds = np.sort([slope / UNBOUNDED, slope * UNBOUNDED])
    # The starting levels (0, 1) are never used, because the table supplies the first measurements.
    method = design.IteratedLeastSquares(bounds, (0, 1), confidence=confidence)
    with jax.enable_x64():
        arguments = method, levels, responses, float(target), bool(correlated)
        advice = jax.device_get(kept_jit(design.advise, *arguments))
    root, slope, (low, high) = advice.root, float(advice.diagnostics["slope"]), advice.interval
    if is_free:
        shift = _shift_by_a_bend(levels, responses - target, root, slope)
        low, high = low + min(shift, 0), high + max(shift, 0)
        far = np.ptp(levels) * UNBOUNDED**0.5
        low, high = -np.inf if root - low > far else low, np.inf if high - root > far else high
    if correlated and len(levels) > 2 and np.ptp(levels) > 0:
        least_slope = 0 if is_free else abs(bounds).min()
        ends = _despite_correlation(
            levels, responses - target, root, slope, least_slope, confidence
        )
        low, high = (
            (min(root, ends[0]), max(root, ends[1]))
            if bounds[0] < slope < bounds[1]
            else (min(low, ends[0]), max(high, ends[1]))
        )
    return Estimate(root, low, high), slope


def _shift_by_a_bend(levels: np.ndarray, misses: np.ndarray, root: float, slope: float) -> float:
    """How far a parabola moves the root. A bend too slight to prove can bias it by this much."""
    if len(np.unique(levels)) < 3 or len(levels) < 4:
        return 0.0
    at = np.clip(root, levels.min(), levels.max())
    parabola = np.linalg.lstsq(np.vander((levels - at) / levels.std(), 3), misses)[0]
    return (slope * (at - root) - parabola[-1]) / slope


def _despite_correlation(
    levels: np.ndarray,
    misses: np.ndarray,
    root: float,
    slope: float,
    least_slope: float,
    confidence: float,
) -> tuple[float, float]:
    """The levels at which the line may meet the target, as in Fieller's interval."""
    unit, tail = levels.std(), (1 - confidence) / 2
    u = (levels - root) / unit
    scatter = misses - slope * unit * u  # fitted in place of the rows, so that no digits are lost
    fits = fit_over_correlations(np.column_stack([np.ones_like(u), u]), scatter)
    fits = fits._replace(coefficients=fits.coefficients + np.array([0, slope * unit]))

    def plausible(at: np.ndarray) -> np.ndarray:
        above = fits.chance_above(np.column_stack([np.ones_like(at), at]), 0)
        return (above > tail) & (above < 1 - tail)

    error = np.sqrt(fits.chances @ fits.covariances[:, 0, 0]) / abs(slope * unit)
    tried = FAR * max(error, 1e-12) / 8
    inside = np.flatnonzero(plausible(tried))
    if not len(inside):
        return root, root
    low = -np.inf if inside[0] == 0 else tried[inside[0] - 1]
    high = np.inf if inside[-1] == len(tried) - 1 else tried[inside[-1] + 1]
    if least_slope:  # the line cannot stay near the target for longer than this
        middle, spread = u.mean(), stdtrit(fits.freedom, 1 - tail) * 2 * error * abs(slope)
        reach = (abs(misses.mean()) / unit + spread) / least_slope
        low, high = max(low, middle - reach), min(high, middle + reach)
    return root + unit * low, root + unit * high


def carried_over(levels: np.ndarray, responses: np.ndarray, curve: Curve, confidence: float) -> Any:
    """The margin of error that correlated errors add to a fitted curve, at each of its levels.

    A curve that was fitted along a sweep has absorbed some of the drift. So the regressors are the
    ways in which an S-curve can move: up, taller, sideways and steeper.
    """
    x, y = ((v - v.mean()) / (v.std() or 1) for v in (curve.levels, curve.fit))
    slope = np.gradient(y, x)
    ways = np.column_stack([np.ones_like(x), y, slope, slope * x])[:, : len(levels) - 2]
    regressors = np.column_stack([np.interp(levels, curve.levels, way) for way in ways.T])
    _, sizes, directions = np.linalg.svd(regressors, full_matrices=False)
    basis = (directions / sizes[:, None].clip(1e-300))[sizes > 1e-3 * sizes[0]].T
    misses, at = responses - np.interp(levels, curve.levels, curve.fit), ways @ basis
    fits = fit_over_correlations(regressors @ basis, misses)
    fits = fits._replace(coefficients=0 * fits.coefficients)
    independent = np.sqrt(
        np.einsum("pi,ij,pj->p", at, fits.covariances[abs(CORRELATIONS).argmin()], at)
    )
    tail, usual = (1 - confidence) / 2, stdtrit(fits.freedom, (1 + confidence) / 2) * independent
    low, high = usual, 1e3 * usual
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high)
        is_short = fits.chance_above(at, middle) > tail
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return np.sqrt(high**2 - usual**2)
