"""Walking a traced program, and reducing it to a digest."""

import hashlib
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

Traced = ClosedJaxpr
"""A jaxpr with its constants, as `jax.make_jaxpr` returns it."""

CALLBACKS = frozenset({"pure_callback", "io_callback", "buffer_callback"})
PRINTING = frozenset({"debug_callback", "debug_print"})
_READING_ALL = "reduce_", "arg", "dot_general"
_FREE = frozenset({"broadcast_in_dim", "reshape", "slice", "squeeze", "iota", "scatter"})
_LABELS = frozenset({"name", "debug_info", "out_tree", "in_tree"})  # which change no number


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation of a program, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def rewritten(part: Any, rule: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """A program, or a parameter of an operation, with `rule` applied from the inside out.

    What the rule leaves alone stays the same object, so JAX still knows that it has seen it.
    """
    if isinstance(part, tuple):
        parts = tuple(rewritten(each, rule) for each in part)
        return part if _same(parts, part) else getattr(part, "_make", tuple)(parts)
    if not isinstance(part, Jaxpr | ClosedJaxpr):
        return part

    def apply(equation: JaxprEqn) -> JaxprEqn:
        params = {name: rewritten(x, rule) for name, x in equation.params.items()}
        is_same = _same(params.values(), equation.params.values())
        return rule(equation if is_same else equation.replace(params=params))

    jaxpr: Any = getattr(part, "jaxpr", part)
    if _same(changed := list(map(apply, jaxpr.eqns)), jaxpr.eqns):
        return part
    jaxpr = jaxpr.replace(eqns=changed)
    return jaxpr if isinstance(part, Jaxpr) else part.replace(jaxpr=jaxpr)


def as_call(equation: JaxprEqn, function: Callable[..., Any]) -> JaxprEqn:
    """An operation with the same inputs and outputs, which `function` computes."""
    inputs: list[Any] = [var.aval for var in equation.invars]
    shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs)
    (call,) = jax.make_jaxpr(jax.jit(function))(*shapes).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _same(some: Iterable[Any], others: Iterable[Any]) -> bool:
    return all(map(operator.is_, some, others))


def primitives(jaxpr: Jaxpr) -> set[str]:
    return {equation.primitive.name for equation in equations(jaxpr)}


def largest_value(jaxpr: Jaxpr) -> int:
    """The size in bytes of the largest array that a program computes."""
    values = (var.aval for equation in equations(jaxpr) for var in equation.outvars)
    return max((x.size * x.dtype.itemsize for x in values if hasattr(x, "dtype")), default=0)  # type: ignore[attr-defined]


def operations(jaxpr: Jaxpr) -> int:
    """Roughly how many numbers a program computes.

    A loop of unknown length counts once, or far less if it only waits for a flag, as `when` does.
    """

    def of(equation: JaxprEqn) -> int:
        if inner := list(map(operations, jaxprs_in_params(equation.params))):
            is_on_a_flag = equation.primitive.name == "while" and not min(inner)
            return max(inner) * equation.params.get("length", 1) // (8 if is_on_a_flag else 1)
        name = equation.primitive.name
        arrays = equation.invars if name.startswith(_READING_ALL) else equation.outvars
        return 0 if name in _FREE else sum(getattr(x.aval, "size", 0) for x in arrays)

    return sum(map(of, jaxpr.eqns))


def digest(value: Any) -> str:
    """A checksum of programs, arrays and plain data, which is the same in every process.

    That of a program covers its operations and constants, and no name or line of its source.
    """
    seen: dict[int, tuple[Any, str]] = {}

    def of(value: Any) -> str:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if id(value) not in seen:
                seen[id(value)] = value, _checksum(repr(listing(value)).encode())
            return seen[id(value)][1]
        if isinstance(value, Mapping):
            return of(sorted(value.items()))
        if isinstance(value, list | tuple):
            return f"({','.join(map(of, value))})"
        if hasattr(value, "__array__") and not isinstance(value, type):
            return _of_array(value)
        return "function" if callable(value) and not isinstance(value, type) else _text(value)

    def listing(program: Any) -> list[Any]:
        jaxpr = getattr(program, "jaxpr", program)
        numbers = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def names(atoms: Any) -> list[Any]:
            return [
                (str(x.aval), of(x.val))
                if isinstance(x, Literal)
                else (str(x.aval), numbers.setdefault(x, len(numbers)))
                for x in atoms
            ]

        def line(equation: JaxprEqn) -> tuple[Any, ...]:
            params = {k: v for k, v in equation.params.items() if k not in _LABELS}
            name = equation.primitive.name
            return name, of(params), names(equation.invars), names(equation.outvars)

        head = [of(list(getattr(program, "consts", ()))), names(jaxpr.invars)]
        return [*head, *map(line, jaxpr.eqns), names(jaxpr.outvars)]

    return _checksum(of(value).encode())


def _of_array(value: Any) -> str:
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return f"{array.dtype}{array.shape}{_checksum(array.tobytes())}"


def _text(value: Any) -> str:
    if hasattr(value, "call_wrapped"):  # a rule for derivatives or batches, which is not yet traced
        return "function"
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
