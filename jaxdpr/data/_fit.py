"""`fit`: fit a monotone curve to a table, with confidence intervals."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.curves import Isotonic
from jaxdpr.data._answers import (
    TOO_LITTLE,
    Answer,
    Curve,
    against_direction,
    as_curves,
    copied,
    describe_noise,
)
from jaxdpr.data._learning.believing import as_belief, as_known, given_sigmas, unless_estimated
from jaxdpr.data._learning.deciding import Fitted, fit_curves
from jaxdpr.data._learning.doubts import CLEAR_TREND, is_bent, noise_is_shown, trend
from jaxdpr.data._learning.places import Places, as_measured
from jaxdpr.data._learning.tally import lookalikes, tally_rows
from jaxdpr.data._reading.tables import DataTable, read_table
from jaxdpr.data._wording import some


@dataclass(frozen=True)
class Fit(Answer):
    """The fitted curve of each group. A table without groups has one curve, called "all"."""

    curves: dict[str, Curve]
    confidence: float


def fit(
    data: Any,
    *,
    x: Any,
    y: Any,
    weight: Any = None,
    group: Any = None,
    decreasing: bool = False,
    sigma: Any = None,
    confidence: float = 0.95,
    **reading: str | None,
) -> Fit:
    """The isotonic regression of column y on column x, in each group.

    Args:
        data: A path, a DataFrame or a dict of columns.
        x, y, weight, group: The names of columns. A row of weight w has variance σ²/w.
        decreasing: Whether y falls as x grows.
        sigma: The noise σ, for all groups or as a mapping; estimated by default.
        confidence: The least chance that the interval at a level holds the true curve.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """
    checks.boolean("decreasing", decreasing)
    table = read_table(data, x=x, y=y, weight=weight, group=group, **reading)
    return fit_table(table, decreasing, unless_estimated(sigma), confidence)


def fit_table(table: DataTable, decreasing: bool, sigma: Any, confidence: float) -> Fit:
    checks.within("--confidence", confidence, 0, 1, "()")
    tally = tally_rows(table.without_gaps(at_least_one=True), once=sigma is None)
    places, sigmas = as_measured(tally), given_sigmas(sigma, tally.groups)
    if not (has_weight := places.rows.any(1)).all():
        where = f" of {tally.groups[has_weight.argmin()]!r}" if "group" in table.names else ""
        raise ValueError(f"every weight{where} is zero")
    known = as_known(places, True, not decreasing, sigmas, steps=0)
    fitted = fit_curves(Isotonic(), known, as_belief(places, True), confidence)
    curves = {name: _along_x(own) for name, own in as_curves(tally.groups, places, fitted).items()}
    notes = [*table.notes, *lookalikes(table.columns), *copied(tally)]
    notes += _doubts(table, np.array(tally.groups), places, fitted, decreasing)
    assumed = describe_noise(curves, fitted, sigmas)
    return Fit(table.names, tuple(assumed), tuple(notes), curves, confidence)


def _along_x(curve: Curve) -> Curve:
    """Draw the fit straight in x across the levels whose rows have no weight."""
    if (measured := curve.count > 0).all():
        return curve
    fit = np.interp(curve.levels, curve.levels[measured], curve.fit[measured])
    return replace(curve, fit=fit, low=np.minimum(curve.low, fit), high=np.maximum(curve.high, fit))


def _doubts(
    table: DataTable, groups: np.ndarray, places: Places, fitted: Fitted, decreasing: bool
) -> list[str]:
    doubts, against = [], trend(places, fitted) * (1 if decreasing else -1) > CLEAR_TREND
    if against.any():
        doubts.append(f"The {against_direction(table.names, groups[against], decreasing)}.")
    if (bent := ~against & is_bent(places, fitted)).any():
        where = f" in {some(groups[bent])}" if "group" in table.names else ""
        doubts.append(
            f"The data{where} are not monotone: they stray from the fit by more than their noise."
        )
    if not noise_is_shown(fitted).all():
        doubts.append(f"There are no intervals, with {TOO_LITTLE}.")
    return doubts
