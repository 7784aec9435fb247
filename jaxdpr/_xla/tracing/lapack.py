"""Running a function that is written for one path on a batch, without hanging in LAPACK.

On a CPU, a stack of matrices or FFTs is shared out to XLA's threads, while one of those threads
waits. With a stack on every core they all wait, for ever. So each is taken one at a time there.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from jaxdpr._xla.tracing.jaxprs import primitives

BLOCKING = frozenset(
    """
    cholesky eig eigh fft geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd
    triangular_solve tridiagonal tridiagonal_solve
    """.split()  # noqa: SIM905
)


def map_rows(function: Callable[..., Any], *rows: Any) -> Any:
    """`vmap(function)(*rows)`, in which LAPACK and FFTs get one problem at a time on a CPU."""
    traced, shapes = jax.make_jaxpr(jax.vmap(function), return_shape=True)(*rows)
    outputs = jax.core.eval_jaxpr(_unstacked(traced.jaxpr), traced.consts, *jax.tree.leaves(rows))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _unstacked(part: Any) -> Any:
    """A program, or a parameter of one of its operations, with every stack replaced by a loop."""
    if isinstance(part, tuple):
        parts = tuple(map(_unstacked, part))
        same = all(new is old for new, old in zip(parts, part, strict=True))
        return part if same else getattr(part, "_make", tuple)(parts)
    if not isinstance(part, Jaxpr | ClosedJaxpr):
        return part
    jaxpr: Any = getattr(part, "jaxpr", part)
    if BLOCKING.isdisjoint(primitives(jaxpr)):
        return part
    jaxpr = jaxpr.replace(eqns=list(map(_in_a_loop, jaxpr.eqns)))
    return jaxpr if isinstance(part, Jaxpr) else part.replace(jaxpr=jaxpr)


def _in_a_loop(equation: JaxprEqn) -> JaxprEqn:
    primitive, params = equation.primitive, equation.params
    if primitive.name not in BLOCKING:
        return equation.replace(params={name: _unstacked(x) for name, x in params.items()})
    inputs: list[Any] = [var.aval for var in equation.invars]
    rank = len(params["fft_lengths"]) if primitive.name == "fft" else 2
    stack = max((x.shape for x in inputs), key=len)[:-rank]
    if math.prod(stack) < 2:
        return equation

    def together(*arrays: Any) -> list[Any]:
        return jax.tree.leaves(primitive.bind(*arrays, **params))

    def one_by_one(*arrays: Any) -> list[Any]:
        flat = [x.reshape(-1, *x.shape[len(stack) :]) for x in arrays]
        return [x.reshape(*stack, *x.shape[1:]) for x in lax.map(lambda x: together(*x), flat)]

    either = jax.jit(lambda *x: lax.platform_dependent(*x, cpu=one_by_one, default=together))
    (call,) = jax.make_jaxpr(either)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
