"""Running a chunk in stretches of steps. XLA cannot be interrupted, so Ctrl-C acts between them."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError

import jax
import numpy as np

from jaxdpr._xla.machine.devices import blank_arrays, memory_needed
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
        chunk, first, steps = blank_arrays(self.shapes), 0, int(inputs.record[-1])
        while first < steps:
            if is_stopped():
                raise CancelledError
            last, began = min(first + self.length, steps), time.perf_counter()
            span = np.array([first, last], np.int32)
            chunk = jax.block_until_ready(self.compiled(chunk, span, inputs))
            self._pace(last - first, time.perf_counter() - began)
            first = last
        return jax.device_get(chunk[1])

    def _pace(self, steps: int, seconds: float) -> None:
        fitting = max(1, int(steps * min(FASTEST_GROWTH, STRETCH_SECONDS / max(seconds, 1e-9))))
        self.length = fitting if seconds > STRETCH_SECONDS else max(fitting, self.length)
