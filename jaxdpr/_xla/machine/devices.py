"""The devices that work is placed on, their memory, and the batches that suit them."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdpr._xla.machine.cores import CORES
from jaxdpr._xla.machine.process import free_memory, refuse_after_fork

CPU_CACHE_BYTES = 2**21  # a batch's state should stay near one core's cache
CPU_ROWS = (32, 512)  # below, dispatch outweighs arithmetic; above, a step leaves the first cache
SHORT_CPU_ROWS = 2048  # for a short study, whose batches would take less time than their hand-over
SHORT_STEPS = 2000
VECTOR = 16  # floats in a SIMD register
CPU_SCRATCH_BYTES = 2**28  # a batch that needs more than this is no faster for it
GPU_ROWS = (2**18, 2**20)  # light rows need more, or launching a kernel outlasts it
GPU_STATE_BYTES = 2**32
CPU_RATE, GPU_RATE = 1e10, 1e12  # of `jaxprs.operations` a second, on one core and on one GPU
UNKNOWN_GPU_BYTES = 2**32  # what any GPU of today can spare
# XLA rounds a batch of one differently, and for light rows some of its versions do so up to about
# twenty. So a smaller batch is filled up with copies.
LEAST_ROWS = 2
LEAST_LIGHT_ROWS = 24
LIGHT_BYTES = 2**12
SCRATCH_FACTOR = 4  # XLA's temporaries, as a multiple of the state


class Hardware(NamedTuple):
    """A worker is one GPU, or one core. `memory_bytes` is what each has free."""

    platform: str
    workers: int
    memory_bytes: int

    def ideal_rows(self, row_bytes: int, steps: int) -> int:
        """How many paths, each with this much state, a worker runs fastest together."""
        if self.platform != "cpu":
            return int(np.clip(GPU_STATE_BYTES // row_bytes, *GPU_ROWS))
        most = SHORT_CPU_ROWS if steps <= SHORT_STEPS else CPU_ROWS[1]
        return int(np.clip(CPU_CACHE_BYTES // row_bytes, CPU_ROWS[0], most))

    def seconds(self, operations: float) -> float:
        """How long a worker takes over this many, to within a factor of a few."""
        return operations / (CPU_RATE if self.platform == "cpu" else GPU_RATE)

    @property
    def ample_bytes(self) -> int:
        """The most scratch memory that is worth giving to one batch."""
        half = self.memory_bytes // 2
        return min(half, CPU_SCRATCH_BYTES) if self.platform == "cpu" else half


def padded_rows(rows: int, row_bytes: int) -> int:
    """The size to fill a batch up to, so that it is rounded as a large one is."""
    whole_vectors = rows if rows < VECTOR else VECTOR * math.ceil(rows / VECTOR)
    return max(LEAST_LIGHT_ROWS if row_bytes <= LIGHT_BYTES else LEAST_ROWS, whole_vectors)


def local_devices() -> list[Any]:
    """Every device of this process, or the one that `jax.default_device` names."""
    refuse_after_fork()
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def _own_cpu() -> Any:
    """The default device if it is a CPU, or else the first CPU, or None if JAX may use none."""
    if (default := local_devices()[0]).platform == "cpu":
        return default
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def on_the_cpu() -> contextlib.AbstractContextManager[Any]:
    """A context for work that is tiny or sequential, which a GPU would only slow down."""
    cpu = _own_cpu()
    return (
        contextlib.nullcontext() if cpu in (None, local_devices()[0]) else jax.default_device(cpu)
    )


def are_on_the_cpu(*arrays: Any) -> bool:
    """Whether these arrays are NumPy's, or lie where `on_the_cpu` would compute with them."""
    cpu, placed = _own_cpu(), (x for x in arrays if isinstance(x, jax.Array))
    return cpu is not None and all(x.devices() == {cpu} for x in placed)


def blank_arrays(shapes: Any) -> Any:
    """Zeros for a compiled program's inputs. A GPU makes its own, which saves sending them."""
    leaves, tree = jax.tree.flatten(shapes)
    if all(device.platform == "cpu" for x in leaves for device in x.sharding.device_set):
        return jax.tree.unflatten(tree, [np.zeros(x.shape, x.dtype) for x in leaves])
    return jax.tree.unflatten(tree, _zeros(tuple(leaves))())


@functools.lru_cache(maxsize=64)
def _zeros(shapes: tuple[jax.ShapeDtypeStruct, ...]) -> Callable[[], list[jax.Array]]:
    places = [x.sharding for x in shapes]
    return jax.jit(lambda: [jnp.zeros(x.shape, x.dtype) for x in shapes], out_shardings=places)


def first_on_host(array: jax.Array, count: int) -> np.ndarray:
    """The first entries of an array. A GPU sends only those, and a CPU copies nothing."""
    (device,) = array.devices()
    return np.asarray(array if device.platform == "cpu" else array[:count])[:count]


def find_hardware() -> Hardware:
    devices = local_devices()
    if (platform := devices[0].platform) == "cpu":
        workers = max(CORES, len(devices))
        return Hardware(platform, workers, free_memory() // workers)
    return Hardware(platform, len(devices), min(map(_free_on, devices)))


def _free_on(device: Any) -> int:
    """Some allocators keep no count, such as that of `XLA_PYTHON_CLIENT_ALLOCATOR=platform`."""
    memory = device.memory_stats() or {}
    return (memory.get("bytes_limit") or UNKNOWN_GPU_BYTES) - memory.get("bytes_in_use", 0)


def require_memory(needed: int, purpose: str, advice: str) -> None:
    """Refuse a single computation that its device cannot hold."""
    platform, workers, each = find_hardware()
    free = each * workers if platform == "cpu" else each  # a CPU's workers share one memory
    if needed > free:
        raise MemoryError(
            f"{purpose} needs {format_bytes(needed)}, and {format_bytes(free)} is free. {advice}"
        )


def memory_needed(compiled: jax.stages.Compiled) -> int:
    """The bytes that one call of a compiled program takes, by XLA's own count."""
    use: Any = compiled.memory_analysis()
    held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
    return held + use.temp_size_in_bytes


def format_bytes(count: int) -> str:
    power = min(4, max(1, (int(count).bit_length() - 1) // 10))
    return f"{count / 1024**power:,.1f} {'KMGT'[power - 1]}iB"
