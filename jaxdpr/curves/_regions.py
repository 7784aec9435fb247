"""Decorators that extend a method's transitions from one curve to a fleet.

In a fleet, each array of the state except `known` gains the region as its first axis. A transition
that is written for one curve never sees that axis.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdpr.curves._known import Known

Lifted = TypeVar("Lifted", bound=Callable[..., Any])


def _with(state: Any, known: Known | None) -> Any:
    return dataclasses.replace(state, known=known)


def _one_curve(known: Known) -> Known:
    return dataclasses.replace(known, regions=None)


def start_each_region(init: Lifted) -> Lifted:
    """Decorate a one-curve `init` so that, in a fleet, it runs for each region with its own key."""

    @functools.wraps(init)
    def lifted(self: Any, key: PRNGKeyArray, known: Known) -> Any:
        if known.regions is None:
            return init(self, key, known)

        def start(key: PRNGKeyArray) -> tuple[Any, Known]:
            state = init(self, key, _one_curve(known))
            return _with(state, None), state.known

        state, assumed = jax.vmap(start, out_axes=(0, None))(jax.random.split(key, known.regions))
        return _with(state, dataclasses.replace(assumed, regions=known.regions))

    return lifted  # type: ignore[return-value]


def in_measured_region(tell: Lifted) -> Lifted:
    """Decorate a one-curve `tell` so that, in a fleet, it updates only the measured region.

    The decorated function is given a level as its action, and an n that counts the measurements of
    that region alone.
    """

    @functools.wraps(tell)
    def lifted(self: Any, key: PRNGKeyArray, state: Any, action: Array, y: Array, n: Array) -> Any:
        known, regions = state.known, _with(state, None)
        if known.regions is None:
            return tell(self, key, state, action, y, n)
        region, level = jnp.divmod(action, known.levels)
        own = _with(jax.tree.map(lambda x: x[region], regions), _one_curve(known))
        own = _with(tell(self, key, own, level, y, own.belief.count.sum(dtype=jnp.int32) + 1), None)
        return _with(jax.tree.map(lambda x, new: x.at[region].set(new), regions, own), known)

    return lifted  # type: ignore[return-value]


def in_each_region(read: Lifted) -> Lifted:
    """Decorate a one-curve function of the state, such as `estimate`, to run for each region.

    In a fleet, the results are stacked along a new first axis.
    """

    @functools.wraps(read)
    def lifted(self: Any, state: Any) -> Any:
        if state.known.regions is None:
            return read(self, state)
        known = _one_curve(state.known)
        return jax.vmap(lambda own: read(self, _with(own, known)))(_with(state, None))

    return lifted  # type: ignore[return-value]
