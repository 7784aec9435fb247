"""Grids, partial orders and concave fits, against a solver of quadratic programs."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from jaxdpr import concave_regression, isotonic_regression

pytestmark = pytest.mark.usefixtures("float64")

ROWS = 24


def projection(y, w, constraints):
    """The least Σ w (y − f)² with constraints @ f ≥ 0, from its dual by an active-set method."""
    if not len(constraints):
        return y
    scaled = constraints.T / np.sqrt(w)[:, None]
    dual = lsq_linear(scaled, -np.sqrt(w) * y, (0, np.inf), "bvls", tol=1e-15, max_iter=10**4).x
    return y + scaled @ dual / np.sqrt(w)


def on_order(y, w, edges):
    """At the weighted points, which the order also joins through the others."""
    below = np.eye(len(y), dtype=bool)
    below[tuple(np.transpose(edges))] = True
    for point in range(len(y)):
        below |= below[:, [point]] & below[point]
    below = (below & ~np.eye(len(y), dtype=bool))[w > 0][:, w > 0]
    lower, upper = np.nonzero(below & ~(below @ below))
    unit = np.eye(len(below))
    return projection(y[w > 0], w[w > 0], unit[upper] - unit[lower])


def on_curve(y, w, x, increasing, concave):
    slopes = np.diff(np.eye((w > 0).sum()), axis=0) / np.diff(x[w > 0])[:, None]
    bends = np.diff(slopes, axis=0) * (-1 if concave else 1)
    flattest = slopes[-1:] if increasing == concave else slopes[:1]
    return projection(y[w > 0], w[w > 0], np.vstack([bends, flattest * (1 if increasing else -1)]))


def edges_of(sizes, directions):
    index = np.arange(np.prod(sizes)).reshape(sizes)
    lines = (np.moveaxis(index, axis, 0)[:: 2 * rises - 1] for axis, rises in enumerate(directions))
    return np.vstack([np.c_[x[:-1].ravel(), x[1:].ravel()] for x in lines])


def random_order(points, seed):
    rng = np.random.default_rng(seed)
    pairs = np.argwhere(np.triu(rng.random((points, points)) < 3 / points, 1))
    return rng.permutation(points)[pairs]


def data(points, trend=0.0, smooth=False):
    """Half of the rows have ties, and a third have points of zero weight that hold NaN."""
    rng = np.random.default_rng(points)
    y, w = trend + rng.normal(size=(ROWS, points)), rng.uniform(0.05, 5, (ROWS, points))
    if not smooth:
        y[::2], w[::4] = y[::2].round(), 1
    w[::3] *= (rng.random(w[::3].shape) < 0.6) | (np.arange(points) == points // 2)
    return np.where(w > 0, y, np.nan), w


def assert_exact_on_order(fit, y, w, edges):
    for own, values, weights in zip(np.asarray(fit), y, w, strict=True):
        assert_allclose(own[weights > 0], on_order(values, weights, edges), rtol=0, atol=1e-8)
        assert (own[edges[:, 0]] <= own[edges[:, 1]] + 1e-14).all()


@pytest.mark.parametrize(
    ("sizes", "directions"),
    [((5, 7), (True, True)), ((6, 3), (False, True)), ((3, 4, 3), (True, False, True))],
)
def test_a_grid_equals_the_quadratic_program(sizes, directions):
    trend = sum(x * (2 * up - 1) for x, up in zip(np.indices(sizes), directions, strict=True))
    y, w = data(np.prod(sizes), trend.ravel() / 3)
    grids = (np.moveaxis(x.reshape(ROWS, *sizes), 0, -1) for x in (y, w))
    fit = isotonic_regression(*grids, directions, axes=tuple(range(len(sizes))))
    assert_exact_on_order(
        np.moveaxis(fit, -1, 0).reshape(y.shape), y, w, edges_of(sizes, directions)
    )


@pytest.mark.parametrize("increasing", [True, False])
def test_any_order_equals_the_quadratic_program(increasing):
    edges, (y, w) = random_order(30, 0), data(30)
    fit = isotonic_regression(y, w, increasing, order=edges.tolist())
    assert_exact_on_order(fit, y, w, edges if increasing else edges[:, ::-1])


def test_a_chain_is_the_same_however_it_is_given_at_zero_weights_too():
    y, w = data(12, np.arange(12) / 4)
    fit = isotonic_regression(y, w)
    assert_allclose(isotonic_regression(y, w, order=itertools.pairwise(range(12))), fit, atol=1e-12)
    assert_allclose(isotonic_regression(y.T[None], w.T[None], axes=(0, 1))[0].T, fit, atol=1e-12)
    assert_allclose(isotonic_regression(y[1], order=[]), y[1])


def test_a_very_light_point_and_a_large_offset_keep_their_digits():
    y, w = 1e6 + np.array([[0.1, 3], [-2, 5]]), np.array([[0.7, 1e-25], [1e-25, 1e-25]])
    for options in ({"axes": (0, 1)}, {"order": edges_of((2, 2), (True, True))}):
        shape = (2, 2) if "axes" in options else (4,)
        fit = isotonic_regression(y.reshape(shape), w.reshape(shape), **options)
        assert_allclose(np.ravel(fit) - 1e6, [0.1, 3, 0.1, 5], atol=1e-9)


@pytest.mark.parametrize(
    ("increasing", "concave"), list(itertools.product([True, False], repeat=2))
)
def test_a_concave_fit_equals_the_quadratic_program(increasing, concave):
    x = np.cumsum(np.random.default_rng(0).exponential(size=25) + 0.05)
    rise = 3 * np.sqrt(x if increasing == concave else x[-1] - x)
    y, w = data(25, rise if concave else -rise)
    fit = np.asarray(concave_regression(y, w, 1e3 + x, increasing, concave))
    for own, values, weights in zip(fit, y, w, strict=True):
        expected = on_curve(values, weights, x, increasing, concave)
        assert_allclose(own[weights > 0], expected, rtol=0, atol=1e-8)
    slopes = np.diff(fit) / np.diff(x)
    assert (slopes * (1 if increasing else -1) >= -1e-9).all()
    assert (np.diff(slopes) * (1 if concave else -1) <= 1e-9).all()


@pytest.mark.parametrize("y", [[2.0], [1.0, 1, 1], np.arange(25.0) / 3, np.sqrt(np.arange(25.0))])
def test_data_that_are_concave_already_stay_as_they_are(y):
    assert_allclose(concave_regression(y), y, atol=1e-12)


FITS = {
    "grid": lambda y, w, x: isotonic_regression(
        y.reshape(3, 4), w.reshape(3, 4), (True, False), axes=(0, 1)
    ).ravel(),
    "order": lambda y, w, x: isotonic_regression(y, w, order=random_order(12, 1)),
    "concave": concave_regression,
}


@pytest.mark.parametrize("name", FITS)
def test_derivatives_match_differences_under_jit_and_vmap(name):
    rng, fit = np.random.default_rng(0), jax.jit(jax.vmap(FITS[name]))
    y, w = data(12, np.sqrt(np.arange(12)), smooth=True)
    point = y, w, np.cumsum(rng.uniform(0.5, 2, y.shape), -1)
    *moves, cotangent = rng.normal(size=(4, *y.shape))
    moves[1] *= w > 0
    up, down = (
        fit(*(x + h * dx for x, dx in zip(point, moves, strict=True))) for h in (1e-7, -1e-7)
    )
    expected = (up - down) / 2e-7
    gradient = jax.jit(jax.grad(lambda *x: (fit(*x) * cotangent).sum(), (0, 1, 2)))(*point)
    found = sum((a * b).sum(-1) for a, b in zip(gradient, moves, strict=True))
    assert_allclose(found, (cotangent * expected).sum(-1), atol=1e-5)
    w[1, 0] = -1
    assert np.isnan(fit(*point)).any(-1).tolist() == [row == 1 for row in range(ROWS)]


@pytest.mark.parametrize("name", FITS)
def test_in_float32_a_fit_and_its_gradient_are_those_of_float64(name):
    y, w = (x[0] for x in data(12, np.sqrt(np.arange(12)), smooth=True))
    both = jax.value_and_grad(lambda y: (FITS[name](y, w, None) ** 2).sum())
    expected = jax.jit(both)(y)
    with jax.enable_x64(False):
        found = jax.jit(both)(y.astype(np.float32))
    assert found[1].dtype == np.float32
    assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-4)


def test_equal_values_that_no_edge_joins_are_not_one_block():
    def fit(y):
        return isotonic_regression(y.reshape(2, 2), [[1, 1], [1, 0]], axes=(0, 1)).ravel()

    assert_allclose(jax.jacfwd(fit)(jnp.array([0.0, 1, 1, 2]))[:3, :3], np.eye(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: isotonic_regression(np.ones(5), order=[(0, 1), (1, 3), (3, 4), (4, 1)]),
            "1 → 3 → 4 → 1",
        ),
        (lambda: isotonic_regression([1, 2], order=[(0, 2)]), "names point 2"),
        (lambda: isotonic_regression([1, 2], order=[(0.5, 1)]), "pairs .* of integers"),
        (lambda: isotonic_regression([1, 2], order=[(0, 1)], axes=0), "not both"),
        (lambda: isotonic_regression(np.ones((2, 2)), axes=(0, 2)), "axis 2 is out of bounds"),
        (
            lambda: isotonic_regression(np.ones((2, 2)), None, (True,), axes=(0, 1)),
            "a direction for each",
        ),
        (lambda: isotonic_regression([[1, np.nan], [1, 1]], axes=(0, 1)), r"entry \[0, 1\] is nan"),
        (lambda: isotonic_regression(np.ones((2, 2)), 0, axes=(0, 1)), "weights are all zero;"),
        (
            lambda: isotonic_regression(np.broadcast_to(1, (99,) * 3), axes=(0, 1, 2)),
            "the limit is",
        ),
        (
            lambda: isotonic_regression(np.ones(6000), order=itertools.pairwise(range(6000))),
            "chain of 6,000",
        ),
        (lambda: concave_regression([1, 2, 3], x=[0, 1, 1]), r"does not after entry \[1\]"),
        (lambda: concave_regression([1, 2, 3], x=[0, 1]), "does not match"),
        (lambda: concave_regression(np.ones(100_001)), "the limit is 100,000"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
