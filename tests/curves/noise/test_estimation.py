"""All cases are 3 regions of 8 levels, so that they share one compiled program."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxdpr.curves import Belief, CurveState, Isotonic, Known, Noise
from jaxdpr.curves._belief import Scatter

TABLES = 200
MEANS = np.array([[1.0], [2.0], [4.0]]) * 1.6 ** np.arange(8)


@eqx.filter_jit
def _learn(belief):
    def one(belief):
        state = CurveState(Known(8, True, None, 0, 3), belief)
        return Isotonic().noise(state), *Isotonic().interval(state)

    return jax.vmap(one)(belief)


def learn(draw, rows=6, means=MEANS):
    """The noise and the intervals of many tables, which have `rows` at each place."""
    y = draw(np.random.default_rng(0), np.broadcast_to(means[..., None], (TABLES, 3, 8, rows)))
    y = y.astype(np.float32)
    mean, whole = y.mean(-1), (y == y.round()).all(-1)
    scatter = Scatter(y.shape[-1] * y.var(-1), y.min(-1), y.max(-1), whole)
    belief = Belief(np.full(mean.shape, y.shape[-1], np.int32), mean, 0 * mean, scatter)
    return jax.device_get(_learn(belief))


REGIONS_APART, ONE_NOISY = np.array([0.1, 1, 10])[:, None], 1 + 9 * (np.arange(8) == 3)
CASES = {  # how to draw, the true σ and power
    "constant": (lambda rng, m: rng.normal(m, 0.5), 0.5, 0),
    "counts": (lambda rng, m: rng.poisson(m), np.sqrt(MEANS), 1),
    "proportional": (lambda rng, m: m * rng.gamma(10, 0.1, m.shape), MEANS / 10**0.5, 2),
    "negative": (lambda rng, m: (m - 150) * rng.gamma(25, 0.04, m.shape), (150 - MEANS) / 5, None),
    "regions apart": (lambda rng, m: rng.normal(m, REGIONS_APART[..., None]), REGIONS_APART, None),
    "one noisy level": (lambda rng, m: rng.normal(m, ONE_NOISY[:, None]), ONE_NOISY, None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_noise_is_learnt_and_the_intervals_cover(case):
    draw, sigma, power = CASES[case]
    noise, low, high = learn(draw)
    ratio = np.median(noise.sigma / sigma, 0)
    # Six rows cannot tell one noisy level from rare large values, which the others may yet show.
    assert 0.7 < ratio.min() <= ratio.max() < (1.7 if case == "one noisy level" else 1.3)
    if power is not None:
        assert noise.power.mean() == pytest.approx(power, abs=0.15)
    truth = MEANS - 150 * (case == "negative")
    coverage = ((low <= truth) & (truth <= high)).mean(0)
    assert coverage.mean() > 0.94
    assert coverage.min() > 0.88


def test_rare_large_values_widen_the_intervals():
    _, low, high = learn(lambda rng, m: rng.normal(m, 1) + 200 * (rng.random(m.shape) < 0.05))
    assert ((low <= MEANS + 10) & (high >= MEANS + 10)).mean() > 0.9


def test_constant_noise_is_the_pooled_standard_deviation():
    y = np.random.default_rng(0).normal(MEANS[..., None], 0.5, (TABLES, 3, 8, 6))
    pooled = np.sqrt(y.var(-1, ddof=1).mean((1, 2)))
    ratio = learn(lambda rng, m: y)[0].sigma.mean((1, 2)) / pooled
    assert np.median(ratio) == pytest.approx(1, abs=0.03)


def test_without_repeats_the_neighbours_show_the_noise():
    noise, *_ = learn(
        lambda rng, m: rng.normal(m, 2), rows=1, means=np.arange(-8.0, 16).reshape(3, 8)
    )
    assert np.median(noise.sigma) == pytest.approx(2, rel=0.15)


def test_bounds_keep_to_what_is_possible():
    _, low, high = learn(lambda rng, m: rng.random(m.shape) < m / 110, rows=3)
    assert low.min() == 0
    assert high.max() == 1
    assert (high - low).min() > 0.1
    assert learn(lambda rng, m: rng.poisson(m / 30))[1].min() == 0
    assert learn(lambda rng, m: m * rng.exponential(size=m.shape), rows=2)[1].min() >= 0
    shares = learn(lambda rng, m: rng.binomial(20, m / 110) / 20, rows=2)
    assert 0 <= shares[1].min() < shares[2].max() <= 1


def test_a_row_entered_twice_is_worth_one():
    def noisy(rng, m):
        return rng.normal(m[..., :1] - 20, 3)

    once, twice = learn(noisy), learn(lambda rng, m: noisy(rng, m).repeat(2, -1))
    np.testing.assert_allclose(twice[1:], once[1:], atol=1e-2)


def test_a_belief_keeps_the_scatter_in_any_order():
    y = np.array([3.0, -1, 4, 1.5])
    for order in (y, y[::-1]):
        belief = Belief.empty(2, scatter=True).update(0, 7)
        for value in order:
            belief = belief.update(1, value)
        np.testing.assert_allclose(
            belief.scatter, [[0, 4 * y.var()], [7, -1], [7, 4], [1, 0]], 1e-6
        )


@pytest.mark.parametrize(
    ("freedom", "tolerance"), [(2, 0.045), (5, 0.005), (30, 1e-3), (np.inf, 1e-5)]
)
def test_the_quantile_is_students(freedom, tolerance):
    quantile = Noise.of(jnp.zeros(1), sigma=1, freedom=freedom).quantile(0.025)
    assert quantile[0] == pytest.approx(stats.t.isf(0.025, freedom), rel=tolerance)
