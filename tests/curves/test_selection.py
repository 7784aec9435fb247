"""Choosing the best of some alternatives: `Best`, `OCBA` and `Normal`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxdpr as jd
from jaxdpr.curves import (
    OCBA,
    Best,
    ConfidenceBound,
    Gaussian,
    KnowledgeGradient,
    NoisyCurve,
    Normal,
    RawMeans,
    Revenue,
    Schedule,
)
from jaxdpr.curves._gaussian import Uncorrelated

TEN = NoisyCurve([3.0, 9, 0, 5, 8, 1, 7, 2, 6, 4], 6.0, objective=Best())
X = np.arange(5.0)
KERNEL = 4 * np.exp(-((X[:, None] - X) ** 2) / 4)


def test_ocba_needs_a_quarter_of_the_samples_as_published():
    methods, paths = {"ocba": RawMeans(policy=OCBA()), "equal": RawMeans()}, 4000
    result = jd.run(TEN, methods, steps=3900, paths=paths, record=[1100], progress=False)
    ocba, equal = result["correct"].mean("path").values
    margin = 3 * (0.99 * 0.01 / paths) ** 0.5
    assert ocba[0] > 0.99 - margin
    assert equal == pytest.approx([0.89, 0.99], abs=3 * margin)


@pytest.mark.parametrize("increasing", [None, False])
def test_ocba_tends_to_its_shares(increasing):
    sign, sigma = -1 if increasing is False else 1, np.array([0.02, 0.01, 0.03, 0.01])
    problem = NoisyCurve(sign * np.array([1.0, 3, 2, 0]), sigma, increasing, objective=Best())
    method = RawMeans(policy=OCBA(initial=2), sigma=sigma)
    count = jd.replay(problem, method, steps=1000, record=[1000]).state.belief.count[-1]
    shares = (sigma / np.array([2, np.inf, 1, 3])) ** 2
    shares[1] = sigma[1] * np.linalg.norm(shares / sigma)
    np.testing.assert_allclose(count, 1000 * shares / shares.sum(), atol=3)


@pytest.mark.parametrize("covariance", [4.0, X, KERNEL, np.ones((5, 5))])
def test_the_posterior_is_that_of_bayes_rule(covariance):
    problem, order = NoisyCurve(np.sin(X), 0.5, objective=Best()), [0, 3, 3, 1]
    method = Normal(X / 4, covariance, policy=Schedule(order))
    path = jd.replay(problem, method, steps=4)
    prior = covariance if np.ndim(covariance) == 2 else np.diag(covariance * np.ones(5))
    gain = np.linalg.solve(prior[order][:, order] + 0.25 * np.eye(4), prior[order]).T
    mean = X / 4 + gain @ (path.observation - X[order] / 4)
    state = path.at(4).state
    for each in (state, eqx.filter_jit(method.digest)(state)):
        posterior = eqx.filter_jit(method.posterior)(each)
        np.testing.assert_allclose(posterior.mean, mean, atol=1e-5)
        np.testing.assert_allclose(posterior.covariance, prior - gain @ prior[order], atol=1e-5)


@pytest.mark.parametrize("increasing", [True, False])
def test_independent_values_are_the_closed_form(increasing):
    mean, variance = np.array([1.0, 0.2, 0.9, -2, 1.0]), np.array([1.0, 4, 0.1, 2, 0])
    move, signed = variance / np.sqrt(variance + 2**2), mean if increasing else -mean
    with np.errstate(all="ignore"):
        z = -np.abs([x - np.delete(signed, i).max() for i, x in enumerate(signed)]) / move
        expected = np.nan_to_num(move * (z * stats.norm.cdf(z) + stats.norm.pdf(z)))
    for kind in (Uncorrelated, Gaussian):
        posterior = kind(jnp.array(mean), jnp.diag(variance))
        found = jax.jit(lambda x: x.values(Best(), 2.0, increasing))(posterior)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-9)


def test_on_truths_from_the_prior_intervals_cover_and_correlation_pays():
    root = np.linalg.cholesky(KERNEL)

    def covered(now):
        low, high = now.method.interval(now.state)
        return (low <= now.world) & (now.world <= high)

    def truth(key):
        return jnp.asarray(root, float) @ jax.random.normal(key, (5,))

    methods = {
        "correlated": Normal(0.0, KERNEL, policy=KnowledgeGradient(published=True)),
        "equal": RawMeans(),
    }
    problem = NoisyCurve(truth, 2.0, objective=Best())
    result = jd.run(problem, methods, steps=8, paths=2000, metrics={"covered": covered})
    assert jd.rank(result, "opportunity_cost")["could_be_best"].to_dict() == {
        "correlated": True,
        "equal": False,
    }
    np.testing.assert_allclose(result["covered"][0, :, -1].mean("path"), 0.95, atol=0.02)


def test_a_vague_correlated_prior_is_not_lost_to_rounding():
    problem, lines = NoisyCurve(1 + X / 2, 0.1), 1e4 * (1 + np.outer(X, X))
    mse = jd.run(problem, Normal(0.0, lines), steps=200, paths=200, progress=False)["mse"]
    assert mse[:, -1].mean() == pytest.approx(2 * 0.1**2 / 200, rel=3 / 200**0.5)


def test_a_confidence_bound_hopes_for_more_demand():
    problem = NoisyCurve([9.0, 5, 1], 0.1, objective=Revenue([1.0, 2, 3]))
    path = jd.replay(problem, Normal(5.0, 100.0, policy=ConfidenceBound()), steps=3)
    assert sorted(path.action) == [0, 1, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Normal(0.0, -1.0), "covariance must be non-negative"),
        (lambda: Normal(0.0, [[1, 2], [2, 1]]), "an eigenvalue is -1"),
        (lambda: Normal(0.0, [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Normal(0.0, np.ones((2, 3))), "square"),
        (lambda: Normal(0.0, KERNEL).check(TEN.known(1)), r"\(5, 5\), and the problem 10"),
        (lambda: Normal(X, 1.0).check(TEN.known(1)), "mean has shape"),
        (lambda: RawMeans(policy=OCBA()).check(NoisyCurve(X, 1.0).known(1)), "objective=Best"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
