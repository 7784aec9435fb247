"""C9. Plug-in BAKF appears to converge, and competes with other stepsize rules (Xue, Section 3.4).

The source leaves convergence open, so this is evidence and no proof. In the tournament every rule
has its default settings. In value iteration, 1/n is far too slow, and OSAVI and BAKF are not.

Takes about 27 CPU-seconds, or 55 at the full size.
"""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from report import Report, main

import jaxdpr as jd
from jaxdpr import stepsizes as ss

SIGNALS = {"constant": ss.ConstantSignal(), "concave": ss.Concave(), "delayed": ss.DelayedRise()}
SIGMAS = {variance: variance**0.5 for variance in (1, 10, 100)}
BAKFS = {"BAKF": ss.BAKF(), "BAKF, McClain": ss.BAKF(ss.McClain(0.1))}
RIVALS = [
    *(ss.SampleMean, ss.Constant, ss.Polynomial, ss.Harmonic, ss.McClain, ss.SearchThenConverge),
    *(ss.Kesten, ss.TriggLeach, ss.Saridis, ss.Benveniste, ss.IDBD, ss.Kalman, ss.KnownSigmaBAKF),
]
RULES = BAKFS | {"recommended": ss.recommended()} | {rule.__name__: rule() for rule in RIVALS}
ROUND = 250  # steps in the tournament


def tabulated(steps: int) -> dict[str, np.ndarray]:
    """As arrays of one shape, the signals share a compiled program."""
    return {name: np.asarray(signal(np.arange(1.0, steps + 1))) for name, signal in SIGNALS.items()}


def convergence(report: Report, errors: Axes, stepsizes: Axes) -> None:
    steps, paths = report.size((10_000, 1_024), (1_000_000, 1_024))
    runs = [
        jd.run(ss.NoisySignal(θ, sigma=1.0), BAKFS, steps=steps, paths=paths).expand_dims(θ=[name])
        for name, θ in tabulated(steps).items()
    ]
    result = xr.concat(runs, "θ").transpose("algorithm", ...)
    rate = jd.study.convergence_rate(result["squared_error"])
    scaled = result["squared_error"].loc["BAKF", :, :, steps] * steps
    for θ in SIGNALS:
        report.below(f"BAKF, {θ} signal: rate of the squared error", rate.loc["BAKF", θ], -0.5)
        report.below("it is as good as a mean: n · MSE/σ²", scaled.loc[θ], 1, expect="fails")
    control = rate.loc["BAKF, McClain", "constant"]
    report.below("control, McClain inner stepsize: rate", control, -0.5, expect="fails")
    worst = abs(result["error"].loc["BAKF"].sel(step=slice(steps / 2, None))).max()
    report.below("BAKF: worst error of any path in the second half", worst, 20 / steps**0.5)
    jd.plot.convergence(result, "squared_error", errors, rate=-1)
    jd.plot.stepsizes(result, ax=stepsizes)


def tournament(report: Report, ax: Axes) -> None:
    signals = tabulated(ROUND)
    result = jd.run(
        ss.NoisySignal(signals["constant"]),
        RULES,
        steps=ROUND,
        paths=report.size(128, 2_048),
        grid={"problem.signal": signals, "problem.sigma": SIGMAS},
        record=range(1, ROUND + 1),
    ).rename({"problem.signal": "θ", "problem.sigma": "variance"})
    score = result["squared_error"].mean("step")

    for name in ("SampleMean", "McClain"):
        exact = ss.exact_error(RULES[name].sequence(ROUND), signals["delayed"], SIGMAS[10])
        measured, predicted = score.loc[name, "delayed", 10], exact.mean_squared_error.mean().item()
        report.near(f"tournament: {name}, delayed, σ² = 10, exactly", measured, predicted)
    for rival, θ, expect in [
        ("SampleMean", "concave", "holds"),
        ("SampleMean", "delayed", "holds"),
        ("SampleMean", "constant", "fails"),
        ("McClain", "concave", "holds"),
        ("McClain", "delayed", "fails"),
    ]:
        gain = (score.loc["BAKF"] - score.loc[rival]).loc[θ, 10]
        report.below(f"BAKF minus {rival}, {θ}, σ² = 10", gain, 0, expect=expect)

    oracle = [
        [σ**2 * np.mean(ss.oracle_stepsizes(θ, σ, ROUND)) for σ in SIGMAS.values()]
        for θ in signals.values()
    ]
    relative = jd.summarize(score / xr.DataArray(oracle, dims=("θ", "variance")))
    mean, se = (relative.sel(statistic=x).stack(cell=["θ", "variance"]) for x in ("mean", "se"))
    mean = mean.sortby(mean.max("cell"))
    table = mean.to_pandas()
    ours = (score / xr.DataArray(oracle, dims=("θ", "variance"))).loc["recommended"]
    report.below(
        "recommended: error over the oracle's, mean of the cells", ours.mean(["θ", "variance"]), 1.9
    )
    print(f"\nMean squared error of {ROUND} steps over the oracle's; s.e. at most", end=" ")
    print(f"{(se / mean).max().item():.1%}\n{table.to_string(float_format='{:.2f}'.format)}\n")
    worst = table.max(axis=1)[::-1]
    ax.barh(worst.index, worst, color=["C1" if name in BAKFS else "C0" for name in worst.index])
    ax.set(xscale="log", xlim=(1, None), xlabel="error over the oracle's, in the rule's worst case")


def value_iteration(report: Report, ax: Axes) -> None:
    steps, paths = 10_000, report.size(128, 8_192)
    problem = ss.OneState(reward=1.0, discount=0.9, sigma=1.0)
    rules = {
        "OSAVI": ss.OSAVI(),
        "BAKF": ss.BAKF(),
        "1/n": ss.SampleMean(),
        "recommended": RULES["recommended"],
    }
    result = jd.run(problem, rules, steps=steps, paths=paths)
    last, n = result.sel(step=steps), np.arange(1, steps + 1)
    shortfall = -10 * np.prod(1 - 0.1 / n)
    report.near("one state, 1/n: error, −10 Π(1 − 0.1/k)", last["error"].loc["1/n"], shortfall)
    for name in ("OSAVI", "BAKF", "recommended"):
        mse = last["squared_error"].loc[name]
        report.below(f"{name}: squared error, a tenth of that squared", mse, shortfall**2 / 10)
    least = (result["stepsize"].loc["OSAVI"] * result["step"]).min()
    report.above("OSAVI: least n · aₙ, 1 − γ", least, 0.1)
    jd.plot.convergence(result, "squared_error", ax)

    if report.full:
        table = jd.run(ss.FiniteMDP.random(5, 2), rules, steps=steps, paths=paths // 8)
        gain = jd.compare(table, "squared_error", baseline="1/n").sel(step=steps)
        for name in ("OSAVI", "BAKF", "recommended"):
            report.below(f"five states: squared error of {name} minus 1/n", gain.loc[name], 0)
        report.table(table["squared_error"].sel(step=[1_000, steps]))


def claim(report: Report) -> None:
    panels = report.panels("Convergence", "Stepsizes", "Tournament", "Value iteration, one state")
    convergence(report, *panels[:2])
    tournament(report, panels[2])
    value_iteration(report, panels[3])


if __name__ == "__main__":
    main(claim)
