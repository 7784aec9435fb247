"""What a measurement gives, when it is not the true mean plus normal noise."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxdpr._numbers import checks
from jaxdpr._numbers.described import Described
from jaxdpr._xla.random_bits import ordinary_key
from jaxdpr.curves._noise.model import Noise, Places

TWO_DECIMALS = 0.00501  # a share may have been rounded
LEAST_MEAN = 1e-7  # a curve at zero is very unlikely after an event, and not impossible


class Outcome(Described):
    """A family of distributions, in which the mean sets the noise: `Binomial` or `Poisson`."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, mean: Array) -> Array:
        """One measurement with this mean."""

    @abc.abstractmethod
    def log_likelihood(self, mean: Array, seen: Array) -> Array:
        """The log likelihood of `mean` for each measurement, if their average is `seen`.

        It is zero at `mean = seen`.
        """

    @abc.abstractmethod
    def noise(self, like: Places) -> Noise:
        """The noise at places shaped `like` these."""

    @abc.abstractmethod
    def is_mean(self, values: Any) -> Any:
        """Whether each value could be a true mean."""

    @abc.abstractmethod
    def is_measurement(self, values: np.ndarray) -> Bool[np.ndarray, "..."]:
        """Whether each value could be one measurement."""

    @abc.abstractmethod
    def describe(self, measurement: bool) -> str:
        """What a mean, or a measurement, must be."""

    def check(
        self, name: Callable[[tuple[int, ...]], str] | str, values: Any, measured: bool = False
    ) -> None:
        """Raise, naming the first entry that cannot be a mean or, if `measured`, a measurement."""
        if checks.is_traced(values):
            return
        values = np.asarray(values, float)
        possible = self.is_measurement(values) if measured else self.is_mean(values)
        for index in map(tuple, np.argwhere(~possible)[:1].tolist()):
            entry = f"{name}{list(index)}" if isinstance(name, str) else name(index)
            raise ValueError(
                f"{entry} is {values[index]:.10g}, and a {type(self).__name__} outcome needs "
                f"{self.describe(measured)}"
            )


class Binomial(Outcome):
    """The outcome whose measurement is the share of `trials` that succeed.

    The curve is the probability of a success. With one trial, a measurement is 0 or 1.
    """

    trials: int = checks.field(checks.integer, default=1, static=True)

    def draw(self, key: PRNGKeyArray, mean: Array) -> Array:
        if self.trials == 1:
            return (jax.random.uniform(key, dtype=mean.dtype) < mean).astype(mean.dtype)
        return jax.random.binomial(key, float(self.trials), mean, dtype=mean.dtype) / self.trials

    def log_likelihood(self, mean: Array, seen: Array) -> Array:
        return self.trials * (_log_ratio(mean, seen) + _log_ratio(1 - mean, 1 - seen))

    def noise(self, like: Places) -> Noise:
        shape = {"power": 1, "closing": 1, "low": 0, "high": 1, "grain": 1 / self.trials}
        return Noise.of(like, sigma=0.5 / self.trials**0.5, at=0.5, **shape)

    def is_mean(self, values: Any) -> Any:
        return (values >= 0) & (values <= 1)

    def is_measurement(self, values: np.ndarray) -> Bool[np.ndarray, "..."]:
        nearest = np.round(values * self.trials) / self.trials
        return self.is_mean(values) & (np.abs(values - nearest) <= TWO_DECIMALS)

    def describe(self, measurement: bool) -> str:
        trials = f"{self.trials} trial{'s' * (self.trials > 1)}"
        return f"a share of {trials}" if measurement else "a probability from 0 to 1"


class Poisson(Outcome):
    """The outcome whose measurement is a count of independent events. The curve is their mean."""

    def draw(self, key: PRNGKeyArray, mean: Array) -> Array:
        return jax.random.poisson(key, mean).astype(mean.dtype)

    def log_likelihood(self, mean: Array, seen: Array) -> Array:
        return _log_ratio(mean, seen)

    def noise(self, like: Places) -> Noise:
        return Noise.of(like, sigma=1, at=1, power=1, grain=1, low=0)

    def is_mean(self, values: Any) -> Any:
        return values >= 0

    def is_measurement(self, values: np.ndarray) -> Bool[np.ndarray, "..."]:
        return (values >= 0) & (values == np.round(values))

    def describe(self, measurement: bool) -> str:
        return f"{'a whole number' if measurement else 'a mean'} that is not negative"


def _log_ratio(mean: Array, seen: Array) -> Array:
    """seen · log(mean / seen) − (mean − seen), without the cancellation of large counts."""
    gap = jnp.maximum(mean, LEAST_MEAN) - seen
    ratio = jnp.maximum(mean, LEAST_MEAN) / seen
    log = jnp.where(ratio < 0.5, jnp.log(ratio), jnp.log1p(gap / seen))
    return jnp.where(seen > 0, seen * log, 0) - gap


def step_keys(key: PRNGKeyArray, steps: int) -> PyTree[Array]:
    """A block of noise for an `Outcome`: the data of one key a step."""
    return jax.random.key_data(jax.random.split(ordinary_key(key), steps))


def measure(outcome: Outcome, key_data: Array, mean: Array) -> Array:
    """One measurement, or NaN for an impossible mean, which only a traced truth can have."""
    possible, key = outcome.is_mean(mean), jax.random.wrap_key_data(key_data, impl="threefry2x32")
    with jax.numpy_dtype_promotion("standard"):  # which JAX's samplers need
        return jnp.where(possible, outcome.draw(key, jnp.where(possible, mean, 0)), jnp.nan)


class Recorded(Described):
    """Runs of a simulator at each place, of which a measurement picks one at random."""

    runs: Float[ArrayLike, "*region level run"] = eqx.field(converter=checks.real)

    def picks(self, key: PRNGKeyArray, steps: int) -> Int[Array, " step"]:
        return jax.random.randint(key, (steps,), 0, np.shape(self.runs)[-1], jnp.int32)

    def measure(self, place: Array, pick: Array) -> Array:
        runs = jnp.asarray(self.runs, float).reshape(-1, np.shape(self.runs)[-1])
        return runs.at[place, pick].get(mode="fill", wrap_negative_indices=False)
