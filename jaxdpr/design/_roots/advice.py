"""`advise`: runs a root finder on real measurements, and reports its next level and estimate."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdpr._numbers import checks, float_array, in_own_precision
from jaxdpr._xla.kernels import fused_scan
from jaxdpr.design import _validation as validation
from jaxdpr.design._roots.methods import RootFinder
from jaxdpr.design._roots.problems import Goal


class Advice(NamedTuple):
    """The result of `advise`.

    Attributes:
        next_level: The level to measure next.
        root: The estimate of the level whose mean response is the target.
        interval: The method's default confidence interval for the root, as (low, high).
        self_normalized_interval: The self-normalised interval, as (low, high).
        diagnostics: What the method would record in a study, such as its "slope".
    """

    next_level: Any
    root: Any
    interval: tuple[Any, Any]
    self_normalized_interval: tuple[Any, Any]
    diagnostics: dict[str, Any]


def advise(
    method: RootFinder, levels: Any, responses: Any, target: float = 0.0, correlated: bool = False
) -> Advice:
    """Estimate the root from measurements already made, and suggest the next level.

    The noise is estimated from the data, so the default interval of a method that fits a line is
    infinite until the line leaves a residual.

    Args:
        method: A root finder, such as `IteratedLeastSquares`.
        levels: The levels measured, in order. They need not be those that it would have chosen.
        responses: The response at each of them.
        target: The mean response to reach.
        correlated: Whether the default interval allows for AR(1) errors, in the order given.
    """
    checks.instance("method", method, RootFinder)
    if method.shape:
        raise ValueError(
            f"advise takes one level a row, but the method's have shape {method.shape}"
        )
    levels, responses = (
        float_array("levels", levels),
        float_array("responses", responses),
    )
    checks.finite("levels", levels, ndim=1)
    validation.one_a_row("responses", responses, len(levels), "levels")
    checks.finite("responses", responses, ndim=1)
    checks.finite("target", target)
    checks.boolean("correlated", correlated)
    method.check(Goal(target))
    arguments = method, levels, responses, checks.real(target)
    return in_own_precision(lambda *each: _advise(*each, bool(correlated)), *arguments)


@jax.jit(static_argnames="correlated")
def _advise(
    method: RootFinder,
    levels: Float[Array, " n"],
    responses: Float[Array, " n"],
    target: Float[Array, ""],
    correlated: bool,
) -> Advice:
    key = jax.random.key(0)  # the rules draw nothing
    state = method.init(key, Goal(target, np.inf, correlated))
    rows = levels, responses, jnp.arange(1, len(levels) + 1, dtype=jnp.int32)
    state, _ = fused_scan(lambda state, row: (method.tell(key, state, *row), None), state, rows)
    root, *regions = method.estimate(state)
    default, self_normalized = ((region.low, region.high) for region in regions)
    if len(levels) == 1:  # one estimate has no scatter, which would wrongly give zero width
        default = self_normalized = jnp.asarray(-jnp.inf), jnp.asarray(jnp.inf)
    next_level = method.ask(key, state, jnp.int32(len(levels) + 1))
    return Advice(next_level.value, root.value, default, self_normalized, method.diagnostics(state))
