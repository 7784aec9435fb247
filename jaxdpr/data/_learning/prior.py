"""The range that each curve is expected to span, which is all that the prior needs."""

import numpy as np
from jaxtyping import Float

from jaxdpr.data._learning.places import Places
from jaxdpr.data._wording import plain, rounded

LEAST_COVERED = 1 / 3  # so a range is extrapolated to at most three times the one measured
LEAST_SPAN = 4.0  # standard errors of a mean
MARGIN = 1 / 8  # the prior's mean crosses the middle four fifths of the range


def check_range(places: Places, sigma: np.ndarray, ranges: np.ndarray) -> None:
    """Refuse a range that misses the data by more than its own width: it would bias the curve."""
    low, high = ranges.T[..., None]
    outside = np.maximum(low - places.mean, places.mean - high) - (high - low)
    for place in np.argwhere(outside * np.sqrt(places.weight) > LEAST_SPAN * sigma[:, None])[:1]:
        ends, mean = ranges[place[0]], places.mean[tuple(place)]
        raise ValueError(
            f"--y-range {plain(ends[0])} {plain(ends[1])} is far from the data, in which y is "
            f"{rounded(mean)}; widen it, or leave it out"
        )


def expected_range(
    places: Places, sigma: Float[np.ndarray, " group"], decreasing: bool
) -> Float[np.ndarray, "group 2"]:
    """The range of a group's means, extended in proportion over the levels beyond its data.

    A group with one measured level borrows the width of the range of all groups' means. A group
    with none borrows that range itself.
    """
    measured = places.weight > 0
    if measured.sum(1).max() < 2 and (places.present & ~measured).any():
        raise ValueError(
            "too little data to tell how far y moves: give --y-range LOW HIGH, or measure a curve "
            "at two levels"
        )
    extent = np.ptp(places.level, axis=1, keepdims=True)
    position = (places.level - places.level[:, :1]) / np.where(extent > 0, extent, 1)
    position = 1 - position if decreasing else position

    def ends(values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        least = values.min(1, where=measured, initial=np.inf)
        most = values.max(1, where=measured, initial=-np.inf)
        return np.where(measured.any(1), [least, most], otherwise[:, None])

    overall = np.array([places.mean[measured].min(), places.mean[measured].max()])
    (low, high), (start, stop) = ends(places.mean, overall), ends(position, np.array([0.0, 1.0]))
    span = np.where(
        stop > start, (high - low) / np.maximum(stop - start, LEAST_COVERED), np.ptp(overall)
    )
    span = np.maximum(span, LEAST_SPAN * sigma / np.sqrt(np.median(places.weight[measured])))
    return np.stack([low - span * (start + MARGIN), high + span * (1 - stop + MARGIN)], 1)
