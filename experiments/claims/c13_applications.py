"""C13. Adaptive design applies to gradient descent, linear bandits and pricing (Leung's slides).

Descent at the rate 1/(n · estimated curvature) is efficient. A bandit's elliptical potential obeys
its bound. A seller learns the best price only by perturbing it, and follows a drift by forgetting.

Takes about 11 CPU-seconds, or 50 at the full size.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from matplotlib.axes import Axes
from report import Report, main

import jaxdpr as jd
from jaxdpr import design


def loss(x: Array) -> Array:
    """Its curvature is 2 at the minimum, and falls to 1."""
    return (x - 3) ** 2 / 2 + jnp.hypot(1, x - 3)


def descent(report: Report, steps: int, paths: int, ax: Axes) -> None:
    bounds = {"around the truth": (1.0, 3.0), "too high": (8.0, 16.0)}
    result = jd.run(
        design.NoisyGradient(loss, bracket=(0.0, 10.0), sigma=1.0),
        design.GradientDescent((1.0, 3.0), start=(2.0, 4.0)),
        steps=steps,
        paths=paths,
        grid={"method.slope_bounds": bounds},
    ).rename({"method.slope_bounds": "bounds"})
    good, bad = jd.study.convergence_rate(result["excess_loss"])
    report.near("descent: rate of the excess loss", good, -1, within=0.05)
    scaled = result["excess_loss"].loc["around the truth", :, steps] * steps
    report.near("n times that loss, σ²/2β", scaled, 0.25, within=0.025)
    report.near("control, curvature clipped at 4β", bad, -1, within=0.05, expect="fails")
    report.near("there the rate is −2/4", bad, -0.5, within=0.05)
    jd.plot.convergence(result, "excess_loss", ax, rate=-1)


def bandit(report: Report, steps: int, paths: int, ax: Axes) -> None:
    arms = np.random.default_rng(0).normal(size=(10, 3))
    arms /= np.linalg.norm(arms, axis=1, keepdims=True)
    problem = design.LinearBandit(arms, coefficients=[0.6, -0.3, 0.5], sigma=0.5)
    result = jd.run(problem, design.LinUCB(), steps=steps, paths=paths)
    ratio = (result["potential"] / result["potential_bound"]).max()
    report.below("bandit: greatest potential over 2 log(det P₀/det Pₙ)", ratio, 1)
    report.below("control, without the factor 2", 2 * ratio, 1, expect="fails")
    report.below("rate of the regret", jd.study.convergence_rate(result["regret"]), 0.75)
    lines = result[["regret", "potential_bound", "potential"]].to_dataarray("algorithm")
    jd.plot.convergence(lines.to_dataset(name="total"), "total", ax)


def pricing(report: Report, steps: int, paths: int, steady: Axes, drifting: Axes) -> None:
    def seller(perturbation: float, forgetting: float = 1.0) -> design.LeastSquaresPricing:
        return design.LeastSquaresPricing((3.0, 4.0), (1.0, 12.0), perturbation, forgetting)

    sellers = {"plain": seller(0.0), "perturbed": seller(2.0), "forgetful": seller(2.0, 0.99)}
    demand = design.LinearDemand(intercept=10.0, sensitivity=1.0, sigma=1.0)
    grid = {"problem.drift": {"none": 0.0, "from 10 to 16": 6 / steps}}
    result = jd.run(demand, sellers, steps=steps, paths=paths, grid=grid)
    fixed, drift = (result.isel({"problem.drift": i}, drop=True) for i in (0, 1))
    error, regret = (jd.study.convergence_rate(fixed[x]) for x in ("squared_error", "regret"))
    report.near(
        "pricing, perturbed: rate of squared error", error.loc["perturbed"], -0.5, within=0.1
    )
    report.near("rate of the regret", regret.loc["perturbed"], 0.5, within=0.1)
    report.near("control, unperturbed", regret.loc["plain"], 0.5, within=0.1, expect="fails")
    last = drift["squared_error"].sel(step=steps)
    report.below("the best price drifts by 3, forgetful: squared error", last.loc["forgetful"], 1)
    report.below("control, no forgetting", last.loc["perturbed"], 1, expect="fails")
    jd.plot.convergence(fixed, "squared_error", steady, rate=-0.5)
    jd.plot.convergence(drift, "squared_error", drifting)


def claim(report: Report) -> None:
    steps, paths = report.size((3_000, 512), (30_000, 4_096))
    panels = report.panels("Gradient descent", "Linear bandit", "Pricing", "Pricing, with a drift")
    descent(report, steps, 2 * paths, panels[0])
    bandit(report, steps, paths // 8, panels[1])
    pricing(report, steps, paths, *panels[2:])


if __name__ == "__main__":
    main(claim)
