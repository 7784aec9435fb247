"""The simulation loop: one step of one path, and a batch of paths through time.

The loops over time are outside `vmap`. So a `lax.cond` on the step number n runs only one branch.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree, UInt32

from jaxdpr._protocol import Method, Problem, Snapshot
from jaxdpr._xla.kernels import write
from jaxdpr._xla.loops import light_loop, plain_loop
from jaxdpr._xla.random_bits import GENERATOR, with_any_sampler
from jaxdpr._xla.tracing.rows import map_rows

NOISE_BLOCK = 64  # steps drawn at once; fixed, so that noise does not depend on a study's length
N = jax.ShapeDtypeStruct((), jnp.int32)  # stands for the step number when a function is traced

Carry = TypeVar("Carry")
Metrics = tuple[tuple[str, Callable[[Snapshot], Any]], ...]


class PathKeys(NamedTuple):
    """Independent streams, so that what a method draws never disturbs the problem's noise."""

    world: PRNGKeyArray
    noise: PRNGKeyArray
    init: PRNGKeyArray
    ask: PRNGKeyArray
    tell: PRNGKeyArray


def seed_words(seed: int, problem: str = "") -> UInt32[np.ndarray, "2"]:
    """Two 32-bit words of key data from a seed of any size, the same with or without x64.

    Each problem of a suite gets its own, from its name, so that adding one changes no other.
    """
    return np.random.SeedSequence(seed, spawn_key=tuple(problem.encode())).generate_state(2)


def path_keys(seed: UInt32[Array, "2"], path: UInt32[Array, ""]) -> PathKeys:
    key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl=GENERATOR), path)
    return PathKeys(*jax.random.split(key, len(PathKeys._fields)))


class Cell(NamedTuple):
    """One point of a grid: a problem and a method, with their hyperparameters."""

    problem: Problem
    method: Method


class Path(NamedTuple):
    """All that changes along a sample path."""

    world: PyTree
    state: PyTree


def start(cell: Cell, keys: PathKeys, steps: int) -> Path:
    problem, method = cell
    known = problem.known(steps)
    state = with_any_sampler(lambda key: method.init(key, known), keys.init)
    return Path(with_any_sampler(problem.init, keys.world), state)


def draw_noise(cell: Cell, keys: PathKeys, block: Int[Array, ""]) -> PyTree[Array]:
    return with_any_sampler(cell.problem.noise, jax.random.fold_in(keys.noise, block), NOISE_BLOCK)


def observe(
    cell: Cell, keys: PathKeys, path: Path, noise: PyTree[Array], n: Int[Array, ""]
) -> tuple[PyTree, PyTree, PyTree]:
    """The first half of step n: the new world, the method's action, and its result y."""
    action = with_any_sampler(cell.method.ask, jax.random.fold_in(keys.ask, n), path.state, n)
    world, y = with_any_sampler(cell.problem.observe, path.world, action, noise, n)
    return world, action, y


def step(cell: Cell, keys: PathKeys, path: Path, noise: PyTree[Array], n: Int[Array, ""]) -> Path:
    world, action, y = observe(cell, keys, path, noise, n)
    key = jax.random.fold_in(keys.tell, n)
    return Path(world, with_any_sampler(cell.method.tell, key, path.state, action, y, n))


def widened(n: Int[Array, ""], long_clock: bool) -> Int[Array, ""]:
    """The step number, in 64 bits for a long clock. Like a Python int, it widens no array."""
    return jnp.vectorize(functools.partial(lax.full_like, 0))(n) if long_clock else n


def measure(cell: Cell, path: Path, n: Int[Array, ""], metrics: Metrics) -> dict[str, Array]:
    """Everything that is recorded after n measurements. A metric of None is left out."""
    return with_any_sampler(lambda path: _measure(cell, path, n, metrics), path)


def _measure(cell: Cell, path: Path, n: Int[Array, ""], metrics: Metrics) -> dict[str, Array]:
    problem, method = cell
    estimate = method.estimate(path.state)
    scores, diagnostics = problem.metrics(path.world, estimate), method.diagnostics(path.state)
    if both := scores.keys() & diagnostics.keys():
        raise ValueError(f"the problem and the method both record {both.pop()!r}; rename one")
    values = scores | diagnostics
    snapshot = Snapshot(problem, method, path.world, path.state, estimate, n)
    for name, metric in metrics:
        if name in values:
            raise ValueError(f"metrics[{name!r}] is recorded already; give yours another name")
        values[name] = metric(snapshot)
    return {name: _as_variable(name, value) for name, value in values.items() if value is not None}


def _as_variable(name: str, value: Any) -> Array:
    try:
        array = jnp.asarray(value)
    except TypeError as error:
        raise TypeError(f"{name!r} must be one array, got a {type(value).__name__}") from error
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name!r} is complex; record its real and imaginary parts apart")
    return array


class Batch(NamedTuple):
    """Rows that are simulated together. Each row's cell is built from its part of `swept`."""

    build_cell: Callable[[PyTree[Array]], Cell]
    swept: PyTree[Array]
    keys: PathKeys
    long_clock: bool

    @classmethod
    def of(cls, build: Any, swept: PyTree, seed: Array, paths: Array, long_clock: bool) -> Self:
        """`seed` is one pair of words, or a pair for each path."""
        seeds = jnp.broadcast_to(seed, (len(paths), 2))
        return cls(build, swept, jax.vmap(path_keys)(seeds, paths), long_clock)

    def _each_row(self, function: Callable[..., Any], *rows: Any) -> Any:
        def one_row(own: PyTree[Array], *row: Any) -> Any:
            return function(self.build_cell(own), *row)

        return map_rows(one_row, self.swept, self.keys, *rows)

    def start(self, steps: int) -> Path:
        return self._each_row(functools.partial(start, steps=steps))

    def draw_noise(self, block: Array) -> PyTree[Array]:
        """The noise of one block of steps, with shape (step, row, ...)."""
        by_row = self._each_row(functools.partial(draw_noise, block=block))
        return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), by_row)

    def step(self, rows: Path, noise: PyTree[Array], n: Array) -> Path:
        """Take step n, which is one number, or a copy of it for each row."""
        n = widened(n, self.long_clock)
        if n.ndim:
            return self._each_row(step, rows, noise, n)
        return self._each_row(functools.partial(step, n=n), rows, noise)

    def measure(self, rows: Path, n: Array, metrics: Metrics) -> dict[str, Array]:
        n = widened(n, self.long_clock)
        return self._each_row(lambda cell, _, path: measure(cell, path, n, metrics), rows)


def take_steps(
    step: Callable[[Carry, Any, Array], Carry],
    carry: Carry,
    noise: Any,
    block: Array,
    start: Any,
    stop: Any,
    loop: Callable[..., Carry] = plain_loop,
) -> Carry:
    """Call `step(carry, noise, n)` for the steps from `start` up to `stop` of a block of noise."""

    def one_step(carry: Carry, now: Any, index: Array) -> Carry:
        return step(carry, now, block * NOISE_BLOCK + jnp.int32(index) + 1)

    return loop(one_step, carry, noise, start, stop)


def simulate(
    batch: Batch,
    rows: Path,
    first: Array,
    last: Array,
    record: Int[Array, " step"],
    metrics: Metrics,
    recorded: dict[str, Array] | None = None,
) -> tuple[Path, dict[str, Array]]:
    """Take rows that have made `first` steps on to step `last`, which may not be past `record`.

    Returns the rows, and each variable with shape (step, row, ...). Its values up to step `first`
    are those of `recorded`, and those after step `last` mean nothing.
    """

    def advance(carry: tuple[Array, Path, Any], stop: Array) -> tuple[Array, Path, Any]:
        """Run to `stop` or to the end of the block of noise, whichever comes first."""
        done, rows, noise = carry
        block, used = jnp.divmod(done, NOISE_BLOCK)
        noise = lax.cond((used == 0) | (done == first), draw_noise, lambda _: noise, block)
        count = jnp.minimum(stop - done, NOISE_BLOCK - used)
        only_scalars = all(leaf.ndim == 1 for leaf in jax.tree.leaves(rows))
        loop = light_loop if only_scalars else plain_loop
        rows = take_steps(batch.step, rows, noise, block, used, used + count, loop)
        return done + count, rows, noise

    measure = jax.jit(functools.partial(batch.measure, metrics=metrics), inline=True)
    draw_noise = jax.jit(batch.draw_noise, inline=True)  # so that each is traced once

    def to_next_record(carry: tuple[Any, Array, Any]) -> tuple[Any, Array, Any]:
        now, index, recorded = carry
        stop = jnp.minimum(record[index], last)
        now = lax.while_loop(lambda now: now[0] < stop, lambda now: advance(now, stop), now)
        values = measure(now[1], stop)
        return now, index + 1, {k: write(x, index, values[k]) for k, x in recorded.items()}

    no_noise = jax.tree.map(jnp.zeros_like, draw_noise.eval_shape(first))
    if recorded is None:
        shapes = jax.eval_shape(measure, rows, first)
        recorded = {name: jnp.zeros((len(record), *x.shape), x.dtype) for name, x in shapes.items()}
    passed = jnp.sum((record <= first) & (first > 0), dtype=jnp.int32)  # a replay records step 0
    carry = (first, rows, no_noise), passed, recorded
    (_, rows, _), _, recorded = lax.while_loop(lambda c: c[0][0] < last, to_next_record, carry)
    return rows, recorded
