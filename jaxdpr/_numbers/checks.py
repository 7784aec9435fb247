"""Conversion and validation of hyperparameters.

Each check names the argument in its error. Traced values pass unchecked, so that a problem or a
method can also be built inside `jit` or `grad`.
"""

import operator
from collections.abc import Callable
from dataclasses import MISSING
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def real(value: Any) -> Any:
    """Field converter: numbers become float64 leaves, which `jit` traces and a grid can sweep.

    Anything else (None, a function, a module, a mistake) is left for the checks to judge.
    """
    if is_traced(value):
        return value
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return value
    is_number = array.dtype.kind in "iu" or jnp.issubdtype(array.dtype, jnp.floating)  # or bfloat16
    return array.astype(np.float64)[()] if is_number else value


def field(
    check: Callable[..., None],
    *limits: Any,
    default: Any = MISSING,
    static: bool = False,
    **options: Any,
) -> Any:
    """Declare a hyperparameter that must pass `check`. Unless `static`, it is made `real` first.

    For example `sigma: float = field(positive, default=1.0)`. Other arguments go to the check. A
    field whose default is None may also be None.
    """

    def convert(value: Any) -> Any:
        value = value if static else real(value)
        if value is not None or default is not None:
            check(declared.name, value, *limits, **options)
        return value

    declared = eqx.field(default=default, static=static, converter=convert)
    return declared


def _require(
    name: str, value: Any, ndim: int | None, holds: Callable[[Any], Any], requirement: str
) -> None:
    if is_traced(value):
        return
    array = real(value)
    if not isinstance(array, np.ndarray | np.float64) or array.dtype != np.float64:
        raise TypeError(f"{name} must be {'a number' if ndim == 0 else 'numeric'}, got {value!r}")
    if ndim is not None and array.ndim != ndim:
        expected = "a single number" if ndim == 0 else f"a {ndim}-dimensional array"
        raise ValueError(f"{name} must be {expected}, got shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} must not be empty")
    wrong = ~(np.isfinite(array) & holds(array))
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0].tolist())
        place = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(f"{name} must be {requirement}, got {np.asarray(array)[index]:g}{place}")


def finite(name: str, value: Any, ndim: int | None = 0) -> None:
    _require(name, value, ndim, np.isfinite, "finite")


def positive(name: str, value: Any, ndim: int | None = 0) -> None:
    _require(name, value, ndim, lambda x: x > 0, "positive and finite")


def non_negative(name: str, value: Any, ndim: int | None = 0) -> None:
    _require(name, value, ndim, lambda x: x >= 0, "non-negative and finite")


def within(name: str, value: Any, low: float, high: float, ends: str = "[]") -> None:
    """Require a number in an interval, whose `ends` are one of "[]", "(]", "[)" and "()"."""
    above = operator.ge if ends[0] == "[" else operator.gt
    below = operator.le if ends[1] == "]" else operator.lt
    interval = f"in {ends[0]}{low:g}, {high:g}{ends[1]}"
    _require(name, value, 0, lambda x: above(x, low) & below(x, high), interval)


def one_a_place(name: str, value: Any, shape: tuple[int, ...]) -> None:
    """Require one value, or one a level, or an array of this whole shape."""
    allowed = dict.fromkeys([(), shape[-1:], (*shape[:-1], 1)[: 2 * len(shape) - 2], shape])
    if (given := np.shape(value)) not in allowed:
        raise ValueError(f"{name} has shape {given}, and the curves {shape}")


def integer(name: str, value: Any, least: int = 1, most: int = 2**31 - 2) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least:,}, got {value:,}")
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, got {value:,}")


def boolean(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")


def instance(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be an instance of {kind.__name__}, got {value!r}")


def seed(value: Any) -> None:
    integer("seed", value, least=0, most=2**128)


def scalar_function(name: str, function: Callable[[Any], Any], advice: str = "") -> None:
    """Require a function that JAX can trace, from one number to one number."""
    try:
        shape = jax.eval_shape(lambda: jnp.asarray(function(jnp.ones(())))).shape
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"{name} must be written with jax.numpy (jnp.exp, jnp.where), not with math, NumPy or "
            f"`if`.{advice}"
        ) from error
    if shape:
        raise ValueError(f"{name} must be a single number, got shape {shape}")
