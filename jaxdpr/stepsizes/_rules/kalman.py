"""The Kalman gain for a random walk that is observed in noise."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxdpr._numbers import Compensated, checks
from jaxdpr.stepsizes._arithmetic import Values, ratio
from jaxdpr.stepsizes._rule import Known, Rule, Step
from jaxdpr.stepsizes._rules.bakf import Bias
from jaxdpr.stepsizes._rules.schedules import SampleMean


class KalmanMemory(NamedTuple):
    gain: Compensated  # also the variance of the estimate, in units of σ²
    bias: Bias | None
    time: Int[Array, "..."]
    sigma: Values


class Kalman(Rule):
    """The Kalman gain for a random walk whose steps have variance q, observed with noise σ.

        a = p/(p + σ²),   then p ← (1 − a)p + q

    The start is diffuse, so a₁ = 1. A missing observation adds another q to p.

    Attributes:
        sigma: The standard deviation of the noise; the problem's by default.
        process_sigma: √q, the standard deviation of the walk's steps. If None, q is estimated as
            B², the square of the smoothed error.
        inner: The rule that smooths the errors into B.
    """

    sigma: float | None = checks.field(checks.non_negative, default=None)
    process_sigma: float | None = checks.field(checks.non_negative, default=None)
    inner: Rule = checks.field(checks.instance, Rule, default=SampleMean())

    def start(self, known: Known, zeros: Values) -> KalmanMemory:
        bias = Bias.start(self.inner, known, zeros) if self.process_sigma is None else None
        sigma = zeros + known.choose("sigma", self.sigma)
        return KalmanMemory(Compensated.exactly(zeros), bias, zeros.astype(jnp.int32), sigma)

    def choose(self, memory: KalmanMemory, step: Step) -> tuple[Values, KalmanMemory]:
        gain, bias, time, sigma = memory
        if bias is None:
            drift = jnp.asarray(self.process_sigma, sigma.dtype)
        else:
            drift, (_, bias) = bias.value, bias.update(self.inner, step)
        elapsed = step.time - time
        q = elapsed.astype(sigma.dtype) * jnp.square(ratio(drift, sigma))
        p = gain.value + q
        # The change p/(1 + p) − a, arranged so that nothing cancels when the gain is small.
        gain += jnp.where(step.n == 1, 1, (q - gain.value * p) / (1 + p))
        return jnp.minimum(gain.value, 1), KalmanMemory(gain, bias, time + elapsed, sigma)
