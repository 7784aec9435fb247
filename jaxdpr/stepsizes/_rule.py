"""The base class of stepsize rules, and the smoothing m += a·(y − m) that they all drive."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, PyTree

from jaxdpr._numbers import Compensated, checks
from jaxdpr._protocol import Method
from jaxdpr.stepsizes._arithmetic import Values, cast

Entry = int | Int[Array, ""] | tuple[int | Int[Array, ""], ...]


class Known(NamedTuple):
    """What a stepsize rule is told before the first observation. None stands for unknown.

    Attributes:
        steps: The number of observations to come.
        initial: The first estimate m₀, or a table of them. If None, m₀ is the first observation.
        sigma: The standard deviation of the noise.
        discount: The discount factor γ of value iteration.
        moderate: Whether the data can be squared without overflow or underflow.
    """

    steps: int | None = None
    initial: Any = None  # m₀, or a whole table of them; if None, m₀ is the first observation
    sigma: Any = None
    discount: Any = None
    moderate: bool = False  # whether the data can be squared as they are

    def choose(self, name: str, own: Any) -> Any:
        """A rule's own setting if it has one, and otherwise the problem's."""
        value = getattr(self, name) if own is None else own
        if value is None:
            raise ValueError(f"this rule needs {name}, and no problem supplies it: pass {name}=")
        return value


class Step(NamedTuple):
    """What a rule is told about one observation y, in order to choose its stepsize.

    Attributes:
        error: e = y − estimate.
        estimate: The estimate before this step. None if optax is not given the parameters.
        n: The number of observations so far, including this one. `count` is n as a float.
        time: Like n, but counting missing observations too.
    """

    error: Values  # y − estimate
    estimate: Values | None  # before this step; None if optax is not given the parameters
    n: Int[Array, "..."]  # observations so far, with this one
    time: Int[Array, "..."]  # the same, but counting missing observations too

    @property
    def count(self) -> Values:  # type: ignore[override]
        return self.n.astype(self.error.dtype)


class Visit(NamedTuple):
    """An observation `value` of one entry of a `Table`, whose index is `entry`."""

    entry: Entry
    value: Values


class Smoother(eqx.Module):
    """An estimate, its latest stepsize, and the rule's memory."""

    level: Compensated
    stepsize: Values
    memory: PyTree[Array]
    has_initial: bool = eqx.field(static=True)

    @property
    def estimate(self) -> Values:
        return self.level.value


class Table(eqx.Module):
    """A lookup table whose entries are smoothed separately, each with its own stepsize.

    Make one with `rule.table(initial)`, update it with `rule.visit`, and read its `estimate`.

    Attributes:
        entries: The estimate and the rule's memory for each entry.
        visits: The number of observations of each entry.
        stepsize: The stepsize of the latest visit.
    """

    entries: Smoother
    visits: Int[Array, "..."]
    stepsize: Values  # of the latest visit

    @property
    def estimate(self) -> Values:
        return self.entries.estimate


class Rule(Method):
    """The base class of stepsize rules, which choose a in the update m += a·(y − m).

    Write `choose`, and `start` if the rule has a memory, both elementwise. The rule then works as a
    method in a study, and with `smooth`, lookup tables and optax.
    """

    def start(self, known: Known, zeros: Values) -> PyTree[Array]:
        """The memory before any observation: arrays with the shape of `zeros`."""
        return None

    @abc.abstractmethod
    def choose(self, memory: Any, step: Step) -> tuple[Values, PyTree[Array]]:
        """The stepsize for this observation, in [0, 1], and the new memory."""

    def report(self, memory: Any) -> dict[str, Array]:
        """What a study should record beside the stepsize."""
        return {}

    def smoother(self, known: Known, zeros: Values) -> Smoother:
        level = zeros if known.initial is None else zeros + known.initial
        return Smoother(
            Compensated.exactly(level), zeros, self.start(known, zeros), known.initial is not None
        )

    def advance(self, smoother: Smoother, y: Values, n: Array, time: Array) -> Smoother:
        """The smoother after observation number n, whose value is y."""
        level = smoother.level
        if not smoother.has_initial:
            level = Compensated(jnp.where(n == 1, y, level.base), level.owed)
        error = y - level
        stepsize, memory = self.choose(smoother.memory, Step(error, level.value, n, time))
        stepsize = jnp.broadcast_to(stepsize, error.shape)
        return Smoother(level + stepsize * error, stepsize, memory, smoother.has_initial)

    def table(self, initial: ArrayLike) -> Table:
        """A lookup table that starts at the given values. Update it with `visit`."""
        checks.finite("initial", initial, ndim=None)
        return self._table(Known(initial=jnp.asarray(initial, float)))

    def _table(self, known: Known) -> Table:
        zeros = jnp.zeros_like(known.initial)
        return Table(self.smoother(known, zeros), zeros.astype(jnp.int32), jnp.zeros(()))

    def visit(self, table: Table, entry: Entry, y: ArrayLike) -> Table:
        """Smooth `y` into one entry, by that entry's own stepsize. No other entry changes."""
        entry = _checked_entry(entry, table.visits.shape)
        checks.finite("y", y)
        own, visits = jax.tree.map(lambda x: x[entry], (table.entries, table.visits))
        own = cast(self, float).advance(own, jnp.asarray(y, float), visits + 1, visits + 1)
        entries, visits = jax.tree.map(
            lambda x, new: x.at[entry].set(new), (table.entries, table.visits), (own, visits + 1)
        )
        return Table(entries, visits, own.stepsize)

    def init(self, key: PRNGKeyArray, known: Known) -> Smoother | Table:
        return self._table(known) if np.ndim(known.initial) else self.smoother(known, jnp.zeros(()))

    def ask(self, key: PRNGKeyArray, state: Smoother | Table, n: Int[Array, ""]) -> Values:
        """Return the estimate, from which value iteration builds its next observation."""
        return state.estimate

    def tell(
        self, key: PRNGKeyArray, state: Smoother | Table, action: Any, y: Any, n: Int[Array, ""]
    ) -> Smoother | Table:
        return self.visit(state, *y) if isinstance(state, Table) else self.advance(state, y, n, n)

    def estimate(self, state: Smoother | Table) -> Values:
        return state.estimate

    def diagnostics(self, state: Smoother | Table) -> dict[str, Array]:
        own = {} if isinstance(state, Table) else self.report(state.memory)
        return {"stepsize": state.stepsize, **own}

    def check(self, known: Any) -> None:
        if not isinstance(known, Known):
            raise TypeError(
                f"{type(self).__name__} is a stepsize rule, and needs a problem whose known() "
                "returns a jaxdpr.stepsizes.Known, such as NoisySignal"
            )


def _checked_entry(entry: Entry, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The entry as a tuple of indices. Raises where JAX would silently drop an update."""
    indices = entry if isinstance(entry, tuple) else (entry,)
    if len(indices) != len(shape) or not all(map(_is_index, indices)):
        raise IndexError(f"entry must name one place in a table of shape {shape}, got {entry!r}")
    for index, length in zip(indices, shape, strict=True):
        if not checks.is_traced(index) and not -length <= index < length:
            raise IndexError(f"entry {entry!r} is outside a table of shape {shape}")
    return indices


def _is_index(index: Any) -> bool:
    """Whether this is one integer. A boolean is not, since it would select every entry."""
    return jnp.isscalar(index) and jnp.issubdtype(jnp.result_type(index), jnp.integer)
