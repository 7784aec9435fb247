"""Checks on the slopes, starts and bounds of designs. Traced values pass unchecked."""

from typing import Any

import numpy as np

from jaxdpr._numbers import checks


def number_or_vector(name: str, value: Any) -> None:
    checks.finite(name, value, ndim=None)
    if np.ndim(value) > 1:
        raise ValueError(f"{name} must be a number or a vector, got shape {np.shape(value)}")


def one_or_each(name: str, value: Any, shape: tuple[int, ...]) -> None:
    """Require one number for all coordinates, or one for each."""
    if np.shape(value) not in ((), shape):
        each = f", or one for each of {shape[0]} coordinates" if shape else ""
        raise ValueError(f"{name} must be a single number{each}, got shape {np.shape(value)}")


def one_a_row(name: str, values: Any, rows: int, of: str) -> None:
    if values.shape != (rows,):
        raise ValueError(
            f"{name} must hold one number for each of the {rows:,} {of}, got shape {values.shape}"
        )


def slope(value: Any, shape: tuple[int, ...], beside: str) -> None:
    """Require an invertible slope that suits levels of this shape."""
    checks.finite("slope", value, ndim=None)
    if np.shape(value) != shape * 2:
        expected = f"a {shape[0]}×{shape[0]} matrix" if shape else "a single number"
        raise ValueError(
            f"slope must be {expected}, since {beside} has shape {shape}; "
            f"got shape {np.shape(value)}"
        )
    if checks.is_traced(value):
        return
    if not shape and value == 0:
        raise ValueError("slope must not be zero: a flat response has no level that hits a target")
    if shape and _is_singular(value):
        raise ValueError("slope must not be singular: no single level would hit the target")


def _is_singular(matrix: np.ndarray) -> bool:
    """Whether the matrix is singular to within rounding, once rescaled so units do not matter."""
    for axis in 0, 1:
        largest = np.abs(matrix).max(axis, keepdims=True)
        matrix = matrix / np.where(largest > 0, largest, 1)
    return bool(np.linalg.matrix_rank(matrix) < len(matrix))


def pair(name: str, value: Any) -> None:
    checks.finite(name, value, ndim=None)
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be a pair of numbers, got {value}")


def slope_bounds(value: Any) -> None:
    pair("slope_bounds", value)
    if checks.is_traced(value):
        return
    low, high = value
    if min(value) <= 0 <= max(value):
        raise ValueError(
            f"slope_bounds must not include zero, got ({low:g}, {high:g}): a slope near zero "
            "would send the next level arbitrarily far. Give two bounds of one sign."
        )
    if low > high:
        raise ValueError(f"slope_bounds must be (low, high), got ({low:g}, {high:g})")


def distinct(name: str, levels: Any) -> None:
    if not checks.is_traced(levels) and np.ptp(levels) == 0:
        raise ValueError(
            f"{name} must hold two distinct levels, got only {levels[0]:g}: "
            "equal levels say nothing about the slope"
        )


def bounds(value: Any, start: Any, shape: tuple[int, ...] = ()) -> None:
    """Require None, or limits (low, high) that contain `start`. They may be infinite."""
    if value is None or checks.is_traced((value, start)):
        return
    if not isinstance(value, np.ndarray) or value.shape not in ((2,), (2, *shape)):
        raise ValueError(f"bounds must be (low, high), with math.inf for no limit; got {value!r}")
    low, high = value
    if not np.all(low < high):
        raise ValueError(f"bounds must be (low, high) with low < high, got ({low}, {high})")
    if np.any((start < low) | (start > high)):
        raise ValueError(f"start must lie within bounds ({low}, {high}), got {start}")


def two_starts(start: Any, limits: Any) -> None:
    pair("start", start)
    distinct("start", start)
    bounds(limits, start)


def confidence(name: str, value: Any) -> None:
    checks.within(name, value, 0, 1, "()")


def forgetting(value: Any) -> None:
    checks.within("forgetting", value, 0, 1, "(]")


def suits(method: Any, known: Any, kind: type, problems: str) -> None:
    if not isinstance(known, kind):
        raise TypeError(f"{type(method).__name__} needs a problem such as {problems}")
