"""The `Workers` protocol, and `Local`, which runs chunks on this machine's cores and devices."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import jax

from jaxdpr._xla.cache import Entry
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
        self.started: dict[Any, Future[Stretches]] = {}

    def load(self, program: Program, example: Inputs) -> Loaded:
        x64, key = jax.enable_x64.value, (program.computation.key_for_any_steps, example.form)
        known = _compiled_for(*key)

        def compile_for(device: Any) -> Future[Stretches]:
            if device not in known and (key, device) not in self.started:
                self.started[key, device] = future = self._compile(program, example, device)
                future.add_done_callback(functools.partial(_keep_if_sound, known, device))
            return known.get(device) or self.started[key, device]

        def run_on(chunks: list[Inputs], device: int) -> list[Recorded]:
            return run_chunks(compiled[device].result(), x64, chunks, lambda: self.runners.closed)

        compiled = list(map(compile_for, self.devices))
        return Loaded(
            lambda chunks: self.runners.submit(functools.partial(run_on, chunks)),
            lambda: compiled[0].result().chunk_bytes,
        )

    def _compile(self, program: Program, example: Inputs, device: Any) -> Future[Stretches]:
        """Read a program from the disk, or else trace it here and compile it in the background."""

        @functools.cache
        def lowered() -> jax.stages.Lowered:
            # One committed input is enough to pin a program to a device.
            pinned = example._replace(record=jax.device_put(example.record, device))
            return program.lower(pinned, device.platform)

        def compile_and_save(_: int) -> Stretches:
            entry.save_program(compiled := lowered().compile())
            return Stretches(compiled)

        work = program.computation
        # Users' code is named by its whole text, since a digest misses its rules for `vmap`.
        code = lowered().as_text() if work.has_own_code else work.key_for_any_steps
        entry = Entry((code, example.form), device)
        if found := entry.load_program():
            return self.compilers.submit(lambda _: Stretches(found[0]))
        lowered()
        return self.compilers.submit(compile_and_save)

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
