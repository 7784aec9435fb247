"""Time fleet studies through `run`. A unit is one step of one path."""

from functools import partial

import compiled
import numpy as np
from harness import Case, Study, main

import jaxdpr as jd

SIGMA = 20.0
BASELINE_NODES = 64
PRIOR = jd.curves.SortedUniform(0.0, 200.0, size=32)
PUBLISHED = jd.curves.DPRR(
    PRIOR, regenerate_every=5, policy=jd.curves.KnowledgeGradient(published=True)
)
RECOMMENDED = jd.curves.recommended()


def study(
    method: jd.Method = PUBLISHED,
    paths: int = 256,
    steps: int = 200,
    scales: tuple[float, ...] = (1.5, 2.5, 4.0, 6.0, 9.0),
    levels: int = 12,
) -> Case:
    """The baseline always runs the published rule, so only its time compares with another's."""
    truth = 20 + 170 * np.exp(-np.arange(levels) / np.array(scales)[:, None])
    budget = truth.size // 2
    problem = jd.curves.Fleet(truth, SIGMA, budget)
    ours = Study(problem, method, steps, paths, "opportunity_cost")
    rival = compiled.study(compiled.fleet, paths, truth, SIGMA, budget, steps, BASELINE_NODES)
    return Case(paths * steps, ours, {"baseline": rival})


LARGE = {"paths": 64, "steps": 20, "scales": tuple(np.linspace(6, 36, 20)), "levels": 50}
CASES = {
    "W3": study,
    "W3-recommended": partial(study, method=RECOMMENDED),
    "3x16": partial(study, paths=384, steps=100, scales=(2.0, 5.0, 9.0), levels=16),
    "20x50": partial(study, **LARGE),
    "20x50-recommended": partial(study, method=RECOMMENDED, **LARGE),
}

if __name__ == "__main__":
    main(CASES, rounds=1)
