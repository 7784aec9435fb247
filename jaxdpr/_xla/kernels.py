"""Loops that XLA's CPU backend compiles to one piece of machine code, as a C compiler would.

Otherwise XLA dispatches each operation of each iteration separately, at some 50 ns a time. The
attribute that asks for one kernel is undocumented, and XLA aborts the process on a kernel that it
cannot build. The comments name each case that is guarded against. In plain mode, and on other
devices, these are ordinary calls.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params
from jaxtyping import Array

from jaxdpr._xla.compiler import PLAIN
from jaxdpr._xla.fusion import BARRIER
from jaxdpr._xla.machine.target import is_for_cpu

# Listed, not excluded, because a kernel can hold no sort, scatter, callback or library call.
FUSABLE = frozenset(
    """
    abs add and bitcast_convert_type broadcast_in_dim ceil clamp convert_element_type copy cos
    custom_jvp_call div dynamic_slice eq exp expm1 floor gather ge gt integer_pow is_finite jit le
    log log1p logistic lt max min mul ne neg not or pow random_fold_in rem reshape round rsqrt scan
    select_n sign sin slice sqrt square squeeze stop_gradient sub tanh while xor
    """.split()  # noqa: SIM905
)

RowFunction = Callable[..., Any]


def in_one_kernel(function: Callable[..., Any], *arrays: Any) -> Any:
    """Call `function` as a single CPU kernel, which nothing outside it is fused into.

    The function may not sort or scatter. Nor may it close over an array, since XLA aborts on a
    kernel that holds a constant of 10 kB.
    """
    if PLAIN or not is_for_cpu():
        return function(*arrays)
    from jax.experimental.xla_metadata import set_xla_metadata  # which a newer JAX may lack

    # XLA fails to compile a kernel that ends in one large array, so return a spare scalar too.
    call = jax.jit(lambda *arrays: (function(*arrays), 0))

    def kernel(*arrays: Any) -> Any:
        arrays = lax.optimization_barrier(arrays)  # or XLA would move constant inputs inside
        outputs = set_xla_metadata(call(*arrays), xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier(outputs)

    return lax.platform_dependent(*arrays, cpu=kernel, default=call)[0]


def fuse_loop(loop: Callable[[], Any]) -> Any:
    """`loop()`, as one kernel if all its operations can be fused. It may close over anything."""
    if PLAIN or not is_for_cpu():
        return loop()
    traced, shapes = jax.make_jaxpr(loop, return_shape=True)()

    def evaluate(inputs: list[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs)

    @jax.custom_jvp
    def fused(inputs: list[Any]) -> list[Any]:
        # XLA aborts on a kernel with an input that it finds unused, so each is handed back too.
        return in_one_kernel(lambda x: (evaluate(x), lax.optimization_barrier(x)), inputs)[0]

    fused.defjvp(lambda inputs, tangents: jax.jvp(evaluate, inputs, tangents))
    outputs = (fused if is_fusable(traced.jaxpr) else evaluate)(list(traced.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def is_fusable(jaxpr: Jaxpr) -> bool:
    """Whether it has only fusable primitives, and every array that it reads is an input."""
    read = [*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars)]
    return not any(isinstance(x, Literal) and np.ndim(x.val) for x in read) and all(
        equation.params.get("name") == BARRIER
        or (
            equation.primitive.name in FUSABLE
            and all(not x.constvars and is_fusable(x) for x in jaxprs_in_params(equation.params))
        )
        for equation in jaxpr.eqns
    )


def fused_scan(
    step: Callable[[Any, Any], Any], state: Any, rows: Any, unroll: int = 1, reverse: bool = False
) -> Any:
    """`lax.scan`, as one kernel where it can be one."""
    return fuse_loop(lambda: lax.scan(step, state, rows, unroll=unroll, reverse=reverse))


def by_device(*rows: Array, cpu: RowFunction, elsewhere: RowFunction, tile: int) -> Any:
    """Apply the row-wise function that suits the device. A CPU takes `tile` rows at a time.

    A tile stays in the cache, and the last one overlaps the one before it.
    """

    def in_tiles(*rows: Array) -> Any:
        if (count := len(rows[0])) <= tile:
            return cpu(*rows)

        def fill_tile(index: Array, results: Any) -> Any:
            put = functools.partial(
                lax.dynamic_update_slice_in_dim, start_index=index * tile, axis=0
            )
            own = (lax.dynamic_slice_in_dim(x, index * tile, tile) for x in rows)
            return jax.tree.map(put, results, on_a_tile(*own))

        shapes = on_a_tile.eval_shape(*(x[:tile] for x in rows))
        blank = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), shapes)
        return lax.fori_loop(0, -(-count // tile), fill_tile, blank)

    if not is_for_cpu():
        return elsewhere(*rows)
    on_a_tile = jax.jit(cpu, inline=True)
    return lax.platform_dependent(
        *rows, cpu=functools.partial(in_one_kernel, in_tiles), default=elsewhere
    )


def read(array: Array, index: Array, axis: int = 0) -> Array:
    """`array[index]`, without the cost of wrapping a negative index."""
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def write(array: Array, index: Array, entry: Array) -> Array:
    """`array.at[index].set(entry)`, without a scatter."""
    return lax.dynamic_update_index_in_dim(array, entry, index, 0, allow_negative_indices=False)
