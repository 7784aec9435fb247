"""Finding files that have gone from a store, which Zarr would silently read as NaN or zero."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxdpr.study._analysis.status import STATUS, UNFINISHED
from jaxdpr.study._storage.manifest import Manifest

Index = tuple[int | slice, ...]


def lost_rows(folder: Path, arrays: Mapping[str, Any], manifest: Manifest) -> Iterator[Index]:
    """Index each stretch of the status that is marked finished but has lost a file of values."""
    methods = list(manifest.methods)
    for name in arrays.keys() & manifest.variables.keys():
        array, status = arrays[name], arrays[STATUS]
        named, height = (
            status.metadata.dimension_names[0] == "method",
            array.chunks[status.ndim - 1],
        )
        for cell in np.ndindex(status.shape[:-1]):
            if methods[cell[0] if named else 0] not in manifest.variables[name]["methods"]:
                continue
            gone = [slice(height * i, height * (i + 1)) for i in _gone(folder, array, cell)]
            finished = status[cell] != UNFINISHED if gone else np.empty(0)
            yield from ((*cell, rows) for rows in gone if finished[rows].any())


def lost_labels(folder: Path, arrays: Mapping[str, Any]) -> bool:
    labels = (a for name, a in arrays.items() if a.metadata.dimension_names == (name,))
    return any(_gone(folder, array, ()) for array in labels)


def _gone(folder: Path, array: Any, cell: tuple[int, ...]) -> list[int]:
    """The indices of a cell's missing files, along its paths or sections."""
    files = math.ceil(array.shape[len(cell)] / array.chunks[len(cell)])
    rest = (0,) * (array.ndim - len(cell) - 1)
    keys = (array.metadata.encode_chunk_key((*cell, index, *rest)) for index in range(files))
    return [index for index, key in enumerate(keys) if not (folder / array.path / key).exists()]
