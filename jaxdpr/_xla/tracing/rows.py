"""Running a function that is written for one path on a batch, in the form that suits the device."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxdpr._xla.machine.target import is_for_cpu
from jaxdpr._xla.selection import sorted_by_network
from jaxdpr._xla.tracing.jaxprs import as_call, rewritten
from jaxdpr._xla.tracing.lapack import one_at_a_time

LONGEST_SORT = 24  # values; a larger network is slow to compile
LONGEST_LOOP = 32  # passes
LARGEST_LOOP = 4000  # operations, once unrolled; more would take long to compile


def map_rows(function: Callable[..., Any], *rows: Any) -> Any:
    """`vmap(function)(*rows)`, with the operations that are slow on the device replaced."""
    traced, shapes = jax.make_jaxpr(jax.vmap(function), return_shape=True)(*rows)
    jaxpr = rewritten(traced.jaxpr, _for_a_cpu if is_for_cpu() else _unrolled)
    outputs = jax.core.eval_jaxpr(jaxpr, traced.consts, *jax.tree.leaves(rows))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _for_a_cpu(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive.name == "sort" and len(equation.invars) == 1:
        values: Any = equation.invars[0].aval
        axis = equation.params["dimension"]
        if 1 < values.shape[axis] <= LONGEST_SORT and values.dtype.kind in "iuf":
            return as_call(equation, lambda x: sorted_by_network(x, axis))
    return one_at_a_time(equation)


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
