"""`jaxdpr demo`: four ways to learn one monotone curve, over thousands of sample paths."""

import argparse
import json
import sys
import time

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import jaxdpr as jd
from jaxdpr.cli._output import listed

TRUTH = np.array([45, 40, 35, 30, 25, 20, 15, 10, 5, 1])
SIGMA = 40
TABLE_STEPS = [10, 50, 200, 500, 2_000, 20_000, 200_000]


def main(options: argparse.Namespace) -> None:
    prior = jd.curves.SortedUniform(0.0, 60.0, size=32)
    methods = {
        "DP": jd.curves.DP(prior),
        "DP-R": jd.curves.DPR(prior),
        "DP-R&R": jd.curves.DPRR(prior),
        "isotonic": jd.curves.Isotonic(),
    }
    began = time.perf_counter()
    result = jd.run(
        jd.curves.NoisyCurve(TRUTH, SIGMA),
        methods,
        steps=options.steps,
        paths=options.paths,
        seed=options.seed,
        progress=sys.stderr.isatty(),
    )
    seconds = time.perf_counter() - began
    summary = jd.summarize(result["mse"])

    if options.json:
        print(json.dumps(_as_json(summary)))
    else:
        print(f"A falling curve of {len(TRUTH)} levels, measured in turn with noise {SIGMA}.")
        print(f"Mean squared error (standard error) over {options.paths:,} paths:\n")
        print(_as_table(summary, options.steps).to_string(index=False, col_space=14))
        print(f"\n{seconds:.1f} s, with compilation.")

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    jd.plot.convergence(result, "mse", ax=figure.subplots())
    figure.savefig(options.plot, dpi=150)
    print(f"The plot is in {options.plot}.", file=sys.stderr)


def _as_table(summary: xr.DataArray, last: int) -> pd.DataFrame:
    shown = summary.sel(step=[step for step in TABLE_STEPS if step < last] + [last])
    table = {"measurements": [f"{step:,}" for step in shown["step"].values]}
    for name in shown["algorithm"].values:
        pairs = shown.loc[name].sel(statistic=["mean", "se"]).values.T
        table[name] = [f"{mean:.2f} ({se:.2f})" for mean, se in pairs]
    return pd.DataFrame(table)


def _as_json(summary: xr.DataArray) -> dict[str, object]:
    mse = {
        name: {key: listed(summary.loc[name].sel(statistic=key)) for key in ("mean", "se")}
        for name in summary["algorithm"].values
    }
    return {"step": summary["step"].values.tolist(), "mse": mse}
