"""Cells that differ only in their numbers share one compiled program."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdpr._xla.compiler import jit_for_one_core
from jaxdpr.study._plan.fingerprint import digest, facts
from jaxdpr.study._simulate import (
    NOISE_BLOCK,
    Batch,
    Cell,
    Metrics,
    draw_noise,
    measure,
    path_keys,
    seed_words,
    simulate,
    start,
    step,
    take_steps,
)


class Structure(NamedTuple):
    """A cell without its numbers. It is hashable, so compilations can be cached by it."""

    treedef: Any
    static: tuple[Any, ...]
    shapes: tuple[jax.ShapeDtypeStruct | None, ...]
    code: str = ""  # a digest of the user's code, so that editing a global that it reads recompiles

    def with_code(self, metrics: Metrics) -> "Structure":
        """This structure with a digest of the user's code, so that edited code is recompiled."""
        code = facts(cell=self.build([0] * len(self.static)), metrics=metrics)
        return self._replace(code=digest(code))

    def build(self, *parts: list[Any]) -> Cell:
        """Rebuild the cell from lists of leaves, in which None marks a leaf held by another."""
        leaves = zip(self.static, *parts, strict=True)
        return self.treedef.unflatten(next(x for x in leaf if x is not None) for leaf in leaves)


def split(cell: Cell) -> tuple[Structure, list[np.ndarray | None]]:
    """Split a cell into its structure and its numbers, which are its floats and arrays.

    Integers belong to the structure, because they fix shapes and periods.
    """
    leaves, treedef = jax.tree.flatten(cell)
    leaves = [x.item() if isinstance(x, np.integer | np.bool_) else x for x in leaves]
    numbers = [_as_number(x) if eqx.is_array(x) or isinstance(x, float) else None for x in leaves]
    static = tuple(x if number is None else None for x, number in zip(leaves, numbers, strict=True))
    shapes = tuple(None if x is None else jax.ShapeDtypeStruct(x.shape, x.dtype) for x in numbers)
    return Structure(treedef, static, shapes), numbers


def _as_number(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    number = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if array.dtype.kind in "iu" and (lost := array[array != number]).size:
        raise ValueError(
            f"a field holds the integer {lost[0]:,}, which {number.dtype} cannot: give it as a "
            "float, or turn on jax_enable_x64"
        )
    return number


class Footprint(NamedTuple):
    """The memory that one path needs and the variables that it records, found by tracing."""

    working_bytes: int
    variables: dict[str, jax.ShapeDtypeStruct]


def count_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _first_look(
    structure: Structure, steps: int, metrics: Metrics, numbers: list[Any], seed: Array
) -> tuple[Any, dict[str, Array]]:
    cell, keys, n = structure.build(numbers), path_keys(seed, jnp.uint32(0)), jnp.int32(1)
    path, noise = start(cell, keys, steps), draw_noise(cell, keys, n)
    if any(x.weak_type and x.dtype.kind == "i" for x in map(jax.typeof, jax.tree.leaves(path))):
        # A loop promotes a Python 0 in the state to a float if a step does, and that changes the
        # dtypes of the variables. So trace the loop too.
        path = take_steps(functools.partial(step, cell, keys), path, noise, n, 0, NOISE_BLOCK)
    return (path, noise), measure(cell, path, n, metrics)


@functools.partial(jit_for_one_core, static_argnums=(0, 1, 2))
def _run_chunk(
    structure: Structure,
    steps: int,
    metrics: Metrics,
    shared: list[Any],
    swept: list[Any],
    seed: Array,
    paths: Array,
    record: Array,
) -> dict[str, Array]:
    batch = Batch.of(functools.partial(structure.build, shared), swept, seed, paths)
    return simulate(batch, record, steps, metrics)


@dataclasses.dataclass
class Program:
    """The cells of one method that have one structure, and where their results belong."""

    method: int
    structure: Structure
    steps: int
    metrics: Metrics
    numbers: list[list[Any]] = dataclasses.field(default_factory=list)
    positions: list[list[int]] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def footprint(self) -> Footprint:
        arguments = self.structure, self.steps, self.metrics, self.numbers[0], seed_words(0)
        working, variables = _first_look.eval_shape(*arguments)
        return Footprint(count_bytes(working), variables)

    @functools.cached_property
    def varies(self) -> list[bool]:
        """For each leaf, whether it differs between cells."""
        return [
            any(not np.array_equal(first, other) for other in others)
            for first, *others in zip(*self.numbers, strict=True)
        ]

    @property
    def swept_bytes(self) -> int:
        """The size of the numbers that differ between cells, which each row needs a copy of."""
        return count_bytes(list(itertools.compress(self.numbers[0], self.varies)))

    def arguments(
        self, cells: np.ndarray, paths: np.ndarray, seed: int, record: np.ndarray, sweep: bool
    ) -> tuple[Any, ...]:
        """The inputs of a chunk whose rows have these cells and paths.

        Without `sweep`, all rows must be in the same cell.
        """
        shared = list(self.numbers[cells[0]])
        swept: list[Any] = [None] * len(shared)
        if sweep:
            distinct, of_row = np.unique(cells, return_inverse=True)
            for leaf in itertools.compress(itertools.count(), self.varies):
                values = np.stack([self.numbers[cell][leaf] for cell in distinct])
                shared[leaf], swept[leaf] = None, values[of_row]
        return shared, swept, seed_words(seed), paths.astype(np.uint32), record

    def lower(self, arguments: tuple[Any, ...]) -> jax.stages.Lowered:
        return _run_chunk.lower(self.structure, self.steps, self.metrics, *arguments)

    def serialize(self, arguments: tuple[Any, ...], platform: str) -> bytes:
        """The program as StableHLO, which needs none of the code that it was traced from."""
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
        static = self.structure, self.steps, self.metrics
        return _serialize(static, tree, shapes, platform, jax.enable_x64.value)


@functools.lru_cache(maxsize=32)
def _serialize(static: Any, tree: Any, shapes: Any, platform: str, x64: bool) -> bytes:
    export = jax.export.export(_run_chunk, platforms=[platform])
    return bytes(export(*static, *jax.tree.unflatten(tree, shapes)).serialize())


def group(
    method: int, cells: Iterable[tuple[Cell, list[int]]], steps: int, metrics: Metrics
) -> list[Program]:
    programs: dict[Structure, Program] = {}
    for cell, positions in cells:
        structure, numbers = split(cell)
        program = programs.setdefault(structure, Program(method, structure, steps, metrics))
        program.numbers.append(numbers)
        program.positions.append(positions)
    for structure, program in programs.items():
        program.structure = structure.with_code(metrics)
    return list(programs.values())
