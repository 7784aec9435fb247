"""Keeping the workers busy with a study's unfinished chunks, in bounded memory."""

import functools
import itertools
import math
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

import numpy as np

from jaxdpr._xla.machine.devices import Hardware
from jaxdpr.study._analysis.status import turned_nonfinite
from jaxdpr.study._execute.chunks import Chunk, Chunking, choose_chunking, is_too_large
from jaxdpr.study._execute.stretches import Recorded
from jaxdpr.study._execute.workers import Loaded, Workers
from jaxdpr.study._plan.arguments import Study
from jaxdpr.study._plan.layout import Piece
from jaxdpr.study._plan.program import Inputs, Program
from jaxdpr.study._progress import tqdm
from jaxdpr.study._storage.results import Results

GATHER_SECONDS = 0.5  # finished chunks are collected, so that a store gets fewer, larger writes
TASK_BYTES = 2**20
AHEAD_BYTES = 2**23  # the budget for chunks that are submitted and not yet written
MOST_AHEAD = 256  # the most tasks in flight, unless there are too many workers for that


class Task(NamedTuple):
    program: int
    chunks: list[Chunk]


class Dispatcher:
    """Sends chunks to the workers, and writes what comes back to the results."""

    def __init__(self, study: Study, workers: Workers, chunk_size: int | None) -> None:
        self.study, self.workers, self.chunk_size = study, workers, chunk_size
        self.chunkings = choose_chunkings(study, chunk_size, workers.hardware)
        self.loaded: dict[int, Loaded] = {}

    def finish(self, results: Results, progress: bool) -> None:
        """Run whatever `results` is missing."""
        missing = [list(_missing(program, results)) for program in self.study.programs]
        for index, blocks in enumerate(missing):
            if blocks and index not in self.loaded:
                self._load(index)
        _warm_up_xarray()
        total = sum(block.rows for blocks in missing for block in blocks)
        with tqdm(total=total, unit="path", disable=not progress, leave=False) as bar:
            self._run(self._tasks(missing), results, bar)

    def _load(self, index: int) -> None:
        example = self._inputs(index, Chunk(range(1), range(1))).windows[0]
        self.loaded[index] = self.workers.load(self.study.programs[index], example)

    def _fit_to_memory(self, index: int) -> Chunking:
        """Wait for a program to compile, and do so again with smaller chunks if it needs to."""
        program, hardware = self.study.programs[index], self.workers.hardware
        while True:
            old, used = self.chunkings[index], self.loaded[index].chunk_bytes()
            if not is_too_large(old, used, hardware):
                return old
            each = math.ceil(used / old.padded_rows)
            new = choose_chunking(self.study, program, self.chunk_size, hardware, measured=each)
            if new.padded_rows >= old.padded_rows:
                return old
            self.chunkings[index] = new
            self._load(index)

    def _run(self, tasks: Iterator[Task], results: Results, bar: tqdm) -> None:
        running: dict[Future[list[Recorded]], Task] = {}

        def top_up(finished: int) -> int:
            ahead = tasks_ahead(self.study, self.chunkings, self.workers.hardware.workers)
            for task in itertools.islice(tasks, max(0, ahead + finished - len(running))):
                chunks = [self._inputs(task.program, chunk) for chunk in task.chunks]
                running[self.loaded[task.program].submit(chunks)] = task
            return ahead

        def write(done: list[Future[list[Recorded]]]) -> None:
            pieces = [p for each in done for p in self._pieces(running[each], each.result())]
            bar.update(sum(chunk.rows for each in done for chunk in running.pop(each).chunks))
            results.write(pieces)

        try:
            ahead = top_up(0)
            while running:
                # Wait for only half of the tasks, so that the rest keep the workers busy meanwhile.
                wait(list(running)[: math.ceil(ahead / 2)], GATHER_SECONDS)
                done = list(wait(running, GATHER_SECONDS, FIRST_COMPLETED).done)
                ahead = top_up(len(done))
                write(done)
        except BaseException:  # Ctrl-C too: keep what has finished
            for future in running:
                future.cancel()
            write([f for f in running if f.done() and not f.cancelled() and not f.exception()])
            raise

    def _tasks(self, missing: list[list[Chunk]]) -> Iterator[Task]:
        """Group small chunks into tasks, leaving enough tasks to spread evenly over workers."""
        hardware = self.workers.hardware
        for index, blocks in ((i, blocks) for i, blocks in enumerate(missing) if blocks):
            chunking = self._fit_to_memory(index)
            chunks = (chunk for block in blocks for chunk in chunking.tile(block))
            share = sum(block.rows for block in blocks) // (chunking.rows * hardware.workers)
            small = TASK_BYTES // _chunk_bytes(self.study.programs[index], chunking, self.study)
            together = max(1, min(share // 8, small, self.workers.chunks_a_task))
            while some := list(itertools.islice(chunks, together)):
                yield Task(index, some)

    def _inputs(self, index: int, chunk: Chunk) -> Inputs:
        study, chunking = self.study, self.chunkings[index]
        cells, paths = chunking.padded(chunk)
        sweep = chunking.cells > 1
        return study.programs[index].inputs(cells, paths, study.seeds, study.record, sweep)

    def _pieces(self, task: Task, outputs: list[Recorded]) -> Iterator[Piece]:
        program, chunking = self.study.programs[task.program], self.chunkings[task.program]
        for chunk, rows in zip(task.chunks, outputs, strict=True):
            failed = np.any([turned_nonfinite(values) for values in rows.values()], axis=0)
            for start, cell in zip(range(0, chunking.rows, chunking.paths), chunk.cells):  # noqa: B905
                own = slice(start, start + len(chunk.paths))
                values = {name: values[own] for name, values in rows.items()}
                yield Piece(
                    program.method, program.positions[cell], chunk.paths, values, failed[own]
                )


@functools.cache
def _warm_up_xarray() -> None:
    """Pay xarray's start-up time, about a second, while the programs compile in the background."""
    import xarray as xr

    xr.Dataset({"value": ("path", np.zeros(1))}, {"path": [0]}).load()


def choose_chunkings(study: Study, chunk_size: int | None, hardware: Hardware) -> list[Chunking]:
    return [choose_chunking(study, program, chunk_size, hardware) for program in study.programs]


def tasks_ahead(study: Study, chunkings: list[Chunking], workers: int) -> int:
    largest = max(map(_chunk_bytes, study.programs, chunkings, itertools.repeat(study)))
    return max(2 * workers, min(MOST_AHEAD, AHEAD_BYTES // largest))


def _chunk_bytes(program: Program, chunking: Chunking, study: Study) -> int:
    """The size of a chunk's inputs and outputs, which travel to a worker and back."""
    row_bytes = program.swept_bytes + study.layout.row_bytes(study.layout.variables)
    return chunking.padded_rows * max(1, row_bytes)


def _missing(program: Program, results: Results) -> Iterator[Chunk]:
    """The unfinished cells × paths, with neighbouring cells that lack the same paths grouped."""
    first = 0
    by_cell = (results.missing(program.method, positions) for positions in program.positions)
    for stretches, alike in itertools.groupby(by_cell):
        cells = range(first, first := first + len(list(alike)))
        yield from (Chunk(cells, paths) for paths in stretches)
