"""Compiling the workloads for an H100 that is not there, and counting what they would cost."""

import collections
import importlib.util
from collections.abc import Callable
from typing import Any

import isotonic
import jax
import numpy as np
from gpu.kernels import Event, Module
from gpu.trips import Counts, count_choices, label_choices
from gpu.workloads import FITS, PATHS, STUDIES
from jax.experimental import topologies

import jaxdpr as jd
from jaxdpr._xla.machine.devices import Hardware
from jaxdpr._xla.machine.target import tracing_for
from jaxdpr.study._execute.chunks import Chunk, choose_chunking
from jaxdpr.study._plan.arguments import plan

MEMORY_BYTES = 84_942_979_072
HARDWARE = Hardware("gpu", 1, MEMORY_BYTES * 3 // 4)  # JAX takes three quarters by default
BYTES_A_SECOND = 3e12  # what a plain copy reaches
SAMPLE_PATHS = {"W2": 2048}  # enough for some path to be due for rare work at most steps
FEW_PATHS = 64
COLUMNS = {
    "launches": "Launches",
    "syncs": "Syncs",
    "bytes": "Bytes",
    "estimated_seconds": "Estimate, s",
    "rows": "Rows at once",
}
# NVIDIA's figures for the H100 SXM. With a `name`, XLA would ask CUDA how to sort.
DEVICE = {
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 65536,
    "registers_per_core_limit": 65536,
    "shared_memory_per_block": 49152,
    "shared_memory_per_block_optin": 232448,
    "shared_memory_per_core": 233472,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": MEMORY_BYTES,
    "driver_version": '"13.0.0"',
    "runtime_version": '"12.8.0"',
    "compile_time_toolkit_version": '"12.8.0"',
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}
TARGET = f"""
    platform_name: "CUDA"
    device_description_str: "NVIDIA H100 80GB HBM3"
    dnn_version_info {{ major: 9 minor: 10 }}
    gpu_device_info {{ {" ".join(f"{name}: {value}" for name, value in DEVICE.items())} }}
"""


def has_compiler() -> bool:
    return any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))


def count(name: str) -> dict[str, Any]:
    """A study's figures are for a step, with its bytes for a path. A fit's bytes are for a point.

    The estimate is the time to move the bytes of a million paths or points, and ignores the rest.
    """
    if name in FITS:
        y, w = map(np.float32, isotonic.noisy_ramps(*FITS[name]))
        events, rows, steps, units = call_events(jd.isotonic_regression, y, w), len(y), 1, y.size
    else:
        problem, method, steps, *_ = STUDIES[name]().jaxdpr
        events, rows = study_events(problem, method, steps, SAMPLE_PATHS.get(name, FEW_PATHS))
        units = rows
    figures = totals(events, steps, units)
    estimate = figures["bytes"] * steps * PATHS / BYTES_A_SECOND
    return figures | {"estimated_seconds": float(f"{estimate:.2g}"), "rows": rows}


def on_an_h100(arrays: Any) -> Any:
    (device,) = topologies.get_topology_desc(
        "", "cuda", target_config=TARGET, topology="1x1x1"
    ).devices
    place = jax.sharding.SingleDeviceSharding(device)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arrays)


def study_events(
    problem: jd.Problem, method: jd.Method, steps: int, sample: int
) -> tuple[list[Event], int]:
    """What a chunk of a million paths does, and its size. Loops are counted on `sample` paths."""
    study = plan(problem, method, steps=steps, paths=PATHS)
    (program,) = study.programs

    def chunk(size: int | None) -> Any:
        chunking = choose_chunking(study, program, size, HARDWARE)
        rows = chunking.padded(Chunk(range(1), range(chunking.paths)))
        (inputs,) = program.inputs(*rows, study.seeds, study.record, sweep=False).windows
        return inputs

    small, full = chunk(sample), chunk(None)
    traced = program.trace(small, "gpu")
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), traced.out_info)
    counts = _counts(traced, blank, np.array([0, steps], np.int32), small)
    return _events(program.trace(on_an_h100(full), "gpu"), counts), len(full.paths)


def call_events(function: Callable[..., Any], *arrays: np.ndarray) -> list[Event]:
    with tracing_for("gpu"):
        here, there = (jax.jit(function).trace(*x) for x in (arrays, on_an_h100(arrays)))
        return _events(there, _counts(here, *arrays))


def _counts(traced: Any, *inputs: Any) -> Counts:
    label_choices(traced.jaxpr)
    with tracing_for("gpu"):
        return count_choices(traced.jaxpr, *jax.tree.leaves(inputs))


def _events(traced: Any, counts: Counts) -> list[Event]:
    label_choices(traced.jaxpr)
    with tracing_for("gpu"):
        return list(Module(traced.lower().compile().as_text()).events(counts))


def totals(events: list[Event], steps: int, rows: int) -> dict[str, float]:
    """The launches and the waits in a step, and the bytes that each row moves in it."""
    sums: dict[str, float] = collections.defaultdict(float)
    for _, times, moved in events:
        sums["syncs" if moved is None else "launches"] += times / steps
        sums["bytes"] += (moved or 0) * times / steps / rows
    digits = {"launches": 1, "syncs": 2, "bytes": None}
    return {key: round(sums[key], digits[key]) for key in digits}
