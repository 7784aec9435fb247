"""`run`: simulates methods on a problem, and returns the results as a labelled dataset."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jax

from jaxdpr._protocol import Method, Problem
from jaxdpr._xla.machine.process import refuse_after_fork
from jaxdpr.study._execute.cluster import find_workers
from jaxdpr.study._execute.confirming import confirm
from jaxdpr.study._execute.dispatch import Dispatcher
from jaxdpr.study._execute.stopping import (
    PILOT_PATHS,
    missed,
    more_paths,
    parse_targets,
    shortfall,
)
from jaxdpr.study._plan import provenance
from jaxdpr.study._plan.arguments import plan
from jaxdpr.study._plan.recording import MetricSpecs
from jaxdpr.study._storage.files import locate
from jaxdpr.study._storage.metadata import read_manifest
from jaxdpr.study._storage.reading import present
from jaxdpr.study._storage.results import InMemory
from jaxdpr.study._storage.sections import by_path
from jaxdpr.study._storage.store import Store, writing

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class NonFiniteWarning(UserWarning):
    """Warns that some paths of a study turned NaN or infinite. They stay in the result."""


def run(
    problem: Problem | Mapping[str, Problem],
    method: Method | Mapping[str, Method],
    *,
    steps: int,
    paths: int,
    seed: int = 0,
    grid: Mapping[Any, Any] | pd.DataFrame | None = None,
    record: Any = None,
    metrics: MetricSpecs | None = None,
    keep: Literal["paths", "summaries"] = "paths",
    target_se: Mapping[str, float] | None = None,
    chunk_size: int | None = None,
    store: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run a Monte Carlo study, on every core or GPU of this machine.

    A path's randomness depends only on the seed, the path and the step. So every method and every
    grid cell sees the same noise. On a CPU, neither `chunk_size` nor `executor` changes any result;
    on a GPU they may change the rounding.

    Args:
        problem: The `Problem`, which holds the truth, makes observations and scores estimates.
            A dict of named ones adds the dimension "problem", and each gets its own noise.
        method: One method, or a dict of named ones, which adds the dimension "algorithm".
        steps: The number of measurements in each path.
        paths: The number of independent sample paths; with `target_se`, the most to run.
        seed: Any non-negative integer.
        grid: Values to sweep, such as `{"problem.sigma": [10, 40]}`; each key adds a dimension.
            Give a dict in place of a list to label the values by its keys. Keys in a tuple move
            together along the dimension "point", as do the columns of a DataFrame.
        record: The steps to keep, log-spaced by default. The last is always kept.
        metrics: More variables to record, by name. Each is a function of a `Snapshot`, or the
            dotted name of one of its attributes ("state.belief.count"). To name its axes, give a
            pair such as `("level", "estimate")`.
        keep: "summaries" discards the paths as they finish, and returns their summary.
        target_se: Standard errors to reach, such as `{"mse": 0.01}`. The study stops once the mean
            of each such variable is this precise at the last step, for every method and cell.
        chunk_size: The number of paths simulated together; chosen for the device by default.
        store: A folder to write results to as they finish. Running again resumes the study, and
            more paths or a method under a new name extend it.
        executor: A `dask.distributed.Client`, whose workers then run the chunks.
        progress: Whether to show a progress bar.

    Returns:
        A dataset with the dimensions [algorithm], [problem], the grid's keys, path and step. Pick a
        method with `.sel(algorithm=name)`.
    """
    refuse_after_fork()
    folder = None if store is None else locate(store)
    stored = read_manifest(folder) if folder else None
    options: Any = {"seed": seed, "grid": grid, "record": record, "metrics": metrics, "keep": keep}
    options["float64"] = bool(stored and stored.promoted)  # another of its methods may need it
    study = plan(problem, method, steps=steps, paths=paths, **options)
    targets = parse_targets(target_se, study.layout)
    paths = min(PILOT_PATHS, study.paths) if targets else study.paths

    with jax.enable_x64(study.x64), contextlib.closing(find_workers(executor)) as workers:
        dispatcher, platform = Dispatcher(study, workers, chunk_size), workers.hardware.platform
        with _open_results(dispatcher, folder, progress) as kept:
            results = by_path(study.layout, kept)
            while True:
                results.grow(paths)
                dispatcher.finish(results, progress)
                dataset = present(kept.dataset())
                ratio = shortfall(dataset, targets)
                if ratio <= 1 or paths == study.paths:
                    break
                paths = min(more_paths(paths, ratio), study.paths)
        attrs = provenance.attributes(study.settings | {"paths": paths}, platform)

    dataset.attrs = attrs | dataset.attrs
    for name, variable in dataset.items():
        variable.attrs = study.layout.attrs(str(name))
    if failed := dataset.attrs["nonfinite_paths"]:
        warnings.warn(
            f"{failed:,} of {study.layout.runs * paths:,} paths turned non-finite. Their means "
            'are not finite either; the statistic "nonfinite" of summarize() shows where.',
            NonFiniteWarning,
            stacklevel=2,
        )
    if ratio > 1:
        warnings.warn(missed(paths, ratio), stacklevel=2)
    return dataset


@contextlib.contextmanager
def _open_results(
    dispatcher: Dispatcher, folder: Path | None, progress: bool
) -> Iterator[InMemory | Store]:
    if folder is None:
        yield InMemory(dispatcher.study.layout)
        return
    with writing(folder, dispatcher.study, dispatcher.workers.hardware.platform) as store:
        confirm(store, dispatcher, progress)
        yield store
