import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxdpr as jd
from jaxdpr.curves import (
    Candidates,
    Entropy,
    FleetCost,
    Gaussian,
    KnowledgeGradient,
    NoisyCurve,
    Price,
    RawMeans,
    Target,
    knowledge_gradient,
)

CURVES = [[(10, 6, 5), (9, 8, 2), (12, 4, 3)], [(8, 5, 4), (11, 7, 1), (7, 6, 6)]]
P = [[0.5, 0.3, 0.2], [0.2, 0.5, 0.3]]
Z = np.linspace(-8, 8, 4001)
Z_WEIGHT = stats.norm.pdf(Z) * (Z[1] - Z[0])
REGIONS, CANDIDATES, LEVELS, BUDGET = 3, 6, 4, 7
ALLOCATIONS = np.array(
    [x for x in itertools.product(range(LEVELS), repeat=REGIONS) if sum(x) + REGIONS == BUDGET]
)


def updated(values, p, sigma):
    """The posterior after each outcome: (true candidate, noise, candidate)."""
    miss = (values[:, None, None] - values[None, None]) / sigma + Z[None, :, None]
    return special.softmax(np.log(p) - miss**2 / 2, axis=-1)


def expected_fall(score, values, p, sigma):
    return score(p) - p @ score(updated(values, p, sigma)) @ Z_WEIGHT


def by_enumeration(curves, p, sigma):
    mean = np.einsum("rl,rlm->rm", p, curves)
    today = mean[range(REGIONS), ALLOCATIONS].sum(1)
    values = np.empty((REGIONS, LEVELS))
    for r, m in np.ndindex(values.shape):
        costs = today + (curves[r] - mean[r])[:, ALLOCATIONS[:, r]]
        values[r, m] = expected_fall(
            lambda q, c=costs: (q @ c).min(-1), curves[r, :, m], p[r], sigma
        )
    return values


def random_candidates(seed):
    """Every other set comes in pairs of near-copies, and every third has unlikely members."""
    rng = np.random.default_rng(seed)
    curves = -np.sort(-rng.uniform(0, 1, (REGIONS, CANDIDATES, LEVELS)))
    if seed % 2:
        curves[:, 1::2] = curves[:, ::2] + 1e-3 * curves[:, 1::2]
    return curves, rng.dirichlet(np.full(CANDIDATES, 2 if seed % 3 else 0.2), REGIONS)


def test_reference_values():
    expected = [(0.152641, 0.331470, 0.306105), (0.773186, 0.099891, 0.915300)]
    np.testing.assert_allclose(knowledge_gradient(CURVES, P, 2, 4), expected, atol=5e-4)
    np.testing.assert_allclose(
        knowledge_gradient(np.add(CURVES, 1e9), P, 2, 4), expected, atol=5e-4
    )
    rising = knowledge_gradient(np.negative(CURVES), P, 2, 4, increasing=True)
    np.testing.assert_allclose(rising, expected, atol=5e-4)
    mean = Candidates(jnp.array(CURVES, float), jnp.array(P)).mean
    best = FleetCost(4).best(mean, False)
    assert best.tolist() == [1, 1]
    assert FleetCost(4).cost(mean, best, False) == pytest.approx(12.5)


@pytest.mark.parametrize("sigma", [1e-9, 1e-3, 1e-2, 0.1, 0.3, 1, 3, 10, 1e3])
def test_values_match_enumeration_at_any_noise(sigma):
    leading = eqx.filter_jit(Candidates.log_values)
    for seed in range(6):
        curves, p = random_candidates(seed)
        expected = by_enumeration(curves, p, sigma)
        tolerance = max(0.01 * expected.max(), 1e-6 * np.ptp(curves, axis=1).max())
        values = np.asarray(knowledge_gradient(curves, p, sigma, BUDGET))
        assert values.min() >= 0
        np.testing.assert_allclose(values, expected, atol=tolerance, rtol=0)
        candidates = Candidates(jnp.array(curves), jnp.array(p))
        chosen = leading(candidates, FleetCost(BUDGET), jnp.array(sigma), False, True).argmax()
        assert expected.flat[int(chosen)] >= expected.max() - 2 * tolerance


def test_values_are_accurate_when_only_a_far_tail_can_change_the_decision():
    curves, p = random_candidates(2)
    checked = 0
    for sigma in np.geomspace(0.3, 30, 25):
        expected = by_enumeration(curves, p, sigma)
        if 1e-6 < expected.max() < 1e-3:
            checked += 1
            values = knowledge_gradient(curves, p, sigma, BUDGET)
            np.testing.assert_allclose(values, expected, atol=max(0.01 * expected.max(), 5e-7))
    assert checked >= 3


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("kink", [4.0, 5.5, 20.0, 60.0])
def test_a_policy_ranks_candidates_however_far_out_the_decision_turns(side, kink):
    """The unlikely candidate takes over at `kink`, counted from its own centre at level 0."""
    apart, odds = np.array([1.0, 0.5]), np.exp(-kink - 0.5)
    curves = jnp.array([[0.0, 0.0], side * apart])
    p = jnp.array([1, odds]) / (1 + float(odds))
    price = Price(0.25, units=[0, side])  # which makes the two candidates disagree by 0.25
    logs = eqx.filter_jit(Candidates.log_values)(
        Candidates(curves, p), price, jnp.array(1.0), False, True
    )
    z = (kink + 0.5) / apart - apart / 2
    tails = stats.norm.logsf(z), kink + 0.5 + stats.norm.logsf(z + apart)
    exact = np.log(0.25 * odds) + tails[0] + np.log(-np.expm1(tails[1] - tails[0]))
    assert logs.argmax() == 0
    assert logs[0] == pytest.approx(exact[0], rel=0.4)


@pytest.mark.parametrize("sigma", [1e-3, 0.2, 1e3])
def test_objectives_of_one_curve(sigma):
    curves, p = (x[0] for x in random_candidates(4))
    short = curves - 0.5
    missed = np.array(
        [short[:, x:].clip(0).sum(1) - short[:, :x].clip(None, 0).sum(1) for x in range(4)]
    )
    scores = [
        (Price(0.2), lambda q: (q @ curves + 0.2 * np.arange(4)).min(-1)),
        (Target(0.5), lambda q: (q @ missed.T).min(-1)),
        (Entropy(), lambda q: special.entr(q).sum(-1)),
    ]
    for objective, score in scores:
        expected = np.array([expected_fall(score, values, p, sigma) for values in curves.T])
        values = knowledge_gradient(curves, p, sigma, objective=objective)
        np.testing.assert_allclose(values, expected, atol=max(0.01 * expected.max(), 1e-9))


def test_a_target_far_from_zero_keeps_its_digits():
    near, far = (
        knowledge_gradient(np.add(CURVES[0], offset), P[0], 2, objective=Target(5.5 + offset))
        for offset in (0, 1e9)
    )
    assert near.max() > 0.05
    np.testing.assert_allclose(far, near, rtol=1e-5)


@pytest.mark.parametrize("increasing", [False, True])
def test_decisions_take_lists_of_integers(increasing):
    sign = -1 if increasing else 1
    curves = (sign * np.array([[10, 6, 5], [8, 7, 1]])).tolist()
    assert FleetCost(4).best(curves, increasing).tolist() == [0, 2]
    assert Price(2).best(curves, increasing).tolist() == [1, 2]
    assert Target(sign * 6.5).best(curves, increasing).tolist() == [1, 2]


def test_many_candidates_and_levels():
    rng = np.random.default_rng(0)
    curves, p = -np.sort(-rng.uniform(0, 1, (12, 29))), rng.dirichlet(np.ones(12))
    costs = curves + np.arange(29) / 30
    expected = [expected_fall(lambda q: (q @ costs).min(-1), f, p, 0.1) for f in curves.T]
    values = knowledge_gradient(curves, p, 0.1, objective=Price(1 / 30))
    np.testing.assert_allclose(values, expected, atol=0.01 * max(expected))


def test_a_candidate_without_probability_has_no_say():
    curves = np.concatenate([np.full((2, 1, 3), 1e9), CURVES], 1)
    p = np.pad(P, ((0, 0), (1, 0)))
    for objective in (FleetCost(4), Entropy()):
        np.testing.assert_allclose(
            knowledge_gradient(curves, p, 2, objective=objective),
            knowledge_gradient(CURVES, P, 2, objective=objective),
            atol=1e-3,
        )


def random_gaussian(seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(REGIONS, LEVELS, LEVELS))
    return rng.normal(size=(REGIONS, LEVELS)), roots @ roots.swapaxes(1, 2)


@pytest.mark.parametrize("sigma", [1e-3, 1, 30])
def test_gaussian_values_match_enumeration(sigma):
    mean, covariance = random_gaussian(0)
    today = mean[range(REGIONS), ALLOCATIONS].sum(1)
    expected = np.empty_like(mean)
    for r, m in np.ndindex(mean.shape):
        move = covariance[r, m, ALLOCATIONS[:, r]] / np.sqrt(covariance[r, m, m] + sigma**2)
        expected[r, m] = today.min() - (today + Z[:, None] * move).min(1) @ Z_WEIGHT
    posterior = Gaussian(jnp.array(mean), jnp.array(covariance))
    values = eqx.filter_jit(Gaussian.values)(posterior, FleetCost(BUDGET), jnp.array(sigma, float))
    np.testing.assert_allclose(values, expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("gap", [0.0, 0.1, 0.3, 1.0, 30.0])
def test_the_log_of_a_gaussian_value_holds_where_the_value_underflows(gap):
    posterior = Gaussian(jnp.array([0.0, gap]), 0.36 * jnp.eye(2))
    logs = eqx.filter_jit(Gaussian.log_values)(posterior, Price(0.0), jnp.array(6.0), False, True)
    move = 0.36 / np.sqrt(36.36)
    z = gap / move
    excess = 1 - z * np.exp(stats.norm.logsf(z) - stats.norm.logpdf(z))
    np.testing.assert_allclose(logs, np.log(move * excess) + stats.norm.logpdf(z), rtol=1e-5)


def test_the_knowledge_gradient_finds_the_best_of_ten_normal_alternatives():
    """Equal allocation is right 90% of the time, and so was a rule whose ν had underflowed."""
    problem = NoisyCurve(np.arange(10.0)[::-1], 6.0, objective=Price(1e-9))
    method = RawMeans(policy=KnowledgeGradient(published=True))
    result = jd.run(problem, method, steps=1100, paths=512, record=[1100])
    assert (result["opportunity_cost"] == 0).mean() > 0.975


def test_awaiting_a_measurement_is_bayes_rule_for_the_covariance():
    mean, covariance = random_gaussian(1)
    after = Gaussian(jnp.array(mean), jnp.array(covariance)).awaiting(LEVELS + 2, 0.5)
    covariance[1] = np.linalg.inv(np.linalg.inv(covariance[1]) + np.diag([0, 0, 4, 0]))
    np.testing.assert_allclose(after.covariance, covariance, atol=1e-5)


@pytest.mark.parametrize(
    "posterior",
    [
        Gaussian(*map(jnp.array, random_gaussian(2))),
        Candidates(jnp.array(CURVES, float), jnp.array(P)),
    ],
    ids=["gaussian", "candidates"],
)
def test_draws_have_the_posterior_moments(posterior):
    draws = jax.jit(jax.vmap(lambda key: posterior.draw(key)))(
        jax.random.split(jax.random.key(0), 10_000)
    )
    assert (np.abs(draws.mean(0) - posterior.mean) < 4 * posterior.std / 100).all()
    np.testing.assert_allclose(draws.std(0), posterior.std, rtol=0.04)
    if isinstance(posterior, Gaussian):
        covariance = posterior.covariance[1]
        np.testing.assert_allclose(np.cov(draws[:, 1].T), covariance, atol=0.05 * covariance.max())


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((CURVES, P, 2, 7), {}, "feasible range is 2 to 6"),
        ((CURVES, P, 2, 6), {}, "zero: only one allocation"),
        ((CURVES[:1], P[:1], 2, 2), {}, "zero: only one allocation"),
        ((CURVES[0], P[0], 2), {}, "always an end point"),
        ((CURVES[0], P[0], 2), {"objective": Price(0)}, "zero at price=0"),
        ((CURVES[0], P[0], 2), {"objective": Price(50)}, "every candidate .* level 0"),
        ((CURVES[0], P[0], 2), {"objective": Target(-5)}, "every candidate .* level 2"),
        ((CURVES[0], P[0], 2, 2), {}, "for one curve use Price or Target"),
        ((CURVES, P, 2, 4), {"objective": Entropy()}, "not both"),
        ((CURVES, P[0], 2, 4), {}, r"must have shape \(2, 3\)"),
        ((CURVES, np.ones((2, 3)), 2, 4), {}, "add up to one"),
        ((CURVES, P, 0, 4), {}, "sigma must be positive"),
    ],
)
def test_refusals_say_why(arguments, settings, message):
    with pytest.raises(ValueError, match=message):
        knowledge_gradient(*arguments, **settings)
