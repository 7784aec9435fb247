"""Sharing the rows of an eager call among the cores, since one kernel uses only one."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np

from jaxdpr._xla.machine.process import usable_cores

Result = TypeVar("Result")

CORES = usable_cores()
ALIGNMENT = 64  # bytes; XLA copies an array that is aligned to less


def share_size(rows: int, most: float, least: float = 1, workers: int = CORES) -> int:
    """The rows in each of some equal shares, so that every worker gets as many shares.

    Args:
        rows: How many there are in all.
        most: A larger share would leave the cache.
        least: A smaller share would not repay its hand-over to a thread.
        workers: How many cores or devices take shares.
    """
    shares = min(workers * math.ceil(rows / (workers * most)), int(rows / least))
    return math.ceil(rows / max(shares, 1))


def share_out(task: Callable[[slice], Result], rows: int, size: int) -> list[Result]:
    """Call `task` on each share of the rows, on every core, and list its results in order.

    The last share overlaps the one before it, so that all have one size and compile once. Tasks
    run with the caller's precision and device, which a thread does not inherit.
    """
    shares = [slice(min(at, rows - size), at + size) for at in range(0, rows, size)]
    remaining, results = enumerate(shares), {}
    x64, device = jax.enable_x64.value, jax.default_device.value

    def work() -> None:
        with jax.enable_x64(x64), jax.default_device(device):
            results.update({index: task(share) for index, share in remaining})

    others = [_threads().submit(work) for _ in range(CORES - 1)]
    work()  # the caller works too, rather than wait to be woken
    for other in others:
        other.result()
    return [results[index] for index in range(len(shares))]


@functools.cache
def _threads() -> ThreadPoolExecutor:
    """They are kept, since a short call would notice the cost of starting them."""
    return ThreadPoolExecutor(CORES, thread_name_prefix="jaxdpr")


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, in memory that XLA can read without a copy."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % ALIGNMENT)
