"""Stepsize rules as optax transformations. optax is imported on first use."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from jaxdpr._numbers import checks
from jaxdpr.stepsizes._arithmetic import Values, cast
from jaxdpr.stepsizes._rule import Known, Rule, Step
from jaxdpr.stepsizes._rules.bakf import BAKF
from jaxdpr.stepsizes._rules.schedules import McClain

if TYPE_CHECKING:
    import optax


class ScaleByRuleState(NamedTuple):
    count: Int[Array, ""]  # type: ignore[assignment]
    memory: PyTree[Array]  # the parameters' pytree, with a tuple of arrays at each leaf


def scale_by_rule(rule: Rule) -> "optax.GradientTransformation":
    """An optax transformation that scales each coordinate of the gradient by its own stepsize.

    `rule` chooses that stepsize, taking minus the gradient as its error e.

    Like every `scale_by_*`, it keeps the sign: chain it with `optax.scale_by_learning_rate`. On
    the loss ½(params − y)², at learning rate 1, it equals `smooth(rule, y, initial=params)`.
    The memory has at least single precision, and updates keep the gradient's dtype.
    """
    import optax

    checks.instance("rule", rule, Rule)

    def start(param: Values) -> PyTree[Array]:
        zeros = jnp.zeros_like(_widened(param))
        return cast(rule, zeros.dtype).start(Known(), zeros)

    def scale(n: Array, gradient: Values, kept: Any, param: Values | None) -> tuple[Values, Any]:
        error, kept = -_widened(gradient), list(map(jnp.asarray, kept))
        dtype = next((x.dtype for x in kept if jnp.issubdtype(x.dtype, jnp.floating)), error.dtype)
        form = jax.tree.structure(jax.eval_shape(start, jax.ShapeDtypeStruct(error.shape, dtype)))
        memory, step = jax.tree.unflatten(form, kept), Step(error, cast(param, error.dtype), n, n)
        stepsize, new = cast(rule, error.dtype).choose(cast(memory, error.dtype), step)
        new = jax.tree.map(lambda new, old: new.astype(old.dtype), new, memory)
        return (-stepsize * error).astype(jnp.result_type(gradient)), _plain(new)

    def init(params: PyTree) -> ScaleByRuleState:
        return ScaleByRuleState(
            jnp.zeros((), jnp.int32), jax.tree.map(lambda x: _plain(start(x)), params)
        )

    def update(
        updates: PyTree, state: ScaleByRuleState, params: PyTree = None
    ) -> tuple[PyTree, ScaleByRuleState]:
        count = jnp.asarray(optax.safe_increment(state.count))
        values = jax.tree.map(lambda _: None, updates) if params is None else params
        pairs = jax.tree.map(lambda *leaf: scale(count, *leaf), updates, state.memory, values)
        scaled = jax.tree.map(lambda _, pair: pair[0], updates, pairs)
        memory = jax.tree.map(lambda _, pair: pair[1], updates, pairs)
        return scaled, ScaleByRuleState(count, memory)

    return optax.GradientTransformation(init, update)


def scale_by_bakf(target: float = 0.0) -> "optax.GradientTransformation":
    """An optax transformation that scales each coordinate by its plug-in `BAKF` stepsize.

    It is short for `scale_by_rule(BAKF(McClain(target)))`.

    Args:
        target: Where the inner McClain stepsize settles. At zero it is 1/n, as in `BAKF()`.
    """
    return scale_by_rule(BAKF(McClain(target)))


def _plain(memory: PyTree[Array]) -> tuple[Array, ...]:
    """Checkpoints know tuples, but not a rule's own classes."""
    return tuple(jax.tree.leaves(memory))


def _widened(array: Values) -> Values:
    array = jnp.asarray(array)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"stepsize rules need real floating-point parameters, got {array.dtype}")
    return array.astype(jnp.float64 if array.dtype == jnp.float64 else jnp.float32)
