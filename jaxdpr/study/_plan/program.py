"""Cells that differ only in their numbers share one compiled program."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxdpr._xla.compiler import jit_for_one_core
from jaxdpr._xla.random_bits import as_words, from_words
from jaxdpr._xla.tracing.fresh import remembered
from jaxdpr._xla.tracing.jaxprs import digest
from jaxdpr.study._plan.computation import Computation, computation, in_its_context
from jaxdpr.study._plan.structure import Structure, count_bytes, split
from jaxdpr.study._simulate import Cell, Metrics, seed_words, simulate


class Inputs(NamedTuple):
    """What sets one chunk apart. The numbers are `shared` by its rows, or `swept` along them."""

    shared: list[Any]
    swept: list[Any]
    seed: Any
    paths: Any
    record: Any

    @property
    def form(self) -> tuple[Any, ...]:
        """The structure and the shapes, which are all that a compiled program depends on."""
        leaves, tree = jax.tree.flatten(self)
        return tree, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)


jax.export.register_namedtuple_serialization(Inputs, serialized_name="jaxdpr.Inputs")


@functools.partial(jit_for_one_core, static_argnums=0, donate_argnums=1)
@in_its_context
def _run_stretch(
    work: Computation, words: list[Array], span: Int[Array, "2"], inputs: Inputs
) -> tuple[list[Array], dict[str, Array]]:
    """Take a chunk from one step of `span` to the other. `words` are its rows, unless at step 0."""
    batch, (first, last) = work.batch(*inputs[:-1]), span
    words = lax.cond(first == 0, lambda _: as_words(work.first_rows(batch)), list, words)
    rows = from_words(words, work.path)
    rows, recorded = simulate(batch, rows, first, last, inputs.record, work.metrics)
    return as_words(rows), recorded


@dataclasses.dataclass
class Program:
    """The cells of one method that have one structure, and where their results belong."""

    method: int
    computation: Computation
    cells: list[Cell] = dataclasses.field(default_factory=list)
    numbers: list[list[Any]] = dataclasses.field(default_factory=list)
    positions: list[list[int]] = dataclasses.field(default_factory=list)

    @property
    def digest(self) -> str:
        """A checksum of all that decides the results of these cells."""
        return digest([self.computation.digest, self.numbers, self.positions])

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

    def inputs(
        self, cells: np.ndarray, paths: np.ndarray, seed: int, record: np.ndarray, sweep: bool
    ) -> Inputs:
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
        return Inputs(shared, swept, seed_words(seed), paths.astype(np.uint32), record)

    def lower(self, inputs: Inputs) -> jax.stages.Lowered:
        return _run_stretch.lower(self.computation, *_blank(self.computation, inputs), inputs)

    def serialize(self, inputs: Inputs, platform: str) -> bytes:
        """The program as StableHLO, which needs none of the code that it was traced from."""
        return _serialize(self.computation, *inputs.form, platform)


def _blank(work: Computation, inputs: Inputs) -> tuple[Any, Any]:
    """The shapes of a chunk's rows, and of a span."""
    words = jax.eval_shape(as_words, work.path)
    rows = [jax.ShapeDtypeStruct((*inputs.paths.shape, *x.shape), x.dtype) for x in words]
    return rows, jax.ShapeDtypeStruct((2,), jnp.int32)


@remembered
def _serialize(work: Computation, tree: Any, shapes: Any, platform: str) -> bytes:
    inputs = jax.tree.unflatten(tree, shapes)
    export = jax.export.export(_run_stretch, platforms=[platform])
    return bytes(export(work, *_blank(work, inputs), inputs).serialize())


def group(
    method: int,
    cells: Iterable[tuple[Cell, list[int]]],
    steps: int,
    metrics: Metrics,
    x64: bool,
) -> list[Program]:
    programs: dict[Structure, Program] = {}
    for cell, positions in cells:
        with jax.enable_x64(x64):
            structure, numbers = split(cell)
        if structure not in programs:
            programs[structure] = Program(method, computation(structure, steps, metrics, x64))
        programs[structure].cells.append(cell)
        programs[structure].numbers.append(numbers)
        programs[structure].positions.append(positions)
    return list(programs.values())
