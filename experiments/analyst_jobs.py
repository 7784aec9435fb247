"""How well the commands do an analyst's jobs, on made-up tables whose truth is known.

Usage: python experiments/analyst_jobs.py [TABLES]. About ten minutes.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import optimize, signal, stats

from jaxdpr import data

Response = Callable[[np.ndarray], np.ndarray]

TOPS, HALVES = np.array([[5000], [3000], [2000]]), np.array([[4000], [1500], [600]])
RETURNS: dict[str, Response] = {
    "square root": lambda x: TOPS / 100 * np.sqrt(x),
    "exponential": lambda x: TOPS * -np.expm1(-x / HALVES),
    "hyperbolic": lambda x: TOPS * x / (x + HALVES),
}
LEVELS = np.repeat(np.linspace(0, 10, 11), 3)
CURVES: dict[str, Response] = {
    "straight": lambda x: 0.1 + 0.08 * x,
    "logistic": lambda x: 1 / (1 + np.exp(-1.2 * (x - 4.5))),
    "saturating": lambda x: -np.expm1(-x / 2),
    "slightly bent": lambda x: np.expm1(-x / 15) / np.expm1(-10 / 15),
    "hinged": lambda x: np.clip((x - 3) / 3.4, 0, 1),
}
XY = {"x": "x", "y": "y"}


def allocation_loss(returns: Response, budget: float, tables: int) -> float:
    """In per cent of the best sales, with 100 spends a channel and 15% noise."""
    rng, grid, sales = np.random.default_rng(0), np.linspace(0, 10_000, 1001), []
    first, second, third = returns(grid)
    rest = budget - grid[:, None] - grid
    best = np.where(rest >= 0, first[:, None] + second + np.interp(rest, grid, third), 0).max()
    for _ in range(tables):
        x = rng.uniform(0, 10_000, (3, 100)).round(2)
        y = returns(x) * rng.normal(1, 0.15, x.shape)
        rows = {"g": np.repeat(range(3), 100), "x": x.ravel(), "y": y.ravel()}
        spends = data.Advisor(rows, **XY, group="g", budget=budget).ask().allocation.values()
        sales.append(returns(np.array(list(spends))[:, None]).sum())
    return 100 * (1 - np.mean(sales) / best)


def coverage(curve: Response, tables: int) -> dict[str, float]:
    """Of the level at which the curve is a half, with 33 rows."""
    rng, half, hits = np.random.default_rng(0), optimize.brentq(lambda x: curve(x) - 0.5, 0, 10), []
    for _ in range(tables):
        normal = {"x": LEVELS, "y": rng.normal(curve(LEVELS), 0.05)}
        counted = {"x": LEVELS, "y": rng.binomial(20, curve(LEVELS)), "n": 20}
        drift = signal.lfilter([0.6], [1, -0.8], rng.normal(0, 0.05, 112))[100:]
        short = rng.permutation(LEVELS)[:12]
        drifting = {"x": short, "y": curve(short) + drift}
        intervals = {
            "reach": data.fit(normal, **XY).reach(0.5)["all"][1:],
            "target": data.target(normal, **XY, target=0.5).interval,
            "trials": data.target(counted, **XY, trials="n", target=0.5).interval,
            "correlated": data.target(drifting, **XY, target=0.5, correlated=True).interval,
        }
        hits.append({name: low <= half <= high for name, (low, high) in intervals.items()})
    return pd.DataFrame(hits).mean().to_dict()


def width_over_log_logistic(tables: int) -> float:
    """The median ratio of the widths of an ED50's intervals, with ten doses of six rows."""

    def rising(x: np.ndarray, bottom: float, top: float, half: float, hill: float) -> np.ndarray:
        odds = (x / half) ** hill * (50 - bottom) / (top - 50)
        return bottom + (top - bottom) * odds / (1 + odds)

    rng, x, ratios = np.random.default_rng(0), np.repeat(np.geomspace(0.1, 100, 10), 6), []
    for _ in range(tables):
        y = rng.normal(rising(x, 0, 100, 3, 1.5), 5)
        error = optimize.curve_fit(rising, x, y, [0, 100, 3, 1.5])[1][2, 2] ** 0.5
        _, low, high = data.fit({"x": x, "y": y}, **XY).reach(50)["all"]
        ratios.append((high - low) / (2 * stats.t.isf(0.025, len(x) - 4) * error))
    return float(np.median(ratios))


if __name__ == "__main__":
    tables = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    losses = {
        budget: {name: allocation_loss(f, budget, tables // 2) for name, f in RETURNS.items()}
        for budget in (1_000, 2_000, 5_000, 11_000, 25_000)
    }
    print(pd.DataFrame(losses).round(2), end="\n\n", flush=True)
    print(pd.DataFrame({name: coverage(f, tables) for name, f in CURVES.items()}).T, end="\n\n")
    print(f"An ED50's interval is {width_over_log_logistic(tables):.2f} times as wide.")
