"""`FilterMixture`, the recommended rule: several Kalman filters, weighed by how well they predict.

Each filter assumes its own kind of signal, and the signal may switch between the kinds (Blom and
Bar-Shalom 1988). Levels are kept as offsets from the estimate, and variances in units of the
variance V of a prediction's error. So neither the origin nor the scale of the data matters.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Int

from jaxdpr._numbers import checks
from jaxdpr._numbers.normal import student_margin
from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.reductions import smaller
from jaxdpr.stepsizes._arithmetic import Values
from jaxdpr.stepsizes._rule import Known, Rule, Smoother, Step, Table


class SignalKind(NamedTuple):
    """A random walk with noise, whose best stepsize settles at `gain`, perhaps with a slope.

    Its steps have variance gain²·V, and its noise (1 − gain)·V.
    """

    gain: float
    prior: float
    entry: float  # its share of the switches
    fades: int = 0  # the gain falls as n^(−fades/4), to find the slow drifts that n steps can show
    slope: float = 0.0  # the standard deviation of a new slope
    bend: float = 0.0  # that of the slope's change in a step


# The figures in this file were tuned together; docs/stepsizes.md says on what.
KINDS = (
    SignalKind(0.0, 0.24, 0.15),
    SignalKind(0.99, 0.05, 0.08, fades=3),
    SignalKind(0.7, 0.05, 0.08, fades=2),
    SignalKind(0.3, 0.13, 0.06, fades=1),
    SignalKind(0.12, 0.09, 0.05),
    SignalKind(0.3, 0.04, 0.05),
    SignalKind(0.62, 0.02, 0.08),
    SignalKind(0.999, 0.12, 0.43),
    SignalKind(0.035, 0.15, 0.01, slope=0.045, bend=0.005),
    SignalKind(0.17, 0.11, 0.01, slope=0.07, bend=0.015),
)
SWITCHING = 0.012  # the chance of a switch is this times a^1.5, so it lets a stepsize fall to zero
FREEDOM, POWER = 10.0, 6  # of the likelihood of an error, whose tails are heavy
MEMORY = 50  # observations, over which V is averaged
SURPRISE, REPEAT = 25.0, 4.0  # caps on a squared error's say in V: in V, and in the largest lately
LATELY = 0.3  # the weight of a new squared error in a quick average
CALM = 30.0  # the cap on V, in that average
PACING, LONG_GAP = 0.25, 4.0  # the weight of a new gap in the usual one, and its cap in that
FADING = 0.999  # of the largest error
UNSEEN_NOISE = 0.2  # in V·a²; a fast signal hides how much of it is noise
CAUTION, EARLY_CAUTION = 1.15, 3.0  # a variance is multiplied by the first plus the second over n
SLOW_KINDS, UNSEEN_LAG = 4, 1.4  # the first kinds, and the say of their disagreement
DIFFUSE = 1e12
LONGEST_GAP = 10**6


class Trend(NamedTuple):
    slope: Values
    covariance: Values  # with the level
    variance: Values


class Filter(NamedTuple):
    weight: Values
    level: Values
    variance: Values
    trend: Trend | None


class MixtureMemory(NamedTuple):
    filters: tuple[Filter, ...]
    size: Values  # the largest error lately
    variance: Values  # V, in units of size²
    recent: Values  # a quick average like V, which lets V forget a wild start
    usual_gap: Values  # the unit of time
    gain: Values  # the filters' mean stepsize
    n: Int[Array, "..."]
    time: Int[Array, "..."]


class FilterMixture(Rule):
    """The rule that `recommended()` returns. It has nothing to tune, and gives an `interval`.

    It takes the stepsize in [0, 1] that brings the estimate nearest to the mean of its filters.
    Studies record the estimate's own "standard_error".
    """

    def start(self, known: Known, zeros: Values) -> MixtureMemory:
        def first(kind: SignalKind) -> Filter:
            trend = Trend(zeros, zeros, zeros + kind.slope**2) if kind.slope else None
            return Filter(zeros + kind.prior, zeros, zeros + DIFFUSE, trend)

        never = zeros.astype(jnp.int32)
        return MixtureMemory(
            tuple(map(first, KINDS)), zeros, zeros, zeros, zeros, zeros, never, never
        )

    def choose(self, memory: MixtureMemory, step: Step) -> tuple[Values, MixtureMemory]:
        return _take_in(memory, jnp.where(step.n == 1, 0, step.error), step)

    def report(self, memory: MixtureMemory) -> dict[str, Array]:
        return {"standard_error": self.uncertainty(memory)[0]}

    def uncertainty(self, memory: MixtureMemory, time: Array | None = None) -> tuple[Values, Array]:
        """The standard error, now or at a later `time`, and the number of observations."""
        count = jnp.maximum(memory.n, 1).astype(memory.size.dtype)
        filters = memory.filters if time is None else _predicted(memory, time, count)
        return _standard_error(memory, filters, count), memory.n

    def interval(self, state: Smoother | Table, level: float = 0.95) -> tuple[Values, Values]:
        """The interval (low, high) that holds the signal with this chance."""
        checks.within("level", level, 0, 1, "()")
        memory = (state.entries if isinstance(state, Table) else state).memory
        reach = margin(*self.uncertainty(memory), level)
        return state.estimate - reach, state.estimate + reach


def margin(standard_error: Values, n: Int[Array, "..."], level: ArrayLike) -> Values:
    """Half the width of an interval after n observations, of which two must differ."""
    freedom = jnp.arange(1, MEMORY + 1, dtype=standard_error.dtype)
    quantile = student_margin((1 - level) / 2, freedom)[jnp.clip(n - 2, 0, MEMORY - 1)]
    return jnp.where(standard_error > 0, quantile * standard_error, jnp.inf)


def recommended() -> FilterMixture:
    """The recommended stepsize rule, which has nothing to tune.

    It converges on a signal that settles, follows one that drifts or trends, and recovers from a
    jump. Its first stepsize is one, so the initial estimate does not matter.
    """
    return FilterMixture()


def _take_in(memory: MixtureMemory, error: Values, step: Step) -> tuple[Values, MixtureMemory]:
    size = lax.stop_gradient(jnp.maximum(jnp.abs(error), FADING * memory.size))
    error, unit = computed_once(lambda: (error, _inverse(size)))()
    largest = jnp.square(memory.size * unit)
    variance, share = memory.variance * largest, 1 / jnp.clip(step.count - 1, 1, MEMORY)

    predicted = _predicted(memory, step.time, step.count)
    noises = [1 - _gain(kind, step.count) for kind in KINDS]
    filters, odds, misses = zip(
        *(_corrected(*each, error, unit) for each in zip(predicted, noises, strict=True)),
        strict=True,
    )
    weights = _weighed(odds, misses, _width(variance, share, misses))

    def mean(values: Iterable[Values]) -> Values:
        return _total(map(operator.mul, weights, values))

    gains = (f.variance * (1 / noise) for f, noise in zip(filters, noises, strict=True))
    miss, gain = computed_once(lambda: (mean(misses), mean(gains)))()
    cap = jnp.where(variance > 0, jnp.maximum(SURPRISE * variance, REPEAT * largest), miss)
    miss, recent = jnp.minimum(miss, cap), memory.recent * largest
    recent += jnp.maximum(share, LATELY) * (miss - recent)
    variance = jnp.minimum(variance + share * (miss - variance), CALM * recent)
    wanted = mean(f.level for f in filters) / jnp.where(error == 0, 1, error)
    stepsize = jnp.where(step.n == 1, 1, jnp.clip(jnp.where(error == 0, gain, wanted), 0, 1))
    stepsize, move = computed_once(lambda: (stepsize, stepsize * error))()
    moved = (Filter(w, f.level - move, *f[2:]) for w, f in zip(weights, filters, strict=True))
    n, time = (jnp.broadcast_to(x, error.shape).astype(jnp.int32) for x in (step.n, step.time))
    gap, usual = _gap(memory, time), memory.usual_gap
    usual = jnp.where(usual > 0, usual + PACING * (smaller(gap, LONG_GAP * usual) - usual), gap)
    return stepsize, MixtureMemory(tuple(moved), size, variance, recent, usual, gain, n, time)


def _gap(memory: MixtureMemory, time: Array) -> Values:
    return jnp.where(memory.n > 0, time - memory.time, 0).astype(memory.size.dtype)


@computed_once
def _width(variance: Values, share: Values, misses: Sequence[Values]) -> Values:
    """All filters share one scale. So an outlier surprises them alike; the next step decides."""
    return FREEDOM * (variance + share * functools.reduce(smaller, misses) + _tiny(variance))


def _weighed(odds: Sequence[Values], misses: Sequence[Values], width: Values) -> list[Values]:
    """Bayes' rule, with a likelihood like Student's, which needs no exponential."""
    odds = [x * (width / (width + miss)) ** POWER for x, miss in zip(odds, misses, strict=True)]
    scale = 1 / _total(odds)
    return [each * scale for each in odds]


def _gain(kind: SignalKind, count: Values) -> Values | float:
    return kind.gain * jnp.sqrt(jnp.sqrt(1 / count)) ** kind.fades if kind.fades else kind.gain


def _predicted(memory: MixtureMemory, time: Array, count: Values) -> list[Filter]:
    """The filters just before an observation at this time."""
    gap, usual = _gap(memory, time), memory.usual_gap
    elapsed = jnp.where(usual > 0, gap / jnp.where(usual > 0, usual, 1), jnp.sign(gap))
    elapsed, chance, per_sd, mean, spread = _blend(memory, jnp.minimum(elapsed, LONGEST_GAP))

    @computed_once
    def predicted(kind: SignalKind, old: Filter) -> Filter:
        """What switches into a kind starts from the mean of all kinds, with no slope."""
        weight = (1 - chance) * old.weight + chance * kind.entry
        new = chance * kind.entry / weight
        kept, apart = 1 - new, (old.level - mean) * per_sd
        level = old.level + new * (mean - old.level)
        variance = kept * (old.variance + new * apart**2) + new * spread
        variance += elapsed * _gain(kind, count) ** 2
        if old.trend is None:
            return Filter(weight, level, variance, None)
        slope, steep = kept * old.trend.slope, old.trend.slope * per_sd
        covariance = kept * (old.trend.covariance + new * apart * steep)
        doubt = kept * (old.trend.variance + new * steep**2) + new * kind.slope**2
        doubt += elapsed * kind.bend**2
        variance += elapsed * (2 * covariance + elapsed * doubt)
        trend = Trend(slope, covariance + elapsed * doubt, doubt)
        return Filter(weight, level + elapsed * slope, variance, trend)

    return list(map(predicted, KINDS, memory.filters))


@computed_once
def _blend(memory: MixtureMemory, elapsed: Values) -> tuple[Values, ...]:
    """The time elapsed, the chance of a switch, 1/√V, and the mean and variance of all filters."""
    filters, pace = memory.filters, memory.gain * elapsed
    chance = jnp.minimum(SWITCHING * pace * _root(pace), 0.5)
    per_sd = _inverse(memory.size) * jnp.sqrt(1 / (memory.variance + _tiny(pace)))
    mean = computed_once(_total)(f.weight * f.level for f in filters)
    spread = _total(f.weight * (f.variance + ((f.level - mean) * per_sd) ** 2) for f in filters)
    return elapsed, chance, per_sd, mean, spread


@computed_once
def _corrected(
    old: Filter, noise: Values | float, error: Values, unit: Values
) -> tuple[Filter, Values, Values]:
    """Kalman's update. The new weight comes later, from these odds and this squared error."""
    precision, miss, trend = 1 / (old.variance + noise), error - old.level, old.trend
    if trend is not None:
        pull = trend.covariance * precision
        doubt = jnp.maximum(trend.variance - pull * trend.covariance, 0)
        trend = Trend(trend.slope + pull * miss, pull * noise, doubt)
    gain = old.variance * precision
    new = Filter(None, old.level + gain * miss, gain * noise, trend)  # type: ignore[arg-type]
    return new, old.weight * jnp.sqrt(precision), (miss * unit) ** 2 * precision


def _standard_error(memory: MixtureMemory, filters: Sequence[Filter], count: Values) -> Values:
    """That of the mixture, widened for what its weights cannot show."""
    unit, variance = _inverse(memory.size), memory.variance
    square = _total(f.weight * (f.variance * variance + (f.level * unit) ** 2) for f in filters)
    # A slow drift wins the vote only long after it matters. The next faster filter sees the lag.
    pairs = itertools.pairwise(filters[:SLOW_KINDS])
    lag = _total(slower.weight * (faster.level * unit) ** 2 for slower, faster in pairs)
    square += UNSEEN_LAG * lag + UNSEEN_NOISE * memory.gain**2 * variance
    return memory.size * _root(square * (CAUTION + EARLY_CAUTION / count))


def _total(terms: Iterable[Values]) -> Values:
    first, *others = terms
    return sum(others, first)


def _tiny(like: Values) -> float:
    return float(jnp.finfo(like.dtype).eps) ** 2


def _inverse(size: Values) -> Values:
    """1/size, or zero until there has been an error."""
    usable = size > jnp.finfo(size.dtype).tiny
    return jnp.where(usable, 1 / jnp.where(usable, size, 1), 0)


def _root(square: Values) -> Values:
    """A square root whose derivative is finite at zero."""
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
