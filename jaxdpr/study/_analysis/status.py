"""Which rows of a result are finished, and how many of their paths turned NaN or infinite."""

from typing import TYPE_CHECKING

import numpy as np

from jaxdpr.study._analysis.slabs import SLAB_VALUES

if TYPE_CHECKING:
    import xarray as xr

STATUS = "path_status"  # UNFINISHED, or how many of a row's paths turned non-finite
UNFINISHED = -1


def turned_nonfinite(values: np.ndarray) -> np.ndarray:
    """Whether each row ends non-finite, or became so. A value may start out undefined."""
    finite = np.isfinite(values)
    if finite.all():
        return np.zeros(len(values), bool)
    finite = finite.reshape(*values.shape[:2], -1).all(axis=-1)
    return ~finite[:, -1] | (finite[:, :-1] & ~finite[:, 1:]).any(axis=-1)


def count_nonfinite(result: "xr.Dataset") -> int:
    """How many paths turned non-finite, by their status. Refuses a study that is unfinished."""
    if STATUS not in result:
        return 0
    status, count = result.variables[STATUS], 0
    dim = "section" if "section" in status.dims else "path"
    width = max(1, SLAB_VALUES * status.sizes[dim] // max(1, status.size))
    for start in range(0, status.sizes[dim], width):
        slab = status.isel({dim: slice(start, start + width)}).values
        if (slab == UNFINISHED).any():
            raise ValueError("the study is unfinished; call run() again with its store to resume")
        count += int(slab.sum())
    return count
