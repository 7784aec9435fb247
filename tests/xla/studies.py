"""Small studies of each family, and what it means for two devices to agree on them."""

import functools

import numpy as np

import jaxdpr as jd
from jaxdpr import curves, design, stepsizes

CURVE = curves.NoisyCurve([45.0, 40, 35, 30, 25, 20, 15, 10, 5, 1], 40.0)
FLEET = curves.Fleet(20 + 170 * np.exp(-np.arange(6) / np.c_[[1.5, 2.5, 6]]), 20.0, 9)
LOW, HIGH = curves.SortedUniform(0.0, 60.0, size=32), curves.SortedUniform(0.0, 200.0, size=32)
KGDP = curves.DPRR(HIGH, regenerate_every=5, policy=curves.KnowledgeGradient(published=True))


def study(problem, method, steps):
    return functools.partial(jd.run, problem, method, steps=steps, progress=False)


SMOOTH = {
    "bakf": study(stepsizes.NoisySignal(stepsizes.Concave(10, 50), 1.0), stepsizes.BAKF(), 150),
    "lai-robbins": study(design.LinearResponse(2.0, 5.0, 1.0), design.LaiRobbins(2.0, 0.0), 150),
    "isotonic": study(CURVE, curves.Isotonic(), 100),
    "dp": study(CURVE, curves.DP(LOW), 100),
}
CHOOSING = {
    "dprr": study(CURVE, curves.DPRR(LOW), 600),
    "kgdp": study(FLEET, KGDP, 60),
    "recommended": study(FLEET, curves.recommended(), 40),
}


def assert_same_paths(found, expected, tolerance=1e-3):
    for name, values in expected.items():
        size = np.abs(values.values[np.isfinite(values.values)]).max(initial=0)
        np.testing.assert_allclose(found[name], values, atol=tolerance * size, err_msg=name)


def assert_same_mean(found, expected):
    """Rounding can tip a choice. Both see the same noise, so the differences are paired."""
    for name, values in expected.isel(step=-1).items():
        differences = found[name].values[:, -1] - values.values
        error = differences.std(0) / np.sqrt(len(differences))
        assert (abs(differences.mean(0)) <= 4 * error + 1e-4 * abs(values.values).mean()).all(), (
            name
        )
