"""C14. DP-R&R is consistent on a surface too, and knowing a shape saves measurements.

This claim is ours. The thesis defines the fit on any partial order, and proves the rest on a chain.
A saving is the error of plain means over that of the fit: the means, whose error is Mσ²/n, would
need that many times the measurements to do as well.

Takes about 25 CPU-seconds, or 80 at the full size.
"""

import numpy as np
from report import Report, main

import jaxdpr as jd
from jaxdpr import curves

SIGMA, PRIOR = 20.0, curves.SortedUniform(0.0, 100.0)
VEHICLES, DRIVERS = np.ogrid[1:6, 1:6]
COST = 10 + 50 / VEHICLES + 30 / DRIVERS
RETURNS = 90 * (1 - np.exp(-np.arange(25) / 8))


def claim(report: Report) -> None:
    paths, steps = report.size((64, 10_000), (512, 50_000))
    shown = [n for n in (50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000) if n < steps]
    study = {"steps": steps, "paths": paths, "record": shown}
    methods = {
        "DP-R": curves.DPR(PRIOR),
        "DP-R&R": curves.DPRR(PRIOR, regenerate_every=25),
        "isotonic": curves.Isotonic(),
        "plain means": curves.RawMeans(),
    }
    surface = jd.run(curves.NoisyCurve.surface(COST, SIGMA), methods, **study)
    shapes = {"diminishing": curves.Diminishing(), "isotonic": curves.Monotone()}
    fits = {name: curves.Isotonic(shaped=shaped) for name, shaped in shapes.items()}
    curve = jd.run(
        curves.NoisyCurve(RETURNS, SIGMA), fits | {"plain means": curves.RawMeans()}, **study
    )

    for name, expect in (("DP-R&R", "holds"), ("DP-R", "fails")):
        rate = jd.study.convergence_rate(surface["mse"].loc[name], since=steps // 10)
        statement = f"{'control, ' * (expect == 'fails')}{name} on a surface: rate of the error"
        report.below(statement, rate, -0.5, expect=expect)
    over_plain = {
        name: result["mse"] * result["step"] / (len(RETURNS) * SIGMA**2)
        for name, result in (("surface", surface), ("curve", curve))
    }
    last = over_plain["surface"].sel(algorithm="DP-R&R", step=steps)
    report.below("DP-R&R on a surface: its last error over that of plain means", last, 1.1)
    early = {name: ratio.sel(step=250) for name, ratio in over_plain.items()}
    report.below(
        "The fit on a surface: that ratio at n = 250", early["surface"].loc["isotonic"], 2 / 3
    )
    gain = early["curve"].loc["diminishing"] - 0.6 * early["curve"].loc["isotonic"]
    report.below("Diminishing returns: that ratio, less 0.6 of a monotone fit's", gain, 0)
    for name, ratio in over_plain.items():
        report.table(ratio.sel(step=[50, 250, 2_500, steps]).rename(f"{name}: error over Mσ²/n"))

    left, right = report.panels("A cost of two inputs", "Diminishing returns")
    jd.plot.convergence(surface, "mse", left)
    jd.plot.convergence(curve, "mse", right)


if __name__ == "__main__":
    main(claim)
