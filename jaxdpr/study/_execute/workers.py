"""The `Workers` protocol, and `Local`, which runs chunks on this machine's cores and devices."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

import jax
import numpy as np

from jaxdpr._xla.cores import CORES
from jaxdpr._xla.devices import Hardware, find_hardware, local_devices
from jaxdpr.study._execute.threads import Threads
from jaxdpr.study._plan.program import Program

Arguments = tuple[Any, ...]
Recorded = dict[str, np.ndarray]
Submit = Callable[[list[Arguments]], Future[list[Recorded]]]


def run_chunks(compiled: Callable[..., Any], x64: bool, chunks: list[Arguments]) -> list[Recorded]:
    """Run a compiled program on each chunk. XLA releases the GIL, so threads run in parallel."""
    with jax.enable_x64(x64):  # a thread does not inherit it
        return [jax.device_get(jax.block_until_ready(compiled(*chunk))) for chunk in chunks]


class Workers(Protocol):
    chunks_a_task: int  # at most

    @property
    def hardware(self) -> Hardware: ...

    def load(self, program: Program, example: Arguments) -> Submit:
        """Trace a program and start compiling it. Returns the function that submits its chunks."""

    def close(self) -> None:
        """Drop the work that has not begun."""


class Local:
    """The `Workers` of this machine: a thread for each GPU, or for each core."""

    chunks_a_task = 1

    def __init__(self) -> None:
        self.hardware, self.devices = find_hardware(), local_devices()
        self.runners = Threads([i % len(self.devices) for i in range(self.hardware.workers)])
        # Compilers have their own threads, so that no compilation queues behind chunks.
        self.compilers = Threads(range(CORES))

    def load(self, program: Program, example: Arguments) -> Submit:
        x64, (*inputs, record) = jax.enable_x64.value, example
        # One committed input is enough to pin a program to a device.
        lowered = (program.lower((*inputs, jax.device_put(record, d))) for d in self.devices)
        compiled = [self.compilers.submit(lambda _, each=each: each.compile()) for each in lowered]  # type: ignore[misc]

        def run_on(chunks: list[Arguments], device: int) -> list[Recorded]:
            return run_chunks(compiled[device].result(), x64, chunks)

        return lambda chunks: self.runners.submit(functools.partial(run_on, chunks))

    def close(self) -> None:
        self.runners.close()
        self.compilers.close()
