"""Adding paths until the standard errors are small enough."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.study._analysis.summaries import summarize
from jaxdpr.study._plan.layout import Layout

if TYPE_CHECKING:
    import xarray as xr

PILOT_PATHS = 1024  # a variance from fewer is often too small, and would stop a study early
MARGIN = 1.1
MOST_GROWTH = 8


class TargetWarning(UserWarning):
    """Warns that a study ran all its `paths` without reaching its `target_se`."""


def parse_targets(targets: Any, layout: Layout) -> dict[str, float]:
    if not isinstance(targets, Mapping | None):
        raise TypeError(f"target_se must be a dict such as {{'mse': 0.01}}, got {targets!r}")
    for name, target in (targets or {}).items():
        if name not in layout.variables:
            raise ValueError(f"target_se names {name!r}, which is not in {list(layout.variables)}")
        checks.positive(f"target_se[{name!r}]", target)
    return dict(targets or {})


def shortfall(result: xr.Dataset, targets: Mapping[str, float]) -> float:
    """The largest ratio of a standard error to its target, at the last step.

    It is infinite while a variable has been the same on every path, as a rare event is until it
    is first seen. No number of paths would mend an error that is not finite, so those are left out.
    """
    worst = 0.0
    for name, target in targets.items():
        se = summarize(result[name].isel(step=-1)).sel(statistic="se").values
        worst = max(worst, np.max(se, where=np.isfinite(se), initial=0) / target)
        worst = math.inf if (se == 0).any() else worst
    return worst


def missed(paths: int, shortfall: float) -> TargetWarning:
    if math.isinf(shortfall):
        return TargetWarning(
            f"after paths={paths:,}, a variable of target_se is the same on every path of some "
            f"cell. Either it is constant, or it differs on under {3 / paths:.2g} of all paths."
        )
    return TargetWarning(
        f"after paths={paths:,}, a standard error is still {shortfall:.3g} times its target_se. "
        f"Reaching it would take about {paths * shortfall**2:,.0f} paths."
    )


def more_paths(paths: int, shortfall: float) -> int:
    """The number of paths that should reach the target, as a standard error falls like 1/√paths.

    Growth is capped, since one outlying path can inflate the standard error.
    """
    return math.ceil(paths * min(MARGIN * shortfall**2, MOST_GROWTH))
