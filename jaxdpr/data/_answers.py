"""The types that the commands return, and the sentences that more than one of them prints."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from jaxdpr.data._learning.deciding import Fitted
from jaxdpr.data._learning.doubts import noise_is_shown
from jaxdpr.data._learning.places import Places
from jaxdpr.data._wording import option, rounded, some

UNEVEN = 1.5  # noise whose σ varies by this factor is described by its range


class TooLittleData(ValueError):
    """More measurements would mend this."""


def too_little() -> str:
    return (
        f"too little data to estimate the noise: give {option('sigma')}, the standard deviation of "
        "one measurement, or add at least two repeats that differ"
    )


@dataclass(frozen=True)
class Answer:
    """An answer in the user's own names and units.

    Attributes:
        names: The columns that it came from, by role.
        assumed: The assumptions behind it, as sentences.
        notes: What was left out, and any reason to doubt it.
    """

    names: Mapping[str, str]
    assumed: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def response(self) -> str:
        """What the curve is of: y or, with trials, their share."""
        return self.names["y"] + (f"/{self.names['trials']}" if "trials" in self.names else "")


class Estimate(NamedTuple):
    """An `estimate`, and an interval from `low` to `high`. An end that is unknown is infinite."""

    estimate: Any
    low: Any
    high: Any


@dataclass(frozen=True)
class Curve:
    """One group's fitted curve.

    At each of `levels` it has the `fit`, an interval from `low` to `high`, and the `count` and
    `mean` of the measurements. `noise` is the standard deviation of one measurement at each level,
    and `sigma` its root mean square over the measurements.
    """

    sigma: float
    levels: Float[np.ndarray, " level"]
    fit: Float[np.ndarray, " level"]
    low: Float[np.ndarray, " level"]
    high: Float[np.ndarray, " level"]
    count: Int[np.ndarray, " level"]
    mean: Float[np.ndarray, " level"]
    noise: Float[np.ndarray, " level"]

    @property
    def resolution(self) -> float:
        """The smallest difference in y worth printing, which sets the number of decimals."""
        widths, span = self.high - self.low, np.ptp(self.fit)
        narrowest = max(widths.min(initial=np.inf, where=widths > 0), span / 1000)
        return min((x for x in (span, narrowest) if 0 < x < np.inf), default=abs(self.fit[0]))

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if name != "sigma"}

    def only(self, chosen: Any) -> Self:
        return dataclasses.replace(self, **{k: v[chosen] for k, v in self._columns().items()})

    def including(self, level: float) -> Self:
        """The curve with one more level, which is read off those on either side of it."""
        if level in self.levels:
            return self
        new = {name: np.interp(level, self.levels, own) for name, own in self._columns().items()}
        new |= {"levels": level, "count": 0, "mean": np.nan}
        index = np.searchsorted(self.levels, level)
        columns: Any = {k: np.insert(own, index, new[k]) for k, own in self._columns().items()}
        return dataclasses.replace(self, **columns)


def by_group(values: Sequence[str], groups: Sequence[str] | np.ndarray) -> str:
    if len(set(values)) == 1:
        return values[0]
    return some([f"{value} for {name}" for value, name in zip(values, groups, strict=True)])


def require_weight(names: Mapping[str, str], groups: Sequence[str], places: Places) -> None:
    if not (has_weight := places.rows.any(1)).all():
        where = f" of {groups[int(has_weight.argmin())]!r}" if "group" in names else ""
        raise ValueError(
            f"every {'number of trials' if 'trials' in names else 'weight'}{where} is zero"
        )


def as_curves(groups: Sequence[str], places: Places, fitted: Fitted) -> dict[str, Curve]:
    mean = np.where(places.weight > 0, places.mean, np.nan)
    noise = np.where(noise_is_shown(fitted)[:, None], fitted.noise.sigma, np.nan)
    share = np.where(places.rows.any(1, keepdims=True), places.rows, places.present)
    sigmas = np.sqrt(np.average(noise**2, 1, share)).tolist()
    columns = places.level, fitted.estimate, fitted.low, fitted.high, places.rows, mean, noise
    return {
        name: Curve(sigmas[group], *(column[group, :length] for column in columns))
        for group, (name, length) in enumerate(zip(groups, places.present.sum(1), strict=True))
    }


def describe_noise(curves: Mapping[str, Curve], fitted: Fitted, given: np.ndarray) -> list[str]:
    """A sentence for the groups whose noise was given, and one for those where it was learnt."""
    noise, sentences = fitted.noise, []
    is_given = ~np.isnan(given)
    for chosen in is_given, ~is_given & noise_is_shown(fitted):
        if not chosen.any():
            continue
        names, first = np.array(list(curves))[chosen], chosen.argmax()
        sigmas = [curves[name].sigma for name in names]
        least, most = (
            ends([ends(curves[name].noise) for name in names]) for ends in (np.min, np.max)
        )
        is_exact = noise.freedom[first, 0] == np.inf
        source = "set by the kind of outcome" if is_exact else "estimated from the data"
        if is_exact and noise.power[first, 0] == 0:
            size, source = by_group([rounded(sigma) for sigma in sigmas], names), "given"
        elif most < UNEVEN * least:
            size = rounded(sum(sigmas) / len(sigmas))
        else:
            size = f"{rounded(least)} to {rounded(most)}"
            source += _growth(noise.power[first, 0], noise.closing[first, 0])
        whose = f" for {some(names)}" if not chosen.all() and " for " not in size else ""
        sentences.append(
            f"Noise ({option('sigma')}): a standard deviation of {size}{whose}, {source}."
        )
    return sentences


def _growth(power: float, closing: float) -> str:
    if closing > 0.5:
        return "; it is least near 0 and 1, as for a probability"
    return "; it grows with y" if power > 0.5 else ""
