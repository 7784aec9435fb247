"""Decorators that extend a method's transitions from one curve to a fleet.

In a fleet, each array of the state except `known` gains the region as its first axis. A transition
that is written for one curve never sees that axis. If σ is not given, it finds the current estimate
for each of its levels in `state.known.sigma`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdpr.curves._known import Known
from jaxdpr.curves._noise.current import with_current_noise

Lifted = TypeVar("Lifted", bound=Callable[..., Any])


def _with(state: Any, known: Known | None) -> Any:
    return dataclasses.replace(state, known=known)


def _by_region(known: Known) -> dict[str, Any]:
    """The fields that differ between the regions."""
    fields = {name: getattr(known, name) for name in ("sigma", "positions", "measurable", "noise")}
    return {
        name: jax.tree.map(jnp.asarray, value)
        for name, value in fields.items()
        if any(jnp.ndim(leaf) == 2 for leaf in jax.tree.leaves(value))
    }


def _one_curve(known: Known, own: dict[str, Any]) -> Known:
    return dataclasses.replace(known, regions=None, **own)


def start_each_region(init: Lifted) -> Lifted:
    """Decorate a one-curve `init` so that, in a fleet, it runs for each region with its own key."""

    @functools.wraps(init)
    def lifted(self: Any, key: PRNGKeyArray, known: Known) -> Any:
        if known.regions is None:
            return init(self, key, known)

        def start(key: PRNGKeyArray) -> tuple[Any, Known]:
            state = init(self, key, _one_curve(known, {}))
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
        known, regions = with_current_noise(state.known, state.belief), _with(state, None)
        if known.regions is None:
            told = tell(self, key, _with(state, known), action, y, n)
            return told if known is state.known else _with(told, state.known)
        region, level = jnp.divmod(action, known.levels)
        own, fields = jax.tree.map(lambda x: x[region], (regions, _by_region(known)))
        own = _with(own, _one_curve(known, fields))
        own = _with(tell(self, key, own, level, y, own.belief.count.sum(dtype=jnp.int32) + 1), None)
        return _with(jax.tree.map(lambda x, new: x.at[region].set(new), regions, own), state.known)

    return lifted  # type: ignore[return-value]


def in_each_region(read: Lifted) -> Lifted:
    """Decorate a one-curve function of the state, such as `estimate`, to run for each region.

    In a fleet, the results are stacked along a new first axis.
    """

    @functools.wraps(read)
    def lifted(self: Any, state: Any) -> Any:
        known = with_current_noise(state.known, state.belief)
        if known.regions is None:
            return read(self, _with(state, known))

        def in_region(own: Any, fields: dict[str, Any]) -> Any:
            return read(self, _with(own, _one_curve(known, fields)))

        return jax.vmap(in_region)(_with(state, None), _by_region(known))

    return lifted  # type: ignore[return-value]
