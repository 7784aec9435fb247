"""Time jaxdpr beside its rivals in one run, and print one JSON line a case and precision."""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxdpr as jd
from jaxdpr._xla.machine.cores import CORES

Call = Callable[[], Any]

SETTLE_SECONDS = 0.02  # OpenMP threads spin after their work, which would slow the next caller


class Study(NamedTuple):
    """A call of `jd.run`, which returns one variable at the last step."""

    problem: jd.Problem
    method: jd.Method
    steps: int
    paths: int
    variable: str

    def __call__(self) -> np.ndarray:
        result = jd.run(self.problem, self.method, steps=self.steps, paths=self.paths)
        return result[self.variable].values[:, -1]


class Case(NamedTuple):
    """Calls that do the same work. Each returns a sample, whose mean shows that they agree."""

    units: int
    jaxdpr: Call
    rivals: Mapping[str, Call]


def on_every_core(loop: Callable[..., np.ndarray], paths: int, *settings: Any) -> np.ndarray:
    """Share the paths among threads, for a compiled `loop(rng, paths, *settings)`."""
    rngs = np.random.default_rng(0).spawn(16)
    with ThreadPoolExecutor(CORES) as pool:
        return np.concatenate(list(pool.map(lambda rng: loop(rng, paths // 16, *settings), rngs)))


def race(case: Case, rounds: int) -> dict[str, dict[str, float]]:
    """The calls take turns, so that a slow spell of the machine hits them all alike."""
    calls = {"jaxdpr": case.jaxdpr, **case.rivals}
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    samples = {}
    for _ in range(1 + rounds):  # the first round also compiles
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            began = time.perf_counter()
            samples[name] = jax.block_until_ready(call())
            seconds[name].append(time.perf_counter() - began)
    report = {}
    for name, (first, *warm) in seconds.items():
        sample = np.asarray(samples[name], np.float64)
        report[name] = {
            "ns_per_unit": min(warm) / case.units * 1e9,
            "compile_seconds": max(first - min(warm), 0),
            "mean": sample.mean(),
            "se": sample.std() / math.sqrt(sample.size),
        }
    return report


def main(cases: Mapping[str, Callable[[], Case]], rounds: int = 2) -> None:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; by default all")
    parser.add_argument("--precision", choices=["float32", "float64"], help="by default both")
    parser.add_argument("--rounds", type=int, default=rounds, help="timed calls (%(default)s)")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    for name in options.cases or cases:
        for precision in [options.precision] if options.precision else ["float32", "float64"]:
            with jax.enable_x64(precision == "float64"):
                report = race(cases[name](), options.rounds)
            for rival in list(report)[1:]:
                speedup = report[rival]["ns_per_unit"] / report["jaxdpr"]["ns_per_unit"]
                report[rival]["jaxdpr_speedup"] = speedup
            rounded = {
                who: {key: float(f"{value:.4g}") for key, value in figures.items()}
                for who, figures in report.items()
            }
            print(json.dumps({"case": name, "precision": precision} | rounded), flush=True)
