"""Tests of a table against what the user stated: that y rises or falls with x, and how."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdpr.curves._noise.model import LEAST_FREEDOM
from jaxdpr.data._learning.believing import as_belief
from jaxdpr.data._learning.deciding import Fitted, with_and_without_shape
from jaxdpr.data._learning.places import Places
from jaxdpr.data._wording import option, plain, some

CLEAR_TREND = 2.0  # standard errors
CERTAIN_TREND = 3.5  # standard errors, over all groups
FALSE_TURN = 2e-4  # the chance that noise shows a turn at a given level
LEAST_TURN = 0.1  # the share of a curve's span that it must go back by
LEAST_BEND = 0.03  # the share of its span that it must stray from diminishing returns by
MISFIT_BELOW = 0.001  # the p-value at which the data are said not to be monotone


def noise_is_shown(fitted: Fitted) -> Bool[np.ndarray, " group"]:
    return np.asarray(fitted.noise.freedom)[:, 0] >= LEAST_FREEDOM


def trend(places: Places, fitted: Fitted) -> Float[np.ndarray, " group"]:
    """The slope of the means against the rank of their level, in standard errors.

    Where the noise is unknown, any slope other than zero counts as a clear trend.
    """
    rise, error, _ = (
        x[:, -1] for x in _running_trends(places.weight, places.mean, fitted.noise.sigma)
    )
    error = error * noise_is_shown(fitted)
    return np.divide(rise, error, out=np.sign(rise) * 2.0 * CLEAR_TREND, where=error > 0)


def _running_trends(weight: np.ndarray, mean: np.ndarray, sigma: np.ndarray) -> list[np.ndarray]:
    """Up to each level: Σ w (r − r̄) y for the ranks r, its standard error, and the line's rise."""
    rank = np.cumsum(weight > 0, 1).astype(float)
    mean = mean - np.take_along_axis(mean, (weight > 0).argmax(1)[:, None], 1)

    def centred(weights: np.ndarray) -> np.ndarray:
        terms = (np.cumsum(weights * rank**power, 1) for power in (2, 1, 0))
        return np.maximum(next(terms) - 2 * middle * next(terms) + middle**2 * next(terms), 0)

    middle = np.cumsum(weight * rank, 1) / np.maximum(np.cumsum(weight, 1), 1e-300)
    covariation = np.cumsum(weight * rank * mean, 1) - middle * np.cumsum(weight * mean, 1)
    covariation = np.where(rank > 1, covariation, 0)
    rise = covariation * (rank - 1) / np.maximum(centred(weight), 1e-300)
    return [covariation, np.sqrt(centred(weight * sigma**2)) * (rank > 1), rise]


class Turns(NamedTuple):
    """For each group, where the means most clearly turn back, and by how many standard errors."""

    level: np.ndarray
    clarity: np.ndarray
    is_peak: np.ndarray


def turns(places: Places, fitted: Fitted) -> Turns:
    # The noise that a monotone fit implies is too small wherever it pools larger means.
    sigma, rows = fitted.noise.sigma, places.rows
    usual = (rows * sigma**2).sum(1, keepdims=True) / np.maximum(rows.sum(1, keepdims=True), 1)
    sigma = np.sqrt(
        np.maximum(np.maximum(sigma**2, usual), places.squares / np.maximum(rows - 1, 1))
    )
    data = places.weight, places.mean, sigma
    up_to, down_to = _running_trends(*data), _running_trends(*(x[:, ::-1] for x in data))
    measured = places.weight > 0
    span = places.mean.max(1, where=measured, initial=-np.inf) - places.mean.min(
        1, where=measured, initial=np.inf
    )
    left, right = (
        np.divide(moved, error, out=np.zeros_like(error), where=error > 0)
        * (abs(rise) > LEAST_TURN * span[:, None])
        for moved, error, rise in (up_to, [x[:, ::-1] for x in down_to])
    )
    clarity = (
        np.minimum(abs(left), abs(right))
        * (left * right > 0)
        * measured
        * noise_is_shown(fitted)[:, None]
    )
    own, groups = clarity.argmax(1), np.arange(len(clarity))
    is_peak = left[groups, own] > 0
    extreme = np.where(measured, np.where(is_peak[:, None], 1, -1) * places.mean, -np.inf).argmax(1)
    return Turns(places.level[groups, extreme], clarity[groups, own], is_peak)


def is_bent(places: Places, fitted: Fitted) -> Bool[np.ndarray, " group"]:
    """Whether the means stray from the monotone fit by more than their noise allows."""
    miss = np.where(places.weight > 0, places.mean - fitted.estimate, 0) / fitted.noise.sigma
    freedom = np.maximum((places.weight > 0).sum(1) - 1, 1)
    ratio = (places.weight * miss**2).sum(1) / freedom
    if (ratio <= 1).all():
        return ratio > 1
    from scipy.special import fdtrc

    chance = fdtrc(freedom, np.clip(fitted.noise.freedom[:, 0], 1, 1e9), ratio)
    return noise_is_shown(fitted) & (chance < MISFIT_BELOW)


def require_diminishing(
    names: Mapping[str, str],
    groups: tuple[str, ...],
    places: Places,
    fitted: Fitted,
    decreasing: bool,
) -> list[str]:
    """Raise if a monotone fit is better than a concave one by far more than chance, and matters.

    The test allows the monotone fit one degree of freedom for each of its values. A short
    table's bends pass for noise, so a large gap that the test cannot confirm comes back as a note.
    """
    from scipy.special import fdtrc

    shaped, free = with_and_without_shape(as_belief(places, True), places.level, not decreasing)
    measured, precision = places.weight > 0, places.weight / fitted.noise.sigma**2
    misfits = (
        (precision * (places.mean - x) ** 2 + places.squares / fitted.noise.sigma**2).sum(
            1, where=measured
        )
        for x in (shaped, free)
    )
    gain = next(misfits) - (unavoidable := next(misfits))
    freedom = np.array(
        [max(len(set(own[seen])), 1) for own, seen in zip(free, measured, strict=True)]
    )
    chance = fdtrc(
        freedom, np.clip(fitted.noise.freedom[:, 0], 1, 1e9), np.maximum(gain, 0) / freedom
    )
    gap, span = np.where(measured, abs(shaped - free), 0).max(1), np.ptp(free, axis=1)
    is_clear = (
        noise_is_shown(fitted) & (gap > LEAST_BEND * span) & (chance < MISFIT_BELOW / len(groups))
    )
    concerned = (
        is_clear if is_clear.any() else (gap > LEAST_TURN * span) & (gain > 10 * unavoidable)
    )
    if not concerned.any():
        return []
    where = f" in {some(np.array(groups)[concerned])}" if "group" in names else ""
    first = concerned.argmax()
    lag = np.where(measured[first], (shaped - free)[first] * (-1 if decreasing else 1), -np.inf)
    bend = (
        f"{names['y']} {'falls' if decreasing else 'rises'} faster after {names['x']} "
        f"{plain(places.level[first, lag.argmax()])} than before it"
    )
    if is_clear.any():
        raise ValueError(
            f"the data{where} do not show diminishing returns: {bend}; "
            f"drop {option('diminishing', True)}"
        )
    return [
        f"The data{where} may not have diminishing returns: {bend}, though that could be noise. "
        f"Repeat some rows, or give {option('sigma')}, to tell."
    ]


class Doubt(NamedTuple):
    """A sentence without its first word, "the". A `certain` doubt would reverse a decision."""

    text: str
    groups: Bool[np.ndarray, " group"]
    certain: bool


def doubt_direction(
    names: Mapping[str, str],
    groups: tuple[str, ...],
    places: Places,
    fitted: Fitted,
    decreasing: bool,
    is_demand: bool = False,
) -> Doubt | None:
    """Whether y turns back, or else runs against the stated direction."""

    def where(concerned: np.ndarray) -> str:
        return f" in {some(np.array(groups)[concerned])}" if "group" in names else ""

    against, turn = trend(places, fitted) * (1 if decreasing else -1), turns(places, fitted)
    is_reversed = bool(
        against.sum() > CERTAIN_TREND * len(against) ** 0.5 and np.median(against) > 0
    )
    if (turned := turn.clarity > CLEAR_TREND).any():
        from scipy.special import stdtrit  # which is slow to load, and seldom needed

        freedom = np.clip(fitted.noise.freedom[:, 0], 2, 1e6)
        turned = turn.clarity > -stdtrit(freedom, FALSE_TURN / len(groups))
    if turned.any() or np.median(turn.clarity) > (CLEAR_TREND + 0.5 if is_reversed else np.inf):
        turned = turned if turned.any() else turn.clarity > CLEAR_TREND
        first = turned.argmax()
        course = "rises and then falls" if turn.is_peak[first] else "falls and then rises"
        text = (
            f"data are not monotone{where(turned)}: {names['y']} {course} as {names['x']} grows, "
            f"turning near {plain(turn.level[first])}, so neither direction fits"
        ) + (
            f" (if it is revenue, give the units sold as y, with {option('revenue', True)})"
            * bool(turn.is_peak[first])
        )
        return Doubt(text, turned, certain=True)
    if not (clear := against > (0 if is_reversed else CLEAR_TREND)).any():
        return None
    seen, stated, fix = (
        ("rises", "decreasing", "drop") if decreasing else ("falls", "increasing", "add")
    )
    remedy = f"{fix} {option('decreasing', True)} if that is right"
    text = (
        f"data run against the stated direction ({stated}){where(clear)}: {names['y']} {seen} as "
        f"{names['x']} grows; {'y must be the units sold' if is_demand else remedy}"
    )
    return Doubt(text, clear, is_reversed)
