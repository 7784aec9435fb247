"""The recommended stepsize rule as a plain Numba loop, for series with no gaps."""

import math

import numba
import numpy as np

from jaxdpr.stepsizes._rules.mixture import (
    CALM,
    FADING,
    FREEDOM,
    KINDS,
    LATELY,
    MEMORY,
    POWER,
    REPEAT,
    SURPRISE,
    SWITCHING,
)

GAIN, PRIOR, ENTRY, FADES, SLOPE, BEND = np.array(KINDS, float).T.copy()
COUNT = len(KINDS)


@numba.njit(fastmath=True, error_model="numpy")
def smooth_one(series: np.ndarray, estimates: np.ndarray, stepsizes: np.ndarray) -> None:
    weight, level, variance = PRIOR.copy(), np.full(COUNT, series[0]), 1 - GAIN
    slope, covariance, doubt = np.zeros(COUNT), np.zeros(COUNT), SLOPE**2
    noise, precision, miss = np.empty(COUNT), np.empty(COUNT), np.empty(COUNT)
    fades = np.ones(4)
    estimate, scale, recent, size, gain = series[0], 0.0, 0.0, 0.0, 1.0
    estimates[0], stepsizes[0] = estimate, 1.0
    for k in range(1, len(series)):
        y, share, fade = series[k], 1 / min(k, MEMORY), 1 / math.sqrt(math.sqrt(k + 1))
        fades[1], fades[2], fades[3] = fade, fade * fade, fade * fade * fade
        chance, per_scale = SWITCHING * gain * math.sqrt(gain), 1 / (scale + 1e-300)
        mean = spread = total = 0.0
        for j in range(COUNT):
            mean += weight[j] * level[j]
        for j in range(COUNT):
            spread += weight[j] * (variance[j] + (level[j] - mean) ** 2 * per_scale * (k > 1))
        least = math.inf
        for j in range(COUNT):
            weight[j] = (1 - chance) * weight[j] + chance * ENTRY[j]
            new, own = chance * ENTRY[j] / weight[j], GAIN[j] * fades[int(FADES[j])]
            kept, apart, mixing = 1 - new, level[j] - mean, new * per_scale * (k > 1)
            variance[j] = kept * (variance[j] + mixing * apart**2) + new * spread + own**2
            level[j] -= new * apart
            if SLOPE[j]:
                covariance[j] = kept * (covariance[j] + mixing * apart * slope[j])
                doubt[j] = kept * (doubt[j] + mixing * slope[j] ** 2) + new * SLOPE[j] ** 2
                doubt[j] += BEND[j] ** 2
                slope[j] *= kept
                level[j] += slope[j]
                variance[j] += 2 * covariance[j] + doubt[j]
                covariance[j] += doubt[j]
            noise[j] = 1 - own
            precision[j] = 1 / (variance[j] + noise[j])
            miss[j] = (y - level[j]) ** 2 * precision[j]
            least = min(least, miss[j])
        width = FREEDOM * (scale + share * least) + 1e-300
        for j in range(COUNT):
            weight[j] *= math.sqrt(precision[j]) * (width / (width + miss[j])) ** POWER
            total += weight[j]
        mean = gain = missed = 0.0
        for j in range(COUNT):
            weight[j] /= total
            own, error = variance[j] * precision[j], y - level[j]
            if SLOPE[j]:
                pull = covariance[j] * precision[j]
                slope[j] += pull * error
                doubt[j] -= pull * covariance[j]
                covariance[j] = pull * noise[j]
            level[j] += own * error
            variance[j] = own * noise[j]
            mean += weight[j] * level[j]
            gain += weight[j] * own
            missed += weight[j] * miss[j]
        cap = max(SURPRISE * scale, REPEAT * size**2) if scale > 0 else missed
        missed = min(missed, cap)
        recent += max(share, LATELY) * (missed - recent)
        scale = min(scale + share * (missed - scale), CALM * recent)
        error = y - estimate
        size = max(abs(error), FADING * size)
        stepsize = min(max((mean - estimate) / error, 0.0), 1.0) if error else gain
        estimate += stepsize * error
        estimates[k], stepsizes[k] = estimate, stepsize


@numba.njit(parallel=True)
def smooth_rows(series: np.ndarray, estimates: np.ndarray, stepsizes: np.ndarray) -> np.ndarray:
    for row in numba.prange(len(series)):
        smooth_one(series[row], estimates[row], stepsizes[row])
    return estimates
