"""`jaxdpr target`: the level that gives a target response."""

import argparse
from typing import Any

import numpy as np

from jaxdpr.cli._output import Column, listed, report, shared_options, table
from jaxdpr.data._target import Targeting, target
from jaxdpr.data._wording import plain, rounded


def main(options: argparse.Namespace) -> None:
    names = "x y target trials slope_bounds least most confidence correlated keep_wild"
    result = target(options.file, **shared_options(options, *names.split()))
    report(
        options,
        result,
        lambda: _as_text(result, options.target),
        lambda common: _as_json(result) | common,
        lambda: _as_columns(result),
    )


def _as_json(result: Targeting) -> dict[str, Any]:
    return {
        "next_level": result.next_level,
        "estimate": result.root,
        "interval": listed(result.interval),
        "slope": result.slope,
        "beyond_data": result.beyond_data,
    }


def _as_columns(result: Targeting) -> list[Column]:
    headings = "measure next at", "estimate", "low", "high", "beyond the data"
    row = result.next_level, result.root, *result.interval, result.beyond_data
    return [(heading, [value]) for heading, value in zip(headings, row, strict=True)]


def _as_text(result: Targeting, goal: float) -> str:
    low, high = result.interval
    scale = high - low if 0 < high - low < np.inf else np.ptp(result.levels) / 10
    levels = [rounded(level, scale) for level in (result.next_level, result.root, low, high)]
    share = f"{100 * result.confidence:g}%"
    labels = ["measure next at", "best estimate", f"{share} interval from", f"{share} interval to"]
    rows = table([(result.names["x"], levels)], ("", labels))
    beyond = " (beyond the data)" * result.beyond_data
    return f"For {result.response} to be {plain(goal)}{beyond}:\n{rows}"
