"""Devices and clusters give the numbers of one device."""

import json
import os
import signal
import time

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr._xla.machine import devices
from jaxdpr.study import open_store
from jaxdpr.study._execute import cluster, dispatch, stretches, workers
from jaxdpr.study._plan import computation
from jaxdpr.study._storage import results
from tests.study.toy import Constant, Mean, Shrunken, run


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, **options) as local,
        local.get_client() as client,
    ):
        yield client


def test_a_fresh_process_with_three_devices_resumes_a_store(store, python):
    script = """if True:
        import json, sys, threading, jax
        jax.config.update("jax_num_cpu_devices", 3)
        from jaxdpr._xla.machine import devices
        from jaxdpr.study._execute import workers
        from tests.study.toy import run
        early = [name for name in ("xarray", "pandas", "zarr", "dask") if name in sys.modules]
        used, run_chunks, meeting = set(), workers.run_chunks, threading.Barrier(3)
        def watched(program, *arguments):
            if len(used) < 3:
                meeting.wait()
            used.update(d.id for d in program.compiled.output_shardings[1]["error"].device_set)
            return run_chunks(program, *arguments)
        workers.run_chunks, devices.CORES = watched, 1
        run(paths=96, chunk_size=16, store=sys.argv[1])
        print(json.dumps([early, sorted(used)]))
    """
    run(paths=48, chunk_size=16, store=store)
    assert json.loads(python("-c", script, store).communicate()[0]) == [[], [0, 1, 2]]
    xr.testing.assert_identical(open_store(store), run(paths=96, chunk_size=16))


def test_a_cluster_runs_code_that_its_workers_cannot_import(client, float64):
    class Halved(Shrunken):
        def estimate(self, state):
            return super().estimate(state) / 2

    options = {"method": Halved(), "grid": {"method.strength": [1.0, 2.0]}, "chunk_size": 32}
    remote = run(executor=client, **options)
    assert remote["error"].dtype == np.float64
    xr.testing.assert_identical(remote, run(**options))


def test_killing_a_worker_changes_no_number(client, small_writes, monkeypatch):
    victims, write = [min(client.run(os.getpid).values())], results.InMemory.write

    def kill_after_the_first_result(self, pieces):
        write(self, pieces)
        if pieces and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(results.InMemory, "write", kill_after_the_first_result)
    remote = run(paths=1000, chunk_size=16, executor=client)
    assert not victims
    xr.testing.assert_identical(remote, run(paths=1000, chunk_size=16))


def test_a_cluster_stops_the_chunks_of_an_interrupted_study(client, monkeypatch):
    def interrupt_once_running(futures, *arguments):
        while not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
            time.sleep(0.01)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(dispatch, "wait", interrupt_once_running)
        with pytest.raises(KeyboardInterrupt):
            run(steps=2_000_000_000, paths=2048, executor=client)
    xr.testing.assert_identical(run(executor=client), run())  # which needs a free worker


def test_a_fork_gets_an_error_and_no_hang(python):
    script = """if True:
        import os, warnings, jax, jaxdpr as jd
        warnings.simplefilter("ignore")
        jax.numpy.ones(2).block_until_ready()
        if not os.fork():
            problem, rule = jd.stepsizes.NoisySignal(1.0), jd.stepsizes.SampleMean()
            for call in (
                lambda: jd.run(problem, rule, steps=2, paths=2),
                lambda: jd.replay(problem, rule, steps=2),
                lambda: jd.isotonic_regression([2.0, 1.0]),
                lambda: jd.stepsizes.smooth(rule, [2.0, 1.0]),
            ):
                try:
                    call()
                except RuntimeError as error:
                    print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert python("-c", script).communicate(timeout=300)[0].count('get_context("spawn")') == 4


def test_stretches_of_any_length_change_no_number(monkeypatch):
    whole = run(method=Shrunken(), steps=150, record=[1, 2, 64, 65, 100])
    monkeypatch.setattr(stretches.Stretches, "_pace", lambda self, *_: setattr(self, "length", 7))
    xr.testing.assert_identical(
        run(method=Shrunken(), steps=150, record=[1, 2, 64, 65, 100]), whole
    )


def test_chunks_shrink_to_the_compilers_figure(monkeypatch):
    """The estimate is made to miss 0.4 MB of scratch memory a path."""

    class Sorting(Mean):
        def tell(self, key, state, action, y, n):
            return super().tell(key, state, action, jnp.cumsum(y + jnp.arange(1e5))[n], n)

    hardware, used, run_chunks = devices.Hardware("cpu", 2, 2**23), [], workers.run_chunks

    def watched(program, *arguments):
        used.append(devices.memory_needed(program.compiled))
        return run_chunks(program, *arguments)

    monkeypatch.setattr(workers, "find_hardware", lambda: hardware)
    monkeypatch.setattr(workers, "run_chunks", watched)
    assert jd.study.dry_run(Constant(), Sorting(), steps=2, paths=128).chunk_size <= 8
    monkeypatch.setattr(computation, "largest_value", lambda _: 0)
    assert jd.study.dry_run(Constant(), Sorting(), steps=2, paths=128).chunk_size >= 64
    assert run(method=Sorting(), steps=2, paths=128)["error"].notnull().all()
    assert max(used) <= hardware.memory_bytes
    with pytest.raises(MemoryError, match="chunk_size=64 needs"):
        run(method=Sorting(), steps=2, paths=128, chunk_size=64)


def test_a_dry_run_foretells_a_study_without_compiling(store, compilations):
    grid = {"method.every": [4, 6], "problem.sigma": [1.0, 2.0, 3.0]}
    options = {"steps": 14, "paths": 32, "grid": grid, "chunk_size": 16, "store": store}
    costs = jd.study.dry_run(Constant(), Shrunken(), **options)
    assert not compilations
    assert not store.exists()
    in_memory = run(method=Shrunken(), **options | {"store": None})
    run(method=Shrunken(), **options)
    assert (costs.compilations, costs.chunks) == (len(compilations), 12)
    assert costs.result_bytes == sum(variable.nbytes for variable in in_memory.values())
    checksums = 6 * 32 * 3 * 4
    assert costs.store_bytes == pytest.approx(xr.open_zarr(store).nbytes + checksums, rel=0.01)
    assert "12 of up to 16 paths" in str(costs)


def test_chunks_suit_the_device_and_fit_its_memory(monkeypatch):
    def costs(*hardware, steps=100):
        monkeypatch.setattr(
            "jaxdpr.study._execute.workers.find_hardware", lambda: devices.Hardware(*hardware)
        )
        return jd.study.dry_run(Constant(), Mean(), steps=steps, paths=2**23)

    assert costs("cpu", 4, 2**34).chunk_size == devices.SHORT_CPU_ROWS
    assert costs("cpu", 4, 2**34, steps=10**5).chunk_size == devices.CPU_ROWS[1]
    assert costs("gpu", 4, 2**36).chunk_size == devices.GPU_ROWS[1]
    assert 2**21 < costs("gpu", 4, 2**24).worker_bytes <= 2**23


def test_a_result_names_the_device_of_the_workers(client, monkeypatch):
    """Here the workers claim a GPU, and run what they get on their CPU."""
    start = cluster.Cluster.__init__

    def claim_a_gpu(self, client):
        start(self, client)
        self.one_worker = self.one_worker._replace(platform="gpu")

    monkeypatch.setattr(cluster.Cluster, "__init__", claim_a_gpu)
    assert run(executor=client, chunk_size=16).attrs["backend"] == "gpu"
