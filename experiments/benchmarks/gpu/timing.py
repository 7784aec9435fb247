"""Timing the workloads on a GPU, beside their Numba baselines on this machine's cores."""

import functools
import sys
from typing import Any

import isotonic
import jax
from gpu.workloads import FITS, PATHS, STUDIES
from harness import Case, race

import jaxdpr as jd

FLEET_PATHS = 2**17  # one chunk; a million would take most of the ten minutes
COLUMNS = {
    "size": "Rows or paths",
    "seconds": "Seconds",
    "compile_seconds": "Compile",
    "ns_per_unit": "ns a unit",
    "baseline_ns_per_unit": "Baseline",
    "speedup": "Ratio",
    "mean": "Mean",
    "baseline_mean": "Its mean",
}


def has_gpu() -> bool:
    try:
        return bool(jax.devices("gpu"))
    except RuntimeError:
        return False


def measure(name: str) -> dict[str, Any]:
    """The baseline runs its usual size, so the two are compared by the time of a unit."""
    if name in FITS:
        usual, size = isotonic.fits(*FITS[name]), FITS[name][0]
        arrays = jax.device_put(isotonic.noisy_ramps(*FITS[name]))
        large = Case(usual.units, functools.partial(jd.isotonic_regression, *arrays), {})
    else:
        usual, size = STUDIES[name](), FLEET_PATHS if name.startswith("W3") else PATHS
        study = usual.jaxdpr._replace(paths=size)
        large = Case(study.paths * study.steps, study, {})
    baseline, rounds = Case(usual.units, usual.rivals["baseline"], {}), 10 if name in FITS else 1
    ours, theirs = (race(case, rounds)["jaxdpr"] for case in (large, baseline))
    figures = {
        "seconds": ours["ns_per_unit"] * large.units / 1e9,
        **{key: ours[key] for key in ("compile_seconds", "ns_per_unit", "mean")},
        **{f"baseline_{key}": theirs[key] for key in ("ns_per_unit", "mean")},
        "speedup": theirs["ns_per_unit"] / ours["ns_per_unit"],
    }
    figures = {"size": size} | {key: float(f"{value:.3g}") for key, value in figures.items()}
    print(name, figures, file=sys.stderr, flush=True)
    return figures
