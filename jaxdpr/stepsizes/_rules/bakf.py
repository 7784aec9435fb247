"""The bias-adjusted Kalman filter (BAKF): the stepsize of least one-step mean squared error.

Its three forms differ in what they know of the bias β and of the noise σ. Each tracks λ, the
variance of the estimate in units of σ².
"""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxdpr._numbers import Compensated, checks
from jaxdpr.stepsizes._arithmetic import MeanSquare, Values, ratio
from jaxdpr.stepsizes._rule import Known, Rule, Step
from jaxdpr.stepsizes._rules.schedules import SampleMean
from jaxdpr.stepsizes._signals import Signal, check_covers, check_signal, value_at


def next_variance(
    variance: Compensated, stepsize: Values, contraction: Values | float = 1.0
) -> Compensated:
    """λ ← a² + (1 − contraction·a)²λ, added as an increment because 1 − a would lose a small a."""
    shrink = contraction * stepsize
    return variance + (stepsize * stepsize - shrink * (2 - shrink) * variance.value)


def optimal_stepsize(variance: Values, bias: Values, sigma: Values, step: Step) -> Values:
    """a = r/(1 + r) with r = λ + β²/σ², and a₁ = 1."""
    r = variance + jnp.square(ratio(bias, sigma))
    return jnp.where(step.n == 1, 1, r / (1 + r))


class Bias(NamedTuple):
    """The smoothed error B, and the memory of the inner rule that smooths it."""

    value: Values
    inner: PyTree[Array]

    @classmethod
    def start(cls, inner: Rule, known: Known, zeros: Values) -> Self:
        return cls(zeros, inner.start(known, zeros))

    def update(self, inner: Rule, step: Step) -> tuple[Values, "Bias"]:
        """B += ν(e − B), with ν₁ = 1. Returns ν too."""
        nu, memory = inner.choose(self.inner, step)
        nu = jnp.where(step.n == 1, 1, nu)
        return nu, Bias(self.value + nu * (step.error - self.value), memory)


class PlugInMemory(NamedTuple):
    bias: Bias
    square: MeanSquare  # D
    variance: Compensated  # λ as it was before the latest step
    stepsize: Values


class BAKF(Rule):
    """The plug-in bias-adjusted Kalman filter (George and Powell 2006; Xue 2018).

    It estimates both the bias and the noise from the errors e = y − m, so it needs no tuning:

        B += ν(e − B),   D += ν(e² − D),   ρ = clip(B²/D, 0, 1)
        a = (λ + ρ)/(1 + λ),   σ̂² = (D − B²)/(1 + λ),   λ ← a² + (1 − a)²λ

    Here λσ² is the variance of the estimate m. Studies record σ̂ as "sigma_estimate".

    Attributes:
        inner: The rule for ν. The default, 1/n, suits a signal that settles; `McClain(0.1)` keeps
            tracking one that does not.
    """

    inner: Rule = checks.field(checks.instance, Rule, default=SampleMean())

    def start(self, known: Known, zeros: Values) -> PlugInMemory:
        bias = Bias.start(self.inner, known, zeros)
        square = MeanSquare.start(zeros, known.moderate)
        return PlugInMemory(bias, square, Compensated.exactly(zeros), zeros)

    def choose(self, memory: PlugInMemory, step: Step) -> tuple[Values, PlugInMemory]:
        nu, bias = memory.bias.update(self.inner, step)
        square = memory.square.update(step.error, nu)
        variance = next_variance(memory.variance, memory.stepsize)
        b_squared, d = square.beside(bias.value)
        stepsize = (variance.value * d + b_squared) / (variance.value * d + d)
        stepsize = jnp.where((step.n == 1) | (stepsize > 1), 1, stepsize)
        return stepsize, PlugInMemory(bias, square, variance, stepsize)

    def report(self, memory: PlugInMemory) -> dict[str, Array]:
        bias, square, variance, _ = memory
        b_squared, d = square.beside(bias.value)
        noise = jnp.maximum(1 - b_squared / d, 0) / (1 + variance.value)
        return {"sigma_estimate": square.root() * jnp.sqrt(noise)}


class KnownSigmaMemory(NamedTuple):
    bias: Bias
    variance: Compensated
    sigma: Values


class KnownSigmaBAKF(Rule):
    """`BAKF` that knows σ, and estimates only the bias B: a = r/(1 + r), with r = λ + B²/σ².

    Attributes:
        sigma: The standard deviation of the noise; the problem's by default.
        inner: The rule that smooths the errors into B.
    """

    sigma: float | None = checks.field(checks.non_negative, default=None)
    inner: Rule = checks.field(checks.instance, Rule, default=SampleMean())

    def start(self, known: Known, zeros: Values) -> KnownSigmaMemory:
        sigma = zeros + known.choose("sigma", self.sigma)
        return KnownSigmaMemory(
            Bias.start(self.inner, known, zeros), Compensated.exactly(zeros), sigma
        )

    def choose(self, memory: KnownSigmaMemory, step: Step) -> tuple[Values, KnownSigmaMemory]:
        _, bias = memory.bias.update(self.inner, step)
        stepsize = optimal_stepsize(memory.variance.value, bias.value, memory.sigma, step)
        variance = next_variance(memory.variance, stepsize)
        return stepsize, KnownSigmaMemory(bias, variance, memory.sigma)


class OracleMemory(NamedTuple):
    mean: Compensated  # ζ, the expectation of the estimate
    variance: Compensated
    sigma: Values


class OracleBAKF(Rule):
    """`BAKF` that knows the signal θ and σ: a = r/(1 + r), with r = λ + (θ − ζ)²/σ² (Xue 2018).

    Here ζ and λσ² are the mean and the variance of the estimate before the step. The stepsizes do
    not depend on the data, and the mean squared error after a step is exactly σ²a.

    Attributes:
        signal: A number, an array or a function of k.
        sigma: The standard deviation of the noise; the problem's by default.
    """

    signal: Signal = eqx.field(converter=checks.real)
    sigma: float | None = checks.field(checks.non_negative, default=None)

    def __check_init__(self) -> None:
        check_signal(self.signal)

    def start(self, known: Known, zeros: Values) -> OracleMemory:
        check_covers("signal", self.signal, known.steps)
        return OracleMemory(
            Compensated.exactly(zeros),
            Compensated.exactly(zeros),
            zeros + known.choose("sigma", self.sigma),
        )

    def choose(self, memory: OracleMemory, step: Step) -> tuple[Values, OracleMemory]:
        mean, variance, sigma = memory
        bias = value_at(self.signal, step.time, sigma.dtype) - mean
        stepsize = optimal_stepsize(variance.value, bias, sigma, step)
        mean, variance = mean + stepsize * bias, next_variance(variance, stepsize)
        return stepsize, OracleMemory(mean, variance, sigma)
