"""Turning raw results, from memory or a store, into the dataset that a user gets."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from jaxdpr.study._analysis.status import STATUS, count_nonfinite
from jaxdpr.study._storage.files import StoreError, locate
from jaxdpr.study._storage.metadata import open_rows, read_manifest
from jaxdpr.study._storage.sections import combine_sections

if TYPE_CHECKING:
    import xarray as xr

SMALL_BYTES = 2**24  # a result this small is loaded into memory, so it no longer needs its store


def open_store(store: str | os.PathLike[str]) -> xr.Dataset:
    """Read the finished study in the folder `store`, as the dataset that `run` would return.

    It has every method in the store, and needs none of the study's code. A large result stays on
    disk until its values are used, and they are checked then.
    """
    from jaxdpr.study._storage.lazy import lazy_dataset

    folder = locate(store)
    if (manifest := read_manifest(folder)) is None:
        raise StoreError(f"{str(folder)!r} holds no results")
    return present(lazy_dataset(open_rows(folder, manifest)))


def present(rows: xr.Dataset) -> xr.Dataset:
    """The dataset that a user gets: with failures counted, and any sections summarized."""
    nonfinite = count_nonfinite(rows)
    result = combine_sections(rows) if "section" in rows.dims else rows.drop_vars(STATUS)
    result = result.assign_attrs(nonfinite_paths=nonfinite)
    return result.load() if result.nbytes <= SMALL_BYTES else result
