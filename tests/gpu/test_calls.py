"""Calls outside a study run on the device that suits them."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import isotonic_regression

import jaxdpr as jd

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("shape", [(1000, 10), (100, 100), (1, 200_000)])
def test_an_isotonic_fit_stays_on_the_gpu_and_matches_scipy(shape, gpu):
    rng = np.random.default_rng(0)
    y = np.float32(np.linspace(0, 3, shape[1]) + rng.standard_normal(shape))
    w = np.exp(rng.normal(0, 60, shape))  # far past the range of float32
    fit = jd.isotonic_regression(jax.device_put(y, gpu), w)
    expected = [isotonic_regression(*row[:1], weights=row[1]).x for row in zip(y, w, strict=True)]
    assert fit.devices() == {gpu}
    np.testing.assert_allclose(fit, expected, atol=1e-6)


def test_the_gradient_of_a_fit_is_the_cpus():
    y = np.float32(np.random.default_rng(0).standard_normal((20, 50)))
    gradient = jax.jit(jax.grad(lambda y: (jd.isotonic_regression(y) ** 3).sum()))
    with jax.default_device("cpu"):
        expected = gradient(y)
    np.testing.assert_allclose(gradient(y), expected, atol=1e-5)


def test_sequential_and_tiny_work_leaves_the_gpu_alone(gpu):
    rng = np.random.default_rng(0)
    x, y = np.tile(np.arange(6.0), 5), rng.standard_normal(30)
    before = gpu.memory_stats()["num_allocs"]
    jd.stepsizes.smooth(jd.stepsizes.BAKF(), y)
    jd.design.recursive_least_squares(np.c_[x, x**0], y)
    jd.isotonic_regression(y)
    jd.data.fit(pd.DataFrame({"x": x, "y": 3 * x + y}), x="x", y="y")
    assert gpu.memory_stats()["num_allocs"] == before
