import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdpr as jd
from jaxdpr.curves import (
    DP,
    DPR,
    DPRR,
    Belief,
    Candidates,
    ConfidenceBound,
    Entropy,
    EpsilonGreedy,
    Fleet,
    FleetCost,
    Greedy,
    Isotonic,
    Knowledge,
    KnowledgeGradient,
    Known,
    NoisyCurve,
    Policy,
    Price,
    Proportions,
    RawMeans,
    SortedUniform,
    Target,
    ThompsonSampling,
)

PRIOR = SortedUniform(0.0, 200.0)
TRUTH = 20 + 170 * np.exp(-np.arange(6) / np.array([[1.0], [2.0], [4.0]]))
FLEET = Fleet(TRUTH, sigma=20.0, budget=10)
COUNTS = {"count": (("region", "level"), "state.belief.count")}

CURVES = jnp.array([[(10, 6, 5), (9, 8, 2), (12, 4, 3)], [(8, 5, 4), (11, 7, 1), (7, 6, 6)]], float)
P = jnp.array([[0.5, 0.3, 0.2], [0.2, 0.5, 0.3]])


def choose(policy, count, curves=CURVES, n=1, key=None):
    known = Known(3, False, jnp.float32(2), 100, 2, FleetCost(4))
    belief = Belief(jnp.array(count), jnp.zeros((2, 3)), jnp.zeros((2, 3)))
    posterior = Candidates(curves, P)
    return policy.choose(key, Knowledge(known, belief, posterior.mean, lambda: posterior), n)


def chances(policy, count):
    keys = jax.random.split(jax.random.key(0), 10_000)
    places = jax.jit(jax.vmap(lambda key: choose(policy, count, key=key)))(keys)
    return np.bincount(places, minlength=6) / len(keys)


def test_a_region_of_a_fleet_is_one_curve_with_its_own_clock():
    curves = np.asarray(PRIOR.sample(jax.random.key(0), 6, False))[:8]
    method, key = DPRR(curves, 3, 4, regenerate_every=3), jax.random.key(1)
    fleet = method.init(key, FLEET.known(40))
    alone = [method.init(key, NoisyCurve(TRUTH[0], 20.0).known(40))] * 3
    tell, rng = jax.jit(lambda *arguments: method.tell(*arguments)), np.random.default_rng(0)
    for n, place in enumerate(rng.integers(0, 18, 40), 1):
        region, level = divmod(int(place), 6)
        y, key = TRUTH[region, level] + 20 * rng.normal(), jax.random.key(n)
        fleet = tell(key, fleet, int(place), y, n)
        alone[region] = tell(
            key, alone[region], level, y, int(alone[region].belief.count.sum()) + 1
        )
    assert fleet.pool.size.tolist() == [state.pool.size for state in alone]
    assert fleet.pool.size.min() > 8
    np.testing.assert_array_equal(fleet.pool.candidate, [state.pool.candidate for state in alone])
    estimate, mean = jax.jit(lambda s: (method.estimate(s), method.posterior(s).mean))(fleet)
    expected = list(map(jax.jit(lambda s: method.estimate(s)), alone))
    np.testing.assert_allclose([estimate, mean], [expected] * 2, rtol=1e-5)


def test_the_knowledge_gradient_explores_and_breaks_ties_unless_published():
    pick, count = eqx.filter_jit(choose), np.array([[3, 3, 2], [1, 3, 3]])
    safe, published, alike = (
        KnowledgeGradient(),
        KnowledgeGradient(True),
        CURVES[:, :1].repeat(3, 1),
    )
    early, late = jnp.int32(23), jnp.int32(24)  # half of an equal share reaches two at n = 24
    assert [pick(safe, count, CURVES, early), pick(published, count, CURVES, early)] == [5, 5]
    assert [pick(safe, count, CURVES, late), pick(published, count, CURVES, late)] == [3, 5]
    assert [pick(safe, count, alike, early), pick(published, count, alike, early)] == [3, 0]


def test_heuristics_measure_what_they_would_choose():
    count = [[0, 0, 0], [1, 1, 1]]  # so that each takes the level of region 0
    assert choose(Greedy(), count) == 1
    assert choose(Greedy(), count[::-1]) == 4
    # The allocations cost 13.2, 12.5 and 12.9, with standard deviations adding to 3.3, 2.2 and 3.2.
    assert [choose(ConfidenceBound(width), count) for width in (0.1, 30)] == [1, 0]
    expected = 0.3 / 6 + 0.7 * np.eye(6)[1]
    np.testing.assert_allclose(chances(EpsilonGreedy(0.3), count), expected, atol=0.02)
    best = (np.asarray(CURVES[0])[:, None] + np.asarray(CURVES[1])[None, :, ::-1]).argmin(-1)
    expected = np.bincount(best.ravel(), np.outer(*P).ravel(), minlength=6)
    np.testing.assert_allclose(chances(ThompsonSampling(), count), expected, atol=0.02)


def test_the_default_keeps_learning_where_the_published_rule_stalls():
    policies = {"safe": KnowledgeGradient(), "published": KnowledgeGradient(published=True)}
    methods = {name: DPRR(PRIOR, 5, 10, pool_capacity=40, policy=p) for name, p in policies.items()}
    result = jd.run(FLEET, methods, steps=1440, paths=64, record=[90], metrics=COUNTS)
    safe, published = (result.sel(algorithm=name) for name in policies)
    assert safe["count"].sel(step=1440).min() >= 39
    assert published["count"].sel(step=1440).min(["region", "level"]).median() < 5
    early, late = safe["opportunity_cost"].mean("path")
    assert late < early / 3
    gain = jd.compare(result, "opportunity_cost", "safe").sel(algorithm="published", step=1440)
    assert gain.sel(statistic="mean") > 2 * gain.sel(statistic="se")


def test_a_users_policy_can_be_swept():
    class Widest(Policy):
        favour: float = 0.0

        def choose(self, key, knowledge, n):
            return (knowledge.posterior.std * jnp.array([[1 + self.favour], [1], [1]])).argmax()

    grid = {"method.policy.favour": [0.0, 1.0]}
    result = jd.run(FLEET, RawMeans(policy=Widest()), steps=72, paths=2, grid=grid, metrics=COUNTS)
    counts = result["count"].isel(step=-1, path=0).values
    np.testing.assert_array_equal(counts[..., 0], [[4, 4, 4], [8, 2, 2]])


def test_a_region_not_yet_measured_is_flat_at_the_mean_of_all_measurements():
    methods, metrics = {"isotonic": Isotonic(), "raw": RawMeans()}, {"estimate": "estimate"}
    fleet = Fleet(TRUTH, sigma=1e-6, budget=np.int64(10))
    result = jd.run(fleet, methods, steps=6, paths=1, record=[6], metrics=metrics)
    expected = np.stack([TRUTH[0], *np.full((2, 6), TRUTH[0].mean())])
    np.testing.assert_allclose(result["estimate"][:, 0, -1], [expected] * 2, rtol=1e-5)
    plans = [plan for plan in np.ndindex(6, 6, 6) if sum(plan) + 3 == 10]
    believed, true = (curves[range(3), plans].sum(1) for curves in (expected, TRUTH))
    excess = true[believed.argmin()] - true.min()
    np.testing.assert_allclose(result["opportunity_cost"][:, 0, -1], excess, rtol=1e-4)


def test_shares_run_over_places():
    policy = Proportions(np.arange(18) % 2)
    result = jd.run(FLEET, RawMeans(policy=policy), steps=18, paths=1, metrics=COUNTS)
    np.testing.assert_array_equal(result["count"][0, -1], [[0, 2] * 3] * 3)


@pytest.mark.parametrize(
    ("problem", "method", "message"),
    [
        (NoisyCurve(TRUTH[0], 1), DPRR(PRIOR, policy=KnowledgeGradient()), "always an end point"),
        (Fleet(TRUTH, 1, 3), DPRR(PRIOR, policy=KnowledgeGradient()), "only one allocation"),
        (FLEET, DP(PRIOR, policy=KnowledgeGradient(objective=Target(300))), "every candidate"),
        (FLEET, DPR(PRIOR, policy=KnowledgeGradient(objective=Price(201))), "every candidate"),
        (FLEET, RawMeans(policy=Greedy(objective=Entropy())), "Greedy .* needs a decision"),
    ],
)
def test_a_pointless_objective_is_refused(problem, method, message):
    with pytest.raises(ValueError, match=message):
        jd.run(problem, method, steps=5, paths=2)


def test_an_objective_within_the_priors_range_is_accepted():
    for objective in (Target(100), Price(199)):
        DP(PRIOR, policy=KnowledgeGradient(objective=objective)).check(FLEET.known(5))
