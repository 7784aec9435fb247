"""Rules that choose each next level, so as to close in on the root at a low cost."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import Compensated, checks
from jaxdpr._protocol import Method
from jaxdpr._xla.algebra import times
from jaxdpr.design import _validation as validation
from jaxdpr.design._intervals.confidence_sets import RootEstimate
from jaxdpr.design._intervals.fieller import fieller_interval
from jaxdpr.design._intervals.self_normalization import SelfNormalizer
from jaxdpr.design._least_squares.line import Line
from jaxdpr.design._roots.problems import Goal


class RootFinder(Method):
    """A method for a root problem, whose intervals hold with probability `confidence`."""

    confidence: float = eqx.field(default=0.95, static=True, kw_only=True)

    def __check_init__(self) -> None:
        validation.confidence("confidence", self.confidence)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one level."""
        return ()

    def check(self, known: Any) -> None:
        validation.suits(self, known, Goal, "LinearResponse or NonlinearResponse")
        if np.shape(known.target) != self.shape:
            raise ValueError(
                f"{type(self).__name__} has levels of shape {self.shape}, and the problem "
                f"{np.shape(known.target)}. For vectors, use LaiRobbins with a matrix slope and "
                "a vector start."
            )


def _within(bounds: Any, level: Compensated) -> Compensated:
    return level if bounds is None else level.clip(bounds[0], bounds[1])


class LaiRobbinsState(NamedTuple):
    estimates: SelfNormalizer
    target: Float[Array, "..."]
    gain: Float[Array, "..."]  # 1/b, or G⁻¹


class LaiRobbins(RootFinder):
    """The root finder of Lai and Robbins, for a known or guessed slope b (see Leung 2021).

        x_{n+1} = x̄_n − ȳ_n / b,   with y measured from the target

    This equals the Robbins–Monro rule x_{n+1} = x_n − y_n / (nb). Its interval is the
    self-normalised one, and takes b as true.

    Attributes:
        slope: b. For vector levels it is a matrix G, and the rule is x̄_n − G⁻¹ȳ_n.
        start: The first level.
        bounds: Optional limits (low, high) on the levels.
        confidence: The probability with which the interval should hold the root.
    """

    slope: Any = eqx.field(converter=checks.real)
    start: Any = eqx.field(default=0.0, converter=checks.real)
    bounds: Any = eqx.field(default=None, converter=checks.real)

    def __check_init__(self) -> None:
        validation.number_or_vector("start", self.start)
        validation.slope(self.slope, self.shape, beside="start")
        validation.bounds(self.bounds, self.start, self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.start)

    def init(self, key: PRNGKeyArray, known: Goal) -> LaiRobbinsState:
        slope = jnp.asarray(self.slope, float)
        gain = jnp.linalg.inv(slope) if self.shape else 1 / slope
        estimates = SelfNormalizer.empty(self.shape)._replace(estimate=Compensated.of(self.start))
        return LaiRobbinsState(estimates, jnp.asarray(known.target, float), gain)

    def ask(self, key: PRNGKeyArray, state: LaiRobbinsState, n: Int[Array, ""]) -> Compensated:
        return _within(self.bounds, state.estimates.estimate)

    def tell(
        self, key: PRNGKeyArray, state: LaiRobbinsState, action: Any, y: Any, n: Int[Array, ""]
    ) -> LaiRobbinsState:
        root = state.estimates.estimate  # the running mean of x − y/b
        innovation = (Compensated.of(action) - root) - times(state.gain, y - state.target)
        root += innovation / jnp.asarray(n, float)
        return state._replace(estimates=state.estimates.update(root, n))

    def estimate(self, state: LaiRobbinsState) -> RootEstimate:
        region = state.estimates.region(self.confidence)
        return RootEstimate(state.estimates.estimate, region, region)


class LineState(NamedTuple):
    estimates: SelfNormalizer
    target: Float[Array, ""]
    sigma: Float[Array, ""]
    line: Line


class LineFitter(RootFinder):
    """A root finder that fits the slope by least squares, and clips it to `slope_bounds`."""

    adaptive: ClassVar[bool] = True

    slope_bounds: Any = eqx.field(converter=checks.real)

    def __check_init__(self) -> None:
        validation.slope_bounds(self.slope_bounds)

    def next_root(self, line: Line, level: Compensated, response: Array) -> Compensated:
        """The new estimate of the root. `line` includes this level and response already.

        `response` is measured from the target.
        """
        return line.root(line.bounded_slope(self.slope_bounds))

    def init(self, key: PRNGKeyArray, known: Goal) -> LineState:
        target, sigma = jnp.asarray(known.target, float), jnp.asarray(known.sigma, float)
        return LineState(SelfNormalizer.empty(), target, sigma, Line.empty(known.correlated))

    def tell(
        self, key: PRNGKeyArray, state: LineState, action: Any, y: Any, n: Int[Array, ""]
    ) -> LineState:
        level, response = Compensated.of(action), y - state.target
        line = state.line.update(level, response, n)
        estimates = state.estimates.update(self.next_root(line, level, response), n)
        return state._replace(estimates=estimates, line=line)

    def estimate(self, state: LineState) -> RootEstimate:
        bounds = jnp.asarray(self.slope_bounds)
        interval = fieller_interval(state.line, bounds, state.sigma, self.confidence, self.adaptive)
        estimates = state.estimates
        return RootEstimate(estimates.estimate, interval, estimates.region(self.confidence))

    def diagnostics(self, state: LineState) -> dict[str, Array]:
        return {"slope": state.line.bounded_slope(self.slope_bounds)}


class RootChaser(LineFitter):
    """Measures the two distinct levels in `start`, then each new estimate, within any `bounds`."""

    start: Any = eqx.field(converter=checks.real)
    bounds: Any = eqx.field(default=None, converter=checks.real)

    def __check_init__(self) -> None:
        validation.two_starts(self.start, self.bounds)

    def ask(self, key: PRNGKeyArray, state: LineState, n: Int[Array, ""]) -> Compensated:
        level = _within(self.bounds, state.estimates.estimate)
        return level.replace_where(
            jnp.less_equal(n, 2), jnp.where(n == 1, self.start[0], self.start[1])
        )


class IteratedLeastSquares(RootChaser):
    """The root finder that refits a line at each step, and measures where it meets the target.

        x_{n+1} = x̄_n − ȳ_n / β̂_n,   with y measured from the target

    Attributes:
        slope_bounds: Limits (low, high), of one sign, to which the fitted slope β̂ is clipped.
        start: The first two levels, which must differ.
        bounds: Optional limits (low, high) on the levels.
        confidence: The probability with which the intervals should hold the root.
    """


class StochasticApproximation(RootChaser):
    """The Robbins–Monro root finder with an estimated slope: x_{n+1} = x_n − y_n / (n β̂_n).

    y is measured from the target, and β̂ is the clipped least-squares slope. The attributes are
    those of `IteratedLeastSquares`.
    """

    def next_root(self, line: Line, level: Compensated, response: Array) -> Compensated:
        return level + -response / (line.n * line.bounded_slope(self.slope_bounds))


class FixedDesign(LineFitter):
    """The baseline that measures fixed levels in turn, and estimates the root from a fitted line.

    It does not adapt, so its cost grows in proportion to n.

    Attributes:
        slope_bounds: Limits (low, high), of one sign, to which the fitted slope is clipped.
        levels: The levels to cycle through, of which at least two must differ.
        confidence: The probability with which the intervals should hold the root.
    """

    adaptive: ClassVar[bool] = False

    levels: Any = checks.field(checks.finite, ndim=1)

    def __check_init__(self) -> None:
        validation.distinct("levels", self.levels)

    def ask(self, key: PRNGKeyArray, state: LineState, n: Int[Array, ""]) -> Compensated:
        return Compensated.of(jnp.asarray(self.levels)[(n - 1) % len(self.levels)])
