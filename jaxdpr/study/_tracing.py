"""Tracing each of a user's transitions on its own, so that an error can name the one at fault."""

import os
import random
import re
import traceback
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxdpr._xla.compiler import primitives

TRACINGS = 3
LIBRARIES = tuple(os.path.dirname(package.__file__ or "") + os.sep for package in (jax, np, eqx))
CAUSES = {
    jax.errors.TracerBoolConversionError: (
        "uses Python control flow (if, while, and, or, not, min, max) on a traced value. The "
        "state, the clock and float hyperparameters are all traced: use jnp.where or lax.cond"
    ),
    jax.errors.TracerArrayConversionError: (
        "gives a traced value to NumPy, or indexes a NumPy array with one: use jax.numpy"
    ),
    (jax.errors.TracerIntegerConversionError, jax.errors.ConcretizationTypeError): (
        "turns a traced value into a Python number (float, int, math, range, a list index): use "
        "jax.numpy, or make the hyperparameter an integer or a static field"
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a mask, which gives a shape that depends on the data: use jnp.where"
    ),
}


class ContractError(AssertionError):
    """Raised by `check_contract` when a part breaks the protocol. The message names the cause."""


def trace(owner: Any, name: str, *arguments: Any, place: str | None = None) -> Any:
    """The shapes that `owner.name(*arguments)` returns. Raises unless it is pure and traceable."""
    place = place or f"{type(owner).__name__}.{name}"
    numbers, static = eqx.partition((owner, arguments), _is_traced_in_a_study)

    def call(numbers: Any) -> Any:
        owner, arguments = given = eqx.combine(numbers, static)
        before = jax.tree.leaves(given)
        result = getattr(owner, name)(*arguments)
        if list(map(id, before)) != list(map(id, jax.tree.leaves(given))):
            raise ContractError(f"{place} changes its arguments in place: return new values")
        for path, leaf in jax.tree.leaves_with_path(result):
            if not eqx.is_array_like(leaf):
                raise ContractError(
                    f"{place} returns {leaf!r} in result{jax.tree_util.keystr(path)}, which is no "
                    "array: keep it in a static field"
                )
        return result

    generators = _global_generators()
    try:
        # Each lambda is new to JAX, which would otherwise reuse the first trace.
        traces = [
            jax.make_jaxpr(lambda x: call(x), return_shape=True)(numbers) for _ in range(TRACINGS)
        ]
    except ContractError:
        raise
    except Exception as error:
        raise ContractError(f"{place} {_explain(error)}") from error
    operations = set(primitives(traces[0][0].jaxpr))
    if operations & {"pure_callback", "io_callback"}:
        raise ContractError(f"{place} calls back to Python at run time: write it in jax.numpy")
    if generators != _global_generators() or len({_text_and_constants(t) for t, _ in traces}) > 1:
        raise ContractError(
            f"{place} has hidden randomness or state (np.random, random, a clock, a counter). It "
            "runs once, when compiled, so every path and step would get one value: draw from `key`"
        )
    if "random_seed" in operations and name != "init":  # paths may well share a world or a prior
        raise ContractError(
            f"{place} has hidden randomness: it makes a key of its own, which is the same for "
            "every path and seed. Draw from the `key` that ask, tell and noise are given"
        )
    return traces[0][1]


def _is_traced_in_a_study(leaf: Any) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, float | jax.ShapeDtypeStruct)


def _explain(error: Exception) -> str:
    """Describe the cause of an error, with the innermost line outside JAX, NumPy and equinox."""
    causes = (cause for kind, cause in CAUSES.items() if isinstance(error, kind))  # type: ignore[arg-type]
    cause = next(causes, f"raises {type(error).__name__}: {error}")
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if not frame.filename.startswith(LIBRARIES)][-1]
    if last.filename == __file__:
        return cause
    return f"{cause}\n  in {last.name}, {last.filename}:{last.lineno}: {last.line}"


def _global_generators() -> tuple[Any, ...]:
    _, words, *position = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(words).tobytes(), position


def _text_and_constants(traced: Any) -> tuple[Any, ...]:
    constants = (
        jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x
        for x in traced.consts
    )
    text = re.sub(r"0x[0-9a-f]+", "", str(traced.jaxpr))  # without the addresses of functions
    return text, *(np.asarray(x).tobytes() for x in constants)
