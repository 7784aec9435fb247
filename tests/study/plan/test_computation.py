"""Users' code is known by what it computes, whatever it reads, and must be pure."""

import itertools
import os
import random

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr import stepsizes as ss
from jaxdpr._xla import cache
from jaxdpr.study import StoreError
from tests.study import toy
from tests.study.toy import Constant, Mean

TABLE = np.ones(10)


def level():
    return float(os.environ["LEVEL"])


def up(k):
    return level() + 0 * k


class Jitted(eqx.Module):
    @eqx.filter_jit
    def __call__(self, k):
        return up(k)


SIGNALS = {
    "environment": up,
    "jitted function": jax.jit(up),
    "jitted method": Jitted(),
    "branch": lambda k: jax.lax.cond(k > 0, up, jnp.sin, k),
    "array edited in place": lambda k: jnp.asarray(TABLE)[5] + 0 * k,
}


@pytest.fixture
def set_level(monkeypatch):
    def set_to(value):
        monkeypatch.setenv("LEVEL", str(value))
        TABLE[5] = value

    set_to(1.0)
    return set_to


def run(signal, **options):
    options = {"steps": 2, "metrics": {"estimate": "estimate"}} | options
    return toy.run(ss.NoisySignal(signal, 1e-3), ss.SampleMean(), **options)["estimate"]


@pytest.mark.parametrize("name", SIGNALS)
def test_an_edit_gives_the_new_answer_and_a_store_refuses_it(name, store, set_level):
    first = run(SIGNALS[name], store=store)
    set_level(2.0)
    np.testing.assert_allclose(run(SIGNALS[name]), 2, atol=0.01)
    for paths in (16, 20):
        with pytest.raises(StoreError, match="differs in path"):
            run(SIGNALS[name], store=store, paths=paths)
    set_level(1.0)
    xr.testing.assert_equal(run(SIGNALS[name], store=store, paths=20)[:16], first)


def test_every_function_that_takes_code_sees_an_edit(set_level):
    class Mine(ss.Schedule):
        def at(self, n):
            return up(n) / 4

    class Flat(jd.curves.CurveMethod):
        def estimate(self, state):
            return up(state.belief.mean)

    def answers():
        table = {"x": [1, 1, 2, 2], "y": [1.0, 1.5, 3.0, 3.5]}
        advisor = jd.data.Advisor(table, x="x", y="y", sigma=1.0, method=Flat())
        return [
            4 * ss.smooth(Mine(), [0.0, 1.0]).estimate[-1],
            4 * ss.smooth(Mine(), np.tile(np.arange(2.0), (2**17, 1))).estimate[-1, -1],
            -ss.exact_error([0.0], up, initial=0.0).bias[0],
            jd.replay(ss.NoisySignal(up, 0.0), ss.SampleMean(), steps=1).estimate[0],
            *next(iter(advisor.ask().curves.values())).fit,
        ]

    np.testing.assert_allclose(answers(), 1)
    set_level(2.0)
    np.testing.assert_allclose(answers(), 2)


def test_an_identical_lambda_compiles_nothing(compilations):
    for _ in range(2):
        compilations.clear()
        run(lambda k: 1 / k, metrics={"estimate": lambda now: 3 * now.estimate})
        run(1.0, metrics={"estimate": lambda now: 5 * now.estimate})
        ss.exact_error([0.5], lambda k: 1 / k)
    assert not compilations


def test_built_in_parts_are_not_traced_again(monkeypatch):
    first = run(ss.Decaying())
    monkeypatch.setattr(ss.NoisySignal, "observe", None)
    xr.testing.assert_identical(run(ss.Decaying()), first)


def test_an_edit_that_shows_on_one_path_in_a_thousand_is_found(store):
    def capped(cap):
        return {"metrics": {"capped": lambda now: jnp.minimum(now.estimate, cap)}, "steps": 1}

    top = toy.run(paths=1000, store=store, **capped(99.0))["capped"].values.ravel()
    assert top.argmax() > 64
    with pytest.raises(StoreError, match=f"differs in path {top.argmax()}"):
        toy.run(paths=2000, chunk_size=16, store=store, **capped(float(np.sort(top)[-2])))


def test_an_edit_that_changes_no_stored_path_is_checked_once(store, computed):
    toy.run(store=store, paths=100, metrics={"twice": lambda now: 2 * now.estimate})
    for expected in (100, 0):
        computed.clear()
        toy.run(store=store, paths=100, metrics={"twice": lambda now: now.estimate + now.estimate})
        assert len(computed) == expected


def test_other_software_extends_a_store_only_if_it_agrees(store, monkeypatch):
    options = {"problem": ss.NoisySignal(1.0), "method": ss.Harmonic(), "store": store}
    first = toy.run(**options)
    monkeypatch.setattr(cache, "software", lambda: "a later release")
    xr.testing.assert_equal(toy.run(paths=20, **options).isel(path=slice(16)), first)
    monkeypatch.setattr(cache, "software", lambda: "one that changed a rule")
    monkeypatch.setattr(ss.Harmonic, "at", lambda self, n: 1 / n)
    with pytest.raises(StoreError, match="the software has changed"):
        toy.run(paths=160, chunk_size=160, **options)  # a new size, so that it is compiled anew


COUNTER, GENERATOR, KEY = itertools.count(), np.random.default_rng(0), jax.random.key(0)
FROZEN = {
    "global": lambda key, shape: np.random.standard_normal(shape),  # noqa: NPY002
    "generator": lambda key, shape: GENERATOR.normal(size=shape),
    "seeded anew": lambda key, shape: np.random.default_rng(1).normal(size=shape),
    "python": lambda key, shape: jax.random.normal(key, shape) + float(random.random() > 2),
    "counter": lambda key, shape: jax.random.normal(key, shape) + next(COUNTER),
    "own key": lambda key, shape: jax.random.normal(jax.random.key(0), shape),
    "global key": lambda key, shape: jax.random.normal(KEY, shape),
}


@pytest.mark.parametrize("name", FROZEN)
def test_randomness_that_tracing_would_freeze_is_refused(name):
    problem = jd.curves.NoisyCurve([2, 1], 1.0, noise_sampler=FROZEN[name])
    with pytest.raises(jd.ContractError, match=r"NoisyCurve\.noise.* has hidden randomness"):
        toy.run(problem, jd.curves.RawMeans())


def told(change):
    class Changed(Mean):
        def tell(self, key, state, action, y, n):
            return super().tell(key, state, action, change(key, y, n), n)

    return Changed()


def test_a_key_that_is_made_from_the_clock_alone_is_refused():
    with pytest.raises(jd.ContractError, match=r"Changed\.tell has hidden randomness"):
        toy.run(method=told(lambda key, y, n: y + jax.random.normal(jax.random.fold_in(KEY, n))))


def test_a_fixed_key_in_the_world_is_refused_and_a_seeded_generator_reported():
    class Keyed(Constant):
        def init(self, key):
            return jax.random.PRNGKey(0)

        def observe(self, world, action, noise, n):
            world, own = jax.random.split(world)
            return world, jax.random.normal(own)

    class Seeded(Constant):
        def observe(self, world, action, noise, n):
            return world, np.random.default_rng(42).normal()

    with pytest.raises(jd.ContractError, match="has hidden randomness"):
        toy.run(Keyed())
    with pytest.warns(UserWarning, match="all paths are the same"):
        toy.run(Seeded())


@pytest.mark.parametrize("change", [lambda x, by: x + by / 8, lambda x, by: (x > 0) * 10**6 + by])
def test_a_small_edit_of_a_large_value_is_no_rounding(store, change):
    def run(by, paths):
        metrics = {"own": lambda now: change(now.estimate, by)}
        with jax.numpy_dtype_promotion("standard"):
            return toy.run(Constant(1e5, 10.0), steps=2, paths=paths, metrics=metrics, store=store)

    run(0, 16)
    with pytest.raises(StoreError, match="'own' differs"):
        run(1, 32)


def test_other_software_must_agree_in_every_cell(store, monkeypatch):
    def run(cap):
        metrics = {"capped": lambda now: jnp.minimum(now.estimate, cap)}
        return toy.run(
            store=store, metrics=metrics, grid={"problem.value": [0.0, 50.0, *np.arange(1.0, 7)]}
        )

    run(100.0)
    monkeypatch.setattr(cache, "software", lambda: "a later release")
    with pytest.raises(StoreError, match="'capped' differs"):
        run(30.0)


def test_a_host_callback_is_refused():
    with pytest.raises(jd.ContractError, match="calls back to Python"):
        toy.run(method=told(lambda key, y, n: jax.pure_callback(abs, y, y)))


@pytest.mark.parametrize("paths", [1, 5])
def test_a_debugging_callback_is_called_once_a_measurement(paths):
    seen = []
    method = told(lambda key, y, n: (jax.debug.callback(seen.append, y), y)[1])
    result = toy.run(method=method, steps=20, paths=paths, record=[20])
    assert len(seen) == 20 * paths
    assert np.mean(seen) - 3 == pytest.approx(result["error"].mean().item(), abs=1e-5)


def test_poisson_takes_every_key_as_given():
    class Counts(Constant):
        def init(self, key):
            return jax.random.poisson(key, 1.0)

        def noise(self, key, steps):
            return jax.random.split(key, steps)

        def observe(self, world, action, noise, n):
            return world, jax.random.poisson(noise, self.value).astype(float)

    class Keeper(Mean):
        def init(self, key, known):
            return super().init(key, known), key

        def tell(self, key, state, action, y, n):
            kept, used = jax.random.split(state[1])
            extra = jax.random.poisson(key, 2.0) + jax.random.poisson(used, 4.0)
            return super().tell(key, state[0], action, y + extra.astype(float), n), kept

        def estimate(self, state):
            return super().estimate(state[0]) + 0 * jax.random.poisson(state[1], 1.0).astype(float)

    errors = toy.run(Counts(), Keeper(), steps=10, paths=1000, record=[10])["error"]
    assert errors.mean() == pytest.approx(6, abs=4 * 0.03)
    assert errors.var() == pytest.approx(0.9, rel=4 * (2 / 1000) ** 0.5)
