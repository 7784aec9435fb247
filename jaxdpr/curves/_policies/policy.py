"""Policies choose the level to measure next. Levels are counted from zero.

In a fleet they choose a place: level m of region r is place r · levels + m, which is what `argmax`
gives on an array of regions × levels.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._numbers.described import Described
from jaxdpr.curves._belief import Belief
from jaxdpr.curves._decisions.objectives import Objective
from jaxdpr.curves._known import Known
from jaxdpr.curves._posterior import Posterior


class Knowledge(NamedTuple):
    """What a policy may look at. Whatever it ignores is never computed.

    Attributes:
        known: What the method assumes about the problem.
        belief: The counts and means so far.
        estimate: The method's estimate of the curves.
        find_posterior: A function that computes the property `posterior`.
    """

    known: Known
    belief: Belief
    estimate: Float[Array, "*region level"]
    find_posterior: Callable[[], Posterior] | None = None

    @property
    def posterior(self) -> Posterior:
        """The method's uncertainty: its `mean`, `std`, `draw(key)` and `values(objective, σ)`."""
        if self.find_posterior is None:
            raise ValueError("this Knowledge was built without find_posterior")
        return self.find_posterior()


class Policy(Described):
    """The base class of policies, which choose where to measure.

    Subclass it and write `choose`. Its fields are hyperparameters, which a grid can sweep.
    """

    def check(self, known: Known) -> None:
        """Raise if the policy cannot work on this problem. Runs before any compilation."""

    def check_prior(self, known: Known, find_extremes: Callable[[], Any]) -> None:
        """Raise if the method's prior leaves the policy nothing to learn.

        `find_extremes()` gives curves between which every estimate lies, or None if there are none.
        """

    @abc.abstractmethod
    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Int[Array, ""]) -> Int[Array, ""]:
        """The place of measurement n = 1, 2, …, which for one curve is a level."""


class Purposeful(Policy):
    """A policy that measures for an objective.

    Attributes:
        objective: By default, the problem's.
    """

    objective: Objective | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        if self.objective is not None:
            checks.instance("objective", self.objective, Objective)

    def aim(self, known: Known) -> Any:
        return known.objective if self.objective is None else self.objective


def least_measured(knowledge: Knowledge, among: Bool[Array, "*region level"]) -> Int[Array, ""]:
    """Of the measurable places, the first with the fewest measurements, `among` these if any is."""
    count, known = knowledge.belief.count.astype(float), knowledge.known
    if known.measurable is not None:
        among = known.open & (among | ~(among & known.open).any())
    return jnp.where(among, count, jnp.inf).argmin()


def measurable_place(known: Known, rank: Array) -> Int[Array, ""]:
    """The measurable place of this rank, counting from zero and starting again at the end."""
    if known.measurable is None:
        return rank % known.places
    seen = jnp.cumsum(known.open.ravel(), dtype=rank.dtype)
    return (seen <= rank % seen[-1]).sum(dtype=rank.dtype)


def anywhere(key: PRNGKeyArray, known: Known) -> Int[Array, ""]:
    """A measurable place, drawn uniformly."""
    places = known.places if known.measurable is None else known.open.sum()
    return measurable_place(known, jax.random.randint(key, (), 0, places))


class RoundRobin(Policy):
    """The policy that measures every place in turn, and then starts again."""

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Array:
        return measurable_place(knowledge.known, jnp.asarray(n - 1))


class Schedule(Policy):
    """The policy that measures the given `levels` in turn, starting again when they run out.

    Levels are counted from zero. In a fleet, give places: r · levels + m is level m of region r.
    """

    levels: Int[ArrayLike, " turn"] = eqx.field(converter=np.asarray)

    def __check_init__(self) -> None:
        checks.non_negative("levels", self.levels, ndim=1)
        if np.asarray(self.levels).dtype.kind not in "iu":
            raise TypeError(f"levels must be integers, got {self.levels}")

    def check(self, known: Known) -> None:
        if (highest := np.max(self.levels)) >= known.places:
            raise ValueError(f"levels run from 0 to {known.places - 1}; the schedule has {highest}")
        _check_measurable("the schedule has", np.asarray(self.levels), known)

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Array:
        levels = jnp.asarray(self.levels)
        return levels[(n - 1) % len(levels)]


class Random(Policy):
    """The policy that measures a place drawn at random.

    Attributes:
        shares: A weight for each place, to which its chance is proportional; equal by default.
    """

    shares: Float[ArrayLike, " level"] | None = eqx.field(default=None, converter=checks.real)

    def __check_init__(self) -> None:
        if self.shares is not None:
            _check_shares(self.shares)

    def check(self, known: Known) -> None:
        if self.shares is not None:
            _check_one_a_level(self.shares, known)

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Array:
        if self.shares is None:
            return anywhere(key, knowledge.known)
        return jax.random.choice(key, knowledge.known.places, p=self.shares)


class Proportions(Policy):
    """The policy that measures the place that is furthest behind its share of the measurements.

    Attributes:
        shares: A non-negative weight for each place. They need not add up to one.
    """

    shares: Float[ArrayLike, " level"] = eqx.field(converter=checks.real)

    def __check_init__(self) -> None:
        _check_shares(self.shares)

    def check(self, known: Known) -> None:
        _check_one_a_level(self.shares, known)

    def choose(self, key: PRNGKeyArray, knowledge: Knowledge, n: Array) -> Array:
        shares, count = jnp.asarray(self.shares), knowledge.belief.count.ravel().astype(float)
        behind = shares / shares.sum() * jnp.asarray(n, count.dtype) - count
        return jnp.where(shares > 0, behind, -jnp.inf).argmax()


def _check_shares(shares: Any) -> None:
    checks.non_negative("shares", shares, ndim=1)
    checks.positive("the sum of shares", shares.sum())


def _check_one_a_level(shares: Any, known: Known) -> None:
    if len(shares) != known.places:
        raise ValueError(f"shares has {len(shares)} entries, and the problem {known.places} levels")
    if not checks.is_traced(shares):
        _check_measurable("shares is positive at", np.flatnonzero(shares), known)


def _check_measurable(subject: str, places: np.ndarray, known: Known) -> None:
    if known.measurable is not None:
        for place in places[~np.broadcast_to(known.measurable, known.shape).ravel()[places]][:1]:
            raise ValueError(f"{subject} place {place}, which may not be measured")
