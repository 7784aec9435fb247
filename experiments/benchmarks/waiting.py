"""W6: how long a notebook waits as one thing after another changes in a study.

It runs two processes, which share a cache that starts empty, and prints each call's seconds and
compilations. The first call is timed from the start of Python.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any


def changes() -> Iterator[tuple[str, dict[str, Any]]]:
    yield "64 paths, 200 steps", {"paths": 64, "steps": 200}
    yield from ((f"{paths} paths", {"paths": paths}) for paths in (100, 1000, 3000))
    yield from ((f"{steps} steps", {"steps": steps}) for steps in (300, 500))
    yield "record", {"record": range(50, 501, 50)}
    for sigmas in ([20.0, 40, 60], [10.0, 20, 40, 60, 80]):
        yield f"{len(sigmas)} σ", {"grid": {"problem.sigma": sigmas}}
    for name in ("lambda", "the same"):
        yield name, {"metrics": {"worst": lambda now: abs(now.estimate - now.world).max()}}
    yield from ((f"every {every}", {"regenerate_every": every}) for every in (5, 20))


def notebook(began: float) -> None:
    import jax

    import jaxdpr as jd

    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    problem = jd.curves.NoisyCurve([45.0, 40, 35, 30, 25, 20, 15, 10, 5, 1], 40.0)
    options: dict[str, Any] = {"regenerate_every": 10, "progress": False}
    for name, change in changes():
        given = dict(options := options | change)
        prior = jd.curves.SortedUniform(0.0, 60.0)
        method = jd.curves.DPRR(prior, regenerate_every=given.pop("regenerate_every"))
        mean = jd.run(problem, method, **given)["mse"].isel(step=-1).mean().item()
        compiled = sum(event.endswith("backend_compile_duration") for event in events)
        print(f"{name:20} {time.time() - began:6.2f} s  {compiled} compiled  mse {mean:.4f}")
        events.clear()
        began = time.time()


if __name__ == "__main__":
    if sys.argv[1:]:
        notebook(float(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            for title in ("With an empty cache", "In a second process"):
                print(f"\n{title}", flush=True)
                command = [sys.executable, __file__, str(time.time())]
                subprocess.run(command, env=os.environ | {"JAXDPR_CACHE": folder}, check=True)
