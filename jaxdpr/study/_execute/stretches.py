"""Running a chunk in stretches of steps. XLA cannot be interrupted, so Ctrl-C acts between them."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError

import jax
import numpy as np

from jaxdpr._xla.devices import memory_needed
from jaxdpr.study._plan.program import Inputs

Recorded = dict[str, np.ndarray]

STRETCH_SECONDS = 0.25
FASTEST_GROWTH = 16  # a stretch that took no time says little of a longer one


class Stretches:
    """A compiled program, and how many of its steps fit into one stretch."""

    def __init__(self, compiled: jax.stages.Compiled) -> None:
        self.compiled, self.length = compiled, 1
        self.chunk_bytes = memory_needed(compiled)

    def run(self, inputs: Inputs, is_stopped: Callable[[], bool]) -> Recorded:
        """The variables of a chunk. XLA releases the GIL, so threads run chunks in parallel."""
        rows = [np.zeros(x.shape, x.dtype) for x in self.compiled.args_info[0][0]]
        first, steps = 0, int(inputs.record[-1])
        recorded: Recorded = {}
        while first < steps:
            if is_stopped():
                raise CancelledError
            last, began = min(first + self.length, steps), time.perf_counter()
            span = np.array([first, last], np.int32)
            rows, found = jax.block_until_ready(self.compiled(rows, span, inputs))
            self._pace(last - first, time.perf_counter() - began)
            if last - first == steps:
                return jax.device_get(found)
            passed = slice(*np.searchsorted(inputs.record, span, "right"))
            recorded = recorded or {k: np.empty(x.shape, x.dtype) for k, x in found.items()}
            for name, values in found.items() if passed.start < passed.stop else ():
                recorded[name][:, passed] = np.asarray(values)[:, passed]
            first = last
        return recorded

    def _pace(self, steps: int, seconds: float) -> None:
        fitting = max(1, int(steps * min(FASTEST_GROWTH, STRETCH_SECONDS / max(seconds, 1e-9))))
        self.length = fitting if seconds > STRETCH_SECONDS else max(fitting, self.length)
