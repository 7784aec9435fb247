import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from jaxdpr import design
from jaxdpr.design._intervals.critical_values import student_quantile
from tests.design.common import BETA, EXAMPLE, ILS, KNOWN, SIGMA, assert_mean, study

RUNNING_MEANS = np.cumsum([3, 1, 4, 1, 5, 9, 2, 6]) / np.arange(1, 9)


def normalizer(estimates):
    t = np.arange(1, len(estimates) + 1)
    weighted = (t * (estimates - estimates[-1]).T).T
    return weighted.T @ weighted / len(t) ** 2


def streamed(estimates):
    state = design.SelfNormalizer.empty(estimates.shape[1:])
    for n, estimate in enumerate(estimates, 1):
        state = state.update(estimate, n)
    return state


def test_scalar_critical_values():
    values = [design.critical_value(level) for level in (0.9, 0.95, 0.99)]
    np.testing.assert_allclose(values, [28.3309, 45.5261, 100.3456], atol=1e-4)
    assert 0 < design.critical_value(1e-4) < 1e-6 < 1e3 < design.critical_value(1 - 1e-9)


def test_vector_critical_values():
    values = [design.critical_value(0.95, dimension) for dimension in (2, 3, 4, 5)]
    np.testing.assert_allclose(values, [103.4, 175.2, 260.3, 358.0], rtol=0.004)


def test_student_quantile_matches_scipy():
    freedom = np.array([1.0, 2, 7, 98, 600, 1e6, np.inf])
    quantiles = student_quantile(0.95, jnp.asarray(freedom))
    np.testing.assert_allclose(quantiles, stats.t.ppf(0.975, freedom), rtol=1e-5)


def test_self_normalized_reference():
    assert streamed(RUNNING_MEANS).value == pytest.approx(1.6201171875, rel=1e-6)
    for offset in 0, 1e9:  # NumPy data keeps its float64, whatever JAX's default
        low, high = design.self_normalized_interval(RUNNING_MEANS + offset)
        assert (low - offset, high - offset) == pytest.approx((0.83861, 6.91139), abs=1e-5)
    low, high = jax.jit(design.self_normalized_interval)(jnp.asarray(RUNNING_MEANS))
    assert (high - low) / 2 == pytest.approx(3.03639, abs=1e-5)


def test_vector_estimates_match_the_definition(float64):
    estimates = np.random.default_rng(0).normal(size=(12, 3))
    state, expected = streamed(estimates), normalizer(estimates)
    np.testing.assert_allclose(state.value, expected, rtol=1e-12)

    direction = np.array([1.0, -2.0, 0.5])
    statistic = 12 * direction @ np.linalg.solve(expected, direction)
    edge = direction * np.sqrt(design.critical_value(0.9, 3) / statistic)
    assert state.region(0.9).covers(estimates[-1] + 0.999 * edge)
    assert not state.region(0.9).covers(estimates[-1] + 1.001 * edge)

    for simultaneous, dimension in (False, 1), (True, 3):
        _, high = design.self_normalized_interval(estimates, 0.9, simultaneous=simultaneous)
        half_width = np.sqrt(design.critical_value(0.9, dimension) * expected.diagonal() / 12)
        np.testing.assert_allclose(high, estimates[-1] + half_width)


def test_estimates_may_start_undefined():
    late, filled = RUNNING_MEANS.copy(), RUNNING_MEANS.copy()
    late[:2], filled[:2] = np.nan, filled[2]
    assert design.self_normalized_interval(late) == design.self_normalized_interval(filled)


@pytest.mark.parametrize(
    ("estimates", "level", "message"),
    [
        ([1.0], 0.95, "n ≥ 2"),
        ([1.0, np.nan, 2.0], 0.95, "finite, got nan at index 1"),
        ([np.nan, 2.0], 0.95, "two values"),
        ([1.0, 2.0], 95, "level must be in"),
    ],
)
def test_bad_estimates_are_refused(estimates, level, message):
    with pytest.raises(ValueError, match=message):
        design.self_normalized_interval(estimates, level)


def test_the_default_interval_covers_at_every_slope_and_beats_the_bounds_alone():
    slopes, steps = np.array([6.15, BETA, 24.6]), np.array([100, 1000, 10_000])
    result = study(EXAMPLE, ILS, 10_000, 8192, list(steps), grid={"problem.slope": slopes})
    mean = result.mean("path")
    assert (mean["covered"] >= 0.94).all()
    assert (mean["covered"][0] <= 0.96).all()
    assert ((mean["self_normalized_covered"][1, 1:] - 0.89) ** 2 < 0.02**2).all()
    flattest = 2 * 1.96 * SIGMA / (6.15 * np.sqrt(steps))
    assert (mean["width"][1:] / flattest < [[0.99], [0.9]]).all()


@pytest.mark.parametrize("kind", [design.IteratedLeastSquares, design.StochasticApproximation])
def test_the_default_interval_covers_beyond_the_example(kind):
    grid = {
        "method.slope_bounds": [(-1.0, -1.0), (-2.0, -1.0), (-20.0, -1.0), (-10.0, -0.1)],
        "method.start": [(0.0, 0.01), (-1.0, 1.0), (30.0, 31.0)],
    }
    problem = design.LinearResponse(-1.0, 0.0, 1.0, target=5.0)
    result = study(problem, kind((-2, -1), (0, 1)), 300, 4096, [5, 30], grid=grid)
    assert result["covered"].mean("path").min() > 0.93


@pytest.mark.parametrize("errors", [design.MartingaleDifference(0.3), design.AR1(0.6)])
def test_dependent_errors_have_their_moments_and_are_covered(errors):
    draws = jax.random.normal(jax.random.key(0), (2, 100_000))
    memory, first = errors.step(errors.init(jax.random.key(1), (100_000,)), draws[0])
    _, second = errors.step(memory, draws[1])
    assert_mean(first**2, 1)
    assert_mean(second**2, 1)
    assert_mean(first * second, getattr(errors, "correlation", 0))
    assert np.corrcoef(first**2, second**2)[0, 1] > 0.2

    problem = dataclasses.replace(EXAMPLE, slope=6.15, errors=errors)
    methods = {"known": dataclasses.replace(KNOWN, slope=6.15), "iterated": ILS}
    for covered in study(problem, methods, 1000, 4096)["covered"]:
        assert_mean(covered, 0.95)


@pytest.mark.parametrize("bounds", [(0.1, 50.0), (1.9, 2.1), (3.0, 4.0), (-4.0, -0.5)])
@pytest.mark.parametrize("target", [1.0, 30.0])
def test_the_interval_of_a_fixed_design_matches_a_search(bounds, target):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 12)
    y = 2 * np.sign(bounds[0]) * x + rng.normal(size=12)
    advice = design.advise(design.FixedDesign(bounds, [0, 1]), x, y, target)

    slopes = np.linspace(*bounds, 400_001)
    squares = np.var(y[None] - slopes[:, None] * x[None], axis=1) * 12
    variance = np.polyfit(x, y, 1, full=True)[1][0] / 10

    def search(t):
        room = t**2 * variance - (squares - squares.min())
        kept, spread = slopes[room >= 0], np.sqrt(room[room >= 0] / 12)
        roots = [x.mean() - (y.mean() - target + side * spread) / kept for side in (-1, 1)]
        return np.min(roots), np.max(roots)

    # One t, from Student's to the most that a bound may add, must give both ends.
    student, width = stats.t.ppf(0.975, 10), np.ptp(advice.interval)
    t = optimize.brentq(lambda t: np.ptp(search(t)) - width, student - 1e-3, student + 0.121)
    np.testing.assert_allclose(advice.interval, search(t), rtol=1e-5)


def test_a_fixed_design_covers_a_distant_root_when_the_slope_is_at_a_bound():
    problem, method = design.LinearResponse(1.0, 30.0), design.FixedDesign((1, 4), [-1, 1])
    assert_mean(study(problem, method, 40, 40_000)["covered"], 0.95)


def test_the_interval_is_differentiable_in_the_responses(float64):
    x, y = np.arange(5.0), np.array([-20.0, -3, 2, 14, 31])
    slope = jax.grad(lambda y: design.advise(ILS, x, y).interval[0])(y)
    low = [[design.advise(ILS, x, y + h * e).interval[0] for e in np.eye(5)] for h in (-1e-5, 1e-5)]
    np.testing.assert_allclose(slope, np.diff(low, axis=0)[0] / 2e-5, rtol=1e-5)


def test_advice_learns_from_the_levels_given_in_float64():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 200, 1000)
    y = BETA * x + rng.normal(0, SIGMA, 1000)
    slope, intercept = np.polyfit(x, y, 1)
    advice = design.advise(ILS, 1e9 + x, 1e9 + y, target=1e9 + 500)
    assert advice.next_level - 1e9 == pytest.approx((500 - intercept) / slope, abs=1e-5)
    assert advice.diagnostics["slope"] == pytest.approx(slope)
    backward = design.advise(ILS, x[::-1], y[::-1], target=500)
    np.testing.assert_allclose(np.array(advice.interval) - 1e9, backward.interval, atol=1e-5)
    known = design.advise(KNOWN, x, y, target=500)
    assert known.next_level == pytest.approx(x.mean() - (y.mean() - 500) / BETA)


def test_advice_from_little_data():
    assert design.advise(ILS, [0, 1], [5, 20]).interval == (-np.inf, np.inf)
    assert design.advise(KNOWN, [0], [5]).interval == (-np.inf, np.inf)
    y = np.array([-3.0, 1.0, 5.0])
    reach = stats.t.ppf(0.975, 2) * y.std(ddof=1) / np.sqrt(3)
    one_level = design.advise(ILS, [7, 7, 7], y)
    assert one_level.interval == pytest.approx((7 - (1 + reach) / 6.15, 7 - (1 - reach) / 6.15))
    assert design.advise(ILS, [0, 1, 2], [-10, 0, 10]).interval == pytest.approx((1, 1))
    with pytest.raises(ValueError, match="one number for each of the 3 levels"):
        design.advise(ILS, [0, 1, 2], [1, 2])
