"""Objectives, which say what the measurements are for: a decision, or the curves themselves."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdpr._numbers import checks
from jaxdpr._numbers.described import Described
from jaxdpr._xla.reductions import sum_all
from jaxdpr.curves._decisions.allocation import Menu, cheapest_levels, least_totals, make_menu

Curves = Float[Array, "*region level"]


class Objective(Described):
    """What a policy measures for: either a `Decision`, or `Entropy`."""

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise if the objective does not suit curves of this shape."""


class Entropy(Objective):
    """The objective of learning the curves themselves, with no decision in view.

    A measurement is worth the expected fall in the entropy of the posterior.
    """


class Decision(Objective):
    """The choice of a level in each region, at a cost that is affine in the curves.

    A falling curve is read as a cost, and a rising one as a benefit, which is a negative cost.

    Subclass it and write `costs`. `Price` and `FleetCost` are examples.
    """

    @abc.abstractmethod
    def costs(self, curves: Curves, increasing: bool) -> Curves:
        """The cost of choosing each level. `curves` may have any leading axes."""

    def check_open(self, shape: tuple[int, ...]) -> None:
        """Raise if no measurement could change the decision, which makes ν zero everywhere."""
        if shape[-1] == 1:
            raise ValueError("the knowledge gradient is zero: one level leaves nothing to decide")

    def best(self, curves: Curves, increasing: bool) -> Int[Array, "*region"]:
        """The level to choose in each region, counted from zero."""
        return self.costs(curves, increasing).argmin(-1)

    def totals(self, curves: Curves, increasing: bool) -> Curves:
        """The least total cost if each level is chosen, up to a constant for each region."""
        return self.costs(curves, increasing)

    def cost(self, curves: Curves, levels: Int[Array, "*region"], increasing: bool) -> Array:
        """The total cost of choosing these levels."""
        return sum_all(at_levels(self.costs(curves, increasing), levels))

    def opportunity_cost(self, truth: Curves, estimate: Curves, increasing: bool) -> Array:
        """The true cost of the levels that look best, minus the true optimum."""
        costs = self.costs(truth, increasing)
        levels = lax.map(lambda f: self.best(f, increasing), jnp.stack([estimate, truth]))
        chosen, best = at_levels(costs[None], levels)
        excess = jnp.maximum(sum_all(chosen - best), 0)
        return jnp.where(jnp.isnan(estimate).any(), jnp.nan, excess)

    def changes(self, moves: Float[Array, "move *region level"], increasing: bool) -> Array:
        """How the costs change when the curves move by each of `moves`."""
        return jax.jvp(lambda f: self.costs(f, increasing), (jnp.zeros_like(moves),), (moves,))[1]


def at_levels(values: Float[Array, "*region level"], levels: Int[Array, "*region"]) -> Array:
    return jnp.take_along_axis(values, levels[..., None], -1, mode="clip")[..., 0]


def as_cost(curves: Curves, increasing: bool) -> Curves:
    curves = jnp.asarray(curves, float)
    return -curves if increasing else curves


class Best(Decision):
    """The decision to choose the best of some alternatives, which need be in no order.

    The best has the highest mean, or the lowest if the problem has `increasing=False`.
    """

    def costs(self, curves: Curves, increasing: bool) -> Curves:
        return as_cost(curves, increasing)


class Price(Decision):
    """The decision to choose the level x that minimises cost(x) + price · units(x).

    Attributes:
        price: What one unit costs, in the units of y.
        units: The units that each level, or each place, takes; 1, 2, … by default.
    """

    price: float = checks.field(checks.non_negative)
    units: Float[ArrayLike, "*region level"] | None = checks.field(
        checks.finite, ndim=None, default=None
    )

    def check(self, shape: tuple[int, ...]) -> None:
        if self.units is not None and np.shape(self.units) not in (shape, shape[-1:]):
            given = np.size(self.units)
            raise ValueError(f"units has {given} entries, and the curve {shape[-1]} levels")

    def check_open(self, shape: tuple[int, ...]) -> None:
        super().check_open(shape)
        if not checks.is_traced(self.price) and self.price == 0:
            raise ValueError(
                "the knowledge gradient is zero at price=0: the best level of a monotone curve "
                "is then always its last. Give a positive price"
            )

    def costs(self, curves: Curves, increasing: bool) -> Curves:
        costs = as_cost(curves, increasing)
        units = np.arange(1, costs.shape[-1] + 1) if self.units is None else self.units
        return costs + jnp.broadcast_to(self.price * jnp.asarray(units, float), costs.shape)


class Target(Decision):
    """The decision to choose the first level that reaches `value`, or the last if none does.

    Choosing x costs Σ_{j<x} (f(j) − value) on a rising curve. So a wrong choice loses the sum of
    |f(j) − value| over the levels that it puts on the wrong side of the target.
    """

    value: float = checks.field(checks.finite)

    def costs(self, curves: Curves, increasing: bool) -> Curves:
        beyond = jnp.moveaxis(as_cost(self.value - jnp.asarray(curves, float), increasing), -1, 0)
        _, sums = lax.scan(lambda total, x: (total + x, total), jnp.zeros_like(beyond[0]), beyond)
        return jnp.moveaxis(sums, 0, -1)


class Revenue(Decision):
    """The decision to charge the price x that maximises (x − cost) · f(x), for a demand curve f.

    Attributes:
        prices: The price at each level, or each place.
        unit_cost: What it costs to supply one unit.
    """

    prices: Float[ArrayLike, "*region level"] = checks.field(checks.finite, ndim=None)
    unit_cost: float = checks.field(checks.finite, default=0.0)

    def check(self, shape: tuple[int, ...]) -> None:
        if np.shape(self.prices) not in (shape, shape[-1:]):
            raise ValueError(f"prices has shape {np.shape(self.prices)}, and the curves {shape}")

    def costs(self, curves: Curves, increasing: bool) -> Curves:
        curves, margins = (
            jnp.asarray(curves, float),
            jnp.asarray(self.prices - self.unit_cost, float),
        )
        return -jnp.broadcast_to(margins, curves.shape) * curves


class Among(Decision):
    """A `Price`, `Target` or `Revenue` decision that may choose only the `allowed` levels.

    Attributes:
        decision: What to decide, in each region separately.
        allowed: Whether each level, or each place, may be chosen.
    """

    decision: Decision
    allowed: Bool[ArrayLike, "*region level"] = eqx.field(converter=np.asarray)

    def check(self, shape: tuple[int, ...]) -> None:
        if not isinstance(self.decision, Decision) or isinstance(self.decision, FleetCost):
            raise TypeError("Among takes a Price or a Target; a FleetCost has least and most")
        self.decision.check(shape)
        allowed = np.asarray(self.allowed)
        if allowed.shape not in (shape, shape[-1:]):
            raise ValueError(f"allowed has shape {allowed.shape}, and the curves {shape}")
        if allowed.dtype != bool or not allowed.any(-1).all():
            raise ValueError("allowed must be True or False, and True somewhere in each region")

    def costs(self, curves: Curves, increasing: bool) -> Curves:
        costs = self.decision.costs(curves, increasing)
        return jnp.where(jnp.broadcast_to(self.allowed, costs.shape), costs, jnp.inf)


def is_revenue(objective: Any) -> bool:
    return isinstance(objective.decision if isinstance(objective, Among) else objective, Revenue)


def as_tuples(value: Any) -> Any:
    """Field converter: lists and arrays, ragged or not, become tuples."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple | range) else value


class FleetCost(Decision):
    """The decision to share `budget` units between the regions at the least cost Σ cost_r(x_r).

    Attributes:
        budget: The units to share out. All of them are used.
        least: The fewest units that a region may get: one number, or one a region.
        most: The most units, likewise.
        units: For each region, the whole units that its levels take, in rising order; 1, 2, … by
            default. A region with a shorter row lacks the last levels.
    """

    budget: int = eqx.field(static=True, converter=as_tuples)
    least: Any = eqx.field(default=None, static=True, converter=as_tuples)
    most: Any = eqx.field(default=None, static=True, converter=as_tuples)
    units: Any = eqx.field(default=None, static=True, converter=as_tuples)

    def __check_init__(self) -> None:
        checks.integer("budget", self.budget, least=0)
        for row in self.units or ():
            checks.non_negative("each row of units", row, ndim=1)
            for units in row:
                checks.integer("units", units, least=0)
            if (np.diff(row) <= 0).any():
                raise ValueError(f"each row of units must rise, got {row}")

    def menu(self, shape: tuple[int, ...]) -> Menu:
        if len(shape) != 2:
            raise ValueError(
                "a budget is shared between regions; for one curve use Price or Target"
            )
        regions, levels = shape
        units = self.units or (tuple(range(1, levels + 1)),) * regions
        if len(units) != regions or max(map(len, units)) > levels:
            raise ValueError(f"units must have {regions} rows of at most {levels} levels each")
        least = _one_a_region("least", self.least, [row[0] for row in units])
        most = _one_a_region("most", self.most, [row[-1] for row in units])
        return make_menu(int(self.budget), units, tuple(zip(least, most, strict=True)), levels)

    def check(self, shape: tuple[int, ...]) -> None:
        self.menu(shape)

    def check_open(self, shape: tuple[int, ...]) -> None:
        if not self.menu(shape).has_choice:
            raise ValueError(
                f"the knowledge gradient is zero: only one allocation meets budget={self.budget}, "
                "so no measurement can change it. One curve needs a Price, a Target or Entropy"
            )

    def costs(self, curves: Curves, increasing: bool) -> Curves:
        return as_cost(curves, increasing)

    def best(self, curves: Curves, increasing: bool) -> Int[Array, " region"]:
        return cheapest_levels(self.costs(curves, increasing), self.menu(np.shape(curves)))

    def totals(self, curves: Curves, increasing: bool) -> Curves:
        return least_totals(self.costs(curves, increasing), self.menu(np.shape(curves)))


def _one_a_region(name: str, limit: Any, defaults: list[int]) -> list[int]:
    limits = limit if isinstance(limit, tuple) else (limit,) * len(defaults)
    if len(limits) != len(defaults):
        raise ValueError(f"{name} has {len(limits)} entries, and there are {len(defaults)} regions")
    limits = tuple(d if own is None else own for own, d in zip(limits, defaults, strict=True))
    for own in limits:
        checks.integer(name, own, least=0)
    return list(limits)
