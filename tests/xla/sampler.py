"""One call of each kind that uses a compiler trick. As a script, it saves their results."""

import sys

import numpy as np

import jaxdpr as jd
from tests.curves import test_study

LINE = jd.design.LinearResponse(12.3, 20.21, 1000.0)


def last(problem, method, variable, steps=200, paths=64):
    return jd.run(problem, method, steps=steps, paths=paths, progress=False)[variable].values[:, -1]


def results():
    y = np.random.default_rng(0).standard_normal((3000, 60))
    table = {"x": np.arange(60) % 6, "y": np.arange(60) % 6 + y[0]}
    return {
        "DP-R&R": test_study.study()["mse"].values[:64, :2],
        "BAKF": last(jd.stepsizes.NoisySignal(1.0), jd.stepsizes.BAKF(), "stepsize"),
        "Fieller": last(LINE, jd.design.IteratedLeastSquares((6.15, 24.6), (0, 100)), "width"),
        "short rows": jd.isotonic_regression(y.reshape(-1, 10)),
        "long rows": jd.isotonic_regression(y),
        "smooth": jd.stepsizes.smooth(jd.stepsizes.BAKF(), y).estimate,
        "least squares": jd.design.recursive_least_squares(y.reshape(-1, 3), y.ravel()[::3] ** 2),
        "advisor": jd.data.Advisor(table, x="x", y="y").ask().curves["all"].fit,
    }


if __name__ == "__main__":
    np.savez(sys.argv[1], **results())
