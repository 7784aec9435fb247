import os

import psutil
import pytest

from jaxdpr._xla.machine import process

MIB = 2**20
VERSION_2 = {
    "own": "0::/slurm/job/step\n",
    "slurm/job/step/memory.max": "max\n",
    "slurm/job/step/cpu.max": "max 100000\n",
    "slurm/job/memory.max": f"{64 * MIB}\n",
    "slurm/job/memory.stat": f"anon {24 * MIB}\nfile {30 * MIB}\n",
    "slurm/job/cpu.max": "250000 100000\n",
}
VERSION_1 = {  # in a container, whose own group is the root that it sees
    "own": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
    "memory/memory.limit_in_bytes": f"{64 * MIB}\n",
    "memory/memory.stat": f"total_cache {30 * MIB}\ntotal_rss {24 * MIB}\n",
    "cpu/cpu.cfs_quota_us": "250000\n",
    "cpu/cpu.cfs_period_us": "100000\n",
}


@pytest.fixture(autouse=True)
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(process, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_limits_of_a_control_group_hold(tmp_path, files):
    assert process.usable_cores() == 64
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (process.usable_cores(), process.free_memory()) == (3, 40 * MIB)


def test_the_limits_of_a_slurm_job_hold(monkeypatch):
    used = psutil.Process().memory_info().rss
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str((used // MIB + 100) // 4))
    assert process.usable_cores() == 4
    assert process.free_memory() == pytest.approx(100 * MIB, abs=20 * MIB)
