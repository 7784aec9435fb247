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
    whole_vectors,
)
from jaxdpr.study._plan.program import Program
from jaxdpr.study._plan.structure import count_bytes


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
    program: Program,
    paths: int,
    records: int,
    chunk_size: int | None,
    hardware: Hardware,
    measured: int | None = None,
) -> Chunking:
    """The chunks for a program, each row of which needs `measured` bytes if that is known."""
    work, cells = program.computation, len(program.numbers)
    recorded = 2 * records * count_bytes(work.variables)
    row_bytes = measured or max(
        1, SCRATCH_FACTOR * work.state_bytes + recorded + program.swept_bytes
    )
    # XLA may never store the largest array, so that can shrink a chunk but refuses no study.
    expected = measured or row_bytes + 2 * work.scratch_bytes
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
    else:
        ideal = 2 ** int(math.log2(min(hardware.ideal_rows(work.state_bytes, work.steps), ample)))
        rows = _balanced(cells * paths, ideal, hardware.workers)
    if work.prints:
        return Chunking(1, 1, 1, expected)
    if rows >= paths:
        cells = share_size(cells, rows // paths, workers=1)
    else:
        cells, paths = 1, rows if chunk_size else _balanced(paths, rows, 1)
    padded = min(padded_rows(cells * paths, work.state_bytes), max(cells * paths, ample))
    return Chunking(cells, paths, padded, expected)


def is_too_large(chunking: Chunking, chunk_bytes: int, hardware: Hardware) -> bool:
    """Whether the compiled program needs more than is free, or far more than was planned."""
    planned = max(chunking.padded_rows * chunking.row_bytes, hardware.ample_bytes)
    return chunk_bytes > min(2 * planned, hardware.memory_bytes)


def _balanced(total: int, most: int, workers: int) -> int:
    """A chunk size, up to `most` and in whole SIMD vectors, that gives the workers equal work."""
    return min(most, whole_vectors(share_size(total, most, workers=workers)))
