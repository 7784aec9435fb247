"""Running a function that is written for one path on a batch, in the form that suits the device."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxdpr._xla.machine.target import is_for_cpu
from jaxdpr._xla.tracing.jaxprs import rewritten
from jaxdpr._xla.tracing.lapack import one_at_a_time

LONGEST_LOOP = 32  # passes
LARGEST_LOOP = 4000  # operations, once unrolled; more would take long to compile


def map_rows(function: Callable[..., Any], *rows: Any) -> Any:
    """`vmap(function)(*rows)`. A CPU's LAPACK gets no stacks, and a GPU no short loops."""
    traced, shapes = jax.make_jaxpr(jax.vmap(function), return_shape=True)(*rows)
    jaxpr = rewritten(traced.jaxpr, one_at_a_time if is_for_cpu() else _unrolled)
    outputs = jax.core.eval_jaxpr(jaxpr, traced.consts, *jax.tree.leaves(rows))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _unrolled(equation: JaxprEqn) -> JaxprEqn:
    """On a GPU each pass of a loop launches several kernels, and stores all that it carries."""
    if equation.primitive.name != "scan" or not 0 < equation.params["length"] <= LONGEST_LOOP:
        return equation
    unrolled = equation.replace(params=equation.params | {"unroll": equation.params["length"]})
    return unrolled if _size(unrolled) <= LARGEST_LOOP else equation


def _size(equation: JaxprEqn) -> int:
    inside: list[Jaxpr] = list(jaxprs_in_params(equation.params))
    copies = equation.params.get("unroll") or equation.params.get("length", 1)
    return max(1, copies * sum(_size(each) for jaxpr in inside for each in jaxpr.eqns))
