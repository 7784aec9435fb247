"""Cutting the paths of a program into chunks that run well on the device and fit its memory."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr._xla.machine.cores import share_size
from jaxdpr._xla.machine.devices import (
    LEAST_ROWS,
    SCRATCH_FACTOR,
    Hardware,
    format_bytes,
    padded_rows,
)
from jaxdpr.study._plan.arguments import Study
from jaxdpr.study._plan.program import Program
from jaxdpr.study._plan.structure import count_bytes

PATIENCE_SECONDS = 0.25  # what a program may spend on padding, to need no new compilation
FEW_PROGRAMS = 8  # more than these share their patience
SLACK = 1 / 8  # the share of a longer study that may be padding
RECORD_SECONDS = 1e-8  # for the host to take in one record of one row


class Chunk(NamedTuple):
    """Some cells of a program, with the same paths in each. A row is one path of one cell."""

    cells: range
    paths: range

    @property
    def rows(self) -> int:
        return len(self.cells) * len(self.paths)


@dataclasses.dataclass(frozen=True)
class Chunking:
    """The shape of a program's chunks: this many cells × paths, padded to `padded_rows` rows."""

    cells: int
    paths: int
    padded_rows: int
    row_bytes: int
    """The memory that a row needs: an estimate, until the program is compiled."""

    @property
    def rows(self) -> int:
        return self.cells * self.paths

    def tile(self, block: Chunk) -> Iterator[Chunk]:
        for cell in range(0, len(block.cells), self.cells):
            for path in range(0, len(block.paths), self.paths):
                yield Chunk(block.cells[cell:][: self.cells], block.paths[path:][: self.paths])

    def padded(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cell and path. Rows are repeated as padding, so all chunks have one size."""
        cell, path = np.divmod(np.arange(self.padded_rows), self.paths)
        return (
            np.minimum(chunk.cells.start + cell, chunk.cells[-1]),
            np.minimum(chunk.paths.start + path, chunk.paths[-1]),
        )


def choose_chunking(
    study: Study,
    program: Program,
    chunk_size: int | None,
    hardware: Hardware,
    measured: int | None = None,
) -> Chunking:
    """The chunks for a program, each row of which needs `measured` bytes if that is known."""
    work, cells, paths = program.computation, len(program.numbers), study.paths
    footprint, records = work.footprint, len(study.record)
    recorded = (records + program.window) * count_bytes(footprint.variables)
    row_bytes = measured or max(
        1, SCRATCH_FACTOR * footprint.state_bytes + recorded + program.swept_bytes
    )
    # XLA may never store the largest array, so that can shrink a chunk but refuses no study.
    expected = measured or row_bytes + 2 * footprint.scratch_bytes
    if (affordable := hardware.memory_bytes // row_bytes) < LEAST_ROWS:
        raise MemoryError(
            f"one path needs about {format_bytes(LEAST_ROWS * row_bytes)}, and each of "
            f"{hardware.workers} workers has {format_bytes(hardware.memory_bytes)} free. Use fewer "
            "steps, record less, or bound the method's state (for DPRR, set pool_capacity)."
        )
    ample = max(LEAST_ROWS, hardware.ample_bytes // expected)
    if chunk_size is not None:
        checks.integer("chunk_size", chunk_size)
        rows = min(int(chunk_size), cells * paths)
        if rows > affordable:
            raise MemoryError(
                f"chunk_size={chunk_size:,} needs about {format_bytes(rows * row_bytes)} a chunk. "
                f"Use at most {affordable:,}, or leave it unset."
            )
        shape = share_size(cells, max(1, rows // paths), workers=1), min(rows, paths)
        rows = math.prod(shape)
    else:
        ideal = min(hardware.ideal_rows(footprint.state_bytes, work.steps), ample)
        row_seconds = hardware.seconds(
            work.steps * footprint.step_operations + records * footprint.record_operations
        )
        patience = PATIENCE_SECONDS * min(1, FEW_PROGRAMS / len(study.programs))
        spare = patience / (row_seconds + records * RECORD_SECONDS)
        rows, shape = _size_class(cells, paths, ideal, spare, hardware.workers)
    if work.prints:
        return Chunking(1, 1, 1, expected)
    return Chunking(
        *shape, min(padded_rows(rows, footprint.state_bytes), max(rows, ample)), expected
    )


def is_too_large(chunking: Chunking, chunk_bytes: int, hardware: Hardware) -> bool:
    """Whether the compiled program needs more than is free, or far more than was planned."""
    planned = max(chunking.padded_rows * chunking.row_bytes, hardware.ample_bytes)
    return chunk_bytes > min(2 * planned, hardware.memory_bytes)


def _size_class(
    cells: int, paths: int, most: int, spare: float, workers: int
) -> tuple[int, tuple[int, int]]:
    """The rows of a chunk, which are a power of two, and the cells and paths that they hold.

    Each size is a program to compile. So the largest is taken, and without sweeping, unless each
    worker would then spend on padding both a good part of its time and more than `spare` rows.
    """
    share = cells * paths / workers
    for rows in (2**power for power in range(int(math.log2(most)), 0, -1)):
        together = np.arange(1, min(cells, rows) + 1)
        each = np.minimum(rows // together, paths)
        rounds = np.ceil(np.ceil(cells / together) * np.ceil(paths / each) / workers)
        is_fine = rounds * rows - share <= max(spare, SLACK * share)
        best = is_fine.argmax() if is_fine.any() else rounds.argmin()
        if is_fine[best]:
            break
    return rows, (int(together[best]), int(each[best]))
