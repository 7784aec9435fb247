"""The base classes `Problem` and `Method`, which say what the engine asks of each.

Both are immutable pytrees whose hyperparameters are leaves. Their transitions are pure, and are
written for one path; the engine owns the clock, the keys and the batching. Step n = 1, 2, … is

    action   = method.ask(key, state, n)
    world, y = problem.observe(world, action, noise, n)
    state    = method.tell(key, state, action, y, n)
"""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from jaxdpr._numbers.described import Described
from jaxdpr._xla.random_bits import standard_normal


class Problem(Described):
    """The base class of problems, which hold the truth, make observations and score estimates.

    Subclass it and write `observe` and `metrics`. Its fields are hyperparameters. Write each
    function for one path and keep it pure; `check_contract` tests that.
    """

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Names for the axes of metrics and diagnostics that are not scalars."""

    def known(self, steps: int) -> PyTree:
        """What an experimenter knows before making `steps` measurements.

        The engine calls this with concrete values before it compiles anything, so it is also
        the place to refuse a study that is too long.
        """
        return None

    def magnitudes(self, method: "Method", steps: int) -> tuple[Any, Any] | None:
        """The size of the measurements, and the least error that matters in an estimate of them.

        A study that float32 cannot resolve runs in float64. By default these two are worked out
        from the arithmetic of `noise` and `observe`.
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


class Method(Described):
    """The base class of methods, which choose measurements and estimate from their results.

    Subclass it and write `init`, `tell` and `estimate`, and `ask` if it chooses what to measure.
    Its fields are hyperparameters. A method never sees the truth, only what `Problem.known` gives.
    """

    def check(self, known: Any) -> None:
        """Raise if the method cannot work on this problem. Runs before any compilation."""

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, known: Any) -> PyTree:
        """The state before any measurement."""

    def ask(self, key: PRNGKeyArray, state: Any, n: Int[Array, ""]) -> PyTree:
        """The action for measurement n. It is None for a method that chooses nothing."""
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

    def _resolves(self, error: Any, spacing: float) -> bool:
        """Whether floats of this relative spacing let it tell errors of these sizes."""
        return True

    def _for_sharing(self, known: Any, is_watched: bool) -> "Method":
        """A method with the same results, whose structure similar ones share, and so their program.

        It must not need `known.steps` again. If it `is_watched`, metrics may read its state.
        """
        return self


class Snapshot(NamedTuple):
    """One path after n measurements: the argument of a user's metric.

    Attributes:
        problem: The problem, with the values of the grid cell.
        method: The method, likewise.
        world: The problem's world on this path, such as a truth that was drawn for it.
        state: The method's state.
        estimate: The method's estimate from that state.
        n: The number of measurements so far.
    """

    problem: Any
    method: Any
    world: Any
    state: Any
    estimate: Any
    n: Int[Array, ""]
