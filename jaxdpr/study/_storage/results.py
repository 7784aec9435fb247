"""The `Results` protocol, and `InMemory`, which gathers a study's pieces into a dataset."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jaxdpr._xla.machine.devices import format_bytes
from jaxdpr._xla.machine.process import free_memory
from jaxdpr.study._analysis.status import STATUS, UNFINISHED
from jaxdpr.study._plan.layout import Layout, Piece, row_labels, stretches

if TYPE_CHECKING:
    import xarray as xr

USABLE_MEMORY = 0.8  # the rest is for the chunks, and for summaries


class Results(Protocol):
    def grow(self, paths: int) -> np.ndarray:
        """Set the number of paths that the other calls cover. Returns the labels of `row_dim`."""

    def missing(self, method: int, positions: list[int]) -> list[range]:
        """The ranges of paths (or sections) of a cell that are unfinished."""

    def write(self, pieces: list[Piece]) -> None: ...


class InMemory:
    """`Results` held in NumPy arrays of shape (method, cell, path or section, step, ...)."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.labels = row_labels(0, layout.section)
        self.cells = len(layout.names or [None]), math.prod(layout.grid_shape)
        self.status = np.empty((*self.cells, 0), np.int32)
        self.arrays = {
            name: np.empty((*self.cells, 0, len(layout.record), *shape), dtype)
            for name, (_, shape, dtype, _) in layout.kept.items()
        }

    def grow(self, paths: int) -> np.ndarray:
        check_memory(self.layout, paths)
        rows = row_labels(paths, self.layout.section)
        filled, self.labels = common_start(self.labels, rows), rows  # a last section changes

        def longer(array: np.ndarray) -> np.ndarray:
            grown = np.empty((*self.cells, len(rows), *array.shape[3:]), array.dtype)
            grown[:, :, :filled] = array[:, :, :filled]
            return grown

        self.arrays = {name: longer(array) for name, array in self.arrays.items()}
        self.status = longer(self.status)
        self.status[:, :, filled:] = UNFINISHED
        return rows

    def missing(self, method: int, positions: list[int]) -> list[range]:
        return stretches(self.status[method, positions[0]] == UNFINISHED)

    def write(self, pieces: list[Piece]) -> None:
        for method, positions, rows, values, status in pieces:
            index = method, positions, slice(rows.start, rows.stop)
            self.status[index] = status
            for name, array in self.arrays.items():
                array[index] = values.get(name, np.nan)

    def dataset(self) -> xr.Dataset:
        """The results so far, with the status of each path or section."""
        import xarray as xr

        coords = self.layout.coords(self.labels)
        dims, shape = tuple(coords), tuple(map(len, coords.values()))
        data = {
            name: ((*dims, *v.dims), self.arrays[name].reshape(shape + v.shape))
            for name, v in self.layout.kept.items()
        }
        status = {STATUS: (dims[:-1], self.status.reshape(shape[:-1]))}
        return xr.Dataset(data | status, coords | self.layout.point_coords)


def common_start(some: np.ndarray, others: np.ndarray) -> int:
    """The length of the start that two arrays share."""
    shorter = min(len(some), len(others))
    return int(np.append(some[:shorter] != others[:shorter], True).argmax())


def result_bytes(layout: Layout, paths: int) -> int:
    return layout.runs * layout.row_count(paths) * layout.row_bytes(layout.kept)


def check_memory(layout: Layout, paths: int) -> None:
    needed, free = result_bytes(layout, paths), free_memory()
    if needed > USABLE_MEMORY * free:
        raise MemoryError(
            f"the results need {format_bytes(needed)}, and {format_bytes(free)} is free. Write "
            'them to disk (store=), keep summaries alone (keep="summaries"), or keep fewer steps '
            f"(record=, now {len(layout.record):,})."
        )
