"""C11. The self-normalised interval covers at its nominal rate, with no estimate of the noise.

It does so for a known slope, even with dependent errors (Leung's slides, after Shao). It does not
when the slope is estimated, which is why those methods have another interval by default.

Takes about 8 CPU-seconds, or 15 at the full size.
"""

import numpy as np
from report import Report, main
from scipy.stats import norm

import jaxdpr as jd
from jaxdpr import design

SLOPE, ROOT, SIGMA = 12.3, 20.21, 1000.0
ERRORS = {
    "independent": design.AR1(0.0),
    "AR(1)": design.AR1(0.7),
    "ARCH": design.MartingaleDifference(0.5),
}


def claim(report: Report) -> None:
    size = report.size({"steps": 2_000, "paths": 4_096}, {"steps": 100_000, "paths": 16_384})
    problem = design.LinearResponse(SLOPE, ROOT, SIGMA)
    known = jd.run(problem, design.LaiRobbins(SLOPE), grid={"problem.errors": ERRORS}, **size)
    known = known.rename({"problem.errors": "errors"}).sel(step=slice(10, None))
    last = known.isel(step=-1)
    for errors in ERRORS:
        covered = jd.study.coverage(last["covered"].loc[errors])
        report.near(f"known slope, {errors} errors: coverage at 95%", covered, 0.95)
    pivot = design.critical_value(0.95) * (2 * last["error"] / last["width"]) ** 2
    for level in (0.9, 0.99):
        covered = pivot.loc["independent"] <= design.critical_value(level)
        report.near(f"independent errors: coverage at {level:.0%}", covered, level)
    textbook = abs(last["error"]) <= norm.ppf(0.975) * SIGMA / SLOPE / np.sqrt(size["steps"])
    report.near("control, ± 1.96 σ/β√n under AR(1)", textbook.loc["AR(1)"], 0.95, expect="fails")

    method = design.IteratedLeastSquares((SLOPE / 2, 2 * SLOPE), start=(0.0, 100.0))
    estimated = jd.run(problem, method, **size).sel(step=slice(10, None))
    last = estimated.isel(step=-1)
    covered = last["self_normalized_covered"]
    report.near("control, estimated slope: coverage at 95%", covered, 0.95, expect="fails")
    report.near("it stays at 88–90%", covered, 0.89, within=0.01)
    report.above("the default interval there", last["covered"], 0.95)

    left, right = report.panels("Known slope", "Estimated slope")
    jd.plot.coverage(known, ax=left)
    names = {"self_normalized_covered": "self-normalised", "covered": "default"}
    both = estimated[list(names)].rename(names).to_dataarray("algorithm").to_dataset(name="covered")
    jd.plot.coverage(both, ax=right)


if __name__ == "__main__":
    main(claim)
