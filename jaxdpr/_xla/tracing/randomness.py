"""Finding randomness that is fixed when a function is traced, and so is the same on every path."""

import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

from jaxdpr._xla.tracing.jaxprs import Traced

Result = TypeVar("Result")

DRAWS = frozenset({"random_bits", "random_gamma"})


def watching_generators(function: Callable[[], Result]) -> tuple[Result, bool]:
    """The function's result, and whether it drew from NumPy's or Python's global generator."""

    def states() -> tuple[Any, ...]:
        _, words, *position = np.random.get_state()  # noqa: NPY002
        return random.getstate(), np.asarray(words).tobytes(), position

    before, result = states(), function()
    return result, states() != before


def follow(jaxpr: Jaxpr, varying: Sequence[bool]) -> tuple[list[bool], bool]:
    """Which results depend on the `varying` inputs, and whether some random draw does not."""
    depends, fixed_draw = dict(zip(jaxpr.invars, varying, strict=True)), False

    def read(atoms: Any) -> list[bool]:
        return [not isinstance(x, Literal) and depends.get(x, False) for x in atoms]

    for equation in jaxpr.eqns:
        inputs, name = read(equation.invars), equation.primitive.name
        fixed_draw |= name in DRAWS and not inputs[0]
        for inner in jaxprs_in_params(equation.params):
            own = inputs[name == "cond" :] if name in ("jit", "cond") else None
            fixed_draw |= follow(inner, own or [any(inputs)] * len(inner.invars))[1]
        depends |= dict.fromkeys(equation.outvars, any(inputs))
    return read(jaxpr.outvars), fixed_draw


def holds_a_sample(traced: Traced, size: int) -> bool:
    """Whether one of the program's constants is `size` values that nearly all differ."""
    literals = (x.val for e in traced.jaxpr.eqns for x in e.invars if isinstance(x, Literal))
    arrays = (x for x in (*traced.consts, *literals) if size in np.shape(x))
    return any(np.dtype(x.dtype).kind in "biuf" and len(np.unique(x)) > size / 2 for x in arrays)
