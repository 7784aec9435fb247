"""Running a function that is written for one path on a batch, without hanging in LAPACK.

On a CPU, a batch of LAPACK calls or FFTs is shared out to XLA's threads, while one of those threads
waits. With a batch on every core they all wait, for ever.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jaxdpr._xla.compiler import primitives

BLOCKING = frozenset(
    """
    cholesky eig eigh fft geqp3 geqrf hessenberg householder_product lu qr schur svd
    triangular_solve tridiagonal tridiagonal_solve
    """.split()  # noqa: SIM905
)


def map_rows(function: Callable[..., Any], *rows: Any) -> Any:
    """`vmap(function)(*rows)`, but row by row on a CPU if it calls LAPACK or an FFT."""
    traced, shapes = jax.make_jaxpr(jax.vmap(function), return_shape=True)(*rows)

    def together() -> Any:
        outputs = jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *jax.tree.leaves(rows))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    if BLOCKING.isdisjoint(primitives(traced.jaxpr)):
        return together()
    return lax.platform_dependent(
        cpu=lambda: lax.map(lambda row: function(*row), rows), default=together
    )
