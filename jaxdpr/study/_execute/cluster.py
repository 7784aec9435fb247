"""Running chunks on the workers of a Dask cluster.

A program is traced once on this machine, and sent as StableHLO. So workers need none of the user's
code, and a class that was typed into a notebook runs there exactly as it does here.
"""

import functools
import threading
from typing import Any

import jax

from jaxdpr._xla.cache import Entry
from jaxdpr._xla.compiler import PLAIN, jit_for_one_core
from jaxdpr._xla.machine.devices import Hardware, find_hardware, local_devices
from jaxdpr.study._execute.stretches import Recorded, Stretches
from jaxdpr.study._execute.workers import Loaded, Local, Workers, run_chunks
from jaxdpr.study._plan.program import Inputs, Program

_compiling = threading.Lock()  # a worker's threads share one compilation


class Cluster:
    """The `Workers` of a Dask cluster.

    If a worker dies, Dask runs its task again elsewhere, which gives the same results.
    """

    chunks_a_task = 16  # sent together, since the scheduler spends milliseconds on each task

    def __init__(self, client: Any) -> None:
        if not hasattr(client, "get_executor"):
            raise TypeError(f"executor must be a dask.distributed.Client, got {client!r}")
        self.client, self.executor = client, client.get_executor(pure=False)
        self.one_worker = client.submit(find_hardware, pure=False).result()  # waits for the first
        self.platform, plain = client.submit(_describe_compiler, pure=False).result()
        if plain and not PLAIN:
            raise ValueError("the workers are in plain mode: set JAXDPR_PLAIN=1 here too")

    @property
    def hardware(self) -> Hardware:
        """The cluster's hardware. Threads are counted each time, since workers come and go."""
        return self.one_worker._replace(workers=max(1, sum(self.client.nthreads().values())))

    def load(self, program: Program, example: Inputs) -> Loaded:
        # As the result of a task it reaches each worker once, and is made again if it is lost.
        code = self.client.submit(bytes, program.serialize(example, self.platform))
        sent = code, jax.enable_x64.value, PLAIN
        measured = self.executor.submit(_measure_remotely, *sent)
        return Loaded(
            functools.partial(self.executor.submit, _run_remotely, *sent), measured.result
        )

    def close(self) -> None:
        self.executor.shutdown(wait=False)


def _describe_compiler() -> tuple[str, bool]:
    return jax.export.default_export_platform(), PLAIN


def _measure_remotely(code: bytes, x64: bool, plain: bool) -> int:
    with _compiling:
        return _compile(code, x64, plain).chunk_bytes


def _run_remotely(code: bytes, x64: bool, plain: bool, chunks: list[Inputs]) -> list[Recorded]:
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    with _compiling:
        program = _compile(code, x64, plain)
    return run_chunks(program, x64, chunks, lambda: task.state == "cancelled")


@functools.lru_cache(maxsize=32)
def _compile(code: bytes, x64: bool, plain: bool) -> Stretches:
    with jax.enable_x64(x64):
        entry = Entry((code, plain), local_devices()[0])
        if found := entry.load_program():
            return Stretches(found[0])
        exported = jax.export.deserialize(bytearray(code))
        inputs, _ = jax.tree.unflatten(exported.in_tree, exported.in_avals)
        program = jit_for_one_core(exported.call, plain, donate_argnums=0)
        entry.save_program(compiled := program.lower(*inputs).compile())
        return Stretches(compiled)


def find_workers(executor: Any) -> Workers:
    return Local() if executor is None else Cluster(executor)
