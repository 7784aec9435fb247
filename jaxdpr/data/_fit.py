"""`fit`: fit a monotone curve to a table, with confidence intervals."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.curves import Diminishing, Isotonic
from jaxdpr.data._answers import (
    Answer,
    Curve,
    Estimate,
    as_curves,
    describe_noise,
    require_weight,
    too_little,
)
from jaxdpr.data._bands import Band, fit_bands
from jaxdpr.data._learning.believing import (
    as_belief,
    as_known,
    given_sigmas,
    outcome_of,
    unless_estimated,
)
from jaxdpr.data._learning.deciding import Fitted, fit_curves
from jaxdpr.data._learning.doubts import (
    doubt_direction,
    is_bent,
    noise_is_shown,
    require_diminishing,
)
from jaxdpr.data._learning.places import Places, as_measured
from jaxdpr.data._learning.rows import measurements
from jaxdpr.data._reading.tables import DataTable, check_reading, read_table
from jaxdpr.data._surface import fit_surface
from jaxdpr.data._wording import option, some


@dataclass(frozen=True)
class Fit(Answer):
    """The fitted curve of each group. A table without groups has one curve, called "all"."""

    curves: dict[str, Curve]
    confidence: float
    _fit_bands: Callable[[], Any] = field(repr=False, compare=False)

    def at(self, x: Any) -> dict[str, Estimate]:
        """By group, the curve's value at any x, or at each of several, with its interval.

        Outside the measured levels, the estimate is that at the nearer end.
        """
        checks.finite(option("at"), x, ndim=None)
        return {name: band.at(np.asarray(x, float)) for name, band in self._bands.items()}

    def reach(self, y: Any) -> dict[str, Estimate]:
        """By group, the x at which the curve reaches y, such as an ED50, with its interval.

        The estimate is NaN if that x lies outside the measured levels.
        """
        checks.finite(option("reach"), y, ndim=None)
        for chance in np.ravel(y) if "trials" in self.names else ():
            checks.within(f"with {option('trials')}, {option('reach')}", chance, 0, 1)
        return {name: band.reach(np.asarray(y, float)) for name, band in self._bands.items()}

    @functools.cached_property
    def _bands(self) -> dict[str, Band]:
        return self._fit_bands()[0]


def fit(
    data: Any,
    *,
    x: Any,
    y: Any,
    weight: Any = None,
    trials: Any = None,
    group: Any = None,
    decreasing: Any = False,
    diminishing: bool = False,
    sigma: Any = None,
    confidence: float = 0.95,
    keep_wild: bool = False,
    **reading: str | None,
) -> Any:
    """The isotonic regression of column y on column x, in each group, as a `Fit`.

    Given a list of two columns as x, it returns a `SurfaceFit`, which is monotone in both.

    Args:
        data: A path, a DataFrame or a dict of columns.
        x, y, weight, group: The names of columns. A row of weight w has variance σ²/w.
        trials: The column that says out of how many y counts successes. The curve is their chance.
        decreasing: Whether y falls as x grows. For two x it may be a pair, with one for each.
        diminishing: Whether a rising y is concave, or a falling one convex. Data that clearly are
            not are refused.
        sigma: The noise σ, for all groups or as a mapping; estimated by default.
        confidence: The least chance that the interval at a level holds the true curve.
        keep_wild: Whether to use a y that seems to be mistyped.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """
    check_reading("fit", reading)
    checks.boolean("diminishing", diminishing)
    checks.boolean("keep_wild", keep_wild)
    roles, sigma = (
        {"y": y, "weight": weight, "trials": trials, "group": group},
        unless_estimated(sigma),
    )
    x = list(x) if isinstance(x, tuple) and x not in getattr(data, "columns", ()) else x
    if isinstance(x, list) and len(x) != 1:
        if diminishing:
            raise ValueError(f"{option('diminishing', True)} is for one x, and {len(x)} were given")
        return fit_surface(data, x, roles | reading, decreasing, sigma, confidence, keep_wild)
    checks.boolean("decreasing", decreasing)
    table = read_table(data, x=x[0] if isinstance(x, list) else x, **roles, **reading)
    return fit_table(table, decreasing, diminishing, sigma, confidence, keep_wild)


def fit_table(
    table: DataTable,
    decreasing: bool,
    diminishing: bool,
    sigma: Any,
    confidence: float,
    keep_wild: bool,
) -> Fit:
    checks.within(option("confidence"), confidence, 0, 1, "()")
    outcome = outcome_of(table.names, sigma)
    tally, *_, notes = measurements(table, not decreasing, keep_wild, once=sigma is None)
    places, sigmas = as_measured(tally), given_sigmas(sigma, tally.groups)
    require_weight(table.names, tally.groups, places)
    known = as_known(places, True, not decreasing, sigmas, steps=0, outcome=outcome)
    method = Isotonic(shaped=Diminishing() if diminishing else None)
    fitted = fit_curves(method, known, as_belief(places, True), confidence)
    if diminishing:
        notes += tuple(require_diminishing(table.names, tally.groups, places, fitted, decreasing))
    curves = as_curves(tally.groups, places, fitted)
    curves = curves if diminishing else {name: _along_x(own) for name, own in curves.items()}
    notes += _doubts(table, tally.groups, places, fitted, decreasing)
    assumed = describe_noise(curves, fitted, sigmas)
    bands = functools.partial(
        fit_bands, tally, not decreasing, sigmas, outcome, confidence, diminishing
    )
    return Fit(table.names, tuple(assumed), notes, curves, confidence, bands)


def _along_x(curve: Curve) -> Curve:
    """Draw the fit straight in x across the levels whose rows have no weight."""
    if (measured := curve.count > 0).all():
        return curve
    fit = np.interp(curve.levels, curve.levels[measured], curve.fit[measured])
    return replace(curve, fit=fit, low=np.minimum(curve.low, fit), high=np.maximum(curve.high, fit))


def _doubts(
    table: DataTable, groups: tuple[str, ...], places: Places, fitted: Fitted, decreasing: bool
) -> tuple[str, ...]:
    doubts, bent = [], is_bent(places, fitted)
    if doubt := doubt_direction(table.names, groups, places, fitted, decreasing):
        doubts, bent = [f"The {doubt.text}."], bent & ~doubt.groups
    if bent.any():
        where = f" in {some(np.array(groups)[bent])}" if "group" in table.names else ""
        doubts.append(
            f"The data{where} are not monotone: they stray from the fit by more than their noise."
        )
    if not noise_is_shown(fitted).all():
        doubts.append(f"There are no intervals, with {too_little()}.")
    return tuple(doubts)
