"""Run as a script: kill a growing study at 20 random file operations, keeping a copy of each wreck.

Every attempt is a fork of this process, made before JAX starts, so the imports are paid for once.
"""

import gc
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import xarray as xr
import zarr  # noqa: F401

from jaxdpr.study import _run  # noqa: F401
from jaxdpr.study._execute import dispatch
from tests.study.toy import Mean, Shrunken, run

METHODS = {"mean": Mean(), "shrunken": Shrunken()}
STAGES = [(["mean"], 320, 8), (["mean"], 640, 5), (list(METHODS), 640, 7)]  # with their kills


def attempt(store, names, paths, fatal):
    operations = itertools.count()

    def kill_in_turn(event, arguments):
        changes = event in ("os.rename", "os.link", "os.remove")
        if changes and str(store) in str(arguments[0]) and next(operations) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_in_turn)
    dispatch.tasks_ahead = lambda *_: 2
    run(method={name: METHODS[name] for name in names}, paths=paths, chunk_size=16, store=store)


if __name__ == "__main__":
    xr.Dataset({"value": ("path", [0.0])}, {"path": [0]}).load()  # which imports more
    gc.disable()  # a collection would copy every page of a fork
    store, random, wrecks = Path(sys.argv[1]), np.random.default_rng(0), itertools.count()
    for names, paths, kills in STAGES:
        for fatal in sorted(random.choice(2 * kills, kills, replace=False)):
            if not (child := os.fork()):
                attempt(store, names, paths, fatal)
                os._exit(0)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
            shutil.copytree(store, store.with_name(f"wreck{next(wrecks)}"))
