"""Deterministic rules: the stepsize is a function of the count n alone."""

import abc
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdpr._numbers import checks
from jaxdpr.stepsizes._arithmetic import Values, cast
from jaxdpr.stepsizes._rule import Known, Rule, Step
from jaxdpr.stepsizes._signals import check_covers, element


class Schedule(Rule):
    """The base class of rules that ignore the data. Subclass it and write `at`."""

    @abc.abstractmethod
    def at(self, n: Values) -> Values:
        """The stepsize aₙ, for n = 1, 2, … given as floats."""

    def choose(self, memory: None, step: Step) -> tuple[Values, None]:
        return self.at(step.count), None

    def sequence(self, steps: int) -> Float[Array, " steps"]:
        """The first `steps` stepsizes, as an array."""
        checks.integer("steps", steps)
        return cast(self, float).at(jnp.arange(1, steps + 1, dtype=float))


class SampleMean(Schedule):
    """The stepsize aₙ = 1/n, which makes the estimate the mean of the observations."""

    def at(self, n: Values) -> Values:
        return 1 / n


class Constant(Schedule):
    """The constant stepsize aₙ = stepsize, which gives exponential smoothing."""

    stepsize: float = checks.field(checks.within, 0, 1, default=0.1)

    def at(self, n: Values) -> Values:
        return jnp.full_like(n, self.stepsize)


class Polynomial(Schedule):
    """The stepsize aₙ = n^−power, with ½ < power ≤ 1. A lower power falls more slowly."""

    power: float = checks.field(checks.within, 0.5, 1, "(]", default=0.7)

    def at(self, n: Values) -> Values:
        return n**-self.power


class Harmonic(Schedule):
    """The generalised harmonic stepsize aₙ = scale/(scale + n − 1).

    At `scale` 1 it is 1/n, and a larger `scale` makes it fall more slowly.
    """

    scale: float = checks.field(checks.positive, default=10.0)

    def at(self, n: Values) -> Values:
        return self.scale / (self.scale + (n - 1))


class McClain(Schedule):
    """McClain's stepsize, which falls like 1/n at first and then settles at `target`.

    aₙ = aₙ₋₁/(1 + aₙ₋₁ − target) from a₁ = 1,   so aₙ = target/(1 − (1 − target)ⁿ)
    """

    target: float = checks.field(checks.within, 0, 1, "[)", default=0.1)

    def at(self, n: Values) -> Values:
        target = jnp.maximum(self.target, 1e-18)  # at zero the limit is 1/n
        return jnp.where(n == 1, 1, target / -jnp.expm1(n * jnp.log1p(-target)))


class SearchThenConverge(Schedule):
    """The stepsize of Darken and Moody, which stays high for a while and then falls.

        aₙ = first·(search/n + scale)/(search/n + scale + n^power − 1)

    Attributes:
        first: The first stepsize.
        scale, power: Late stepsizes are about first·scale/n^power, with ½ < power ≤ 1.
        search: A larger value keeps the early stepsizes high for longer.
    """

    first: float = checks.field(checks.within, 0, 1, "(]", default=1.0)
    scale: float = checks.field(checks.positive, default=5.0)
    search: float = checks.field(checks.non_negative, default=100.0)
    power: float = checks.field(checks.within, 0.5, 1, "(]", default=1.0)

    def at(self, n: Values) -> Values:
        delay = self.search / n + self.scale
        return self.first * (delay / (delay + (n**self.power - 1)))


class GivenSequence(Schedule):
    """Stepsizes read from an array: aₙ = stepsizes[n − 1].

    An array that is too short is refused if the number of steps is known. Otherwise, as in optax,
    the last stepsize repeats.
    """

    stepsizes: Float[Array, " steps"] = checks.field(checks.non_negative, ndim=1)

    def __check_init__(self) -> None:
        if not checks.is_traced(self.stepsizes):
            checks.within("the largest of stepsizes", np.max(self.stepsizes), 0, 1)

    def start(self, known: Known, zeros: Values) -> Any:
        check_covers("stepsizes", self.stepsizes, known.steps)

    def at(self, n: Values) -> Values:
        return element(self.stepsizes, n.astype(jnp.int32))

    def choose(self, memory: None, step: Step) -> tuple[Values, None]:
        return self.at(step.n), None  # as a float32, the count would be inexact past 2²⁴
