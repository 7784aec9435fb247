"""C7. If some levels are measured only finitely often, the fit converges to μ at the others.

Away from those anchors it has a random limit: the fit of each run of levels, clipped to the true
values of the anchors around it (Xue, Theorem B.4.1). Lemma B.3.1 says that the fit becomes equal to
a two-step fit, which clips to the anchors' own fit. They differ by O(1/N), for N at each anchor.

Takes about 4 CPU-seconds, or 10 at the full size.
"""

import itertools

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, PRNGKeyArray
from report import Report, main

import jaxdpr as jd

SIGMA = 40.0
QUOTA = 20
SETUPS = {  # μ, the anchors, and the RMSE that remains elsewhere
    "B.1": ([45, 40, 35, 30, 25, 20, 15, 10, 5, 1], [0, 9], 5.7),
    "B.2": ([50, 40, 33, 28, 26, 25, 24, 22, 17, 10, 1], [0, 5, 10], 5.35),
    "B.3": ([50, 49, 47, 42, 35, 25, 15, 8, 3, 1, 0], [0, 5, 10], 5.3),
}


class Anchored(jd.curves.Policy):
    """Round robin, in which all but the anchors drop out after `QUOTA` measurements."""

    is_anchor: np.ndarray

    def choose(self, key: PRNGKeyArray, knowledge: jd.curves.Knowledge, n: Array) -> Array:
        count = knowledge.belief.weight
        return jnp.where(self.is_anchor | (count < QUOTA), count, jnp.inf).argmin()


def clipped_runs(means: np.ndarray, anchors: list[int], values: np.ndarray) -> np.ndarray:
    """The fit of each run between two anchors, clipped to their `values`."""
    fit = np.empty_like(means)
    fit[..., anchors] = values
    for left, right in itertools.pairwise(anchors):
        run = jd.isotonic_regression(means[..., left + 1 : right], increasing=False)
        fit[..., left + 1 : right] = np.clip(np.asarray(run), fit[..., [right]], fit[..., [left]])
    return fit


def study(report: Report, truth: list[int], anchors: list[int]) -> xr.Dataset:
    """Errors and gaps against N, which takes the place of the step."""
    counts = np.geomspace(100, report.size(2_000, 10_000), 9).round().astype(int)
    record = len(anchors) * counts + QUOTA * (len(truth) - len(anchors))
    result = jd.run(
        jd.curves.NoisyCurve(truth, SIGMA),
        jd.curves.Isotonic(policy=Anchored(np.isin(np.arange(len(truth)), anchors))),
        steps=record[-1],
        paths=report.size(256, 2_048),
        record=record,
        metrics={"fit": ("level", "estimate"), "mean": ("level", "state.belief.mean")},
    ).assign_coords(step=counts, level=range(len(truth)))
    fit, means = result["fit"], result["mean"].values
    anchors_fit = jd.isotonic_regression(means[..., anchors], increasing=False)
    error = (fit - truth) ** 2
    from_limit = fit - clipped_runs(means, anchors, np.array(truth)[anchors])
    return xr.Dataset(
        {
            "anchors": error.sel(level=anchors).mean("level"),
            "elsewhere": error.drop_sel(level=anchors).mean("level"),
            "to the limit": (from_limit**2).mean("level"),
            "gap": abs(fit - clipped_runs(means, anchors, anchors_fit)).max("level"),
            "fit": fit,
        }
    )


def claim(report: Report) -> None:
    results = {name: study(report, truth, anchors) for name, (truth, anchors, _) in SETUPS.items()}
    for name, result in results.items():
        last = result.isel(step=-1)
        anchors, rest = (jd.study.rmse(last[x], squared=True) for x in ("anchors", "elsewhere"))
        report.near(f"{name}: RMSE at the anchors, σ/√N", anchors, SIGMA / last.step.item() ** 0.5)
        report.near(f"{name}: RMSE elsewhere", rest, SETUPS[name][2], within=0.05)
        for variable, statement, expect in [
            ("to the limit", "rate of the squared distance to the random limit", "holds"),
            ("elsewhere", "control, rate of the squared error elsewhere", "fails"),
            ("gap", "rate of the gap to the two-step fit", "holds"),
        ]:
            rate = jd.study.convergence_rate(result[variable])
            report.near(f"{name}: {statement}", rate, -1, within=0.05, expect=expect)
        differ = last["gap"] > 1e-4
        report.near(f"{name}: erratum, share of paths where they differ", differ, 0, expect="fails")

    fits, errors, gaps = report.panels("B.2: 30 last fits", "Squared error", "Gap to two steps")
    fits.plot(results["B.2"]["fit"][:30, -1].T, color="C0", alpha=0.4, linewidth=1)
    fits.plot(SETUPS["B.2"][0], "k--o", markevery=SETUPS["B.2"][1], label="truth, and anchors")
    fits.set(xlabel="level", ylabel="value")
    fits.legend()
    named = [result.drop_dims("level").expand_dims(algorithm=[x]) for x, result in results.items()]
    both = xr.concat(named, "algorithm")
    squared = both[["elsewhere", "anchors"]].to_dataarray("levels").transpose("algorithm", ...)
    jd.plot.convergence(squared.to_dataset(name="mse"), "mse", errors).set(xlabel="N")
    jd.plot.convergence(both, "gap", gaps, rate=-1).set(xlabel="N")


if __name__ == "__main__":
    main(claim)
