"""Whole-number settings as inputs of a program, so that one program serves every value.

They are static fields, so that a method can be an argument of `jax.jit` or `jax.grad`. A study
makes a copy in which they are arrays, and which holds in `limits` what they had fixed.
"""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

Module = TypeVar("Module", bound=eqx.Module)
Counts = tuple[tuple[str, int], ...]

_subclasses: set[type] = set()


def with_traced_counts(module: Module, names: list[str], limits: Hashable) -> Module:
    """A copy of a module that has been checked, with these static fields as leaves."""
    counts = {name: np.array(getattr(module, name), np.int32) for name in names}
    return _copy(module, _traced_subclass(type(module), tuple(names)), counts | {"limits": limits})


def traced_counts(tree: Any) -> Counts:
    """The values that `with_traced_counts` has put in a module, or in one of its parts."""
    parts = filter(_has_traced_counts, jax.tree.leaves(tree, is_leaf=_has_traced_counts))
    return tuple((name, int(getattr(part, name))) for part in parts for name in part.TRACED)


def is_stand_in(tree: Any) -> bool:
    """Whether a module, or a part of it, comes from `with_traced_counts`, even with no counts."""
    return any(map(_has_traced_counts, jax.tree.leaves(tree, is_leaf=_has_traced_counts)))


def with_fixed_counts(tree: Any, counts: Counts) -> Any:
    """The inverse of `with_traced_counts`, which gives a module of the user's own class."""

    def fixed(part: Any) -> Any:
        return _copy(part, type(part).__base__, dict(counts)) if _has_traced_counts(part) else part

    return jax.tree.map(fixed, tree, is_leaf=_has_traced_counts)


def _has_traced_counts(part: Any) -> bool:
    return type(part) in _subclasses


def _copy(module: Any, kind: Any, changes: dict[str, Any]) -> Any:
    copy = object.__new__(kind)
    for name in (field.name for field in dataclasses.fields(kind)):
        object.__setattr__(copy, name, changes[name] if name in changes else getattr(module, name))
    return copy


@functools.cache
def _traced_subclass(kind: type, names: tuple[str, ...]) -> Any:
    fields = {
        x: eqx.field(default=None, kw_only=True, static=x == "limits") for x in (*names, "limits")
    }
    body = {"__module__": kind.__module__, "__annotations__": dict.fromkeys(fields, Any)}
    _subclasses.add(made := type(kind)(kind.__name__, (kind,), body | fields | {"TRACED": names}))
    return made
