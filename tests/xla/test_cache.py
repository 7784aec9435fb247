import os

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxdpr._xla import cache

TRACED = []


def doubled(x, times):
    TRACED.append(times)
    return {"value": x * times}


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Calls `doubled` as a new process would, and says whether that had to trace it."""
    monkeypatch.setenv("JAXDPR_CACHE", str(tmp_path))

    def call(times=2, size=3):
        cache._kept.cache_clear()
        TRACED.clear()
        found = cache.kept_jit(doubled, np.ones(size, np.float32), times)
        assert found["value"].tolist() == [times] * size
        return bool(TRACED)

    own = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield call
    jax.config.update("jax_compilation_cache_dir", own)
    compilation_cache.reset_cache()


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
