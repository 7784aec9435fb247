"""Reading a store of format 1, which has no checksums and calls the dimension of methods "method".

Its files of values are those of format 2. Nothing on the disk changes until `run` uses the store.
"""

import json
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from jaxdpr.study._analysis.status import STATUS
from jaxdpr.study._plan.layout import section_size, stretches
from jaxdpr.study._storage.files import StoreError
from jaxdpr.study._storage.manifest import ATTRIBUTE, FILE_ROWS, Manifest, Stored
from jaxdpr.study._storage.rows import Index, Rows, parts, within

OLD_DIMENSION = "method"


def manifest_of(folder: Path, root: dict[str, Any]) -> Manifest | None:
    """The manifest of format 2 for the store with this root file; None if it has no arrays yet."""
    attrs = dict(root["attributes"])
    old = json.loads(attrs.pop(ATTRIBUTE))
    if not (arrays := (root.get("consolidated_metadata") or {}).get("metadata")):
        return None
    *cell_dims, row_dim = arrays[STATUS]["dimension_names"]
    record, extents = _labels(folder, "step", arrays), old["extents"]
    section = section_size(len(record)) if row_dim == "section" else None
    # Each time that the store grew, a new section began.
    stages = zip([0, *extents], extents, strict=False) if section else ()
    ends = [min(x + section, stop) for start, stop in stages for x in range(start, stop, section)]  # type: ignore[arg-type, operator]

    def height(name: str) -> int:
        grid = arrays.get(name, {}).get("chunk_grid")
        return grid["configuration"]["chunk_shape"][len(cell_dims)] if grid else FILE_ROWS[0]

    return Manifest(
        identity=uuid.uuid4().hex,
        revision=0,
        methods={name: ["", "", uuid.uuid4().hex] for name in old["methods"]},
        named=OLD_DIMENSION in cell_dims,
        axes={key: _labels(folder, key, arrays) for key in cell_dims if key != OLD_DIMENSION},
        record=record,
        section=section,
        paths=max(extents),
        ends=ends or None,
        variables={k: Stored(**v, height=height(k)) for k, v in old["variables"].items()},
        promoted=False,
        attrs=attrs,
    )


def _labels(folder: Path, name: str, arrays: dict[str, Any]) -> list[Any]:
    import zarr

    array = zarr.Array.from_dict(
        zarr.storage.StorePath(zarr.storage.LocalStore(folder), name), arrays[name]
    )
    labels: list[Any] = []
    for index, part in enumerate(parts(range(array.shape[0]), array.chunks[0])):
        file = folder / name / "c" / str(index)
        try:
            file.stat()  # Zarr would read a missing file as zeros
            labels += np.asarray(array[within(part, 0)]).tolist()
        except (FileNotFoundError, RuntimeError, ValueError):
            raise StoreError(f"{str(file)!r} is missing or damaged; restore it") from None
    return labels


def add_checksums(rows: Rows) -> None:
    """Read every file, and keep in memory the checksums of those rows that look whole."""
    for cell in rows.cells():
        for page in rows.pages():
            status = rows.unchecked(STATUS, cell, page)
            for name in rows.names(cell):
                for part in parts(page, rows.arrays[name].height):
                    _add_if_whole(rows, name, cell, part, status[within(part, page.start)])


def _add_if_whole(rows: Rows, name: str, cell: Index, part: range, status: np.ndarray) -> None:
    if (values := rows.whole_file(name, cell, part.start)) is None:
        return
    # A path that ends as NaN has a status above zero. So a blank among filled rows is outdated.
    values = values[: len(part)]
    blank = np.isnan(values).reshape(len(values), -1).all(1)
    whole = (status > 0) | ((status == 0) & (~blank | blank.all()))
    for own in stretches(whole):
        place = range(part.start + own.start, part.start + own.stop)
        rows.add_sums(rows.unsaved, name, cell, place, values[within(own, 0)])
