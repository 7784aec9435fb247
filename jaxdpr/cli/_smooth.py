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

NUMBERS = "estimate", "low", "high", "stepsize"


def main(options: argparse.Namespace) -> None:
    given = shared_options(options, "y", "time", "group", "initial", "confidence", "keep_order")
    result = smooth(options.file, rule=_rule(options.rule, options.set), **given)

    def as_json(common: dict[str, Any]) -> dict[str, Any]:
        by_group = {name: _as_json(own) | common for name, own in result.series.items()}
        return by_group if options.group else by_group[""]

    as_text = _latest_of_each if options.group else _each_row
    report(options, result, lambda: as_text(result), as_json, lambda: _as_columns(result))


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
    numbers = {key: listed(getattr(result, key)) for key in (*NUMBERS, "observed")}
    return numbers | {"time": result.time, "rows": result.rows}


def _shown(result: Smoothing) -> list[str]:
    """The numbers that this rule gives."""
    return [key for key in NUMBERS if not np.isnan(getattr(result, key)).all()]


def _as_columns(result: Smoothing) -> list[Column]:
    return [
        (result.names.get("group"), result.group),
        ("row", result.rows),
        (result.names.get("time"), result.group if result.time is None else result.time),
        (result.names["y"], result.observed),
        *((key, getattr(result, key)) for key in _shown(result)),
    ]


def _as_table(result: Smoothing, rows: np.ndarray, scales: Any, of: int) -> str:
    def cells(key: str) -> list[str]:
        values = getattr(result, key)[rows]
        if key == "stepsize":
            return [f"{stepsize:.3f}" for stepsize in values]
        return list(map(rounded, values, np.broadcast_to(scales, len(rows))))

    percent = f"{100 * result.confidence:g}%"
    headings = {"low": f"{percent} from", "high": "to"}
    columns = [
        ("row", result.rows[rows]),
        *([] if result.time is None else [(result.names["time"], result.time[rows])]),
        (result.names["y"], cells("observed")),
        *((headings.get(key, key), cells(key)) for key in _shown(result)),
    ]
    return table(columns, (result.names.get("group"), result.group[rows]), of)


def _spread(series: Smoothing) -> float:
    seen = series.observed[~np.isnan(series.observed)]
    return float(seen.std()) if len(seen) else 0.0


def _each_row(result: Smoothing) -> str:
    count, scale = len(result.rows), _spread(result)
    latest, low, high = (rounded(getattr(result, key)[-1], scale) for key in NUMBERS[:3])
    interval = f" ({100 * result.confidence:g}% interval {low} to {high})" * (low != "-")
    text = _as_table(result, shown_rows(count), scale, count)
    return f"{text}\n\nThe latest estimate is {latest}{interval}."


def _latest_of_each(result: Smoothing) -> str:
    series = list(result.series.values())
    shown, ends = shown_rows(len(series)), np.cumsum([len(own.rows) for own in series]) - 1
    text = _as_table(result, ends[shown], [_spread(series[i]) for i in shown], len(series))
    return f"The latest row of each series (--out and --json give every row):\n{text}"
