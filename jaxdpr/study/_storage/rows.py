"""Reading and writing the rows of a store, each of which is checked against its own checksums.

A row is one path, or one section, of one cell. It has a checksum for each variable and one for its
status, which also cover the row's place and a random identity of its method. So a file that is
torn, outdated or from another store cannot pass for the right one.
"""

import functools
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxdpr.study._analysis.status import STATUS, UNFINISHED
from jaxdpr.study._storage.files import StoreError, load, save
from jaxdpr.study._storage.manifest import FILE_ROWS, Manifest, Stored

Index = tuple[int, ...]
"""The place of a cell: that of its method, if they have names, and its point in the grid."""

CHECKSUMS = "jaxdpr.checksums"
PAGE = FILE_ROWS[1]  # the rows in a file of statuses, and in one of checksums


class Rows:
    """The values in a store's folder, as a manifest describes them."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.ends = manifest.labels if manifest.section else None
        self.count = manifest.paths if self.ends is None else len(self.ends)
        status = Stored([], [], "int32", list(manifest.methods), PAGE)
        self.arrays = {STATUS: status} | manifest.variables
        self.unsaved: dict[str, np.ndarray] = {}  # the checksums of a store that has none

    def cells(self) -> Iterator[Index]:
        return np.ndindex(*map(len, self.manifest.cell_coords.values()))

    def pages(self) -> Iterator[range]:
        return parts(range(self.count), PAGE)

    def names(self, cell: Index) -> list[str]:
        """The status, and the variables that the cell's method records."""
        return [name for name, array in self.arrays.items() if self._method(cell) in array.methods]

    def _method(self, cell: Index) -> str:
        return list(self.manifest.methods)[cell[0] if self.manifest.named else 0]

    def shape(self, name: str) -> tuple[int, ...]:
        """That of one row."""
        return () if name == STATUS else (len(self.manifest.record), *self.arrays[name].shape)

    def file(self, name: str, cell: Index, row: int) -> str:
        if name == CHECKSUMS:
            return f"{name}/{'.'.join(map(str, (*cell, row // PAGE)))}"
        place = (*cell, row // self.arrays[name].height, *[0] * len(self.shape(name)))
        return "/".join([name, "c", *map(str, place)])

    def whole_file(self, name: str, cell: Index, row: int) -> np.ndarray | None:
        array, file = self.arrays[name], self.folder / self.file(name, cell, row)
        return load(
            file, np.dtype(array.dtype).newbyteorder("<"), (array.height, *self.shape(name))
        )

    def unchecked(self, name: str, cell: Index, rows: range) -> np.ndarray:
        """These rows as they stand. Those of a file that cannot be read are blank."""
        values, height = self._blank(name, len(rows)), self.arrays[name].height
        for part in parts(rows, height):
            if (found := self.whole_file(name, cell, part.start)) is not None:
                values[within(part, rows.start)] = found[
                    within(part, part.start // height * height)
                ]
        return values

    def read(self, name: str, cell: Index, rows: range) -> np.ndarray:
        """These rows, which must be sound."""
        if name not in self.names(cell):
            return self._blank(name, len(rows))
        values = self.unchecked(name, cell, rows)
        for page in parts(rows, PAGE):
            own, sums = values[within(page, rows.start)], self._sums(cell, page.start)
            if not (sound := self._match(name, cell, page, own, sums)).all():
                row = page[sound.argmin()]
                unfinished = name == STATUS and own[sound.argmin()] == UNFINISHED
                raise self.fault(name, cell, row, unfinished)
        return values

    def fault(self, name: str, cell: Index, row: int, unfinished: bool = False) -> StoreError:
        file, sums = (repr(str(self.folder / self.file(x, cell, row))) for x in (name, CHECKSUMS))
        if not self.folder.exists():
            return StoreError(f"{file} is gone, since its store was moved or deleted")
        if unfinished:
            cause = f"the study is unfinished, or {file} is lost"
        else:
            cause = f"{file} is missing, damaged or replaced, or else its checksums in {sums} are"
        return StoreError(f"{cause}; call run() again with the store to complete it")

    def unsound(self, cell: Index, page: range) -> np.ndarray:
        """Which rows are marked finished, although one of their files does not bear that out."""
        finished = self.unchecked(STATUS, cell, page) != UNFINISHED
        sound, sums = finished.copy(), self._sums(cell, page.start)
        for name in self.names(cell) if finished.any() else ():
            for part in parts(page, self.arrays[name].height):
                values = self.unchecked(name, cell, part)
                sound[within(part, page.start)] &= self._match(name, cell, part, values, sums)
        return finished & ~sound

    def write(self, new: Sequence[tuple[Index, range, Mapping[str, np.ndarray]]]) -> None:
        """Save rows with their status. No row is marked finished before it is on the disk."""
        files: dict[str, np.ndarray] = {}
        statuses: dict[str, np.ndarray] = {}
        for cell, rows, given in new:
            for name in self.names(cell):
                values = self._blank(name, len(rows))
                values[:] = given.get(name, np.nan)  # only other cells may record it
                self._put(statuses if name == STATUS else files, name, cell, rows, values)
                self.add_sums(files, name, cell, rows, values)
        save(self.folder, files)
        save(self.folder, statuses)

    def forget(self, lost: Iterable[tuple[Index, range, np.ndarray]]) -> None:
        """Mark as unfinished those rows of each page that its mask selects."""
        statuses: dict[str, np.ndarray] = {}
        for cell, page, mask in (each for each in lost if each[2].any()):
            status = np.where(mask, UNFINISHED, self.unchecked(STATUS, cell, page))
            self._put(statuses, STATUS, cell, page, status)
        save(self.folder, statuses)

    def add_sums(
        self, files: dict[str, np.ndarray], name: str, cell: Index, rows: range, values: np.ndarray
    ) -> None:
        for page in parts(rows, PAGE):
            if (file := self.file(CHECKSUMS, cell, page.start)) not in files:
                files[file] = self._sums(cell, page.start)
            sums = self._checksums(name, cell, page, values[within(page, rows.start)])
            files[file][self._place(name, page)] = sums

    def _put(
        self, files: dict[str, np.ndarray], name: str, cell: Index, rows: range, values: np.ndarray
    ) -> None:
        height = self.arrays[name].height
        for part in parts(rows, height):
            first = part.start // height * height
            if (file := self.file(name, cell, first)) not in files:
                files[file] = self.unchecked(name, cell, range(first, first + height))
            files[file][within(part, first)] = values[within(part, rows.start)]

    def _blank(self, name: str, count: int) -> np.ndarray:
        fill, dtype = UNFINISHED if name == STATUS else np.nan, np.dtype(self.arrays[name].dtype)
        return np.full((count, *self.shape(name)), fill, dtype.newbyteorder("<"))

    def _sums(self, cell: Index, row: int) -> np.ndarray:
        """A page of checksums, with a line for each array. It may have more or fewer on disk."""
        file, sums = self.file(CHECKSUMS, cell, row), np.zeros((len(self.arrays), PAGE), "<u4")
        found = self.unsaved.get(file)
        if found is None:
            found = load(self.folder / file, sums.dtype, (-1, PAGE))
        if found is not None:
            sums[: len(found)] = found[: len(sums)]
        return sums

    def _place(self, name: str, rows: range) -> tuple[int, slice]:
        return list(self.arrays).index(name), within(rows, rows.start // PAGE * PAGE)

    def _match(
        self, name: str, cell: Index, rows: range, values: np.ndarray, sums: np.ndarray
    ) -> np.ndarray:
        return self._checksums(name, cell, rows, values) == sums[self._place(name, rows)]

    def _checksums(self, name: str, cell: Index, rows: range, values: np.ndarray) -> np.ndarray:
        """A multilinear hash of each row (Lemire and Kaser 2014), which NumPy does in one pass."""
        words = values.reshape(len(rows), math.prod(values.shape[1:])).view("<u4")
        labels = np.arange(rows.start, rows.stop)
        labels = labels if self.ends is None else self.ends[labels]
        identity = self.manifest.methods[self._method(cell)][2]
        salt, stride = _random_words(f"{identity} {name} {list(cell)}", 2)
        sums = np.einsum("rw,w->r", words, _weights(words.shape[1]), dtype=np.uint64)
        return ((sums + labels.astype(np.uint64) * stride + salt) >> 32).astype("<u4")


def _random_words(seed: str, count: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(8 * count), "<u8")


_weights = functools.lru_cache(16)(functools.partial(_random_words, "jaxdpr"))


def parts(rows: range, height: int) -> Iterator[range]:
    """Cut a range at the multiples of `height`."""
    starts = range(rows.start // height * height, rows.stop, height) if rows else ()
    return (range(max(at, rows.start), min(at + height, rows.stop)) for at in starts)


def within(rows: range, first: int) -> slice:
    return slice(rows.start - first, rows.stop - first)
