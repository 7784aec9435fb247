"""`smooth` and `track`: apply a stepsize rule to real series, which may have missing values."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdpr._numbers import checks, float_array, in_own_precision, real_array
from jaxdpr._xla.kernels import fused_scan
from jaxdpr._xla.machine.cores import CORES, share_out, share_size
from jaxdpr._xla.tracing.fresh import fresh_jit, jit_as_it_is_now
from jaxdpr.stepsizes._arithmetic import Values, cast
from jaxdpr.stepsizes._rule import Known, Rule, Smoother
from jaxdpr.stepsizes._rules.mixture import margin, recommended

SHARE = 2**17  # observations that a thread takes at once, few enough to stay in the cache
FEWEST_LANES = 16  # the fewest series that a thread takes, or threads fight over cache lines
SMALL_BATCH = 2**15  # observations, which would not repay the threads
TILE = 64  # series whose large states stay in the first cache; fewer are not vectorised
MODERATE = 1e30  # sizes within this factor of one square safely in float64

Steps = Float[Array, "*batch steps"]


class Smoothed(NamedTuple):
    """The result of `smooth`: the `estimate` mₖ and the `stepsize` aₖ at every step."""

    estimate: Steps
    stepsize: Steps


class Tracked(NamedTuple):
    """The result of `track`: those of `Smoothed`, and an interval from `low` to `high`."""

    estimate: Steps
    stepsize: Steps
    low: Steps
    high: Steps


class _Series(NamedTuple):
    """A batch of series. Each array that is given has all of the batch's axes."""

    observations: Any
    initial: Any
    time: Any


def smooth(
    rule: Rule,
    observations: Float[ArrayLike, "*batch steps"],
    initial: Float[ArrayLike, "*#batch"] | None = None,
    *,
    time: Int[ArrayLike, "*#batch steps"] | None = None,
) -> Smoothed:
    """Smooth each series along the last axis: mₖ = mₖ₋₁ + aₖ(yₖ − mₖ₋₁).

    Args:
        rule: Chooses each aₖ.
        observations: NaN marks a missing one. There the stepsize is zero and the estimate stays.
        initial: m₀, for all series or for each. By default it is the first observation, and the
            estimate is NaN until then.
        time: When each was made, as whole numbers that never fall; 1, 2, 3, … by default. With
            `recommended()` and `Kalman`, the level can move further across a gap.

    Returns:
        The estimate and the stepsize at every step, in the shape of `observations`: JAX arrays
        for JAX input, and otherwise NumPy float64.
    """
    checks.instance("rule", rule, Rule)
    return Smoothed(*follow(rule, observations, initial, time, None))


def track(
    observations: Float[ArrayLike, "*batch steps"],
    *,
    time: Int[ArrayLike, "*#batch steps"] | None = None,
    level: float = 0.95,
) -> Tracked:
    """`smooth` with the `recommended` rule, and an interval for the signal at every step.

    Each holds the signal with the chance `level`. It is unbounded until two observations differ,
    and widens across missing ones.
    """
    checks.within("level", level, 0, 1, "()")
    estimate, stepsize, margin = follow(recommended(), observations, None, time, level)
    return Tracked(estimate, stepsize, estimate - margin, estimate + margin)


def follow(rule: Rule, observations: Any, initial: Any, time: Any, level: Any) -> list[Steps]:
    """The estimates and the stepsizes, and given a `level`, half the width of each interval."""
    observations = _as_series(observations)
    if initial is not None:
        checks.finite("initial", initial, ndim=None)
        initial = _one_a_series(checks.real(initial), observations.shape[:-1])
    series = _Series(observations, initial, _as_time(time, observations.shape))
    if checks.is_traced((rule, series, level)):
        if not checks.is_traced(observations):
            _refuse_infinities(observations, jax.dtypes.canonicalize_dtype(observations.dtype))
        series = series._replace(observations=jnp.asarray(observations))
        by_step = _smooth(rule, series, level, True)
    else:
        by_step = in_own_precision(_on_all_cores, jax.device_get(rule), series, checks.real(level))
    return [x.transpose(*range(1, x.ndim), 0) for x in by_step]


def _as_time(time: Any, shape: tuple[int, ...]) -> Any:
    if time is None:
        return None
    time = real_array("time", time)
    if time.ndim == 0 or time.shape not in (shape, shape[-1:]):
        raise ValueError(f"time must have shape {shape} or {shape[-1:]}, got {time.shape}")
    if checks.is_traced(time):
        return jnp.broadcast_to(time.astype(jnp.int32), shape)
    time = np.asarray(time, float)
    time = time - time[..., :1] + 1 if (abs(time) >= 2**30).any() else time  # as epoch seconds are
    if not (np.isfinite(time).all() and (time == time.round()).all() and (abs(time) < 2**30).all()):
        raise ValueError("time must count whole steps, within ±2³⁰; divide it by the usual gap")
    for index in np.argwhere(np.diff(time) < 0)[:1]:
        raise ValueError(f"time must never fall, but does after entry {index.tolist()}")
    return np.broadcast_to(time.astype(np.int32), shape)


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


def _on_all_cores(rule: Rule, series: _Series, level: Any) -> list[Any]:
    """Smooth a batch of series, sharing a large one between threads, as a kernel uses one core.

    The shares have equal size, so that one compilation serves them all.
    """
    observations = series.observations
    if has_gaps := not np.isfinite(observations).all():
        _refuse_infinities(observations, observations.dtype)
    *batch, steps = observations.shape
    if (count := math.prod(batch)) < CORES * FEWEST_LANES:
        return _smooth(rule, series, level, has_gaps, _is_moderate(observations, series.initial))
    if observations.size <= SMALL_BATCH:
        return _smooth(rule, series, level, has_gaps)
    rows = jax.tree.map(lambda x: x.reshape(count, *x.shape[len(batch) :]), series)
    results = np.empty((2 if level is None else 3, steps, count))
    size = lanes = share_size(count, max(FEWEST_LANES, SHARE // steps))
    if count >= TILE and not _is_light(
        jax.eval_shape(lambda: rule.smoother(Known(), jnp.zeros(())))
    ):
        size, lanes = TILE * min(math.ceil(size / TILE), count // TILE), TILE

    def arguments(own: slice) -> tuple[Any, ...]:
        tiles = jax.tree.map(lambda x: x[own].reshape(-1, lanes, *x.shape[1:]), rows)
        return rule, tiles, level, has_gaps

    scan = jit_as_it_is_now(_scan_tiles, *arguments(slice(size)))

    def smooth_share(own: slice) -> None:
        found = jax.block_until_ready(scan(*arguments(own)))
        for result, tiles in zip(results, found, strict=True):
            result[:, own].reshape(steps, -1, lanes)[:] = np.asarray(tiles).swapaxes(0, 1)

    share_out(smooth_share, count, size)
    return list(results.reshape(-1, steps, *batch))


def _is_light(smoother: Smoother) -> bool:
    """Whether the state of one series fits into a core's registers."""
    return len(jax.tree.leaves(smoother)) <= 16


def _scan_tiles(rule: Rule, tiles: _Series, level: Any, has_gaps: bool) -> list[Array]:
    return jax.lax.map(lambda tile: _scan(rule, tile, level, has_gaps), tiles)


def _is_moderate(series: np.ndarray, initial: np.ndarray | None) -> bool:
    highest, lowest = (end.reduce(series, axis=-1, initial=0) for end in (np.fmax, np.fmin))
    sizes = np.maximum(highest, -lowest)
    within = (sizes > 1 / MODERATE) & (sizes < MODERATE)
    return bool(np.all(within) and (initial is None or np.all(abs(initial) < MODERATE)))


def _scan(
    rule: Any, series: _Series, level: Any, has_gaps: bool, moderate: bool = False
) -> list[Array]:
    """Run the smoother. Results have time first, and NumPy moves it last without a copy."""
    (*batch, steps), dtype = series.observations.shape, series.observations.dtype
    rule, initial, level = cast((rule, series.initial, level), dtype)

    def take_in(carry: tuple[Smoother, Array, Array], given: tuple[Values, Any]) -> Any:
        (smoother, n, index), (y, time) = carry, given
        seen, time = ~jnp.isnan(y) if has_gaps else True, index + 1 if time is None else time
        moved = rule.advance(smoother, jnp.where(seen, y, 0), n + 1, time)
        smoother, n = jax.tree.map(lambda *x: jnp.where(seen, *x), (moved, n + 1), (smoother, n))
        estimate = jnp.where(smoother.has_initial | (n > 0), smoother.estimate, jnp.nan)
        results = [estimate, jnp.where(seen, moved.stepsize, 0)]
        if level is not None:
            results += rule.uncertainty(smoother.memory, time if has_gaps else None)
        return (smoother, n, index + 1), results

    smoother = rule.smoother(Known(steps, initial, moderate=moderate), jnp.zeros(batch, dtype))
    start = smoother, jnp.zeros(batch if has_gaps else (), jnp.int32), jnp.int32(0)
    by_step = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), (series.observations, series.time))
    # Unrolling keeps the small state of a lone series in registers.
    unroll = 4 if math.prod(batch) == 1 and _is_light(smoother) else 1
    estimate, stepsize, *doubt = fused_scan(take_in, start, by_step, unroll)[1]
    return [estimate, stepsize] + ([margin(doubt[0], doubt[1], level)] if doubt else [])


_smooth = fresh_jit(_scan)
