"""A study's arguments, checked and sorted into programs. Nothing is compiled yet."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt32

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method, Problem
from jaxdpr.study._plan.grid import SUITE, cells, parse_axes, parse_named, seeds_by_position
from jaxdpr.study._plan.layout import Layout, check_names, find_variables, section_size
from jaxdpr.study._plan.precision import programs_in_enough_precision
from jaxdpr.study._plan.program import Program
from jaxdpr.study._plan.recording import MetricSpecs, parse_metrics, parse_record
from jaxdpr.study._simulate import Cell


@dataclasses.dataclass(frozen=True)
class Study:
    programs: list[Program]
    layout: Layout
    paths: int
    seeds: UInt32[np.ndarray, "position 2"]
    settings: dict[str, Any]  # the arguments that decide the results
    promoted: bool  # to float64, where JAX's default is float32

    @property
    def x64(self) -> bool:
        return self.programs[0].computation.x64

    @property
    def record(self) -> np.ndarray:
        return self.layout.record


def plan(
    problem: Problem | Mapping[str, Problem],
    method: Method | Mapping[str, Method],
    *,
    steps: int,
    paths: int,
    seed: int = 0,
    grid: Any = None,
    record: Any = None,
    metrics: MetricSpecs | None = None,
    keep: str = "paths",
    float64: bool = False,
) -> Study:
    names, methods = parse_named("method", method, Method)
    checks.integer("steps", steps)
    checks.integer("paths", paths)
    checks.seed(seed)
    if keep not in ("paths", "summaries"):
        raise ValueError(f'keep must be "paths" or "summaries", got {keep!r}')
    steps, paths, seed = int(steps), int(paths), int(seed)
    first, axes = parse_axes(problem, grid, methods)
    record = parse_record(record, steps)
    functions, dims = parse_metrics(metrics)

    def shared(cell: Cell) -> Cell:
        known = cell.problem.known(steps)
        return cell._replace(method=cell.method._for_sharing(known, is_watched=bool(functions)))

    by_method = [
        ((shared(cell), positions) for cell, positions in cells(first, each, axes, steps))
        for each in methods
    ]
    programs = programs_in_enough_precision(by_method, steps, functions, float64)
    own = [p.computation for p in programs if p.computation.has_own_parts]
    varying = [work.follow_randomness() for work in own]
    if paths > 1 and len(own) == len(programs) and not any(varying):
        warnings.warn(
            "nothing that is recorded depends on `noise` or on a `key`, so all paths are the same. "
            "A NumPy generator is run only once, when the study is compiled.",
            stacklevel=3,
        )
    named = {k: v for p in programs for k, v in p.cells[0].problem.dims.items()}
    variables = find_variables(programs, named | dims)
    check_names(variables, axes)
    section = section_size(len(record)) if keep == "summaries" else None
    settings = {
        "problem": problem,
        "method": method,
        "steps": steps,
        "paths": paths,
        "seed": seed,
        "grid": {k: v for axis in axes if axis.dim != SUITE for k, v in axis.values.items()},
        "metrics": metrics,
    }
    promoted = programs[0].computation.x64 and not jax.enable_x64.value
    layout = Layout(variables, names, axes, record, section)
    return Study(programs, layout, paths, seeds_by_position(seed, axes), settings, promoted)
