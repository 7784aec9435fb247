"""A curve between its measured levels: its value at any x, and the x at which it reaches a y."""

from typing import Any, NamedTuple

import numpy as np

from jaxdpr.curves import Diminishing, DoseResponse, Smooth
from jaxdpr.data._answers import Curve, Estimate, as_curves
from jaxdpr.data._learning.believing import as_belief, as_known
from jaxdpr.data._learning.deciding import Fitted, fit_curves
from jaxdpr.data._learning.places import Places, finely
from jaxdpr.data._learning.tally import Tally


class Band(NamedTuple):
    """A curve on fine levels, with the bounds that its mean respects."""

    curve: Curve
    increasing: bool
    bounds: tuple[float, float]

    @property
    def _open_at_zero(self) -> Curve:
        """No round level is near enough to a zero dose, so the curve may jump anywhere after it."""
        if len(x := self.curve.levels) < 2 or x[0] != 0:
            return self.curve
        own = self.curve.including(x[1] * 1e-9).including(x[1] * (1 - 1e-9))
        ahead, behind = (own.high, own.low) if self.increasing else (own.low, own.high)
        ahead[1], behind[2] = ahead[3], behind[0]
        return own

    def at(self, x: np.ndarray) -> Estimate:
        """Beyond the measured levels, only the direction of the curve is known."""
        own = self._open_at_zero
        with np.errstate(invalid="ignore"):
            fit, low, high = (np.interp(x, own.levels, v) for v in (own.fit, own.low, own.high))
        before, after = x < own.levels[0], x > own.levels[-1]
        below, above = (before, after) if self.increasing else (after, before)
        low, high = np.where(below, self.bounds[0], low), np.where(above, self.bounds[1], high)
        return Estimate(fit, low[()], high[()])

    def reach(self, y: np.ndarray) -> Estimate:
        """The interval holds each x whose own interval holds y. Past the data it has no end."""
        own, sign = self._open_at_zero, 1 if self.increasing else -1
        ahead, behind = (own.high, own.low) if self.increasing else (own.low, own.high)
        estimate, low, high = (
            _crossing(own.levels, sign * curve, sign * y, side)
            for curve, side in ((own.fit, "left"), (ahead, "left"), (behind, "right"))
        )
        estimate = np.where(sign * y == sign * own.fit[0], own.levels[0], estimate)
        estimate = np.where(np.isfinite(estimate), estimate, np.nan)
        return Estimate(
            estimate[()], np.minimum(low, own.levels[-1]), np.maximum(high, own.levels[0])
        )


def _crossing(levels: np.ndarray, rising: np.ndarray, y: np.ndarray, side: Any) -> np.ndarray:
    """Where a curve passes y, on the left or the right of any flat stretch; ±∞ if it does not."""
    after = np.searchsorted(rising, y, side)
    left, right = np.maximum(after - 1, 0), np.minimum(after, len(levels) - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = (y - rising[left]) / (rising[right] - rising[left])
        between = levels[left] + share * (levels[right] - levels[left])
    return np.where(after == 0, -np.inf, np.where(after == len(levels), np.inf, between))


def fit_bands(
    tally: Tally,
    increasing: bool,
    sigmas: np.ndarray,
    outcome: Any,
    confidence: float,
    diminishing: bool = False,
) -> tuple[dict[str, Band], Places, Fitted]:
    """The curves of `DoseResponse`, or with diminishing returns, on closely spaced levels."""
    places = finely(tally)
    known = as_known(places, True, increasing, sigmas, steps=0, outcome=outcome)
    method = Smooth(shaped=Diminishing()) if diminishing else DoseResponse()
    fitted = fit_curves(method, known, as_belief(places, True), confidence)
    bounds = zip(fitted.noise.low.min(1), fitted.noise.high.max(1), strict=True)
    curves = as_curves(tally.groups, places, fitted).items()
    bands = {k: Band(own, increasing, ends) for (k, own), ends in zip(curves, bounds, strict=True)}
    return bands, places, fitted
