"""Time the adaptive designs and recursive least squares beside plain Numba loops."""

import math
from functools import partial

import compiled
import numba
import numpy as np
from harness import Case, Study, main, on_every_core

import jaxdpr as jd

SLOPE, ROOT, SIGMA, LOW, HIGH = 12.3, 20.21, 1000.0, 6.15, 24.6
PROBLEM = jd.design.LinearResponse(SLOPE, ROOT, SIGMA)
KNOWN = jd.design.LaiRobbins(SLOPE, start=0.0)
ITERATED = jd.design.IteratedLeastSquares((LOW, HIGH), start=(0.0, 100.0))


@numba.njit(nogil=True, fastmath=True)
def iterated_costs(rng: np.random.Generator, paths: int, steps: int) -> np.ndarray:
    costs = np.zeros(paths)
    for path in range(paths):
        x = mean_x = mean_y = sxx = sxy = total = 0.0
        for n in range(1, steps + 1):
            y = SLOPE * (x - ROOT) + SIGMA * rng.standard_normal()
            total += (x - ROOT) ** 2
            dx = x - mean_x
            mean_x += dx / n
            mean_y += (y - mean_y) / n
            sxx += dx * (x - mean_x)
            sxy += dx * (y - mean_y)
            x = 100.0 if n == 1 else mean_x - mean_y / min(max(sxy / sxx, LOW), HIGH)
        costs[path] = total
    return costs


@numba.njit(error_model="numpy")
def givens_fits(regressors: np.ndarray, responses: np.ndarray, fits: np.ndarray) -> np.ndarray:
    rows, size = regressors.shape
    factor, row = np.zeros((size, size + 1)), np.empty(size + 1)
    for n in range(rows):
        for i in range(size):
            row[i] = regressors[n, i]
        row[size] = responses[n]
        for i in range(size):
            length = math.sqrt(factor[i, i] ** 2 + row[i] ** 2)
            if length > 0:
                cos, sin = factor[i, i] / length, row[i] / length
                for k in range(i, size + 1):
                    old = factor[i, k]
                    factor[i, k], row[k] = cos * old + sin * row[k], cos * row[k] - sin * old
        for i in range(size - 1, -1, -1):
            rest = factor[i, size]
            for k in range(i + 1, size):
                rest -= factor[i, k] * fits[n, k]
            fits[n, i] = rest / factor[i, i]
    return fits


def study(paths: int = 16_384, steps: int = 10_000, iterated: bool = False) -> Case:
    ours = Study(PROBLEM, ITERATED if iterated else KNOWN, steps, paths, "cost")
    if iterated:
        rivals = {"numba": partial(on_every_core, iterated_costs, paths, steps)}
    else:
        rivals = {
            "baseline": compiled.study(compiled.lai_robbins, paths, SLOPE, ROOT, SIGMA, steps)
        }
    return Case(paths * steps, ours, rivals)


def whole_series(rows: int, size: int) -> Case:
    regressors = np.random.default_rng(0).standard_normal((rows, size))
    responses = regressors.sum(axis=1) + np.random.default_rng(1).standard_normal(rows)
    return Case(
        rows,
        lambda: jd.design.recursive_least_squares(regressors, responses)[-1],
        {"numba": lambda: givens_fits(regressors, responses, np.empty((rows, size)))[-1]},
    )


CASES = {
    "W5": study,
    "W5-wide": partial(study, paths=65_536, steps=1_000),
    "W5-long": partial(study, paths=1_024, steps=50_000),
    "iterated": partial(study, paths=4_096, iterated=True),
    "series-2": partial(whole_series, rows=500_000, size=2),
    "series-5": partial(whole_series, rows=200_000, size=5),
    "series-20": partial(whole_series, rows=30_000, size=20),
}

if __name__ == "__main__":
    main(CASES)
