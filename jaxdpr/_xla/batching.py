"""What keeps code that is written for one path fast under `vmap`.

None of these changes a result. Each tells XLA how to lay out work across a batch, or to skip it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Jaxpr
from jaxtyping import Array, Bool, Int, Shaped

from jaxdpr._xla.compiler import PLAIN
from jaxdpr._xla.fusion import once
from jaxdpr._xla.loops import repeat_while
from jaxdpr._xla.machine.target import is_for_cpu
from jaxdpr._xla.tracing.jaxprs import equations, operations

LANE_POINTS = 2**13
GPU_SHARE = 128  # `for_those_due` serves one path in this many at a time
PASS_OPERATIONS, KERNEL_OPERATIONS = 10_000, 100  # what a CPU could do in the time of each overhead

State = TypeVar("State")
Function = TypeVar("Function", bound=Callable[..., Any])


def _with_batch_rule(function: Callable[..., Any], on_batch: Callable[..., Any]) -> Any:
    """Under `vmap`, call `on_batch` instead, with the batch as the first axis of every array."""
    batchable = custom_vmap(function)

    @batchable.def_vmap
    def rule(size: int, batched: list[Any], *arrays: Any) -> tuple[Any, Any]:
        results = on_batch(*_stretched(size, tuple(batched), arrays))
        return results, jax.tree.map(lambda _: True, results)

    return batchable


def _stretched(size: int, batched: Any, arrays: State) -> State:
    return jax.tree.map(lambda has, x: x if has else lax.broadcast(x, (size,)), batched, arrays)


def paths_first(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, call `function` once, with the batch as a first axis of every array.

    This is for a function that takes leading axes already, and has its own way to be fast on them.
    """
    batchable = _with_batch_rule(function, lambda *arrays: batchable(*arrays))
    return batchable


def paths_last(function: Function) -> Function:
    """Under `vmap`, call `function` once, with the batch as a last axis of every array.

    On a CPU, short vectors are several times faster when SIMD runs across paths. On a GPU the
    transposes would only move bytes, so it is an ordinary call. The function must work along
    leading axes and broadcast over trailing ones. Keyword arguments are static.
    """

    @functools.wraps(function)
    def wrapper(*arrays: Any, **static: Any) -> Any:
        def on_batch(*arrays: Any) -> Any:
            return _move_axis(wrapper(*_move_axis(arrays, 0, -1), **static), -1, 0)

        direct = functools.partial(function, **static)
        if not is_for_cpu():
            return direct(*arrays)
        batchable = _with_batch_rule(direct, on_batch)
        # `custom_vmap` has no reverse mode, so derivatives take the direct route.
        differentiable = jax.custom_jvp(lambda *arrays: batchable(*arrays))
        differentiable.defjvp(lambda arrays, tangents: jax.jvp(direct, arrays, tangents))
        return differentiable(*arrays)

    return wrapper  # type: ignore[return-value]


def in_lanes(function: Callable[..., Any], rows: tuple[Array, ...], *shared: Array) -> Any:
    """`function(*rows, *shared)` in float64, for one that takes and gives points × problems.

    The rows have their points last, under any batch and any `vmap`. A CPU takes a few problems at
    a time: they stay in its cache, and wait only for the slowest of those few.
    """

    @custom_vmap
    def on_any_batch(rows: tuple[Array, ...], shared: tuple[Array, ...]) -> Any:
        shape, count = rows[0].shape, math.prod(rows[0].shape[:-1])
        tiles = -(-count * shape[-1] // LANE_POINTS) if is_for_cpu() else 1
        lanes = -(-count // min(tiles, count))

        def tiled(x: Array) -> Array:
            x = jnp.pad(x.reshape(count, -1), ((0, -count % lanes), (0, 0)), "edge")
            return x.reshape(-1, lanes, shape[-1]).swapaxes(1, 2)

        def untiled(x: Array) -> Array:
            return x.swapaxes(1, 2).reshape(-1, shape[-1])[:count].reshape(shape)

        with jax.enable_x64():
            results = lax.map(lambda tile: function(*tile, *shared), tuple(map(tiled, rows)))
            return jax.tree.map(untiled, results)

    @on_any_batch.def_vmap
    def rule(size: int, batched: Any, rows: Any, shared: Any) -> tuple[Any, Any]:
        results = on_any_batch(_stretched(size, batched[0], rows), shared)
        return results, jax.tree.map(lambda _: True, results)

    return on_any_batch(rows, shared)


def in_row_order(array: Array) -> Array:
    """The same array. A GPU would keep the order of axes that a gather gave it, and transpose."""
    if PLAIN or is_for_cpu():
        return array
    from jax.experimental.layout import Layout, with_layout_constraint  # which a newer JAX may lack

    def constrained(x: Array) -> Array:
        return with_layout_constraint(x, Layout(tuple(range(x.ndim))))

    return paths_first(constrained)(array)


def _move_axis(arrays: State, source: int, destination: int) -> State:
    def move(x: Array) -> Array:
        moved = jnp.moveaxis(x, source, destination)
        return moved if x.ndim == 1 else once(moved)

    return jax.tree.map(move, arrays)


@custom_vmap
def batch_max(values: Shaped[Array, "..."]) -> Shaped[Array, ""]:
    """The maximum over the array and over every `vmap` around it: one loop bound for all paths."""
    return jnp.max(values)


batch_max.def_vmap(lambda _size, _batched, values: (batch_max(values), False))


def if_needed(needed: Bool[Array, "..."], repair: Callable[..., State], *arrays: Any) -> State:
    """`repair(*arrays)`, which gives the first array back unless something, on any path, needs it.

    A CPU then skips it. A GPU would wait longer to ask than to do it.
    """
    if not is_for_cpu():
        return repair(*arrays)
    return lax.cond(batch_max(needed), repair, lambda first, *_: first, *arrays)


@custom_vmap
def _differs_by_path(value: Array) -> Bool[Array, ""]:
    """A constant, so that XLA drops the side of a `cond` that it rules out."""
    return jnp.bool(False)


_differs_by_path.def_vmap(lambda *_: (jnp.bool(True), False))


def when(due: Bool[Array, ""], update: Callable[[State], State], state: State) -> State:
    """`update(state) if due else state`, in place. `lax.cond` would copy the state either way."""

    def in_a_loop(state: State) -> State:
        def update_and_stop(carry: tuple[Array, State]) -> tuple[Array, State]:
            return jnp.bool(False), update(carry[1])

        return lax.while_loop(lambda carry: carry[0], update_and_stop, (due, state))[1]

    def on_every_path(state: State) -> State:
        return jax.tree.map(functools.partial(lax.select, due), update(state), state)

    if is_for_cpu():
        return in_a_loop(state)
    # Among a GPU's many paths some are always due, so it need not wait to ask.
    return lax.cond(_differs_by_path(due), on_every_path, in_a_loop, state)


def for_those_due(
    due: Bool[Array, ""], update: Callable[[State], State], state: State, check: Any = None
) -> State:
    """`update(state) if due else state`; under `vmap`, only the paths that are due pay.

    They are gathered a few at a time. `check` is first given the shapes of the update's result.
    """
    traced, shapes = jax.make_jaxpr(update, return_shape=True)(state)
    if check:
        check(shapes)

    def apply(state: State, closure: list[Any]) -> State:
        outputs = jax.core.eval_jaxpr(traced.jaxpr, closure, *jax.tree.leaves(state))
        return jax.tree.unflatten(jax.tree.structure(state), outputs)

    @custom_vmap
    def one_path(due: Array, state: State, inputs: Any) -> State:
        return when(due, lambda state: apply(state, inputs), state)

    @one_path.def_vmap
    def many_paths(size: int, batched: Any, due: Array, state: State, inputs: Any) -> Any:
        axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, batched[2])

        def update_rows(state: State, rows: Any) -> State:
            own = jax.tree.map(lambda has, x: x[rows] if has else x, batched[2], inputs)
            return jax.vmap(apply, (0, axes))(state, own)

        def serve_some(carry: tuple[Array, State]) -> tuple[Array, State]:
            due, state = carry
            rows = _some_rows(due, _served_at_once(size, traced.jaxpr))
            updated = update_rows(jax.tree.map(lambda x: x[rows], state), rows)
            served = jnp.where(due[rows], rows, size)
            return jax.tree.map(
                lambda x, new: x.at[served].set(new, mode="drop"), carry, (False, updated)
            )

        state = _stretched(size, batched[1], state)
        if batched[0]:
            state = repeat_while(lambda carry: carry[0].any(), serve_some, (due, state))[1]
        else:
            state = when(due, lambda state: update_rows(state, slice(None)), state)
        return state, jax.tree.map(lambda _: True, state)

    return one_path(due, state, list(traced.consts))


def _served_at_once(size: int, update: Jaxpr) -> int:
    """On a CPU, as many paths as make the updates cost what dispatching them does."""
    if not is_for_cpu():
        return 1 + size // GPU_SHARE
    overhead = PASS_OPERATIONS + KERNEL_OPERATIONS * sum(1 for _ in equations(update))
    return max(1, min(overhead // max(operations(update), 1), size // 8))


def _some_rows(due: Bool[Array, " path"], some: int) -> Int[Array, " some"]:
    """Some of the rows, with those that are due first. The rest may lie past the end."""
    if is_for_cpu():
        return lax.top_k(due.astype(jnp.float32), some)[1]
    turn = jnp.where(due, jnp.cumsum(due, dtype=jnp.int32) - 1, some)  # `top_k` would sort them all
    every = jnp.arange(len(due), dtype=jnp.int32)
    return jnp.full(some, len(due), jnp.int32).at[turn].set(every, mode="drop")
