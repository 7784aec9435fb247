"""Running a batch of paths without hanging in LAPACK.

On a CPU, a stack of matrices or FFTs is shared out to XLA's threads, while one of those threads
waits. With a stack on every core they all wait, for ever. So each is taken one at a time there.
"""

import math
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn

from jaxdpr._xla.tracing.jaxprs import as_call

BLOCKING = frozenset(
    """
    cholesky eig eigh fft geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd
    triangular_solve tridiagonal tridiagonal_solve
    """.split()  # noqa: SIM905
)


def one_at_a_time(equation: JaxprEqn) -> JaxprEqn:
    """The same operation, as a loop if it is LAPACK or an FFT on a stack."""
    primitive, params = equation.primitive, equation.params
    if primitive.name not in BLOCKING:
        return equation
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

    return as_call(equation, one_by_one)
