"""Kills, Ctrl-C, a full disk and a second writer lose nothing, and fake nothing."""

import errno
import itertools
import json
import os
import queue
import signal
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr.study import StoreError, open_store
from jaxdpr.study._execute import workers
from jaxdpr.study._execute.confirming import FEW_PATHS
from jaxdpr.study._storage.rows import Rows
from tests.study.toy import Mean, Shrunken, run

OPTIONS = {"method": {"mean": Mean(), "shrunken": Shrunken()}, "paths": 640, "chunk_size": 16}


@pytest.fixture(scope="module")
def unbroken():
    return run(**OPTIONS)


def finished_paths(store, unbroken):
    """How many a store claims, having checked that it shows right values or none."""
    seen = xr.open_zarr(store).load()
    expected = unbroken["error"][: seen.sizes["algorithm"], : seen.sizes["path"]].values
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
    room = itertools.count(60, -1)

    def flush_while_there_is_room(descriptor):
        if next(room) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", flush_while_there_is_room)
        with pytest.raises(OSError, match="run again to resume"):
            run(store=store, **OPTIONS)
    assert 0 < (kept := finished_paths(store, unbroken)) < 1280
    for read in (open_store, lambda store: jd.summarize(xr.open_zarr(store))):
        with pytest.raises(ValueError, match="the study is unfinished"):
            read(store)
    computed.clear()
    xr.testing.assert_identical(run(store=store, **OPTIONS), unbroken)
    assert len(computed) == 1280 - kept + min(kept, FEW_PATHS)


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


@pytest.mark.usefixtures("interruptible")
def test_a_caught_ctrl_c_stops_the_work_and_frees_the_cores(monkeypatch):
    run_chunks, ended = workers.run_chunks, queue.SimpleQueue()

    def interrupting(*arguments):
        threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, 2)).start()
        try:
            return run_chunks(*arguments)
        except CancelledError:
            ended.put("stopped")
            raise

    monkeypatch.setattr(workers, "run_chunks", interrupting)
    with pytest.raises(KeyboardInterrupt):
        run(steps=2_000_000_000, paths=512, chunk_size=512)
    assert ended.get(timeout=300) == "stopped"


def test_no_row_is_marked_finished_before_its_values_are_on_the_disk(store, monkeypatch):
    flushed, order, replace = set(), [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))

    def watched(partial, file):
        assert os.stat(partial).st_ino in flushed
        if "path_status/c" in str(file):
            assert all(x.parent.stat().st_ino in flushed for x in order)
        order.append(Path(file))
        replace(partial, file)

    monkeypatch.setattr(os, "replace", watched)
    run(store=store)
    assert [x.relative_to(store).parts[0] for x in order[-3:]].index("path_status") == 2


def test_a_store_that_is_moved_during_a_study_is_not_made_anew(
    store, unbroken, small_writes, monkeypatch
):
    moved, write = store.with_name("moved"), Rows.write

    def write_and_move(*arguments):
        write(*arguments)
        store.rename(moved)

    with monkeypatch.context() as patched:
        patched.setattr(Rows, "write", write_and_move)
        with pytest.raises(StoreError, match="moved or deleted during the study"):
            run(store=store, **OPTIONS)
    assert not store.exists()
    xr.testing.assert_identical(run(store=moved, **OPTIONS), unbroken)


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
            with pytest.raises(StoreError, match=r"another run is writing.*jaxdpr\.lock"):
                run(store=store, seed=1, **OPTIONS)
        finally:
            released.set()
    xr.testing.assert_identical(first.result(), unbroken)
