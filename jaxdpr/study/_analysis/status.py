"""Which paths of a result are finished, and how many turned NaN or infinite."""

from typing import TYPE_CHECKING

import numpy as np

from jaxdpr.study._analysis.slabs import SLAB_VALUES

if TYPE_CHECKING:
    import xarray as xr

STATUS = "path_status"  # UNFINISHED, or how many paths (0 or 1, or more in a section) failed
UNFINISHED = -1


def turned_nonfinite(values: np.ndarray) -> np.ndarray:
    """For each row, whether it ends non-finite, or ever goes from finite to non-finite.

    Non-finite values at the start do not count, since an estimate may be undefined at first.
    """
    finite = np.isfinite(values)
    if finite.all():
        return np.zeros(len(values), bool)
    finite = finite.reshape(*values.shape[:2], -1).all(axis=-1)
    return ~finite[:, -1] | (finite[:, :-1] & ~finite[:, 1:]).any(axis=-1)


def count_nonfinite(result: "xr.Dataset") -> int:
    """The number of paths that turned non-finite. Raises if the study is unfinished."""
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
