"""A store's manifest on the disk, and the Zarr metadata that lets xarray read it without jaxdpr.

The manifest is kept twice: in Zarr's root file, and in a file of its own. All other metadata
follows from it, so jaxdpr never reads that, and writes it again if it is damaged.
"""

import json
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxdpr.study._analysis.status import STATUS, UNFINISHED
from jaxdpr.study._analysis.summaries import absent_attrs
from jaxdpr.study._storage import format1
from jaxdpr.study._storage.files import PARTIAL, StoreError, save
from jaxdpr.study._storage.manifest import ATTRIBUTE, FORMAT, Manifest
from jaxdpr.study._storage.rows import PAGE, Rows

ROOT, COPY, LOCK = "zarr.json", "jaxdpr.json", "jaxdpr.lock"
LITTER = ("Thumbs.db", "desktop.ini", ".DS_Store", "._*", ".directory", ".nfs*", f"*{PARTIAL}")
STATUS_MEANING = "-1 is unfinished, 0 is finished, and more counts paths that turned non-finite"


def read_manifest(folder: Path) -> Manifest | None:
    """A store's newest manifest, or None if the folder holds no results and may take some."""
    roots = [root for name in (ROOT, COPY) if (root := _read_root(folder / name))]
    formats = [json.loads(root["attributes"][ATTRIBUTE])["format"] for root in roots]
    if (newest := max(formats, default=0)) > FORMAT:
        raise StoreError(f"the store has format {newest}, which needs a newer jaxdpr")
    if newest == 1:
        return format1.manifest_of(folder, roots[0])
    current = (root for root, own in zip(roots, formats, strict=True) if own == FORMAT)
    found = [Manifest.from_attrs(root["attributes"]) for root in current]
    if len({manifest.identity for manifest in found}) > 1:
        raise StoreError(f"{str(folder / ROOT)!r} and {COPY} beside it are from different stores")
    if not found:
        _require_empty(folder)
    return max(found, key=lambda manifest: manifest.revision, default=None)


def _read_root(file: Path) -> dict[str, Any] | None:
    try:
        root = json.loads(file.read_bytes())
        return root if ATTRIBUTE in root["attributes"] else None
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        return None


def _require_empty(folder: Path) -> None:
    if (folder / STATUS).exists():
        raise StoreError(f"{str(folder / ROOT)!r} is missing or damaged, and so is its copy {COPY}")
    others = (x for x in folder.glob("*") if not any(map(x.match, (LOCK, *LITTER))))
    if folder.is_file() or any(others):
        raise StoreError(
            f"{str(folder)!r} exists and is not a jaxdpr store; name a new or empty folder"
        )


def open_rows(folder: Path, manifest: Manifest) -> Rows:
    rows = Rows(folder, manifest)
    if not manifest.revision:
        format1.add_checksums(rows)
    return rows


def write_metadata(rows: Rows) -> None:
    """Write each file of metadata that is not as the manifest says, in an order safe from kills."""
    folder, files = rows.folder, _as_zarr(rows)
    copy = {COPY: json.dumps({"attributes": rows.manifest.to_attrs()}).encode()}
    root = {ROOT: files.pop(ROOT)}
    save(folder, rows.unsaved)
    rows.unsaved = {}
    for stage in (copy, files, root):
        save(folder, {k: v for k, v in stage.items() if not _holds(folder / k, v)})
    shutil.rmtree(folder / format1.OLD_DIMENSION, ignore_errors=True)


def _holds(file: Path, content: bytes) -> bool:
    return file.exists() and file.read_bytes() == content


def _as_zarr(rows: Rows) -> dict[str, bytes]:
    """The files of a Zarr store with the labels and the arrays of these rows, and no values."""
    import zarr

    files: dict[str, Any] = {}
    manifest, coords = rows.manifest, rows.manifest.coords
    group: Any = zarr.create_group(files, zarr_format=3, attributes=manifest.to_attrs())

    def create(name: str, dims: Any, shape: Any, chunks: Any, dtype: Any, **more: Any) -> Any:
        return group.create_array(
            name,
            dimension_names=dims,
            shape=shape,
            chunks=[max(1, size) for size in chunks],
            dtype=dtype,
            compressors={"name": "zstd", "configuration": {"level": 1, "checksum": True}},
            config={"write_empty_chunks": True},
            **more,
        )

    points = {"coordinates": " ".join(manifest.points)} if manifest.points else {}
    for name, (dim, labels) in (
        {k: (k, v) for k, v in coords.items()} | manifest.point_coords
    ).items():
        dtype = labels.dtype if labels.dtype.kind in "biuf" else str
        create(name, [dim], labels.shape, [PAGE], dtype)[:] = labels
    cells = [len(labels) for labels in manifest.cell_coords.values()]
    for name, array in rows.arrays.items():
        row, is_status = rows.shape(name), name == STATUS
        create(
            name,
            [*coords, *array.dims][: len(cells) + 1 + len(row)],
            (*cells, rows.count, *row),
            (*[1] * len(cells), array.height, *row),
            array.dtype,
            fill_value=UNFINISHED if is_status else np.nan,
            attributes={"meaning": STATUS_MEANING}
            if is_status
            else absent_attrs(manifest.absent(name)) | points,
        )
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        zarr.consolidate_metadata(files)  # which warns that it is an extension of Zarr
    return {name: content.to_bytes() for name, content in files.items()}
