"""Turn a table's places into what a curve method takes: what is known, and a belief."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.curves._belief import Belief, Scatter
from jaxdpr.curves._known import Known
from jaxdpr.curves._noise.outcomes import Binomial
from jaxdpr.data._learning.deciding import History
from jaxdpr.data._learning.places import Places, size_class
from jaxdpr.data._learning.rows import Measurements
from jaxdpr.data._learning.tally import for_each_group
from jaxdpr.data._wording import option

MOST_REPLAYED = 4**8


def as_belief(places: Places, grouped: bool) -> Belief:
    scatter = Scatter._make([places.squares, places.lowest, places.highest, places.whole])
    belief = Belief(places.rows, places.mean, np.zeros_like(places.mean), scatter, places.weight)  # type: ignore[arg-type]
    return belief if grouped else jax.tree.map(lambda x: x[0], belief)


def as_known(places: Places, grouped: bool, increasing: bool, sigma: Any, **more: Any) -> Known:
    """A table without groups is one curve, as a `NoisyCurve` is."""
    (groups, levels), allowed = places.level.shape, places.allowed if grouped else places.allowed[0]
    alike = (places.level == places.level[:1]).all()
    return Known(
        levels,
        increasing,
        None,
        regions=groups if grouped else None,
        positions=places.level[0] if alike else places.level,
        measurable=allowed,
        stated_sigma=np.broadcast_to(sigma[:, None], places.level.shape).reshape(allowed.shape),
        **more,
    )


def in_order(measured: Measurements, places: Places) -> History:
    """The rows as they stand, for a method whose state depends on their order."""
    if (measured.weight != 1).any():
        raise ValueError("this method takes one measurement at a time, so rows cannot have weights")
    if (count := len(measured.y)) > MOST_REPLAYED:
        raise ValueError(
            f"this method takes one row at a time, up to {MOST_REPLAYED:,}; there are {count:,}"
        )
    rows = places.located[measured.tally.place].astype(np.int32), measured.y
    return History(*(np.pad(column, (0, size_class(max(count, 256)) - count)) for column in rows))


def unless_estimated(sigma: Any) -> Any:
    """Estimating is the default here, so the word that asks a study for it means the same."""
    return None if isinstance(sigma, str) and sigma == "estimate" else sigma


def outcome_of(names: Mapping[str, str], sigma: Any) -> Binomial | None:
    """With trials, a row is the share that succeeded, which is the mean of as many outcomes."""
    if "trials" in names and sigma is not None:
        raise ValueError(f"{option('trials')} sets the noise, so give no {option('sigma')}")
    return Binomial() if "trials" in names else None


def given_sigmas(given: Any, groups: tuple[str, ...]) -> np.ndarray:
    """The σ of each group, with NaN where it is to be estimated."""
    sigmas = for_each_group("sigma", given, groups)
    for sigma in sigmas:
        if sigma is not None:
            checks.positive(option("sigma"), sigma)
    return np.array(sigmas, float)


def given_ranges(given: Any, groups: tuple[str, ...]) -> np.ndarray:
    """The (low, high) of each group, with NaN where there is none."""
    ranges = for_each_group("y_range", given, groups)
    for own in ranges:
        if own is not None:
            checks.finite(option("y_range"), own, ndim=1)
            if len(own) != 2 or own[0] >= own[1]:
                raise ValueError(
                    f"{option('y_range')} must be a low and a higher number, got {list(own)}"
                )
    return np.array([(np.nan, np.nan) if own is None else own for own in ranges], float)
