"""The hyperparameters that tuning moves, as one vector whose values their constructors check."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxdpr.study._plan.grid import changed_cell, field_keys
from jaxdpr.study._plan.structure import split
from jaxdpr.study._simulate import Cell

Point = Float[np.ndarray, " coordinate"]

# A hyperparameter's unit is one of these fractions of its first value. Steps change it additively
# while it is smaller than its unit, so it can cross zero, and by factors when it is larger.
CROSSING_UNIT = 0.1
SIGNED_UNIT = 1e-6  # where the constructor fixes the sign, so there is no zero to cross
HALVINGS = 6
NUDGE = 0.01


def use_a_grid(key: str, reason: str) -> ValueError:
    return ValueError(
        f"{key!r} cannot be tuned by gradients: {reason}. Sweep it instead, with "
        f"jd.run(..., grid={{{key!r}: [...]}})."
    )


class SearchSpace:
    """Maps between the tuned hyperparameters and the point u that the optimizer moves.

    Each value is unit · sinh(u), so that one learning rate in u suits values of any size.
    """

    def __init__(self, cell: Cell, keys: list[str], steps: int) -> None:
        self.cell, self.steps = cell, steps
        self.leaves = {key: _find_leaf(cell, key) for key in keys}
        self.first = {key: np.asarray(jax.tree.leaves(cell)[i]) for key, i in self.leaves.items()}
        self.unit = self.flatten({key: self._unit(key) for key in keys})
        self.start = np.arcsinh(self.flatten(self.first) / self.unit)
        up = self.towards(self.start, self.start + NUDGE)
        self.nudged = self.towards(up, np.where(up == self.start, up - NUDGE, up))
        for key in keys:
            self._check_nothing_is_derived(key)

    def flatten(self, values: dict[str, Any]) -> Point:
        return np.concatenate([np.ravel(values[key]) for key in self.leaves], dtype=np.float64)

    def unflatten(self, point: Point) -> dict[str, np.ndarray]:
        parts = np.split(point, np.cumsum([first.size for first in self.first.values()]))
        return {k: x.reshape(self.first[k].shape) for k, x in zip(self.first, parts, strict=False)}

    def values(self, point: Point) -> dict[str, Any]:
        """The hyperparameters at `point`, by key.

        One that has not moved keeps its exact first value, which rounding might push past a bound.
        """
        flat = np.where(point == self.start, self.flatten(self.first), self.unit * np.sinh(point))
        return {key: x if x.ndim else float(x) for key, x in self.unflatten(flat).items()}

    def pull_back(self, point: Point, gradient: dict[str, Any]) -> Point:
        return self.flatten(gradient) * self.unit * np.cosh(point)

    def build(self, values: dict[str, Any]) -> Cell:
        return changed_cell(*self.cell, values, self.steps)

    def towards(self, point: Point, goal: Point) -> Point:
        """Move from `point` towards `goal`, as far as the constructors accept the values.

        A coordinate that is stopped by a bound does not hold the others back.
        """

        def move(point: Point, coordinates: np.ndarray) -> Point:
            moved = point.copy()
            for share in 0.5 ** np.arange(HALVINGS if len(coordinates) == 1 else 1):
                moved[coordinates] += share * (goal - point)[coordinates]
                if self._accepts(self.values(moved)):
                    return moved
                moved = point.copy()
            halves = np.array_split(coordinates, 2) if len(coordinates) > 1 else []
            return functools.reduce(move, halves, point)

        return move(point, np.flatnonzero(goal != point))

    def rescaled(self, key: str, factor: float) -> Point | None:
        """The start with one hyperparameter multiplied by a factor, if that is a valid value."""
        values = self.first | {key: self.first[key] * factor}
        point = np.arcsinh(self.flatten(values) / self.unit)
        return point if self._accepts(self.values(point)) else None

    def _accepts(self, values: dict[str, Any]) -> bool:
        try:
            self.build(values)
        except (ValueError, AssertionError):
            return False
        return True

    def _unit(self, key: str) -> np.ndarray:
        first = self.first[key]
        fraction = CROSSING_UNIT if self._accepts({key: (-first)[()]}) else SIGNED_UNIT
        return np.where(first == 0, np.abs(first).max() * CROSSING_UNIT or 1, fraction * abs(first))

    def _check_nothing_is_derived(self, key: str) -> None:
        """Raise if another field is derived from `key`, since the gradient would miss it."""
        structure, numbers = split(self.cell)
        moved_structure, moved = split(self.build({key: self.values(self.nudged)[key]}))
        moved[self.leaves[key]] = numbers[self.leaves[key]]
        if structure != moved_structure or not all(map(_same, numbers, moved)):
            reason = "its constructor derives another field from it, which init() should compute"
            raise use_a_grid(key, reason)


def _same(left: np.ndarray | None, right: np.ndarray | None) -> bool:
    return left is None or right is None or np.array_equal(left, right, equal_nan=True)


def _find_leaf(cell: Cell, key: str) -> int:
    keys = [*field_keys("problem", cell.problem), *field_keys("method", cell.method)]
    if key not in keys:
        raise ValueError(f"parameter {key!r} names no field. The keys are: {', '.join(keys)}")
    value: Any = functools.reduce(getattr, key.split("."), cell)
    leaves = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(cell)]
    kind = np.dtype(value.dtype if hasattr(value, "dtype") else type(value)).kind
    if value is None:
        raise ValueError(f"{key!r} is None; give it a value for tuning to start from")
    if kind in "iub":
        hint = f" (if it can be any real number, write {value}.0)" if f".{key}" in leaves else ""
        raise use_a_grid(key, f"it is {'a flag' if kind == 'b' else 'an integer' + hint}")
    if kind != "f":
        raise use_a_grid(key, f"it is a {type(value).__name__}, not a float or an array of floats")
    if f".{key}" not in leaves:
        raise use_a_grid(key, "it is a static field")
    if not np.isfinite(value).all():
        raise ValueError(f"{key!r} must be finite for tuning to start from, got {value}")
    return leaves.index(f".{key}")
