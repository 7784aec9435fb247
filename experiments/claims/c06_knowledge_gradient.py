"""C6. The knowledge gradient ν tends to zero (Xue, Theorem A.2.1), but KGDP stops learning.

The source takes for granted that KGDP measures every place without end. It does not: resampling
fills the candidates with near-copies, ν collapses, and the allocation stays wrong.

Takes about 24 CPU-seconds, or 72 at the full size.
"""

import numpy as np
from jaxtyping import Array
from report import Report, main

import jaxdpr as jd

TRUTH = 20 + 170 * np.exp(-np.arange(12) / np.array([1.5, 2.5, 4, 6, 9])[:, None])
SIGMA, BUDGET = 20.0, 30
PRIOR = jd.curves.SortedUniform(0.0, 200.0, size=32)
EARLY = 200
LEARNT = 6.0  # about what round robin loses after 600 steps


def dprr(policy: jd.curves.Policy) -> jd.curves.DPRR:
    return jd.curves.DPRR(PRIOR, regenerate_every=5, policy=policy)


def largest_gradient(path: jd.study.Snapshot) -> Array | None:
    if not getattr(path.method.policy, "published", False):
        return None
    belief = path.method.posterior(path.state)
    return jd.curves.knowledge_gradient(belief.curves, belief.probabilities, SIGMA, BUDGET).max()


def claim(report: Report) -> None:
    steps, paths = 2_000, report.size(64, 512)
    methods = {
        "published KGDP": dprr(jd.curves.KnowledgeGradient(published=True)),
        "round robin, isotonic": jd.curves.Isotonic(),
    }
    if report.full:
        methods["round robin, DP-R&R"] = dprr(jd.curves.RoundRobin())
        methods["KGDP with exploration"] = dprr(jd.curves.KnowledgeGradient())
    result = jd.run(
        jd.curves.Fleet(TRUTH, SIGMA, BUDGET),
        methods,
        steps=steps,
        paths=paths,
        metrics={"ν": largest_gradient, "count": (("region", "level"), "state.belief.count")},
    )
    published = result.sel(algorithm="published KGDP")
    left = published["ν"].sel(step=steps) / published["ν"].sel(step=1).mean()
    report.below("published KGDP: largest ν at the end, over the first", left, 0.01)

    early, last = result.sel(step=EARLY), result.sel(step=steps)
    idle = (last["count"] == early["count"]).mean(["region", "level"])
    statement = f"it goes on measuring: share of places idle after step {EARLY}"
    report.near(statement, idle.loc["published KGDP"], 0, expect="fails")
    least = last["count"].min(["region", "level"]) / (steps / TRUTH.size)
    for name in methods:
        expect = "fails" if name == "published KGDP" else "holds"
        report.above(
            f"{name}: least count over an equal share", least.loc[name], 0.25, expect=expect
        )
        cost = last["opportunity_cost"].loc[name]
        report.below("it learns: last opportunity cost", cost, LEARNT, expect=expect)
    report.table(result["opportunity_cost"].sel(step=[EARLY, steps]))

    gradient, costs, counts = report.panels("Largest ν", "Opportunity cost", "KGDP, one path")
    jd.plot.convergence(published, "ν", gradient, band="paths").set_yscale("symlog", linthresh=1e-4)
    jd.plot.convergence(result, "opportunity_cost", costs)
    jd.plot.measurements(published.isel(path=0), ax=counts)


if __name__ == "__main__":
    main(claim)
