"""A study on disk, as a Zarr store that stays valid if the process is killed at any moment.

Zarr replaces each file by renaming, so no file is ever half written. The manifest is written before
the arrays that it describes, and a path's status after its values. Readers use the consolidated
metadata, which changes in one step. Whatever is unfinished reads as NaN.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxdpr.study._analysis.status import STATUS, UNFINISHED
from jaxdpr.study._analysis.summaries import absent_attrs
from jaxdpr.study._plan.arguments import Study
from jaxdpr.study._plan.layout import Layout, Piece, storable, stretches
from jaxdpr.study._storage.manifest import ATTRIBUTE, Manifest, StoreError
from jaxdpr.study._storage.missing_files import lost_labels, lost_rows

if TYPE_CHECKING:
    import xarray as xr

LOCK = "jaxdpr.lock"
FILE_BYTES = 2**19  # adding rows rewrites their file, so it should be small
FILE_ROWS = (2**10, 2**14)
STATUS_MEANING = "-1 is unfinished, 0 is finished, and more counts paths that turned non-finite"


def read_manifest(folder: Path) -> Manifest | None:
    """A store's manifest, or None if a new store may be made in the folder.

    That is so if the folder is missing or empty, or holds only what a run left when it was killed
    before writing a manifest. Any other folder raises.
    """
    if not folder.exists():
        return None
    try:
        attrs = json.loads((folder / "zarr.json").read_bytes())["attributes"]
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        attrs = {}
    if ATTRIBUTE in attrs:
        return Manifest.from_attrs(attrs)
    if folder.is_dir() and all(
        x.name == LOCK or x.match("zarr.*.partial") for x in folder.iterdir()
    ):
        return None
    raise StoreError(
        f"{str(folder)!r} exists and is not a jaxdpr store; name a new or empty folder"
    )


def read_dataset(folder: Path) -> xr.Dataset:
    """All that a store holds. Values stay on disk until they are used."""
    import xarray as xr

    dataset = xr.open_zarr(folder, chunks=None, consolidated=True, zarr_format=3)
    variables = Manifest.from_attrs(dataset.attrs).variables
    dataset = dataset[[*filter(dataset.__contains__, variables), STATUS]].drop_encoding()
    text = {
        k: np.array(v.values.tolist()) for k, v in dataset.coords.items() if v.dtype.kind in "OT"
    }
    del dataset.attrs[ATTRIBUTE]
    return dataset.assign_coords(text)


def stored_bytes(layout: Layout, paths: int) -> int:
    """The size of a store before compression."""
    floats = {k: v._replace(dtype=storable(v.dtype)) for k, v in layout.kept.items()}
    row_bytes = layout.row_bytes(floats) + np.int32().itemsize
    return layout.row_count(paths) * (layout.runs * row_bytes + np.int64().itemsize)


def locate(store: Any) -> Path:
    if not isinstance(store, str | os.PathLike) or "://" in os.fspath(store) or store == "":
        raise TypeError(f"store must be the path of a folder on this machine, got {store!r}")
    return Path(store).expanduser().absolute()


@contextlib.contextmanager
def writing(folder: Path, study: Study, platform: str) -> Iterator[Store]:
    """Open the store for writing, under a lock that the system frees if the process dies."""
    from filelock import FileLock, Timeout

    asked = Manifest.of(study, platform)

    def joined() -> Manifest:
        return (read_manifest(folder) or asked).joined(asked)

    joined()  # refuse before even the lock is written
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise StoreError(f"another run is writing to {str(folder)!r}; wait for it to end") from None
    with lock, ThreadPoolExecutor(1, "store") as writer:
        # Ctrl-C reaches only the main thread, so it never cuts a write in two.
        store = Store(folder, study, joined(), lambda write: writer.submit(write).result())
        store.uninterrupted(store.forget_missing_files)
        yield store


class Store:
    """`Results` in a Zarr store, limited to the methods and paths that one study asks for."""

    def __init__(
        self,
        folder: Path,
        study: Study,
        manifest: Manifest,
        uninterrupted: Callable[[Callable[[], None]], None],
    ) -> None:
        self.folder, self.layout, self.manifest = folder, study.layout, manifest
        self.uninterrupted = uninterrupted
        self.method_indices = [
            list(manifest.methods).index(name) for name in self.layout.names or []
        ]
        self.arrays = visible_arrays(folder, "r+")
        self.rows, self.laid_out = 0, False

    def forget_missing_files(self) -> None:
        """Mark results whose files are gone as unfinished, and rewrite any missing labels."""
        for index in lost_rows(self.folder, self.arrays, self.manifest):
            self.arrays[STATUS][index] = UNFINISHED
        if lost_labels(self.folder, self.arrays):
            self._follow_manifest()

    def grow(self, paths: int) -> np.ndarray:
        """Plan for this many paths. Nothing is written yet, so an early failure leaves no mark."""
        self.manifest, self.laid_out = self.manifest.grown(paths), False
        rows = self.layout.rows(self.manifest.extents)
        if self.layout.section and paths not in rows:
            raise StoreError(
                f"the store holds summaries of {rows[-1]:,} paths, which cannot be cut back to "
                f"{paths:,}; ask for at least as many"
            )
        self.rows = int(np.searchsorted(rows, paths)) + 1 if self.layout.section else paths
        return rows[: self.rows]

    def missing(self, method: int, positions: list[int]) -> list[range]:
        indices = [self._index(method, position, range(self.rows)) for position in positions]
        status = self.arrays.get(STATUS)
        if status is None or (self.method_indices and indices[0][0] >= status.shape[0]):
            return [range(self.rows)]
        unfinished = np.any([status[index] == UNFINISHED for index in indices], axis=0)
        return stretches(np.pad(unfinished, (0, self.rows - len(unfinished)), constant_values=True))

    def write(self, pieces: list[Piece]) -> None:
        def write_all() -> None:
            if pieces and not self.laid_out:
                self._follow_manifest()
            for method, positions, rows, values, status in _joined(pieces):
                # Write NaN for what only other cells record, or its files would seem lost.
                blank = {k: np.nan for k, v in self.layout.kept.items() if method not in v.absent}
                for position in positions:
                    index = self._index(method, position, rows)
                    for name, array in (blank | values | {STATUS: status}).items():
                        self.arrays[name][index] = array

        try:
            self.uninterrupted(write_all)
        except OSError as error:
            error.add_note(f"{str(self.folder)!r} keeps all that was written; run again to resume.")
            raise

    def dataset(self) -> xr.Dataset:
        own: dict[str, Any] = {self.layout.row_dim: slice(self.rows)}
        own |= {"method": self.method_indices} if self.method_indices else {}
        dataset = read_dataset(self.folder)[[*self.layout.variables, STATUS]].isel(own)
        del dataset.attrs["settings"]  # those of the whole store
        return dataset

    def _index(self, method: int, position: int, rows: range) -> tuple[Any, ...]:
        cell = np.unravel_index(position, self.layout.grid_shape)
        return (
            *self.method_indices[method : method + 1],
            *map(int, cell),
            slice(rows.start, rows.stop),
        )

    def _follow_manifest(self) -> None:
        """Make the arrays match the manifest, from whatever state a kill left them in."""
        import zarr

        manifest, rows = self.manifest, self.layout.rows(self.manifest.extents)
        coords = self.layout.coords(rows) | (
            {"method": [*manifest.methods]} if self.method_indices else {}
        )
        dims, shape = tuple(coords), tuple(map(len, coords.values()))
        if (self.folder / "zarr.json").exists():
            zarr.open_group(self.folder, mode="r+").update_attributes(manifest.to_attrs())
        else:
            zarr.create_group(self.folder, zarr_format=3, attributes=manifest.to_attrs())
        group = zarr.open_group(self.folder, mode="r+", use_consolidated=False)

        for name, labels in coords.items():
            labels = np.asarray(labels)
            kind = labels.dtype if labels.dtype.kind in "biuf" else str
            _require(group, name, (name,), labels.shape, FILE_ROWS[1:], kind, None, {})[:] = labels
        for name, variable in manifest.variables.items():
            absent = [each for each in manifest.methods if each not in variable["methods"]]
            own = absent_attrs(absent)
            row, dtype = (shape[-1], *variable["shape"]), np.dtype(variable["dtype"])
            chunks = (*[1] * len(dims[:-2]), _rows_in_a_file(row, dtype, len(rows)), *row)
            chunks = self.arrays[name].chunks if name in self.arrays else chunks
            form = (*dims, *variable["dims"]), (*shape, *variable["shape"]), chunks
            self.arrays[name] = _require(group, name, *form, dtype, np.nan, own)
        form = dims[:-1], shape[:-1], (*[1] * len(dims[:-2]), FILE_ROWS[1])
        own = {"meaning": STATUS_MEANING}
        self.arrays[STATUS] = _require(group, STATUS, *form, np.int32, UNFINISHED, own)
        with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
            zarr.consolidate_metadata(self.folder)  # which warns that it is an extension of Zarr
        self.laid_out = True


def visible_arrays(folder: Path, mode: Literal["r", "r+"] = "r") -> dict[str, Any]:
    """The arrays in the consolidated metadata, which include every result written so far."""
    if not (folder / "zarr.json").exists():
        return {}
    import zarr

    group = zarr.open_group(folder, mode=mode)
    return dict(group.arrays()) if group.metadata.consolidated_metadata else {}


def _rows_in_a_file(row: tuple[int, ...], dtype: np.dtype, rows: int) -> int:
    fitting = FILE_BYTES // max(1, math.prod(row) * dtype.itemsize)
    return 2 ** int(math.log2(max(1, min(fitting, np.clip(rows, *FILE_ROWS)))))


def _require(
    group: Any,
    name: str,
    dims: tuple[str, ...],
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: Any,
    fill: Any,
    attrs: dict[str, str],
) -> Any:
    if (array := group.get(name)) is None:
        array = group.create_array(
            name,
            shape=shape,
            dtype=dtype,
            chunks=tuple(max(1, size) for size in chunks),
            fill_value=fill,
            dimension_names=dims,
            attributes=attrs,
            compressors={"name": "zstd", "configuration": {"level": 1, "checksum": True}},
        )
    else:
        array.resize(shape)
        array = array.update_attributes(attrs)
    return array.with_config({"write_empty_chunks": True})  # so that a missing file means data loss


def _joined(pieces: list[Piece]) -> Iterator[Piece]:
    """Join neighbouring pieces, because each write to Zarr has a fixed cost."""
    neighbours: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda p: (p.method, p.positions[0], p.rows.start)):
        last = neighbours[-1][-1] if neighbours else None
        if not last or last[:2] != piece[:2] or last.rows.stop != piece.rows.start:
            neighbours.append([])
        neighbours[-1].append(piece)
    for stretch in neighbours:
        first = stretch[0]
        yield first._replace(
            rows=range(first.rows.start, stretch[-1].rows.stop),
            values={k: np.concatenate([p.values[k] for p in stretch]) for k in first.values},
            status=np.concatenate([piece.status for piece in stretch]),
        )
