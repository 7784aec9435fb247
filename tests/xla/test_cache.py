import os

import jax
import numpy as np
import pytest
import xarray as xr
from jax.experimental.compilation_cache import compilation_cache

from jaxdpr import stepsizes
from jaxdpr._xla import cache
from jaxdpr.study._execute import workers
from jaxdpr.study._plan import computation
from tests.study.toy import run

TRACED = []


def doubled(x, times):
    TRACED.append(times)
    return {"value": x * times}


@pytest.fixture(autouse=True)
def our_cache_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDPR_CACHE", str(tmp_path))
    monkeypatch.setattr(cache.Entry, "has_met_jaxs_cache", False)
    own = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield
    jax.config.update("jax_compilation_cache_dir", own)
    compilation_cache.reset_cache()


@pytest.fixture
def call():
    """Calls `doubled` as a new process would, and says whether that had to trace it."""

    def call(times=2, size=3):
        cache._kept.cache_clear()
        TRACED.clear()
        found = cache.kept_jit(doubled, np.ones(size, np.float32), times)
        assert found["value"].tolist() == [times] * size
        return bool(TRACED)

    return call


def test_a_program_is_traced_once_for_all_processes(call, monkeypatch):
    assert [call(), call(), call(times=3), call(size=4), call()] == [True, False, True, True, False]
    with jax.enable_x64():
        assert call()
    monkeypatch.setattr(cache, "software", lambda: "a later release")
    assert call()


@pytest.mark.parametrize("damage", [lambda _: b"", lambda x: x[:-9], lambda x: x[::-1]])
def test_a_damaged_file_costs_only_time(call, tmp_path, damage):
    call()
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [call(), call()] == [True, False]


def test_a_file_under_anothers_name_is_not_used(call, tmp_path):
    call(2)
    (first,) = tmp_path.iterdir()
    call(3)
    (second,) = set(tmp_path.iterdir()) - {first}
    first.write_bytes(second.read_bytes())
    assert call(2)


def test_nothing_is_kept_once_jaxs_own_cache_has_been_on(call, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "jax"))
    cache.Entry("any")
    jax.config.update("jax_compilation_cache_dir", None)
    assert [call(), call()] == [True, True]


def test_the_folder_is_bounded(call, tmp_path, monkeypatch):
    call(5)
    monkeypatch.setattr(cache, "LARGEST_BYTES", 2.5 * next(tmp_path.iterdir()).stat().st_size)
    for times in (2, 3, 4):
        call(times)
    assert len(list(tmp_path.iterdir())) == 2
    assert not call(4)


@pytest.mark.parametrize("setting", ["0", f"{os.devnull}/folder", "shared"])
def test_it_can_be_off_or_out_of_reach(call, tmp_path, monkeypatch, setting):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("JAXDPR_CACHE", str(tmp_path) if setting == "shared" else setting)
    assert [call(), call()] == [True, True]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_own", [False, True])
def test_a_study_is_compiled_once_for_all_processes_and_an_edit_anew(is_own, tmp_path, monkeypatch):
    jax.clear_caches()  # of programs that other tests took from JAX's cache
    compilations, save = [], cache.Entry.save_program
    monkeypatch.setattr(cache.Entry, "save_program", lambda *x: compilations.append(save(*x)))

    def study(scale=1.0):
        """As a new process would run it."""
        for remembered in (workers._compiled_for, computation._footprints):
            remembered.cache_clear()
        compilations.clear()
        problem = stepsizes.NoisySignal((lambda k: scale / k) if is_own else 1.0)
        return run(problem, stepsizes.Harmonic(), record=range(1, 70)), len(compilations)

    settings, (first, compiled) = dict(jax.config.values), study()
    assert compiled
    xr.testing.assert_identical((again := study())[0], first)
    assert (again[1], jax.config.values) == (0, settings)
    assert study(2.0)[0].equals(first) != is_own
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    xr.testing.assert_identical(study()[0], first)
