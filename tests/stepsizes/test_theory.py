import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdpr as jd
from jaxdpr import stepsizes as ss

STEPS = 3000


def test_oracle_reference_values(float64):
    stepsize = np.asarray(ss.oracle_stepsizes(ss.Decaying(1, 10), 2.0, STEPS))
    expected = [1, 0.62247865367, 0.48488976210, 0.38799251334, 0.31787158477, 0.26624609353]
    np.testing.assert_allclose(stepsize[:6], expected, atol=1e-11)
    assert stepsize[999] == pytest.approx(0.0010174987232, abs=1e-13)
    error = ss.exact_error(stepsize, ss.Decaying(1, 10), 2.0)
    assert error.variance[999] / 4 == pytest.approx(0.0010048271664, abs=1e-13)
    np.testing.assert_allclose(error.mean_squared_error, 4 * stepsize, rtol=1e-12)


def test_no_other_step_beats_the_oracle(float64):
    best = ss.oracle_stepsizes(ss.Decaying(1, 10), 2.0, STEPS)[:30]

    def errors(stepsizes):
        return ss.exact_error(stepsizes, ss.Decaying(1, 10), 2.0).mean_squared_error

    slopes = jax.jit(jax.jacobian(errors))
    np.testing.assert_allclose(np.diag(slopes(best)), 0, atol=1e-12)
    assert (np.diag(slopes(jnp.full(30, 0.9)))[1:] > 0.1).all()


@pytest.mark.parametrize(
    ("h", "sigma", "constants"),
    [(20, 2, (400, 401, 801)), (0, 1, (0, 4, 4)), (1, 3, (1, 4, 5)), (2.1, 0.7, (36, 37, 73))],
)
def test_constants(h, sigma, constants):
    bounds = ss.OracleBounds(h, sigma)
    assert (bounds.b, bounds.l, bounds.c) == constants


def test_bounds_apply_from_where_the_theorem_says():
    bounds = ss.OracleBounds(1, 3)
    np.testing.assert_allclose(bounds.greatest_stepsize([8, 9, 50]), [1, 5 / 9, 0.1])
    np.testing.assert_allclose(bounds.variance_factor([3, 9, 45]), [1, 1, 0.1])
    np.testing.assert_allclose(bounds.bias([1, 4]), [np.inf, 1])


@pytest.mark.parametrize(("h", "sigma"), [(20, 2), (3, 1), (0.5, 4)])
@pytest.mark.parametrize("pattern", ["steady", "alternating", "random"])
def test_the_oracle_obeys_its_bounds(h, sigma, pattern, float64):
    k = np.arange(1, STEPS + 1)
    signs = {"steady": 1, "alternating": (-1) ** k}
    signs["random"] = np.random.default_rng(0).uniform(-1, 1, STEPS)
    theta = 7 + signs[pattern] * h / (2 * (k + 1) ** 1.5)
    stepsize = np.asarray(ss.oracle_stepsizes(theta, sigma, STEPS))
    _, bias, variance = map(np.asarray, ss.exact_error(stepsize, theta, sigma))
    bounds = ss.OracleBounds(h, sigma)
    assert (stepsize >= bounds.least_stepsize(k) * (1 - 1e-12)).all()
    assert (stepsize <= bounds.greatest_stepsize(k)).all()
    assert (np.abs(theta[1:] - (theta + bias)[:-1]) <= bounds.bias(k[1:])).all()
    assert (variance[:-1] / sigma**2 <= bounds.variance_factor(k[1:])).all()


@pytest.mark.parametrize("initial", [None, -3.0])
def test_exact_error_equals_the_sum_over_weights(initial, float64):
    rng = np.random.default_rng(0)
    a, theta = rng.uniform(size=30), rng.normal(size=30)
    weights = np.array([a[j] * np.prod(1 - a[j + 1 :]) for j in range(30)])
    rest = 1 - weights.sum()
    weights[0] += rest * (initial is None)
    expected = (weights @ theta + rest * (initial or 0) - theta[-1]) ** 2 + 4 * weights @ weights
    error = ss.exact_error(a, theta, 2.0, initial)
    assert error.mean_squared_error[-1] == pytest.approx(expected, rel=1e-12)
    assert error.variance[0] == pytest.approx(4 * (1 if initial is None else a[0] ** 2))


def test_simulation_agrees_with_exact_error_as_the_problem_passes_sigma_on():
    signal, steps = ss.DelayedRise(), 200
    methods = {"oracle": ss.OracleBAKF(signal), "harmonic": ss.Harmonic(5)}
    grid = {"problem.sigma": [1.0, 10.0]}
    result = jd.run(
        ss.NoisySignal(signal), methods, steps=steps, paths=2000, grid=grid, progress=False
    )
    summary = jd.summarize(result["squared_error"])
    for sigma in grid["problem.sigma"]:
        sequences = ss.oracle_stepsizes(signal, sigma, steps), ss.Harmonic(5).sequence(steps)
        for name, sequence in zip(methods, sequences, strict=True):
            exact = np.asarray(ss.exact_error(sequence, signal, sigma).mean_squared_error)
            own = summary.sel({"algorithm": name, "problem.sigma": sigma})
            gap = own.sel(statistic="mean") - exact[own["step"] - 1]
            assert (abs(gap) < 4 * own.sel(statistic="se")).all()
