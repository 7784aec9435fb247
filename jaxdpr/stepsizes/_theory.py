"""What is known exactly: the error of a deterministic sequence, and the oracle's bounds."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxdpr._numbers import Compensated, checks, in_own_precision
from jaxdpr._xla.tracing.fresh import fresh_jit
from jaxdpr.stepsizes._rules.bakf import OracleBAKF, next_variance
from jaxdpr.stepsizes._rules.schedules import GivenSequence
from jaxdpr.stepsizes._series import smooth
from jaxdpr.stepsizes._signals import Signal, check_covers, check_signal, value_at
from jaxdpr.stepsizes._tracking import NoisySignal


class ExactError(NamedTuple):
    """The result of `exact_error`: the moments of the error mₖ − θₖ after each step.

    Attributes:
        mean_squared_error: bias² + variance.
        bias: E mₖ − θₖ.
        variance: Var mₖ.
    """

    mean_squared_error: Float[Array, " steps"]
    bias: Float[Array, " steps"]
    variance: Float[Array, " steps"]


def exact_error(
    stepsizes: Float[ArrayLike, " steps"],
    signal: Signal,
    sigma: float = 1.0,
    initial: float | None = None,
) -> ExactError:
    """The exact error of smoothing a signal with given stepsizes, without any simulation.

        E(mₖ − θₖ)² = (E mₖ − θₖ)² + λₖσ²,   λₖ = aₖ² + (1 − aₖ)²λₖ₋₁

    The result is differentiable.

    Args:
        stepsizes: a₁, a₂, …, which must not depend on the data.
        signal: θ, as a number, an array or a function of k.
        sigma: The standard deviation of the noise.
        initial: m₀. Without it the estimate starts at the first observation, whatever a₁ is.
    """
    check_signal(checks.real(signal))
    problem = NoisySignal(signal, sigma, initial)
    sequence = GivenSequence(checks.real(stepsizes))
    check_covers("signal", problem.signal, len(sequence.stepsizes))
    return in_own_precision(_exact_error, sequence, problem)


@fresh_jit
def _exact_error(sequence: GivenSequence, problem: NoisySignal) -> ExactError:
    stepsizes, initial = jnp.asarray(sequence.stepsizes, float), problem.initial
    theta = value_at(problem.signal, jnp.arange(1, len(stepsizes) + 1))  # type: ignore[arg-type]
    if initial is None:
        stepsizes = stepsizes.at[0].set(1)
    start = Compensated.of(0 if initial is None else initial), Compensated.zeros()
    bias, factor = lax.scan(_advance_moments, start, (stepsizes, theta))[1]
    variance = factor * jnp.square(jnp.asarray(problem.sigma, float))
    return ExactError(jnp.square(bias) + variance, bias, variance)


def _advance_moments(moments: Any, now: Any) -> tuple[Any, Any]:
    (mean, variance), (stepsize, theta) = moments, now
    mean, variance = mean + stepsize * (theta - mean), next_variance(variance, stepsize)
    return (mean, variance), (mean - theta, variance.value)


def oracle_stepsizes(signal: Signal, sigma: float, steps: int) -> Float[Array, " steps"]:
    """The first `steps` stepsizes of `OracleBAKF` for this signal and noise, as an array."""
    checks.integer("steps", steps)
    checks.non_negative("sigma", sigma)
    return smooth(OracleBAKF(signal, sigma), np.zeros(steps)).stepsize


@dataclasses.dataclass(frozen=True)
class OracleBounds:
    """Bounds on `OracleBAKF` for a signal with |θₖ − θ*| ≤ h/(2(k + 1)^1.5) (Xue 2018).

    The constants are b = ⌈4h²/σ²⌉, l = max(b + 1, 4) and c = l + b. Each bound takes steps k and
    returns NumPy float64. At steps that the theorem does not cover, it returns the trivial bound.

    Attributes:
        h: The constant that bounds the distance from the signal to its limit θ*.
        sigma: The standard deviation of the noise.
    """

    h: float
    sigma: float

    def __post_init__(self) -> None:
        checks.non_negative("h", self.h)
        checks.positive("sigma", self.sigma)

    @property
    def b(self) -> int:
        # Rounding must not lift a whole number to the next: h = 2.1 and σ = 0.7 give 36.
        return math.ceil(4 * (float(self.h) / float(self.sigma)) ** 2 * (1 - 1e-15))

    @property
    def l(self) -> int:  # noqa: E743
        return max(self.b + 1, 4)

    @property
    def c(self) -> int:
        return self.l + self.b

    def least_stepsize(self, k: ArrayLike) -> np.ndarray:
        """aₖ ≥ 1/k."""
        return 1 / _steps(k)

    def greatest_stepsize(self, k: ArrayLike) -> np.ndarray:
        """aₖ ≤ c/k for k ≥ c + l."""
        k = _steps(k)
        return np.where(k >= self.c + self.l, self.c / k, 1)

    def bias(self, k: ArrayLike) -> np.ndarray:
        """|θₖ − E mₖ₋₁| ≤ 2h/√k for k ≥ 2."""
        k = _steps(k)
        return np.where(k >= 2, 2 * self.h / np.sqrt(k), np.inf)

    def variance_factor(self, k: ArrayLike) -> np.ndarray:
        """λₖ₋₁ ≤ l/(k − c) for k ≥ c + l."""
        return self.l / np.maximum(_steps(k) - self.c, self.l)


def _steps(k: ArrayLike) -> np.ndarray:
    checks.positive("k", k, ndim=None)
    return np.asarray(k, np.float64)
