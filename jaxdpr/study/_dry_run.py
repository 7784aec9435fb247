"""`dry_run`: the compilations, memory and storage that a study needs, found by tracing."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jaxdpr._protocol import Method, Problem
from jaxdpr._xla.machine.devices import format_bytes
from jaxdpr.study._branches import costly_branches
from jaxdpr.study._execute.cluster import find_workers
from jaxdpr.study._execute.dispatch import choose_chunkings, tasks_ahead
from jaxdpr.study._plan.arguments import plan
from jaxdpr.study._storage.results import result_bytes
from jaxdpr.study._storage.store import stored_bytes


@dataclasses.dataclass(frozen=True, repr=False)
class Costs:
    """What a study would need, as reported by `dry_run`. Sizes are in bytes.

    Attributes:
        platform: The kind of device, such as "cpu" or "gpu".
        workers: The chunks that run at once: one for each core, GPU, or thread of a cluster.
        compilations: Programs to compile. Each device or machine compiles every one.
        chunks: The number of chunks in the whole study.
        chunk_size: The number of rows in the largest chunk.
        worker_bytes: Memory for one worker's chunk, estimated. `run` keeps near it.
        buffer_bytes: Memory for results on their way to a store or a summary.
        result_bytes: Memory for the results, if there is no store.
        store_bytes: Size of a store before compression.
        advice: A sentence for each costly branch in your code.
    """

    platform: str
    workers: int
    compilations: int
    chunks: int
    chunk_size: int
    worker_bytes: int
    buffer_bytes: int
    result_bytes: int
    store_bytes: int
    advice: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return (
            f"compilations    {self.compilations:,}\n"
            f"chunks          {self.chunks:,} of up to {self.chunk_size:,} paths\n"
            f"workers         {self.workers:,} ({self.platform})\n"
            f"working memory  {format_bytes(self.worker_bytes)} a worker, "
            f"and {format_bytes(self.buffer_bytes)} of buffers\n"
            f"results         {format_bytes(self.result_bytes)} in memory, "
            f"or at most {format_bytes(self.store_bytes)} in a store"
        ) + "".join(f"\n{sentence}" for sentence in self.advice)


def dry_run(
    problem: Problem | Mapping[str, Problem],
    method: Method | Mapping[str, Method],
    *,
    chunk_size: int | None = None,
    executor: Any = None,
    **options: Any,
) -> Costs:
    """Report the compilations, chunks, memory and storage that `run` would need.

    It takes the arguments of `run`, and compiles and writes nothing. The figures are for the whole
    study, whatever a store already holds. Print the result to see them as a table.
    """
    for no_matter in ("store", "target_se", "progress"):
        options.pop(no_matter, None)
    study = plan(problem, method, **options)
    layout, hardware = study.layout, find_workers(executor).hardware
    chunkings = choose_chunkings(study, chunk_size, hardware)
    pairs = list(zip(study.programs, chunkings, strict=True))
    largest = max(chunking.rows for chunking in chunkings)
    buffered = largest * tasks_ahead(study, chunkings, hardware.workers) + 2 * (layout.section or 0)
    return Costs(
        platform=hardware.platform,
        workers=hardware.workers,
        compilations=len(
            {(p.computation.key_for_any_steps, c.padded_rows, c.cells > 1) for p, c in pairs}
        ),
        chunks=sum(
            math.ceil(len(p.numbers) / c.cells) * math.ceil(study.paths / c.paths) for p, c in pairs
        ),
        chunk_size=largest,
        worker_bytes=max(c.padded_rows * c.row_bytes for c in chunkings),
        buffer_bytes=min(buffered, layout.runs * study.paths) * layout.row_bytes(layout.variables),
        result_bytes=result_bytes(layout, study.paths),
        store_bytes=stored_bytes(layout, study.paths),
        advice=tuple(
            dict.fromkeys(x for p in study.programs for x in costly_branches(p.computation))
        ),
    )
