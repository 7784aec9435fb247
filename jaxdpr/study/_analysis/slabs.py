"""Reductions over paths that read a result in parts (slabs), so that it need not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

SLAB_VALUES = 2**21


def reduce_in_slabs(
    function: Callable[..., np.ndarray],
    statistics: Sequence[str],
    values: xr.DataArray,
    *others: xr.DataArray,
    dims: Sequence[str] = ("path",),
) -> xr.DataArray:
    """Reduce `dims` to the dimension "statistic" with `function`, one slab at a time.

    `function` is given NumPy arrays in which `dims` are the last axes.
    """
    import xarray as xr

    if missing := [dim for dim in dims if dim not in values.dims]:
        raise ValueError(f'result has no dimension "{missing[0]}", only {values.dims}')

    def reduce(*arrays: xr.DataArray) -> xr.DataArray:
        size, sizes = arrays[0].size, arrays[0].sizes
        dim = next((dim for dim in sizes if dim not in dims and sizes[dim] > 1), None)
        if size <= SLAB_VALUES or dim is None:
            return xr.apply_ufunc(
                function,
                *(array.compute() for array in arrays),
                input_core_dims=[dims] * len(arrays),
                output_core_dims=[["statistic"]],
                keep_attrs=True,
            )
        width = max(1, SLAB_VALUES * sizes[dim] // size)
        cuts = ({dim: slice(start, start + width)} for start in range(0, sizes[dim], width))
        slabs = [reduce(*(x.isel(cut, missing_dims="ignore") for x in arrays)) for cut in cuts]
        return xr.concat(slabs, dim, coords="minimal", compat="override", join="exact")

    order = ["statistic" if dim == dims[0] else dim for dim in values.dims if dim not in dims[1:]]
    return reduce(values, *others).assign_coords(statistic=list(statistics)).transpose(*order)
