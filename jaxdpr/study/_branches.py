"""`rarely`, a branch that only the due paths pay for, and finding the branches that need it."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from jaxdpr._xla.batching import for_those_due
from jaxdpr._xla.tracing.branches import batched_branches
from jaxdpr._xla.tracing.jaxprs import operations
from jaxdpr.study._plan.computation import Computation
from jaxdpr.study._tracing import LIBRARIES, check_no_drift

State = TypeVar("State")

LEAST_WASTE, LEAST_SHARE = 500, 0.25  # in operations, and of a step; less is not worth a gather
OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class CostlyBranchWarning(UserWarning):
    """Warns that much of a step is a branch that every path pays for, taken or not."""


def rarely(due: ArrayLike, update: Callable[..., State], state: State, *inputs: Any) -> State:
    """`update(state, *inputs) if due else state`, for a costly update that is seldom due.

    Under `vmap`, and so in a study, `lax.cond` runs both sides on every path. This gathers the
    paths that are due, and updates only those. It has forward derivatives, and no reverse ones.

    Args:
        due: True or false, for one path.
        update: Returns the new state, with the same shapes and dtypes. It may close over anything.
        state: What it changes: any pytree of arrays. Keep it small, since it is copied.
        inputs: More arguments for `update`.
    """
    due, state = jnp.asarray(due), jax.tree.map(jnp.asarray, state)
    if due.shape or due.dtype != bool:
        raise TypeError(
            f"due must be one true or false value, for one path; got {due.dtype}{list(due.shape)}"
        )
    rule = "It must return what it is given"
    check = functools.partial(check_no_drift, "the update of rarely", "state", state, rule=rule)
    return for_those_due(due, lambda state: update(state, *inputs), state, check)


def costly_branches(work: Computation) -> list[str]:
    """A sentence for each branch of users' code that wastes much of a step."""
    if not work.has_own_parts:
        return []
    step, found = work.step, []
    whole = operations(step.traced.jaxpr)
    for frames, wasted in batched_branches(
        step.traced.jaxpr, step.spread(False, True, True, True, False)
    ):
        own = next((x for x in frames if not x.file_name.startswith(LIBRARIES)), None)
        is_users = own is not None and not own.file_name.startswith(OURS)
        if own and is_users and wasted >= max(LEAST_WASTE, LEAST_SHARE * whole):
            found.append(
                f"The branch in {own.function_name}, {own.file_name}:{own.line_num}, differs "
                "between paths, so every path runs all its sides at every step. That is about "
                f"{min(wasted / whole, 1):.0%} of the step. If it is seldom taken, use jd.rarely."
            )
    return found
