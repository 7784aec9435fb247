"""Time fits on grids, beside Dykstra's algorithm in Numba, and other shapes. A unit is a point."""

from functools import partial

import numpy as np
from compiled import pav
from harness import Case, main
from numba import njit, prange

import jaxdpr as jd

TOLERANCE = 1e-6  # on the largest change in a sweep


@njit(cache=True, fastmath=True)
def project_rows(fit: np.ndarray, w: np.ndarray, owed: np.ndarray, room: np.ndarray) -> float:
    """Fit each row, after adding back what the last such fit took off. Returns the most moved."""
    size, moved = fit.shape[1], 0.0
    values, weights, out, mean, mass = room
    last = np.empty(size, np.int64)
    for row in range(len(fit)):
        for i in range(size):
            values[i], weights[i] = fit[row, i] + owed[row, i], w[row, i]
        pav(values[:size], weights[:size], out[:size], mean, mass, last)
        for i in range(size):
            moved = max(moved, abs(out[i] - fit[row, i]))
            fit[row, i], owed[row, i] = out[i], values[i] - out[i]
    return moved


@njit(cache=True, parallel=True)
def dykstra(y: np.ndarray, w: np.ndarray) -> np.ndarray:
    fits = y.copy()
    for index in prange(len(y)):
        fit, room, moved = fits[index], np.empty((5, max(y.shape[1:]))), np.inf
        by_rows, by_columns = np.zeros_like(fit), np.zeros_like(fit.T)
        while moved > TOLERANCE:
            moved = project_rows(fit, w[index], by_rows, room)
            moved = max(moved, project_rows(fit.T, w[index].T, by_columns, room))
    return fits


def noisy_slopes(count: int, *sizes: int) -> tuple[np.ndarray, np.ndarray]:
    rng, ramps = np.random.default_rng(0), np.ix_(*(np.linspace(0, 1.5, n) for n in sizes))
    shape = count, *sizes
    return sum(ramps) + rng.standard_normal(shape), rng.integers(1, 20, shape).astype(float)


def grids(count: int, *sizes: int) -> Case:
    y, w = noisy_slopes(count, *sizes)
    ours = partial(jd.isotonic_regression, y, w, axes=tuple(range(1, y.ndim)))
    has_rival = len(sizes) == 2 and count > 1
    return Case(y.size, ours, {"dykstra": partial(dykstra, y, w)} if has_rival else {})


def random_order(points: int) -> Case:
    rng = np.random.default_rng(0)
    edges = np.sort(rng.integers(points, size=(3 * points, 2)))
    y, w = noisy_slopes(1, points)
    return Case(points, partial(jd.isotonic_regression, y, w, order=edges), {})


def concave(count: int, points: int) -> Case:
    y, w = noisy_slopes(count, points)
    bent = y + 3 * np.linspace(0, 1, points) ** 0.5
    return Case(y.size, partial(jd.concave_regression, bent, w), {})


CASES = {
    "5x5": partial(grids, 10_000, 5, 5),
    "10x10": partial(grids, 1_000, 10, 10),
    "30x30": partial(grids, 100, 30, 30),
    "4x40": partial(grids, 500, 4, 40),
    "300x300": partial(grids, 1, 300, 300),
    "5x5x5": partial(grids, 200, 5, 5, 5),
    "20x20x20": partial(grids, 1, 20, 20, 20),
    "order-of-10000": partial(random_order, 10_000),
    "concave-rows-of-12": partial(concave, 10_000, 12),
    "concave-10000": partial(concave, 1, 10_000),
}

if __name__ == "__main__":
    main(CASES)
