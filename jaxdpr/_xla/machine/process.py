"""What this process may use: its cores and memory, within the limits of a container or a job.

JAX is not imported here, so that `import jaxdpr` can watch for forks at no cost.
"""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

_forked_from_jax = False


def watch_for_forks() -> None:
    def in_the_child() -> None:
        global _forked_from_jax
        bridge = sys.modules.get("jax._src.xla_bridge")
        _forked_from_jax = bool(getattr(bridge, "_backends", None))  # asking JAX would take a lock

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_the_child)


def refuse_after_fork() -> None:
    """A fork copies none of XLA's threads, so its first computation would wait for ever."""
    if _forked_from_jax:
        raise RuntimeError(
            "this process was forked after JAX had started, and JAX cannot run in it. Use "
            'multiprocessing.get_context("spawn"), or no pool at all: a study uses every core.'
        )


def usable_cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits: list[float] = [own, *_slurm("CPUS_PER_TASK")]
    for group in _groups("cpu"):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        limits += [quota[0] / quota[1]] if len(quota) == 2 else []
    return max(1, math.ceil(min(limits)))


def free_memory() -> int:
    """The bytes that this process can still take."""
    import psutil

    machine = psutil.virtual_memory()
    free = [machine.available]
    for group in _groups("memory"):
        limits = _numbers(group, "memory.max", "memory.limit_in_bytes")
        for limit in (x for x in limits if x < machine.total):
            # Files that are only cached count as used, yet give way, so the total would mislead.
            words = _words(group / "memory.stat")
            used = dict(zip(words[::2], words[1::2], strict=False))
            free.append(limit - int(used.get("anon") or used.get("total_rss") or 0))
    cores = next(iter(_slurm("CPUS_PER_TASK") + _slurm("CPUS_ON_NODE")), 1)
    for mebibytes in _slurm("MEM_PER_NODE") + [cores * x for x in _slurm("MEM_PER_CPU")]:
        free.append(mebibytes * 2**20 - psutil.Process().memory_info().rss)
    return max(0, min(free))


def _slurm(name: str) -> list[int]:
    """A limit of the job, if it has one. A cluster may enforce it without a control group."""
    value = os.environ.get(f"SLURM_{name}", "")
    return [int(value)] if value.isdigit() and int(value) else []


def _groups(controller: str) -> Iterator[Path]:
    """Linux's control groups of this process, in version 1 or 2, and those that hold them."""
    for _, controllers, path in (x.split(":", 2) for x in _words(OWN_GROUPS) if x.count(":") > 1):
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            root = GROUPS / controller if controllers else GROUPS
            yield from (root / group for group in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in these files. No limit is written as "max" or −1, and is left out."""
    return [int(word) for name in names for word in _words(group / name) if word.isdigit()]


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
