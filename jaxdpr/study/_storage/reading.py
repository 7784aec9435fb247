"""Turning raw results, from memory or a store, into the dataset that a user gets."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from jaxdpr.study._analysis.status import STATUS, count_nonfinite
from jaxdpr.study._storage.manifest import StoreError
from jaxdpr.study._storage.missing_files import lost_labels, lost_rows
from jaxdpr.study._storage.sections import combine_sections
from jaxdpr.study._storage.store import locate, read_dataset, read_manifest, visible_arrays

if TYPE_CHECKING:
    import xarray as xr

SMALL_BYTES = 2**24  # a result this small is loaded into memory, so it no longer needs its store


def open_store(store: str | os.PathLike[str]) -> xr.Dataset:
    """Read the finished study in the folder `store`, as the dataset that `run` would return.

    It has every method in the store, and needs none of the study's code. A large result stays on
    disk until its values are used.
    """
    folder = locate(store)
    manifest = read_manifest(folder)  # refuses other folders, and later formats
    if manifest is None or not (arrays := visible_arrays(folder)):
        raise StoreError(f"{str(folder)!r} holds no results")
    if lost_labels(folder, arrays) or any(lost_rows(folder, arrays, manifest)):
        raise StoreError(f"{str(folder)!r} has lost files; call run() again with it to remake them")
    return present(read_dataset(folder))


def present(rows: xr.Dataset) -> xr.Dataset:
    """The dataset that a user gets: with failures counted, and any sections summarized."""
    nonfinite = count_nonfinite(rows)
    result = combine_sections(rows) if "section" in rows.dims else rows.drop_vars(STATUS)
    result = result.assign_attrs(nonfinite_paths=nonfinite)
    return result.load() if result.nbytes <= SMALL_BYTES else result
