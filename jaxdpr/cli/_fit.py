"""`jaxdpr fit`: a monotone curve with intervals."""

import argparse
import dataclasses
from typing import Any

import numpy as np

from jaxdpr.cli._output import (
    Column,
    curve_as_json,
    listed,
    report,
    shared_options,
    shown_rows,
    table,
)
from jaxdpr.cli._surface import report_surface
from jaxdpr.data._fit import Fit, fit
from jaxdpr.data._surface import SurfaceFit
from jaxdpr.data._wording import plain, rounded, some

OPTIONS = "x y weight trials group diminishing sigma confidence keep_wild"

Readings = dict[str, dict[str, list[dict[str, float]]]]
"""For "at" and "reach", and for each group, the points that were asked for."""


def main(options: argparse.Namespace) -> None:
    if len(options.x) > 1 and (options.at or options.reach):
        raise ValueError(
            "--at and --reach are for one --x; --json and --out give the whole surface"
        )
    given = shared_options(options, *OPTIONS.split())
    result = fit(options.file, decreasing=_directions(options), **given)
    if isinstance(result, SurfaceFit):
        report_surface(options, result)
        return
    readings = _readings(result, options)
    result = dataclasses.replace(result, notes=result.notes + _beyond(result, readings))
    report(
        options,
        result,
        lambda: _as_text(result, readings),
        lambda common: _as_json(result, readings, common),
        lambda: _as_columns(result, readings),
    )


def _directions(options: argparse.Namespace) -> bool | list[bool]:
    if options.falls_with is None:
        return options.decreasing
    falls = [x.strip().casefold() == options.falls_with.strip().casefold() for x in options.x]
    if options.decreasing or not any(falls):
        raise ValueError(f"--falls-with takes one of {options.x}, in place of --decreasing")
    return falls if len(falls) > 1 else True


def _readings(result: Fit, options: argparse.Namespace) -> Readings:
    readings: Readings = {}
    for kind, given, found in (("at", "x", "y"), ("reach", "y", "x")):
        if asked := getattr(options, kind):
            keys = given, found, "low", "high"
            by_group = getattr(result, kind)(asked).items()
            readings[kind] = {
                name: [dict(zip(keys, row, strict=True)) for row in zip(asked, *own, strict=True)]
                for name, own in by_group
            }
    return readings


def _beyond(result: Fit, readings: Readings) -> tuple[str, ...]:
    def outside(kind: str, key: str) -> list[Any]:
        return list(
            dict.fromkeys(
                plain(point[key])
                for name, points in readings.get(kind, {}).items()
                for point in points
                if not result.curves[name].levels[0] <= point["x"] <= result.curves[name].levels[-1]
            )
        )

    x, notes = result.names["x"], []
    if far := outside("at", "x"):
        notes.append(
            f"{x} {some(far)} lies beyond the data, so only the curve's nearer end is known."
        )
    if far := outside("reach", "y"):
        notes.append(f"Within the measured {x}, a curve does not reach {some(far)}.")
    return tuple(notes)


def _as_json(result: Fit, readings: Readings, common: dict[str, Any]) -> Any:
    def points(own: list[dict[str, float]]) -> list[Any]:
        keys = "x", "y", "low", "high"
        return [dict(zip(keys, listed([point[k] for k in keys]), strict=True)) for point in own]

    curves = {
        name: curve_as_json(curve) | {k: points(v[name]) for k, v in readings.items()} | common
        for name, curve in result.curves.items()
    }
    return curves if "group" in result.names else curves.popitem()[1]


def _stacked(result: Fit, key: str) -> np.ndarray:
    return np.concatenate([getattr(curve, key) for curve in result.curves.values()])


def _as_columns(result: Fit, readings: Readings) -> list[Column]:
    """The curves, and below them any points that were asked for."""
    lengths = [len(curve.levels) for curve in result.curves.values()]
    asked = [(k, name, x) for k, v in readings.items() for name, own in v.items() for x in own]

    def column(key: str, of_points: str | None) -> np.ndarray:
        return np.r_[_stacked(result, key), [x.get(of_points or "", np.nan) for *_, x in asked]]

    return [
        ("what" if readings else None, ["fit"] * sum(lengths) + [kind for kind, *_ in asked]),
        (
            result.names.get("group"),
            [*np.repeat(list(result.curves), lengths), *(x[1] for x in asked)],
        ),
        (result.names["x"], column("levels", "x")),
        ("rows", column("count", None)),
        ("mean", column("mean", None)),
        ("fit", column("fit", "y")),
        *((end, column(end, end)) for end in ("low", "high")),
    ]


def _as_text(result: Fit, readings: Readings) -> str:
    curves, names = result.curves.values(), result.names
    lengths = [len(curve.levels) for curve in curves]
    rows = shown_rows(sum(lengths))
    groups = np.array(list(result.curves))[np.repeat(range(len(lengths)), lengths)[rows]]
    scales = np.repeat([curve.resolution for curve in curves], lengths)[rows]
    columns: list[Column] = [
        (names["x"], list(map(plain, _stacked(result, "levels")[rows]))),
        ("rows", _stacked(result, "count")[rows]),
        *(
            (k, list(map(rounded, _stacked(result, k)[rows], scales)))
            for k in ("mean", "fit", "low", "high")
        ),
    ]
    y, names = result.response, {**names, "y": result.response}
    title = f"The fit of {y}, with {100 * result.confidence:g}% intervals:\n"
    parts = [title + table(columns, (names.get("group"), groups), of=sum(lengths))]
    for kind, by_group in readings.items():
        given, found = "xy" if kind == "at" else "yx"
        points = [(name, point) for name, own in by_group.items() for point in own]
        shown = [points[row] for row in shown_rows(len(points))]

        def cells(key: str, shown: Any = shown) -> list[str]:
            return [rounded(x[key], x["high"] - x["low"]) for _, x in shown]

        columns = [
            (names[given], [plain(x[given]) for _, x in shown]),
            (names[found], cells(found)),
        ]
        columns += [(end, cells(end)) for end in ("low", "high")]
        title = (
            f"At the given {names['x']}:" if kind == "at" else f"Where {y} reaches the given value:"
        )
        labels = names.get("group"), [name for name, _ in shown]
        parts.append(f"{title}\n{table(columns, labels, of=len(points))}")
    return "\n\n".join(parts)
