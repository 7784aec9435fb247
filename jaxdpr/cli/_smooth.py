"""`jaxdpr smooth`: the level of a noisy series."""

import argparse
import dataclasses
from typing import Any

import numpy as np

from jaxdpr import stepsizes
from jaxdpr.cli._options import RULES
from jaxdpr.cli._output import Column, listed, report, shared_options, shown_rows, table
from jaxdpr.data._smooth import Smoothing, smooth
from jaxdpr.data._wording import rounded


def main(options: argparse.Namespace) -> None:
    given = shared_options(options, "y", "initial", "keep_order")
    result = smooth(options.file, rule=_rule(options.rule, options.set), **given)
    report(
        options,
        result,
        lambda: _as_text(result),
        lambda common: _as_json(result) | common,
        lambda: _as_columns(result),
    )


def _rule(name: str, settings: dict[Any, float]) -> stepsizes.Rule:
    kind = getattr(stepsizes, RULES[name])
    known = [field.name for field in dataclasses.fields(kind) if field.name != "inner"]
    if not settings.keys() <= set(known):
        takes = " ".join(f"{setting}=N" for setting in known)
        raise ValueError(f"the rule {name} takes {f'--set {takes}' if known else 'no --set'}")
    if name == "kalman" and "sigma" not in settings:
        raise ValueError("the rule kalman needs the noise's standard deviation: --set sigma=N")
    return stepsizes.BAKF(inner=kind(**settings)) if name == "bakf-tracking" else kind(**settings)


def _as_json(result: Smoothing) -> dict[str, Any]:
    numbers = {key: listed(getattr(result, key)) for key in ("estimate", "stepsize", "observed")}
    return numbers | {"rows": result.rows}


def _as_columns(result: Smoothing) -> list[Column]:
    numbers = [(key, getattr(result, key)) for key in ("estimate", "stepsize")]
    return [("row", result.rows), (result.names["y"], result.observed), *numbers]


def _as_text(result: Smoothing) -> str:
    rows, scale = shown_rows(len(result.rows)), np.nanstd(result.observed) or None
    columns = [
        ("row", result.rows[rows]),
        (result.names["y"], [rounded(y, scale) for y in result.observed[rows]]),
        ("estimate", [rounded(y, scale) for y in result.estimate[rows]]),
        ("stepsize", [f"{stepsize:#.3g}" for stepsize in result.stepsize[rows]]),
    ]
    latest = rounded(result.estimate[-1], scale)
    return f"{table(columns, of=len(result.rows))}\n\nThe latest estimate is {latest}."
