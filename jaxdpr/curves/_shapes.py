"""Shapes: what is known of how a curve's levels relate, given its direction."""

import abc
import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._numbers.described import Described
from jaxdpr._xla.reductions import running_totals
from jaxdpr.curves._axes import distinct
from jaxdpr.curves._decisions.objectives import Among, Curves, Price, Target, as_tuples
from jaxdpr.isotonic import concave_regression, isotonic_regression
from jaxdpr.isotonic._orders.edges import checked_edges, layers

Shares = Float[Array, "size level"]
"""Random curves within [0, 1], which rise."""

MOST_CURVED = 4.0  # the power of a random curve's slopes


class Layouts(NamedTuple):
    """For each way, the levels in order, and the number of the line that each of those is in."""

    order: Int[np.ndarray, "way level"]
    line: Int[np.ndarray, "way level"]


class Shape(Described):
    """The base class of shapes. The problem's `increasing` gives the direction of any of them."""

    is_chain: ClassVar[bool] = True
    """Whether the levels lie in one line, each after the one before."""

    @abc.abstractmethod
    def fit(self, mean: Curves, weight: Curves, increasing: bool, positions: Any = None) -> Curves:
        """The curve of this shape that is nearest to the means, in weighted squares."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, size: int, positions: Float[Array, " level"]) -> Shares:
        """Random curves of this shape for `SortedUniform`, which rise within [0, 1]."""

    def check(self, places: tuple[int, ...]) -> None:
        """Raise if curves with this many regions and levels cannot have the shape."""
        if not self.is_chain and len(places) > 1:
            raise ValueError(
                f"a fleet shares its budget along one line of levels, which {type(self).__name__} "
                "lacks; study each region as a NoisyCurve"
            )

    def check_objective(self, objective: Any) -> None:
        """Raise if the objective takes the levels to be in a line, and they are not."""
        objective = objective.decision if isinstance(objective, Among) else objective
        if not self.is_chain and isinstance(objective, Target):
            raise ValueError(
                f"Target seeks the first level that reaches a value, and on {type(self).__name__} "
                "those levels form a frontier with no first. Use Price with units, or Entropy"
            )
        if not self.is_chain and isinstance(objective, Price) and objective.units is None:
            raise ValueError(
                f"on {type(self).__name__} a level's number is no amount, so Price needs the units "
                "that each level takes"
            )

    def layouts(self, levels: int) -> Layouts | None:
        """The ways to read the levels as straight lines, unless they are all in one."""
        return None


def _sorted_uniforms(key: PRNGKeyArray, size: int, levels: int) -> Shares:
    # Running sums of exponentials, over their total, are sorted uniforms without a sort.
    sums = running_totals(jax.random.exponential(key, (levels + 1, size)))
    return (sums[:-1] / sums[-1:]).T


def _in_order_of(scores: Float[Array, "size level"], key: PRNGKeyArray) -> Shares:
    ranks = jnp.argsort(jnp.argsort(scores, -1), -1)
    return jnp.take_along_axis(_sorted_uniforms(key, *scores.shape), ranks, -1)


class Monotone(Shape):
    """The shape of a curve that only rises, or only falls. It is the default."""

    def fit(self, mean: Curves, weight: Curves, increasing: bool, positions: Any = None) -> Curves:
        return isotonic_regression(mean, weight, increasing)

    def sample(self, key: PRNGKeyArray, size: int, positions: Float[Array, " level"]) -> Shares:
        return _sorted_uniforms(key, size, len(positions))


class Diminishing(Shape):
    """The shape of diminishing returns: a benefit that is concave, or a cost that is convex."""

    def fit(self, mean: Curves, weight: Curves, increasing: bool, positions: Any = None) -> Curves:
        if positions is not None:  # a short row is padded with its last level
            x = jnp.broadcast_to(jnp.asarray(positions, float), jnp.shape(mean))
            beyond = (x[..., -1:] - x[..., :1] + 1) * jnp.cumsum(~distinct(x), -1, dtype=x.dtype)
            weight, positions = jnp.where(beyond > 0, 0, weight), x + beyond
        return concave_regression(mean, weight, positions, increasing, concave=increasing)

    def sample(self, key: PRNGKeyArray, size: int, positions: Float[Array, " level"]) -> Shares:
        """The ends are those of a monotone sample. Between them, the slopes are random and fall."""
        for_ends, for_slopes, for_power = jax.random.split(key, 3)
        ends = _sorted_uniforms(for_ends, size, len(positions))
        power = jax.random.uniform(for_power, (size, 1), minval=0, maxval=MOST_CURVED)
        slopes = _sorted_uniforms(for_slopes, size, len(positions))[:, ::-1] ** power
        climbed = running_totals((slopes * jnp.diff(positions, prepend=positions[:1])[None]).T).T
        share = climbed / jnp.where(climbed[:, -1:] > 0, climbed[:, -1:], 1)
        return ends[:, :1] + (ends[:, -1:] - ends[:, :1]) * share


class Surface(Shape):
    """The shape of a response to several inputs, which is monotone in each of them.

    The levels are the points of a grid, in the order of `ravel`. `NoisyCurve.surface` makes a
    problem of this shape from an array.

    Attributes:
        sizes: The number of values of each input.
        against: The inputs, counted from zero, along which it runs against the direction.
    """

    sizes: tuple[int, ...] = eqx.field(static=True, converter=as_tuples)
    against: tuple[int, ...] = eqx.field(default=(), static=True, converter=as_tuples)

    is_chain: ClassVar[bool] = False

    def __check_init__(self) -> None:
        for name, least, most in (("sizes", 1, 2**31), ("against", 0, np.size(self.sizes) - 1)):
            checks.instance(name, getattr(self, name), tuple)
            for each in getattr(self, name):
                checks.integer(f"each of {name}", each, least, most)

    def check(self, places: tuple[int, ...]) -> None:
        super().check(places)
        if math.prod(self.sizes) != places[-1]:
            raise ValueError(f"a Surface of {self.sizes} does not have {places[-1]} levels")

    def directions(self, increasing: bool) -> tuple[bool, ...]:
        return tuple(increasing != (axis in self.against) for axis in range(len(self.sizes)))

    def fit(self, mean: Curves, weight: Curves, increasing: bool, positions: Any = None) -> Curves:
        y, w = (x.reshape(*x.shape[:-1], *self.sizes) for x in (mean, weight))
        axes = tuple(range(-len(self.sizes), 0))
        fit = isotonic_regression(y, w, self.directions(increasing), axes=axes)
        return fit.reshape(mean.shape)

    def sample(self, key: PRNGKeyArray, size: int, positions: Float[Array, " level"]) -> Shares:
        """Sorted uniforms, in the order of a sum of a random monotone curve for each input."""
        last, *keys = jax.random.split(key, 1 + len(self.sizes))
        index = np.indices(self.sizes).reshape(len(self.sizes), -1)
        effects = (
            (2 * rises - 1) * _sorted_uniforms(own, size, count)[:, at]
            for own, count, at, rises in zip(
                keys, self.sizes, index, self.directions(True), strict=True
            )
        )
        return _in_order_of(sum(effects, jnp.zeros(())), last)

    def layouts(self, levels: int) -> Layouts:
        index = np.arange(levels, dtype=np.int32)
        orders = [np.moveaxis(index.reshape(self.sizes), x, -1) for x in range(len(self.sizes))]
        return Layouts(
            np.stack([x.ravel() for x in orders]), np.stack([index // x for x in self.sizes])
        )


class Ordered(Shape):
    """The shape of any partial order among the levels.

    Attributes:
        edges: Pairs (i, j) of levels, counted from zero. The curve rises from i to j, or falls if
            the direction is falling.
    """

    edges: tuple[tuple[int, int], ...] = eqx.field(static=True, converter=as_tuples)

    is_chain: ClassVar[bool] = False

    def check(self, places: tuple[int, ...]) -> None:
        super().check(places)
        checked_edges(self.edges, places[-1])

    def fit(self, mean: Curves, weight: Curves, increasing: bool, positions: Any = None) -> Curves:
        return isotonic_regression(mean, weight, increasing, order=self.edges)

    def sample(self, key: PRNGKeyArray, size: int, positions: Float[Array, " level"]) -> Shares:
        """Sorted uniforms, in the order of the longest chain below each level, ties at random."""
        (for_ties, for_values), depth = jax.random.split(key), np.zeros(len(positions))
        for height, layer in enumerate(layers(checked_edges(self.edges, len(positions)))):
            depth[list(layer)] = height
        ties = jax.random.uniform(for_ties, (size, len(depth))) / 2
        return _in_order_of(jnp.asarray(depth, float)[None] + ties, for_values)

    def layouts(self, levels: int) -> Layouts:
        return Layouts(*[np.arange(levels, dtype=np.int32)[None]] * 2)
