"""Problems with realistic measurements, and the methods that use their likelihoods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import jaxdpr as jd
from jaxdpr.curves import (
    DP,
    DPRR,
    Belief,
    Binomial,
    Fleet,
    Isotonic,
    NoisyCurve,
    Poisson,
    Pool,
    Schedule,
    SortedUniform,
    posterior,
)

DRAWS = 20_000
RUNS = np.array([[9.0, 7.0, 20.0], [1.0, 2.5, 0.0]])


def observed(problem, place):
    @jax.jit
    def draw(key):
        world = problem.init(key)
        noise = problem.noise(key, DRAWS)
        return jax.vmap(lambda own: problem.observe(world, jnp.int32(place), own, 1)[1])(noise)

    return np.asarray(draw(jax.random.key(0, impl="philox4x32")))


@pytest.mark.parametrize(
    ("outcome", "mean", "scale", "law"),
    [
        (Binomial(), 0.3, 1, stats.bernoulli(0.3)),
        (Binomial(8), 0.3, 8, stats.binom(8, 0.3)),
        (Poisson(), 2.5, 1, stats.poisson(2.5)),
    ],
)
def test_an_outcome_has_its_distribution(outcome, mean, scale, law):
    counts = scale * observed(NoisyCurve([0.0, mean], outcome=outcome), 1)
    values = np.arange(9)
    shares, expected = (counts[:, None] == values).mean(0), law.pmf(values)
    assert (np.abs(shares - expected) <= 4 * np.sqrt(expected / DRAWS) + 1e-4).all()


def test_a_place_that_may_not_be_measured_gives_nothing():
    assert np.isnan(observed(NoisyCurve([1.0, 2], 1.0, measurable=[True, False]), 1)).all()


def test_each_level_has_its_own_sigma_and_methods_are_not_told():
    fleet = Fleet([[3.0, 2], [5, 1]], sigma=[0.1, 7.0], budget=3)
    for place, sigma in ((2, 0.1), (1, 7.0)):
        assert observed(fleet, place).std() == pytest.approx(sigma, rel=4 / np.sqrt(2 * DRAWS))
    assert fleet.known(10).sigma is None


def test_recorded_runs_are_drawn_evenly_and_their_mean_is_the_truth():
    curve = NoisyCurve.from_samples(RUNS)
    values, counts = np.unique(observed(curve, 1), return_counts=True)
    assert values.tolist() == [0, 1, 2.5]
    assert stats.chisquare(counts).pvalue > 1e-3
    np.testing.assert_allclose(curve.truth, [12, 3.5 / 3])
    assert not curve.direction
    assert set(observed(Fleet.from_samples([RUNS, 2 * RUNS], budget=3), 2)) == {14, 18, 40}
    assert np.isnan(observed(curve, 2)).all()


@pytest.mark.parametrize(
    ("noise", "rows", "density"),
    [
        (
            Binomial(4),
            [(0, 0.0), (1, 0.75), (1, 1.0)],
            lambda m, x, y: stats.binom.logpmf(4 * y, 4, m),
        ),
        (Poisson(), [(0, 0.0), (1, 3.0), (1, 0.0)], lambda m, x, y: stats.poisson.logpmf(y, m)),
        ([0.2, 3.0], [(0, 0.4), (1, 3.0)], lambda m, x, y: stats.norm.logpdf(y, m, [0.2, 3][x])),
    ],
)
def test_the_posterior_of_candidates_is_bayes_rule(noise, rows, density):
    curves, belief = np.array([[0.0, 0.5], [0.2, 0.9], [0.4, 0.6]]), Belief.empty(2)
    for level, y in rows:
        belief = belief.update(level, y)
    expected = softmax(sum(density(curves[:, x], x, y) for x, y in rows))
    np.testing.assert_allclose(posterior(Pool.of(curves), belief, noise), expected, rtol=1e-4)


def test_large_counts_keep_their_likelihood_in_float32():
    curves = np.array([[1e6], [1e6 + 1000]])
    belief = Belief.empty(1).update(0, 1e6 + 200)
    expected = softmax(stats.poisson.logpmf(1e6 + 200, curves[:, 0]))
    np.testing.assert_allclose(posterior(Pool.of(curves), belief, Poisson()), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("problem", "variance"),
    [
        (NoisyCurve([0.02, 0.1, 0.5, 0.97], outcome=Binomial()), [0.0196, 0.09, 0.25, 0.0291]),
        (
            NoisyCurve([0.1, 0.3, 0.6, 0.9], sigma=[0.01, 0.5, 0.05, 0.2]),
            [1e-4, 0.25, 0.0025, 0.04],
        ),
    ],
    ids=["binomial", "a sigma a level"],
)
def test_dprr_converges_as_fast_as_the_noise_allows(problem, variance):
    method = DPRR(SortedUniform(0.0, 1.0, 12), 4, 6, regenerate_threshold=1e-4, pool_capacity=16)
    result = jd.run(problem, method, steps=1000, paths=64, record=[1000])
    assert result["mse"].mean() < 1.5 * np.mean(variance) / 250


TRUTH, CURVES = [0.1, 0.5], [[0.1, 0.2], [0.3, 1.2]]
REFUSED = [
    (lambda: NoisyCurve([0.5, 1.2], outcome=Binomial()), r"truth\[1\] is 1.2.*from 0 to 1"),
    (lambda: Fleet([[3, 1], [2, -1]], outcome=Poisson(), budget=3), r"truth\[1, 1\] is -1"),
    (lambda: NoisyCurve(lambda key: jnp.array([0.0, 2]), None, True, outcome=Binomial()), "is 2"),
    (lambda: NoisyCurve.from_samples(RUNS, outcome=Poisson()), r"runs\[1, 1\] is 2.5.*whole"),
    (lambda: NoisyCurve.from_samples([[1, np.nan]]), "runs must be finite, got nan at index 0, 1"),
    (lambda: Fleet.from_samples(RUNS, 3), "regions × levels × runs, got shape"),
    (lambda: NoisyCurve(TRUTH), "give sigma"),
    (lambda: NoisyCurve(TRUTH, 1.0, outcome=Poisson()), "give no sigma"),
    (lambda: NoisyCurve(TRUTH, [1, 2, 3]), r"sigma has shape \(3,\), and the curves \(2,\)"),
    (lambda: NoisyCurve(TRUTH, [1, 0]), "sigma must be positive and finite, got 0 at index 1"),
    (lambda: NoisyCurve(TRUTH, 1.0, positions=[2, 2]), "positions must rise"),
    (lambda: NoisyCurve(TRUTH, 1.0, measurable=[False, False]), "True somewhere"),
    (lambda: NoisyCurve.from_samples([[1, 2], [3]]), "as many runs at every place"),
    (lambda: NoisyCurve.from_samples([[0, 0.3]], outcome=Binomial(4)), "0.3.*share of 4 trials"),
    (lambda: checked(Isotonic(outcome=Poisson()), sigma=1.0), "give the problem outcome=Poisson"),
    (lambda: Binomial(0), "trials must be at least 1"),
    (lambda: Isotonic(sigma="guess"), "a number or 'estimate'"),
    (lambda: Isotonic(sigma=1.0, outcome=Poisson()), "not both"),
    (lambda: checked(DP(CURVES, 2), outcome=Binomial()), r"prior\[1, 1\] is 1.2"),
    (lambda: checked(DP(SortedUniform(-1, 5)), outcome=Poisson()), "prior.low is -1"),
    (lambda: checked(Isotonic(sigma=[1, 2, 3]), sigma=1.0), "sigma has shape"),
    (
        lambda: checked(Isotonic(policy=Schedule([0, 1])), sigma=1, measurable=[True, False]),
        "place 1, which may not be measured",
    ),
]


def checked(method, **options):
    method.check(NoisyCurve(TRUTH, **options).known(10))


@pytest.mark.parametrize(("build", "message"), REFUSED, ids=[text for _, text in REFUSED])
def test_what_is_impossible_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
