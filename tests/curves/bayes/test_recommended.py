import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxdpr as jd
from jaxdpr.curves import (
    Fleet,
    Isotonic,
    NoisyCurve,
    SortedUniform,
    Target,
    monotone_estimate,
    monotone_interval,
    recommended,
    smooth_posterior,
)
from jaxdpr.curves._bayes.staircase import Message, Moments, fit_staircases

PRIOR = SortedUniform(0.0, 200.0)
W3 = 20 + 170 * np.exp(-np.arange(12) / np.array([1.5, 2.5, 4, 6, 9])[:, None])
STAIRS = np.array([150.0, 150, 150, 90, 90, 90, 90, 85, 20, 20, 20, 20])


def coverage(path):
    low, high = path.method.interval(path.state)
    return ((low <= path.world) & (path.world <= high)).mean()


def test_opportunity_cost_coverage_and_rebuilding_on_fleets():
    stepped = (
        np.array([np.roll(STAIRS, shift) for shift in range(5)]) * np.linspace(0.5, 1.2, 5)[:, None]
    )
    metrics = {"coverage": coverage, "count": "state.belief.count", "mean": "state.belief.mean"}
    result = jd.run(
        Fleet(W3, 20.0, 30),
        recommended(PRIOR),
        steps=600,
        paths=64,
        grid={"problem.truth": [W3, -np.sort(-stepped)]},
        record=[200],
        metrics=metrics | {"estimate": "estimate"},
    )
    assert (result["opportunity_cost"][0].mean("path") < [5.6, 3.1]).all()
    assert (result["coverage"].mean("path") > 0.9).all()
    count, mean, estimate = (
        result[name].values[0, 0, -1, 2] for name in ("count", "mean", "estimate")
    )
    rebuilt = monotone_estimate(smooth_posterior(count, mean, 20, 0, 200, False), False)
    np.testing.assert_allclose(rebuilt, estimate, atol=0.02)


@pytest.mark.parametrize("objective", [None, Target(100.0)], ids=["no objective", "target"])
def test_one_curve_is_learnt_even_outside_the_priors_range(objective):
    truth = np.array([-300.0, 60, 95, 105, 105, 500])
    methods = {"ours": recommended(PRIOR), "even": Isotonic()}
    result = jd.run(
        NoisyCurve(truth, 30.0, objective=objective), methods, steps=3000, paths=32, record=[300]
    )
    early, late = result["mse"].mean("path")[0]
    assert late < early / 4
    if objective is None:
        assert late < 1.5 * result["mse"].mean("path")[1, -1]
    else:
        ours, even = result["opportunity_cost"].mean("path")[:, 0]
        assert ours < even


def test_results_do_not_depend_on_the_chunk_size():
    problem, method = Fleet(W3[:2, :4], 20.0, 5), recommended(PRIOR)
    one, other = (jd.run(problem, method, steps=30, paths=16, chunk_size=size) for size in (3, 16))
    assert one.equals(other)


@pytest.mark.parametrize("sigma", [1e-3, 0.03, 1.0])
def test_precise_data_override_the_prior(sigma):
    weight = np.full(12, 1000.0)
    posterior = smooth_posterior(weight, STAIRS, sigma, 0, 200, False)
    error = sigma / 1000**0.5
    np.testing.assert_allclose(posterior.mean, STAIRS, atol=error + 1e-4)
    assert (posterior.std < 1.2 * error + 1e-4).all()
    assert (posterior.std > 0.4 * error).all()


@pytest.mark.parametrize("sigma", np.geomspace(1e-2, 1e3, 6))
def test_intervals_cover_at_any_noise_in_float32(sigma):
    rng = np.random.default_rng(0)
    weight, covered = np.full(12, 1.0), []
    for truth in [STAIRS, *W3[::2]] * 25:
        mean = rng.normal(truth, sigma)
        low, high = monotone_interval(smooth_posterior(weight, mean, sigma, 0, 200, False), False)
        covered.append((np.asarray(low) <= truth) & (truth <= np.asarray(high)))
    assert np.mean(covered) > 0.9


def test_units_direction_gaps_and_real_weights(float64):
    x, weight = np.array([0, 1, 1 + 1e-9, 4, 9, 20]), np.array([2.5, 0.5, 1, 0, 3, 0])
    mean = np.array([170, 150, 120, np.nan, 60, np.nan])
    falling = smooth_posterior(weight, mean, 10, 0, 200, False, x)
    rising = smooth_posterior(4 * weight, 1e9 - mean, 20, 1e9 - 200, 1e9, True, 7 * x + 3)
    np.testing.assert_allclose(1e9 - rising.mean, falling.mean, atol=1e-4)
    np.testing.assert_allclose(rising.covariance, falling.covariance, atol=1e-3)
    estimate, (low, high) = monotone_estimate(falling, False), monotone_interval(falling, False)
    assert (np.diff([low, estimate, high]) <= 0).all()
    assert (np.diff([low, estimate, high], axis=0) > 0).all()
    assert falling.std[3] > falling.std[4] < falling.std[5]
    # A level without data changes nothing but how finely the staircases are approximated.
    fewer = smooth_posterior(
        *(np.delete(a, 3) for a in (weight, mean)), 10, 0, 200, False, np.delete(x, 3)
    )
    np.testing.assert_allclose(fewer.mean[:4], np.delete(falling.mean, 3)[:4], atol=1)


def test_too_many_levels_are_refused():
    with pytest.raises(ValueError, match="at most 500 levels"):
        jd.run(NoisyCurve(np.arange(501), 1.0), recommended(PRIOR), steps=5, paths=2)


def test_one_level():
    posterior = smooth_posterior([100], [50], 10, 0, 200, True)
    np.testing.assert_allclose([posterior.mean[0], posterior.std[0]], [50, 1], atol=0.02)


@pytest.mark.parametrize("rise", [-0.1, 0.0, 0.15, 0.8])
def test_expectation_propagation_is_exact_for_one_rise(rise):
    chance, size, variance = 0.3, 0.4, 0.02
    data = Message(jnp.array([0.0, rise]), jnp.array([0.0, 100.0]))
    start = Moments(jnp.array(0.0), jnp.array(0.01))
    fit = jax.jit(fit_staircases)(start, data, jnp.array([chance]), jnp.array([size]))
    likelihood = stats.norm(rise, variance**0.5).pdf

    def jump_moment(power):
        return integrate.quad(
            lambda d: chance * d**power * stats.halfnorm.pdf(d, 0, size) * likelihood(d), 0, 3
        )[0]

    evidence = (1 - chance) * likelihood(0) + jump_moment(0)
    assert fit.mean[1] - fit.mean[0] == pytest.approx(jump_moment(1) / evidence, rel=1e-3)
    # Evidence leaves out the constant of the one measurement's density.
    assert fit.evidence + stats.norm.logpdf(0, 0, 0.1) == pytest.approx(np.log(evidence), abs=1e-3)


def test_a_staircases_posterior_is_that_of_a_random_walk(float64):
    """Its precision matrix is the data's, plus the start's, plus a spring across each rise."""
    precision = np.array([50.0, 0, 200, 20, 0])
    data = Message(jnp.array([0.1, 0, 0.5, 0.45, 0]), jnp.array(precision))
    start = Moments(jnp.array(0.0), jnp.array(0.25))
    fit = jax.jit(fit_staircases)(start, data, jnp.full(4, 0.3), jnp.full(4, 0.4))
    springs = np.linalg.inv(fit.covariance) - np.diag(precision + 4 * np.eye(5)[0])
    rises = np.diff(np.eye(5), axis=0)
    np.testing.assert_allclose(springs, rises.T * -np.diag(springs, 1) @ rises, atol=1e-8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight": [1, -1]}, "weight must be non-negative"),
        ({"mean": [1, np.nan]}, "mean must be finite"),
        ({"mean": [1]}, "mean has shape"),
        ({"positions": [2, 1]}, "rise in positions"),
        ({"high": 0}, "high − low"),
    ],
)
def test_bad_data_is_refused(changes, message):
    settings = {
        "weight": [1, 1],
        "mean": [1, 2],
        "sigma": 1,
        "low": 0,
        "high": 3,
        "increasing": True,
    }
    with pytest.raises(ValueError, match=message):
        smooth_posterior(**settings | changes)
