"""`jaxdpr target`: the level that gives a target response."""

import argparse
from typing import Any

import numpy as np

from jaxdpr.cli._output import listed, report, shared_options, table
from jaxdpr.data._target import Targeting, target
from jaxdpr.data._wording import plain, rounded


def main(options: argparse.Namespace) -> None:
    names = "x", "y", "target", "slope_bounds", "least", "most", "confidence", "correlated"
    result = target(options.file, **shared_options(options, *names))
    report(options, result, _as_json(result) if options.json else _as_text(result, options.target))


def _as_json(result: Targeting) -> Any:
    return {"next_level": result.next_level, "interval": listed(result.interval)}


def _as_text(result: Targeting, goal: float) -> str:
    low, high = result.interval
    scale = high - low if 0 < high - low < np.inf else np.ptp(result.levels) / 10
    levels = [rounded(level, scale) for level in (result.next_level, result.root, low, high)]
    share = f"{100 * result.confidence:g}%"
    labels = ["measure next at", "best estimate", f"{share} interval from", f"{share} interval to"]
    rows = table([(result.names["x"], levels)], ("", labels))
    return f"For {result.names['y']} to be {plain(goal)}:\n{rows}"
