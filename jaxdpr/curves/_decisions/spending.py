"""The decision to spend at most a budget, on levels that may cost any amount."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdpr._numbers import checks
from jaxdpr.curves._decisions.allocation import Menu, cheapest_levels, least_totals
from jaxdpr.curves._decisions.objectives import Curves, Decision, as_cost

WIDTHS = 2**10, 2**13, 2**16, 2**19  # of the table of totals; budgets of one width share a program
EXACT_WORK = 2 * 10**7  # places × width; past this, outlays are rounded up to a coarser unit
MOST_DECIMALS = 6


class Spending(Decision):
    """The decision to choose a level in each region at the least cost, within a budget.

    The budget is a ceiling. Among equally good choices, that which spends most is taken.

    Args:
        budget: The most that the chosen levels may take together.
        outlays: Regions × levels: what each takes of it. Infinity marks one that is not allowed.
    """

    extra: Int[np.ndarray, "region level"]
    spare: Int[np.ndarray, ""]
    width: int = eqx.field(static=True)

    def __init__(self, budget: float, outlays: Float[ArrayLike, "region level"]) -> None:
        outlays = np.asarray(outlays, float)
        checks.non_negative("budget", budget)
        checks.non_negative("outlays", np.where(outlays == np.inf, 0, outlays), ndim=2)
        least = outlays.min(1, keepdims=True)
        if (room := budget * (1 + 1e-12) - least.sum()) < 0:
            raise ValueError(
                f"budget={budget:g} is below the least outlays, {least.sum():g} in all"
            )
        usable = outlays - least <= room
        room = min(
            room, (outlays.max(1, where=usable, initial=0) - least[:, 0]).sum() * (1 + 1e-12)
        )
        extra, spare = _exactly(np.where(usable, outlays - least, 0), room)
        affordable = EXACT_WORK / outlays.size
        most = WIDTHS[-1] if affordable >= WIDTHS[-1] else np.clip(affordable, *WIDTHS[1:3])
        if extra is None or spare >= most:
            extra, spare = _rounded_up(np.where(usable, outlays, least), least.sum() + room)
        self.width = next(width for width in WIDTHS if spare < width)
        self.extra = np.where(usable & (extra <= spare), extra, self.width).astype(np.int32)
        self.spare = np.asarray(spare, np.int32)

    def check(self, shape: tuple[int, ...]) -> None:
        if self.extra.shape != shape:
            raise ValueError(f"outlays has shape {self.extra.shape}, and the curves {shape}")

    def costs(self, curves: Curves, increasing: bool) -> Curves:
        return as_cost(curves, increasing)

    def best(self, curves: Curves, increasing: bool) -> Int[Array, " region"]:
        costs = self.costs(curves, increasing)
        nudge = jnp.finfo(costs.dtype).eps ** 0.5 * (jnp.ptp(costs, axis=1).max() + 1e-30)
        share = jnp.asarray(self.extra, costs.dtype) / self.width
        return cheapest_levels(costs - costs.min(1, keepdims=True) - nudge * share, self._menu)

    def totals(self, curves: Curves, increasing: bool) -> Curves:
        return least_totals(self.costs(curves, increasing), self._menu)

    @property
    def _menu(self) -> Menu:
        return Menu(self.width - 1, self.extra, True, unusable=self.width - 1 - self.spare)


def _exactly(extras: np.ndarray, room: float) -> tuple[Any, int]:
    """The extras and the room in the largest unit that makes every extra whole, if there is one."""
    for scale in 10.0 ** np.arange(MOST_DECIMALS + 1):
        whole = np.rint(extras * scale)
        if whole.max() < 2**52 and np.allclose(whole, extras * scale, rtol=1e-12, atol=1e-7):
            unit = np.gcd.reduce(whole.astype(np.int64), axis=None) or 1
            return whole // unit, math.floor(room * scale / unit + 1e-7)
    return None, 0


def _rounded_up(outlays: np.ndarray, budget: float) -> tuple[np.ndarray, int]:
    """The same in a round unit, in which round outlays stay exact and no choice overspends."""
    is_least = outlays == outlays.min(1, keepdims=True)
    unit = round_step((budget - outlays.min(1).sum()) / (WIDTHS[1] - 1))
    units = np.ceil(outlays / unit - 1e-7)
    least = units.min(1, keepdims=True)
    extra = np.where(is_least, 0, np.maximum(units - least, 1))
    return extra, max(0, math.floor(budget / unit + 1e-7 - least.sum()))


def round_step(size: float) -> float:
    """The least of 1, 2 and 5 times a power of ten that is at least `size`."""
    power = math.floor(math.log10(size))
    steps = (float(f"{digit}e{power}") for digit in (1, 2, 5, 10))
    return next(step for step in steps if step >= size * (1 - 1e-12))
