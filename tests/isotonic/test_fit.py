import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from jaxdpr import isotonic_regression
from jaxdpr._xla.machine.cores import aligned_empty
from jaxdpr.isotonic._merge_halves import merge_halves

LONG = 1_000_003


@pytest.mark.parametrize(
    ("y", "weights", "expected"),
    [
        ([3, 9, 1, 4], [1, 0, 1, 1], [2, 2, 2, 4]),
        ([3, np.nan, 1, 4], [1, 0, 1, 1], [2, 2, 2, 4]),
        ([1, np.inf, -np.inf, 4], [1, 0, 0, 1], [1, 2, 3, 4]),
        ([9, 2, 3, -9], [0, 1, 1, 0], [2, 2, 3, 3]),
        ([9, 9, 5, 9], [False, False, True, False], [5, 5, 5, 5]),
        ([5, 1], [3, 1], [4, 4]),
        ([1, 0, 1], None, [0.5, 0.5, 1]),
        ([True, False, True], 2, [0.5, 0.5, 1]),
        (pd.Series([1, 0, 1]), None, [0.5, 0.5, 1]),
        (np.uint8([255, 254, 255]), None, [254.5, 254.5, 255]),
        (np.float16([1, 0, 1]), [1e6, 1e6, 1e6], [0.5, 0.5, 1]),
        (np.float32([-1e8, 2, 1, 3]), None, [-1e8, 1.5, 1.5, 3]),
        ([*range(1, 1000), -1e6], None, [-500.5] * 1000),
        ([0, 3, 1, 9], [1, 1e-90, 1e-90, 1e90], [0, 2, 2, 9]),
        ([7], None, [7]),
    ],
)
def test_reference_values(y, weights, expected):
    fit = isotonic_regression(y, weights)
    assert isinstance(fit, jax.Array)
    assert fit.dtype == np.float32
    assert_array_equal(fit, expected)


@pytest.mark.parametrize(
    ("shape", "zeros", "increasing"),
    [
        ((450, 2), 0.3, True),
        ((2, 3, 20), 0.0, False),
        ((131, 21), 0.5, False),
        ((3, 451, 100), 0.0, True),
        ((1301, 101), 0.3, True),
        ((2, 12_801), 0.0, False),
        ((26_003,), 0.999, False),
    ],
)
def test_matches_scipy(shape, zeros, increasing, noisy_rows, oracle):
    y, w = noisy_rows(*shape, zeros=zeros)
    y = y if increasing else -y
    fit = isotonic_regression(y, w, increasing)
    assert_allclose(fit, oracle(y, w, increasing), atol=1e-6)
    assert (np.diff(fit if increasing else -fit) >= 0).all()


def hard_rows(n):
    """Rows that slow an algorithm down, or that lose digits in float32."""
    rng = np.random.default_rng(n)
    ramp, noise, ones = np.arange(n, dtype=float), rng.standard_normal(n), np.ones(n)
    trend, w = ramp / n + noise, rng.uniform(0.1, 1, n)
    rows = {
        "ramp then cliff": (np.append(ramp[1:], -(float(n) ** 2)), ones),
        "spike then ramp": (np.append(float(n) ** 2, ramp[1:]), w),
        "heavy dip in a ramp": (np.where(ramp == n // 2, 0, ramp), 1 + 1e9 * (ramp == n // 2)),
        "decreasing": (n - ramp, 0.1 * ones),
        "sawtooth": (ramp % 7 + ramp / n, w),
        "ties": (rng.integers(0, 3, n), ones),
        "offset": (trend + 1e6, w),
        "tiny": ((trend + 9) * 1e-20, w * 1e-30),
        "huge": ((trend + 9) * 1e20, w * 1e30),
        "wild weights": (trend + 9, 10 ** rng.uniform(-30, 30, n)),
    }
    return np.float32(list(rows.values())).swapaxes(0, 1)


@pytest.mark.parametrize("n", [10, 200, LONG])
def test_hard_rows_are_right_to_the_last_digit(n, oracle):
    y, w = hard_rows(n)
    fit = isotonic_regression(y, w)
    assert_allclose(fit, oracle(y, w), rtol=1.2e-7)
    assert (np.diff(fit) >= 0).all()


@pytest.mark.parametrize("n", [10, 200])
def test_float64(n, float64, oracle):
    y, w = hard_rows(n).astype(float)
    fit = isotonic_regression(y, w)
    assert fit.dtype == np.float64
    assert_allclose(fit, oracle(y, w), rtol=1e-13)
    assert isotonic_regression(np.float32(y), w).dtype == np.float32
    assert isotonic_regression(np.ones(y.shape, int)).dtype == np.float64


@pytest.mark.parametrize("n", [10, 200])
def test_monotone_rows_come_back_unchanged(n):
    rng = np.random.default_rng(0)
    y, w = np.sort(rng.standard_normal((10, n))), rng.uniform(0.1, 1, (10, n))
    with jax.enable_x64():
        assert_array_equal(isotonic_regression(y, w), y)
    tied = np.float32(y.round(1))
    assert_array_equal(isotonic_regression(tied, w), tied)


@pytest.mark.parametrize("n", [1, 21, 64])
def test_the_accelerator_algorithm(n, float64, noisy_rows, oracle):
    sparse = noisy_rows(200, n, zeros=0.6)
    y, w = np.concatenate([hard_rows(n), sparse], axis=1)
    fit = np.asarray(jax.jit(merge_halves)(y, w))
    assert_allclose(fit[w > 0], oracle(y, w)[w > 0], rtol=1e-11)
    assert (np.diff(fit) >= 0).all()


def test_weights_broadcast(noisy_rows, oracle):
    y, w = noisy_rows(10, 10)
    for values, weights in [(y, w[0]), (y[0], w), (y, w[:, :1]), (jnp.array(y), 2.0)]:
        assert_allclose(isotonic_regression(values, weights), oracle(values, weights), atol=1e-6)


@pytest.mark.parametrize("shape", [(0,), (0, 5), (3, 0), (2, 0, 50)])
def test_empty(shape):
    assert isotonic_regression(np.ones(shape)).shape == shape
    assert jax.jit(isotonic_regression)(np.ones(shape), np.ones(shape)).shape == shape


def rows_of(n, low, high):
    return arrays(float, n, elements=st.integers(low, high).map(lambda k: k / 10))


@pytest.mark.parametrize("n", [10, 40])
@given(data=st.data())
def test_is_the_projection_onto_monotone_rows(n, data):
    y, w = data.draw(rows_of(n, -99, 99)), data.draw(rows_of(n, 1, 99))
    other = data.draw(rows_of(n, -99, 99))
    monotone = np.sort(other)
    with jax.enable_x64():
        fit, other_fit = (np.asarray(isotonic_regression(x, w)) for x in (y, other))

    def inner(a, b):
        return (w * a * b).sum()

    assert_allclose(inner(y - fit, fit), 0, atol=1e-8)
    assert_allclose(inner(y - fit, 1), 0, atol=1e-8)
    assert inner(y - fit, monotone) <= 1e-8
    # The tightest monotone bounds on y also bound the fit.
    assert (fit <= np.maximum.accumulate(y) + 1e-12).all()
    assert (fit >= np.minimum.accumulate(y[::-1])[::-1] - 1e-12).all()
    # Fitting brings y nearer to a monotone truth, and to the fit of any other truth.
    for truth, target in [(monotone, monotone), (other, other_fit)]:
        assert inner(fit - target, fit - target) <= inner(y - truth, y - truth) + 1e-8


def test_the_caller_may_reuse_its_array_at_once():
    y = aligned_empty((LONG,), np.dtype(np.float32))  # which XLA reads without a copy
    for _ in range(3):
        y[:] = np.arange(LONG)
        fit = isotonic_regression(y)
        y[:] = 0
        assert_array_equal(fit, np.arange(LONG))


@pytest.mark.parametrize("weights", [None, [1, 1, 0]])
def test_constants_can_be_fitted_inside_jit(weights):
    shifted = jax.jit(lambda shift: shift + isotonic_regression([3, 1, 2], weights))
    assert_array_equal(shifted(1.0), [3, 3, 3])
