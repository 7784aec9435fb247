import json
import pickle
import shutil

import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr.study import StoreError, open_store
from jaxdpr.study._execute import confirming
from jaxdpr.study._storage import reading
from tests.study import toy
from tests.study.toy import Constant, Mean, Shrunken

METHODS = {"mean": Mean(), "shrunken": Shrunken()}


def run(**options):
    return toy.run(**{"method": METHODS, "paths": 40, "chunk_size": 16} | options)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_stored_study_equals_one_in_memory_and_opens_with_xarray_alone(store):
    grid = {"problem.sigma": [1.0, 2.0], "method.strength": {"none": 0.0, "much": 9.0}}
    in_memory = run(grid=grid)
    xr.testing.assert_identical(run(grid=grid, store=store), in_memory)
    xr.testing.assert_identical(open_store(store), in_memory)
    plain = xr.open_zarr(store)
    xr.testing.assert_equal(plain.drop_vars("path_status"), in_memory)
    xr.testing.assert_equal(jd.summarize(plain), jd.summarize(in_memory))


def test_a_finished_store_is_read_and_not_touched(store, computed):
    first, before = run(store=store), contents(store)
    computed.clear()
    xr.testing.assert_identical(run(store=store, chunk_size=None), first)
    part = run(store=store, method={"shrunken": Shrunken()}, paths=7)
    xr.testing.assert_equal(part, first.isel({"algorithm": [1], "path": slice(7)}))
    assert not computed
    assert contents(store) == before


def test_more_paths_and_new_methods_run_what_is_new_and_a_few_old_paths(
    store, computed, monkeypatch
):
    monkeypatch.setattr(confirming, "FEW_PATHS", 1)
    run(store=store, method={"mean": Mean()}, paths=21)
    computed.clear()
    run(store=store, method={"mean": Mean()})
    assert sorted(computed) == [*range(16), *range(21, 40)]
    computed.clear()
    reordered = run(store=store, method=dict(reversed(METHODS.items())))
    assert sorted(computed) == list(range(40))
    xr.testing.assert_equal(reordered.isel(algorithm=[1, 0]), run())
    xr.testing.assert_identical(open_store(store), run())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed is 1, but 0 in the store"),
        ({"steps": 101}, "steps is 101, but 100 in the store"),
        ({"record": [5]}, r"record is \[5, 100\]"),
        ({"problem": Constant(sigma=3.0)}, "problem.sigma is 3.0, but 2.0 in the store"),
        ({"method": {"shrunken": Shrunken(4.0)}}, r"method\['shrunken'\].strength is 4.0, but 1.0"),
        ({"method": {"mean": Shrunken()}}, r"method\['mean'\] is Shrunken, but Mean"),
        ({"method": Mean()}, "dimensions is"),
        ({"grid": {"problem.sigma": [2.0]}}, "problem.sigma"),
        ({"metrics": {"y": "state.last"}}, r"metrics is \['y'\], but \[\]"),
        ({"keep": "summaries"}, "keep is 'summaries'"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(store, change, message):
    run(store=store, paths=16)
    before = contents(store)
    with pytest.raises(StoreError, match=message):
        run(store=store, **change)
    assert contents(store) == before


def test_another_precision_is_refused(store, request):
    run(store=store)
    request.getfixturevalue("float64")
    with pytest.raises(StoreError, match="precision is 'float64', but 'float32'"):
        run(store=store)


def test_a_method_that_fails_at_once_can_be_mended_under_its_name(store):
    class Broken(Mean):
        def tell(self, key, state, action, y, n):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(store=store, method={"mean": Broken()})
    xr.testing.assert_identical(run(store=store), run())


@pytest.mark.parametrize(
    ("name", "text"),
    [("notes.txt", "mine"), ("zarr.json", '{"attributes": {}}'), ("zarr.json", "")],
)
def test_a_folder_that_is_not_a_store_is_never_written_into(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for place in (tmp_path, tmp_path / name):
        with pytest.raises(StoreError, match="is not a jaxdpr store"):
            run(store=place)
    assert contents(tmp_path) == {tmp_path / name: text.encode()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"store": 3}, "must be the path of a folder"),
        ({"store": ""}, "must be the path of a folder"),
        ({"metrics": {"y/n": "estimate"}}, "cannot name a folder"),
        ({"metrics": {"path_status": "estimate"}}, "use the name 'path_status' already"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"keep": "all"}, "keep must be"),
        ({"executor": "cluster"}, "executor must be"),
    ],
)
def test_bad_input_creates_no_store(store, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(**{"store": store} | options)
    assert not store.exists()


def test_a_large_result_stays_on_disk_and_a_small_one_outlives_its_store(store, monkeypatch):
    small = run(store=store)
    monkeypatch.setattr(reading, "SMALL_BYTES", 0)
    large = run(store=store)
    xr.testing.assert_identical(jd.summarize(large), jd.summarize(small))
    some = {"path": [30, 2, 2], "step": -1}
    xr.testing.assert_identical(run(store=store).isel(some), small.isel(some))
    unread = [run(store=store) for _ in range(3)]
    run(store=store, paths=50)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(unread.pop())), small)
    shutil.rmtree(store)
    with pytest.raises(StoreError, match="moved or deleted"):
        unread.pop().load()
    run(store=store, seed=1)
    with pytest.raises(StoreError, match="is missing, damaged or replaced"):
        unread.pop().load()
    xr.testing.assert_identical(small, run())


def test_what_a_file_manager_leaves_is_no_obstacle(store):
    store.mkdir()
    (store / ".DS_Store").write_bytes(b"\0")
    first = run(store=store, paths=8)
    (store / "error" / "c" / ".DS_Store").write_bytes(b"\0")
    xr.testing.assert_equal(run(store=store).isel(path=slice(8)), first)


def test_a_store_can_be_moved_and_takes_no_nan_for_a_loss(store, computed):
    class Shy(Shrunken):
        def diagnostics(self, state):
            return {"count": state.count} if self.every == 1 else {}

    options = {"method": Shy(), "grid": {"method.every": [1, 2]}, "paths": 1}
    first = run(store=store, **options)
    assert first["count"][1].isnull().all()
    computed.clear()
    xr.testing.assert_identical(run(store=store.rename(store.with_name("new")), **options), first)
    assert not computed


def test_failed_paths_are_remembered(store):
    for _ in range(2):
        with pytest.warns(jd.study.NonFiniteWarning, match="40 of 40 paths"):
            run(problem=Constant(value=np.inf), method=Mean(), store=store)


def test_a_later_format_is_refused(store):
    run(store=store)
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["jaxdpr_store"] = '{"format": 3}'
    (store / "zarr.json").write_text(json.dumps(root))
    for use in (open_store, lambda store: run(store=store)):
        with pytest.raises(StoreError, match="format 3, which needs a newer jaxdpr"):
            use(store)
