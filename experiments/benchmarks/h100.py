"""What the workloads cost on a GPU.

With no GPU, compile them for an H100 and count each step's kernel launches, its waits for the host
(syncs) and the bytes that a path moves. With a GPU, run its tests and time every workload.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

# The tests and this process share the GPU, so neither may take most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")  # compiling needs no cuDNN

import jax
from gpu import offline, timing
from gpu.workloads import NAMES
from tabulate import tabulate

from jaxdpr._xla.machine.cores import CORES

ROOT = Path(__file__).parents[2]


def counted(names: list[str]) -> dict[str, dict[str, Any]]:
    # NVIDIA's compiler needs no device, but JAX would look for one.
    os.environ |= {"JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "3"}
    with ProcessPoolExecutor(min(CORES, len(names)), get_context("spawn")) as pool:
        return dict(zip(names, pool.map(offline.count, names), strict=True))


def passes_its_tests() -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", f"-n{min(CORES, 8)}", "tests/gpu"]
    return subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--json", action="store_true", help="print the figures by workload")
    parser.add_argument("--count", action="store_true", help="count even if there is a GPU")
    parser.add_argument("--out", type=Path, help="also write the table to this Markdown file")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}; try {', '.join(NAMES)}")
    names, passed = options.names or list(NAMES), True
    if options.count or not timing.has_gpu():
        if not offline.has_compiler():
            parser.error('NVIDIA\'s compiler is missing: pip install ".[h100]"')
        title = f"Compiled for an H100 with JAX {jax.__version__}. Nothing here was timed."
        figures, columns = counted(names), offline.COLUMNS
    else:
        title = f"Timed on {jax.devices()[0].device_kind}, {CORES} cores, JAX {jax.__version__}."
        passed = passes_its_tests()
        figures, columns = {name: timing.measure(name) for name in names}, timing.COLUMNS
    rows = [[name, *(own.get(key) for key in columns)] for name, own in figures.items()]
    table = f"{title}\n\n{tabulate(rows, ['', *columns.values()], 'github', intfmt=',')}\n"
    print(json.dumps(figures, indent=2) if options.json else table)
    if options.out:
        options.out.write_text(table, "utf-8")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
