"""OSAVI (Ryzhov, Frazier and Powell 2015): the optimal stepsize for approximate value iteration."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxdpr._numbers import Compensated, checks
from jaxdpr.stepsizes._arithmetic import MeanSquare, Values, ratio
from jaxdpr.stepsizes._rule import Known, Rule, Step
from jaxdpr.stepsizes._rules.bakf import next_variance


class OSAVIMemory(NamedTuple):
    reward_mean: Values
    reward_variance: MeanSquare
    shortfall: Compensated  # 1 − gδ: the share of the true value that the estimate still lacks
    variance: Compensated
    discount: Values


class OSAVI(Rule):
    """The optimal stepsize for approximate value iteration (Ryzhov, Frazier and Powell 2015).

    It is for observations y = reward + γ·estimate. With g = 1 − γ,

        S = (1 − gδ)²c²,   a = (gλσ² + S)/(g²λσ² + S + σ²)
        λ ← a² + (1 − ga)²λ,   δ ← a + (1 − ga)δ

    where the estimate has mean δc and variance λσ². The reward is read off as y − γ·estimate, so
    each entry of a table is its own one-state problem, whose noise includes that of the next state.

    Attributes:
        discount: The discount factor γ; the problem's by default.
        reward_mean: The mean c of the reward, estimated if None.
        reward_sigma: The standard deviation σ of the reward, estimated if None.
        smoothing: The stepsize of those two estimates.
    """

    discount: float | None = checks.field(checks.within, 0, 1, "[)", default=None)
    reward_mean: float | None = checks.field(checks.finite, default=None)
    reward_sigma: float | None = checks.field(checks.non_negative, default=None)
    smoothing: float = checks.field(checks.within, 0, 1, "(]", default=0.2)

    def start(self, known: Known, zeros: Values) -> OSAVIMemory:
        discount = zeros + known.choose("discount", self.discount)
        return OSAVIMemory(
            zeros,
            MeanSquare.start(zeros, known.moderate),
            Compensated.exactly(zeros + 1),
            Compensated.exactly(zeros),
            discount,
        )

    def choose(self, memory: OSAVIMemory, step: Step) -> tuple[Values, OSAVIMemory]:
        if step.estimate is None:
            raise ValueError("OSAVI needs the current estimate: pass params to update()")
        mean, spread, shortfall, variance, discount = memory
        g, first = 1 - discount, step.n == 1
        reward = step.error + g * step.estimate
        surprise = jnp.where(first, 0, reward - mean)
        mean = jnp.where(first, reward, mean + self.smoothing * surprise)
        spread = spread.update(surprise, jnp.asarray(self.smoothing, g.dtype))

        c = mean if self.reward_mean is None else self.reward_mean
        sigma = spread.root() if self.reward_sigma is None else jnp.full_like(g, self.reward_sigma)
        r = g * variance.value
        s = jnp.square(ratio(shortfall.value * c, sigma))  # S/σ²
        stepsize = jnp.minimum((r + s) / (g * r + s + 1), 1)
        stepsize = jnp.where(first | ((sigma == 0) & (discount > 0)), 1, stepsize)

        shortfall = shortfall + g * stepsize * (0 - shortfall)
        variance = next_variance(variance, stepsize, g)
        return stepsize, OSAVIMemory(mean, spread, shortfall, variance, discount)
