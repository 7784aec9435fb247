"""Round values of x between the measured ones, at which a curve is judged and offered."""

import math

import numpy as np

from jaxdpr.curves._decisions.spending import round_step

# Round numbers that divide a decade into about equal ratios, from the finest to the coarsest.
DECADES = (
    "1 1.1 1.25 1.4 1.6 1.8 2 2.25 2.5 2.8 3.2 3.6 4 4.5 5 5.6 6.3 7 8 9",
    "1 1.2 1.5 2 2.5 3 4 5 6 8",
    "1 1.5 2 3 5 7",
    "1 2 5",
    "1",
)
GEOMETRIC = 0.3  # levels whose middle one lies below this share of their span


def is_geometric(levels: np.ndarray) -> bool:
    """Whether these sorted levels grow by factors, as doses do, perhaps after a zero."""
    if len(levels) < 4 or levels[0] < 0 or levels[-1] < 8 * levels[levels > 0][0]:
        return False
    return bool(np.median(levels) - levels[0] < GEOMETRIC * np.ptp(levels))


def ladder(
    measured: np.ndarray, count: int, whole: bool, top: float = np.inf, below: float = 1.0
) -> np.ndarray:
    """Up to about `count` round levels within the measured ones, with few of them above `top`.

    They are evenly spaced, and closer together toward a measured level near zero. After a measured
    zero, they begin at the next level divided by `below`.
    """
    low, high = measured[0], measured[-1]
    if high - low <= 1e-9 * abs(high):
        return measured[:0]
    top = top if low + 1e-9 * abs(high) < top < high else high
    if whole and top - low <= count:
        rungs = [np.arange(low, top + 1)]
    else:
        step = round_step((top - low) / (count * (0.4 if is_geometric(measured) else 0.75)))
        rungs = [_multiples(low, top, step)]
        if low >= 0:
            rungs.append(
                _by_factors(
                    measured[1] / below if low == 0 else low, 4 * step, count - len(rungs[0])
                )
            )
    if top < high:
        rungs.append(_multiples(top, high, round_step((high - low) / (count / 4))))
    levels = np.unique(np.concatenate(rungs).round() if whole else np.concatenate(rungs))
    return levels[(low <= levels) & (levels <= high)]


def _multiples(low: float, high: float, step: float) -> np.ndarray:
    counts = np.arange(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)
    return np.array([float(f"{count * step:.14g}") for count in counts])


def _by_factors(low: float, high: float, count: int) -> np.ndarray:
    if low >= high:
        return np.empty(0)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    for decade in DECADES:
        levels = np.array([float(f"{x}e{power}") for power in powers for x in decade.split()])
        if len(levels := levels[(low <= levels) & (levels < high)]) <= count:
            break
    return levels[:: math.ceil(len(levels) / max(count, 1)) or 1]
