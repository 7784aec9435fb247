"""The errors ε of a response: each has mean zero and variance one at every step."""

import abc
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._numbers.described import Described
from jaxdpr._protocol import Problem
from jaxdpr._xla.random_bits import standard_normal


class Errors(Described):
    """The base class of error processes, which turn independent standard normals z into errors ε.

    Subclass it and write `step`. The process may keep a memory of its past, which `init` starts as
    a standard normal draw. Override `correlated` if intervals should allow for autocorrelation.
    """

    @property
    def correlated(self) -> bool:
        return False

    def init(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Any:
        return standard_normal(key, shape)

    @abc.abstractmethod
    def step(self, memory: Any, z: Float[Array, "..."]) -> tuple[Any, Float[Array, "..."]]:
        """The new memory, and this step's error."""


class Independent(Errors):
    """Independent standard normal errors, which are the default."""

    def init(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> None:
        return None

    def step(self, memory: None, z: Float[Array, "..."]) -> tuple[None, Float[Array, "..."]]:
        return None, z


class MartingaleDifference(Errors):
    """Errors that are uncorrelated but not independent: ε_n = z_n √(1 − a + a ε²_{n−1}).

    This is ARCH(1), with standard normal z and a = `feedback` in [0, 1). Large errors cluster, and
    the fourth moment is finite for a < 0.577.
    """

    feedback: Any = checks.field(checks.within, 0, 1, "[)", default=0.5)

    def step(self, memory: Array, z: Float[Array, "..."]) -> tuple[Array, Float[Array, "..."]]:
        error = z * jnp.sqrt(1 - self.feedback + self.feedback * memory**2)
        return error, error


class AR1(Errors):
    """Autoregressive errors ε_n = ρ ε_{n−1} + √(1 − ρ²) z_n, with standard normal z.

    ρ is the `correlation` of successive errors, in (−1, 1). They are stationary from the start.
    """

    correlation: Any = checks.field(checks.within, -1, 1, "()")

    @property
    def correlated(self) -> bool:
        return True

    def step(self, memory: Array, z: Float[Array, "..."]) -> tuple[Array, Float[Array, "..."]]:
        error = self.correlation * memory + jnp.sqrt(1 - self.correlation**2) * z
        return error, error


class NoisyProblem(Problem):
    """A problem whose observations are a mean plus σε."""

    errors: Errors = eqx.field(default=Independent(), kw_only=True)

    if TYPE_CHECKING:  # each subclass puts this field after its own

        @property
        def sigma(self) -> Any: ...

    def __check_init__(self) -> None:
        checks.non_negative("sigma", self.sigma, ndim=0 if self.shape == () else None)
        checks.instance("errors", self.errors, Errors)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one observation."""
        return ()

    def noise(self, key: PRNGKeyArray, steps: int) -> Float[Array, "step ..."]:
        return standard_normal(key, (steps, *self.shape))
