"""The base class of everything that users configure, which prints as the call that makes it."""

import dataclasses
import textwrap
from typing import Any

import equinox as eqx
import jax
import numpy as np

LINE_WIDTH = 88
MOST_LISTED = 24  # entries of an array


class Described(eqx.Module):
    """A module whose `repr` gives every setting that is not None, defaults too."""

    def __repr__(self) -> str:
        fields = (x for x in dataclasses.fields(self) if x.init and x.repr)
        given = ((x.name, getattr(self, x.name, None)) for x in sorted(fields, key=_is_keyword))
        parts = [f"{name}={_shown(value)}" for name, value in given if value is not None]
        name, line = type(self).__name__, ", ".join(parts)
        if len(name + line) <= LINE_WIDTH and "\n" not in line:
            return f"{name}({line})"
        return f"{name}(\n" + textwrap.indent("".join(f"{x},\n" for x in parts), "    ") + ")"


def _is_keyword(field: dataclasses.Field[Any]) -> bool:
    return bool(field.kw_only)


def _shown(value: Any) -> str:
    if eqx.is_array(value) and not isinstance(value, jax.core.Tracer):
        if value.size > MOST_LISTED or jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return f"<{value.dtype} array of shape {value.shape}>"
        return repr(np.asarray(value).tolist())
    if callable(value) and not isinstance(value, eqx.Module):
        return getattr(value, "__name__", None) or repr(value)
    return repr(value)
