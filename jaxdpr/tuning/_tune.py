"""Tuning hyperparameters by stochastic gradients through the simulation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method, Problem
from jaxdpr._xla.machine.devices import memory_needed, require_memory
from jaxdpr.study._plan.precision import programs_in_enough_precision
from jaxdpr.study._plan.program import Program
from jaxdpr.study._plan.recording import Metric, parse_metrics
from jaxdpr.study._progress import tqdm
from jaxdpr.study._simulate import Cell, seed_words
from jaxdpr.tuning._objective import Score, Scoring, lower
from jaxdpr.tuning._search_space import Point, SearchSpace, use_a_grid

LEARNING_RATE = 0.2
# Far from the optimum gradients can be many orders larger, so Adam must forget them quickly.
ADAM_DECAYS = (0.7, 0.9)
FACTORS = [10 ** (sign * power / 2) for power in range(1, 17) for sign in (-1, 1)]  # nearest first
NEARLY = 0.05  # the nearest start is taken that gains all but this share of what the best does


class Tuned(NamedTuple):
    """The outcome of `tune`.

    Attributes:
        problem: The problem, with any tuned values.
        method: The method, with the tuned values.
        values: The tuned values by key.
        before: The objective at the first values, on paths that the descent did not use.
        after: The objective at the tuned values, on the same paths. It is never the larger: if the
            descent found nothing better, the first values are returned.
        history: The objective and the values at each iteration.
    """

    problem: Problem
    method: Method
    values: dict[str, Any]
    before: float
    after: float
    history: xr.Dataset


def tune(
    problem: Problem,
    method: Method,
    parameters: str | Sequence[str],
    objective: Metric,
    *,
    steps: int,
    paths: int = 256,
    seed: int = 0,
    score: Score = "last",
    iterations: int = 200,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool = True,
) -> Tuned:
    """Tune hyperparameters by stochastic gradient descent through the simulation.

    It minimises the expectation of `objective`, starting from the values in `problem` and `method`.

    Args:
        problem: The problem to simulate.
        method: The method to start from.
        parameters: Dotted keys as in a grid, such as "method.slope". Each is a float or an array.
        objective: A variable's name, or a function from a `Snapshot` to a number.
        steps: The number of measurements in each path.
        paths: The number of fresh paths in each iteration.
        seed: Any non-negative integer.
        score: "last" takes the objective at the last step, and "mean" averages it over all steps.
            "greedy" averages too, but ignores each step's effect on later steps.
        iterations: The number of gradient steps.
        optimizer: By default Adam, with a learning rate that decays to zero. A step of 0.1 changes
            a value by about a tenth of itself. Only the default begins with a search over orders of
            magnitude.
        progress: Whether to show a progress bar.

    Returns:
        A named tuple of the tuned `problem`, `method` and `values`, the objective `before` and
        `after` tuning, and the `history` of the iterations.
    """
    checks.instance("problem", problem, Problem)
    checks.instance("method", method, Method)
    checks.integer("steps", steps)
    checks.integer("iterations", iterations)
    checks.integer("paths", paths, most=2**32 // (iterations + 1))
    checks.seed(seed)
    if score not in get_args(Score):
        raise ValueError(f"score must be one of {get_args(Score)}, got {score!r}")
    if not isinstance(objective, str) and not callable(objective):
        raise TypeError(f"objective must be a variable's name or a function, got {objective!r}")
    if not (keys := [parameters] if isinstance(parameters, str) else list(parameters)):
        raise ValueError("parameters is empty; name at least one, such as 'method.slope'")
    if searches_scale := optimizer is None:
        optimizer = optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, iterations), *ADAM_DECAYS)
    checks.instance("optimizer", optimizer, optax.GradientTransformation)

    method.check(problem.known(steps))
    space = SearchSpace(Cell(problem, method), keys, int(steps))
    variable = objective if isinstance(objective, str) else "objective"
    metrics = parse_metrics(None if isinstance(objective, str) else {variable: objective})[0]
    (program,) = programs_in_enough_precision([[(space.cell, [0])]], space.steps, metrics)
    with jax.enable_x64(program.computation.x64):
        evaluate = _compile(program, space, variable, score, seed, paths)
        first, before = space.values(space.start), evaluate(space, space.start, 0)[0]
        _check_start(space, evaluate, score)
        near = _best_scale(space, evaluate) if searches_scale else space
        visited, scores = _descend(near, evaluate, optimizer, iterations, progress)
        best = visited[np.flatnonzero(np.isfinite(scores))[-1]]
        values, after = near.values(best), evaluate(near, best, 0)[0]
        history = _history(
            [first, *map(near.values, visited[1:])],
            [evaluate(space, space.start, 1)[0], *scores[1:]],
        )
    if not after <= before:
        values, after = first, before
    return Tuned(*space.build(values), values, before, after, history)


Evaluate = Callable[[SearchSpace, Point, int], tuple[float, Point]]


def _compile(
    program: Program, space: SearchSpace, variable: str, score: Score, seed: int, paths: int
) -> Evaluate:
    """Compile the function from a point and a batch number to the objective and its gradient."""
    work, (numbers,), leaves = program.computation, program.numbers, space.leaves
    fixed = jax.device_put([None if i in leaves.values() else x for i, x in enumerate(numbers)])
    words = seed_words(seed)

    def free(values: dict[str, Any]) -> list[Any]:
        own = {leaves[k]: np.asarray(x, numbers[leaves[k]].dtype) for k, x in values.items()}
        return [own.get(index) for index in range(len(numbers))]

    rows = jax.ShapeDtypeStruct((paths,), np.uint32)
    compiled = lower(
        Scoring(work, variable, score), fixed, free(space.first), words, rows
    ).compile()
    advice = "Use fewer, and more iterations."
    require_memory(memory_needed(compiled), f"a gradient over {paths:,} paths", advice)

    def evaluate(space: SearchSpace, point: Point, batch: int) -> tuple[float, Point]:
        rows = np.arange(batch * paths, (batch + 1) * paths, dtype=np.uint32)
        value, gradient = jax.device_get(compiled(fixed, free(space.values(point)), words, rows))
        return float(value), space.pull_back(point, {k: gradient[i] for k, i in leaves.items()})

    return evaluate


def _best_scale(space: SearchSpace, evaluate: Evaluate) -> SearchSpace:
    """Start from the best order of magnitude of each hyperparameter in turn.

    Far from the optimum an objective is often flat, or slopes the wrong way.
    """
    for key in space.leaves:
        points = (space.rescaled(key, factor) for factor in FACTORS)
        tried = [(x, *evaluate(space, x, 1)) for x in (space.start, *points) if x is not None]
        usable = [
            (x, value)
            for x, value, slope in tried[1:]
            if np.isfinite([value, *slope]).all() and slope.any()
        ]
        first = tried[0][1]
        least = min([first, *(value for _, value in usable)])
        enough = least + NEARLY * (first - least)
        best = next((x for x, value in usable if value <= enough < first), space.start)
        if best is not space.start:
            space = SearchSpace(space.build(space.values(best)), list(space.leaves), space.steps)
    return space


def _check_start(space: SearchSpace, evaluate: Evaluate, score: Score) -> None:
    """Raise if the objective is not finite at the start, or if a parameter has no gradient.

    The gradient is also taken at a nearby point, in case the start merely happens to be stationary.
    """
    value, gradient = evaluate(space, space.start, 0)
    if not np.isfinite([value, *gradient]).all():
        what = "gradient of the objective" if np.isfinite(value) else "objective"
        raise ValueError(
            f"the {what} is not finite at the first values. Start from others, or look at the "
            "paths with jd.replay."
        )
    for key, moves in space.unflatten(
        (gradient != 0) | (evaluate(space, space.nudged, 0)[1] != 0)
    ).items():
        if not moves.any():
            greedy = ", only through earlier steps, which score='greedy' ignores" * (
                score == "greedy"
            )
            reason = (
                f"its gradient is zero, so it acts only through comparisons{greedy}, or not at all"
            )
            raise use_a_grid(key, reason)


def _descend(
    space: SearchSpace,
    evaluate: Evaluate,
    optimizer: optax.GradientTransformation,
    iterations: int,
    progress: bool,
) -> tuple[list[Point], list[float]]:
    """Run the optimizer, and return each point visited and its objective.

    From a point whose objective or gradient is not finite, it goes half way back to the last good
    one.
    """
    point = last_good = space.start
    unit = abs(evaluate(space, point, 1)[0]) or 1
    state = optimizer.init(jnp.asarray(point))
    update = jax.jit(jax.numpy_dtype_promotion("standard")(optimizer.update))  # as Adam needs
    points, scores = [], []
    for batch in tqdm(range(1, iterations + 1), disable=not progress, leave=False):
        value, gradient = evaluate(space, point, batch)
        points.append(point)
        if np.isfinite([value, *gradient]).all():
            change, state = update(gradient / unit, state, point)
            last_good, goal = point, point + np.asarray(change)
        else:
            value, goal = np.nan, (point + last_good) / 2
        scores.append(value)
        point = space.towards(last_good, goal)
    if not np.isfinite(scores).any():
        raise ValueError("the objective or its gradient is not finite on some paths")
    return points, scores


def _history(visited: list[dict[str, Any]], scores: list[float]) -> xr.Dataset:
    variables: dict[str, Any] = {"objective": ("iteration", scores)}
    for key, first in visited[0].items():
        dims = "iteration", *(f"{key}_{axis}" for axis in range(np.ndim(first)))
        variables[key] = dims, np.array([values[key] for values in visited])
    return xr.Dataset(variables, {"iteration": np.arange(len(visited))})
