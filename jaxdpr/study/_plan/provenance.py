"""A study's settings and software versions, as JSON for a result's attributes."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from platform import python_version
from typing import Any

import equinox as eqx
import jax
import numpy as np

import jaxdpr

LONGEST_LISTED_ARRAY = 1000


def describe(value: Any) -> Any:
    """A value as plain data for JSON. A large array is reduced to its shape and checksum."""
    if dataclasses.is_dataclass(value):
        fields = {f.name: describe(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"type": type(value).__qualname__} | fields
    if eqx.is_array(value):
        array = np.asarray(value)
        if array.size <= LONGEST_LISTED_ARRAY:
            return array.tolist()
        return {"shape": array.shape, "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, int | float | str | None):
        return value
    return {"function": getattr(value, "__qualname__", type(value).__qualname__)}


@functools.cache
def _versions() -> dict[str, str]:
    versions = {name: version(name) for name in ("jax", "jaxlib", "equinox", "numpy", "xarray")}
    return versions | {"jaxdpr": jaxdpr.__version__, "python": python_version()}


def attributes(settings: Mapping[str, Any], platform: str) -> dict[str, str]:
    return {
        "settings": json.dumps(describe(settings)),
        "versions": json.dumps(_versions()),
        "precision": jax.dtypes.canonicalize_dtype(float).name,
        "backend": platform,
    }
