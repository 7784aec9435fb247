"""Run a curve method on a table's measurements, as one compiled program for each command.

Everything here is in float64, whatever the caller's setting, and comes back as NumPy arrays.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxdpr._xla.cache import kept_jit
from jaxdpr._xla.random_bits import with_any_sampler
from jaxdpr.curves._batches import plan
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._decisions.objectives import Curves, Decision, Entropy, at_levels, is_revenue
from jaxdpr.curves._known import Known
from jaxdpr.curves._methods import CurveMethod, CurveState
from jaxdpr.curves._policies.policy import Knowledge
from jaxdpr.curves._shapes import Diminishing, Monotone
from jaxdpr.study._simulate import PathKeys, path_keys, seed_words

SMALL_WORK = 10**7  # operations, roughly; below this, optimising takes longer than running


class History(NamedTuple):
    """The measurements in their order, padded to `known.steps`."""

    place: Int[np.ndarray, " step"]
    y: Float[np.ndarray, " step"]


class Fitted(NamedTuple):
    """Arrays of groups × levels, and a `Noise` that holds more of them."""

    estimate: Any
    low: Any
    high: Any
    noise: Any


class Findings(NamedTuple):
    """The curves, the level `chosen` in each group, and the measurements to make."""

    curves: Fitted
    chosen: Int[Array, " group"] | None
    total_error: Any
    batch: Int[Array, " batch"]
    """The places to measure."""
    batch_values: Float[Array, " batch"]
    values: Any
    """The value of the first measurement at each place."""


def fit_curves(method: CurveMethod, known: Known, belief: Belief, confidence: float) -> Fitted:
    return _run(_fit, 1000 * belief.mean.size, method, known, belief, np.float64(confidence))


def with_and_without_shape(belief: Belief, positions: np.ndarray, increasing: bool) -> Any:
    """The fit with diminishing returns, and that which is only monotone."""
    return _run(_both_fits, 1000 * belief.mean.size, belief, positions, increasing)


def _both_fits(belief: Belief, positions: Array, increasing: bool) -> list[Curves]:
    data = jnp.asarray(belief.mean), jnp.asarray(belief.weight), increasing, positions
    return [shape.fit(*data) for shape in (Diminishing(), Monotone())]


def decide(
    method: CurveMethod,
    known: Known,
    belief: Belief,
    rows: History | None,
    started: np.ndarray,
    seed: int,
    batch: int,
) -> Findings:
    """What path 0 of a study with this seed would make of the measurements, and measure next."""
    work = batch * known.places * known.levels**2 + 10**4 * known.steps * (rows is not None)
    return _run(_decide, work, method, known, belief, rows, started, seed_words(seed), batch)


def _run(function: Callable[..., Any], work: int, *arguments: Any) -> Any:
    with jax.enable_x64():
        return jax.device_get(kept_jit(function, *arguments, optimised=work >= SMALL_WORK))


def _believing(method: CurveMethod, key: Array, known: Known, belief: Belief) -> CurveState:
    return method.digest(dataclasses.replace(method.init(key, known), belief=belief))


def _replaying(
    method: CurveMethod, keys: PathKeys, known: Known, rows: History, count: Array
) -> Any:
    def tell(index: Array, state: CurveState) -> CurveState:
        place, y = (jnp.asarray(column)[index] for column in rows)
        return with_any_sampler(
            method.tell, jax.random.fold_in(keys.tell, index + 1), state, place, y, index + 1
        )

    return lax.fori_loop(jnp.int32(0), count, tell, method.init(keys.init, known))


def _fitted(method: CurveMethod, state: CurveState, confidence: Any) -> Fitted:
    return Fitted(method.estimate(state), *method.interval(state, confidence), method.noise(state))


def _fit(method: CurveMethod, known: Known, belief: Belief, confidence: Array) -> Fitted:
    return _fitted(method, _believing(method, jax.random.key(0), known, belief), confidence)


def _decide(
    method: CurveMethod,
    known: Known,
    belief: Belief,
    rows: History | None,
    started: Array,
    seed: Array,
    batch: int,
) -> Findings:
    keys, count = path_keys(seed, jnp.uint32(0)), belief.count.sum(dtype=jnp.int32)
    if rows is None:
        state = _believing(method, keys.init, known, belief)
    else:
        state = _replaying(method, keys, known, rows, count)
    curves, chosen, error = _fitted(method, state, 0.95), None, None
    objective = known.objective or Entropy()
    if isinstance(objective, Decision):
        chosen = objective.best(curves.estimate, known.increasing)
        by_level = objective.changes(jnp.ones_like(curves.estimate)[None], known.increasing)[0]
        factors = (jnp.abs(at_levels(by_level, chosen)),) if is_revenue(objective) else ()
        error = method.total_error(state, chosen, *factors)

    def values(knowledge: Knowledge, place: Array) -> tuple[Array, Curves]:
        times, sigma = getattr(method.policy, "lookahead", 1.0), knowledge.known.sigma
        all_values = knowledge.posterior.values(objective, sigma / times**0.5, known.increasing)
        return all_values.ravel()[place] / times, all_values / times

    key = jax.random.fold_in(keys.ask, count + 1)
    places, (own, everywhere) = plan(method, key, state, count + 1, batch, values, started)
    return Findings(curves, chosen, error, places, own, everywhere[0])
