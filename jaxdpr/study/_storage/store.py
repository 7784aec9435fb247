"""A study's results on disk, in a Zarr store that stays valid whenever the process is killed.

The manifest is written before the values that it describes, and a row's status after its values.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdpr.study._analysis.status import STATUS, UNFINISHED
from jaxdpr.study._analysis.summaries import ALGORITHM
from jaxdpr.study._plan.arguments import Study
from jaxdpr.study._plan.layout import Layout, Piece, storable, stretches
from jaxdpr.study._storage.files import StoreError
from jaxdpr.study._storage.manifest import Manifest
from jaxdpr.study._storage.metadata import LOCK, open_rows, read_manifest, write_metadata
from jaxdpr.study._storage.results import InMemory, common_start
from jaxdpr.study._storage.rows import Index, Rows

if TYPE_CHECKING:
    import xarray as xr


def stored_bytes(layout: Layout, paths: int) -> int:
    """The size of a store before compression."""
    floats = {k: v._replace(dtype=storable(v.dtype)) for k, v in layout.kept.items()}
    row_bytes = layout.row_bytes(floats) + 4 * (2 + len(floats))  # a status, and the checksums
    return layout.row_count(paths) * (layout.runs * row_bytes + np.int64().itemsize)


@contextlib.contextmanager
def writing(folder: Path, study: Study, platform: str) -> Iterator[Store]:
    """Open the store for writing, under a lock that the system frees if the process dies."""
    from filelock import FileLock, Timeout

    asked = Manifest.of(study, platform)
    (read_manifest(folder) or asked).joined(asked)  # refuse before even the lock is written
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise StoreError(
            f"another run is writing to this store; wait for it to end. If there is none, delete "
            f"{str(folder / LOCK)!r}, which a job that died on NFS or Lustre can leave locked."
        ) from None
    with lock, ThreadPoolExecutor(1, "store") as writer:
        # Ctrl-C reaches only the main thread, so it never cuts a write in two.
        yield Store(folder, study.layout, asked, lambda write: writer.submit(write).result())


class Store:
    """`Results` in a store, limited to the methods and paths that one study asks for.

    Attributes:
        evidence: For each of the study's methods, how it compares with the stored one.
        stored: The rows as the manifest on the disk describes them.
        manifest: The one to save when there are rows to go with it.
    """

    def __init__(
        self, folder: Path, layout: Layout, asked: Manifest, uninterrupted: Callable[..., Any]
    ) -> None:
        found = read_manifest(folder)
        self.folder, self.layout, self.uninterrupted = folder, layout, uninterrupted
        self.lock, self.exists = os.stat(folder / LOCK), found is not None
        self.manifest = (found or asked).joined(asked)
        self.stored = open_rows(folder, found or asked)
        self.evidence = [self.stored.manifest.evidence(asked, name) for name in asked.methods]
        self.methods = [list(self.manifest.methods).index(name) for name in layout.names or []]
        self.count, self.tail = 0, InMemory(layout)
        self._safely(self._forget_damaged_rows)

    def confirmed(self) -> None:
        """Note that the study agrees with the store, and mend any damaged metadata."""
        if self.exists:
            old = self.stored.manifest
            methods = {name: self.manifest.methods[name] for name in old.methods}
            self._safely(lambda: self._save(dataclasses.replace(old, methods=methods)))

    def grow(self, paths: int) -> np.ndarray:
        """Plan for this many paths. Nothing is written yet, so an early failure leaves no mark."""
        self.manifest = self.manifest.grown(paths)
        labels = self.manifest.labels
        if self.layout.section and paths not in labels:
            # The last section is shorter than the store's own, so it is kept in memory.
            wanted = self.tail.grow(paths)
            self.count = common_start(wanted, labels)
            return wanted
        self.tail = InMemory(self.layout)
        self.count = int(np.searchsorted(labels, paths)) + 1 if self.layout.section else paths
        return labels[: self.count]

    def finished(self, method: int, position: int) -> list[range]:
        """The rows of a cell that the store holds, whether or not the study asks for them."""
        return stretches(
            self._status(self._cell(method, position), self.stored.count) != UNFINISHED
        )

    def read(self, method: int, position: int, rows: range) -> dict[str, np.ndarray]:
        cell = self._cell(method, position)
        return {x: self.stored.read(x, cell, rows) for x in self.stored.names(cell) if x != STATUS}

    def missing(self, method: int, positions: list[int]) -> list[range]:
        usable, unfinished = min(self.count, self._unchanged()), np.ones(self.count, bool)
        statuses = [self._status(self._cell(method, x), usable) for x in positions]
        unfinished[:usable] = np.any(np.equal(statuses, UNFINISHED), axis=0)
        tail = self.tail.status[method, positions[0], self.count :] == UNFINISHED
        return stretches(np.concatenate([unfinished, tail]))

    def write(self, pieces: list[Piece]) -> None:
        self.tail.write([piece for piece in pieces if piece.rows.start >= self.count])
        new = [
            (self._cell(method, position), rows, values | {STATUS: status})
            for method, positions, rows, values, status in pieces
            for position in positions
            if rows.start < self.count
        ]

        def write_all() -> None:
            if self._is_news(self.manifest):
                self._save(self.manifest)
            self.stored.write(new)

        if new:
            self._safely(write_all)

    def dataset(self) -> xr.Dataset:
        import xarray as xr

        from jaxdpr.study._storage.lazy import lazy_dataset

        dim, tail = self.layout.row_dim, self.tail.dataset()
        own = {dim: slice(self.count)} | ({ALGORITHM: self.methods} if self.methods else {})
        if not self.count:
            return tail
        dataset = lazy_dataset(self.stored)[[*self.layout.variables, STATUS]].isel(own)
        del dataset.attrs["settings"]  # those of the whole store
        if tail.sizes[dim]:
            return xr.concat([dataset, tail.isel({dim: slice(self.count, None)})], dim)
        return dataset

    def _forget_damaged_rows(self) -> None:
        rows = self.stored
        own = (cell for cell in rows.cells() if not self.methods or cell[0] in self.methods)
        rows.forget((cell, page, rows.unsound(cell, page)) for cell in own for page in rows.pages())

    def _cell(self, method: int, position: int) -> Index:
        point = np.unravel_index(position, self.layout.grid_shape)
        return *self.methods[method : method + 1], *map(int, point)

    def _status(self, cell: Index, count: int) -> np.ndarray:
        if self.methods and cell[0] >= len(self.stored.manifest.methods):
            return np.full(count, UNFINISHED)
        return self.stored.unchecked(STATUS, cell, range(count))

    def _unchanged(self) -> int:
        """How many of the stored rows keep their meaning. A last section changes as it fills."""
        ends = self.stored.ends
        return self.stored.count if ends is None else common_start(ends, self.manifest.labels)

    def _is_news(self, manifest: Manifest) -> bool:
        saved = self.stored.manifest
        return not saved.revision or dataclasses.replace(manifest, revision=saved.revision) != saved

    def _save(self, manifest: Manifest) -> None:
        old = self.stored
        if manifest.paths > old.manifest.paths and (first := self._unchanged()) < old.count:
            pages = itertools.product(old.cells(), old.pages())
            old.forget((cell, page, np.array(page) >= first) for cell, page in pages)
        revision = old.manifest.revision + self._is_news(manifest)
        new = Rows(self.folder, dataclasses.replace(manifest, revision=revision))
        new.unsaved = dict(old.unsaved)
        write_metadata(new)
        self.stored = new

    def _safely(self, write: Callable[[], None]) -> None:
        try:
            self._require_in_place()
            self.uninterrupted(write)
        except OSError as error:
            self._require_in_place()
            error.add_note(f"{str(self.folder)!r} keeps all that was written; run again to resume.")
            raise

    def _require_in_place(self) -> None:
        lock = self.folder / LOCK
        if not lock.exists() or not os.path.samestat(lock.stat(), self.lock):
            raise StoreError(f"{str(lock)!r} or its store was moved or deleted during the study")
