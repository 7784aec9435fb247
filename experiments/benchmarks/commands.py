"""Seconds that each command takes from a new process: at first, and once its program is cached.

Usage: python experiments/benchmarks/commands.py [CASE ...]. All cases take about five minutes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

MILLION = 1_000_000
CURVES = "--x x --y y --group depot --decreasing"
TARGET = "target --x x --y y --target 100"


def fleet(rows: int, groups: int = 5, levels: int = 12) -> Callable[[], pd.DataFrame]:
    def make() -> pd.DataFrame:
        group, x = np.divmod(np.arange(rows) % (groups * levels), levels)
        cost = 20 + 170 * np.exp(-x / (levels / (2 + group % 7)))
        y = cost + np.random.default_rng(0).normal(0, 20, rows)
        names = np.char.add("dépôt ", group.astype(str))
        return pd.DataFrame({"depot": names, "x": x + 1, "y": y.round(4)})

    return make


def as_accounts(make: Callable[[], pd.DataFrame]) -> Callable[[], pd.DataFrame]:
    """Costs such as "$1,234.50", which must be read one by one."""
    return lambda: make().assign(y=lambda table: (100 * table.y).map("${:,.2f}".format))


CASES = {
    "help": ("--help", None),
    "fit": (f"fit {CURVES}", fleet(120)),
    "fit-reach": (f"fit {CURVES} --reach 99", fleet(120)),
    "suggest": (f"suggest {CURVES} --budget 30", fleet(120)),
    "suggest-price": (f"suggest {CURVES} --price 5 --batch 8", fleet(120)),
    "smooth": ("smooth --y y", fleet(120)),
    "target": (TARGET, fleet(120)),
    "fit-million": (f"fit {CURVES}", fleet(MILLION)),
    "fit-million-levels": ("fit --x x --y y --decreasing", fleet(MILLION, 1, MILLION)),
    "fit-reach-million-levels": (
        "fit --x x --y y --decreasing --reach 99",
        fleet(MILLION, 1, MILLION),
    ),
    "suggest-million-levels": (f"suggest {CURVES} --budget 5e5", fleet(MILLION, 4, MILLION // 4)),
    "suggest-million": (f"suggest {CURVES} --budget 30", fleet(MILLION)),
    "suggest-million-accounts": (f"suggest {CURVES} --budget 30", as_accounts(fleet(MILLION))),
    "smooth-million": ("smooth --y y", fleet(MILLION)),
    "target-million": (TARGET, fleet(MILLION)),
    "suggest-most-levels": (f"suggest {CURVES} --budget 900", fleet(4_800, 12, 200)),
    "suggest-most-groups": (f"suggest {CURVES} --budget 5000", fleet(24_000, 1_000, 12)),
}


def seconds(case: str, folder: Path) -> list[float]:
    command, make = CASES[case]
    arguments = command.split()
    if make is not None:
        make().to_csv(folder / "table.csv", index=False)
        arguments += ["--json", str(folder / "table.csv")]
    environment, times = os.environ | {"JAXDPR_CACHE": tempfile.mkdtemp(dir=folder)}, []
    for _ in range(2):
        began, line = time.perf_counter(), [sys.executable, "-m", "jaxdpr", *arguments]
        subprocess.run(line, check=True, capture_output=True, env=environment)
        times.append(round(time.perf_counter() - began, 2))
    return times


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"no such case: {', '.join(sorted(unknown))}; there are {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as folder:
        for case in sys.argv[1:] or CASES:
            figures = {"case": case, "seconds": seconds(case, Path(folder))}
            print(json.dumps(figures), flush=True)
