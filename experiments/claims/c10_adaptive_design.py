"""C10. Adaptive design costs O(log n), where a fixed design costs O(n) (Leung's slides).

The extensions: a guessed slope, a curved response, an estimated slope, vectors, and least squares
on regressors that depend on the past. Costs and errors are in units of (σ/β)².

Takes about 16 CPU-seconds, or 50 at the full size.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from matplotlib.axes import Axes
from report import Report, main
from scipy.linalg import solve_continuous_lyapunov

import jaxdpr as jd
from jaxdpr import design

SLOPE, ROOT, SIGMA = 12.3, 20.21, 1000.0
PROBLEM = design.LinearResponse(SLOPE, ROOT, SIGMA)
UNIT = (SIGMA / SLOPE) ** 2
BOUNDS, STARTS = (SLOPE / 2, 2 * SLOPE), (0.0, 100.0)
STEPS = 10_000


def costs(report: Report, paths: int, ax: Axes) -> None:
    methods = {
        "known slope": design.LaiRobbins(SLOPE),
        "iterated least squares": design.IteratedLeastSquares(BOUNDS, STARTS),
        "stochastic approximation": design.StochasticApproximation(BOUNDS, STARTS),
        "fixed design": design.FixedDesign(BOUNDS, STARTS),
        "no slope bounds": design.IteratedLeastSquares((1e-3, 1e6), STARTS),
    }
    result = jd.run(PROBLEM, methods, steps=STEPS, paths=paths)
    cost, harmonic = result["cost"], (1 / np.arange(1, 1_000)).sum()
    known, printed = cost.loc["known slope", :, 1_000], ROOT**2 + UNIT * SLOPE * harmonic
    report.near("known slope: cost at n = 1,000, in units of x²", known, ROOT**2 + UNIT * harmonic)
    report.near("erratum: with σ²/β for σ²/β²", known, printed, expect="fails")
    added = (cost.sel(step=STEPS) - cost.sel(step=STEPS // 10)) / np.log(10) / UNIT
    report.near("known slope: cost for each unit of log n", added.loc["known slope"], 1)
    for name in ("iterated least squares", "stochastic approximation"):
        report.below(f"{name}: the same", added.loc[name], 2)
    report.below("control, fixed design: the same", added.loc["fixed design"], 2, expect="fails")
    explodes = cost.sel(step=STEPS) > 100 * UNIT * np.log(STEPS)
    report.near(
        "iterated: share of paths that cost over 100 log n",
        explodes.loc["iterated least squares"],
        0,
    )
    report.near("control, no slope bounds", explodes.loc["no slope bounds"], 0, expect="fails")
    jd.plot.convergence(result.drop_sel(algorithm="no slope bounds"), "cost", ax)


def guesses(report: Report, paths: int, ax: Axes) -> None:
    grid = {"method.slope": {t: t * SLOPE for t in (0.5, 1.0, 1.5, 3.0)}}
    result = jd.run(PROBLEM, design.LaiRobbins(SLOPE), steps=STEPS, paths=paths, grid=grid)
    result = result.rename({"method.slope": "t"})
    result["n · MSE"] = scaled = result["squared_error"] * result["step"] / UNIT
    for t, exact in [(0.5, 1.33340), (1.0, 1.0), (1.5, 1.29382), (3.0, 9.77996)]:
        report.near(f"guess of {t} β: n · MSE", scaled.loc[t, :, STEPS], exact)
    rate = jd.study.convergence_rate(result["squared_error"]).loc[3.0]
    report.near("guess of 3 β: rate, −2/t", rate, -2 / 3, within=0.02)
    jd.plot.convergence(result, "n · MSE", ax)

    def curved(x: Array) -> Array:
        return SLOPE * (x - ROOT + 100 * jnp.tanh((x - ROOT) / 100)) / 2  # M′(θ) = β

    problem = design.NonlinearResponse(curved, (-100.0, 100.0), SIGMA)
    result = jd.run(problem, design.LaiRobbins(0.5 * SLOPE), steps=STEPS, paths=paths)
    scaled = result["squared_error"].sel(step=STEPS) * STEPS / UNIT
    report.near("curved response, t = 0.5: n · MSE, 1/(t(2 − t))", scaled, 4 / 3)


def vectors(report: Report, paths: int) -> None:
    slope, guess = np.array([[2.0, 1.0], [-0.5, 1.5]]), np.diag([1.5, 1.0])
    problem = design.MultivariateResponse(slope, root=[1.0, -1.0], sigma=1.0)
    result = jd.run(problem, design.LaiRobbins(guess, [0.0, 0.0]), steps=1_000, paths=paths)
    gain, error = np.linalg.inv(guess), result["error"].sel(step=1_000)
    limit = solve_continuous_lyapunov(gain @ slope - np.eye(2) / 2, gain @ gain.T)
    for i, j in [(0, 0), (0, 1), (1, 1)]:
        moment = 1_000 * error[:, i] * error[:, j]
        report.near(
            f"vectors: n · covariance [{i}, {j}], by Lyapunov's equation", moment, limit[i, j]
        )


class Chase(eqx.Module):
    """Lai and Wei's design for y = 1 + 2x + ε, x = x̄ + ε̄, with a dither of ± this size."""

    dither: float

    def __call__(self, key: PRNGKeyArray, state: eqx.Module, n: Array) -> list[Array]:
        x = state.mean_response - 1 - state.mean_regressors[1]
        return [1.0, x + jnp.where(n % 2 == 0, self.dither, -self.dither)]


def regression(report: Report, paths: int, ax: Axes) -> None:
    problem, method = design.LinearModel([1.0, 2.0]), design.AdaptiveRegression(Chase(0.0))
    grid = {"method.design.dither": [0.0, 0.5]}
    result = jd.run(problem, method, steps=report.size(1_000, 100_000), paths=paths, grid=grid)
    result = result.rename({"method.design.dither": "dither"}).sel(step=slice(5, None))
    last = result.isel(step=-1)
    ratio = jd.study.quantile(last["squared_error"] / last["eigenvalue_ratio"], 0.95)
    for dither in (0.0, 0.5):
        name = f"dither {dither}: squared error over log λ_max/λ_min, 95% quantile"
        report.below(name, ratio.loc[dither], 2)
    slope = jd.study.quantile(2 + last["error"].isel(coefficient=1), 0.5)
    report.near("with dither the ratio vanishes: median slope", slope.loc[0.5], 2, within=0.02)
    report.near("control, no dither", slope.loc[0.0], 2, within=0.02, expect="fails")
    report.near("there it tends to 1, at a logarithmic pace", slope.loc[0.0], 1, within=0.2)
    both = result[["squared_error", "eigenvalue_ratio"]].to_dataarray("algorithm")
    jd.plot.convergence(both.to_dataset(name="median"), "median", ax, band="paths")

    rng = np.random.default_rng(0)
    x = rng.normal(0, 100, 200)
    z, y = np.column_stack([np.ones_like(x), x]), SLOPE * (x - ROOT) + rng.normal(0, SIGMA, 200)
    batch = [np.linalg.lstsq(z[:n], y[:n])[0] for n in range(2, 201)]
    gap = np.abs(design.recursive_least_squares(z, y)[1:] - batch).max()
    report.near("recursive least squares: largest gap to the batch fits", gap, 0, within=1e-8)


def claim(report: Report) -> None:
    paths = report.size(1_024, 16_384)
    panels = report.panels("Cost", "A guess of t times the slope", "Adaptive regressors")
    costs(report, paths, panels[0])
    guesses(report, paths, panels[1])
    vectors(report, paths)
    regression(report, paths // 4, panels[2])


if __name__ == "__main__":
    main(claim)
