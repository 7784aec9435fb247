import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdpr import isotonic_regression
from jaxdpr.isotonic import _regression as regression

BAD_VALUES = [
    ([1, 2, 3], [1, -1, 1], r"weights must be finite and non-negative, but entry \[1\] is -1"),
    ([1, 2, 3], [1, np.nan, 1], "weights must be finite"),
    ([1, 2, 3], [1, 1, np.inf], "weights must be finite"),
    ([1, 2, 3], [0, 0, 0], "weights are all zero;"),
    ([[1, 2], [3, 4]], [[1, 0], [0, 0]], r"weights are all zero in row \[1\]"),
    ([1, np.nan, 3], [1, 1, 0], r"y must be finite .* entry \[1\] is nan"),
    ([1, 2, -np.inf], [1, 1, 1], "y must be finite"),
]


@pytest.mark.parametrize("only_cpu", [True, False])
@pytest.mark.parametrize(("y", "weights", "message"), BAD_VALUES)
def test_bad_values(y, weights, message, only_cpu, monkeypatch):
    monkeypatch.setattr(regression, "are_on_the_cpu", lambda *_: only_cpu)
    with pytest.raises(ValueError, match=message):
        isotonic_regression(np.float32(y), np.float32(weights))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, 2, 3], [1, 1]), ValueError, r"weights of shape \(2,\) do not match y of shape"),
        (([1], [1, 1]), ValueError, "weights of shape"),
        ((3.0,), ValueError, "y must have at least one axis"),
        (([[1, 2], [3]],), ValueError, "y must be a rectangular"),
        (([1e60, 1],), ValueError, "y must be finite in float32"),
        ((np.ma.masked_equal([1, 2], 2),), ValueError, "y has masked entries"),
        ((np.broadcast_to(1.0, 2**31),), ValueError, "y has rows of"),
        (([1j, 2],), TypeError, "y must hold real numbers"),
        (([1, 2], ["a", "b"]), TypeError, "weights must hold real numbers"),
        (([1, 2], None, "decreasing"), TypeError, "increasing must be True or False"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        isotonic_regression(*arguments)


def test_a_fault_is_found_in_any_share_of_a_large_batch():
    y = np.ones((27_003, 10))
    y[-1, 4] = np.nan
    with pytest.raises(ValueError, match=r"entry \[27002, 4\]"):
        isotonic_regression(y)


@pytest.mark.parametrize("weight", [-1, 1e-60])
def test_concrete_weights_are_checked_when_y_is_traced(weight):
    with pytest.raises(ValueError, match="weights must be"):
        jax.jit(lambda y: isotonic_regression(y, [1, weight, 1]))(jnp.ones(3))


@pytest.mark.parametrize("n", [10, 200])
def test_traced_invalid_rows_are_nan_and_leave_the_others_alone(n, noisy_rows, oracle):
    y, w = noisy_rows(16, n)
    y[1, 0], y[3, 2], y[5, -1] = np.nan, np.inf, -np.inf
    w[7, 0], w[9, 3], w[11, 3], w[13], w[15] = -1, np.nan, np.inf, 0, 0
    fit = jax.jit(isotonic_regression)(y, w)
    assert np.isnan(fit[1::2]).all()
    np.testing.assert_allclose(fit[::2], oracle(y[::2], w[::2]), atol=1e-6)


def test_a_traced_subnormal_weight_counts_as_zero():
    y, weights = np.float32([3, 1, 2, 5]), np.float32([[1, 1, 1e-40, 1], [1e-40] * 4])
    fit = jax.jit(isotonic_regression)(y, weights)
    np.testing.assert_array_equal(fit, [[2, 2, 3.5, 5], [np.nan] * 4])
