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

from jaxdpr._numbers.counts import Counts, is_stand_in, traced_counts
from jaxdpr._xla.compiler import export, jit_for_one_core
from jaxdpr._xla.machine.target import tracing_for
from jaxdpr._xla.random_bits import as_words, from_words
from jaxdpr._xla.tracing.fresh import remembered
from jaxdpr._xla.tracing.jaxprs import digest
from jaxdpr.study._plan.computation import Computation, computation, in_its_context
from jaxdpr.study._plan.recording import OfGivenMethod
from jaxdpr.study._plan.structure import Structure, count_bytes, split
from jaxdpr.study._simulate import Cell, Metrics, simulate

WINDOW, WINDOW_BYTES = 32, 2**13  # the most records that a row keeps on the device


class Inputs(NamedTuple):
    """What sets one chunk apart. The numbers are `shared` by its rows, or `swept` along them."""

    shared: list[Any]
    swept: list[Any]
    seeds: Any
    paths: Any
    record: Any
    """The steps to record, in rows of one length, with the last repeated to fill up."""

    @property
    def windows(self) -> list["Inputs"]:
        """A program takes one row of `record` at a time, so that it serves any number of them."""
        return [self._replace(record=window) for window in self.record]

    @property
    def form(self) -> tuple[Any, ...]:
        """The structure and the shapes, which are all that a compiled program depends on."""
        leaves, tree = jax.tree.flatten(self)
        return tree, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)


jax.export.register_namedtuple_serialization(Inputs, serialized_name="jaxdpr.Inputs")


Progress = tuple[list[Array], dict[str, Array]]
"""The rows of a chunk as plain words, and what they have recorded. Both stay on the device."""


@functools.partial(jit_for_one_core, static_argnums=0, donate_argnums=1)
@in_its_context
def _run_stretch(
    work: Computation, chunk: Progress, span: Int[Array, "2"], inputs: Inputs
) -> Progress:
    """Take a chunk from one step of `span` to the other. At step 0, what it holds is ignored."""
    batch, (words, recorded), (first, last) = work.batch(*inputs[:-1]), chunk, span
    words = lax.cond(first == 0, lambda _: as_words(work.first_rows(batch)), list, words)
    rows = from_words(words, work.path)
    rows, recorded = simulate(batch, rows, first, last, inputs.record, work.metrics, recorded)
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
        self,
        cells: np.ndarray,
        paths: np.ndarray,
        seeds: np.ndarray,
        record: np.ndarray,
        sweep: bool,
    ) -> Inputs:
        """The inputs of a chunk whose rows have these cells and paths.

        There are `seeds` for each position in the grid. Without `sweep`, all rows must be in the
        same cell.
        """
        shared = list(self.numbers[cells[0]])
        swept: list[Any] = [None] * len(shared)
        if sweep:
            distinct, of_row = np.unique(cells, return_inverse=True)
            for leaf in itertools.compress(itertools.count(), self.varies):
                values = np.stack([self.numbers[cell][leaf] for cell in distinct])
                shared[leaf], swept[leaf] = None, values[of_row]
        windows = np.append(record, record[-1:].repeat(-len(record) % self.window))
        seeds, paths = seeds[self._first_positions[cells]], paths.astype(np.uint32)
        return Inputs(shared, swept, seeds, paths, windows.reshape(-1, self.window))

    @functools.cached_property
    def _first_positions(self) -> np.ndarray:
        return np.array([own[0] for own in self.positions])

    @functools.cached_property
    def window(self) -> int:
        each = count_bytes(self.computation.footprint.variables)
        return int(np.clip(WINDOW_BYTES // max(each, 1), 1, WINDOW))

    def trace(self, inputs: Inputs, platform: str) -> jax.stages.Traced:
        with tracing_for(platform):
            return _run_stretch.trace(self.computation, *_blank(self.computation, inputs), inputs)

    def lower(self, inputs: Inputs, platform: str) -> jax.stages.Lowered:
        with tracing_for(platform):  # some operations are traced only now
            return self.trace(inputs, platform).lower()

    def serialize(self, inputs: Inputs, platform: str) -> bytes:
        """The program as StableHLO, which needs none of the code that it was traced from."""
        return _serialize(self.computation, *inputs.form, platform)


def _blank(work: Computation, inputs: Inputs) -> tuple[Any, Any]:
    """The shapes of a chunk's `Progress`, and of a span."""

    def stacked(tree: Any, *lengths: int) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*lengths, *x.shape), x.dtype), tree)

    rows = stacked(jax.eval_shape(as_words, work.path), *inputs.paths.shape)
    recorded = stacked(work.variables, *inputs.record.shape, *inputs.paths.shape)
    return (rows, recorded), jax.ShapeDtypeStruct((2,), jnp.int32)


@remembered
def _serialize(work: Computation, tree: Any, shapes: Any, platform: str) -> bytes:
    inputs = jax.tree.unflatten(tree, shapes)
    return export(_run_stretch, platform, work, *_blank(work, inputs), inputs)


def group(
    method: int,
    cells: Iterable[tuple[Cell, list[int]]],
    steps: int,
    metrics: Metrics,
    x64: bool,
) -> list[Program]:
    """Cells with different counts, such as periods, share their compilation but never a chunk.

    So work that is due at some steps is due on every row or on none, and can be skipped.
    """
    programs: dict[tuple[Structure, Counts], Program] = {}
    for cell, positions in cells:
        with jax.enable_x64(x64):
            structure, numbers = split(cell)
        if (key := (structure, counts := traced_counts(cell.method))) not in programs:
            own = metrics
            if is_stand_in(cell.method):
                own = tuple((name, OfGivenMethod(x, counts)) for name, x in metrics)
            programs[key] = Program(method, computation(structure, steps, own, x64))
        programs[key].cells.append(cell)
        programs[key].numbers.append(numbers)
        programs[key].positions.append(positions)
    return list(programs.values())
