"""A store as an xarray dataset, whose values are read and checked when they are used."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from jaxdpr.study._analysis.status import STATUS
from jaxdpr.study._analysis.summaries import ALGORITHM, absent_attrs
from jaxdpr.study._storage.rows import Rows


def lazy_dataset(rows: Rows) -> xr.Dataset:
    return xr.open_dataset(rows, engine=_Backend).drop_encoding()  # type: ignore[arg-type]


class _Backend(xr.backends.BackendEntrypoint):
    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        rows: Rows = filename_or_obj
        manifest, coords, variables = rows.manifest, rows.manifest.coords, {}

        def free(name: str) -> str:
            return f"{name}_" if name == ALGORITHM else name  # format 1 let a metric have it

        for name in (*manifest.variables, STATUS):
            values = indexing.LazilyIndexedArray(_Values(rows, name))
            dims = [*coords, *map(free, rows.arrays[name].dims)][: values.ndim]
            attrs = {} if name == STATUS else absent_attrs(manifest.absent(name))
            variables[free(name)] = xr.Variable(dims, values, attrs)
        return xr.Dataset(variables, coords | manifest.point_coords, manifest.attrs)


class _Values(xr.backends.BackendArray):
    def __init__(self, rows: Rows, name: str) -> None:
        self.rows, self.name, self.dtype = rows, name, np.dtype(rows.arrays[name].dtype)
        self.cells = tuple(map(len, rows.manifest.cell_coords.values()))
        self.shape = (*self.cells, rows.count, *rows.shape(name))

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        """Read file by file, so that only the chosen values are in memory together."""
        chosen = [np.arange(size)[own] for size, own in zip(self.shape, key, strict=True)]
        along = list(map(np.atleast_1d, chosen))
        *cells, rows = along[: len(self.cells) + 1]
        values = np.empty([len(x) for x in along], self.dtype)
        edges = np.flatnonzero(np.diff(rows // self.rows.arrays[self.name].height)) + 1
        for place in np.ndindex(*map(len, cells)) if values.size else ():
            cell = tuple(int(axis[i]) for axis, i in zip(cells, place, strict=True))
            for own, target in zip(
                np.split(rows, edges), np.split(values[place], edges), strict=True
            ):
                found = self.rows.read(self.name, cell, range(own.min(), own.max() + 1))
                for axis, indices in enumerate([own - own.min(), *along[len(cells) + 1 :]]):
                    is_all = np.array_equal(indices, np.arange(found.shape[axis]))
                    found = found if is_all else found.take(indices, axis)
                target[...] = found
        return values.reshape([len(x) for x in chosen if x.ndim])
