"""`jaxdpr fit`: a monotone curve with intervals."""

import argparse
from typing import Any

import numpy as np

from jaxdpr.cli._output import Column, listed, report, shared_options, shown_rows, table
from jaxdpr.data._fit import Fit, fit
from jaxdpr.data._wording import plain, rounded


def main(options: argparse.Namespace) -> None:
    names = "x", "y", "weight", "group", "decreasing", "sigma", "confidence"
    result = fit(options.file, **shared_options(options, *names))
    report(options, result, _as_json(result) if options.json else _as_text(result))


def _as_json(result: Fit) -> Any:
    curves = {
        name: {key: listed(getattr(curve, key)) for key in ("levels", "fit", "low", "high")}
        for name, curve in result.curves.items()
    }
    return curves if "group" in result.names else curves.popitem()[1]


def _as_text(result: Fit) -> str:
    curves = result.curves.values()
    lengths = [len(curve.levels) for curve in curves]
    rows = shown_rows(sum(lengths))
    groups = np.array(list(result.curves))[np.repeat(range(len(lengths)), lengths)[rows]]
    scales = np.repeat([curve.resolution for curve in curves], lengths)[rows]

    def column(key: str) -> np.ndarray:
        return np.concatenate([getattr(curve, key) for curve in curves])[rows]

    columns: list[Column] = [
        (result.names["x"], list(map(plain, column("levels")))),
        ("rows", column("count")),
        *((key, list(map(rounded, column(key), scales))) for key in ("mean", "fit", "low", "high")),
    ]
    title = f"The fit of {result.names['y']}, with {100 * result.confidence:g}% intervals:\n"
    return title + table(columns, (result.names.get("group"), groups), of=sum(lengths))
