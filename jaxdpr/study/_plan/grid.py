"""Hyperparameter grids: dotted keys, and the validated cell at each point."""

import dataclasses
import difflib
import itertools
import math
import numbers
import operator
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method, Problem
from jaxdpr.study._simulate import Cell, seed_words

MAX_CELLS = 100_000
SUITE = "problem"  # the dimension of a dict of problems


@dataclasses.dataclass(frozen=True)
class Axis:
    """A dimension of the results, along which each of one or more keys takes its `values`."""

    dim: str
    values: dict[str, list[Any]]
    labels: list[Any]

    @property
    def coords(self) -> dict[str, list[Any]]:
        """The labels of each key, unless it is the dimension itself."""
        return {key: _labels(own) for key, own in self.values.items() if key != self.dim}


def parse_axes(problem: Any, grid: Any, methods: Iterable[Method]) -> tuple[Problem, list[Axis]]:
    """The problem, or the first of a suite, and the axes of the suite and of the grid."""
    names, problems = parse_named("problem", problem, Problem)
    axes = _parse_grid(grid)
    keys = [key for axis in axes for key in axis.values]
    valid = set().union(
        *(field_keys("problem", each) for each in problems),
        *(field_keys("method", method) for method in methods),
        *map(_inner_keys, axes),
    )
    for key in keys:
        if key not in valid:
            close = difflib.get_close_matches(str(key), valid, n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise ValueError(
                f"grid key {key!r} names no field. {hint}The keys are: {', '.join(sorted(valid))}"
            )
        if keys.count(key) > 1:
            raise ValueError(f"grid has the key {key!r} twice")
    if names is not None:
        axes.insert(0, Axis(SUITE, {"problem": problems}, names))
    if (cells := math.prod(len(axis.labels) for axis in axes)) > MAX_CELLS:
        raise ValueError(f"grid has {cells:,} cells; the limit is {MAX_CELLS:,}")
    return problems[0], axes


def parse_named(name: str, given: Any, kind: type) -> tuple[list[str] | None, list[Any]]:
    """The names and the values of a dict, or None and a list of the one value."""
    if not isinstance(given, Mapping):
        checks.instance(name, given, kind)
        return None, [given]
    if not given:
        raise ValueError(f"{name} is an empty dict; give at least one {name}")
    for key, each in given.items():
        checks.instance(f"a key of {name}", key, str)
        checks.instance(f"{name}[{key!r}]", each, kind)
    return list(given), list(given.values())


def seeds_by_position(seed: int, axes: list[Axis]) -> np.ndarray:
    """The words of the seed at each position of the flattened grid."""
    names = axes[0].labels if axes and axes[0].dim == SUITE else [""]
    each = math.prod(len(axis.labels) for axis in axes) // len(names)
    return np.repeat([seed_words(seed, name) for name in names], each, axis=0)


def _is_table(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "itertuples")  # pandas is slow to import


def _parse_grid(grid: Any) -> list[Axis]:
    if grid is None:
        return []
    if _is_table(grid):
        grid = {tuple(grid.columns): grid}
    if not isinstance(grid, Mapping):
        raise TypeError(
            f"grid must be a dict such as {{'problem.sigma': [1, 2]}}, or a DataFrame, got {grid!r}"
        )
    dims = itertools.chain(["point"], (f"point_{number}" for number in itertools.count(2)))
    return [
        _parse_points(next(dims), key, values)
        if isinstance(key, tuple)
        else _parse_axis(key, values)
        for key, values in grid.items()
    ]


def _parse_axis(key: str, given: Any) -> Axis:
    labels, values = _labelled(key, given)
    return Axis(key, {key: values}, _distinct(key, labels or _labels(values)))


def _parse_points(dim: str, keys: tuple[str, ...], given: Any) -> Axis:
    """Keys that move together. A table's index labels its points, if it can tell them apart."""
    if _is_table(given):
        if missing := [key for key in keys if key not in given.columns]:
            raise ValueError(f"the table of points has no column {missing[0]!r}")
        table = given[list(dict.fromkeys(keys))]
        index = given.index if given.index.is_unique else range(len(given))
        columns = (
            [
                None if is_empty else x
                for x, is_empty in zip(own.to_numpy(), own.isna(), strict=True)
            ]
            for _, own in table.items()
        )
        given = dict(zip(index, zip(*columns, strict=True), strict=True))
    labels, points = _labelled(keys, given)
    for point in points:
        if isinstance(point, str) or not np.iterable(point) or len([*point]) != len(keys):
            raise ValueError(
                f"each point of grid[{keys!r}] needs {len(keys)} values, got {point!r}"
            )
    values = {key: [_plain(point[i]) for point in points] for i, key in enumerate(keys)}
    if len(values) < len(keys):
        raise ValueError(f"grid has a key twice, in {keys!r}")
    return Axis(dim, values, _distinct(keys, labels or list(range(len(points)))))


def _labelled(key: Any, given: Any) -> tuple[list[Any] | None, list[Any]]:
    """The labels, if the values came in a dict, and the values."""
    labels = None
    if isinstance(given, Mapping):
        labels, given = list(map(_plain, given)), list(given.values())
        if not all(isinstance(label, numbers.Real) for label in labels):
            labels = [str(label) for label in labels]
    elif isinstance(given, str) or not np.iterable(given):
        raise TypeError(f"grid[{key!r}] must be a list of values, got {given!r}")
    # As an array, since a table would give the names of its columns in place of its rows.
    values = list(map(_plain, np.asarray(given) if hasattr(given, "__array__") else given))
    if not values:
        raise ValueError(f"grid[{key!r}] has no values")
    return labels, values


def _distinct(key: Any, labels: list[Any]) -> list[Any]:
    if len(set(labels)) < len(labels):
        raise ValueError(f"grid[{key!r}] repeats a value: {labels}")
    return labels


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


def _inner_keys(axis: Axis, among: Container[str] | None = None) -> Iterator[str]:
    """The keys of the fields within an axis's values."""
    for key, values in axis.values.items():
        if among is None or key in among:
            yield from (inner for value in values for inner in field_keys(key, value))


def _replace_fields(prefix: str, node: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of `node` with the dotted `changes`, made by its constructors so they are checked."""
    node = changes.get(prefix, node)
    fields = {
        name: _replace_fields(f"{prefix}.{name}", getattr(node, name), changes)
        for name in _fields(node)
        if any(f"{key}.".startswith(f"{prefix}.{name}.") for key in changes)
    }
    for field in dataclasses.fields(node) if fields else ():
        # A table holds integers as floats, if they were rounded or one is missing.
        if field.type in (int, int | None) and isinstance(value := fields.get(field.name), float):
            fields[field.name] = int(value) if value.is_integer() else value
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
    own = {"problem", *field_keys("problem", problem), *field_keys("method", method)}
    for _ in axes:  # one axis's values may bring the fields that another sweeps
        own.update([key for axis in axes for key in _inner_keys(axis, own)])
    matters = [not own.isdisjoint(axis.values) for axis in axes]
    positions: dict[tuple[int, ...], list[int]] = {}
    for flat, point in enumerate(np.ndindex(*(len(axis.labels) for axis in axes))):
        positions.setdefault(tuple(map(operator.mul, point, matters)), []).append(flat)

    for point, flats in positions.items():
        chosen = list(itertools.compress(zip(axes, point, strict=True), matters))
        changes = {key: values[i] for axis, i in chosen for key, values in axis.values.items()}
        try:
            cell = changed_cell(problem, method, changes, steps)
        except (TypeError, ValueError) as error:
            if not chosen:
                raise
            place = ", ".join(f"{axis.dim}={axis.labels[i]!r}" for axis, i in chosen)
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"in the grid at {place}: {error}") from error
        yield cell, flats
