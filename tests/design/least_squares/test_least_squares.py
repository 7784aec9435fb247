import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg

from jaxdpr import design
from jaxdpr.design import recursive_least_squares


def batch(regressors, responses, weights=None):
    root = np.sqrt(np.ones(len(responses)) if weights is None else weights)
    q, r = np.linalg.qr(root[:, None] * regressors)
    return linalg.solve_triangular(r, q.T @ (root * responses))


def in_float32(regressors, *rest, **options):
    """An untraced call would work in float64."""
    return _jitted(jnp.asarray(regressors), *rest, **options)


_jitted = jax.jit(recursive_least_squares)
both_precisions = pytest.mark.parametrize("fit", [recursive_least_squares, in_float32])


def with_intercept(x):
    return np.column_stack([np.ones(len(x)), x])


def test_repeated_first_rows():
    fits = recursive_least_squares(with_intercept([1, 1, 1, 2]), [1, 2, 3, 5])
    assert np.isnan(fits[:3]).all()
    np.testing.assert_allclose(fits[3], [-1, 3], rtol=1e-14)


def test_large_offset():
    fits = recursive_least_squares(with_intercept(1e8 + np.arange(4)), [1, 3, 5, 7])
    np.testing.assert_allclose(fits[1:], [[1 - 2e8, 2]] * 3, rtol=1e-14)


@both_precisions
def test_forgetting_survives_rows_that_say_nothing(fit):
    x, y = np.zeros((1001, 1)), np.zeros(1001)
    x[-1], y[-1] = 1, 2
    fits = fit(x, y, forgetting=0.9)
    assert np.isnan(fits[:-1]).all()
    assert fits[-1] == 2
    x[0], y[0] = 1, 7
    fits = fit(x, y, forgetting=0.9)
    np.testing.assert_array_equal(fits[-2:], [[7], [2]])


@pytest.mark.parametrize("dimension", [3, 12])
@pytest.mark.parametrize("forgetting", [1.0, 0.9])
def test_every_step_matches_weighted_qr(dimension, forgetting):
    rng = np.random.default_rng(0)
    z, y, w = rng.normal(size=(60, dimension)), rng.normal(size=60), rng.exponential(size=60)
    z[0, 0], w[30] = 1e-12, 0
    fits = recursive_least_squares(np.where(w[:, None] > 0, z, np.nan), y, w, forgetting)
    assert np.isnan(fits[: dimension - 1]).all()
    for n in range(dimension, 61):
        expected = batch(z[:n], y[:n], w[:n] * forgetting ** np.arange(n)[::-1])
        np.testing.assert_allclose(fits[n - 1], expected, rtol=1e-9, atol=1e-11)


def test_ill_conditioned_designs_match_qr():
    rng = np.random.default_rng(0)
    z = np.vander(rng.uniform(0, 1, 60), 12)
    y = z @ np.ones(12) + 1e-9 * rng.normal(size=60)
    assert np.linalg.cond(z) > 1e8  # so the normal equations have no digit left
    np.testing.assert_allclose(recursive_least_squares(z, y)[-1], batch(z, y), rtol=1e-6)


def test_longley_matches_the_certified_values():
    from statsmodels.datasets import longley

    data = longley.load_pandas()
    fit = recursive_least_squares(with_intercept(data.exog), data.endog)[-1]
    np.testing.assert_allclose(fit[:2], [-3482258.63459582, 15.0618722713733], rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_collinear_columns_are_never_identified_by_rounding(dtype):
    rng = np.random.default_rng(0)
    for _ in range(200):
        free = rng.normal(size=(60, 2)) * 10 ** rng.uniform(-3, 3, 2) + rng.normal(size=2)
        z = np.column_stack([free, free @ rng.normal(size=2)])
        z, y = z.astype(dtype), rng.normal(size=60)
        assert np.isnan(recursive_least_squares(z, y)).all()
        assert np.isnan(in_float32(z, y)).all()


@pytest.mark.parametrize("order", ["random", "in turn"])
def test_a_dummy_for_every_group_is_never_identified_beside_an_intercept(order):
    rng, rows = np.random.default_rng(0), 500_000
    groups = rng.integers(0, 3, rows) if order == "random" else np.arange(rows) % 3
    fits = recursive_least_squares(with_intercept(np.eye(3)[groups]), rng.normal(size=rows))
    assert np.isnan(fits).all()


@pytest.mark.parametrize("forgetting", [1.0, 0.999, 0.3])
def test_a_long_series_cut_into_pieces_matches_qr_and_the_single_pass(forgetting, float64):
    rng, rows = np.random.default_rng(0), 70_001
    z = with_intercept(rng.normal(size=(rows, 3)) + np.array([[1e4, 0, 0]]))
    z[:3000, 3] = 0  # identified late
    if forgetting > 0.5:
        z[20_000:22_000, 3] = 0.3 * z[20_000:22_000, 2] + 0.1  # whole pieces are collinear
    z[30_000:32_000, 3] = 0
    y, w = z @ [1, 2, 3, 4] + rng.normal(size=rows), rng.exponential(size=rows)
    w[40_000:41_000] = 0
    given = np.where(w > 0, y, np.nan)
    fits = recursive_least_squares(z, given, w, forgetting)
    assert np.isnan(fits[:3000]).all()
    np.testing.assert_allclose(fits, _jitted(z, given, w, forgetting), rtol=1e-6, atol=1e-5)
    for n in 3001, 10_000, 23_000, 35_000, 50_000, rows:
        newest_first = z[:n][::-1], y[:n][::-1], w[:n][::-1] * forgetting ** np.arange(n)
        np.testing.assert_allclose(fits[n - 1], batch(*newest_first), rtol=1e-6, atol=1e-5)


def test_jax_arrays_of_any_scale_come_back_as_jax_arrays():
    z, y = with_intercept([1.0, 1, 1, 2]), np.array([1.0, 2, 3, 5])
    for scale in 1e20, 1e-20:
        fits = recursive_least_squares(jnp.asarray(z * scale), y * scale)
        assert isinstance(fits, jax.Array)
        np.testing.assert_allclose(fits[-1], np.float32([-1, 3]), rtol=1e-5, strict=True)
    constant = jax.jit(lambda: recursive_least_squares(z, y)[-1])
    np.testing.assert_allclose(constant(), [-1, 3], rtol=1e-6)


def test_float32_stays_right_over_a_million_rows_at_a_large_offset():
    rng = np.random.default_rng(0)
    x = 1e6 + rng.integers(-20, 20, 10**6)
    y = (2 * (x - 1e6) + rng.normal(size=10**6)).astype(np.float32)
    fits = in_float32(with_intercept(x), y)
    assert fits.dtype == jnp.float32
    np.testing.assert_allclose(fits[-1], batch(with_intercept(x), y), rtol=1e-6)


def test_state_gives_leverage_and_the_eigenvalue_ratio(float64):
    rng = np.random.default_rng(0)
    z, point = 3 * rng.normal(size=(8, 3)), rng.normal(size=3)
    fit = design.LeastSquares.empty(3, ridge=0.5)
    for row in z:
        fit = jax.jit(design.LeastSquares.update)(fit, row, row.sum())
    gram = 0.5 * np.eye(3) + z.T @ z
    np.testing.assert_allclose(fit.coefficients, np.linalg.solve(gram, z.T @ z.sum(1)))
    np.testing.assert_allclose(fit.leverage(point), point @ np.linalg.solve(gram, point))

    ratios = design.eigenvalue_ratio(z)
    eigenvalues = np.array([np.linalg.eigvalsh(z[:n].T @ z[:n]) for n in range(3, 9)])
    assert np.isinf(ratios[:2]).all()
    np.testing.assert_allclose(ratios[2:], np.log(eigenvalues[:, -1]) / eigenvalues[:, 0])


def test_it_maps_and_differentiates(float64):
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(2, 6, 2)), rng.normal(size=(2, 6))
    last = jax.jacrev(lambda z, y: recursive_least_squares(z, y)[-1], 1)
    np.testing.assert_allclose(jax.jit(jax.vmap(last))(z, y), np.linalg.pinv(z), atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1, 2]), r"shape \(n, d\)"),
        (([[1], [2]], [1]), "responses must hold one number for each of the 2 rows"),
        (([[1], [np.nan]], [1, 2]), "regressors must be finite, got nan at index 1, 0"),
        (([[1], [2]], [1, 2], [1, -1]), "weights must be non-negative"),
        (([[1], [2]], [1, 2], None, 0), r"forgetting must be in \(0, 1\]"),
        (([[1], [2]], np.ma.array([1, 999], mask=[0, 1])), "responses must be finite"),
        (([[1], [2]], np.array([1j, 2])), "responses must hold real numbers"),
        ((np.ones((0, 2)), []), "must not be empty"),
    ],
)
def test_bad_rows_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        recursive_least_squares(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.0], 2.0), "one row of 2 numbers"),
        (([1.0, np.nan], 2.0), "regressors must be finite"),
        (([1.0, 2.0], 2.0, -1.0), "weight must be non-negative"),
        (([1.0, 2.0], 2.0, 1.0, 7.0), "forgetting must be in"),
    ],
)
def test_the_state_refuses_a_bad_row(arguments, message):
    with pytest.raises(ValueError, match=message):
        design.LeastSquares.empty(2).update(*arguments)
