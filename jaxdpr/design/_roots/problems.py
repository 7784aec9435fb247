"""Responses y = M(x) + σε, whose root θ is the level with M(θ) equal to a target."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import Compensated, checks
from jaxdpr._protocol import Method
from jaxdpr._xla.algebra import times
from jaxdpr._xla.reductions import sum_all
from jaxdpr.design import _validation as validation
from jaxdpr.design._intervals.confidence_sets import RootEstimate
from jaxdpr.design._noise import NoisyProblem

BISECTIONS = 128


class Goal(NamedTuple):
    """What a root finder is told about its problem.

    Attributes:
        target: The mean response to reach.
        sigma: The standard deviation of the noise; infinite if it is unknown.
        correlated: Whether successive errors may be correlated.
    """

    target: Any = 0.0
    sigma: Any = np.inf
    correlated: bool = False


class World(NamedTuple):
    root: Compensated
    cost: Compensated
    memory: Any
    mixing: Float[Array, "d d"] | None = None


class RootProblem(NoisyProblem):
    """Find θ at a low cost Σ‖x_i − θ‖². Subclasses give the root and the response."""

    target: Any = eqx.field(default=0.0, converter=checks.real, kw_only=True)

    def __check_init__(self) -> None:
        checks.finite("target", self.target, ndim=None)
        validation.one_or_each("target", self.target, self.shape)

    @abc.abstractmethod
    def find_root(self) -> Compensated:
        """The root θ, at which the mean response equals the target."""

    @abc.abstractmethod
    def respond(self, world: World, level: Compensated, error: Array) -> Float[Array, "..."]:
        """M(level) + σ · error."""

    def known(self, steps: int) -> Goal:
        return Goal(self.target + np.zeros(self.shape), self.sigma, self.errors.correlated)

    def _magnitudes(self, slope: Any, levels: Any, method: Method, steps: int) -> tuple[Any, Any]:
        """Those of a response about this steep, at these levels and at the method's first."""
        farthest = max(
            np.abs(x).max() for x in jax.tree.leaves((levels, getattr(method, "start", 0)))
        )
        return np.abs(self.target) + np.abs(slope).max() * farthest, self.sigma / np.sqrt(steps)

    def init(self, key: PRNGKeyArray) -> World:
        return World(self.find_root(), Compensated.zeros(), self.errors.init(key, self.shape))

    def observe(
        self, world: World, action: Any, noise: Array, n: Int[Array, ""]
    ) -> tuple[World, Float[Array, "..."]]:
        level = Compensated.of(action)
        memory, error = self.errors.step(world.memory, noise)
        cost = world.cost + sum_all((level - world.root) ** 2)
        return world._replace(cost=cost, memory=memory), self.respond(world, level, error)

    def metrics(self, world: World, estimate: Any) -> dict[str, Array]:
        """Score the estimate, and also its confidence sets if it is a `RootEstimate`."""
        has_regions = isinstance(estimate, RootEstimate)
        error = Compensated.of(estimate.root if has_regions else estimate) - world.root
        scores = {"cost": world.cost.value, "error": error, "squared_error": sum_all(error**2)}
        if not has_regions:
            return scores
        return scores | {
            "covered": estimate.region.covers(world.root),
            "width": estimate.region.width,
            "self_normalized_covered": estimate.self_normalized.covers(world.root),
            "self_normalized_width": estimate.self_normalized.width,
        }


class LinearResponse(RootProblem):
    """The problem of finding the root θ of a line, from responses target + slope · (x − θ) + σε.

    It records the "cost" Σ(x_i − θ)², the "error" and "squared_error" of the estimate, and the
    default interval's "covered" and "width". With the prefix "self_normalized_", the last two
    describe the self-normalised interval.

    Attributes:
        slope: The slope of the line, which must not be zero.
        root: θ.
        sigma: The scale σ of the noise.
        target: The mean response to reach.
        errors: How ε depends on its past; `Independent` by default.
    """

    slope: Any = eqx.field(converter=checks.real)
    root: Any = checks.field(checks.finite)
    sigma: Any = eqx.field(default=1.0, converter=checks.real)

    def __check_init__(self) -> None:
        validation.slope(self.slope, (), beside="root")

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        return self._magnitudes(self.slope, self.root, method, steps)

    def find_root(self) -> Compensated:
        return Compensated.of(self.root)

    def respond(self, world: World, level: Compensated, error: Array) -> Float[Array, ""]:
        return self.target + (self.slope * (level - world.root) + self.sigma * error)


class MultivariateResponse(RootProblem):
    """`LinearResponse` for vectors, whose mean response is target + slope @ (x − root).

    `slope` is an invertible matrix. `sigma` and `target` are each one number, or one for each
    coordinate. The coordinates of ε have the matrix `correlation`, and are independent by default.
    """

    dims: ClassVar = {"error": ("coordinate",)}

    slope: Any = eqx.field(converter=checks.real)
    root: Any = checks.field(checks.finite, ndim=1)
    sigma: Any = eqx.field(default=1.0, converter=checks.real)
    correlation: Any = eqx.field(default=None, converter=checks.real)

    def __check_init__(self) -> None:
        validation.slope(self.slope, self.shape, beside="root")
        validation.one_or_each("sigma", self.sigma, self.shape)
        if self.correlation is not None and not checks.is_traced(self.correlation):
            _check_correlation(self.correlation, *self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.root)

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        return self._magnitudes(self.slope, self.root, method, steps)

    def find_root(self) -> Compensated:
        return Compensated.of(self.root)

    def init(self, key: PRNGKeyArray) -> World:
        mixing = None if self.correlation is None else jnp.linalg.cholesky(self.correlation)
        return super().init(key)._replace(mixing=mixing)

    def respond(self, world: World, level: Compensated, error: Array) -> Float[Array, " d"]:
        error = error if world.mixing is None else times(world.mixing, error)
        return self.target + (times(self.slope, level - world.root) + self.sigma * error)


def _check_correlation(matrix: Any, size: int) -> None:
    checks.finite("correlation", matrix, ndim=2)
    if matrix.shape != (size, size):
        raise ValueError(f"correlation must be a {size}×{size} matrix, got shape {matrix.shape}")
    if not (np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)):
        raise ValueError("correlation must be symmetric, with ones on its diagonal")
    if np.linalg.eigvalsh(matrix)[0] <= 0:
        raise ValueError("correlation must be positive definite")


class BracketedProblem(RootProblem):
    """A response of any form, whose root is found by bisection of a `bracket` that holds it."""

    bracket: eqx.AbstractVar[Any]

    @abc.abstractmethod
    def mean(self, x: Float[Array, ""]) -> Float[Array, ""]:
        """M(x)."""

    def check_bracket(self, name: str) -> None:
        validation.pair("bracket", self.bracket)
        checks.scalar_function(name, self.mean)
        ends = [self.mean(jnp.asarray(end, float)) for end in self.bracket]
        if not checks.is_traced((ends, self.target)):
            first, last = (float(end) for end in ends)
            if not (first <= self.target <= last or last <= self.target <= first) or first == last:
                raise ValueError(
                    f"bracket must hold the root, but {name} goes from {first:g} to {last:g} "
                    f"across it, and does not cross the target {self.target:g}"
                )

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        rise = np.ptp([float(self.mean(jnp.asarray(end, float))) for end in self.bracket])
        slope = np.nan_to_num(rise / np.ptp(self.bracket), posinf=0)
        return self._magnitudes(slope, self.bracket, method, steps)

    def excess(self, level: Compensated) -> Float[Array, ""]:
        """M(level) − target. The tangent of M accounts for the part of `level` lost to rounding."""
        mean, rest = jax.jvp(
            lambda x: jnp.asarray(self.mean(x), float), (level.value,), (level - level.value,)
        )
        return (mean - self.target) + lax.stop_gradient(jnp.where(jnp.isfinite(rest), rest, 0))

    def find_root(self) -> Compensated:
        first, last = (Compensated.of(end) for end in self.bracket)
        direction = jnp.sign(self.excess(last) - self.excess(first))

        def halve(ends: tuple[Compensated, Compensated], _: None) -> tuple[Any, None]:
            first, last = ends
            middle = first + (last - first) / 2
            short = direction * self.excess(middle) < 0
            return (first.replace_where(short, middle), middle.replace_where(short, last)), None

        return lax.scan(halve, (first, last), length=BISECTIONS)[0][1]

    def respond(self, world: World, level: Compensated, error: Array) -> Float[Array, ""]:
        return self.target + (self.excess(level) + self.sigma * error)


class NonlinearResponse(BracketedProblem):
    """The problem of finding where any function M meets the target, from responses M(x) + σε.

    It has the `sigma`, `target` and `errors` of `LinearResponse`, and records the same metrics.

    Attributes:
        response: M, a function of one level that is written with jax.numpy.
        bracket: Two levels between which M crosses the target once.
    """

    response: Callable[[Array], Array]
    bracket: Any = eqx.field(converter=checks.real)
    sigma: Any = eqx.field(default=1.0, converter=checks.real)

    def __check_init__(self) -> None:
        checks.instance("response", self.response, Callable)  # type: ignore[arg-type]
        self.check_bracket("the response")

    def mean(self, x: Float[Array, ""]) -> Float[Array, ""]:
        return self.response(x)
