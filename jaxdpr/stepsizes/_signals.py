"""Signals θ₁, θ₂, …: a number, an array, a function of k, or one of the shapes here."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdpr._numbers import checks
from jaxdpr._numbers.described import Described
from jaxdpr.stepsizes._arithmetic import Values

Signal = ArrayLike | Callable[[Values], ArrayLike]


class ConstantSignal(Described):
    """The signal θₖ = level, which is the same at every step k."""

    level: float = checks.field(checks.finite, default=10.0)

    def __call__(self, k: Values) -> Values:
        return self.level + jnp.zeros_like(k)


class Decaying(Described):
    """The signal θₖ = limit + height/(k + 1)^power, which decays towards `limit`.

    At power 1.5 it meets the condition of `OracleBounds`, with h = 2·height.
    """

    limit: float = checks.field(checks.finite, default=1.0)
    height: float = checks.field(checks.finite, default=10.0)
    power: float = checks.field(checks.positive, default=1.5)

    def __call__(self, k: Values) -> Values:
        return self.limit + self.height * jnp.power(k + 1, -self.power)


class Concave(Described):
    """The signal θₖ = height·(1 − exp(−k/duration)), which rises fast and then levels off."""

    height: float = checks.field(checks.finite, default=10.0)
    duration: float = checks.field(checks.positive, default=50.0)

    def __call__(self, k: Values) -> Values:
        return -self.height * jnp.expm1(-k / self.duration)


class DelayedRise(Described):
    """The signal θₖ = height/(1 + exp(−(k − delay)/duration)), which rises around step `delay`."""

    height: float = checks.field(checks.finite, default=10.0)
    delay: float = checks.field(checks.finite, default=100.0)
    duration: float = checks.field(checks.positive, default=10.0)

    def __call__(self, k: Values) -> Values:
        return self.height * jax.nn.sigmoid((k - self.delay) / self.duration)


class Jump(Described):
    """The signal that is 0 before step `at`, and `height` from then on."""

    height: float = checks.field(checks.finite, default=10.0)
    at: float = checks.field(checks.finite, default=100.0)

    def __call__(self, k: Values) -> Values:
        return jnp.where(k >= self.at, self.height, 0)


class RandomWalk(Described):
    """The signal θₖ = θₖ₋₁ + N(0, sigma²) from θ₀ = start, drawn afresh for each path."""

    sigma: float = checks.field(checks.non_negative, default=0.1)
    start: float = checks.field(checks.finite, default=0.0)


def check_signal(signal: Any) -> None:
    """Refuse anything but a deterministic signal."""
    if isinstance(signal, RandomWalk):
        raise TypeError("a RandomWalk differs from path to path; its optimal rule is Kalman")
    if callable(signal):
        checks.scalar_function("signal(k)", signal, advice=" Or pass its values as an array.")
    else:
        checks.finite("signal", signal, ndim=None)
        if np.ndim(signal) > 1:
            raise ValueError(f"signal must be one-dimensional, got shape {np.shape(signal)}")


def check_covers(name: str, values: Any, steps: int | None) -> None:
    if steps is not None and not callable(values) and np.ndim(values) and len(values) < steps:
        raise ValueError(f"{name} has {len(values):,} values, too few for {steps:,} steps")


def element(values: Float[ArrayLike, " steps"], k: Int[Array, "..."]) -> Values:
    """The kth value, counting from one."""
    return jnp.take(jnp.atleast_1d(values), k - 1, mode="clip")


def value_at(signal: Signal, k: Int[Array, "..."], dtype: Any = float) -> Values:
    """θₖ. A function is given k as a float, so that its powers cannot overflow."""
    if callable(signal):
        return jnp.vectorize(lambda k: jnp.asarray(signal(k), dtype))(k.astype(dtype))
    return element(signal, k).astype(dtype)
