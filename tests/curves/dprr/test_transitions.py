import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxdpr._xla.random_bits import gumbel_at, key_words
from jaxdpr.curves import Belief, Pool, posterior, posterior_mean, regenerate, resample

CURVES = np.array([[9.0, 6, 2], [7, 5, 4], [7, 7, 1]])
DATA = [(0, 8.0), (2, 3.0), (0, 9.0)]


def believe(data, levels=3):
    belief = Belief.empty(levels)
    for level, y in data:
        belief = belief.update(level, y)
    return belief


def test_posterior_has_the_reference_values_and_equals_bayes_rule():
    p = posterior(Pool.of(CURVES), believe(DATA), 2.0)
    np.testing.assert_allclose(p, [0.49421944, 0.29975924, 0.20602131], rtol=1e-6)
    bayes = np.prod([stats.norm.pdf(y, CURVES[:, level], 2.0) for level, y in DATA], axis=0)
    np.testing.assert_allclose(p, bayes / bayes.sum(), rtol=1e-6)
    mean = posterior_mean(Pool.of(CURVES), believe(DATA), 2.0)
    np.testing.assert_allclose(mean, bayes @ CURVES / bayes.sum(), rtol=1e-6)


def test_only_candidates_have_probability():
    p = posterior(Pool.of(CURVES, num_candidates=2, capacity=4), believe(DATA), 2.0)
    np.testing.assert_allclose(p, np.array([0.49421944, 0.29975924, 0, 0]) / 0.79397868, rtol=1e-6)


@pytest.mark.parametrize(
    ("data", "levels", "sigma", "message"),
    [
        ([(3, 1.0)], 3, 2.0, "level must be at most 2, got 3"),
        ([(-1, 1.0)], 3, 2.0, "level must be at least 0"),
        ([(1.5, 1.0)], 3, 2.0, "level must be an integer"),
        (DATA, 4, 2.0, "the pool has 3 levels, and the belief 4"),
        (DATA, 3, -2.0, "sigma must be positive"),
    ],
)
def test_a_transition_names_its_bad_input(data, levels, sigma, message):
    with pytest.raises((TypeError, ValueError), match=message):
        posterior(Pool.of(CURVES), believe(data, levels), sigma)


def test_a_float32_mean_keeps_moving_far_from_zero():
    y = (1e6 + np.r_[np.zeros(50_000), np.ones(50_000)]).astype(np.float32)
    belief, _ = jax.lax.scan(lambda belief, y: (belief.update(0, y), None), Belief.empty(1), y)
    assert belief.mean[0] == 1e6 + 0.5


@pytest.mark.parametrize(("threshold", "size"), [(0.49, 4), (0.51, 3)])
def test_the_fit_joins_when_far_enough_from_every_curve(threshold, size):
    # The fit is 8.5, 5.75, 3; the nearest curve is 9, 6, 2, at 0.4375 = 0.5 · 0.875.
    pool = regenerate(Pool.of(CURVES, 2, 5), believe(DATA), False, threshold, decay=0.875, n=1)
    assert pool.size == size
    assert pool.curves[:, 3].tolist() == ([8.5, 5.75, 3] if size == 4 else [0, 0, 0])
    assert pool.candidate.tolist() == [True, True, False, False, False]


def test_a_copy_stays_out_when_the_threshold_underflows():
    pool = regenerate(Pool.of(CURVES, 2, 5), believe(DATA), False, 0.0)
    assert regenerate(pool, believe(DATA), False, 1.0, decay=0.5, n=5000).size == 4
    assert regenerate(pool, believe(DATA), False, 0.0).size == 5


def test_resampling_draws_by_likelihood_without_replacement():
    values = np.array([0.1, 9.0, 8.0, 0.5, 1.0, 1.5, 2.0, 2.5])
    pool, belief = Pool.of(values[:, None], num_candidates=3), believe([(0, 0.0)], levels=1)
    draw = jax.jit(jax.vmap(lambda key: resample(key, pool, belief, 1.0, 4, 0.01).candidate))
    candidates = np.asarray(draw(jax.random.split(jax.random.key(0), 20_000)))
    assert candidates[:, 0].all()
    assert not candidates[:, [1, 2, 7]].any()

    weight = dict(zip(range(3, 7), np.exp(-(values[3:7] ** 2) / 2), strict=True))
    total, pairs = sum(weight.values()), list(itertools.combinations(weight, 2))
    chance = [
        weight[a] * weight[b] / total * (1 / (total - weight[a]) + 1 / (total - weight[b]))
        for a, b in pairs
    ]
    seen = [(candidates[:, a] & candidates[:, b]).sum() for a, b in pairs]
    assert stats.chisquare(seen, 20_000 * np.array(chance)).pvalue > 1e-3


def test_the_posterior_mean_is_differentiable_in_the_noise():
    def first_level(sigma):
        return posterior_mean(Pool.of(CURVES), believe(DATA), sigma)[0]

    slope = jax.grad(first_level)(jnp.float32(2))
    np.testing.assert_allclose(slope, (first_level(2.05) - first_level(1.95)) / 0.1, rtol=1e-2)


def test_lottery_draws_are_independent_gumbels():
    keys = jax.random.split(jax.random.key(1), 20_000)
    draws = np.asarray(jax.vmap(lambda key: gumbel_at(key_words(key), jnp.arange(40)))(keys))
    assert stats.kstest(draws.ravel(), "gumbel_r").pvalue > 1e-3
    assert np.abs(np.corrcoef(draws.T) - np.eye(40)).max() < 4.5 / np.sqrt(len(draws))
    assert stats.chisquare(np.bincount(draws.argmax(axis=1))).pvalue > 1e-3
