"""The variables of a study, their dimensions, and the pieces in which they arrive."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxdpr.study._analysis.slabs import SLAB_VALUES
from jaxdpr.study._analysis.statistics import MOMENTS
from jaxdpr.study._analysis.status import STATUS
from jaxdpr.study._analysis.summaries import ALGORITHM, absent_attrs
from jaxdpr.study._plan.grid import Axis
from jaxdpr.study._plan.program import Program

RESERVED = {ALGORITHM, STATUS, "method", "moment", "path", "section", "statistic", "step"}
SECTION_PATHS = (2**12, 2**16)  # averaged quantiles are off by about 1/(3 × section) in probability


class Variable(NamedTuple):
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    absent: list[int]  # the methods that do not record it, and hold NaN


class Piece(NamedTuple):
    """The results of consecutive paths (or sections) of one cell.

    They belong at each of `positions` in the flattened grid.
    """

    method: int
    positions: list[int]
    rows: range
    values: dict[str, np.ndarray]  # each of shape (row, step, ...)
    status: np.ndarray


@dataclasses.dataclass(frozen=True)
class Layout:
    """The variables, dimensions and labels of a study's results.

    Results have one entry along `row_dim` for each path. A study that keeps only summaries has one
    for each section instead, which is a run of paths reduced to its moments.
    """

    variables: dict[str, Variable]
    names: list[str] | None
    axes: list[Axis]
    record: np.ndarray
    section: int | None  # the most paths in a section

    @property
    def row_dim(self) -> str:
        return "section" if self.section else "path"

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def runs(self) -> int:
        """The number of methods times the number of cells in the grid."""
        return len(self.names or [None]) * math.prod(self.grid_shape)

    @property
    def kept(self) -> dict[str, Variable]:
        """The variables as they are kept: unchanged for paths, and as moments for sections."""
        if not self.section:
            return self.variables
        return {
            name: Variable((*dims, "moment"), (*shape, len(MOMENTS)), np.dtype(float), absent)
            for name, (dims, shape, _, absent) in self.variables.items()
        }

    def row_count(self, paths: int) -> int:
        return math.ceil(paths / (self.section or 1))

    def row_bytes(self, variables: Mapping[str, Variable]) -> int:
        each = sum(math.prod(v.shape) * v.dtype.itemsize for v in variables.values())
        return len(self.record) * each

    def coords(self, rows: np.ndarray) -> dict[str, Any]:
        coords: dict[str, Any] = {} if self.names is None else {ALGORITHM: self.names}
        coords |= {axis.dim: axis.labels for axis in self.axes}
        return coords | {self.row_dim: rows, "step": self.record.astype(np.int64)}

    @property
    def point_coords(self) -> dict[str, tuple[str, list[Any]]]:
        """For each key that moves together with others, its dimension and its labels."""
        return {key: (axis.dim, own) for axis in self.axes for key, own in axis.coords.items()}

    def attrs(self, name: str) -> dict[str, str]:
        return absent_attrs([(self.names or [])[method] for method in self.variables[name].absent])


def row_labels(paths: int, section: int | None) -> np.ndarray:
    """A path is labelled by its number, and a section by the number of paths up to its end."""
    if not section:
        return np.arange(paths)
    return np.minimum(np.arange(section, paths + section, section), paths)


def section_size(records: int) -> int:
    """The number of paths in a section.

    It depends on the study alone, so that neither chunks nor devices change a summary.
    """
    return int(np.clip(SLAB_VALUES // records, *SECTION_PATHS))


def storable(dtype: np.dtype) -> np.dtype:
    """A type that holds every value of `dtype`, and NaN for what is unfinished."""
    return np.result_type(dtype, np.float32)


def stretches(mask: np.ndarray) -> list[range]:
    """The stretches in which a mask is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(map(range, edges[::2], edges[1::2]))


def find_variables(
    programs: list[Program], dims: Mapping[str, tuple[str, ...]]
) -> dict[str, Variable]:
    """The union of what the programs record."""
    recorded = [program.computation.footprint.variables for program in programs]
    for name, metric in programs[0].computation.metrics:
        if not any(name in variables for variables in recorded):
            raise ValueError(f"metrics[{name!r}] found nothing to record: {metric!r}")
    found = {}
    for name in dict.fromkeys(name for variables in recorded for name in variables):
        forms = [variables[name] for variables in recorded if name in variables]
        shape, *others = sorted({form.shape for form in forms})
        if others:
            raise ValueError(
                f"{name!r} has shape {shape} in one method or cell and {others[0]} in another; "
                "run them as separate studies"
            )
        own_dims = dims.get(name, tuple(f"{name}_{axis}" for axis in range(len(shape))))
        if len(own_dims) != len(shape):
            raise ValueError(f"{name!r} has shape {shape}, but its axes are named {own_dims}")
        dtype = np.result_type(*(form.dtype for form in forms))
        if len(forms) < len(programs):
            dtype = storable(dtype)
        present = {p.method for p in programs if name in p.computation.footprint.variables}
        absent = sorted({program.method for program in programs} - present)
        found[name] = Variable(own_dims, shape, dtype, absent)
    return found


def check_names(variables: dict[str, Variable], axes: list[Axis]) -> None:
    """Refuse names that xarray would reject or misread, before the study runs and not after."""
    reserved = RESERVED | {name for axis in axes for name in (axis.dim, *axis.values)}
    sizes: dict[str, int] = {}
    for name, variable in variables.items():
        if taken := reserved & {name, *variable.dims} or variables.keys() & {*variable.dims}:
            raise ValueError(f"results use the name {taken.pop()!r} already; rename that metric")
        if len({*variable.dims}) < len(variable.dims):
            raise ValueError(f"the axes of {name!r} need different names, got {variable.dims}")
        for dim, size in zip(variable.dims, variable.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise ValueError(
                    f"the axis {dim!r} has length {sizes[dim]}, but {size} in {name!r}"
                )
