"""Running a chunk in stretches of steps. XLA cannot be interrupted, so Ctrl-C acts between them."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError

import jax
import numpy as np

from jaxdpr._xla.machine.devices import blank_arrays, first_on_host, memory_needed
from jaxdpr.study._plan.program import Inputs

Recorded = dict[str, np.ndarray]

STRETCH_SECONDS = 0.25
FASTEST_GROWTH = 16  # a stretch that took no time says little of a longer one


class Stretches:
    """A compiled program, and how many of its steps fit into one stretch."""

    def __init__(self, compiled: jax.stages.Compiled) -> None:
        self.compiled, self.length = compiled, 1
        self.chunk_bytes = memory_needed(compiled)
        self.shapes = jax.tree.map(
            lambda x, place: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place),
            compiled.out_info,
            compiled.output_shardings,
        )

    def run(self, inputs: Inputs, is_stopped: Callable[[], bool]) -> Recorded:
        """The variables of a chunk. XLA releases the GIL, so threads run chunks in parallel."""
        chunk, first, filled = blank_arrays(self.shapes), 0, 0
        records, rows = np.sum(inputs.record < inputs.record[-1, -1]) + 1, len(inputs.paths)
        found = {k: np.empty((records, rows, *x.shape[2:]), x.dtype) for k, x in chunk[1].items()}
        for window in inputs.windows:
            while first < window.record[-1]:
                if is_stopped():
                    raise CancelledError
                last, began = min(first + self.length, int(window.record[-1])), time.perf_counter()
                span = np.array([first, last], np.int32)
                chunk = jax.block_until_ready(self.compiled(chunk, span, window))
                self._pace(last - first, time.perf_counter() - began)
                first = last
            count = min(len(window.record), records - filled)
            for name, values in chunk[1].items():
                found[name][filled : filled + count] = first_on_host(values, count)
            filled += count
        return {name: values.swapaxes(0, 1) for name, values in found.items()}

    def _pace(self, steps: int, seconds: float) -> None:
        fitting = max(1, int(steps * min(FASTEST_GROWTH, STRETCH_SECONDS / max(seconds, 1e-9))))
        self.length = fitting if seconds > STRETCH_SECONDS else max(fitting, self.length)
