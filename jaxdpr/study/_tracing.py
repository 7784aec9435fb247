"""Tracing each of a user's transitions on its own, so that an error can name the one at fault."""

import os
import traceback
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxdpr._xla.random_bits import with_any_sampler
from jaxdpr._xla.tracing.fresh import forgetting
from jaxdpr._xla.tracing.jaxprs import CALLBACKS, Traced, digest, primitives
from jaxdpr._xla.tracing.randomness import follow, holds_a_sample, watching_generators
from jaxdpr.study._simulate import NOISE_BLOCK, N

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
HIDDEN_STATE = (
    "has hidden randomness or state (np.random, random, a clock, a counter). It runs once, when "
    "compiled, so every path and step would get one value: draw from `key`, or keep what all "
    "paths share in an array field"
)


class ContractError(AssertionError):
    """Raised when a problem or a method breaks the protocol. The message names the cause."""


def trace(owner: Any, name: str, *arguments: Any, place: str | None = None) -> Any:
    """The shapes that `owner.name(*arguments)` returns. Raises unless it is pure and traceable."""
    place = place or f"{type(owner).__name__}.{name}"
    numbers, static = eqx.partition((owner, arguments), _is_traced_in_a_study)

    def call(numbers: Any) -> Any:
        owner, arguments = given = eqx.combine(numbers, static)
        before = jax.tree.leaves(given)
        result = with_any_sampler(getattr(owner, name), *arguments)
        if list(map(id, before)) != list(map(id, jax.tree.leaves(given))):
            raise ContractError(f"{place} changes its arguments in place: return new values")
        for path, leaf in jax.tree.leaves_with_path(result):
            if not eqx.is_array_like(leaf):
                raise ContractError(
                    f"{place} returns {leaf!r} in result{jax.tree_util.keystr(path)}, which is no "
                    "array: keep it in a static field"
                )
        return result

    def trace_all() -> list[Any]:
        # Each lambda is new to JAX, which would otherwise reuse the first trace.
        each = (jax.make_jaxpr(lambda x: call(x), return_shape=True) for _ in range(TRACINGS))
        return [trace(numbers) for trace in each]

    try:
        with forgetting()():
            traces, drew = watching_generators(trace_all)
    except ContractError:
        raise
    except Exception as error:
        raise ContractError(f"{place} {_explain(error)}") from error
    if drew or len({digest(traced) for traced, _ in traces}) > 1:
        raise ContractError(f"{place} {HIDDEN_STATE}")
    (traced, shapes), (own, given) = traces[0], map(jax.tree.leaves, numbers)
    refuse_impure(place, name, traced, [False] * len(own) + [x is not N for x in given])
    return shapes


def refuse_impure(place: str, stage: str, traced: Traced, by_path: list[bool]) -> None:
    """Raise on a host callback, and on a draw that ignores the inputs which differ `by_path`."""
    if CALLBACKS & primitives(traced.jaxpr):
        raise ContractError(
            f"{place} calls back to Python at run time, which a study cannot repeat: write it in "
            "jax.numpy, or record the simulator's runs and give them to `from_samples`"
        )
    varies, has_fixed_draw = follow(traced.jaxpr, by_path)
    is_fixed_noise = stage == "noise" and not all(varies) and holds_a_sample(traced, NOISE_BLOCK)
    if is_fixed_noise or (has_fixed_draw and stage != "init"):  # paths may well share a world
        raise ContractError(
            f"{place} has hidden randomness: it draws from a key or a seed of its own, which is "
            "the same for every path. Draw from the `key` that ask, tell and noise are given, "
            "or keep what all paths share in an array field"
        )


def check_no_drift(place: str, name: str, before: Any, after: Any, rule: str = "") -> None:
    rule = (
        rule
        or f"It must return what init does, since the {name} is carried through a compiled loop"
    )
    old: Any = jax.tree.structure(before)
    if old != (new := jax.tree.structure(after)):
        raise ContractError(
            f"{place} changes the structure of the {name} from {old} to {new}. {rule}"
        )
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        for trait in ("shape", "dtype"):
            if getattr(old, trait) != getattr(new, trait):
                raise ContractError(
                    f"{place} changes the {trait} of {name}{jax.tree_util.keystr(path)} from "
                    f"{getattr(old, trait)} to {getattr(new, trait)}. {rule}"
                )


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
