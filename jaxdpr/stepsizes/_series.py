"""`smooth`: applies a stepsize rule to real series, which may have missing values."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxdpr._numbers import checks, float_array, in_own_precision
from jaxdpr._xla.kernels import fused_scan
from jaxdpr._xla.machine.cores import CORES, share_out, share_size
from jaxdpr._xla.tracing.fresh import fresh_jit, jit_as_it_is_now
from jaxdpr.stepsizes._arithmetic import Values, cast
from jaxdpr.stepsizes._rule import Known, Rule, Smoother

SHARE = 2**17  # observations that a thread takes at once, few enough to stay in the cache
FEWEST_LANES = 16  # the fewest series that a thread takes, or threads fight over cache lines
MODERATE = 1e30  # sizes within this factor of one square safely in float64


class Smoothed(NamedTuple):
    """The result of `smooth`: the `estimate` mₖ and the `stepsize` aₖ at every step."""

    estimate: Float[Array, "*batch steps"]
    stepsize: Float[Array, "*batch steps"]


def smooth(
    rule: Rule,
    observations: Float[ArrayLike, "*batch steps"],
    initial: Float[ArrayLike, "*#batch"] | None = None,
) -> Smoothed:
    """Smooth each series along the last axis: mₖ = mₖ₋₁ + aₖ(yₖ − mₖ₋₁).

    Args:
        rule: Chooses each aₖ.
        observations: NaN marks a missing one. There the stepsize is zero and the estimate stays.
        initial: m₀, for all series or for each. By default it is the first observation, and the
            estimate is NaN until then.

    Returns:
        The estimate and the stepsize at every step, in the shape of `observations`: JAX arrays
        for JAX input, and otherwise NumPy float64.
    """
    checks.instance("rule", rule, Rule)
    observations = _as_series(observations)
    if initial is not None:
        checks.finite("initial", initial, ndim=None)
        initial = _one_a_series(checks.real(initial), observations.shape[:-1])
    if checks.is_traced((rule, observations, initial)):
        if not checks.is_traced(observations):
            _refuse_infinities(observations, jax.dtypes.canonicalize_dtype(observations.dtype))
        by_step = _smooth(rule, jnp.asarray(observations), initial, True)
    else:
        by_step = in_own_precision(
            _smooth_on_all_cores, jax.device_get(rule), observations, initial
        )
    return jax.tree.map(lambda x: x.transpose(*range(1, x.ndim), 0), by_step)


def _as_series(observations: Any) -> Any:
    if hasattr(observations, "columns"):
        raise TypeError("time runs along the last axis: pass one column, or frame.to_numpy().T")
    series = float_array("observations", observations, keep_single=True)
    if series.ndim == 0:
        raise ValueError("observations must be a series, got a single number")
    return series


def _one_a_series(initial: Any, batch: tuple[int, ...]) -> Any:
    try:
        if checks.is_traced(initial):
            return jnp.broadcast_to(jnp.asarray(initial, float), batch)
        return np.broadcast_to(initial, batch)
    except ValueError:
        raise ValueError(
            f"initial must be one number, or one a series with shape {batch}, "
            f"got shape {np.shape(initial)}"
        ) from None


def _refuse_infinities(series: Any, dtype: np.dtype) -> None:
    """Raise on an infinite observation, which would make every later estimate NaN."""
    if len(infinite := np.argwhere(np.abs(series) > np.finfo(dtype).max)):
        raise ValueError(
            f"observations{infinite[0].tolist()} is infinite, or too large for {dtype}. "
            "Mark a missing value with NaN."
        )


def _smooth_on_all_cores(rule: Rule, series: np.ndarray, initial: np.ndarray | None) -> Smoothed:
    """Smooth a batch of series, sharing a large one between threads, as a kernel uses one core.

    The shares have equal size, so that one compilation serves them all.
    """
    if has_gaps := not np.isfinite(series).all():
        _refuse_infinities(series, series.dtype)
    count, steps = math.prod(series.shape[:-1]), series.shape[-1]
    if count < CORES * FEWEST_LANES:
        return _smooth(rule, series, initial, has_gaps, _is_moderate(series, initial))
    if series.size <= SHARE:
        return _smooth(rule, series, initial, has_gaps)
    rows, results = series.reshape(count, steps), np.empty((2, steps, count))

    def arguments(own: slice) -> tuple[Any, ...]:
        return rule, rows[own], None if initial is None else initial.flat[own], has_gaps

    size = share_size(count, max(FEWEST_LANES, SHARE // steps))
    scan = jit_as_it_is_now(_scan, *arguments(slice(size)))

    def smooth_share(own: slice) -> None:
        results[0, :, own], results[1, :, own] = jax.block_until_ready(scan(*arguments(own)))

    share_out(smooth_share, count, size)
    return Smoothed(*results.reshape(2, steps, *series.shape[:-1]))


def _is_moderate(series: np.ndarray, initial: np.ndarray | None) -> bool:
    highest, lowest = (end.reduce(series, axis=-1, initial=0) for end in (np.fmax, np.fmin))
    sizes = np.maximum(highest, -lowest)
    within = (sizes > 1 / MODERATE) & (sizes < MODERATE)
    return bool(np.all(within) and (initial is None or np.all(abs(initial) < MODERATE)))


def _scan(
    rule: Rule, series: Any, initial: Any, has_gaps: bool, moderate: bool = False
) -> Smoothed:
    """Run the smoother. Results have time first, and NumPy moves it last without a copy."""
    *batch, steps = series.shape
    rule, initial = cast((rule, initial), series.dtype)

    def take_in(carry: tuple[Smoother, Array, Array], y: Values) -> tuple[Any, Smoothed]:
        smoother, n, time = carry
        seen = ~jnp.isnan(y) if has_gaps else True
        moved = rule.advance(smoother, jnp.where(seen, y, 0), n + 1, time + 1)
        smoother, n = jax.tree.map(lambda *x: jnp.where(seen, *x), (moved, n + 1), (smoother, n))
        estimate = jnp.where(smoother.has_initial | (n > 0), smoother.estimate, jnp.nan)
        return (smoother, n, time + 1), Smoothed(estimate, jnp.where(seen, moved.stepsize, 0))

    smoother = rule.smoother(
        Known(steps, initial, moderate=moderate), jnp.zeros(batch, series.dtype)
    )
    start = smoother, jnp.zeros(batch if has_gaps else (), jnp.int32), jnp.int32(0)
    by_step = jnp.moveaxis(series, -1, 0)
    # Unrolling keeps the state of a lone series in registers.
    unroll = 4 if math.prod(batch) == 1 else 1
    return fused_scan(take_in, start, by_step, unroll)[1]


_smooth = fresh_jit(_scan)
