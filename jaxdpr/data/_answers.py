"""The types that the commands return, and the sentences that more than one of them prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxdpr.data._learning.noise import Noise
from jaxdpr.data._wording import rounded, some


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


@dataclass(frozen=True)
class Curve:
    """One group's fitted curve.

    At each of `levels` it has the `fit`, an interval from `low` to `high`, and the `count` and
    `mean` of the measurements. `sigma` is the standard deviation of one measurement.
    """

    sigma: float
    levels: Float[np.ndarray, " level"]
    fit: Float[np.ndarray, " level"]
    low: Float[np.ndarray, " level"]
    high: Float[np.ndarray, " level"]
    count: Int[np.ndarray, " level"]
    mean: Float[np.ndarray, " level"]

    @property
    def resolution(self) -> float:
        """The smallest difference in y worth printing, which sets the number of decimals."""
        widths, span = self.high - self.low, np.ptp(self.fit)
        narrowest = max(widths.min(initial=np.inf, where=widths > 0), span / 1000)
        return min((x for x in (span, narrowest) if 0 < x < np.inf), default=abs(self.fit[0]))


def by_group(values: Sequence[str], groups: Sequence[str] | np.ndarray) -> str:
    if len(set(values)) == 1:
        return values[0]
    return some([f"{value} for {name}" for value, name in zip(values, groups, strict=True)])


def describe_noise(noise: Noise, groups: Sequence[str]) -> list[str]:
    sentences, known = [], ~np.isnan(noise.sigma)
    for source in np.unique(noise.source[known]):
        own = known & (noise.source == source)
        names = np.array(groups)[own]
        sigmas = by_group([rounded(sigma) for sigma in noise.sigma[own]], names)
        whose = f" for {some(names)}" if not own.all() and " for " not in sigmas else ""
        sentences.append(f"Noise (--sigma): a standard deviation of {sigmas}{whose}, {source}.")
    return sentences


def against_direction(names: Mapping[str, str], groups: np.ndarray, decreasing: bool) -> str:
    where = f" in {some(groups)}" if "group" in names else ""
    seen, stated, fix = (
        ("rises", "decreasing", "drop") if decreasing else ("falls", "increasing", "add")
    )
    return (
        f"data run against the stated direction ({stated}){where}: {names['y']} {seen} as "
        f"{names['x']} grows; {fix} --decreasing if that is right"
    )
