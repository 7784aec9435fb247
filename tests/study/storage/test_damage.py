"""A damaged store gives the unbroken study's numbers, or an error that names the file."""

import shutil

import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr.study import StoreError, open_store
from jaxdpr.study._plan import layout
from jaxdpr.study._storage import manifest, reading

RULES = {"mean": jd.stepsizes.SampleMean(), "bakf": jd.stepsizes.BAKF()}
PROBLEM = jd.stepsizes.NoisySignal(10.0)


def run(store, paths=48, rules=RULES, **options):
    options = {"steps": 5, "chunk_size": 16, "grid": {"problem.sigma": [1.0, 2.0]}} | options
    return jd.run(PROBLEM, rules, paths=paths, store=store, progress=False, **options)


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(manifest, "FILE_ROWS", (32, 32))
    monkeypatch.setattr(layout, "SECTION_PATHS", (20, 20))


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in sorted(folder.rglob("*")) if x.is_file()}


@pytest.mark.parametrize("keep", ["paths", "summaries"])
def test_damage_to_any_file(store, keep, monkeypatch):
    monkeypatch.setattr(reading, "SMALL_BYTES", 0)
    random, versions = np.random.default_rng(0), []
    for paths, rules in [(10, {"mean": RULES["mean"]}), (25, RULES), (48, RULES)]:
        run(store, paths, rules, keep=keep)
        versions.append(contents(store))
    unbroken, whole, refused = run(None, keep=keep), versions.pop(), 0
    for name in random.permutation([*whole])[:40]:
        earlier = [each[name] for each in versions if each.get(name, whole[name]) != whole[name]]
        damages = [None, b"", whole[name][: random.integers(len(whole[name]) + 1)], *earlier * 3]
        damage = damages[random.integers(len(damages))]
        (store / name).unlink() if damage is None else (store / name).write_bytes(damage)
        try:
            xr.testing.assert_identical(open_store(store).load(), unbroken)
        except StoreError as error:
            refused += 1
            assert str(store / name) in str(error)  # noqa: PT017
        xr.testing.assert_identical(run(store, keep=keep).load(), unbroken)
        assert contents(store) == whole
    assert 5 < refused < 35


@pytest.mark.parametrize(
    ("lost", "again"),
    [("zarr.json", 0), ("jaxdpr.json", 0), ("step/c/0", 0), ("error/c/1/0/1/0", 16)],
)
def test_only_the_paths_of_a_damaged_file_are_lost(store, computed, lost, again):
    whole = run(store)
    (store / lost).write_bytes(b"")
    computed.clear()
    xr.testing.assert_identical(run(store), whole)
    checked = 32 + 48 if again else 0  # the sound paths of that method's two cells
    assert len(computed) == again + checked
    xr.testing.assert_equal(xr.open_zarr(store).drop_vars("path_status"), whole)


def test_a_shorter_run_marks_the_rest_of_a_torn_file_unfinished(store):
    whole = run(store)
    (store / "error/c/0/0/0/0").write_bytes(b"torn")
    xr.testing.assert_equal(run(store, paths=8), whole.isel(path=slice(8)))
    assert (xr.open_zarr(store)["path_status"][0, 0, 8:32] == -1).all()
    with pytest.raises(StoreError, match="the study is unfinished"):
        open_store(store)


@pytest.mark.parametrize("source", ["other/error/c/0/0/0/0", "study.zarr/error/c/0/1/0/0"])
def test_a_whole_file_from_elsewhere_is_found(store, source):
    whole = run(store)
    run(store.with_name("other"), seed=1)
    shutil.copy(store.parent / source, store / "error/c/0/0/0/0")
    with pytest.raises(StoreError, match="error/c/0/0/0/0"):
        open_store(store)
    xr.testing.assert_identical(run(store), whole)


def test_a_backup_laid_over_a_store_leaves_no_rows_of_a_later_method(store):
    first, backup = {"mean": RULES["mean"]}, store.with_name("backup")
    run(store, rules=first)
    shutil.copytree(store, backup)
    run(store)
    shutil.copytree(backup, store, dirs_exist_ok=True)
    other = first | {"harmonic": jd.stepsizes.Harmonic()}
    run(store, 8, other)
    xr.testing.assert_equal(run(store, rules=other), run(None, rules=other))


def test_a_store_that_lost_both_manifests_is_left_alone(store):
    run(store)
    for name in ("zarr.json", "jaxdpr.json"):
        (store / name).write_bytes(b"")
    before = contents(store)
    with pytest.raises(StoreError, match=r"zarr\.json' is missing or damaged"):
        run(store)
    assert contents(store) == before
