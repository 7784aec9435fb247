"""`replay`: runs one path of a study again, and keeps everything that happened along it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PyTree, UInt32

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method, Problem, Snapshot
from jaxdpr._xla.compiler import jit_for_one_core
from jaxdpr._xla.machine.devices import LEAST_LIGHT_ROWS, LEAST_ROWS, require_memory
from jaxdpr.study._analysis.summaries import ALGORITHM
from jaxdpr.study._plan.computation import Computation, in_its_context
from jaxdpr.study._plan.grid import Axis, cells, parse_axes, parse_named, seeds_by_position
from jaxdpr.study._plan.precision import programs_in_enough_precision
from jaxdpr.study._plan.recording import MetricSpecs, parse_metrics, parse_record
from jaxdpr.study._plan.structure import count_bytes
from jaxdpr.study._simulate import (
    NOISE_BLOCK,
    Path,
    PathKeys,
    draw_noise,
    observe,
    start,
    widened,
)

COPIES = 6  # the copies of the history that are in memory at once while it is built
SMALL_HISTORY_BYTES = 2**22  # a history this small is run in as many rows as a study would use


@dataclasses.dataclass(frozen=True, repr=False)
class Replay:
    """The history of one path. Each array is NumPy, and has the steps along its first axis.

    Attributes:
        problem: The problem, with the values of the grid cell.
        method: The method, likewise.
        step: The steps that were kept.
        action: What the method asked for at each step.
        observation: The result of that measurement.
        world: The problem's world after the step.
        state: The method's state after the step.
        estimate: The method's estimate from that state.
        variables: What a study records. `replay["mse"]` reads one.
    """

    problem: Problem
    method: Method
    step: Int[np.ndarray, " step"]
    action: PyTree
    observation: PyTree
    world: PyTree
    state: PyTree
    estimate: PyTree
    variables: dict[str, np.ndarray]

    def __getitem__(self, variable: str) -> np.ndarray:
        if variable not in self.variables:
            raise KeyError(f"variable {variable!r} is not one of {list(self.variables)}")
        return self.variables[variable]

    def at(self, step: int) -> Snapshot:
        """A `Snapshot` after `step` measurements, whose state the method's functions accept."""
        checks.integer("step", step, most=self.step[-1])
        index = np.searchsorted(self.step, step)
        if self.step[index] != step:
            raise ValueError(f"step {step} was not kept; the next that was is {self.step[index]}")
        history = self.world, self.state, self.estimate, self.step
        now = jax.tree.map(lambda x: jnp.asarray(x[index]), history)
        return Snapshot(self.problem, self.method, *now)

    def __repr__(self) -> str:
        names = f"{type(self.method).__name__} on {type(self.problem).__name__}"
        return f"<Replay of {names}: {len(self.step):,} steps of {', '.join(self.variables)}>"


def replay(
    problem: Problem | Mapping[str, Problem],
    method: Method | Mapping[str, Method],
    *,
    steps: int,
    path: int = 0,
    seed: int = 0,
    grid: Any = None,
    cell: Mapping[str, Any] | None = None,
    record: Any = None,
    metrics: MetricSpecs | None = None,
) -> Replay:
    """Run one path of a study again, and keep its whole state at every step.

    Args:
        problem: As given to `run`.
        method: As given to `run`.
        steps: As given to `run`.
        path: The path's number in the study.
        seed: As given to `run`.
        grid: As given to `run`.
        cell: Which method, problem and point of the grid, as for `result.sel`:
            `{"algorithm": "DP", "problem.sigma": 40}`.
        record: The steps to keep; all by default. The last is always kept.
        metrics: As given to `run`.
    """
    checks.integer("steps", steps)
    checks.integer("path", path, least=0)
    checks.seed(seed)
    steps = int(steps)
    names, methods = parse_named("method", method, Method)
    first, axes = parse_axes(problem, grid, methods)
    kept = None if record is None else parse_record(record, steps)
    index, position = _locate(cell, names, axes)
    # The whole study decides the precision.
    by_method = [cells(first, each, axes, steps) for each in methods]
    work, chosen, numbers = next(
        (program.computation, own, numbers)
        for program in programs_in_enough_precision(by_method, steps, parse_metrics(metrics)[0])
        for own, numbers, positions in zip(
            program.cells, program.numbers, program.positions, strict=True
        )
        if program.method == index and position in positions
    )
    arguments = work, numbers, seeds_by_position(seed, axes)[position]

    with jax.enable_x64(work.x64):
        count, one = steps if kept is None else len(kept), np.ones(1, np.int32)
        rows = np.full(1 if work.prints else LEAST_LIGHT_ROWS, path, np.uint32)
        size = count * count_bytes(_history.eval_shape(*arguments, rows, one, one))
        advice = "Keep fewer of them, with record=."
        require_memory(COPIES * size, f"a replay of {count:,} steps", advice)
        rows = rows if size <= SMALL_HISTORY_BYTES else rows[:LEAST_ROWS]
        kept = np.arange(1, steps + 1, dtype=np.int32) if kept is None else kept
        history = _history(*arguments, rows, np.union1d(kept - 1, kept), kept)
    return Replay(*chosen, kept, *jax.device_get(history))


def _locate(cell: Any, names: list[str] | None, axes: list[Axis]) -> tuple[int, int]:
    """The index of the method that `cell` names, and the position of its point in the grid."""
    if cell is not None:
        checks.instance("cell", cell, Mapping)
    labels = dict(cell or {})
    method = 0 if names is None else _pick(labels, ALGORITHM, names)
    point = [_pick_point(labels, axis) for axis in axes]
    if labels:
        raise ValueError(
            f"cell has {list(labels)}, which the study lacks: give the grid= and the methods "
            "that run() was given"
        )
    return method, int(np.ravel_multi_index(point, [len(x.labels) for x in axes])) if axes else 0


def _pick_point(labels: dict[str, Any], axis: Axis) -> int:
    """By the axis's own label, or by the values of keys that move together along it."""
    given = {key: labels.pop(key) for key in axis.coords if key in labels}
    if not given:
        return _pick(labels, axis.dim, axis.labels)
    matches = np.all([[x == value for x in axis.coords[key]] for key, value in given.items()], 0)
    if matches.sum() != 1:
        raise ValueError(f"{matches.sum()} points have {given}; choose one by {axis.dim!r}")
    return int(matches.argmax())


def _pick(labels: dict[str, Any], key: str, choices: list[Any]) -> int:
    """Take an entry out of `labels`, and find it among the choices."""
    if key not in labels:
        raise ValueError(f"cell must say which {key!r} to replay, from {choices}")
    if (label := labels.pop(key)) not in choices:
        raise ValueError(f"cell[{key!r}] must be one of {choices}, got {label!r}")
    return choices.index(label)


@functools.partial(jit_for_one_core, static_argnums=0)
@in_its_context
def _history(
    work: Computation,
    numbers: list[Any],
    seed: Array,
    paths: UInt32[Array, " row"],
    stops: Int[Array, " stop"],
    kept: Int[Array, " step"],
) -> tuple[Any, ...]:
    """The action, observation, world, state, estimate and variables of the path at `kept`.

    `stops` holds the kept steps and the step before each. The states come from the study's own
    loop, which cannot also return observations, as that would change how XLA rounds. So each
    measurement is made again, from the state before it.
    """
    cell, batch = work.structure.build(numbers), work.batch(numbers, None, seed, paths)

    def first_look(keys: PathKeys) -> tuple[Any, ...]:
        world, state = start(cell, keys, work.steps)
        return world, state, cell.method.estimate(state)

    def read_leaf(index: int, snapshot: Snapshot) -> Array:
        return jax.tree.leaves((snapshot.world, snapshot.state, snapshot.estimate))[index]

    shapes, tree = jax.tree.flatten(jax.eval_shape(jax.vmap(first_look), batch.keys))
    leaves = {f"<leaf {i}>": functools.partial(read_leaf, i) for i in range(len(shapes))}
    variables = work.simulate(batch, stops, tuple(leaves.items()))
    world, state, estimate = jax.tree.unflatten(tree, [variables.pop(name) for name in leaves])

    def measure_again(keys: PathKeys, before: Path, n: Array) -> tuple[Any, Any]:
        block, used = jnp.divmod(n - 1, NOISE_BLOCK)
        noise = jax.tree.map(lambda x: x[used], draw_noise(cell, keys, block))
        return observe(cell, keys, before, noise, widened(n, batch.long_clock))[1:]

    def look(index: Array) -> tuple[Any, ...]:
        before = jax.tree.map(lambda x: x[:, index - 1], Path(world, state))
        action, y = jax.vmap(measure_again, (0, 0, None))(batch.keys, before, stops[index])
        after = jax.tree.map(lambda x: x[:, index], (world, state, estimate, variables))
        return jax.tree.map(lambda x: x[0], (action, y, *after))

    return lax.map(look, jnp.searchsorted(stops, kept))
