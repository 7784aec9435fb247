"""The problem of tracking a signal through noise."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method, Problem
from jaxdpr._xla.random_bits import standard_normal
from jaxdpr._xla.tracing.fresh import fresh_jit
from jaxdpr.stepsizes._arithmetic import Values
from jaxdpr.stepsizes._rule import Known
from jaxdpr.stepsizes._signals import RandomWalk, Signal, check_covers, check_signal, value_at


def errors(estimate: Values, truth: Values) -> dict[str, Array]:
    return {"error": estimate - truth, "squared_error": jnp.square(estimate - truth)}


class NoisySignal(Problem):
    """The problem of tracking a signal θₖ from observations θₖ + N(0, sigma²).

    It records `error` and `squared_error`.

    Attributes:
        signal: A number, an array θ₁, θ₂, …, a function of k, or a `RandomWalk`.
        sigma: The standard deviation of the noise.
        initial: The estimate m₀ that rules start from; the first observation by default.
    """

    signal: Signal | RandomWalk = eqx.field(converter=checks.real)
    sigma: float = checks.field(checks.non_negative, default=1.0)
    initial: float | None = checks.field(checks.finite, default=None)

    def __check_init__(self) -> None:
        if not isinstance(self.signal, RandomWalk):
            check_signal(self.signal)

    def known(self, steps: int) -> Known:
        check_covers("signal", self.signal, steps)
        return Known(steps, self.initial, self.sigma)

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        if isinstance(walk := self.signal, RandomWalk):
            value = abs(walk.start) + 3 * walk.sigma * math.sqrt(steps)
            return value, np.array([self.sigma / math.sqrt(steps), walk.sigma])
        if callable(self.signal):
            k: Any = np.geomspace(1, steps, 32).round()
            values = np.nan_to_num(fresh_jit(value_at)(self.signal, k.astype(np.int32)))
        else:
            values, k = np.ravel(np.asarray(self.signal))[:steps], steps
        # The rounding of a start that is far off fades as 1/k.
        return np.abs(values) + abs(self.initial or 0) / k, self.sigma / np.sqrt(k)

    def init(self, key: PRNGKeyArray) -> Values:
        """The world is the signal's latest value."""
        return jnp.asarray(self.signal.start if isinstance(self.signal, RandomWalk) else 0, float)

    def noise(self, key: PRNGKeyArray, steps: int) -> tuple[Values, Values | None]:
        walks = isinstance(self.signal, RandomWalk)
        moves = standard_normal(jax.random.fold_in(key, 1), (steps,)) if walks else None
        return standard_normal(key, (steps,)), moves

    def observe(
        self, world: Values, action: Values, noise: tuple[Values, Values], n: Int[Array, ""]
    ) -> tuple[Values, Values]:
        error, move = noise
        if isinstance(self.signal, RandomWalk):
            theta = world + self.signal.sigma * move
        else:
            theta = value_at(self.signal, n)
        return theta, theta + self.sigma * error

    def metrics(self, world: Values, estimate: Values) -> dict[str, Array]:
        return errors(estimate, world)
