"""C4. A bad candidate, one farther than ε from μ, is removed in finite time.

Its mean squared error over the history tends to σ² plus its distance to μ, and a good candidate's
tends to σ² (Xue, Theorem 2.3.1). Here the bad one is μ + 5, and the good one the likeliest.

Takes about 7 CPU-seconds, or 20 at the full size.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from report import Report, main
from thesis import EPSILON, NO_REGENERATION, PRIOR, TRUTH, example, worst_candidate

import jaxdpr as jd

SHIFT = 5.0
BAD = TRUTH + SHIFT


def planted(key: PRNGKeyArray) -> Array:
    """The usual prior, with the bad curve as its first candidate."""
    return PRIOR.sample(key, len(TRUTH), increasing=False).at[0].set(BAD)


class WithScatter(jd.Method):
    """A curve method that also keeps Σ(y − ȳ(x))², the rest of any curve's error on the history."""

    inner: jd.curves.CurveMethod

    def init(self, key: PRNGKeyArray, known: jd.curves.Known) -> tuple[Any, Array]:
        return self.inner.init(key, known), jnp.zeros(())

    def ask(self, key: PRNGKeyArray, state: Any, n: Array) -> Array:
        return self.inner.ask(key, state[0], n)

    def tell(self, key: PRNGKeyArray, state: Any, x: Array, y: Array, n: Array) -> Any:
        before, scatter = state
        after = self.inner.tell(key, before, x, y, n)
        return after, scatter + (y - before.belief.mean[x]) * (y - after.belief.mean[x])

    def estimate(self, state: Any) -> Array:
        return self.inner.estimate(state[0])

    def posterior(self, state: Any) -> jd.curves.Candidates:
        return self.inner.posterior(state[0])

    def diagnostics(self, state: Any) -> dict[str, Array]:
        belief, scatter, candidates = state[0].belief, state[1], self.posterior(state)

        def on_history(curve: Array) -> Array:
            misfit = (belief.weight * (curve - belief.mean) ** 2).sum()
            return (scatter + misfit) / belief.weight.sum()

        return {
            "μ + 5": (candidates.curves == jnp.asarray(BAD)[None]).all(1).any(),
            "bad": on_history(jnp.asarray(BAD)),
            "good": on_history(candidates.curves[candidates.probabilities.argmax()]),
        }


def claim(report: Report) -> None:
    problem, steps, paths = example(report)
    methods = {
        "DP-R&R": WithScatter(jd.curves.DPRR(planted)),
        "no regeneration": WithScatter(jd.curves.DPRR(planted, **NO_REGENERATION)),
    }
    record = np.geomspace(10, steps, 100).round()
    metrics = {"worst": worst_candidate}
    result = jd.run(problem, methods, steps=steps, paths=paths, record=record, metrics=metrics)
    result["any bad curve"] = result["worst"] > EPSILON

    late = result.sel(step=slice(0.75 * steps, None))
    for curve in ("μ + 5", "any bad curve"):
        held, control = late[curve].any("step")
        report.near(f"share of paths with {curve} a candidate in the last quarter", held, 0)
        report.near("control, no regeneration", control, 0, expect="fails")
    last, variance = result.sel(algorithm="DP-R&R", step=steps), problem.sigma**2
    report.near("error of μ + 5 over the history, σ² + 25", last["bad"], variance + SHIFT**2)
    overfit = variance * len(TRUTH) / steps  # the likeliest curve has fitted M means to the noise
    report.near("that of the likeliest candidate, σ²", last["good"], variance, within=overfit)

    shares, errors = report.panels("Paths that hold a bad candidate", "Error over the history")
    kinds = result[["μ + 5", "any bad curve"]].to_dataarray("kind").transpose("algorithm", ...)
    jd.plot.convergence(kinds.to_dataset(name="share"), "share", shares).set(yscale="linear")
    shares.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2)
    history = result[["bad", "good"]].sel(algorithm="DP-R&R", drop=True).to_dataarray("curve")
    later = history.sel(step=slice(steps / 50, None))
    jd.plot.convergence(later.to_dataset(name="error"), "error", errors).set(yscale="linear")
    errors.hlines([variance, variance + SHIFT**2], steps / 50, steps, "0.3", "dashed", linewidth=1)


if __name__ == "__main__":
    main(claim)
