"""The files of a store, each of which is replaced in one step, and only once it is on the disk."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

PARTIAL = ".partial"
AT_ONCE = 8  # files that wait for the disk together


class StoreError(ValueError):
    """A store cannot be read, or cannot take this study. Its contents are left as they were."""


def locate(store: Any) -> Path:
    if not isinstance(store, str | os.PathLike) or "://" in os.fspath(store) or store == "":
        raise TypeError(f"store must be the path of a folder on this machine, got {store!r}")
    return Path(store).expanduser().absolute()


def save(folder: Path, files: Mapping[str, bytes | np.ndarray]) -> None:
    """Write these files under `folder`, which must exist. Arrays are compressed, as Zarr's are."""
    parents = sorted({folder / parent for name in files for parent in Path(name).parents})
    new = [parent for parent in parents if parent != folder and not parent.exists()]
    for parent in new:
        parent.mkdir()

    def replace(name: str) -> Path:
        content, partial = files[name], folder / (name + PARTIAL)
        with partial.open("wb") as file:
            file.write(content if isinstance(content, bytes) else _codec().encode(content))
            file.flush()
            os.fsync(file.fileno())
        return partial.replace(folder / name)

    with ThreadPoolExecutor(AT_ONCE) as threads:
        changed = {path.parent for path in [*threads.map(replace, files), *new]}
        list(threads.map(_flush_names, changed))


def _flush_names(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def load(file: Path, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray | None:
    """The array in a file, or None if the file is missing or torn."""
    try:
        return np.frombuffer(_codec().decode(file.read_bytes()), dtype).reshape(shape)
    except (FileNotFoundError, NotADirectoryError, RuntimeError, ValueError):
        return None


def _codec() -> Any:
    from numcodecs import Zstd

    return Zstd(level=1, checksum=True)
