"""Kills, Ctrl-C, a full disk and a second writer lose nothing, and fake nothing."""

import errno
import itertools
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr

import jaxdpr as jd
from jaxdpr.study import StoreError, open_store
from jaxdpr.study._execute import workers
from tests.study.toy import Mean, Shrunken, run

OPTIONS = {"method": {"mean": Mean(), "shrunken": Shrunken()}, "paths": 640, "chunk_size": 16}


@pytest.fixture(scope="module")
def unbroken():
    return run(**OPTIONS)


def finished_paths(store, unbroken):
    """How many a store claims, having checked that it shows right values or none."""
    seen = xr.open_zarr(store).load()
    expected = unbroken["error"][: seen.sizes["method"], : seen.sizes["path"]].values
    error, finished = seen["error"].values, seen["path_status"].values == 0
    np.testing.assert_array_equal(error[finished], expected[finished])
    assert (np.isnan(error) | (error == expected)).all()
    return finished.sum()


def test_twenty_kills_change_no_number(store, python, unbroken):
    assert python("-m", "tests.study.storage.crashes", store).wait() == 0
    wrecks = [store.with_name(f"wreck{index}") for index in range(20)]
    roots = {wreck: wreck / "zarr.json" for wreck in wrecks if (wreck / "zarr.json").exists()}
    readable = [
        k for k, v in roots.items() if json.loads(v.read_text()).get("consolidated_metadata")
    ]
    progress = [finished_paths(wreck, unbroken) for wreck in readable]
    assert progress == sorted(progress)
    assert len(set(progress)) > 3
    assert len(readable) < len(wrecks)  # some died while the store was being made
    xr.testing.assert_identical(run(store=store, **OPTIONS), unbroken)


def test_a_full_disk_loses_nothing(store, unbroken, small_writes, computed, monkeypatch):
    room, write = itertools.count(30, -1), zarr.storage.LocalStore.set

    async def write_while_there_is_room(*arguments, **options):
        if next(room) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        await write(*arguments, **options)

    with monkeypatch.context() as full:
        full.setattr(zarr.storage.LocalStore, "set", write_while_there_is_room)
        with pytest.raises(OSError, match="run again to resume"):
            run(store=store, **OPTIONS)
    assert 0 < (kept := finished_paths(store, unbroken)) < 1280
    for read in (open_store, lambda store: jd.summarize(xr.open_zarr(store))):
        with pytest.raises(ValueError, match="the study is unfinished"):
            read(store)
    computed.clear()
    xr.testing.assert_identical(run(store=store, **OPTIONS), unbroken)
    assert len(computed) == 1280 - kept


@pytest.fixture
def interruptible():
    """A shell makes its background jobs, and so their children, ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_keeps_every_finished_chunk_and_waits_for_no_other(store, unbroken, monkeypatch):
    run_chunks, calls, released = workers.run_chunks, itertools.count(), threading.Event()
    everyone_stuck = threading.Barrier(
        workers.find_hardware().workers,
        lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT),
    )

    def stuck_after_five(*arguments):
        if next(calls) >= 5:
            everyone_stuck.wait()
            released.wait()
        return run_chunks(*arguments)

    monkeypatch.setattr(workers, "run_chunks", stuck_after_five)
    with pytest.raises(KeyboardInterrupt):
        run(store=store, **OPTIONS)
    released.set()
    assert finished_paths(store, unbroken) == 5 * 16


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_ends_a_script_in_the_middle_of_an_endless_chunk(python):
    script = """if True:
        from jaxdpr.study._execute import workers
        from tests.study.toy import run
        def announced(*arguments, run_chunks=workers.run_chunks):
            print("running", flush=True)
            return run_chunks(*arguments)
        workers.run_chunks = announced
        run(steps=2_000_000_000, paths=512, chunk_size=512)
    """
    process = python("-c", script)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=300) == -signal.SIGINT


def test_a_second_run_on_a_busy_store_is_refused(store, unbroken, monkeypatch):
    run_chunks, began, released = workers.run_chunks, threading.Event(), threading.Event()

    def held(*arguments):
        began.set()
        released.wait()
        return run_chunks(*arguments)

    monkeypatch.setattr(workers, "run_chunks", held)
    with ThreadPoolExecutor(1) as background:
        first = background.submit(run, store=store, **OPTIONS)
        began.wait()
        try:
            with pytest.raises(StoreError, match="another run is writing"):
                run(store=store, seed=1, **OPTIONS)
        finally:
            released.set()
    xr.testing.assert_identical(first.result(), unbroken)
