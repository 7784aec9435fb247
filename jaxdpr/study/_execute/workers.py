"""The `Workers` protocol, and `Local`, which runs chunks on this machine's cores and devices."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import jax

from jaxdpr._xla.machine.cores import CORES
from jaxdpr._xla.machine.devices import Hardware, find_hardware, local_devices
from jaxdpr._xla.tracing.fresh import remembered
from jaxdpr.study._execute.stretches import Recorded, Stretches
from jaxdpr.study._execute.threads import Threads
from jaxdpr.study._plan.program import Inputs, Program


class Loaded(NamedTuple):
    """A program on the workers."""

    submit: Callable[[list[Inputs]], Future[list[Recorded]]]
    chunk_bytes: Callable[[], int]
    """Waits for the compiler, and gives its figure for the memory of one chunk."""


def run_chunks(
    program: Stretches, x64: bool, chunks: list[Inputs], is_stopped: Callable[[], bool]
) -> list[Recorded]:
    with jax.enable_x64(x64):  # a thread does not inherit it
        return [program.run(chunk, is_stopped) for chunk in chunks]


class Workers(Protocol):
    chunks_a_task: int  # at most

    @property
    def hardware(self) -> Hardware: ...

    def load(self, program: Program, example: Inputs) -> Loaded:
        """Trace a program and start compiling it."""

    def close(self) -> None:
        """Drop the work that has not begun, and stop the rest."""


class Local:
    """The `Workers` of this machine: a thread for each GPU, or for each core."""

    chunks_a_task = 1

    def __init__(self) -> None:
        self.hardware, self.devices = find_hardware(), local_devices()
        self.runners = Threads([i % len(self.devices) for i in range(self.hardware.workers)])
        # Compilers have their own threads, so that no compilation queues behind chunks.
        self.compilers = Threads(range(CORES))

    def load(self, program: Program, example: Inputs) -> Loaded:
        x64, known = jax.enable_x64.value, _compiled_for(program.computation, example.form)

        def compile_for(device: Any) -> Future[Stretches]:
            if device in known:
                return known[device]
            # One committed input is enough to pin a program to a device.
            pinned = example._replace(record=jax.device_put(example.record, device))
            lowered = program.lower(pinned, device.platform)
            future = self.compilers.submit(lambda _: Stretches(lowered.compile()))
            future.add_done_callback(functools.partial(_keep_if_sound, known, device))
            return future

        def run_on(chunks: list[Inputs], device: int) -> list[Recorded]:
            return run_chunks(compiled[device].result(), x64, chunks, lambda: self.runners.closed)

        compiled = list(map(compile_for, self.devices))
        return Loaded(
            lambda chunks: self.runners.submit(functools.partial(run_on, chunks)),
            lambda: compiled[0].result().chunk_bytes,
        )

    def close(self) -> None:
        self.runners.close()
        self.compilers.close()


@remembered
def _compiled_for(*key: Any) -> dict[Any, Future[Stretches]]:
    """By device, the programs of earlier studies, which also know how long their stretches are."""
    return {}


def _keep_if_sound(known: dict[Any, Future[Stretches]], device: Any, done: Future[Any]) -> None:
    if not done.cancelled() and not done.exception():
        known[device] = done
