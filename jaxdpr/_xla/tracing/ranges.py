"""The range of each value in a traced program, by interval arithmetic on Python's own numbers.

It follows plain arithmetic and the moving of data, and does not know what anything else gives.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal


class Range(NamedTuple):
    low: Any
    high: Any

    @staticmethod
    def of(value: Any) -> "Range | None":
        """The range of an array's finite values."""
        if hasattr(value, "dtype") and not jnp.issubdtype(value.dtype, jnp.number):
            return None
        array = np.asarray(value)
        finite = array[np.isfinite(array)] if array.dtype.kind in "iuf" else np.empty(0)
        return Range(finite.min().item(), finite.max().item()) if finite.size else None


Ranges = list[Range | None]
OVERFLOWED = Range(math.nan, math.nan)

_MOVES = frozenset(
    """
    broadcast_in_dim convert_element_type copy dynamic_slice gather reduce_max reduce_min reshape
    rev slice squeeze stop_gradient transpose
    """.split()  # noqa: SIM905
)
_CALLS = ("jaxpr", "call_jaxpr", "body_jaxpr")
_AT_THE_ENDS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "dot_general": operator.mul,
    "neg": operator.neg,
    "max": max,
    "min": min,
    "exp": math.exp,
    "expm1": math.expm1,
    "log": math.log,
    "log1p": math.log1p,
    "logistic": lambda x: (1 + math.tanh(x / 2)) / 2,
    "tanh": math.tanh,
    "sqrt": math.sqrt,
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "shift_left": lambda x, by: x * 2.0 ** min(by, 64),
    "pow": math.pow,
}


class Interpreter:
    """Finds the ranges of a program's results, and counts the integers that leave their type.

    Attributes:
        overflows: How many operations can overflow.
        used: How often such a result is then used, with no `where` that might have dropped it.

    Args:
        unknown: The range to assume for a float input that has none. If this is given, an
            operation that the rules do not cover is taken to keep the sizes of its inputs.
    """

    def __init__(self, unknown: Range | None = None) -> None:
        self.unknown, self.overflows, self.used = unknown, 0, 0

    def __call__(self, program: Any, inputs: Sequence[Range | None]) -> Ranges:
        jaxpr = getattr(program, "jaxpr", program)
        found = dict(zip(jaxpr.invars, inputs, strict=True))
        found |= zip(jaxpr.constvars, map(Range.of, getattr(program, "consts", ())), strict=False)

        def read(atom: Any) -> Range | None:
            own = Range.of(atom.val) if isinstance(atom, Literal) else found.get(atom)
            own = Range(0, 1) if _is(atom, jnp.bool_) else own
            return own or (self.unknown if _is(atom, jnp.floating) else None)

        for equation in jaxpr.eqns:
            results = self._apply(equation, list(map(read, equation.invars)))
            for var, result in zip(equation.outvars, results, strict=False):
                found[var] = self._checked(var, result)
        return list(map(read, jaxpr.outvars))

    def _checked(self, var: Any, result: Range | None) -> Range | None:
        if not _is(var, jnp.signedinteger):
            self.used += result is OVERFLOWED
            return result if _is(var, jnp.floating) and result is not OVERFLOWED else None
        limits = jnp.iinfo(var.aval.dtype)
        if result and (result.low < limits.min or result.high > limits.max):
            self.overflows += 1
            return OVERFLOWED
        return result

    def _apply(self, equation: JaxprEqn, inputs: Ranges) -> Ranges:
        name, params = equation.primitive.name, equation.params
        if name == "cond":
            used, by_branch = self.used, [self(x, inputs[1:]) for x in params["branches"]]
            self.used = used  # the branch may not be taken by then
            return list(map(_hull, zip(*by_branch, strict=True)))
        if inner := next((params[key] for key in _CALLS if key in params), None):
            inputs = inputs[params.get("cond_nconsts", 0) :]
            if len(inputs) != len(getattr(inner, "jaxpr", inner).invars):
                return []
            results = self(inner, inputs)
            return [] if name in ("scan", "while") else results
        if name != "select_n" and any(each is OVERFLOWED for each in inputs):
            return [OVERFLOWED]
        with contextlib.suppress(ArithmeticError, ValueError):
            if found := _rule(equation, inputs):
                return [found]
        floats = [
            x for x, var in zip(inputs, equation.invars, strict=True) if _is(var, jnp.floating)
        ]
        return [
            self.unknown and _hull(floats) if _is(x, jnp.floating) else None
            for x in equation.outvars
        ]


def _is(atom: Any, kind: type) -> bool:
    return hasattr(atom.aval, "dtype") and jnp.issubdtype(atom.aval.dtype, kind)


def _hull(ranges: Sequence[Range | None]) -> Range | None:
    ends = [end for each in ranges if each and each is not OVERFLOWED for end in each]
    return Range(min(ends), max(ends)) if ends else None


def _rule(equation: Any, inputs: Any) -> Range | None:
    name, params = equation.primitive.name, equation.params
    if name in _MOVES:
        return inputs[0]
    if name in ("select_n", "concatenate", "stack"):
        return _hull(inputs[name == "select_n" :])
    if name == "erf_inv":  # which makes the normal draws of `jax.random`
        return Range(-(0.5**0.5), 0.5**0.5)
    if name in ("sin", "cos", "erf"):
        return Range(-1.0, 1.0)
    if name == "scatter-add":
        name, inputs = "add", [inputs[0], inputs[2] and _hull([inputs[2], Range(0, 0)])]
    if not inputs or not all(inputs):
        return None
    if name in _AT_THE_ENDS:
        ends = [_AT_THE_ENDS[name](*corner) for corner in itertools.product(*inputs)]
    elif name in ("abs", "square", "integer_pow"):
        points = [*inputs[0], *[0] * (inputs[0].low < 0 < inputs[0].high)]
        ends = [abs(x) if name == "abs" else x ** params.get("y", 2) for x in points]
    elif name == "div" and inputs[1].low * inputs[1].high > 0:
        ends = [a / b for a, b in itertools.product(*inputs)]
    elif name in ("reduce_sum", "reduce_prod"):
        terms = equation.invars[0].aval.size // max(equation.outvars[0].aval.size, 1)
        ends = [x * terms if name == "reduce_sum" else float(x) ** terms for x in inputs[0]]
    elif name == "rem":
        most = max(map(abs, inputs[1]))
        ends = [max(min(inputs[0].low, 0), -most), min(max(inputs[0].high, 0), most)]
    else:
        return None
    return Range(min(ends), max(ends))
