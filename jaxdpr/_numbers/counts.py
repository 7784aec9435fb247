"""Whole-number settings as inputs of a program, so that one program serves every value.

They are static fields, so that a method can be an argument of `jax.jit` or `jax.grad`. A study
makes a copy in which they are arrays, and which holds in `limits` what they had fixed.
"""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, TypeVar

import equinox as eqx
import numpy as np

Module = TypeVar("Module", bound=eqx.Module)


def with_traced_counts(module: Module, names: list[str], limits: Hashable) -> Module:
    """A copy of a module that has been checked, with these static fields as leaves."""
    copy = object.__new__(_traced_subclass(type(module), tuple(names)))
    for name in (field.name for field in dataclasses.fields(module)):
        value = getattr(module, name)
        object.__setattr__(copy, name, np.array(value, np.int32) if name in names else value)
    object.__setattr__(copy, "limits", limits)
    return copy


@functools.cache
def _traced_subclass(kind: type, names: tuple[str, ...]) -> Any:
    fields = {
        x: eqx.field(default=None, kw_only=True, static=x == "limits") for x in (*names, "limits")
    }
    body = {"__module__": kind.__module__, "__annotations__": dict.fromkeys(fields, Any)}
    return type(kind)(kind.__name__, (kind,), body | fields)
