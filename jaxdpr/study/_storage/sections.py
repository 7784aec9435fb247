"""`keep="summaries"`: paths are gathered into sections, and only their moments are kept."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxdpr.study._analysis.slabs import SLAB_VALUES, reduce_in_slabs
from jaxdpr.study._analysis.statistics import STATISTICS, combine, moments
from jaxdpr.study._analysis.status import STATUS
from jaxdpr.study._plan.layout import Layout, Piece

if TYPE_CHECKING:
    import xarray as xr

    from jaxdpr.study._storage.results import Results


@dataclasses.dataclass
class _Section:
    values: dict[str, np.ndarray]
    arrived: int = 0
    nonfinite: int = 0


class Sections:
    """Gathers paths in any order, and writes each section's moments once it is complete."""

    def __init__(self, layout: Layout, results: Results) -> None:
        self.layout, self.results = layout, results
        self.edges = [0]
        self.open: dict[tuple[int, int, int], _Section] = {}

    def grow(self, paths: int) -> np.ndarray:
        ends = self.results.grow(paths)
        self.edges = [0, *ends.tolist()]
        return ends

    def missing(self, method: int, positions: list[int]) -> list[range]:
        missing = self.results.missing(method, positions)
        return [range(self.edges[rows.start], self.edges[rows.stop]) for rows in missing]

    def write(self, pieces: list[Piece]) -> None:
        complete: list[Piece] = []
        for piece in pieces:
            first, last = np.searchsorted(self.edges, [piece.rows[0], piece.rows[-1]], "right") - 1
            complete += filter(None, (self._add(piece, row) for row in range(first, last + 1)))
        self.results.write(complete)

    def _add(self, piece: Piece, row: int) -> Piece | None:
        """Copy the paths that belong to section `row`. Returns its moments if it is complete."""
        start, stop = self.edges[row : row + 2]
        key, size = (piece.method, piece.positions[0], row), stop - start
        if key not in self.open:
            empty = {k: np.empty((*v.shape[1:], size), v.dtype) for k, v in piece.values.items()}
            self.open[key] = _Section(empty)
        section = self.open[key]
        low, high = max(start, piece.rows.start), min(stop, piece.rows.stop)
        own = slice(low - piece.rows.start, high - piece.rows.start)
        for name, values in piece.values.items():
            section.values[name][..., low - start : high - start] = np.moveaxis(values[own], 0, -1)
        section.arrived += high - low
        section.nonfinite += int(piece.status[own].sum())
        if section.arrived < size:
            return None
        del self.open[key]
        # Averaging over sections shrinks the noise of a quantile but not its bias.
        method = "median_unbiased" if size == self.layout.section else "linear"
        kept = {name: _moments_by_step(values, method) for name, values in section.values.items()}
        status = np.array([section.nonfinite])
        return piece._replace(rows=range(row, row + 1), values=kept, status=status)


def _moments_by_step(values: np.ndarray, method: str) -> np.ndarray:
    """The moments of one section, computed a few steps at a time to keep float64 copies small."""
    slabs = np.array_split(values, min(len(values), 1 + 8 * values.size // SLAB_VALUES))
    return np.concatenate([moments(slab, method) for slab in slabs])[None]


def combine_sections(result: xr.Dataset) -> xr.Dataset:
    """Replace the dimensions "section" and "moment" by "statistic"."""
    return result.drop_vars(STATUS).map(
        lambda values: reduce_in_slabs(combine, STATISTICS, values, dims=("section", "moment")),
        keep_attrs=True,
    )


def by_path(layout: Layout, results: Results) -> Results:
    """Results that take paths, whether they keep them or only their sections."""
    return Sections(layout, results) if layout.section else results
