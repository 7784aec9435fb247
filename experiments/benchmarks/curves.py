"""Time DP-R&R studies through `run`. A unit is one step of one path."""

from functools import partial

import compiled
import numpy as np
from harness import Case, Study, main

import jaxdpr as jd

TEN_LEVELS = np.array([45.0, 40, 35, 30, 25, 20, 15, 10, 5, 1])
SIGMA = 40.0


def study(
    paths: int = 2_048,
    steps: int = 2_000,
    levels: int = 10,
    candidates: int = 10,
    pool_capacity: int | None = None,
    sigma: str | None = None,
) -> Case:
    truth = TEN_LEVELS if levels == 10 else np.linspace(45, 1, levels)
    problem = jd.curves.NoisyCurve(truth, SIGMA)
    prior = jd.curves.SortedUniform(0.0, 60.0, size=32 * candidates // 10)
    method = jd.curves.DPRR(
        prior, candidates, 2 * candidates, pool_capacity=pool_capacity, sigma=sigma
    )
    rivals = {}
    if candidates == 10 and paths >= 64:  # its loops allow nothing else
        rivals["baseline"] = compiled.study(compiled.dprr, paths, truth, SIGMA, steps)
    return Case(paths * steps, Study(problem, method, steps, paths, "mse"), rivals)


CASES = {
    "W2": study,
    "W2long": partial(study, paths=256, steps=20_000),
    "W2long-bounded": partial(study, paths=256, steps=20_000, pool_capacity=48),
    "3-levels": partial(study, paths=1_024, levels=3),
    "25-levels": partial(study, paths=1_024, levels=25),
    "200-levels": partial(study, paths=256, levels=200),
    "100-candidates": partial(study, paths=256, candidates=100),
    "5000-steps": partial(study, paths=640, steps=5_000),
    "estimated-sigma": partial(study, paths=256, sigma="estimate"),
    "8-paths": partial(study, paths=8),
    "200000-paths": partial(study, paths=200_000, steps=50),
}

if __name__ == "__main__":
    main(CASES)
