"""Time stepsize rules, in a study and through `smooth`, beside plain Numba loops."""

import math
from functools import partial

import compiled
import mixture_loop
import numba
import numpy as np
from harness import Case, Study, main

import jaxdpr as jd


@numba.njit(fastmath=True, error_model="numpy")
def bakf_step(state: tuple, y: float) -> tuple[tuple, float]:
    n, level, bias, square, variance = state
    n += 1
    level, nu = y if n == 1 else level, 1 / n
    error = y - level
    bias += nu * (error - bias)
    square += nu * (error * error - square)
    rho = bias * bias / square if square > 0 else 0.0
    a = 1.0 if n == 1 else (variance + rho) / (1 + variance)
    return (n, level + a * error, bias, square, a * a + (1 - a) ** 2 * variance), a


@numba.njit(parallel=True, error_model="numpy")
def smooth_rows(series: np.ndarray, estimates: np.ndarray, stepsizes: np.ndarray) -> np.ndarray:
    for row in numba.prange(len(series)):
        state = (0.0, 0.0, 0.0, 0.0, 0.0)
        for k, y in enumerate(series[row]):
            a = 0.0
            if not math.isnan(y):
                state, a = bakf_step(state, y)
            estimates[row, k], stepsizes[row, k] = state[1], a
    return estimates


def study(paths: int = 16_384, steps: int = 10_000) -> Case:
    problem = jd.stepsizes.NoisySignal(jd.stepsizes.Concave(10, 50), sigma=1.0)
    signal = 10 * (1 - np.exp(-np.arange(1, steps + 1) / 50))
    ours = Study(problem, jd.stepsizes.BAKF(), steps, paths, "squared_error")
    rival = compiled.study(compiled.plug_in_bakf, paths, signal, 1.0)
    return Case(paths * steps, ours, {"baseline": rival})


def smoothing(shape: tuple[int, ...]) -> Case:
    series = 10 + np.random.default_rng(0).standard_normal(shape)
    rows = np.atleast_2d(series)
    return Case(
        series.size,
        lambda: jd.stepsizes.smooth(jd.stepsizes.BAKF(), series).estimate[..., -1],
        # NumPy asks for huge pages, so that page faults are not timed as Numba's own would be.
        {"numba": lambda: smooth_rows(rows, *np.empty((2, *rows.shape)))[:, -1]},
    )


def recommended(shape: tuple[int, int], with_statsmodels: bool = False) -> Case:
    """Random walks with noise. statsmodels fits its constant to each series."""
    moves, noise = np.random.default_rng(0).standard_normal((2, *shape))
    series = 0.2 * moves.cumsum(1) + noise

    def fitted() -> list[float]:
        from statsmodels.tsa.holtwinters import SimpleExpSmoothing

        return [
            SimpleExpSmoothing(y, initialization_method="estimated").fit().level[-1] for y in series
        ]

    rivals = {"numba": lambda: mixture_loop.smooth_rows(series, *np.empty((2, *shape)))[:, -1]}
    return Case(
        series.size,
        lambda: jd.stepsizes.smooth(jd.stepsizes.recommended(), series).estimate[:, -1],
        rivals | ({"statsmodels": fitted} if with_statsmodels else {}),
    )


CASES = {
    "W4": study,
    "W4-wide": partial(study, paths=100_000, steps=1_000),
    "W4-long": partial(study, paths=2_048, steps=50_000),
    "smooth": partial(smoothing, shape=(1_000_000,)),
    "smooth-10": partial(smoothing, shape=(10, 100_000)),
    "smooth-1000": partial(smoothing, shape=(1_000, 1_000)),
    "smooth-50000": partial(smoothing, shape=(50_000, 40)),
    "recommended": partial(recommended, (1, 100_000)),
    "recommended-1000": partial(recommended, (1_000, 1_000)),
    "recommended-10000": partial(recommended, (10_000, 200)),
    # Apart, since its BLAS threads go on spinning, and slow the next caller.
    "statsmodels": partial(recommended, (1_000, 1_000), with_statsmodels=True),
}

if __name__ == "__main__":
    main(CASES, rounds=3)
