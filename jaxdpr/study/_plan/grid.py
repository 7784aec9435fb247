"""Hyperparameter grids: dotted keys, and the validated cell at each point."""

import dataclasses
import difflib
import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxdpr._protocol import Method, Problem
from jaxdpr.study._simulate import Cell

MAX_CELLS = 100_000


@dataclasses.dataclass(frozen=True)
class Axis:
    key: str
    values: list[Any]
    labels: list[Any]


def parse_grid(
    grid: Mapping[str, Any] | None, problem: Problem, methods: Iterable[Method]
) -> list[Axis]:
    if grid is None:
        return []
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict such as {{'problem.sigma': [1, 2]}}, got {grid!r}")
    axes = [_parse_axis(key, values) for key, values in grid.items()]
    valid = set(field_keys("problem", problem)).union(
        *(field_keys("method", method) for method in methods),
        *(field_keys(axis.key, value) for axis in axes for value in axis.values),
    )
    for key in grid:
        if key not in valid:
            close = difflib.get_close_matches(str(key), valid, n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise ValueError(
                f"grid key {key!r} names no field. {hint}The keys are: {', '.join(sorted(valid))}"
            )
    if (cells := math.prod(len(axis.values) for axis in axes)) > MAX_CELLS:
        raise ValueError(f"grid has {cells:,} cells; the limit is {MAX_CELLS:,}")
    return axes


def _parse_axis(key: str, values: Any) -> Axis:
    if isinstance(values, Mapping):
        labels, values = list(map(_plain, values)), list(map(_plain, values.values()))
        if not all(isinstance(label, numbers.Real) for label in labels):
            labels = [str(label) for label in labels]
    elif isinstance(values, str) or not np.iterable(values):
        raise TypeError(f"grid[{key!r}] must be a list of values, got {values!r}")
    else:
        # As an array, since a table would give the names of its columns in place of its rows.
        values = list(map(_plain, np.asarray(values) if hasattr(values, "__array__") else values))
        labels = _labels(values)
    if not values:
        raise ValueError(f"grid[{key!r}] has no values")
    if len(set(labels)) < len(labels):
        raise ValueError(f"grid[{key!r}] repeats a value: {labels}")
    return Axis(key, values, labels)


def _plain(value: Any) -> Any:
    """Turn a scalar array into a Python number. A float32 0.1 becomes 0.1, so `sel` finds it."""
    if getattr(value, "shape", None) != ():
        return value
    return float(str(np.float32(value))) if value.dtype == np.float32 else value.item()


def _labels(values: list[Any]) -> list[Any]:
    """Label an axis by its values if they are plain, else by their class names or positions."""
    if all(isinstance(value, int | float) for value in values):
        return values
    if all(isinstance(value, int | float | str | None) for value in values):
        return [str(value) for value in values]
    names = [type(value).__name__ for value in values]
    if all(map(dataclasses.is_dataclass, values)) and len(set(names)) == len(names):
        return names
    return list(range(len(values)))


def _fields(node: Any) -> list[str]:
    fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else ()
    return [field.name for field in fields if field.init]


def field_keys(prefix: str, node: Any) -> Iterator[str]:
    for name in _fields(node):
        yield f"{prefix}.{name}"
        yield from field_keys(f"{prefix}.{name}", getattr(node, name))


def _replace_fields(prefix: str, node: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of `node` with the dotted `changes`, made by its constructors so they are checked."""
    node = changes.get(prefix, node)
    fields = {
        name: _replace_fields(f"{prefix}.{name}", getattr(node, name), changes)
        for name in _fields(node)
        if any(f"{key}.".startswith(f"{prefix}.{name}.") for key in changes)
    }
    return dataclasses.replace(node, **fields) if fields else node


def changed_cell(problem: Problem, method: Method, changes: Mapping[str, Any], steps: int) -> Cell:
    """The problem and the method with the dotted `changes`, checked to suit each other."""
    problem = _replace_fields("problem", problem, changes)
    method = _replace_fields("method", method, changes)
    method.check(problem.known(steps))
    return Cell(problem, method)


def cells(
    problem: Problem, method: Method, axes: list[Axis], steps: int
) -> Iterator[tuple[Cell, list[int]]]:
    """Each distinct cell, with the flat positions in the grid that it stands for.

    A method that lacks a swept field is the same all along that axis, and is run once.
    """
    own = {*field_keys("problem", problem), *field_keys("method", method)}
    for axis in sorted(axes, key=lambda axis: axis.key):
        if axis.key in own:
            own.update(key for value in axis.values for key in field_keys(axis.key, value))
    positions: dict[tuple[int, ...], list[int]] = {}
    for flat, point in enumerate(itertools.product(*(range(len(axis.values)) for axis in axes))):
        distinct = tuple(i * (axis.key in own) for axis, i in zip(axes, point, strict=True))
        positions.setdefault(distinct, []).append(flat)

    for point, flats in positions.items():
        chosen = [(axis, i) for axis, i in zip(axes, point, strict=True) if axis.key in own]
        changes = {axis.key: axis.values[i] for axis, i in chosen}
        try:
            cell = changed_cell(problem, method, changes, steps)
        except (TypeError, ValueError) as error:
            if not chosen:
                raise
            place = ", ".join(f"{axis.key}={axis.labels[i]!r}" for axis, i in chosen)
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"in the grid at {place}: {error}") from error
        yield cell, flats
