"""What a store, a grid and a cluster cost, each beside the plain study; and peak memory."""

import argparse
import json
import resource
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import psutil
from harness import Case, race

import jaxdpr as jd
from jaxdpr._xla.machine.cores import CORES

CURVE = jd.curves.NoisyCurve([45, 40, 35, 30, 25, 20, 15, 10, 5, 1], sigma=40.0)
SIGNAL = jd.stepsizes.NoisySignal(jd.stepsizes.Concave(10, 50), sigma=1.0)
STUDIES = {
    "W2": (CURVE, jd.curves.DPRR(jd.curves.SortedUniform(0.0, 60.0, 32)), "mse", 2_048, 2_000),
    "W4": (SIGNAL, jd.stepsizes.BAKF(), "squared_error", 16_384, 10_000),
}
Report = dict[str, Any]


def final_means(name: str, **options: Any) -> np.ndarray:
    problem, method, variable, paths, steps = STUDIES[name]
    options = {"paths": paths, "steps": steps, "progress": False} | options
    values = jd.run(problem, method, **options)[variable].isel(step=-1)
    return jd.summarize(values).sel(statistic="mean").values


def beside_plain(name: str, rounds: int, **variants: Callable[[], Any]) -> Iterator[Report]:
    *_, paths, steps = STUDIES[name]
    report = race(Case(paths * steps, partial(final_means, name), variants), rounds)
    plain = report.pop("jaxdpr")
    for variant, figures in report.items():
        yield {
            "variant": variant,
            "ns_per_path_step": round(figures["ns_per_unit"], 2),
            "time_over_plain": round(figures["ns_per_unit"] / plain["ns_per_unit"], 3),
            "same_mean": bool(figures["mean"] == plain["mean"]),
        }


def storing(name: str, rounds: int) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as folder:
        yield from beside_plain(
            name,
            rounds,
            store=lambda: final_means(name, store=tempfile.mkdtemp(dir=folder)),
            summaries=partial(final_means, name, keep="summaries"),
        )


def grid(name: str, rounds: int) -> Iterator[Report]:
    """100 cells share the plain study's paths, and stay near its σ so that the work is alike."""
    problem, *_, paths, _ = STUDIES[name]
    share = paths // 100
    cells = {"problem.sigma": problem.sigma * np.linspace(0.95, 1.05, 100)}
    for report in beside_plain(
        name, rounds, grid=partial(final_means, name, grid=cells, paths=share)
    ):
        yield {
            "variant": "grid",
            "time_over_plain": report["time_over_plain"] * paths / (100 * share),
        }


def cluster(name: str, rounds: int) -> Iterator[Report]:
    from distributed import LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=CORES, **options) as workers, workers.get_client() as client:
        for core, worker in zip(psutil.Process().cpu_affinity(), client.nthreads(), strict=True):
            client.run(lambda core=core: psutil.Process().cpu_affinity([core]), workers=[worker])
        yield from beside_plain(name, rounds, cluster=partial(final_means, name, executor=client))


def peak_megabytes(name: str, paths: int, stored: bool) -> int:
    with tempfile.TemporaryDirectory() as folder:
        final_means(
            name, paths=paths, steps=100, **{"store": folder} if stored else {"keep": "summaries"}
        )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def memory(name: str, rounds: int) -> Iterator[Report]:
    """Each study of 100 steps runs in a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for variant in ("store", "summaries"):
            peak = partial(pool.submit, peak_megabytes, name, stored=variant == "store")
            peaks = {paths: peak(paths).result() for paths in (300_000, 3_000_000)}
            yield {"variant": variant, "peak_megabytes_by_paths": peaks}


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (storing, grid, cluster, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--study", choices=STUDIES, default="W2")
    parser.add_argument("--rounds", type=int, default=3, help="timed calls (%(default)s)")
    arguments = parser.parse_args()
    for measure in arguments.measures:
        for report in measures[measure](arguments.study, arguments.rounds):
            print(json.dumps({"study": arguments.study} | report), flush=True)
