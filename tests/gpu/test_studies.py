"""A study gives on a GPU what it gives on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdpr as jd
from tests.study.toy import Mean, run
from tests.xla.studies import CHOOSING, SMOOTH, assert_same_mean, assert_same_paths

pytestmark = pytest.mark.gpu


def on_both(study, **options):
    with jax.default_device("cpu"):
        expected = study(**options)
    found = study(**options)
    assert (found.attrs["backend"], expected.attrs["backend"]) == ("gpu", "cpu")
    return found, expected


@pytest.mark.parametrize("name", SMOOTH)
def test_a_method_with_no_discrete_choice_agrees_path_by_path(name):
    assert_same_paths(*on_both(SMOOTH[name], paths=1000))


@pytest.mark.parametrize("name", CHOOSING)
def test_a_method_that_chooses_agrees_in_the_mean(name):
    assert_same_mean(*on_both(CHOOSING[name], paths=2000))


def test_float64_agrees_to_its_own_rounding(float64):
    assert_same_paths(*on_both(SMOOTH["bakf"], paths=100), tolerance=1e-10)


def test_the_size_of_a_chunk_changes_no_more_than_rounding():
    study = SMOOTH["isotonic"]
    assert_same_paths(study(paths=1000, chunk_size=100), study(paths=1000))


def test_a_users_matrix_product_keeps_all_of_float32():
    class Squaring(Mean):
        def diagnostics(self, state):
            matrix = jnp.full((128, 128), 1 + state.count * 2**-14)  # which TF32 rounds to one
            return {"square": ((matrix * jnp.tri(128)) @ matrix)[-1, 0] / 128}

    found = run(method=Squaring(), steps=1)["square"]
    np.testing.assert_allclose(found, (1 + 2**-14) ** 2, rtol=1e-5)


def test_a_store_begun_on_a_cpu_is_finished_on_a_gpu(tmp_path):
    study = SMOOTH["bakf"]
    with jax.default_device("cpu"):
        study(paths=100, store=tmp_path / "study")
        expected = study(paths=300)
    assert_same_paths(study(paths=300, store=tmp_path / "study").load(), expected)


def test_tuning_finds_the_cpus_best_value():
    def best():
        rule = jd.stepsizes.Constant(0.5)
        problem = jd.stepsizes.NoisySignal(jd.stepsizes.Concave(10, 50), sigma=1.0)
        tuned = jd.tune(problem, rule, "method.stepsize", "squared_error", steps=100, iterations=30)
        return tuned.values["method.stepsize"]

    with jax.default_device("cpu"):
        expected = best()
    assert best() == pytest.approx(expected, rel=0.02)
