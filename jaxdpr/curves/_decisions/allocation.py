"""The cheapest way to share a budget between regions, by dynamic programming.

It is exact for any costs: they need not be convex, nor the levels evenly spaced.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.fusion import unfolded
from jaxdpr._xla.reductions import fold_over, least, smaller

LARGEST_TABLE = 10**7  # regions × spare units


class Menu(NamedTuple):
    """The choices that remain once each region has been given its minimum.

    `spare` is the rest of the budget. It is counted in multiples of the greatest common divisor of
    the gaps between levels, which keeps the tables small.
    """

    spare: int
    extra: Any
    """The spare units that each place takes. A place that is not allowed takes `spare + 1`."""
    has_choice: bool
    unusable: Any = None
    """For a ceiling: how many of the spare units the budget lacks. Such a menu is traced."""


@functools.lru_cache(maxsize=64)
def make_menu(
    budget: int, units: tuple[tuple[int, ...], ...], limits: tuple[tuple[int, int], ...], width: int
) -> Menu:
    """Build the `Menu`, or raise if no choice of `units` within `limits` meets the budget."""
    allowed = [
        [u for u in row if low <= u <= high] for row, (low, high) in zip(units, limits, strict=True)
    ]
    if [] in allowed:
        region = allowed.index([])
        raise ValueError(
            f"region {region} has no level within its limits: least is {limits[region][0]} and "
            f"most is {limits[region][1]}, and its levels take {units[region][0]} to "
            f"{units[region][-1]} units"
        )
    fewest, most = sum(map(min, allowed)), sum(map(max, allowed))
    refusal = f"no allocation meets budget={budget}: the feasible range is {fewest} to {most}"
    if not fewest <= budget <= most:
        raise ValueError(refusal)
    unit = int(np.gcd.reduce([u - row[0] for row in allowed for u in row])) or 1
    spare, remainder = divmod(budget - fewest, unit)
    if len(units) * spare > LARGEST_TABLE:
        raise ValueError(
            f"{len(units):,} regions × {spare:,} spare units is past the limit of "
            f"{LARGEST_TABLE:,}; count the budget in larger units"
        )
    ways = _count_ways([[(u - row[0]) // unit for u in row] for row in allowed], spare)
    if remainder or not ways[spare]:
        below = fewest + unit * np.flatnonzero(ways)[-1]
        raise ValueError(f"{refusal}, with gaps; the nearest total below it is {below}")
    extra = np.full((len(units), width), spare + 1)
    for region, (row, own) in enumerate(zip(units, allowed, strict=True)):
        extra[region, np.searchsorted(row, own)] = np.minimum(
            np.subtract(own, own[0]) // unit, spare + 1
        )
    return Menu(spare, tuple(map(tuple, extra.tolist())), bool(ways[spare] > 1))


def _count_ways(extras: Sequence[Sequence[int]], spare: int) -> np.ndarray:
    """The number of ways to spend each total up to `spare`. Counts of 2 or more mean "several"."""
    ways = np.eye(1, spare + 1, dtype=int)[0]
    for row in extras:
        before, ways = np.minimum(ways, 2), np.zeros_like(ways)
        for extra in (extra for extra in row if extra <= spare):
            ways[extra:] += before[: spare + 1 - extra]
    return ways


def _jit_on_menu(function: Callable[[Array, Menu], Array]) -> Callable[[Array, Menu], Array]:
    fixed = jax.jit(function, static_argnums=1)
    return lambda costs, menu: (fixed if menu.unusable is None else function)(costs, menu)


def _across_paths(function: Callable[..., Array], menu: Menu) -> Callable[..., Array]:
    """`paths_last`, which can close over no traced menu."""
    return functools.partial(paths_last(function) if menu.unusable is None else function, menu=menu)


@_jit_on_menu
def cheapest_levels(costs: Float[Array, "region level"], menu: Menu) -> Int[Array, " region"]:
    """The levels x_r that minimise Σ costs_r(x_r). Ties give earlier regions fewer units."""
    costs = _relative(costs, menu)

    def take(left: Array, region: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        own, extra, later = region
        level = jnp.where(extra <= left, own + later[left - extra], jnp.inf).argmin()
        return left - extra[level], level

    later = _across_paths(_tables, menu)(costs, reverse=True)
    return lax.scan(take, jnp.int32(menu.spare), (costs, _extra(menu), later))[1]


@_jit_on_menu
def least_totals(costs: Float[Array, "region level"], menu: Menu) -> Float[Array, "region level"]:
    """The least total cost if region r is given level x, up to a constant.

    This is costs_r(x) + rest_r(x), where rest_r(x) is the least that the other regions cost with
    the remaining budget. It is infinite where no allocation gives level x to region r.
    """
    return _across_paths(_least_totals, menu)(_relative(costs, menu))


def _extra(menu: Menu) -> Int[Array, "region level"]:
    return jnp.array(menu.extra, jnp.int32)


def _relative(costs: Array, menu: Menu) -> Array:
    """Each cost minus its region's least, so that sums over regions lose less to rounding."""
    costs = jnp.where(_extra(menu) <= menu.spare, costs, jnp.inf)
    return costs - costs.min(1, keepdims=True)


def _tables(costs: Array, *, menu: Menu, reverse: bool) -> Float[Array, "region spent ..."]:
    """The least cost of the regions before (or after) each one, for every total that they spend."""

    def add_region(table: Array, region: tuple[Array, Array]) -> tuple[Array, Array]:
        padded = jnp.concatenate([impossible, table])

        def offer(level: tuple[Array, Array]) -> Array:
            cost, extra = level
            return cost[None] + _window(padded, len(table) - extra)

        return fold_over(smaller, offer, region, impossible), table

    impossible = jnp.full((menu.spare + 1, *costs.shape[2:]), jnp.inf, costs.dtype)
    first = impossible.at[0].set(0)
    if reverse and menu.unusable is not None:  # whatever the regions leave is spent on nothing
        first = jnp.where(
            jnp.arange(menu.spare + 1, dtype=jnp.int32) >= menu.unusable, 0, impossible
        )
    return lax.scan(add_region, unfolded(first), (costs, _extra(menu)), reverse=reverse)[1]


def _least_totals(costs: Array, *, menu: Menu) -> Array:
    def rest(region: tuple[Array, Array, Array]) -> Array:
        earlier, later, extras = region
        padded = jnp.concatenate([later[::-1], jnp.full_like(later, jnp.inf)])
        return lax.map(lambda extra: least(earlier + _window(padded, extra)), extras)

    tables = (_tables(costs, menu=menu, reverse=reverse) for reverse in (False, True))
    return costs + lax.map(rest, (*tables, _extra(menu)))


def _window(padded: Array, start: Array) -> Array:
    return lax.dynamic_slice_in_dim(padded, start, len(padded) // 2, allow_negative_indices=False)
