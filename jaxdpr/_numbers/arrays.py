"""Converting whatever a user passes as data to an array of numbers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def real_array(name: str, value: Any) -> Any:
    """`value` as an array of floats, integers or booleans: JAX if it was, and otherwise NumPy.

    None, pandas' NA and masked entries become NaN.
    """
    try:
        array = value if isinstance(value, jax.Array) else np.asanyarray(value)
    except jax.errors.TracerArrayConversionError:  # a list that holds traced values
        array = jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers") from error
    if array.dtype == object:
        import pandas as pd

        try:
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold real numbers: {error}") from error
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.where(value.mask, np.nan, array)
    return array if isinstance(array, jax.Array) else np.asarray(array)


def float_array(name: str, value: Any, keep_single: bool = False) -> Any:
    """`real_array` as floats: float64 on the host, and JAX's default precision on a device.

    With `keep_single`, a device array in single precision is not widened.
    """
    array = real_array(name, value)
    if isinstance(array, jax.Array):
        return array.astype(working_dtype(array.dtype) if keep_single else float)
    return array.astype(np.float64, copy=False)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype to compute in: float32 for floats of up to 32 bits, else JAX's default float."""
    is_narrow_float = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize <= 4
    return jax.dtypes.canonicalize_dtype(np.float32 if is_narrow_float else np.float64)
