"""`jaxdpr fit` with two `--x`: the surface as a long table, or as JSON."""

import argparse
from typing import Any

import numpy as np

from jaxdpr.cli._output import Column, listed, report, shown_rows, table
from jaxdpr.data._surface import ROLES, SurfaceFit
from jaxdpr.data._wording import plain, rounded

FIGURES = "mean", "fit", "low", "high"


def report_surface(options: argparse.Namespace, result: SurfaceFit) -> None:
    report(
        options,
        result,
        lambda: _as_text(result),
        lambda common: _as_json(result, common),
        lambda: _as_columns(result),
    )


def _as_json(result: SurfaceFit, common: dict[str, Any]) -> Any:
    surfaces = {
        name: {"levels": list(map(listed, result.levels)), "rows": own.count.tolist()}
        | {key: listed(getattr(own, key)) for key in FIGURES}
        | common
        for name, own in result.surfaces.items()
    }
    return surfaces if "group" in result.names else surfaces.popitem()[1]


def _as_columns(result: SurfaceFit) -> list[Column]:
    def stacked(key: str) -> np.ndarray:
        return np.ravel([getattr(own, key) for own in result.surfaces.values()])

    places = np.meshgrid(list(result.surfaces), *result.levels, indexing="ij")
    return [
        *zip(map(result.names.get, ("group", *ROLES)), map(np.ravel, places), strict=True),
        ("rows", stacked("count")),
        *((key, stacked(key)) for key in FIGURES),
    ]


def _as_text(result: SurfaceFit) -> str:
    whole: list[Any] = _as_columns(result)
    rows = shown_rows(count := len(whole[0][1]))
    groups, *xs, counts = ((name, values[rows]) for name, values in whole[: -len(FIGURES)])
    scales = [result.surfaces[name].resolution for name in groups[1]]
    columns: list[Column] = [
        (name, [plain(float(f"{x:.6g}")) for x in values]) for name, values in xs
    ]
    columns += [
        counts,
        *((k, list(map(rounded, v[rows], scales))) for k, v in whole[-len(FIGURES) :]),
    ]
    title = f"The fit of {result.response}, with {100 * result.confidence:g}% intervals:\n"
    return title + table(columns, groups, of=count)
