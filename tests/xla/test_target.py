"""The forms that a GPU gets are right on any device, so they are tested on the CPU too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdpr import rarely
from jaxdpr._xla.batching import when
from jaxdpr._xla.loops import light_loop
from jaxdpr._xla.machine.target import is_for_cpu, tracing_for
from jaxdpr._xla.tracing.jaxprs import equations
from jaxdpr._xla.tracing.rows import map_rows
from jaxdpr.study._execute import workers
from jaxdpr.study._plan.program import Program
from tests.xla.studies import CHOOSING, SMOOTH, assert_same_mean


@pytest.mark.parametrize("study", [SMOOTH["bakf"], CHOOSING["dprr"]], ids=["bakf", "dprr"])
def test_a_study_is_the_same_in_the_forms_for_a_gpu(study, monkeypatch):
    expected, lower = study(paths=32), Program.lower
    monkeypatch.setattr(Program, "lower", lambda self, inputs, _: lower(self, inputs, "gpu"))
    monkeypatch.setattr(workers, "_compiled_for", lambda *_: {})
    found = study(paths=32)
    assert_same_mean(found, expected)
    for name, values in expected.items():
        assert np.isclose(found[name], values, rtol=1e-3, atol=1e-4).mean() > 0.95


def test_a_function_is_traced_anew_for_another_platform():
    asks = jax.jit(lambda: is_for_cpu())
    for platform in "cpu", "gpu", "cpu":
        with tracing_for(platform):
            assert asks() == (platform == "cpu")


@pytest.mark.parametrize(("start", "stop"), [(0, 64), (5, 6), (3, 50), (60, 64), (7, 7)])
def test_steps_in_groups_stop_where_they_should(start, stop):
    def step(state, x, index):
        return 0.5 * state + x * index.astype(float)

    inputs, expected = np.random.default_rng(0).random((64, 3), np.float32), np.zeros(3)
    for index in range(start, stop):
        expected = 0.5 * expected + inputs[index] * index
    with tracing_for("gpu"):
        found = light_loop(step, jnp.zeros(3), jnp.array(inputs), *jnp.array([start, stop]))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_step_that_prints_or_branches_is_taken_once_each():
    seen = []

    def step(state, x, index):
        jax.debug.callback(lambda index: seen.append(int(index)), index, ordered=True)
        return state + x

    with tracing_for("gpu"):
        light_loop(step, jnp.zeros(2), jnp.ones((64, 2)), jnp.int32(2), jnp.int32(5))
    jax.effects_barrier()
    assert seen == [2, 3, 4]


@pytest.mark.parametrize("share", [0.0, 0.005, 0.5, 1.0])
def test_only_the_paths_that_are_due_are_updated_and_only_once(share):
    due, x = np.random.default_rng(0).random(1000) < share, np.arange(1000, dtype=np.int32)

    def update(due, x):
        return rarely(due, lambda x, by: x + by, x, x), when(due, lambda x: 2 * x, x)

    with tracing_for("gpu"):
        found = jax.jit(jax.vmap(update))(due, x)
    np.testing.assert_array_equal(found, [np.where(due, 2 * x, x)] * 2)


@pytest.mark.parametrize(("length", "unroll"), [(12, 12), (1000, 1)])
def test_only_short_loops_are_unrolled(length, unroll):
    def halve(x):
        return jax.lax.fori_loop(0, length, lambda _, x: x / 2, x)

    with tracing_for("gpu"):
        traced = jax.make_jaxpr(lambda x: map_rows(halve, x))(jnp.ones(4))
    assert [x.params["unroll"] for x in equations(traced.jaxpr) if "unroll" in x.params] == [unroll]
