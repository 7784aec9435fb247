"""C5. The estimate of DP-R&R converges to μ almost surely, with an error that falls as 1/n.

DP and DP-R stall at their pool's best curve when μ is not in it (Xue, Theorem 2.4.1). Almost sure
convergence means that the worst error from step n on vanishes; 300 steps a path stand in for all.

Takes about 18 CPU-seconds, or 28 at the full size.
"""

import numpy as np
from jaxtyping import Array
from report import Report, main
from thesis import EPSILON, PRIOR, TRUTH, distance, example

import jaxdpr as jd

SHOWN = [10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000]


def best_of_fixed_pool(path: jd.study.Snapshot) -> Array | None:
    if type(path.method) not in (jd.curves.DP, jd.curves.DPR):
        return None
    return distance(path.state.pool.curves.T, path.world).min()


def claim(report: Report) -> None:
    problem, steps, paths = example(report)
    methods = {
        "DP": jd.curves.DP(PRIOR),
        "DP-R": jd.curves.DPR(PRIOR),
        "DP-R&R": jd.curves.DPRR(PRIOR),
        "isotonic": jd.curves.Isotonic(),
        "DP, μ in the pool": jd.curves.DP(np.add.outer(np.arange(-8.0, 12, 2), TRUTH)),
    }
    shown = [n for n in SHOWN if n <= steps]
    record = [*shown, *np.geomspace(10, steps, 300).round()]
    metrics = {"best": best_of_fixed_pool}
    result = jd.run(problem, methods, steps=steps, paths=paths, record=record, metrics=metrics)
    mse, last = result["mse"], result.sel(step=steps)
    result["worst from here on"] = (
        mse.dims,
        np.maximum.accumulate(mse.values[..., ::-1], -1)[..., ::-1],
    )

    rate = jd.study.convergence_rate(mse.loc["DP-R&R"], since=steps // 4)
    report.near("DP-R&R: rate of the mean squared error", rate, -1, within=0.1)
    limit = len(TRUTH) * problem.sigma**2 / steps
    report.near("DP-R&R: its last value, Mσ²/n", last["mse"].loc["DP-R&R"], limit)
    strays = result["worst from here on"].sel(step=steps // 2) > EPSILON
    report.near("DP-R&R: share of paths above ε in the second half", strays.loc["DP-R&R"], 0)
    for name in ("DP", "DP-R"):
        report.near(f"control, {name}: the same", strays.loc[name], 0, expect="fails")
        ratio = (last["mse"] / last["best"]).loc[name]
        report.near(f"{name}: error over that of its pool's best curve", ratio, 1, within=0.05)
    report.near("DP with μ in the pool: that share", strays.loc["DP, μ in the pool"], 0)

    gain = jd.compare(result, "mse", baseline="isotonic").loc["DP-R&R"]
    report.below("DP-R&R minus isotonic, at n = 10", gain.sel(step=10), 0)
    statement = "DP-R&R still beats isotonic by 5% at the end"
    report.below(statement, gain.sel(step=steps), -0.05 * limit, expect="fails")
    tabled = sorted({50, 200, 2_000, steps})
    report.table(mse.sel(step=tabled))
    report.table(
        gain.expand_dims("algorithm").sel(step=tabled).rename("mse minus that of isotonic")
    )

    means, worst, paired = report.panels("Mean error", "Worst later error", "Against isotonic")
    drawn = result.drop_sel(algorithm="DP, μ in the pool").sel(step=shown)
    jd.plot.convergence(drawn, "mse", means, rate=-1)
    jd.plot.convergence(drawn, "worst from here on", worst, band="paths")
    jd.plot.differences(drawn.sel(algorithm=["DP-R&R", "isotonic"]), "mse", "isotonic", paired)


if __name__ == "__main__":
    main(claim)
