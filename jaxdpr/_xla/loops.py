"""Loops whose length is known only as they run.

On a GPU the host reads such a loop's condition before each pass, and the device idles meanwhile.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxdpr._xla.kernels import fuse_loop, is_fusable
from jaxdpr._xla.machine.target import is_for_cpu
from jaxdpr._xla.tracing.jaxprs import primitives

GROUP = 16  # the steps of a `light_loop` in one kernel of a GPU; more would be slow to compile
GROUPS_A_PASS = 2

State = TypeVar("State")
Step = Callable[[State, Any, Array], State]


def repeat_while(
    is_unfinished: Callable[[State], Array],
    advance: Callable[[State], State],
    state: State,
    usually: int = 1,
) -> State:
    """`lax.while_loop`, for an `advance` that leaves a finished state as it is.

    A GPU makes the usual number of passes without asking.
    """
    if not is_for_cpu():
        state = lax.fori_loop(0, usually, lambda _, state: advance(state), state)
    return lax.while_loop(is_unfinished, advance, state)


def plain_loop(step: Step[State], state: State, inputs: Any, start: Any, stop: Any) -> State:
    """`state = step(state, inputs[index], index)`, for each index from `start` up to `stop`."""
    return lax.fori_loop(start, stop, lambda i, x: step(x, _entry(inputs, i), i), state)


def light_loop(step: Step[State], state: State, inputs: Any, start: Array, stop: Array) -> State:
    """`plain_loop`, for a state of vectors whose step costs less than launching it.

    A CPU runs the loop as one kernel. A GPU runs each group of steps as one, unless they branch or
    loop, and throws away those outside the range. Its `step` gets a copy of the index for each row,
    since arithmetic on a lone number would take a kernel of its own.
    """
    plain = functools.partial(plain_loop, step, state, inputs, start, stop)
    if is_for_cpu():
        return fuse_loop(plain)
    body = jax.make_jaxpr(step)(state, _entry(inputs, start), start).jaxpr
    leaves = jax.tree.leaves(state)
    if not leaves or not is_fusable(body) or primitives(body) & {"scan", "while"}:
        return plain()
    traced_once = jax.jit(step)

    def take_group(_: Array, carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
        first, copies, state = carry
        for offset in range(GROUP):
            index = copies + offset
            moved = traced_once(state, _entry(inputs, first + offset), index)
            state = jax.tree.map(functools.partial(jnp.where, index < stop), moved, state)
        return first + GROUP, copies + GROUP, state

    carry = start, jnp.full(leaves[0].shape, start), state
    take_groups = functools.partial(lax.fori_loop, 0, GROUPS_A_PASS, take_group)
    return lax.while_loop(lambda carry: carry[0] < stop, take_groups, carry)[2]


def _entry(inputs: Any, index: Array) -> Any:
    return jax.tree.map(lambda x: x[index], inputs)
