"""The extension point: what the engine asks of a problem and of a method.

Both are immutable pytrees whose hyperparameters are leaves. Their transitions are pure, and are
written for one path; the engine owns the clock, the keys and the batching. Step n = 1, 2, … is

    action   = method.ask(key, state, n)
    world, y = problem.observe(world, action, noise, n)
    state    = method.tell(key, state, action, y, n)
"""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from jaxdpr._xla.random_bits import standard_normal


class Problem(eqx.Module):
    """Holds the truth, makes noisy observations and scores estimates."""

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Names for the axes of metrics and diagnostics that are not scalars."""

    def known(self, steps: int) -> PyTree:
        """What an experimenter knows before making `steps` measurements.

        The engine calls this with concrete values before it compiles anything, so it is also
        the place to refuse a study that is too long.
        """
        return None

    def init(self, key: PRNGKeyArray) -> PyTree:
        """The world of one path: whatever is drawn per path, or changes as it runs."""
        return None

    def noise(self, key: PRNGKeyArray, steps: int) -> PyTree[Array]:
        """The randomness of a block of steps, along the first axis. Standard normal by default."""
        return standard_normal(key, (steps,))

    @abc.abstractmethod
    def observe(
        self, world: Any, action: Any, noise: Any, n: Int[Array, ""]
    ) -> tuple[PyTree, PyTree]:
        """Make measurement n with one step's noise; return the new world and the observation."""

    @abc.abstractmethod
    def metrics(self, world: Any, estimate: Any) -> dict[str, Array]:
        """Score an estimate. Each entry becomes a variable of the result."""


class Method(eqx.Module):
    """Asks for measurements, is told their results, and estimates. Never sees the truth."""

    def check(self, known: Any) -> None:
        """Raise if the method cannot work on this problem. Runs before any compilation."""

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, known: Any) -> PyTree:
        """The state before any measurement."""

    def ask(self, key: PRNGKeyArray, state: Any, n: Int[Array, ""]) -> PyTree:
        """What measurement n should be. A method that only listens asks for None."""
        return None

    @abc.abstractmethod
    def tell(self, key: PRNGKeyArray, state: Any, action: Any, y: Any, n: Int[Array, ""]) -> PyTree:
        """The state after learning that measurement n, of `action`, gave `y`."""

    @abc.abstractmethod
    def estimate(self, state: Any) -> PyTree:
        """What the method believes now, in the form that the problem scores."""

    def diagnostics(self, state: Any) -> dict[str, Array]:
        """Facts about the state to record beside the problem's metrics."""
        return {}


class Snapshot(NamedTuple):
    """One path after n measurements: the argument of a user's metric."""

    problem: Any
    method: Any
    world: Any
    state: Any
    estimate: Any
    n: Int[Array, ""]
