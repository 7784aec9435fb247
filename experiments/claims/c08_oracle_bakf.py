"""C8. Oracle BAKF minimises each step's error, which is σ²aₖ, obeys its bounds, and converges.

The signal must settle like k^−1.5 (Xue, Lemma 3.3.1 and Theorem 3.3.1). The bounds also need
a₁ = 1, which the source does not ask for. Optimal means one step ahead, and no further.

Takes about 5 CPU-seconds, or 11 at the full size.
"""

import numpy as np
import xarray as xr
from report import Report, main

import jaxdpr as jd
from jaxdpr import stepsizes as ss

SIGMA = 2.0
SIGNAL = ss.Decaying(limit=1.0, height=10.0)
BOUNDS = ss.OracleBounds(h=20.0, sigma=SIGMA)
CHANGED, LATER = 5, 20  # the step whose stepsize is scaled, and one to look at afterwards


def optimality(report: Report, best: np.ndarray) -> None:
    factors, a = [0.5, 1.0, 1.5], best[CHANGED - 1]
    changed = np.arange(1, LATER + 1) == CHANGED
    result = jd.run(
        ss.NoisySignal(SIGNAL, SIGMA),
        {f"× {x}": ss.GivenSequence(best[:LATER] * np.where(changed, x, 1)) for x in factors},
        steps=LATER,
        paths=report.size(50_000, 1_000_000),
        record=[CHANGED],
    )
    excess = jd.compare(result, "squared_error", baseline="× 1.0")
    for x in (0.5, 1.5):
        predicted = SIGMA**2 * (x * a - a) ** 2 / (1 - a)
        report.near(
            f"error added at step 5 by a₅ × {x}", excess.loc[f"× {x}", :, CHANGED], predicted
        )
    later = excess.loc["× 1.5", :, LATER]
    report.above("control, not one step ahead: added at step 20", later, 0, expect="fails")


def first_step_erratum(report: Report) -> None:
    """The oracle's second step, after a₁ = 0.1 from the estimate m₀."""

    def second_step(initial: float) -> tuple[float, float]:
        first = ss.exact_error([0.1], SIGNAL, SIGMA, initial)
        bias = SIGNAL(2.0) - (SIGNAL(1.0) + first.bias[0])
        r = (first.variance[0] + bias**2) / SIGMA**2
        return r / (1 + r), abs(bias)

    (stepsize, _), (_, bias) = second_step(3.0), second_step(100.0)
    least, most = BOUNDS.least_stepsize(2), BOUNDS.bias(2)
    report.above("erratum, a₁ = 0.1 and m₀ = 3: a₂", stepsize, least, expect="fails")
    report.below("erratum, a₁ = 0.1 and m₀ = 100: |β₂|", bias, most, expect="fails")


def claim(report: Report) -> None:
    steps, paths = report.size((5_000, 2_048), (100_000, 16_384))
    k = np.arange(1.0, steps + 1)
    theta, a = np.asarray(SIGNAL(k)), np.asarray(ss.oracle_stepsizes(SIGNAL, SIGMA, steps))
    optimality(report, a)

    _, error, variance = map(np.asarray, ss.exact_error(a, SIGNAL, SIGMA))
    bias, factor = abs(theta[1:] - (theta + error)[:-1]), variance[:-1] / SIGMA**2
    late = k[1:] >= BOUNDS.c + BOUNDS.l
    report.above("least aₖ over its bound 1/k", (a / BOUNDS.least_stepsize(k)).min(), 1)
    report.below("greatest |βₖ| over its bound 2h/√k", (bias / BOUNDS.bias(k[1:])).max(), 1)
    for name, ratio in {
        "aₖ over its bound c/k": a[1:] / BOUNDS.greatest_stepsize(k[1:]),
        "λₖ₋₁ over its bound l/(k − c)": factor / BOUNDS.variance_factor(k[1:]),
    }.items():
        report.below(f"greatest {name}, from k = c + l", ratio[late].max(), 1)
    first_step_erratum(report)

    runs = [
        jd.run(ss.NoisySignal(x, SIGMA), {name: ss.OracleBAKF(x)}, steps=steps, paths=paths)
        for name, x in {"settling signal": theta, "rising signal": 0.01 * k}.items()
    ]
    result = xr.concat(runs, "algorithm")
    for step in (2, 10, 1_000, steps):
        mse = result["squared_error"].loc["settling signal", :, step]
        report.near(f"mean squared error at step {step:,}, σ²aₖ", mse, SIGMA**2 * a[step - 1])
    rate, control = jd.study.convergence_rate(result["squared_error"])
    report.near("its rate", rate, -1, within=0.02)
    report.near("control, a signal that keeps rising", control, -1, within=0.02, expect="fails")

    stepsizes, errors = report.panels("Stepsizes and their bounds", "Mean squared error")
    jd.plot.stepsizes(result, BOUNDS, stepsizes)
    jd.plot.convergence(result, "squared_error", errors)
    errors.plot(k[1:], SIGMA**2 * a[1:], "k--", linewidth=1, label="σ²aₖ")
    errors.legend()


if __name__ == "__main__":
    main(claim)
