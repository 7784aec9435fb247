"""Decisions from realistic measurements: `recommended` beside round robin with isotonic fits.

Each method is told the direction and the budget, and makes 200 measurements. The figure is the true
cost of its allocation above the optimum. "Advisor" is the same method as an analyst meets it: one
sweep of the 60 places, and then `Advisor.ask` in batches of 5.

Usage: python experiments/realistic_fleets.py [PATHS [ADVISED_PATHS]]. With the defaults of 512 and
0, it takes two minutes on two cores. An advised path, of the first six fleets, adds a second.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from jaxtyping import Array
from simulators import BUDGET, LEVELS, SIMULATORS, TUNED_ON

import jaxdpr as jd
from jaxdpr import curves

RUNS, STEPS, BATCH = 4_000, 200, 5
METHODS = {"recommended": curves.recommended(), "round robin": curves.Isotonic()}


def covered(path: jd.study.Snapshot) -> Array:
    low, high = path.method.interval(path.state)
    return (low <= path.world) & (path.world <= high)


def total_covered(path: jd.study.Snapshot) -> Array:
    levels = path.problem.objective.best(path.estimate, False)
    miss = path.problem.objective.cost(path.estimate - path.world, levels, False)
    return abs(miss) <= 1.96 * path.method.total_error(path.state, levels)


def figures(cost: np.ndarray, inside: np.ndarray, total: np.ndarray) -> dict[str, str]:
    """Each argument has the paths along its first axis."""
    return {
        "loss": f"{cost.mean():.3g} ± {cost.std() / len(cost) ** 0.5:.2g}",
        "covers": f"{inside.mean():.1%}",
        "worst": f"{inside.mean(0).min():.1%}",
        "total": f"{total.mean():.1%}",
    }


def in_a_study(runs: np.ndarray, paths: int) -> dict[str, dict[str, str]]:
    metrics = {"covered": covered, "total": total_covered}
    fleet = curves.Fleet.from_samples(runs, BUDGET)
    result = jd.run(fleet, METHODS, steps=STEPS, paths=paths, record=[STEPS], metrics=metrics)
    last, names = result.isel(step=-1), ("opportunity_cost", *metrics)
    return {each: figures(*(last[name].loc[each].values for name in names)) for each in METHODS}


def advised_path(runs: np.ndarray, seed: int) -> tuple[float, np.ndarray, bool]:
    rng, truth = np.random.default_rng(seed), runs.mean(-1)
    advisor = jd.data.Advisor(x="x", y="y", group="region", decreasing=True, budget=BUDGET)
    region, level = np.divmod(np.arange(truth.size), LEVELS)
    for _ in range(truth.size, STEPS + 1, BATCH):
        y = runs[region, level, rng.integers(runs.shape[-1], size=len(level))]
        advisor = advisor.tell(level + 1, y, group=region)
        advice = advisor.ask(BATCH)
        region, level = np.array([(int(r), x - 1) for r, x, _ in advice.measure_next]).T
    chosen = sum(truth[int(r), x - 1] for r, x in advice.allocation.items())
    least = truth[range(len(truth)), curves.FleetCost(BUDGET).best(truth, False)].sum()
    low, high = np.array([(own.low, own.high) for own in advice.curves.values()]).swapaxes(0, 1)
    total = abs(advice.expected_cost - chosen) <= 1.96 * advice.standard_error
    return chosen - least, (low <= truth) & (truth <= high), total


def through_the_advisor(runs: np.ndarray, paths: int) -> dict[str, str]:
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda seed: advised_path(runs, seed), range(paths))
    return figures(*map(np.array, zip(*results, strict=True)))


def main(paths: int = 512, advised_paths: int = 0) -> None:
    for name, simulate in SIMULATORS.items():
        runs = simulate(np.random.default_rng(0), RUNS)
        rows = in_a_study(runs, paths)
        if advised_paths and name in TUNED_ON:
            rows["Advisor"] = through_the_advisor(runs, advised_paths)
        print(f"\n{name}\n{pd.DataFrame(rows).T.to_string()}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
