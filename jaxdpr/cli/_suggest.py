"""`jaxdpr suggest`: what to measure next, and what to deploy now."""

import argparse
from typing import Any

import numpy as np

from jaxdpr.cli._output import Column, curve_as_json, listed, report, shared_options, table
from jaxdpr.data._advice.advisor import Advisor
from jaxdpr.data._advice.suggestion import Suggestion
from jaxdpr.data._wording import rounded

OPTIONS = (
    "x y weight trials group decreasing budget unit_cost price revenue target least most sigma "
    "diminishing y_range pending keep_wild"
)


def main(options: argparse.Namespace) -> None:
    levels: dict[str | None, list[float]] = {}
    for name, values in options.levels or ():
        levels.setdefault(name, []).extend(values)
    levels = {name: own + levels.get(None, []) for name, own in levels.items()}
    given = shared_options(options, *OPTIONS.split())
    result = Advisor(options.file, levels=levels or None, **given).ask(options.batch)
    report(
        options,
        result,
        lambda: _as_text(result, options),
        lambda common: _as_json(result) | common,
        lambda: _as_columns(result),
    )


def _as_json(result: Suggestion) -> dict[str, Any]:
    return {
        "measure_next": [measurement._asdict() for measurement in result.measure_next],
        "allocation": result.allocation,
        "expected_cost": result.expected_cost,
        "standard_error": listed([result.standard_error])[0],
        "curves": {name: curve_as_json(curve) for name, curve in result.offered.items()},
    }


def _as_columns(result: Suggestion) -> list[Column]:
    places = [*(each[:2] for each in result.measure_next), *result.allocation.items()]
    groups, levels = zip(*places, strict=True)
    deployed = len(result.allocation)
    return [
        ("what", ["measure next"] * len(result.measure_next) + ["deploy"] * deployed),
        (result.names.get("group"), groups),
        (result.names["x"], levels),
        ("rows so far", _at(result, "count", places)),
        ("expected gain", [each.value for each in result.measure_next] + [None] * deployed),
        (f"expected {result.response}", _at(result, "fit", places)),
        *((end, _at(result, end, places)) for end in ("low", "high")),
    ]


def _as_text(result: Suggestion, options: argparse.Namespace) -> str:
    measuring = _measuring(result, options)
    return f"{measuring}\n\n{_deploying(result, options)}" if result.allocation else measuring


def _at(result: Suggestion, key: str, places: Any) -> list[Any]:
    """Look up the field `key` of the curves at each (group, level) of `places`."""
    curves = [(result.offered[name], level) for name, level, *_ in places]
    return [getattr(curve, key)[np.searchsorted(curve.levels, level)] for curve, level in curves]


def _measuring(result: Suggestion, options: argparse.Namespace) -> str:
    groups, levels, values = zip(*result.measure_next, strict=True)
    what = (
        "the first of these; the rest are runners-up" if options.batch is None else "all of these"
    )
    worth = "expected gain" if result.allocation else "information (nats)"
    columns: list[Column] = [
        (result.names["x"], levels),
        ("rows so far", _at(result, "count", result.measure_next)),
        (worth, [f"{value:.3g}" if value < 100 else rounded(value) for value in values]),
    ]
    return f"Measure next ({what}):\n" + table(columns, (result.names.get("group"), groups))


def _deploying(result: Suggestion, options: argparse.Namespace) -> str:
    names, places = result.names, result.allocation.items()
    scales = [result.offered[name].resolution for name in result.allocation]
    headings = {"fit": f"expected {result.response}", "low": "low", "high": "high"}
    columns: list[Column] = [
        (names["x"], list(result.allocation.values())),
        *(
            (headings[key], list(map(rounded, _at(result, key, places), scales)))
            for key in headings
        ),
    ]
    groups = names.get("group"), result.allocation
    text = "Deploy now (with 95% intervals):\n" + table(columns, groups)
    if result.expected_cost is None or result.standard_error is None or options.target is not None:
        return text
    if options.revenue is not None:
        scales = [result.standard_error]
    total, error = (rounded(x, min(scales)) for x in (result.expected_cost, result.standard_error))
    paid = "" if options.price is None else f", with the price of {names['x']} paid"
    if options.revenue is not None:
        paid = ", as revenue" if options.revenue == 0 else ", as revenue less cost"
    return f"{text}\n  In all{paid}: {total}, with a standard error of {error}."
